"""What the model wrote for one choice, and what the parser made of each stretch of it."""

from collections import Counter
from typing import NamedTuple

from proxy.parsing.events import CallEnd, Event, Note, NoteKind, Region, Text
from proxy.parsing.result import regions_of
from proxy.server.admin.kept_text import KeptText

_MAX_STRETCHES = 4096
_MAX_NOTES = 100


class _Stretch(NamedTuple):
    region: Region | None  # None is a call
    start: int
    end: int


class Transcript:
    def __init__(self, room: int) -> None:
        """`room` is how many characters are kept."""
        self.is_cut = False
        self.has_engines_calls = False  # which the engine took out of the text
        self.notes: list[Note] = []
        self.note_counts: Counter[NoteKind] = Counter()
        self._room = room
        self._raw = KeptText()
        self._stretches: list[_Stretch] = []

    @property
    def raw(self) -> str:
        return str(self._raw)

    @property
    def size(self) -> int:
        return self._raw.size

    @property
    def content_start(self) -> int:
        return next((each.start for each in self._stretches if each.region == "content"), 0)

    @property
    def regions(self) -> list[tuple[str, str]]:
        raw = self.raw
        events = [
            Text(region, raw[start:end], start) if region else CallEnd(True, start, end)
            for region, start, end in self._stretches
        ]
        return [(kind, text) for kind, text in regions_of(raw, events) if text]

    def add(self, text: str, events: list[Event]) -> None:
        self.is_cut |= len(text) > self._room
        self._room -= self._raw.add(text[: self._room])
        for event in events:
            if isinstance(event, Note):
                self.note_counts[event.kind] += 1
                if len(self.notes) < _MAX_NOTES:
                    self.notes.append(event)
            elif isinstance(event, Text) and event.start >= 0:
                self._place(event.region, event.start, event.start + len(event.text))
            elif isinstance(event, CallEnd):
                self._place(None, event.start, event.end)

    def _place(self, region: Region | None, start: int, end: int) -> None:
        last = self._stretches[-1] if self._stretches else None
        if last and (last.region, last.end) == (region, start):
            self._stretches[-1] = _Stretch(region, last.start, end)
        elif len(self._stretches) < _MAX_STRETCHES:
            self._stretches.append(_Stretch(region, start, end))
        else:
            self.is_cut, self._room = True, 0
