"""The markup around calls: sections, openers, lists and closers.

    <calls> <call> CALL </call> <call> [CALL, CALL] </call> </calls>

A dialect may lack any of these layers. Each CALL is read by one of the dialect's formats. A tag
that is missing, doubled or stray is repaired where that leaves one reading; anything else raises
Malformed.
"""

from collections.abc import Callable

from proxy.parsing import strays
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading
from proxy.parsing.format import Router
from proxy.parsing.output import EXCLUDED, Call
from proxy.parsing.values import Malformed

SEPARATORS = Markers(";,")
_MAX_FILLER = 1000


class Frame:
    """Reads one block of calls, and hands over each as soon as it is certain."""

    def __init__(self, attempt: Attempt, deliver: Callable[[list[Call]], object]) -> None:
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._dialect = attempt.dialect
        self._markers = attempt.markers
        self._deliver = deliver
        self._in_section = False

    def read(self, opener: str) -> Reading[None]:
        """`opener` stands unread at the buffer's position; "" for a bare call."""
        attempt, dialect = self._attempt, self._dialect
        attempt.ambiguous = attempt.is_foreign or not opener or opener in dialect.loose_open
        if opener in dialect.section_open:
            self._in_section = True
            yield from self._open(opener, self._markers.section_open)
            if opener := (yield from self._first_in_section()):
                yield from self._each_call(opener)
        elif opener and opener not in self._markers.opener_spellings:
            stem = next(filter(opener.startswith, self._markers.stems))
            yield from self._each_call((yield from self._misspelt_section(stem)))
        else:
            yield from self._each_call(opener)
        yield from strays.take_after(attempt)

    def read_addressed(self, router: Router, name: str) -> Reading[None]:
        """A message whose header named the tool: only the arguments are left."""
        attempt = self._attempt
        attempt.opener_end = attempt.header_end = self._buffer.position
        header = self._buffer.slice(attempt.call.start, self._buffer.position)
        attempt.set_name(name, attempt.call.start + header.rfind(name))
        yield from router.read_arguments(attempt)
        attempt.end_call()
        yield from self._closer(after_strays=(yield from self._drop_strays()))
        self._hand_over()

    def read_call_or_list(self) -> Reading[None]:
        yield from self._buffer.space()
        if self._dialect.takes_lists and (yield from self._buffer.accept("[")):
            yield from self._list()
        else:
            yield from self._one_call()

    def _misspelt_section(self, stem: str) -> Reading[str]:
        """Reads a tag that begins like the section's opener, up to the call that must follow."""
        attempt, buffer, start = self._attempt, self._buffer, self._buffer.position
        buffer.skip(stem)
        attempt.opener_end, attempt.ambiguous = buffer.position, True
        if (yield from strays.read_rest_of_tag(buffer)) is not None:
            yield from buffer.space()
            if opener := (yield from buffer.sees(self._markers.call_open)):
                self._in_section, attempt.ambiguous = True, attempt.is_foreign
                attempt.repair("the section's opener is misspelt", start)
                return opener
        raise Malformed("the section holds no call")

    def _each_call(self, opener: str) -> Reading[None]:
        attempt, dialect = self._attempt, self._dialect
        while True:
            if dialect.section_open and not self._in_section:
                attempt.repair("the section's opener is missing")
            yield from self._open(opener, self._markers.call_open)
            yield from self._calls(closed=bool(opener and dialect.call_close))
            if not (dialect.section_open and (opener := (yield from self._next_in_section()))):
                return
            self._deliver([])  # the filler is accounted for
            attempt.call.start = self._buffer.position

    def _open(self, opener: str, again: Markers) -> Reading[None]:
        attempt, buffer = self._attempt, self._buffer
        buffer.skip(opener)
        attempt.opener_end = attempt.header_end = buffer.position
        if opener and (yield from buffer.take_after_space(again)):
            attempt.repair("an opener is doubled", attempt.opener_end)
            attempt.header_end = buffer.position

    def _filler(self) -> Reading[tuple[str, str]]:
        """Reads the text that a model may put among a section's calls, up to the next marker."""
        yield from self._buffer.space()
        limit = _MAX_FILLER if self._in_section and not self._dialect.section_holds_one_call else 0
        return (yield from self._buffer.near(self._markers.in_section, limit))

    def _first_in_section(self) -> Reading[str]:
        """Reads up to the section's first call opener. Returns "" for an empty section."""
        dialect = self._dialect
        filler, marker = yield from self._filler()
        if marker in dialect.call_open:
            return marker
        ends = marker in dialect.section_close or (yield from self._attempt.stops_naturally())
        if filler or not ends or dialect.section_holds_one_call:
            raise Malformed("the section holds no call")
        return ""

    def _next_in_section(self) -> Reading[str]:
        """Reads up to the section's next call opener, or else through the section's closer."""
        buffer, dialect, start = self._buffer, self._dialect, self._buffer.position
        while (yield from buffer.take_after_space(self._markers.call_close)) or (
            yield from strays.take_inside(self._attempt)
        ):
            pass
        has_strays = buffer.position > start
        filler, marker = yield from self._filler()
        # Filler with a brace in it may be a call that lost its markers.
        ends = marker in dialect.section_close and "{" not in filler
        if not (ends or marker in dialect.call_open):
            buffer.seek(start)
            return ""
        if has_strays:
            self._attempt.repair_last_call(strays.STRAY, start)
        if ends:
            buffer.skip(marker)
        return "" if ends else marker

    def _calls(self, closed: bool) -> Reading[None]:
        """What follows one opener. `closed` says that a closer should end it."""
        while True:
            yield from self.read_call_or_list()
            if not closed or self._attempt.self_closed:
                break
            after_strays = yield from self._drop_strays()
            if not (yield from self._another_follows()):
                yield from self._closer(after_strays)
                break
            self._hand_over()
        self._hand_over()

    def _list(self) -> Reading[None]:
        """The calls of a list whose opening bracket is read."""
        attempt, buffer = self._attempt, self._buffer
        while True:
            yield from buffer.space()
            if (yield from buffer.accept("]")):
                return
            yield from self._one_call()
            while (yield from strays.take_bracket(attempt, ("}", ")"))):
                attempt.repair_last_call(strays.STRAY, buffer.position - 1)
            yield from buffer.space()
            if (yield from buffer.accept(",")) or (yield from buffer.peek()) == "]":
                continue
            if not (yield from buffer.sees(self._markers.call_close)):
                raise Malformed("a comma or a closing bracket is missing")
            attempt.repair_last_call("the list's closing bracket is missing", buffer.position)
            return

    def _one_call(self) -> Reading[None]:
        """Reads one call, in the dialect's format that its first character points to."""
        formats = self._dialect.formats
        first = yield from self._buffer.peek()
        fitting = [format for format in formats if format.first_character == first]
        named_first = [format for format in formats if not format.first_character]
        yield from (fitting or named_first or formats)[0].read(self._attempt)

    def _drop_strays(self) -> Reading[bool]:
        start = self._buffer.position
        if found := (yield from strays.take_inside(self._attempt)):
            self._attempt.repair_last_call(strays.STRAY, start)
        return found

    def _another_follows(self) -> Reading[bool]:
        """Whether the same wrapper holds a further call; if so, reads up to it."""
        buffer, start = self._buffer, self._buffer.position
        yield from buffer.take_after_space(SEPARATORS)
        yield from buffer.space()
        for format in self._dialect.formats:
            if (yield from format.begins_here(self._attempt)):
                self._attempt.opener_end = self._attempt.header_end = buffer.position
                return True
        buffer.seek(start)
        return False

    def _closer(self, after_strays: bool) -> Reading[None]:
        attempt, buffer, dialect = self._attempt, self._buffer, self._dialect
        if (yield from buffer.take_after_space(self._markers.call_close)):
            return
        start = buffer.position
        new_line = "\n" in (yield from buffer.space())
        # Prose may follow brackets that have closed, but not a name that could still go on.
        is_whole = not after_strays and all(format.ends_with_bracket for format in dialect.formats)
        if not (
            (yield from attempt.stops_naturally())
            or (yield from buffer.sees(self._markers.structure_or_header))
            or (new_line and is_whole and (yield from buffer.peek()).isalpha())
        ):
            raise Malformed("the call never closes")
        buffer.seek(start)
        # A closer that is also a stop token is hidden by the engine, not left out by the model.
        if set(dialect.call_close).isdisjoint(dialect.stops):
            attempt.repair_last_call("the call's closer is missing", start)

    def _hand_over(self) -> None:
        attempt = self._attempt
        if attempt.finished:
            attempt.finished[-1].end = self._buffer.position
        calls = checked_calls(attempt)
        attempt.self_closed, attempt.call.start = False, self._buffer.position
        self._deliver(calls)


def checked_calls(attempt: Attempt) -> list[Call]:
    """Takes the attempt's finished calls, if they may go out."""
    calls, tools = attempt.finished, attempt.tools
    if not calls:
        raise Malformed("the list holds no call")
    excluded = [call for call in calls if tools.is_excluded(call.name)]
    if len(excluded) == len(calls):
        attempt.opener_end = attempt.buffer.position  # markup in its arguments is not read again
        raise Malformed(EXCLUDED, calls[0].name_at)
    for call in excluded:
        call.markup = attempt.buffer.slice(call.start, call.end)
    for call in calls:
        if call.repairs and not (call.name in tools or call.markup):
            raise Malformed("repaired markup names no offered tool", call.name_at)
    attempt.finished = []
    return calls
