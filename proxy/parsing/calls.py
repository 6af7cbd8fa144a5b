"""What becomes of call markup: it is sent, held as a draft, or given back as text.

Where the markup stands decides how sure it must be. In content, a call in the dialect's own wrapper
is certain, and is sent as soon as it is whole. In reasoning, in a code fence, or in one that is not
the dialect's own, it is tentative: the model may only be thinking aloud or showing an example, so
it counts only if nothing but calls follows. Markup that is no call comes back as text where it
stood.
"""

from proxy.parsing import strays, whole_content
from proxy.parsing.attempt import MAX_HELD_CALLS, Attempt
from proxy.parsing.buffer import Buffer, Reading
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.format import Router
from proxy.parsing.frame import Frame
from proxy.parsing.lexicon import CODE_QUOTES, lexicon
from proxy.parsing.options import Options
from proxy.parsing.output import EXCLUDED, Call, Output
from proxy.parsing.place import Place
from proxy.parsing.quotes import Quotes
from proxy.parsing.values import Malformed

# Markup that was no call is read again as text. This caps that work, which keeps it linear.
_REREADS_PER_CHARACTER = 4
_FREE_REREAD = 64
_MOST_EARLY_CLOSERS = 4


class Calls:
    def __init__(
        self, dialect: Dialect, options: Options, buffer: Buffer, output: Output, place: Place
    ) -> None:
        self.allowed = bool(options.tools)
        self._dialect = dialect
        self._markers = lexicon(dialect)
        self._options = options
        self._buffer = buffer
        self._output = output
        self._place = place
        self._last_draft: list[Call] = []
        self._reread = 0
        self._gave_back_markup = False

    def read(self, opener: str) -> Reading[None]:
        """`opener` stands unread; "" for a bare call."""
        dialect, place = self._dialect, self._place
        if opener and not self._markers.is_own(opener):
            is_tentative = True
        elif place.region == "think":
            is_tentative = not dialect.call_ends_reasoning
        else:
            is_tentative = place.is_fenced or (not opener and dialect.bare == "whole")
        yield from self._read_tentative(opener) if is_tentative else self._read_certain(opener)

    def read_addressed(self, router: Router, recipient: str) -> Reading[None]:
        """The body of a message whose header, still unreleased, names a recipient."""
        name = recipient.removeprefix(self._dialect.usual_prefix)
        attempt = self._attempt(self._dialect, tentative=False)
        attempt.call.start = self._buffer.released
        # Without the prefix, the recipient may be one of the vendor's built-in tools.
        attempt.ambiguous = name == recipient
        try:
            yield from Frame(attempt, self._send).read_addressed(router, name)
            self._place.enter("content", after_call=True)
        except Malformed as error:
            yield from self._give_back(attempt, error)

    def read_after_closer(self, closer: str) -> Reading[None]:
        """`closer` stands unread in text. It is dropped if it is stray, and a good call follows."""
        buffer, start, sent = self._buffer, self._buffer.position, self._output.calls_sent
        opener = ""
        if not self._gave_back_markup:  # otherwise it belongs to that markup
            for _ in range(_MOST_EARLY_CLOSERS):
                yield from buffer.take_after_space(self._markers.spare_closers)
            yield from buffer.space()
            opener = yield from buffer.sees(self._markers.beginnings)
        if not opener or opener.startswith(CODE_QUOTES):
            self._place.emit_up_to(start + len(closer))
            return
        yield from self.read(opener)
        if self._output.calls_sent > sent:
            self._output.note("repair", strays.STRAY, start, start)

    def read_whole_content(self) -> Reading[None]:
        """Where the content begins: sends it as calls if that is all it is, or reads nothing."""
        buffer, start = self._buffer, self._buffer.position
        dialect = whole_content.with_objects_only(self._dialect)
        if not dialect or (yield from buffer.sees(self._markers.beginnings)):
            return
        attempt = self._attempt(dialect, tentative=True)
        try:
            self._output.send((yield from whole_content.read(attempt)))
            self._place.enter("content", after_call=True)
        except Malformed as error:
            if str(error) == EXCLUDED:
                self._note_rejection(error)
            elif attempt.finished:
                self._output.note("draft", "it is not the whole content", start, buffer.position)
            buffer.seek(start)

    def send_last_draft(self) -> None:
        for call in self._last_draft:
            call.repairs["the reply's only call is a draft in its reasoning"] = call.start
        self._output.send(self._last_draft)

    def _read_certain(self, opener: str) -> Reading[None]:
        buffer, place = self._buffer, self._place
        start, released = buffer.position, buffer.released
        after: Region = (
            self._options.starts_in if self._dialect.call_ends_reasoning else place.region
        )
        attempt = self._attempt(self._dialect, tentative=False)
        try:
            yield from Frame(attempt, self._send).read(opener)
            place.enter(after, after_call=True)
        except Malformed as error:
            if buffer.released > released:  # earlier calls of the block were sent
                place.region, place.quotes = after, Quotes()
            elif self._may_try_a_fallback(attempt) and len(self._readers(opener)) > 1:
                buffer.seek(start)
                return (yield from self._read_tentative(opener))
            yield from self._give_back(attempt, error)

    def _readers(self, opener: str) -> list[Dialect]:
        """The dialect and its fallbacks, as far as they have this opener."""
        fallbacks = (self._dialect, *self._dialect.fallbacks)
        return [fallback for fallback in fallbacks if lexicon(fallback).is_own(opener)] or [
            self._dialect
        ]

    def _may_try_a_fallback(self, attempt: Attempt) -> bool:
        # Arguments that have begun may have been streamed, and cannot be taken back.
        return not attempt.has_arguments and self._buffer.ending in (None, "stop")

    def _read_block(self, opener: str) -> Reading[list[Call] | None]:
        """Reads one tentative block, in the first wrapper that fits, or else gives it back."""
        start = self._buffer.position
        fallbacks = self._readers(opener)
        while True:
            calls: list[Call] = []
            attempt = self._attempt(fallbacks.pop(0), tentative=True)
            attempt.is_foreign = attempt.dialect is not self._dialect
            try:
                yield from Frame(attempt, calls.extend).read(opener)
                return calls
            except Malformed as error:
                if not (fallbacks and self._may_try_a_fallback(attempt)):
                    yield from self._give_back(attempt, error)
                    return None
                self._buffer.seek(start)
            finally:
                if calls and self._place.region == "think":
                    self._last_draft = calls

    def _read_tentative(self, opener: str) -> Reading[None]:
        """Calls that count only if nothing but calls follows."""
        buffer, place, markers = self._buffer, self._place, self._markers
        thinking = place.region == "think"
        calls: list[Call] = []
        while True:
            block = yield from self._read_block(opener)
            if block is None:
                return
            calls += block
            end = buffer.position
            yield from buffer.space()
            opener = yield from buffer.sees(markers.beginnings)
            if not opener or len(calls) > MAX_HELD_CALLS:
                break
        closed = thinking and (yield from buffer.sees(markers.reasoning_ends))
        endings = ("stop", "length") if thinking else ("stop",)
        if closed or ((yield from place.reply_ends()) and buffer.ending in endings):
            self._output.send(calls, may_echo=thinking)
            buffer.seek(end)
            place.enter(place.region, after_call=True)
        else:
            why = "reasoning goes on after it" if thinking else "it is quoted, or text follows"
            self._output.note("draft", why, buffer.released, end)
            place.emit_up_to(end)

    def _attempt(self, dialect: Dialect, tentative: bool) -> Attempt:
        return Attempt(dialect, self._buffer, self._output, tentative)

    def _send(self, calls: list[Call]) -> None:
        self._output.send(calls)
        self._buffer.release()

    def _give_back(self, attempt: Attempt, error: Malformed) -> Reading[None]:
        """The markup since the last release is no call. What follows its opener is read again."""
        buffer, start = self._buffer, self._buffer.released
        is_cut = buffer.ending in ("length", "error")
        streamed = self._output.break_off(buffer.position)
        if not attempt.ambiguous or attempt.call.name or attempt.finished:
            self._note_rejection(error)
        self._gave_back_markup = True
        if is_cut and not attempt.tentative:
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

    def _note_rejection(self, error: Malformed) -> None:
        buffer = self._buffer
        if buffer.ending in ("length", "error"):
            reason, at = "the reply was cut off inside the call", buffer.size
        else:
            reason, at = str(error), buffer.position if error.at is None else error.at
        self._output.note("rejected", reason, buffer.released, at)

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
