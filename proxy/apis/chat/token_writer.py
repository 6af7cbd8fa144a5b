"""The fast path of a chat stream: a token's text goes into an envelope that was encoded once."""

from collections.abc import Callable

from proxy.apis.chat.choice import ChoiceWriter
from proxy.apis.token_shape import TokenShape
from proxy.jsonio import Json, dumps
from proxy.parsing.events import Text
from proxy.wire import sse

WriteChunks = Callable[[Json, list[Json]], bytes]


class TokenWriter:
    def __init__(
        self, shape: TokenShape, chunk: Json, writer: ChoiceWriter, write: WriteChunks
    ) -> None:
        self._text_of = shape.text
        self._chunk = chunk
        self._choice: Json = chunk["choices"][0]
        self._writer = writer
        self._write = write
        self._feed = writer.reader.feed
        self._pass_plain = writer.reader.plain_path()
        self._around = {
            "think": self._events([writer.delta("think", sse.SLOT)]).split(sse.ENCODED_SLOT),
            "content": self._events([writer.delta("content", sse.SLOT)]).split(sse.ENCODED_SLOT),
        }

    def rewrite(self, event: bytes) -> bytes | None:
        """None if the event has another shape."""
        text = self._text_of(event)
        if not text:
            return None
        if region := self._pass_plain(text):
            return dumps(text).join(self._around[region])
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
