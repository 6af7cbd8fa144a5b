"""The region machine: think, content, and the markers that move a reply between them and calls.

docs/parsing.md states the rules that this file carries out.
"""

import re
from collections.abc import Callable

from proxy.dialects.row import Dialect, Region
from proxy.parsing.attempt import Attempt, read_to_end
from proxy.parsing.buffer import Buffer, Markers, Reading
from proxy.parsing.events import Note
from proxy.parsing.frame import SEPARATORS, Frame
from proxy.parsing.header import read_header
from proxy.parsing.json_mode import read_json_answer
from proxy.parsing.lexicon import CODE_QUOTES, lexicon
from proxy.parsing.options import Options
from proxy.parsing.output import Call, Output
from proxy.parsing.quotes import Quotes
from proxy.parsing.values import Malformed

_RUNS = {quote[0]: re.compile(f"{quote[0]}*") for quote in CODE_QUOTES}
_SPAN_ENDS = Markers("`\n")
_MAX_SPAN = 1000
# Markup that was no call is read again as text. This caps that work, which keeps it linear.
_REREADS_PER_CHARACTER = 4
_FREE_REREAD = 64


class Machine:
    def __init__(self, row: Dialect, options: Options, buffer: Buffer, output: Output) -> None:
        self._row = row
        self._marks = lexicon(row)
        self._options = options
        self._buffer = buffer
        self._output = output
        self._region = options.starts_in
        self._quotes = Quotes()
        self._at_boundary = True
        self._after_call = False
        self._calls_allowed = bool(options.tools)
        self._last_draft: list[Call] = []
        self._reread = 0
        self._not_the_end_before = 0
        self._sought: Markers | None = None  # while it is only looking for the next marker

    def run(self) -> Reading[None]:
        buffer, marks = self._buffer, self._marks
        while True:
            while self._at_boundary:
                self._at_boundary = False
                yield from self._boundary()
            markers = marks.in_text_with_calls if self._calls_allowed else marks.in_text
            self._sought = markers
            marker = yield from buffer.until(markers, self._say)
            self._sought = None
            if not marker:
                break
            yield from self._marker(marker)
            buffer.release()
        said_something = self._output.calls_sent or "content" in self._output.begun
        if buffer.ending == "stop" and not said_something:
            for call in self._last_draft:
                call.repairs.append("the reply's only call is a draft in its reasoning")
            self._output.send(self._last_draft)

    def plain_text(self) -> tuple[Region, Callable[[str], object]] | None:
        """In the middle of ordinary text: its region, and a test for text that changes nothing."""
        buffer, sought = self._buffer, self._sought
        is_idle = sought and buffer.released == buffer.size and self._quotes.is_mid_line
        if sought and is_idle and self._output.flows(self._region):
            return self._region, sought.plain.fullmatch
        return None

    def note_passed(self, count: int, last: str) -> None:
        self._buffer.pass_over(count)
        self._quotes.text(last)

    def _say(self, text: str) -> None:
        """`text` was just read, and belongs to the current region."""
        self._quotes.text(text)
        self._output.text(self._region, text, self._buffer.release() - len(text))

    def _say_up_to(self, end: int) -> None:
        text = self._buffer.slice(self._buffer.released, end)
        self._buffer.seek(end)
        if text:
            self._say(text)

    def _enter(self, region: Region, after_call: bool = False) -> None:
        self._buffer.release()
        self._region = region
        self._quotes = Quotes()
        self._at_boundary = True
        self._after_call = after_call

    def _boundary(self) -> Reading[None]:
        """Where a region or a message begins, forms that have no opener count too."""
        buffer, row = self._buffer, self._row
        bare = row.bare != "never" and self._calls_allowed and self._region == "content"
        if bare and self._after_call and (yield from buffer.take_after_space(SEPARATORS)):
            yield from buffer.space()
            if (yield from buffer.peek()) not in ("{", "["):
                buffer.seek(buffer.released)
            buffer.release()
        yield from buffer.space()
        self._say_up_to(buffer.position)
        self._quotes = Quotes()
        if row.header_close and (yield from buffer.sees(self._marks.header_starts)):
            yield from self._message()
            if self._at_boundary:
                return
        if self._region != "content" or ("content" in self._output.begun and not self._after_call):
            return
        if (
            bare
            and (yield from buffer.peek()) in ("{", "[")
            and not (yield from buffer.sees(self._marks.in_text_with_calls))
        ):
            yield from self._calls("")
        if self._options.json_mode and not (self._at_boundary or "content" in self._output.begun):
            yield from read_json_answer(buffer, self._output)
            buffer.release()

    def _marker(self, marker: str) -> Reading[None]:
        buffer, row, quotes = self._buffer, self._row, self._quotes
        end = buffer.position + len(marker)
        fenced = bool(quotes.fence) and self._region == "content"
        if marker in row.stops + row.drop + row.content_close and (yield from self._reply_ends()):
            return
        if marker in CODE_QUOTES:
            yield from self._code_quote()
        elif (yield from self._in_code_span()):
            yield from self._as_text(marker)
        elif marker in self._marks.opener_spellings:
            yield from self._calls(marker)
        elif fenced and not (yield from self._closes_message(marker)):
            self._say_up_to(end)
        elif marker in row.think_open and quotes.at_line_start:
            buffer.seek(end)
            self._enter("think")
        elif marker in row.think_close + row.content_open + row.content_close + row.drop:
            buffer.seek(end)
            ends_reasoning = self._region == "think" and marker not in row.drop
            if ends_reasoning or marker in row.content_close:
                self._enter("content")
            elif self._region not in self._output.begun:
                self._enter(self._region, self._after_call)
        else:
            self._say_up_to(end)

    def _reply_ends(self) -> Reading[bool]:
        """If only closing tokens and blank space are left, reads them."""
        start = self._buffer.position
        if start < self._not_the_end_before:
            return False
        if (yield from read_to_end(self._buffer, self._row)):
            return True
        self._not_the_end_before = self._buffer.position
        self._buffer.seek(start)
        return False

    def _closes_message(self, marker: str) -> Reading[bool]:
        """A fence that was left open does not outlast the message that holds it."""
        if marker not in self._row.content_close:
            return False
        start = self._buffer.position
        self._buffer.skip(marker)
        follows = yield from self._buffer.take_after_space(self._marks.structure_or_header)
        self._buffer.seek(start)
        return bool(follows)

    def _code_quote(self) -> Reading[None]:
        buffer = self._buffer
        run = yield from buffer.word(_RUNS[(yield from buffer.peek())])
        self._quotes.run(run, (yield from buffer.peek()))
        self._output.text(self._region, run, buffer.release() - len(run))

    def _in_code_span(self) -> Reading[bool]:
        """A span that begins with a marker quotes it, and any more up to its closing backtick."""
        quotes, start = self._quotes, self._buffer.position
        if quotes.at_span_start:
            quotes.quotes_markers = True
            if quotes.surely_a_span:
                return True
        if quotes.quotes_markers and start >= quotes.span_end:
            _, found = yield from self._buffer.near(_SPAN_ENDS, _MAX_SPAN)
            quotes.quotes_markers, quotes.span_end = found == "`", self._buffer.position
            self._buffer.seek(start)
        return quotes.quotes_markers

    def _as_text(self, marker: str) -> Reading[None]:
        if marker.startswith(CODE_QUOTES):
            yield from self._code_quote()
        else:
            self._say_up_to(self._buffer.position + len(marker))

    def _message(self) -> Reading[None]:
        buffer, row = self._buffer, self._row
        header = yield from read_header(buffer, row)
        if header is None:
            if buffer.ending == "length" and buffer.position == buffer.size:
                buffer.release()
            buffer.seek(buffer.released)
            return
        self._region = "content" if header.recipient else header.region
        name = header.recipient.removeprefix("".join(row.name_prefix[:1]))
        if not header.recipient:
            buffer.release()
        elif not self._calls_allowed:
            self._say_up_to(buffer.position)
        else:
            attempt = self._attempt(held=False)
            attempt.call.start = buffer.released
            # Without the prefix, the recipient may be one of the vendor's built-in tools.
            attempt.ambiguous = name == header.recipient
            try:
                yield from Frame(attempt, self._send).read_addressed(name)
                self._enter("content", after_call=True)
            except Malformed as error:
                yield from self._no_call(attempt, str(error), held=False)

    def _attempt(self, held: bool) -> Attempt:
        return Attempt(self._row, self._buffer, self._output, self._options.tools, held)

    def _send(self, calls: list[Call]) -> None:
        self._output.send(calls)
        self._buffer.release()

    def _calls(self, opener: str) -> Reading[None]:
        row = self._row
        if self._region == "think":
            held = not row.call_ends_reasoning
        else:
            held = bool(self._quotes.fence) or (not opener and row.bare == "whole")
        if held:
            return (yield from self._held_calls(opener))
        attempt, start = self._attempt(held=False), self._buffer.position
        try:
            yield from Frame(attempt, self._send).read(opener)
        except Malformed as error:
            if self._buffer.released > start:
                self._region, self._quotes = self._region_after_call, Quotes()
            return (yield from self._no_call(attempt, str(error), held=False))
        return self._enter(self._region_after_call, after_call=True)

    @property
    def _region_after_call(self) -> Region:
        return self._options.starts_in if self._row.call_ends_reasoning else self._region

    def _held_calls(self, opener: str) -> Reading[None]:
        """Calls in reasoning or in a fence: they count only if nothing but calls follows."""
        buffer, thinking = self._buffer, self._region == "think"
        calls: list[Call] = []
        while True:
            attempt, before = self._attempt(held=True), len(calls)
            try:
                yield from Frame(attempt, calls.extend).read(opener)
            except Malformed as error:
                return (yield from self._no_call(attempt, str(error), held=True))
            finally:
                if thinking and len(calls) > before:
                    self._last_draft = calls[before:]
            end = buffer.position
            yield from buffer.space()
            opener = yield from buffer.sees(self._marks.openers)
            if not opener:
                break
        closed = thinking and (yield from buffer.sees(self._marks.reasoning_ends))
        last_word = ("stop", "length") if thinking else ("stop",)
        if closed or ((yield from self._reply_ends()) and buffer.ending in last_word):
            self._output.send(calls, may_echo=thinking)
            buffer.seek(end)
            self._enter(self._region, after_call=True)
        else:
            where = "reasoning goes on after it" if thinking else "it is quoted, or text follows"
            self._output.events.append(Note("draft", where, buffer.released))
            self._say_up_to(end)
        return None

    def _no_call(self, attempt: Attempt, reason: str, held: bool) -> Reading[None]:
        """Give back, as text, the markup from the last release on."""
        buffer, start = self._buffer, self._buffer.released
        cut = buffer.ending in ("length", "error")
        streamed = self._output.break_off(buffer.position)
        if cut:
            reason = "the reply was cut off inside the call"
        if not attempt.ambiguous or attempt.call.name:
            self._output.events.append(Note("rejected", reason, start))
        if cut and not held:
            return self._cut_call(attempt, streamed)
        if cut:
            self._calls_allowed = False
        resume = attempt.opener_end
        if buffer.position - resume > _FREE_REREAD:
            self._reread += buffer.position - resume
            if self._reread > _REREADS_PER_CHARACTER * buffer.position:
                resume = buffer.position
        if buffer.slice(start, resume).startswith(CODE_QUOTES):
            buffer.seek(start)
            yield from self._code_quote()
        return self._say_up_to(max(resume, buffer.released))

    def _cut_call(self, attempt: Attempt, streamed: Call | None) -> None:
        buffer = self._buffer
        if streamed:  # the client has its text already, as arguments
            buffer.seek(buffer.size if streamed is attempt.call else streamed.end)
            buffer.release()
        elif buffer.ending == "length" and not attempt.ambiguous:
            header_end = max(attempt.header_end, buffer.released)
            is_only_call = len(attempt.finished) + bool(attempt.call.name) <= 1
            if is_only_call and not buffer.slice(header_end, buffer.size).strip():
                buffer.seek(buffer.size)
                buffer.release()
        self._region = "content"
        self._say_up_to(buffer.size)
