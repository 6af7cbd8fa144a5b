"""A reply for a client of another API than chat.

An API is a function that turns its request into a chat request, and a `Composer` that turns the
parser's events into its own. Only the first choice of a reply counts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from proxy.engines.deltas import End, Head
from proxy.generation.events import Ended, Opened, RunEvent, Update
from proxy.generation.turn import Said, Turn
from proxy.jsonio import Json, dumps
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


class Composer(Protocol):
    """Each method returns stream events. `whole` is the same reply, unstreamed, once it ended."""

    call_prefix: ClassVar[str]  # of the ids that this API gives to calls

    def begin(self) -> list[Json]: ...
    def write(self, event: Event) -> list[Json]: ...
    def keep_alive(self) -> list[Json]: ...
    def end(self, outcome: Outcome) -> list[Json]: ...
    def fail(self, error: ApiError) -> list[Json]: ...
    def whole(self) -> Json: ...
    def start_over(self) -> None: ...

    def more(self, text: str) -> bytes:
        """The fast path: `write`, encoded, of an event that goes on from the last one's text."""


@dataclass(frozen=True)
class Api:
    name: str
    translate: Callable[[Any], tuple[Json, Composer]]
    needs_limit: bool = False  # whether a request to generate must give max_tokens


class TranslatedWriter:
    def __init__(self, composer: Composer, is_streamed: bool) -> None:
        self.head: Head | None = None
        self.is_streamed = is_streamed
        self.error: ApiError | None = None
        self._composer = composer
        self._turn: Turn | None = None
        self._has_begun = self._is_over = False
        self._flowing: str | None = None  # what the last event was text of, if of anything

    def write(self, events: list[RunEvent]) -> bytes:
        only = events[0] if len(events) == 1 and not self._is_over else None
        if type(only) is Said and only.turn is self._turn:
            output = self._token(only.events)
        else:
            output = b"".join([self._write(event) for event in events if not self._is_over])
        if self.is_streamed:
            return output
        is_whole = isinstance(events[-1], Ended) and not self.error
        return dumps(self._composer.whole()) if is_whole else b""

    def keep_alive(self) -> bytes:
        return b"" if self._is_over else self._begin() + _encoded(self._composer.keep_alive())

    def _write(self, event: RunEvent) -> bytes:
        match event:
            case Said() if event.turn is self._turn:
                return self._token(event.events)
            case Update(_, said):
                return b"".join(self._say(each.events) for each in said if each.turn is self._turn)
            case Opened(turn) if self._turn is None or self._turn.index == turn.index:
                if self._turn and not self.is_streamed:  # the engine was asked once more
                    self._composer.start_over()
                self._turn, self._flowing = turn, None
            case End(_, error) if error:
                return self._fail(error)
            case Ended():
                return self._end(event)
        return b""

    def _token(self, events: list[Event]) -> bytes:
        only = events[0] if len(events) == 1 else None
        if type(only) is Text and only.region == self._flowing:
            return self._composer.more(only.text)
        if type(only) is Arguments and self._flowing == "arguments":
            return self._composer.more(only.text)
        return self._say(events) if events else b""

    def _say(self, events: list[Event]) -> bytes:
        if events:
            self._flowing = _flow_of(events[-1])
        opening = self._begin()
        return opening + _encoded([out for event in events for out in self._composer.write(event)])

    def _end(self, ended: Ended) -> bytes:
        if ended.failure:
            return self._fail(ended.failure)
        turn = self._turn
        assert turn and turn.finish_reason
        if turn.ending == "error" and turn.finish_reason != "content_filter":
            return self._fail(broke_off(f"it finished with {turn.finish_reason!r}"))
        self._is_over = True
        finish = "length" if turn.ending == "length" else turn.finish_reason
        outcome = Outcome(finish, turn.stop_word, *(count or 0 for count in ended.usage))
        return self._begin() + _encoded(self._composer.end(outcome))

    def _fail(self, error: ApiError) -> bytes:
        self._is_over, self.error = True, error
        return _encoded(self._composer.fail(error)) if self._has_begun else b""

    def _begin(self) -> bytes:
        has_begun, self._has_begun = self._has_begun, True
        return b"" if has_begun else _encoded(self._composer.begin())


def _encoded(events: list[Json]) -> bytes:
    return b"".join(map(sse.named_event, events))


def _flow_of(event: Event) -> str | None:
    if isinstance(event, Text):
        return event.region
    return "arguments" if isinstance(event, Arguments) else None
