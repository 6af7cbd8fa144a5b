"""A chat reply, read for another API's writer. Only the first choice counts."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from proxy.apis.token_shape import TokenShape
from proxy.generation.reading import ChoiceReader, upstream_reasoning
from proxy.jsonio import Json, as_object, dumps, load_object, objects_in
from proxy.parsing.dialect import Region
from proxy.parsing.events import Arguments, CallEnd, CallStart, Event, Text
from proxy.wire import sse
from proxy.wire.errors import ApiError, broke_off, from_upstream


@dataclass
class Outcome:
    finish_reason: str = "stop"
    stop_sequence: str | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0


class Writer(Protocol):
    """Each method returns stream events. `whole` is the same reply, unstreamed, once it ended."""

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
    """Writes nothing until the upstream has begun, so an early error can still be a status."""

    def __init__(self, writer: Writer, is_streamed: bool) -> None:
        self.error: ApiError | None = None
        self._is_streamed = is_streamed
        self._has_begun = False
        self._writer = writer
        self._reader: ChoiceReader | None = None
        self._events = sse.EventReader()
        self._outcome = Outcome()
        self._upstream_calls: dict[str, tuple[list[str], list[str]]] = {}
        self._is_over = False
        self._shape: TokenShape | None = None
        self._pass_plain: Callable[[str], Region | None] = lambda text: None
        self._flowing: str | None = None  # what the last event was text of, if of anything

    def read_with(self, reader: ChoiceReader) -> None:
        self._reader = reader

    def feed(self, data: bytes) -> bytes:
        # Most reads are exactly one token's event.
        if self._shape and not self._events.pending and (text := self._shape.text(data)):
            return self._token(text)
        return b"".join([self._event(event) for event in self._events.feed(data)])

    def feed_whole(self, body: bytes) -> bytes:
        """For an upstream that did not stream."""
        return self._chunk(load_object(body) or {}, body)

    def keep_alive(self) -> bytes:
        return b"" if self._is_over else self._encode(self._writer.keep_alive)

    def close(self, error: ApiError | None) -> bytes:
        output = self._event(bytes(self._events.pending))
        if self._is_over:
            return output
        if not (self._reader and self._reader.finish_reason):
            return output + self.fail(error or broke_off("it ended with no finish_reason"))
        if self._reader.ending == "error" and self._reader.finish_reason != "content_filter":
            return output + self.fail(broke_off(f"it finished with {self._reader.finish_reason!r}"))
        self._is_over = True
        self._outcome.finish_reason = self._reader.finish_reason
        return output + self._encode(lambda: self._writer.end(self._outcome))

    def fail(self, error: ApiError) -> bytes:
        self._is_over, self.error, self._shape = True, error, None
        held = self._reader.finish(None) if self._reader else []
        if not self._has_begun:
            return b""
        return self._write(held) + self._encode(lambda: self._writer.fail(error))

    def _event(self, event: bytes) -> bytes:
        if self._shape and (text := self._shape.text(event)):
            return self._token(text)
        self._shape = None
        data, _ = sse.split_event(event)
        chunk = load_object(data)
        return self._chunk(chunk, data) if chunk and not self._is_over else b""

    def _token(self, text: str) -> bytes:
        assert self._reader
        if region := self._pass_plain(text):
            if region != self._flowing:
                return self._write([Text(region, text, -1)])
        else:
            events = self._reader.feed(text)
            if not events:
                return b""
            only = events[0] if len(events) == 1 else None
            if not isinstance(only, Text | Arguments) or _flow_of(only) != self._flowing:
                return self._write(events)
            text = only.text
        encoded = self._writer.more(text)
        return encoded if self._is_streamed else b""

    def _chunk(self, chunk: Json, data: bytes) -> bytes:
        if chunk.get("error"):
            return self.fail(from_upstream(200, data))
        self._count(chunk)
        reader = self._reader
        choices = objects_in(chunk.get("choices"))
        if not (reader and choices):
            return b""
        choice = choices[0]
        part = as_object(choice.get("delta") or choice.get("message"))
        reader.see_prompt(chunk.get("prompt_text"))
        reasoning = upstream_reasoning(part)
        events: list[Event] = [Text("think", reasoning, -1)] if reasoning else []
        events += reader.read(part)
        self._collect_calls(part)
        if choice.get("finish_reason") and not reader.ending:
            events += reader.finish(choice["finish_reason"]) + self._whole_upstream_calls()
            if isinstance(choice.get("stop_reason"), str):
                self._outcome.stop_sequence = choice["stop_reason"]
        if not reader.ending and (shape := TokenShape.of(chunk)):
            self._shape, self._pass_plain = shape, reader.plain_path()
        return self._write(events)

    def _count(self, chunk: Json) -> None:
        usage, timings = as_object(chunk.get("usage")), as_object(chunk.get("timings"))
        cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
        for name, count in (
            ("prompt_tokens", usage.get("prompt_tokens")),
            ("completion_tokens", usage.get("completion_tokens")),
            ("cached_tokens", timings.get("cache_n") if cached is None else cached),
        ):
            if isinstance(count, int):
                setattr(self._outcome, name, count)

    def _collect_calls(self, part: Json) -> None:
        for position, call in enumerate(objects_in(part.get("tool_calls"))):
            key = str(call.get("index", position))
            name, arguments = self._upstream_calls.setdefault(key, ([], []))
            function = as_object(call.get("function"))
            given = function.get("arguments") or ""
            name.append(str(function.get("name") or ""))
            arguments.append(given if isinstance(given, str) else dumps(given).decode())

    def _whole_upstream_calls(self) -> list[Event]:
        """The upstream's own calls are held to the end, as it may interleave or cut them."""
        assert self._reader
        events: list[Event] = []
        for name, pieces in self._upstream_calls.values():
            arguments = "".join(pieces) or ("{}" if self._reader.ending == "stop" else "")
            if load_object(arguments) is None:
                events.append(Text("content", "".join(name) + arguments, -1))
            else:
                events += [CallStart("", "".join(name)), Arguments(arguments), CallEnd(True, 0, 0)]
        return events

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
