"""Where the reply stands, and emitting text from there.

The place is the current region, and any Markdown code that is open in it. Every character that is
not markup goes out through here, so that the place can follow the backticks: a marker that the
model quotes as code, such as `<plan>`, is only text.
"""

import re

from proxy.parsing.attempt import read_to_end
from proxy.parsing.buffer import Buffer, Markers, Reading
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.lexicon import CODE_QUOTES
from proxy.parsing.output import Output
from proxy.parsing.quotes import Quotes

_RUNS = {quote[0]: re.compile(f"{quote[0]}*") for quote in CODE_QUOTES}
_SPAN_ENDS = Markers("`\n")
_MAX_SPAN = 1000


class Place:
    def __init__(self, dialect: Dialect, region: Region, buffer: Buffer, output: Output) -> None:
        self.region = region
        self.quotes = Quotes()
        self.at_boundary = True  # a region or a message begins here
        self.after_call = False
        self._dialect = dialect
        self._buffer = buffer
        self._output = output
        self._not_the_end_before = 0

    @property
    def is_fenced(self) -> bool:
        return bool(self.quotes.fence) and self.region == "content"

    def enter(self, region: Region, after_call: bool = False) -> None:
        """What was read since the last release is markup, and is dropped."""
        self._buffer.release()
        self.region = region
        self.quotes = Quotes()
        self.at_boundary = True
        self.after_call = after_call

    def emit(self, text: str) -> None:
        """`text` was just read, and belongs to the current region."""
        self.quotes.text(text)
        self._output.text(self.region, text, self._buffer.release() - len(text))

    def emit_up_to(self, end: int) -> None:
        text = self._buffer.slice(self._buffer.released, end)
        self._buffer.seek(end)
        if text:
            self.emit(text)

    def emit_leading_space(self) -> Reading[None]:
        yield from self._buffer.space()
        self.emit_up_to(self._buffer.position)
        self.quotes = Quotes()

    def emit_marker(self, marker: str) -> Reading[None]:
        """The marker that stands unread is text. Backticks still open or close their quote."""
        buffer = self._buffer
        if not marker.startswith(CODE_QUOTES):
            self.emit_up_to(buffer.position + len(marker))
            return
        run = yield from buffer.word(_RUNS[marker[0]])
        self.quotes.run(run, (yield from buffer.peek()))
        self._output.text(self.region, run, buffer.release() - len(run))

    def in_code_span(self) -> Reading[bool]:
        """A span that begins with a marker quotes it, and any more up to its closing backtick."""
        quotes, start = self.quotes, self._buffer.position
        if quotes.at_span_start:
            quotes.quotes_markers = True
            if quotes.surely_a_span:
                return True
        if quotes.quotes_markers and start >= quotes.span_end:
            _, found = yield from self._buffer.near(_SPAN_ENDS, _MAX_SPAN)
            quotes.quotes_markers, quotes.span_end = found == "`", self._buffer.position
            self._buffer.seek(start)
        return quotes.quotes_markers

    def reply_ends(self) -> Reading[bool]:
        """If only closing tokens and blank space are left, reads them."""
        start = self._buffer.position
        if start < self._not_the_end_before:
            return False
        if (yield from read_to_end(self._buffer, self._dialect)):
            return True
        self._not_the_end_before = self._buffer.position
        self._buffer.seek(start)
        return False
