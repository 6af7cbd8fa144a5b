"""Turns the machine's decisions into events.

Text is trimmed on the way: blank space at a region's start is dropped, and blank space after its
last word is held until more text shows that it is not the end. A call goes out whole, or, when the
client wants arguments streamed, goes "live": its name is sent early and its arguments as they come.
"""

import io
import json
from collections import Counter
from functools import cached_property
from itertools import accumulate
from typing import Any

from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Arguments, CallEnd, CallStart, Event, Note, NoteKind, Text
from proxy.parsing.ids import CallIds
from proxy.parsing.options import Options
from proxy.parsing.tools import Tools
from proxy.schema.validation import misfit

MAX_HELD = 16 * 2**20  # characters
EXCLUDED = "the request does not allow this tool"
UNOFFERED = "the request offers no such tool"
MISFIT = "the arguments do not fit the tool's schema"
_MOST_DECODED_ITEMS = 50_000  # decoded, a small item takes twenty times the memory of its text
_SLICE = 2**18


class Call:
    """A call being read. Readers write the inside of its arguments; only `Output` closes them."""

    def __init__(self, start: int) -> None:
        self.start = self.end = self.name_at = start
        self.name = ""
        self.number: int | None = None
        self.repairs: dict[str, int] = {}  # each reason, and the offset where it first applied
        self.places: dict[str, int] = {}  # the offsets of the arguments' values
        self.live = False  # its name and arguments so far have gone out
        self.inside = io.StringIO()
        self.markup = ""  # kept only for a call that must go back as text

    def arguments(self) -> dict[str, Any] | None:
        """The decoded arguments, or None if they are too large to decode cheaply."""
        inside = self.inside.getvalue()
        # Slice by slice, so that megabytes of items are not all counted while other streams wait.
        slices = (inside[at : at + _SLICE] for at in range(0, len(inside), _SLICE))
        counts = (each.count(mark) for each in slices for mark in ",[{")
        if any(items > _MOST_DECODED_ITEMS for items in accumulate(counts)):
            return None
        try:
            decoded: dict[str, Any] = json.loads(f"{{{inside}}}")
        except ValueError:  # an integer with more digits than Python converts
            return None
        return decoded

    def meaning(self) -> tuple[str, str]:
        """Equal for calls that differ only in spacing or in the order of keys."""
        arguments = self.arguments()
        if arguments is None:
            return self.name, self.inside.getvalue()
        return self.name, json.dumps(arguments, sort_keys=True)


class _Space:
    """Blank space after a region's last word."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.size = 0
        self.text = io.StringIO()


class Output:
    def __init__(self, dialect: Dialect, options: Options) -> None:
        self.tools = Tools(options.tools, options.excluded_tools)
        self.calls_sent = 0
        self.content_is_over = False
        self.begun: set[Region] = set()
        self._calls_broken = 0  # of those sent
        self._events: list[Event] = []
        self._options = options
        self._dialect = dialect
        self._space: dict[Region, _Space] = {}
        self._echoes: Counter[tuple[str, str]] = Counter()
        self._live: Call | None = None
        self._streamed: list[str] = []  # the live call's newest pieces, which make one event

    @cached_property
    def _ids(self) -> CallIds:
        return CallIds(self._dialect, self._options.used_ids)

    def take_events(self) -> list[Event]:
        if self._streamed:
            self._flush_streamed()
        events, self._events = self._events, []
        return events

    def note(self, kind: NoteKind, reason: str, start: int, at: int) -> None:
        self._events.append(Note(kind, reason, start, at))

    def text(self, region: Region, text: str, start: int) -> None:
        if self.content_is_over and region == "content":
            return
        if region not in self.begun:
            start += len(text) - len(text := text.lstrip())
            if not text:
                return
            self.begun.add(region)
        body = text.rstrip()
        trailing, trailing_start = text[len(body) :], start + len(body)
        if body:
            if space := self._space.pop(region, None):
                held = space.text.getvalue()
                if space.start + len(held) == start:
                    body, start = held + body, space.start
                elif held:
                    self._events.append(Text(region, held, -1))
            self._events.append(Text(region, body, start))
        if trailing:
            self._hold_space(region, trailing, trailing_start)

    def _hold_space(self, region: Region, text: str, start: int) -> None:
        if region not in self._space:
            self._space[region] = _Space(start)
        space = self._space[region]
        space.size += space.text.write(text)
        if space.size > MAX_HELD:  # from here on, this run of blank space is not trimmed
            self._events.append(Text(region, space.text.getvalue(), -1))
            space.text = io.StringIO()

    def flows(self, region: Region) -> bool:
        """Whether the region's text now goes out as it comes."""
        return region in self.begun and region not in self._space and not self.content_is_over

    def go_live(self, call: Call) -> None:
        """Send the call's start now, if the client wants that and the call is sure to go out."""
        if self._options.stream_arguments and not (self._live or self._echoes or self._is_full):
            self._start(call, "")
            call.live, self._live = True, call

    def stream(self, text: str) -> None:
        """The next piece of the live call's arguments."""
        if text:
            self._streamed.append(text)

    def send(self, calls: list[Call], *, may_echo: bool = False) -> None:
        """With `may_echo`, one later copy of each call is taken for the same call."""
        for call in calls:
            if call.live:
                self.stream("}")
                self._flush_streamed()
                self._live = None
                self._end(call)
            elif call.markup:
                self.note("rejected", EXCLUDED, call.start, call.name_at)
                self.text("content", call.markup, call.start)
            elif self._echoes and (meaning := call.meaning()) in self._echoes:
                self._echoes[meaning] -= 1
                if not self._echoes[meaning]:
                    del self._echoes[meaning]
            elif self._is_full:
                self.note("rejected", "the client asked for one call", call.start, call.start)
            else:
                self._start(call, "}")
                self._end(call)
        if may_echo:
            self._echoes.update(call.meaning() for call in calls)

    def break_off(self, end: int) -> Call | None:
        """Leave the live call, if there is one, as invalid JSON."""
        call, self._live = self._live, None
        if call:
            self._calls_broken += 1
            self._flush_streamed()
            self._events.append(CallEnd(False, call.start, end))
        return call

    @property
    def _is_full(self) -> bool:
        return self._options.one_call and self.calls_sent > self._calls_broken

    def _flush_streamed(self) -> None:
        if self._streamed:
            self._events.append(Arguments("".join(self._streamed)))
            self._streamed.clear()

    def _start(self, call: Call, closer: str) -> None:
        self.calls_sent += 1
        self._events.append(CallStart(self._ids.new(call.name, call.number), call.name))
        self._events.append(Arguments(f"{{{call.inside.getvalue()}{closer}"))

    def _end(self, call: Call) -> None:
        self._events.append(CallEnd(True, call.start, call.end))
        for reason, at in call.repairs.items():
            self.note("repair", reason, call.start, at)
        if call.name not in self.tools:
            self.note("unoffered", UNOFFERED, call.start, call.name_at)
        else:
            self._note_misfit(call)

    def _note_misfit(self, call: Call) -> None:
        """The note points at the value at fault, or else at the tool's name."""
        schema = self.tools.schema(call.name)
        arguments = call.arguments() if schema else None
        if arguments is not None and (found := misfit(schema, arguments)):
            at = call.places.get(str(found.path[0]), call.name_at) if found.path else call.name_at
            self.note("misfit", found.sentence, call.start, at)
