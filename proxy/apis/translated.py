"""A reply for a client of another API than chat: the engine's deltas, through that API's writer.

An API is a function that turns its request into a chat request, and a `Writer` that turns the
parser's events into its own. Only the first choice of a reply counts.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

from proxy.engines.deltas import Chunk, Delta, End, Other, Token, Usage
from proxy.generation.reading import ChoiceReader
from proxy.jsonio import Json
from proxy.parsing.events import Arguments, Event, Text
from proxy.wire import sse
from proxy.wire.errors import ApiError, broke_off


@dataclass
class Outcome:
    finish_reason: str = "stop"
    stop_sequence: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


class Writer(Protocol):
    """Each method returns stream events. `whole` is the same reply, unstreamed, once it ended."""

    call_prefix: ClassVar[str]  # of the ids that this API gives to calls

    def begin(self) -> list[Json]: ...
    def write(self, event: Event) -> list[Json]: ...
    def keep_alive(self) -> list[Json]: ...
    def end(self, outcome: Outcome) -> list[Json]: ...
    def fail(self, error: ApiError) -> list[Json]: ...
    def whole(self) -> Json: ...

    def more(self, text: str) -> bytes:
        """The fast path: `write`, encoded, of an event that goes on from the last one's text."""


@dataclass(frozen=True)
class Api:
    name: str
    translate: Callable[[Any], tuple[Json, Writer]]  # a request, to a chat request and a writer
    needs_limit: bool = False  # whether a request to generate must give max_tokens


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class TranslatedReply:
    """Writes nothing until the engine has begun, so an early error can still be a status."""

    def __init__(self, writer: Writer, is_streamed: bool) -> None:
        self.error: ApiError | None = None
        self._is_streamed = is_streamed
        self._has_begun = False
        self._writer = writer
        self._reader: ChoiceReader | None = None
        self._usage = Usage()
        self._stop_word: str | None = None
        self._is_over = False
        self._flowing: str | None = None  # what the last event was text of, if of anything

    def read_with(self, reader: ChoiceReader) -> None:
        reader.adopts_engines_parts = True
        # The reader gives out the ids, as it files the reasoning under the id that the client sees.
        reader.new_call_id = partial(new_id, self._writer.call_prefix)
        self._reader = reader

    def token(self, token: Token) -> bytes:
        reader, text = self._reader, token.text
        assert reader
        if region := reader.pass_plain(text):
            if region != self._flowing:
                return self._write([Text(region, text, -1)])
        else:
            events = [] if reader.ending else reader.feed(text)
            if not events:
                return b""
            only = events[0] if len(events) == 1 else None
            if not isinstance(only, Text | Arguments) or _flow_of(only) != self._flowing:
                return self._write(events)
            text = only.text
        encoded = self._writer.more(text)
        return encoded if self._is_streamed else b""

    def write(self, delta: Chunk | End | Other) -> bytes:
        if self._is_over or isinstance(delta, Other):
            return b""
        if isinstance(delta, End):
            return self._fail(delta.error) if delta.error else b""
        if delta.has_counts:
            self._usage = self._usage.updated(delta.usage)
        reader = self._reader
        if not (reader and delta.choices):
            return b""
        choice = delta.choices[0]
        reader.see_prompt(delta.prompt)
        events = reader.read(choice)
        if choice.finish and not reader.ending:
            events = events + reader.finish(choice.finish)
            self._stop_word = choice.stop_word
        return self._write(events)

    def whole(self, delta: Delta) -> bytes:
        return self.close([delta], None)

    def keep_alive(self) -> bytes:
        return b"" if self._is_over else self._encode(self._writer.keep_alive)

    def close(self, rest: list[Delta], error: ApiError | None) -> bytes:
        output = b"".join([self.write(delta) for delta in rest if not isinstance(delta, Token)])
        reader = self._reader
        if self._is_over:
            return output
        if not (reader and reader.finish_reason):
            return output + self._fail(error or broke_off("it ended with no finish_reason"))
        if reader.ending == "error" and reader.finish_reason != "content_filter":
            return output + self._fail(broke_off(f"it finished with {reader.finish_reason!r}"))
        self._is_over = True
        finish = "length" if reader.ending == "length" else reader.finish_reason
        outcome = Outcome(finish, self._stop_word, *(count or 0 for count in self._usage))
        return output + self._encode(lambda: self._writer.end(outcome))

    def _fail(self, error: ApiError) -> bytes:
        self._is_over, self.error = True, error
        held = self._reader.finish(None) if self._reader else []
        if not self._has_begun:
            return b""
        return self._write(held) + self._encode(lambda: self._writer.fail(error))

    def _write(self, events: list[Event]) -> bytes:
        if events:
            self._flowing = _flow_of(events[-1])
        return self._encode(lambda: [out for event in events for out in self._writer.write(event)])

    def _encode(self, step: Callable[[], list[Json]]) -> bytes:
        opening = [] if self._has_begun else self._writer.begin()
        self._has_begun = True
        written = opening + step()
        return b"".join(map(sse.named_event, written)) if self._is_streamed else b""


def _flow_of(event: Event) -> str | None:
    if isinstance(event, Text):
        return event.region
    return "arguments" if isinstance(event, Arguments) else None
