"""Tools for a template that knows none: they, their calls and their results become text."""

import json
from typing import Any

from proxy.formats.calls.json_object import JsonObject
from proxy.generation.adaptation.mends import with_more_content
from proxy.jsonio import Json, as_object, load_object, objects_in, without
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import forced_tools, offered_tools, text_of

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_INSTRUCTIONS = """\
You can call these tools:

{tools}

To call one, write exactly this, and then wait for its result:
{example}

{choice}"""


def as_text(request: Json, dialect: Dialect) -> Json:
    turns: list[list[Json]] = []
    names: dict[str, Any] = {}
    after_result = False
    for message in objects_in(request.get("messages")):
        is_result = message.get("role") == "tool"
        if calls := objects_in(message.get("tool_calls")):
            texts = [text_of(message.get("content"))]
            for call in calls:
                function = as_object(call.get("function"))
                names[str(call.get("id"))] = function.get("name")
                given = function.get("arguments")
                parsed = load_object(given) if isinstance(given, str) else None
                texts.append(
                    _call(dialect, function.get("name"), given if parsed is None else parsed)
                )
            message = without(message, "tool_calls")
            message["content"] = "\n".join(filter(None, texts))
        elif is_result:
            name = names.get(str(message.get("tool_call_id"))) or message.get("name") or "the tool"
            result = f"Result of {name}:\n{text_of(message.get('content'))}"
            message = {"role": "user", "content": result}
        # Such templates often insist that the roles alternate.
        if (after_result or is_result) and turns and turns[-1][0]["role"] == message.get("role"):
            turns[-1].append(message)
        else:
            turns.append([{"role": None} | message])
        after_result = is_result
    messages = [
        with_more_content(first, *(each.get("content") for each in rest)) if rest else first
        for first, *rest in turns
    ]
    if offered_tools(request):
        instructions = _instructions(request, dialect)
        if messages and messages[0]["role"] in ("system", "developer"):
            messages[0] = with_more_content(messages[0], instructions)
        else:
            messages.insert(0, {"role": "system", "content": instructions})
    return without(request, *_TOOL_FIELDS) | {"messages": messages}


def _instructions(request: Json, dialect: Dialect) -> str:
    forced = forced_tools(request)
    if not forced:
        choice = "If no tool is needed, answer in plain text."
    elif request.get("tool_choice") == "required":
        choice = "You must call one of the tools in this reply."
    else:
        choice = f"You must call {' or '.join(forced)} in this reply."
    if request.get("parallel_tool_calls") is False:
        choice += " Make at most one call."
    tools = [_json(tool.get("function")) for tool in objects_in(request.get("tools"))]
    example = _call(dialect, "TOOL_NAME", {"PARAMETER": "VALUE"})
    return _INSTRUCTIONS.format(tools="\n".join(tools), example=example, choice=choice)


def _call(dialect: Dialect, name: Any, arguments: Any) -> str:
    keys = next(
        (format for format in dialect.formats if isinstance(format, JsonObject)), JsonObject()
    )
    body = _json({keys.name_keys[0]: name, keys.args_keys[0]: arguments or {}})
    return f"{dialect.call_open[0]}\n{body}\n{dialect.call_close[0]}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
