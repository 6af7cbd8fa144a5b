"""A Messages request as a chat request."""

from typing import Any

from proxy.apis.conversation import Conversation, Part, image, tool_fields
from proxy.apis.fields import Fields
from proxy.apis.messages.writer import MessagesWriter
from proxy.apis.translated import Api, Writer
from proxy.jsonio import Json, dumps
from proxy.wire.chat_request import function_tool
from proxy.wire.errors import bad_field

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# What only Anthropic's servers write, and can read back.
_VENDOR_BLOCKS = ("redacted_thinking", "server_tool_use", "mcp_tool_use")


def translate(body: Any) -> tuple[Json, Writer]:
    request = Fields(body)
    model = request.need("model", str)
    chat = {"model": model, "messages": _messages(request)}
    chat |= request.pick(max_tokens=int, temperature=float, top_p=float, top_k=int, stream=bool)
    if chat.get("max_tokens", 1) < 1:
        raise bad_field("max_tokens", "must be at least 1")
    if stops := request.get("stop_sequences", list):
        if not all(isinstance(stop, str) for stop in stops):
            raise bad_field("stop_sequences", "must be a list of strings")
        chat["stop"] = stops
    if request.get("thinking", dict):
        thinks = request.child("thinking").need("type", str) != "disabled"
        chat["chat_template_kwargs"] = {"enable_thinking": thinks}
    output = request.child("output_config")
    if effort := output.get("effort", str):
        chat["reasoning_effort"] = effort
    wanted = output.child("format") if "format" in output.value else request.child("output_format")
    if wanted.value:
        schema = {"name": "answer", "schema": wanted.need("schema", dict)}
        chat["response_format"] = {"type": "json_schema", "json_schema": schema}
    return chat | _tools(request), MessagesWriter(model)


API = Api("messages", translate, needs_limit=True)


def _messages(request: Fields) -> list[Json]:
    conversation = Conversation()
    if isinstance(system := request.get("system", str, list), str):
        conversation.system(system)
    else:
        for block in request.each("system"):
            conversation.system(block.need("text", str))
    if not request.need("messages", list):
        raise bad_field("messages", "must not be empty")
    for message in request.each("messages"):
        role = message.one_of("role", ("user", "assistant", "system", "developer"))
        content = message.need("content", str, list)
        if type(content) is str:
            _add_text(conversation, role, content)
        else:
            for block in message.each("content"):
                _add_block(conversation, role, block)
    return conversation.messages()


def _add_block(conversation: Conversation, role: str, block: Fields) -> None:
    kind = block.need("type", str)
    if kind == "tool_use":
        arguments = dumps(block.need("input", dict)).decode()
        conversation.call(block.need("id", str), block.need("name", str), arguments)
    elif kind == "tool_result":
        conversation.result(block.need("tool_use_id", str), _result(block))
    elif kind == "thinking":
        if reasoning := block.need("thinking", str):
            conversation.assistant(reasoning=reasoning)
    elif kind in _VENDOR_BLOCKS or kind.endswith("_tool_result"):
        return
    elif role == "user":
        conversation.user(_parts(block))
    else:
        _add_text(conversation, role, block.need("text", str))


def _add_text(conversation: Conversation, role: str, text: str) -> None:
    if role == "user":
        conversation.user([text])
    elif role == "assistant":
        conversation.assistant(text)
    else:
        conversation.system(text)


def _result(block: Fields) -> list[Part]:
    content = block.get("content", str, list)
    parts: list[Part] = [content]
    if type(content) is not str:
        parts = [part for item in block.each("content") for part in _parts(item)]
    if block.get("is_error", bool):
        first = parts.pop(0) if parts and isinstance(parts[0], str) else ""
        parts.insert(0, f"Error: {first}")
    return parts


def _parts(block: Fields) -> list[Part]:
    kind = block.one_of("type", ("text", "image", "document", "tool_reference", "search_result"))
    if kind == "text":
        return [block.need("text", str)]
    if kind == "tool_reference":
        return [f"The tool {block.need('tool_name', str)} is now available."]
    if kind == "search_result":
        return [item.need("text", str) for item in block.each("content")]
    source = block.child("source")
    form = source.need("type", str)
    if kind == "document":
        return [source.need("data", str) if form == "text" else "[A document was left out.]"]
    if source.one_of("type", ("base64", "url")) == "url":
        return [image(source.need("url", str))]
    return [image(f"data:{source.need('media_type', str)};base64,{source.need('data', str)}")]


def _tools(request: Fields) -> Json:
    given = request.each("tools")
    # Tools that are loaded along the way go last, so the ones before them stay cached.
    given.sort(key=lambda tool: bool(tool.get("defer_loading", bool)))
    tools = [
        function_tool(
            tool.need("name", str), tool.get("description", str), tool.need("input_schema", dict)
        )
        for tool in given
        if tool.get("type", str) in (None, "custom") or "input_schema" in tool.value
    ]
    wanted = request.child("tool_choice")
    choice: str | Json | None = None
    if wanted.value:
        kind = wanted.one_of("type", ("tool", *_CHOICES))
        name = wanted.need("name", str) if kind == "tool" else None
        choice = _CHOICES.get(kind) or {"type": "function", "function": {"name": name}}
    fields = tool_fields(tools, bool(given), choice)
    if tools and wanted.get("disable_parallel_tool_use", bool):
        fields["parallel_tool_calls"] = False
    return fields
