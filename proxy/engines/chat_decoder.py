"""Decodes a Chat Completions reply, which is how most engines answer.

From one token's event to the next only the text differs:

    data: {"choices":[{"index":0,"delta":{"content":" the"}}],"id":"chatcmpl-1"}
    data: {"choices":[{"index":0,"delta":{"content":" file"}}],"id":"chatcmpl-1"}

So the bytes around each choice's text are remembered and compared, and only the text is decoded.
"""

import orjson

from proxy.engines.deltas import Chunk, Delta, End, Other, Token
from proxy.engines.model_info import ModelInfo
from proxy.jsonio import load_object
from proxy.wire import sse
from proxy.wire.errors import from_engine

_MOST_SHAPES = 32  # they are tried in turn


class _Shape:
    """The bytes around the text in a chunk's event."""

    __slots__ = ("chunk", "head", "tail", "text")

    def __init__(self, chunk: Chunk, head: bytes, tail: bytes) -> None:
        self.chunk = chunk
        self.head, self.tail = head + b'"', b'"' + tail
        self.text = slice(len(head), -len(tail))


class ChatDecoder:
    def __init__(self, info: ModelInfo) -> None:
        self._may_have_banner = info.router == "llama-swap"
        self._events = sse.EventReader()
        self._shapes: dict[str, _Shape] = {}  # by the index of their choice

    def feed(self, data: bytes) -> list[Delta]:
        # Most reads are exactly one token's event.
        if not self._events.pending and (token := self._token(data)):
            return [token]
        return [self._token(event) or self._event(event) for event in self._events.feed(data)]

    def close(self) -> list[Delta]:
        rest = bytes(self._events.pending)
        return [self._event(rest)] if rest else []

    def whole(self, body: bytes) -> Delta:
        return self._decode(body, body, b"")

    def _token(self, event: bytes) -> Token | None:
        for shape in self._shapes.values():
            if event.startswith(shape.head) and event.endswith(shape.tail):
                try:
                    text = orjson.loads(event[shape.text])
                except orjson.JSONDecodeError:
                    return None
                return Token(text, shape.chunk, event) if text else None
        return None

    def _event(self, event: bytes) -> Delta:
        data, other_lines = sse.split_event(event)
        if data == sse.DONE:
            return End(event)
        if other_lines.startswith(b"error:"):  # as llama-server once wrote its errors
            return End(event, from_engine(200, other_lines.removeprefix(b"error:")))
        delta = self._decode(data, event, other_lines)
        if isinstance(delta, Chunk) and _says_only_text(delta):
            self._remember_shape(delta)
        return delta

    def _decode(self, data: bytes, event: bytes, other_lines: bytes) -> Delta:
        envelope = load_object(data)
        if envelope is None:
            return Other(event)
        if envelope.get("error"):
            return End(event, from_engine(200, data))
        chunk = Chunk.of(envelope, event, other_lines)
        return Other(event) if self._may_have_banner and _is_banner(chunk) else chunk

    def _remember_shape(self, chunk: Chunk) -> None:
        index = str(chunk.choices[0].index)
        around = sse.data_event(chunk.saying(sse.SLOT).envelope).split(sse.ENCODED_SLOT)
        if len(around) == 2 and (index in self._shapes or len(self._shapes) < _MOST_SHAPES):
            self._shapes[index] = _Shape(chunk, *around)


def _is_banner(chunk: Chunk) -> bool:
    """While a model loads, llama-swap writes its progress as reasoning, in chunks with no id."""
    return "id" not in chunk.envelope and any(choice.reasoning for choice in chunk.choices)


def _says_only_text(chunk: Chunk) -> bool:
    if chunk.other_lines or len(chunk.choices) != 1 or len(chunk.envelope["choices"]) != 1:
        return False
    choice = chunk.choices[0]
    others = (value for key, value in choice.fields.items() if key not in ("index", "delta"))
    return bool(choice.text) and len(choice.part) == 1 and all(value is None for value in others)
