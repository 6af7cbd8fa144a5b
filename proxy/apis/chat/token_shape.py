"""The fast path. From one token's event to the next only the text differs, so the envelope is
compared as bytes and reused, and never decoded or encoded."""

from collections.abc import Callable

import orjson

from proxy.apis.chat.choice import ChoiceWriter
from proxy.jsonio import Json, as_object, dumps
from proxy.parsing.events import Text

_SLOT = "\0slot\0"
_ENCODED_SLOT = dumps(_SLOT)

WriteChunks = Callable[[Json, list[Json]], bytes]


class TokenShape:
    def __init__(self, chunk: Json, writer: ChoiceWriter, write: WriteChunks) -> None:
        self._chunk = chunk
        self._choice: Json = chunk["choices"][0]
        self._writer = writer
        self._write = write
        self._feed = writer.reader.feed
        # An observer has to see every token.
        parser = None if writer.reader.tap else writer.reader.parser()
        self._pass_plain = parser.pass_plain if parser else lambda text: None
        self._around = {
            "think": self._events([writer.delta("think", _SLOT)]).split(_ENCODED_SLOT),
            "content": self._events([writer.delta("content", _SLOT)]).split(_ENCODED_SLOT),
        }
        head, tail = self._around["content"][0], self._around["content"][-1]
        self._head, self._tail = head + b'"', b'"' + tail
        self._text = slice(len(head), -len(tail))

    @classmethod
    def of(cls, chunk: Json, writer: ChoiceWriter, write: WriteChunks) -> "TokenShape | None":
        choice = as_object(chunk["choices"][0])
        delta = as_object(choice.get("delta"))
        is_plain = (
            len(chunk["choices"]) == len(delta) == 1
            and isinstance(delta.get("content"), str)
            and delta["content"]
            and all(value is None for key, value in choice.items() if key not in ("index", "delta"))
        )
        return cls(chunk, writer, write) if is_plain else None

    def rewrite(self, event: bytes) -> bytes | None:
        """None if the event has another shape."""
        if not (event.startswith(self._head) and event.endswith(self._tail)):
            return None
        encoded = event[self._text]
        try:
            text = orjson.loads(encoded)
        except orjson.JSONDecodeError:
            return None
        if region := self._pass_plain(text):
            return encoded.join(self._around[region])
        if not text:
            return None
        events = self._feed(text)
        if not events:
            return b""
        first = events[0]
        if len(events) == 1 and type(first) is Text:
            return dumps(first.text).join(self._around[first.region])
        return self._events(self._writer.deltas(events))

    def _events(self, deltas: list[Json]) -> bytes:
        choices = [self._choice | {"delta": delta} for delta in deltas if delta]
        return self._write(self._chunk, choices)
