"""The offset buffer: text that has arrived and is not yet classified.

Every read is a generator that yields while it needs more text, so the parser is straight-line
code that cannot tell how the reply was split.

Cost: a read moves `_index`, and `append` copies only what is unread, which is at most the start
of a marker. Text that is read but not released goes to `_kept` once, so a rewind or a slice costs
its own length.
"""

import io
import re
from collections.abc import Callable, Generator, Iterable
from functools import cached_property, lru_cache
from typing import TypeVar

from proxy.parsing.events import Ending

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], object]

_LONGEST_MATCH = 2**15  # no other thread can run during a match
_SPACE = re.compile(r"[ \t\r\n]*")


class Markers:
    """Literal strings to look for. The longest one wins."""

    def __init__(self, *groups: Iterable[str]) -> None:
        spellings = sorted({item for group in groups for item in group}, key=len, reverse=True)
        self._spellings = spellings
        self.longest = len(spellings[0]) if spellings else 0
        self.prefixes = {item[:size] for item in spellings for size in range(1, len(item))}

    def begun_at_end(self, text: str) -> str:
        """The beginning of a marker that `text` ends with, or ""."""
        return max(filter(text.endswith, self.prefixes), key=len, default="")

    # Compiled on first use: detection tries every dialect, and needs few of its patterns.
    @cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._spellings)) or "(?!)")

    @cached_property
    def whole_or_begun(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_whole_or_begun, self._spellings)) or "(?!)")

    @cached_property
    def plain(self) -> re.Pattern[str]:
        """Part of one line, in which no marker can begin, with no blank space at its end."""
        firsts = re.escape("".join(sorted({item[0] for item in self._spellings})))
        begins_none = rf"(?!{self.whole_or_begun.pattern})[^\n]"
        return re.compile(rf"(?:[^\n{firsts}]++|{begins_none})+(?<!\s)")


@lru_cache(maxsize=2048)
def any_of(*groups: tuple[str, ...]) -> Markers:
    """The `Markers` for these spellings, shared so that they are compiled once."""
    return Markers(*groups)


def discard(text: str) -> None:
    """The sink for text that is not wanted."""


def _whole_or_begun(marker: str) -> str:
    return re.escape(marker[0]) + "".join(rf"(?:{re.escape(char)}|\Z)" for char in marker[1:])


class Buffer:
    def __init__(self, text: str = "", ending: Ending | None = None) -> None:
        self.ending = ending  # set once no more text will come
        self.released = 0  # the text before this offset is accounted for
        self._text = text
        self._base = 0  # the offset of _text[0]
        self._index = 0
        self._kept: io.StringIO | None = None  # the text from `released` to `_base`

    @property
    def position(self) -> int:
        return self._base + self._index

    @property
    def size(self) -> int:
        return self._base + len(self._text)

    def append(self, text: str) -> None:
        index = self._index
        if self.released < self._base + index:
            if self._kept is None:
                self._kept = io.StringIO()
            self._kept.write(self._text[max(self.released - self._base, 0) : index])
        self._base += index
        self._text = self._text[index:] + text
        self._index = 0

    def pass_over(self, count: int) -> None:
        """Count text that was never appended. All before it must have been released."""
        self.released = self._base = self.size + count
        self._text, self._index = "", 0

    def release(self) -> int:
        """Give up the right to rewind to anything read so far. Returns the position."""
        self._kept = None
        self.released = position = self._base + self._index
        return position

    def seek(self, offset: int) -> None:
        """Go to any offset from `released` to `size`."""
        if offset < self._base and self._kept:
            self._text = self.slice(offset, self._base) + self._text
            self._kept.truncate(self._kept.seek(offset - self.released))
            self._base = offset
        self._index = offset - self._base

    def slice(self, start: int, end: int) -> str:
        text = self._text[max(start - self._base, 0) : max(end - self._base, 0)]
        if start < self._base and self._kept:
            self._kept.seek(start - self.released)
            text = self._kept.read(min(end, self._base) - start) + text
            self._kept.seek(0, io.SEEK_END)
        return text

    def skip(self, seen: str) -> None:
        self._index += len(seen)

    def peek(self, count: int = 1) -> Reading[str]:
        """The next characters; fewer only at the end."""
        while len(self._text) - self._index < count and not self.ending:
            yield
        return self._text[self._index : self._index + count]

    def accept(self, char: str) -> Reading[bool]:
        found = (yield from self.peek()) == char
        self._index += found
        return found

    def sees(self, markers: Markers) -> Reading[str]:
        """The marker that stands here, or ""."""
        while not self.ending:
            if self._index < len(self._text):
                found = markers.whole_or_begun.match(self._text, self._index)
                if not found or not self._unsettled(found, markers):
                    break
            yield
        found = markers.whole.match(self._text, self._index)
        return found[0] if found else ""

    def take(self, markers: Markers) -> Reading[str]:
        marker = (yield from self.sees(markers)) if markers.longest else ""
        self._index += len(marker)
        return marker

    def take_after_space(self, markers: Markers) -> Reading[str]:
        """Like `take`, but past blank space. With no marker there, nothing is read."""
        if not markers.longest:
            return ""
        start = self.position
        yield from self.space()
        marker = yield from self.take(markers)
        if not marker:
            self.seek(start)
        return marker

    def run(self, pattern: re.Pattern[str], sink: Sink) -> Reading[None]:
        """Pass on text for as long as `pattern`, a repeated class of characters, matches."""
        while True:
            if (found := pattern.match(self._text, self._index)) and found.end() > self._index:
                self._index = found.end()
                sink(found[0])
            if self._index < len(self._text) or self.ending:
                return
            yield

    def take_arrived(self, pattern: re.Pattern[str]) -> str:
        """Reads what `pattern` matches in the text that is here already, without waiting."""
        found = pattern.match(self._text, self._index, self._index + _LONGEST_MATCH)
        self._index = found.end() if found else self._index
        return found[0] if found else ""

    def word(self, pattern: re.Pattern[str]) -> Reading[str]:
        start = self.position
        yield from self.run(pattern, discard)
        return self.slice(start, self.position)

    def space(self) -> Reading[str]:
        return self.word(_SPACE)

    def until(self, markers: Markers, sink: Sink) -> Reading[str]:
        """Pass on the text before the next marker, and return that marker unread; "" at the end."""
        while True:
            text, index = self._text, self._index
            found = (markers.whole if self.ending else markers.whole_or_begun).search(text, index)
            end = found.start() if found else len(text)
            if end > index:
                self._index = end
                sink(text[index:end])
            if found and not self._unsettled(found, markers):
                return found[0]
            if self.ending:
                return ""
            yield

    def near(self, markers: Markers, limit: int) -> Reading[tuple[str, str]]:
        """The text before a marker within `limit` characters, and that marker unread, or ""."""
        start = self.position
        while True:
            last = start + limit - self._base
            pattern = markers.whole if self.ending else markers.whole_or_begun
            found = pattern.search(self._text, self._index, last + markers.longest)
            at = found.start() if found else len(self._text)
            self._index = min(at, last)
            if found and at <= last and not self._unsettled(found, markers):
                return self.slice(start, self.position), found[0]
            if at > last or self.ending:
                return self.slice(start, self.position), ""
            yield

    def _unsettled(self, found: re.Match[str], markers: Markers) -> bool:
        return found.end() == len(self._text) and found[0] in markers.prefixes and not self.ending
