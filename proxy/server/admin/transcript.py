"""What the model wrote for one choice, and what the parser made of each stretch of it."""

import io
from collections import Counter

from proxy.parsing.events import CallEnd, Event, Note, NoteKind, Text
from proxy.parsing.result import regions_of

_MAX_STRETCHES = 4096
_MAX_NOTES = 100
_JOINED = 4096  # characters to which neighbouring pieces of text are joined


class Transcript:
    def __init__(self, room: int) -> None:
        """`room` is how many characters are kept."""
        self.is_cut = False
        self.has_engines_calls = False  # which the engine took out of the text
        self.notes: list[Note] = []
        self.note_counts: Counter[NoteKind] = Counter()
        self._room = room
        self._raw = io.StringIO()
        self._stretches: list[Text | CallEnd] = []

    @property
    def raw(self) -> str:
        return self._raw.getvalue()

    @property
    def regions(self) -> list[tuple[str, str]]:
        return [(kind, text) for kind, text in regions_of(self.raw, self._stretches) if text]

    def add(self, text: str, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Note):
                self.note_counts[event.kind] += 1
                if len(self.notes) < _MAX_NOTES:
                    self.notes.append(event)
            elif isinstance(event, CallEnd) and not event.end:
                self.has_engines_calls = True
            elif not self.is_cut and isinstance(event, Text | CallEnd):
                self._place(event)
        self.is_cut |= len(text) > self._room
        self._room -= self._raw.write(text[: self._room])

    def _place(self, event: Text | CallEnd) -> None:
        last = self._stretches[-1] if self._stretches else None
        if isinstance(event, Text):
            kept = self._raw.tell() + self._room - event.start
            if event.start < 0 or kept <= 0:
                return
            if len(event.text) > kept:
                event = event._replace(text=event.text[:kept])
            if isinstance(last, Text) and _goes_on(last, event):
                self._stretches[-1] = last._replace(text=last.text + event.text)
                return
        if len(self._stretches) < _MAX_STRETCHES:
            self._stretches.append(event)
        else:
            self.is_cut, self._room = True, 0


def _goes_on(last: Text, text: Text) -> bool:
    is_next = text.region == last.region and text.start == last.start + len(last.text)
    return is_next and len(last.text) < _JOINED
