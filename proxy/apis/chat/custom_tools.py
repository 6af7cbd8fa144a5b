"""Custom tools take free text, such as a patch, where a function takes a JSON object.

Chat templates know only functions. So a custom tool is shown to the model as a function with one
string, and the model's call is turned back before the client sees it:

    the model writes   {"type": "function", "function": {"name": "sql", "arguments": ARGUMENTS}}
    the client gets    {"type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}

Here ARGUMENTS is the text `{"input": "SELECT 1"}`. The first three functions below serve the
Responses API as well. The rest are for chat completions.
"""

from typing import Any

from proxy.apis.fields import Fields
from proxy.jsonio import Json, as_object, dumps, load_object, objects_in, without
from proxy.wire.chat_request import function_tool

_INPUT = "input"
_PARAMETERS = {
    "type": "object",
    "properties": {_INPUT: {"type": "string", "description": "The tool's whole input."}},
    "required": [_INPUT],
}


def custom_function(name: str, description: str | None, grammar: str | None) -> Json:
    """The function that stands for a custom tool. Its grammar is described, not enforced."""
    rules = f"\n\nThe input must follow this grammar:\n{grammar}" if grammar else ""
    return function_tool(name, (description or "") + rules, _PARAMETERS)


def custom_arguments(text: str) -> str:
    return dumps({_INPUT: text}).decode()


def custom_input(arguments: str) -> str:
    """A lone string is the input, whatever the model called it. Anything else goes as written."""
    given = load_object(arguments) or {}
    value = given.get(_INPUT, next(iter(given.values())) if len(given) == 1 else None)
    return value if isinstance(value, str) else arguments


def custom_names(request: Json) -> frozenset[str]:
    """The tools of a client's request whose calls must go through `to_custom_call`."""
    tools = filter(_is_custom, objects_in(request.get("tools")))
    names = (as_object(tool.get("custom")).get("name") for tool in tools)
    return frozenset(name for name in names if isinstance(name, str))


def to_custom_call(call: Json) -> Json:
    """A whole function call as a custom one. Other keys, such as `id` and `index`, are kept."""
    function = call["function"]
    custom = {"name": function["name"], "input": custom_input(function["arguments"])}
    return without(call, "function") | {"type": "custom", "custom": custom}


def from_custom(request: Json) -> Json:
    """The request with functions in place of custom tools, in `tools`, `tool_choice` and history.

    A request that has none is returned itself. A malformed custom entry is a 400 that names the
    field, and whatever else is wrong is left for the engine to refuse.
    """
    root = Fields(request)
    changes: Json = {}
    if _has_custom(request.get("tools")):
        changes["tools"] = [_tool(tool) for tool in root.each("tools")]
    choice = as_object(request.get("tool_choice"))
    if _is_custom(choice):
        changes["tool_choice"] = _choice(root.child("tool_choice"))
    elif _has_custom(as_object(choice.get("allowed_tools")).get("tools")):
        allowed = root.child("tool_choice").child("allowed_tools")
        tools = [_choice(tool) for tool in allowed.each("tools")]
        changes["tool_choice"] = choice | {"allowed_tools": allowed.value | {"tools": tools}}
    history = objects_in(request.get("messages"))
    if any(_has_custom(message["tool_calls"]) for message in history if "tool_calls" in message):
        changes["messages"] = [_message(message) for message in root.each("messages")]
    return request | changes if changes else request


def _is_custom(entry: Json) -> bool:
    return entry.get("type") == "custom"


def _has_custom(entries: Any) -> bool:
    return any(map(_is_custom, objects_in(entries)))


def _tool(tool: Fields) -> Json:
    if not _is_custom(tool.value):
        return tool.value
    custom = tool.child("custom")
    grammar = custom.child("format").child("grammar").get("definition", str)
    return custom_function(custom.need("name", str), custom.get("description", str), grammar)


def _choice(choice: Fields) -> Json:
    if not _is_custom(choice.value):
        return choice.value
    return {"type": "function", "function": {"name": choice.child("custom").need("name", str)}}


def _message(message: Fields) -> Json:
    if not _has_custom(message.value.get("tool_calls")):
        return message.value
    return message.value | {"tool_calls": [_call(call) for call in message.each("tool_calls")]}


def _call(call: Fields) -> Json:
    if not _is_custom(call.value):
        return call.value
    custom = call.child("custom")
    name, arguments = custom.need("name", str), custom_arguments(custom.need("input", str))
    function = {"name": name, "arguments": arguments}
    return without(call.value, "custom") | {"type": "function", "function": function}
