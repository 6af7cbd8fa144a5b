"""The fast path of a chat stream: a token's text goes into an envelope that was encoded once."""

from proxy.apis.chat.choice import ChoiceWriter
from proxy.engines.deltas import Chunk
from proxy.jsonio import Json, dumps
from proxy.parsing.events import Text
from proxy.wire import sse


class TokenWriter:
    def __init__(self, like: Chunk, choice: ChoiceWriter) -> None:
        self.choice = choice
        self._like = like
        self._reader = choice.reader
        self._region = ""  # of the last text
        self._around: list[bytes] = []  # the bytes around a text of that region

    def write(self, text: str) -> bytes:
        region = self._reader.pass_plain(text)
        if not region:
            events = [] if self._reader.ending else self._reader.feed(text)
            if not events:
                return b""
            only = events[0]
            if len(events) > 1 or type(only) is not Text:
                return self._events(self.choice.deltas(events))
            region, text = only.region, only.text
        if region != self._region:
            event = self._events([self.choice.delta(region, sse.SLOT)])
            self._region, self._around = region, event.split(sse.ENCODED_SLOT)
        return dumps(text).join(self._around)

    def _events(self, deltas: list[Json]) -> bytes:
        envelope, fields = self._like.envelope, self._like.choices[0].fields
        chunks = [envelope | {"choices": [fields | {"delta": delta}]} for delta in deltas if delta]
        return b"".join(map(sse.data_event, chunks))
