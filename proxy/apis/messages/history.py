"""Reads the `system` and `messages` of a Messages request, block by block, into a `Conversation`.

Some entries also change the rest of the request: `tool_addition` and `tool_removal` blocks change
the tools, and a system message may set the reasoning effort. A `compaction` block stands for all
that came before it. For a block of any other unknown type, see `apis/unknown.py`.
"""

from proxy.apis.conversation import Conversation, Part, image, texts
from proxy.apis.fields import Fields
from proxy.apis.messages.tools import Toolbox, now_available
from proxy.apis.unknown import log_skipped, unknown_text
from proxy.jsonio import Json, dumps
from proxy.wire.errors import bad_field

_TOOL_CHANGES = ("tool_addition", "tool_removal")


class History:
    def __init__(self, request: Fields, toolbox: Toolbox) -> None:
        self.effort: str | None = None  # the last one that a system message set
        self._toolbox = toolbox
        self._conversation = Conversation()
        if isinstance(system := request.get("system", str, list), str):
            self._conversation.system(system)
        else:
            for block in request.each("system"):
                self._say("system", _parts(block) if "type" in block.value else [_text(block)])
        if not request.need("messages", list):
            raise bad_field("messages", "must not be empty")
        for message in request.each("messages"):
            self._message(message)

    def messages(self) -> list[Json]:
        return self._conversation.messages()

    def _message(self, message: Fields) -> None:
        role = message.one_of("role", ("user", "assistant", "system", "developer"))
        if role == "system" and message.get("output_config", dict):
            self.effort = message.child("output_config").get("effort", str) or self.effort
            if message.value.get("content") is None:
                return
        content = message.need("content", str, list)
        if type(content) is str:
            self._say(role, [content])
        else:
            for block in message.each("content"):
                self._block(role, block)

    def _block(self, role: str, block: Fields) -> None:
        kind = block.need("type", str)
        if kind == "tool_use":
            arguments = dumps(block.need("input", dict)).decode()
            self._conversation.call(block.need("id", str), block.need("name", str), arguments)
        elif kind == "tool_result":
            self._conversation.result(block.need("tool_use_id", str), _result(block))
        elif kind == "thinking":
            if reasoning := block.need("thinking", str):
                self._conversation.assistant(reasoning=reasoning)
        elif kind in _TOOL_CHANGES:
            self._conversation.system(self._toolbox.change(block))
        elif kind == "compaction":
            self._compaction(block)
        else:
            self._say(role, _parts(block))

    def _say(self, role: str, parts: list[Part]) -> None:
        if role == "user":
            self._conversation.user(parts)
        elif role == "assistant":
            for text in texts(parts):
                self._conversation.assistant(text)
        else:
            for text in texts(parts):
                self._conversation.system(text)

    def _compaction(self, block: Fields) -> None:
        """With no content, the compaction failed, and the history before it still counts."""
        if not (summary := block.get("content", str)):
            return
        self._conversation.restart(f"A summary of the conversation so far:\n\n{summary}")
        for change in block.each("tool_changes"):
            if change.need("type", str) in _TOOL_CHANGES:
                self._toolbox.change(change)
            else:
                log_skipped(change)


def _result(block: Fields) -> list[Part]:
    parts = _content(block)
    if block.get("is_error", bool):
        first = parts.pop(0) if parts and isinstance(parts[0], str) else ""
        parts.insert(0, f"Error: {first}")
    return parts


def _content(holder: Fields) -> list[Part]:
    if type(content := holder.get("content", str, list)) is str:
        return [content]
    return [part for block in holder.each("content") for part in _parts(block)]


def _parts(block: Fields) -> list[Part]:
    kind = block.need("type", str)
    if kind == "text":
        return [_text(block)]
    if kind == "image":
        return [_image(block.child("source"))]
    if kind == "document":
        return [_document(block.child("source"))]
    if kind == "tool_reference":
        return [now_available(block.need("tool_name", str))]
    if kind == "search_result":
        return [_text(item) for item in block.each("content")]
    return [text] if (text := unknown_text(block)) else []


def _text(block: Fields) -> str:
    text: str = block.need("text", str)
    return text


def _image(source: Fields) -> Part:
    form = source.need("type", str)
    if form == "url":
        return image(source.need("url", str))
    if form == "base64":
        return image(f"data:{source.need('media_type', str)};base64,{source.need('data', str)}")
    return "[An image was left out.]"


def _document(source: Fields) -> str:
    form = source.need("type", str)
    if form == "text":
        return str(source.need("data", str))
    return (form == "content" and unknown_text(source)) or "[A document was left out.]"
