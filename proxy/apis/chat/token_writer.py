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
        self._around = {
            region: self._events([choice.delta(region, sse.SLOT)]).split(sse.ENCODED_SLOT)
            for region in ("think", "content")
        }

    def write(self, text: str) -> bytes:
        if region := self._reader.pass_plain(text):
            return dumps(text).join(self._around[region])
        events = [] if self._reader.ending else self._reader.feed(text)
        if not events:
            return b""
        first = events[0]
        if len(events) == 1 and type(first) is Text:
            return dumps(first.text).join(self._around[first.region])
        return self._events(self.choice.deltas(events))

    def _events(self, deltas: list[Json]) -> bytes:
        envelope, fields = self._like.envelope, self._like.choices[0].fields
        chunks = [envelope | {"choices": [fields | {"delta": delta}]} for delta in deltas if delta]
        return b"".join(map(sse.data_event, chunks))
