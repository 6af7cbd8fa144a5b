"""Where the text stands in Markdown: at a line's start, in a code span, or in a fence.

A span is code between backticks on one line. A fence is a block of code between lines that begin
with three or more backticks or tildes. `Quotes` is told of all text as it goes out, and keeps only
what it needs to answer for the next character.
"""

_BEFORE_A_SPAN = "([{\"'*_"


class Quotes:
    def __init__(self) -> None:
        self.fence = ""  # the run that opened it
        self.at_span_start = False
        self.surely_a_span = False  # otherwise only a closing backtick on this line proves it
        self.quotes_markers = False
        self.span_end = 0  # the offset of that backtick, once it has been looked for
        self._span = 0
        self._last = "\n"
        self._line_is_blank = True
        self._on_fence_line = False

    @property
    def at_line_start(self) -> bool:
        return self._last == "\n"

    @property
    def is_mid_line(self) -> bool:
        return not self._line_is_blank

    def text(self, text: str) -> None:
        self.at_span_start = False
        self._last = text[-1]
        if "\n" in text:
            self._span = 0
            self.quotes_markers = self._on_fence_line = False
            self._line_is_blank = not text.rpartition("\n")[2].strip()
        elif self._line_is_blank:
            self._line_is_blank = text.isspace()

    def run(self, run: str, following: str) -> None:
        """A whole run of backticks or tildes, and the character after it."""
        opens_span = False
        if len(run) >= 3 and self._line_is_blank and not self.fence:
            self.fence, self._on_fence_line = run, True
        elif (
            self.fence
            and run.startswith(self.fence)
            and (self._on_fence_line or (self._line_is_blank and not following.isalnum()))
        ):
            self.fence = ""
        elif run[0] == "`" and self._span in (0, len(run)):
            opens_span = not self._span
            self._span = len(run) if opens_span else 0
            self.quotes_markers = False
        # After a word, or three long, the run may as well close code that began on an earlier line.
        surely = len(run) < 3 and (self._last.isspace() or self._last in _BEFORE_A_SPAN)
        self.text(run)
        if opens_span:
            self.at_span_start = True
            self.surely_a_span = surely
