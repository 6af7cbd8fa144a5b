"""What the client got, read back from the very bytes that it was sent.

The parser's events would not do for this. An engine may parse a reply itself, a reply may be only
forwarded, a client may have asked for no reasoning, and a reply that is not streamed may end in an
error with none of its text. So this module reads a reply as a client of each API would.

The bytes may be any server's, so no field is trusted to be there or to have its usual type.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import web

from proxy.engines.deltas import Chunk, Usage
from proxy.jsonio import Json, as_object, dumps, load_object, objects_in
from proxy.server.admin.kept_text import KeptText
from proxy.wire import sse

Kind = Literal["reasoning", "content", "call", "body"]  # a body is one that no API would send

_MAX_UNREAD = 2**21  # bytes of one event, or of a reply that is not streamed
_MAX_PARTS = 256
_MAX_NAME = 200
_MAX_MESSAGE = 2000
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BLOCK_KINDS: dict[str, Kind] = {"thinking": "reasoning", "text": "content"}
_ITEM_KINDS: dict[str, Kind] = {"reasoning": "reasoning", "message": "content"}
_ITEM_DELTAS = ("output_text", "reasoning_text", "function_call_arguments")
_NOT_ARGUMENTS = ("id", "call_id", "type", "status", "name")


@dataclass
class Part:
    kind: Kind
    choice: str = "0"
    id: str = ""
    name: str = ""
    is_json: bool = False  # the text is a function's arguments, and not a custom tool's free input
    text: KeptText = field(default_factory=KeptText)
    opening: str = ""  # the start of the text, which is cheap to read while the rest grows


class Delivery:
    def __init__(self, api: str, room: int) -> None:
        """`room` is how many characters of text are kept."""
        self.status: int | None = None
        self.is_stream = False
        self.is_from_stream = False  # the engine streamed it, even if the client got it whole
        self.is_cut = False
        self.has_text = False
        self.is_reasoning = False  # the latest text was
        self.model = ""
        self.error: str | None = None  # its message
        self.finishes: dict[str, str] = {}  # of each choice, in the API's own word
        self.usage = Usage()
        self.timings: Json = {}
        self._api = api
        self._room = room
        self._parts: dict[object, Part] = {}
        self._newest: Part | None = None
        self._unread: sse.EventReader | None = sse.EventReader()  # None once reading has stopped
        self._inflater: Any = None

    @property
    def is_read_to_the_end(self) -> bool:
        return self._unread is not None

    def parts(self, choice: str | None) -> list[Part]:
        """Those of one choice, or of all."""
        found = (part for part in self._parts.values() if choice in (None, part.choice))
        return [part for part in found if part.kind == "call" or part.opening]

    def feed(self, response: web.StreamResponse, data: bytes) -> None:
        if self.status is None:
            self.status = response.status
            self.is_stream = "text/event-stream" in response.headers.get("Content-Type", "")
            if response.headers.get("Content-Encoding", "identity") != "identity":
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        if self._unread is None:
            return
        try:
            data = self._inflater.decompress(data, _MAX_UNREAD + 1) if self._inflater else data
        except zlib.error:  # such as Brotli, which only a forwarded reply can be in
            self._stop_reading()
            return
        if len(self._unread.pending) + len(data) > _MAX_UNREAD:
            self._stop_reading()
        elif not self.is_stream:
            self._unread.pending += data
        else:
            for event in self._unread.feed(data):
                self._event(event)

    def close(self) -> None:
        rest = bytes(self._unread.pending) if self._unread else b""
        self._inflater = None
        if self._unread:
            self._unread.pending.clear()
        if (self.status or 200) >= 400:
            self.error = _message_of(rest) or "(the reply has no readable message)"
        elif self.is_stream:
            self._event(rest)
        elif rest:
            self._value(load_object(rest) or {})
            if not (self._parts or self.finishes or self.error):
                self._write(self._part("body", "body"), rest.decode(errors="replace"))

    def _stop_reading(self) -> None:
        self._unread, self._inflater, self.is_cut = None, None, True

    def _event(self, event: bytes) -> None:
        data, other_lines = sse.split_event(event)
        if other_lines.startswith(b"error:"):  # as llama-server once wrote its errors
            self.error = _message_of(other_lines.removeprefix(b"error:"))
        elif value := load_object(data):
            self._value(value)

    def _value(self, value: Json) -> None:
        self.model = self.model or _text(value.get("model"))[:_MAX_NAME]
        if value.get("error") or value.get("type") == "error":
            self.error = _message_of(dumps(value))
        elif self._api == "chat":
            self._chat(value)
        elif self._api == "messages":
            self._message(value)
        else:
            self._response(value)

    def _chat(self, value: Json) -> None:
        chunk = Chunk.of(value)
        if value.get("usage") or value.get("timings"):
            self.usage = self.usage.updated(chunk.usage)
            self.timings = numbers_in(chunk.timings) or self.timings
        for position, choice in enumerate(chunk.choices):
            index = str(choice.index if self.is_stream else position)[:_MAX_NAME]
            if choice.reasoning:
                self._write(self._part((index, "reasoning"), "reasoning", index), choice.reasoning)
            if choice.text:
                self._write(self._part((index, "content"), "content", index), choice.text)
            legacy = choice.part.get("function_call")
            for number, call in enumerate([{"function": legacy}] if legacy else choice.calls):
                part = self._part((index, str(call.get("index", number))[:20]), "call", index)
                function = as_object(call.get("function") or call.get("custom"))
                part.is_json |= "arguments" in function
                self._name(part, call.get("id"), function.get("name"))
                self._write(part, function.get("arguments", function.get("input")))
            self._finish(choice.finish, index)

    def _message(self, value: Json) -> None:
        """An event of the Messages API, or a whole message."""
        if message := as_object(value.get("message")):
            self.model = _text(message.get("model"))[:_MAX_NAME]
            value = message
        delta = as_object(value.get("delta"))
        blocks = [value["content_block"]] if "content_block" in value else value.get("content")
        for block in objects_in(blocks):
            kind = _text(block.get("type"))
            part = self._part(len(self._parts), _BLOCK_KINDS.get(kind, "call"))
            part.is_json = kind == "tool_use"
            self._name(part, block.get("id"), block.get("name"))
            # A streamed call opens with an empty input, which its deltas replace.
            self._write(part, block.get(kind) or (None if self.is_stream else block.get("input")))
        if self._newest:
            said = delta.get("text") or delta.get("thinking") or delta.get("partial_json")
            self._write(self._newest, said)
        self._finish(delta.get("stop_reason") or value.get("stop_reason"))
        if usage := numbers_in(as_object(value.get("usage"))):
            new, cached = usage.get("input_tokens"), usage.get("cache_read_input_tokens")
            prompt = None if new is None else new + (cached or 0)
            self.usage = self.usage.updated(Usage(prompt, cached, usage.get("output_tokens")))

    def _response(self, value: Json) -> None:
        """An event of the Responses API, or a whole response."""
        subject, _, step = _text(value.get("type")).removeprefix("response.").partition(".")
        if subject == "output_item":
            self._item(as_object(value.get("item")))
        elif step == "delta" and subject in _ITEM_DELTAS and self._newest:
            self._write(self._newest, value.get("delta"))
        response = as_object(value.get("response", value))
        if response.get("status") not in ("completed", "incomplete", "failed"):
            return
        self.model = _text(response.get("model"))[:_MAX_NAME]
        if not self._parts:
            for item in objects_in(response.get("output")):
                self._item(item)
        if response.get("error"):
            self.error = _message_of(dumps(response["error"]))
        self._finish(
            as_object(response.get("incomplete_details")).get("reason") or response["status"]
        )
        usage = as_object(response.get("usage"))
        counts = numbers_in(usage) | numbers_in(as_object(usage.get("input_tokens_details")))
        self.usage = Usage(*map(counts.get, ("input_tokens", "cached_tokens", "output_tokens")))

    def _item(self, item: Json) -> None:
        """An item is told of twice, and only the second telling is sure to be whole."""
        kind = _ITEM_KINDS.get(_text(item.get("type")), "call")
        key = _text(item.get("call_id") or item.get("id"))[:_MAX_NAME] or len(self._parts)
        part = self._part(key, kind)
        if kind == "call":
            name = ".".join(filter(None, (_text(item.get("namespace")), _text(item.get("name")))))
            part.id = part.name = ""
            part.is_json = "arguments" in item
            self._name(part, item.get("call_id"), name or item.get("type"))
            others = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
            text = item.get("arguments", item.get("input", others))
        else:
            pieces = objects_in(item.get("content") or item.get("summary"))
            text = "".join(_text(piece.get("text")) for piece in pieces)
        self._room += part.text.size
        part.text, part.opening = KeptText(), ""
        self._write(part, text)

    def _part(self, key: object, kind: Kind, choice: str = "0") -> Part:
        part = self._parts.get(key)
        if part is None:
            part = self._newest = Part(kind, choice)
            if len(self._parts) < _MAX_PARTS:
                self._parts[key] = part
            else:
                self.is_cut = True
        return part

    def _name(self, call: Part, call_id: Any, name: Any) -> None:
        call.id = call.id or _text(call_id)[:_MAX_NAME]
        call.name = (call.name + _text(name))[:_MAX_NAME]

    def _write(self, part: Part, value: Any) -> None:
        if value is None or value == "":
            return
        text = value if isinstance(value, str) else dumps(value).decode()
        self.has_text, self.is_reasoning = True, part.kind == "reasoning"
        self.is_cut |= len(text) > self._room
        self._room -= part.text.add(text[: self._room])
        part.opening += text[: _MAX_NAME - len(part.opening)]

    def _finish(self, reason: Any, choice: str = "0") -> None:
        if reason and len(self.finishes) < _MAX_PARTS:
            self.finishes[choice] = str(reason)[:40]


def numbers_in(fields: Json) -> Json:
    """The counts and rates among an engine's fields, less any that are absurd."""
    return {
        key[:_MAX_NAME]: value
        for key, value in list(fields.items())[:_MAX_PARTS]
        if isinstance(value, int | float) and 0 <= value < 2**53
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _message_of(body: bytes) -> str:
    """An error's own words, or all of it if it has no known shape."""
    whole = load_object(body) or {}
    error = whole.get("error") or whole.get("detail") or whole
    message = _text(error) or _text(as_object(error).get("message"))
    return (message or body.decode(errors="replace")).strip()[:_MAX_MESSAGE]
