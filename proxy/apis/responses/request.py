"""A Responses request as a chat request."""

from typing import Any

from proxy.apis.conversation import Conversation, Part, image, tool_fields
from proxy.apis.fields import Fields
from proxy.apis.responses.tools import CUSTOM_INPUT, Toolbox, flat_name
from proxy.apis.responses.writer import ResponsesWriter
from proxy.apis.translated import Api, Writer
from proxy.jsonio import Json, dumps
from proxy.wire.errors import bad_field

_STATELESS = "is not supported, as nothing is stored; send the whole conversation in input"
_TEXTS = ("input_text", "output_text", "text")


def translate(body: Any) -> tuple[Json, Writer]:
    request = Fields(body)
    for key in ("previous_response_id", "conversation", "prompt", "background"):
        if request.value.get(key):
            raise bad_field(key, _STATELESS)
    toolbox = Toolbox()
    for tool in request.each("tools"):
        toolbox.add(tool)
    chat = request.pick(model=str, temperature=float, top_p=float, stream=bool)
    chat["messages"] = _messages(request, toolbox)
    if (limit := request.get("max_output_tokens", int)) is not None:
        chat["max_tokens"] = limit
    reasoning = request.child("reasoning")
    if effort := reasoning.get("effort", str):
        chat["chat_template_kwargs"] = {"enable_thinking": effort != "none"}
        chat["reasoning_effort"] = effort
    wanted = request.child("text").child("format")
    kind = wanted.one_of("type", ("text", "json_object", "json_schema")) if wanted.value else "text"
    if kind != "text":
        chat["response_format"] = {"type": kind}
    if kind == "json_schema":
        schema = {
            "name": wanted.get("name", str) or "answer",
            "schema": wanted.need("schema", dict),
        }
        chat["response_format"]["json_schema"] = schema
    chat |= tool_fields(list(toolbox.functions.values()), toolbox.any_given, _choice(request))
    if toolbox.functions:
        chat |= request.pick(parallel_tool_calls=bool)
    summarises = reasoning.get("summary", str) not in (None, "none")
    return chat, ResponsesWriter(request.value, toolbox, summarises)


API = Api("responses", translate)


def _messages(request: Fields, toolbox: Toolbox) -> list[Json]:
    conversation = Conversation()
    conversation.system(request.get("instructions", str) or "")
    given = request.need("input", str, list)
    if given == []:
        raise bad_field("input", "must not be empty")
    if isinstance(given, str):
        conversation.user([given])
    else:
        for item in request.each("input"):
            _add_item(conversation, toolbox, item)
    return conversation.messages()


def _add_item(conversation: Conversation, toolbox: Toolbox, item: Fields) -> None:
    kind = item.get("type", str) or "message"
    if kind == "message":
        _add_message(conversation, item)
    elif kind == "reasoning":
        parts = item.each("content") or item.each("summary")
        if reasoning := "".join(part.need("text", str) for part in parts):
            conversation.assistant(reasoning=reasoning)
    elif kind in ("function_call", "custom_tool_call"):
        name = flat_name(item.need("name", str), item.get("namespace", str))
        if kind == "function_call":
            arguments = item.need("arguments", str)
        else:
            arguments = dumps({CUSTOM_INPUT: item.need("input", str)}).decode()
        conversation.call(item.need("call_id", str), name, arguments)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        conversation.result(item.need("call_id", str), _parts(item, "output"))
    elif kind in ("additional_tools", "tool_search_output"):
        for tool in item.each("tools"):
            toolbox.add(tool)
    elif kind == "item_reference":
        raise bad_field(item.path("type"), f"item_reference {_STATELESS}")
    elif not kind.endswith(("_call", "_call_output", "compaction")):  # the vendor's own traces
        raise bad_field(item.path("type"), f"{kind!r} is not supported")


def _add_message(conversation: Conversation, item: Fields) -> None:
    role = item.one_of("role", ("user", "assistant", "system", "developer"))
    parts = _parts(item, "content")
    texts = [part for part in parts if isinstance(part, str)]
    if role == "user":
        conversation.user(parts)
    elif role == "assistant":
        conversation.assistant("".join(texts))
    else:
        conversation.system("\n\n".join(texts))


def _parts(item: Fields, key: str) -> list[Part]:
    given = item.need(key, str, list)
    return [given] if type(given) is str else [_part(block) for block in item.each(key)]


def _part(block: Fields) -> Part:
    kind = block.one_of("type", (*_TEXTS, "refusal", "input_image", "input_file"))
    if kind == "input_image":
        return image(block.need("image_url", str))
    if kind == "input_file":
        return "[A file was left out.]"
    return str(block.need("refusal" if kind == "refusal" else "text", str))


def _choice(request: Fields) -> str | Json | None:
    given = request.get("tool_choice", str, dict)
    if not isinstance(given, dict):
        return given and request.one_of("tool_choice", ("auto", "none", "required"))
    choice = request.child("tool_choice")
    if choice.one_of("type", ("function", "custom", "allowed_tools")) != "allowed_tools":
        return _named(choice)
    if choice.one_of("mode", ("auto", "required")) == "auto":
        return "auto"
    allowed = {"mode": "required", "tools": [_named(tool) for tool in choice.each("tools")]}
    return {"type": "allowed_tools", "allowed_tools": allowed}


def _named(tool: Fields) -> Json:
    name = flat_name(tool.need("name", str), tool.get("namespace", str))
    return {"type": "function", "function": {"name": name}}
