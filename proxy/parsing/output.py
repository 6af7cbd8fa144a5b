"""Turns the machine's decisions into events: trims each region, and sends calls whole or live."""

import io
import json
from typing import Any

from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Arguments, CallEnd, CallStart, Event, Note, Text
from proxy.parsing.ids import CallIds
from proxy.parsing.options import Options


class Call:
    """A call being read. Readers write the inside of its arguments; only `Output` closes them."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.name = ""
        self.number: int | None = None
        self.repairs: list[str] = []
        self.live = False  # its name and arguments so far have gone out
        self.inside = io.StringIO()

    def meaning(self) -> tuple[str, Any]:
        return self.name, json.loads(f"{{{self.inside.getvalue()}}}", parse_int=_digits)


def _digits(text: str) -> list[str]:
    """Compares like the integer, without Python's limit on its length."""
    return [text]


class Output:
    def __init__(self, row: Dialect, options: Options) -> None:
        self.events: list[Event] = []
        self.calls_sent = 0
        self.content_is_over = False
        self.begun: set[Region] = set()
        self._options = options
        self._ids = CallIds(row, options.used_ids)
        self._space: dict[Region, tuple[int, list[str]]] = {}  # held, in case the region ends
        self._echoes: list[tuple[str, Any]] = []
        self._live: Call | None = None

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
            if region in self._space:
                space_start, pieces = self._space.pop(region)
                space = "".join(pieces)
                if space_start + len(space) == start:
                    body, start = space + body, space_start
                else:
                    self.events.append(Text(region, space, -1))
            self.events.append(Text(region, body, start))
        if trailing:
            self._space.setdefault(region, (trailing_start, []))[1].append(trailing)

    def flows(self, region: Region) -> bool:
        """Whether the region's text now goes out as it comes."""
        return region in self.begun and region not in self._space and not self.content_is_over

    def go_live(self, call: Call) -> None:
        """Send the call's start now, if the client wants that and the call is sure to go out."""
        if self._options.stream_arguments and not (self._live or self._echoes or self._is_full):
            self._start(call, "")
            call.live, self._live = True, call

    def send(self, calls: list[Call], *, may_echo: bool = False) -> None:
        """With `may_echo`, one later copy of each call is taken for the same call."""
        for call in calls:
            if call.live:
                self.events.append(Arguments("}"))
                self._live = None
            elif self._echoes and (meaning := call.meaning()) in self._echoes:
                self._echoes.remove(meaning)
                continue
            elif self._is_full:
                self.events.append(Note("rejected", "the client asked for one call", call.start))
                continue
            else:
                self._start(call, "}")
            self.events.append(CallEnd(True, call.start, call.end))
            self.events += [Note("repair", reason, call.start) for reason in call.repairs]
        if may_echo:
            self._echoes += [call.meaning() for call in calls]

    def break_off(self, end: int) -> Call | None:
        """Leave the live call, if there is one, as invalid JSON."""
        call, self._live = self._live, None
        if call:
            self.events.append(CallEnd(False, call.start, end))
        return call

    @property
    def _is_full(self) -> bool:
        return self._options.one_call and self.calls_sent > 0

    def _start(self, call: Call, closer: str) -> None:
        self.calls_sent += 1
        self.events.append(CallStart(self._ids.new(call.name, call.number), call.name))
        self.events.append(Arguments("{" + call.inside.getvalue() + closer))
