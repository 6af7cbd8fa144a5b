"""The markup around calls: sections, openers, lists and closers. Raises Malformed for no call."""

from collections.abc import Callable

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading, discard
from proxy.parsing.format import Router
from proxy.parsing.output import Call
from proxy.parsing.values import LiteralReader, Malformed

SEPARATORS = Markers(";,")
_MAX_FILLER = 1000


class Frame:
    """Reads one block of calls, and hands over each as soon as it is certain."""

    def __init__(self, attempt: Attempt, deliver: Callable[[list[Call]], object]) -> None:
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._row = attempt.row
        self._markers = attempt.markers
        self._deliver = deliver
        self._in_section = False

    def read(self, opener: str) -> Reading[None]:
        """`opener` stands unread at the buffer's position; "" for a bare call."""
        attempt, buffer, row = self._attempt, self._buffer, self._row
        attempt.ambiguous = not opener or opener in row.loose_open
        self._in_section = opener in row.section_open
        if self._in_section:
            yield from self._open(opener, self._markers.section_open)
            if opener := (yield from self._next_in_section(first=True)):
                yield from self._each_call(opener)
        else:
            yield from self._each_call(opener)
        while (yield from buffer.take_after_space(self._markers.spare_closers)):
            pass

    def read_addressed(self, router: Router, name: str) -> Reading[None]:
        """A message whose header named the tool: only the arguments are left."""
        self._attempt.opener_end = self._attempt.header_end = self._buffer.position
        self._attempt.set_name(name)
        yield from router.read_arguments(self._attempt)
        self._attempt.end_call()
        yield from self._closer()
        self._hand_over()

    def _each_call(self, opener: str) -> Reading[None]:
        attempt, row = self._attempt, self._row
        while True:
            if row.section_open and not self._in_section:
                attempt.repair("the section's opener is missing")
            yield from self._open(opener, self._markers.call_open)
            yield from self._calls(closed=bool(opener and row.call_close))
            if not (row.section_open and (opener := (yield from self._next_in_section(False)))):
                return
            self._deliver([])  # the filler is accounted for
            attempt.call.start = self._buffer.position

    def _open(self, opener: str, again: Markers) -> Reading[None]:
        attempt, buffer = self._attempt, self._buffer
        buffer.skip(opener)
        attempt.opener_end = attempt.header_end = buffer.position
        if opener and (yield from buffer.take_after_space(again)):
            attempt.repair("an opener is doubled")
            attempt.header_end = buffer.position

    def _next_in_section(self, first: bool) -> Reading[str]:
        """Reads up to the section's next call opener, or else to where the section ends."""
        buffer, row = self._buffer, self._row
        start = buffer.position
        if not first:
            yield from buffer.take_after_space(self._markers.call_close)  # a doubled one
        yield from buffer.space()
        limit = _MAX_FILLER if self._in_section and not row.section_holds_one_call else 0
        filler, marker = yield from buffer.near(self._markers.structure, limit)
        if marker in row.call_open:
            return marker
        ends = marker in row.section_close
        if first:
            is_empty = not filler and (ends or (yield from self._attempt.stops_naturally()))
            if not is_empty or row.section_holds_one_call:
                raise Malformed("the section holds no call")
        elif not ends or "{" in filler:  # that may be a call that lost its markers
            buffer.seek(start)
        return ""

    def _calls(self, closed: bool) -> Reading[None]:
        buffer = self._buffer
        while True:
            yield from buffer.space()
            if self._row.takes_lists and (yield from buffer.accept("[")):
                yield from LiteralReader(buffer, discard).items("]", self._body)
            else:
                yield from self._body()
            if not closed or not (yield from self._another_follows()):
                break
            self._hand_over()
        if closed and not self._attempt.self_closed:
            yield from self._closer()
        self._hand_over()

    def _body(self) -> Reading[None]:
        """Reads one call, in the row's format that its first character points to."""
        formats = self._row.formats
        first = yield from self._buffer.peek()
        fitting = [format for format in formats if format.first_character == first]
        named_first = [format for format in formats if not format.first_character]
        yield from (fitting or named_first or formats)[0].read(self._attempt)

    def _another_follows(self) -> Reading[bool]:
        """Whether the same wrapper holds a further call; if so, reads up to it."""
        buffer, start = self._buffer, self._buffer.position
        yield from buffer.take_after_space(SEPARATORS)
        yield from buffer.space()
        for format in self._row.formats:
            if (yield from format.begins_here(self._attempt)):
                self._attempt.opener_end = self._attempt.header_end = buffer.position
                return True
        buffer.seek(start)
        return False

    def _closer(self) -> Reading[None]:
        attempt, buffer, row = self._attempt, self._buffer, self._row
        if (yield from buffer.take_after_space(self._markers.call_close)):
            return
        start = buffer.position
        new_line = "\n" in (yield from buffer.space())
        is_whole = all(format.ends_with_bracket for format in row.formats)
        if not (
            (yield from attempt.stops_naturally())
            or (yield from buffer.sees(self._markers.structure_or_header))
            # Prose may follow brackets that have closed, but not a name that could still go on.
            or (new_line and is_whole and (yield from buffer.peek()).isalpha())
        ):
            raise Malformed("the call never closes")
        buffer.seek(start)
        # A closer that is also a stop token is hidden by the server, not left out by the model.
        if attempt.finished and set(row.call_close).isdisjoint(row.stops):
            attempt.finished[-1].repairs.append("the call's closer is missing")

    def _hand_over(self) -> None:
        attempt = self._attempt
        calls = attempt.finished
        if not calls:
            raise Malformed("the list holds no call")
        if any(call.repairs and call.name not in attempt.tools for call in calls):
            raise Malformed("repaired markup names no offered tool")
        attempt.finished, attempt.self_closed = [], False
        calls[-1].end = attempt.call.start = self._buffer.position
        self._deliver(calls)
