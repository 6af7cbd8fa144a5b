"""What becomes of call markup: it is sent, held as a draft, or given back as text."""

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Buffer, Reading
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Note
from proxy.parsing.format import Router
from proxy.parsing.frame import Frame
from proxy.parsing.lexicon import CODE_QUOTES, lexicon
from proxy.parsing.options import Options
from proxy.parsing.output import Call, Output
from proxy.parsing.place import Place
from proxy.parsing.quotes import Quotes
from proxy.parsing.values import Malformed

# Markup that was no call is read again as text. This caps that work, which keeps it linear.
_REREADS_PER_CHARACTER = 4
_FREE_REREAD = 64


class Calls:
    def __init__(
        self, row: Dialect, options: Options, buffer: Buffer, output: Output, place: Place
    ) -> None:
        self.allowed = bool(options.tools)
        self._row = row
        self._options = options
        self._buffer = buffer
        self._output = output
        self._place = place
        self._last_draft: list[Call] = []
        self._reread = 0

    def read(self, opener: str) -> Reading[None]:
        """`opener` stands unread; "" for a bare call."""
        row, place = self._row, self._place
        if place.region == "think":
            is_tentative = not row.call_ends_reasoning
        else:
            is_tentative = place.is_fenced or (not opener and row.bare == "whole")
        yield from self._read_tentative(opener) if is_tentative else self._read_certain(opener)

    def read_addressed(self, router: Router, recipient: str) -> Reading[None]:
        """The body of a message whose header, still unreleased, names a recipient."""
        name = recipient.removeprefix(self._row.usual_prefix)
        attempt = self._attempt(held=False)
        attempt.call.start = self._buffer.released
        # Without the prefix, the recipient may be one of the vendor's built-in tools.
        attempt.ambiguous = name == recipient
        try:
            yield from Frame(attempt, self._send).read_addressed(router, name)
            self._place.enter("content", after_call=True)
        except Malformed as error:
            yield from self._give_back(attempt, str(error))

    def send_last_draft(self) -> None:
        for call in self._last_draft:
            call.repairs.append("the reply's only call is a draft in its reasoning")
        self._output.send(self._last_draft)

    def _read_certain(self, opener: str) -> Reading[None]:
        place, start = self._place, self._buffer.position
        after: Region = self._options.starts_in if self._row.call_ends_reasoning else place.region
        attempt = self._attempt(held=False)
        try:
            yield from Frame(attempt, self._send).read(opener)
            place.enter(after, after_call=True)
        except Malformed as error:
            if self._buffer.released > start:  # earlier calls of the block were sent
                place.region, place.quotes = after, Quotes()
            yield from self._give_back(attempt, str(error))

    def _read_tentative(self, opener: str) -> Reading[None]:
        """Calls in reasoning or in a fence: they count only if nothing but calls follows."""
        buffer, place, markers = self._buffer, self._place, lexicon(self._row)
        thinking = place.region == "think"
        calls: list[Call] = []
        while True:
            attempt, before = self._attempt(held=True), len(calls)
            try:
                yield from Frame(attempt, calls.extend).read(opener)
            except Malformed as error:
                yield from self._give_back(attempt, str(error))
                return
            finally:
                if thinking and len(calls) > before:
                    self._last_draft = calls[before:]
            end = buffer.position
            yield from buffer.space()
            if not (opener := (yield from buffer.sees(markers.openers))):
                break
        closed = thinking and (yield from buffer.sees(markers.reasoning_ends))
        endings = ("stop", "length") if thinking else ("stop",)
        if closed or ((yield from place.reply_ends()) and buffer.ending in endings):
            self._output.send(calls, may_echo=thinking)
            buffer.seek(end)
            place.enter(place.region, after_call=True)
        else:
            why = "reasoning goes on after it" if thinking else "it is quoted, or text follows"
            self._output.events.append(Note("draft", why, buffer.released))
            place.emit_up_to(end)

    def _attempt(self, held: bool) -> Attempt:
        return Attempt(self._row, self._buffer, self._output, self._options.tools, held)

    def _send(self, calls: list[Call]) -> None:
        self._output.send(calls)
        self._buffer.release()

    def _give_back(self, attempt: Attempt, reason: str) -> Reading[None]:
        """The markup since the last release is no call. What follows its opener is read again."""
        buffer, start = self._buffer, self._buffer.released
        is_cut = buffer.ending in ("length", "error")
        streamed = self._output.break_off(buffer.position)
        if not attempt.ambiguous or attempt.call.name:
            why = "the reply was cut off inside the call" if is_cut else reason
            self._output.events.append(Note("rejected", why, start))
        if is_cut and not attempt.held:
            self._give_back_the_rest(attempt, streamed)
            return
        self.allowed &= not is_cut
        resume = attempt.opener_end
        if buffer.position - resume > _FREE_REREAD:
            self._reread += buffer.position - resume
            if self._reread > _REREADS_PER_CHARACTER * buffer.position:
                resume = buffer.position
        if (opener := buffer.slice(start, resume)).startswith(CODE_QUOTES):
            buffer.seek(start)
            yield from self._place.emit_marker(opener)
        self._place.emit_up_to(max(resume, buffer.released))

    def _give_back_the_rest(self, attempt: Attempt, streamed: Call | None) -> None:
        buffer = self._buffer
        if streamed:  # the client has its text already, as arguments
            buffer.seek(buffer.size if streamed is attempt.call else streamed.end)
            buffer.release()
        elif buffer.ending == "length" and not attempt.ambiguous:
            after_header = buffer.slice(max(attempt.header_end, buffer.released), buffer.size)
            is_only_call = len(attempt.finished) + bool(attempt.call.name) <= 1
            if is_only_call and not after_header.strip():
                buffer.seek(buffer.size)
                buffer.release()
        self._place.region = "content"
        self._place.emit_up_to(buffer.size)
