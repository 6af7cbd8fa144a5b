"""The region machine: text flows to the current region until a marker moves the reply on.

A reply has two regions, reasoning ("think") and content. The machine searches for the dialect's
next marker and emits the text before it. Then it decides what the marker means where it stands: it
may change the region, begin a call, be dropped, or be ordinary text because it is quoted as code.
docs/parsing.md states the rules that it carries out.
"""

from collections.abc import Callable

from proxy.parsing.buffer import Buffer, Markers, Reading, any_of
from proxy.parsing.calls import Calls
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.format import Router
from proxy.parsing.frame import SEPARATORS
from proxy.parsing.json_mode import read_json_answer
from proxy.parsing.lexicon import CODE_QUOTES, lexicon
from proxy.parsing.options import Options
from proxy.parsing.output import Output
from proxy.parsing.place import Place
from proxy.parsing.whole_content import FIRST_CHARACTERS


class Machine:
    def __init__(self, dialect: Dialect, options: Options, buffer: Buffer, output: Output) -> None:
        self._dialect = dialect
        self._markers = lexicon(dialect)
        self._json_mode = options.json_mode
        self._notes_markup = options.notes_markup and not options.tools
        self._buffer = buffer
        self._output = output
        self._place = Place(dialect, options.starts_in, buffer, output)
        self._calls = Calls(dialect, options, buffer, output, self._place)
        self._sought: Markers | None = None  # while it is only looking for the next marker
        self._answer_is_open = False  # the boundary that is next follows a content opener
        self._is_reading_calls = False

    def run(self) -> Reading[None]:
        buffer, place = self._buffer, self._place
        while True:
            while place.at_boundary:
                place.at_boundary = False
                yield from self._boundary()
            self._sought = self._markers_in_text()
            marker = yield from buffer.until(self._sought, place.emit)
            self._sought = None
            if not marker:
                break
            yield from self._marker(marker)
            buffer.release()
        has_answered = self._output.calls_sent or "content" in self._output.begun
        if buffer.ending == "stop" and not has_answered:
            self._calls.send_last_draft()

    @property
    def region(self) -> Region:
        return self._place.region

    @property
    def is_in_call(self) -> bool:
        if self._is_reading_calls or not self._calls.allowed:
            return self._is_reading_calls
        buffer, router = self._buffer, self._dialect.router
        beginnings = router.header_starts if router else self._markers.beginnings
        held = buffer.slice(buffer.released, min(buffer.size, buffer.released + beginnings.longest))
        return bool(beginnings.whole_or_begun.match(held))

    def _reading_calls(self, steps: Reading[None]) -> Reading[None]:
        self._is_reading_calls = self._calls.allowed
        yield from steps
        self._is_reading_calls = False

    def plain_text(self) -> tuple[Region, Callable[[str], object]] | None:
        """In the middle of ordinary text: its region, and a test for text that changes nothing."""
        if self._sought is None:
            return None
        buffer, place = self._buffer, self._place
        is_idle = buffer.released == buffer.size and place.quotes.is_mid_line
        if is_idle and self._output.flows(place.region):
            return place.region, self._sought.plain.fullmatch
        return None

    def note_passed(self, count: int, last: str) -> None:
        self._buffer.pass_over(count)
        self._place.quotes.text(last)

    def _markers_in_text(self) -> Markers:
        if self._calls.allowed:
            return self._markers.in_text_with_calls
        return self._markers.in_text_with_openers if self._notes_markup else self._markers.in_text

    def _note_markup(self, start: int) -> None:
        """One note is enough for a reply, so the search for markup ends here."""
        if self._notes_markup:
            self._notes_markup = False
            self._output.note("markup", "the request has no tools to call", start, start)

    def _marker(self, marker: str) -> Reading[None]:
        """`marker` stands unread. Whatever this reads and does not emit is dropped."""
        buffer, dialect, place = self._buffer, self._dialect, self._place
        if marker in dialect.stops + dialect.dropped + dialect.content_close and (
            yield from place.reply_ends()
        ):
            return
        if not self._calls.allowed and marker in self._markers.sure_openers:
            if not (place.is_fenced or place.quotes.at_span_start):
                self._note_markup(buffer.position)
            yield from place.emit_marker(marker)
        elif marker in CODE_QUOTES or (yield from place.in_code_span()):
            yield from place.emit_marker(marker)
        elif marker in self._markers.beginning_spellings:
            yield from self._reading_calls(self._calls.read(marker))
        elif place.is_fenced and not (yield from self._closes_message(marker)):
            yield from place.emit_marker(marker)
        elif marker in self._markers.early_closers:
            yield from self._reading_calls(self._calls.read_after_closer(marker))
        elif marker in dialect.think_open and place.quotes.at_line_start:
            buffer.skip(marker)
            place.enter("think")
        elif (
            marker
            in dialect.think_close + dialect.content_open + dialect.content_close + dialect.dropped
        ):
            buffer.skip(marker)
            self._answer_is_open = marker in dialect.content_open
            ends_reasoning = place.region == "think" and marker not in dialect.dropped
            if ends_reasoning or marker in dialect.content_close:
                place.enter("content")
            elif place.region not in self._output.begun:
                place.enter(place.region, place.after_call)
        else:
            yield from place.emit_marker(marker)

    def _closes_message(self, marker: str) -> Reading[bool]:
        """A fence that was left open does not outlast the message that holds it."""
        if marker not in self._dialect.content_close:
            return False
        start = self._buffer.position
        self._buffer.skip(marker)
        follows = yield from self._buffer.take_after_space(self._markers.structure_or_header)
        self._buffer.seek(start)
        return bool(follows)

    def _boundary(self) -> Reading[None]:
        """Where a region or a message begins, calls that have no opener count too."""
        buffer, dialect, place, begun = self._buffer, self._dialect, self._place, self._output.begun
        may_be_bare = dialect.bare != "never" and self._calls.allowed and place.region == "content"
        if may_be_bare and place.after_call and (yield from buffer.take_after_space(SEPARATORS)):
            yield from buffer.space()
            if not (yield from self._sees_bracket()):
                buffer.seek(buffer.released)
            buffer.release()
        yield from place.emit_leading_space()
        may_be_bare &= place.after_call or "content" not in begun
        answer_is_open, self._answer_is_open = self._answer_is_open, False
        if place.region == "content":
            if (yield from buffer.take(any_of(dialect.content_lead))):
                buffer.release()
                may_be_bare = False
            elif not answer_is_open and (yield from self._message_start()):
                return
        if dialect.router and (yield from buffer.sees(dialect.router.header_starts)):
            yield from self._reading_calls(self._message(dialect.router))
        elif may_be_bare and (yield from self._sees_bare_call()):
            yield from self._reading_calls(self._calls.read(""))
        elif (yield from self._may_be_all_calls()):
            yield from self._reading_calls(self._calls.read_whole_content())
        answer_begins = place.region == "content" and "content" not in begun
        if self._json_mode and answer_begins and not place.at_boundary:
            yield from place.emit_leading_space()
            yield from read_json_answer(buffer, self._output)
            buffer.release()

    def _message_start(self) -> Reading[bool]:
        """Drops what begins a message. If the name of a tool and a call follow, reads them too."""
        buffer, dialect = self._buffer, self._dialect
        if (yield from buffer.take(any_of(dialect.message_start))):
            yield from buffer.space()
            buffer.release()
        if not (dialect.announces_calls and self._calls.allowed):
            return False
        start = buffer.position
        is_opened = (
            yield from buffer.take(any_of(dialect.announce_open))
        ) or not dialect.announce_open
        if is_opened and (yield from buffer.word(self._output.tools.name_chars)):
            yield from buffer.take_after_space(any_of(dialect.announce_close))
            yield from buffer.space()
            if opener := (yield from buffer.sees(self._markers.openers)):
                yield from self._reading_calls(self._calls.read(opener))
                return True
        buffer.seek(start)
        return False

    def _may_be_all_calls(self) -> Reading[bool]:
        begins = self._place.region == "content" and "content" not in self._output.begun
        if not (begins and self._calls.allowed) or self._json_mode:
            return False
        return (yield from self._buffer.peek()) in FIRST_CHARACTERS

    def _sees_bare_call(self) -> Reading[bool]:
        if not self._dialect.has_bare_names:
            return (yield from self._sees_bracket())
        first = yield from self._buffer.peek()
        return first.isalnum() or first == "_"

    def _sees_bracket(self) -> Reading[bool]:
        """One that could begin a bare call, and begins no marker."""
        is_bracket = (yield from self._buffer.peek()) in ("{", "[")
        return is_bracket and not (yield from self._buffer.sees(self._markers.in_text_with_calls))

    def _message(self, router: Router) -> Reading[None]:
        buffer, place = self._buffer, self._place
        header = yield from router.read_header(buffer, self._dialect)
        if header is None:
            buffer.seek(buffer.released)
            return
        place.region = "content" if header.recipient else header.region
        if not header.recipient:
            buffer.release()
        elif self._calls.allowed:
            yield from self._calls.read_addressed(router, header.recipient)
        else:
            self._note_markup(buffer.released)
            place.emit_up_to(buffer.position)
