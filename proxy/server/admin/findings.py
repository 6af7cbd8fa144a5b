"""What deserves a look in a reply, and whose doing it was.

Some findings are the parser's notes. The rest come from a review of the whole reply, once it is
over. A call that was cut short looks like the model's mistake to the parser. So where something
else ended the reply, that is named first, and the parser's note follows as its effect.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from proxy.generation.cache_miss import CacheMiss
from proxy.generation.turn import Turn
from proxy.jsonio import Json, load_object
from proxy.parsing.events import Note
from proxy.server.admin.delivery import Part
from proxy.server.admin.stray_markup import find_stray_markup
from proxy.server.admin.transcript import Transcript
from proxy.wire import chat_request as chat

Trouble = Literal["failed", "bad call", "warning"]


class Flag(NamedTuple):
    trouble: Trouble
    label: str  # in the list
    lead: str = ""  # of the sentence that a note of this kind becomes


FLAGS = {
    "aborted": Flag("failed", "aborted"),
    "stop": Flag("warning", "stop sequence"),
    "context": Flag("warning", "context full"),
    "length": Flag("warning", "out of tokens"),
    "loop": Flag("warning", "looped"),
    "rejected": Flag("bad call", "rejected call", "Rejected call"),
    "broken": Flag("bad call", "broken arguments", "Broken arguments"),
    "misfit": Flag("bad call", "misfit", "Misfit, sent as written"),
    "unoffered": Flag("bad call", "unoffered tool", "Unoffered tool, sent as written"),
    "markup": Flag("bad call", "markup, no tools", "Call markup left as text"),
    "opener": Flag("bad call", "missing opener"),
    "stray": Flag("bad call", "stray markup"),
    "required": Flag("bad call", "no call"),
    "repair": Flag("warning", "repaired", "Repaired"),
    "draft": Flag("warning", "kept as text", "Call kept as text"),
    "rescue": Flag("warning", "rescued", "Rescued"),
    "repeat": Flag("warning", "repeated call", "The agent may be stuck"),
    "cancelled": Flag("warning", "cancelled"),
    "empty": Flag("warning", "empty"),
    "unfinished": Flag("warning", "unfinished"),
    "cache": Flag("warning", "cache miss"),
}
# The finish reasons of all three APIs.
NATURAL_FINISHES = (
    *("stop", "tool_calls", "function_call", "completed"),
    *("end_turn", "tool_use", "stop_sequence", "pause_turn"),
)
_LIMITS = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_CONTEXT_SLACK = 4  # tokens, as an engine may stop just short of the end
_MAX_QUOTED = 100


class Finding(NamedTuple):
    flag: str
    text: str
    at: int = -1  # its place in the raw text, if it has one
    is_effect: bool = False  # of the finding that comes first


CANCELLED = Finding("cancelled", "The client left before the reply was over.")


class Review(NamedTuple):
    """A reply that is over, with what is known of its request."""

    finish: str | None
    parts: list[Part]
    is_whole: bool  # whether `parts` is all that the client got
    transcript: Transcript
    turn: Turn | None
    request: Json  # empty if it was only forwarded
    names_stop_word: bool
    context_size: int | None
    prompt_tokens: int | None
    written_tokens: int | None

    def findings(self) -> list[Finding]:
        notes, raw = self.transcript.notes, self.transcript.raw
        cut_short = [note for note in notes if self._is_in_open_call(note, raw)]
        is_empty = self.is_whole and all(part.kind == "reasoning" for part in self.parts)
        cause = self._cause(bool(cut_short), is_empty, raw)
        found = [cause] if cause else []
        found += [of_note(note, bool(cause) and note in cut_short) for note in notes]
        found += [each._replace(is_effect=bool(cause)) for each in self._lacks(is_empty, cause)]
        if not self.transcript.note_counts.keys() & {"rejected", "broken", "draft", "markup"}:
            found += self._stray_markup(raw)
        return found

    def _cause(self, is_in_call: bool, is_empty: bool, raw: str) -> Finding | None:
        """What ended the reply, unless the model did."""
        finish = self.finish
        if not finish:
            return Finding("unfinished", "The reply ended without saying why.")
        if finish in _LIMITS:
            return self._limit()
        if finish == "repetition":
            return Finding(
                "loop", "The engine cut the reply off, because it kept repeating itself."
            )
        if finish not in NATURAL_FINISHES:
            text = f"The engine gave the reply up, with the finish reason {_quoted(finish)}."
            return Finding("aborted", text)
        if not (self.turn and (is_in_call or is_empty)):
            return None
        where = "inside a call" if is_in_call else "before it had an answer"
        if word := self.turn.stop_word:
            text = f"The client's stop sequence {_quoted(word)} ended the reply {where}."
            return Finding("stop", text, len(raw) or -1)
        dialect, stops = self.turn.profile.dialect, stop_sequences(self.request)
        if stops and not self.names_stop_word and not (dialect and raw.endswith(dialect.stops)):
            return Finding(
                "stop",
                f"The client's stop sequence {' or '.join(map(_quoted, stops[:8]))} has probably "
                f"ended the reply {where}. On this route, the engine does not say.",
            )
        return None

    def _limit(self) -> Finding:
        limit, size = chat.token_limit(self.request), self.context_size
        prompt, written = self.prompt_tokens, self.written_tokens
        if size and prompt and written and prompt + written >= size - _CONTEXT_SLACK:
            return Finding(
                "context",
                f"The context is full. It holds {size:,} tokens, and the prompt took {prompt:,}. "
                "Give the engine a larger context, or shorten the conversation.",
            )
        if self.finish == "model_context_window_exceeded":
            return Finding("context", "The context is full.")
        engines_limit = "a limit of its own" if size and prompt else "its context or its own limit"
        if limit is None:
            unset = f" The request set none, so the engine has reached {engines_limit}."
            text = "The reply was cut off at its token limit." + (unset if self.request else "")
            return Finding("length", text)
        # If the engine gives no count, we have counted pieces of text, which may be fewer.
        if (written or (2 * self.turn.tokens if self.turn else limit)) < limit:
            text = f"The engine has reached {engines_limit}, before the request's {limit:,} tokens."
            return Finding("length", text)
        return Finding("length", f"The reply was cut off at its token limit of {limit:,}.")

    def _is_in_open_call(self, note: Note, raw: str) -> bool:
        """Whether the note is about a call that the text ends inside of."""
        if note.kind not in ("rejected", "repair", "misfit") or note.start < 0:
            return note.kind == "broken"
        dialect = self.turn.profile.dialect if self.turn else None
        closers = dialect.call_close + dialect.section_close if dialect else ()
        if not closers:
            return note.kind == "rejected"
        return all(raw.find(closer, note.start) < 0 for closer in closers)

    def _lacks(self, is_empty: bool, cause: Finding | None) -> Iterator[Finding]:
        calls = [part for part in self.parts if part.kind == "call"]
        if is_empty and (not cause or cause.flag == "stop"):
            yield Finding("empty", "The reply has no content and no call.")
        if not self.is_whole:
            return
        if not calls and chat.forced_tools(self.request):
            yield Finding("required", "The request requires a call, and the reply has none.")
        # A reply that we have read has a note for this.
        if not self.turn and any(
            part.is_json and load_object(str(part.text) or "{}") is None for part in calls
        ):
            yield Finding("broken", "The engine sent a call whose arguments are not a JSON object.")

    def _stray_markup(self, raw: str) -> Iterator[Finding]:
        content = "".join(str(part.text) for part in self.parts if part.kind == "content")
        has_calls = any(part.kind == "call" for part in self.parts)
        is_json = chat.answer_schema(self.request) is not None
        tools = () if has_calls or is_json else chat.offered_tools(self.request)
        profile = self.turn.profile if self.turn else None
        if stray := find_stray_markup(content, profile, tools):
            at = raw.find(stray.text, self.transcript.content_start)
            if stray.lacks_opener:
                text = "The content holds a call with no opener, so the client got it as text."
                yield Finding("opener", text, at)
            elif stray.dialect:
                text = f"The content holds {_quoted(stray.text)}, which is markup of the dialect "
                yield Finding("stray", f"{text}{stray.dialect}. It was sent as text.", at)


def of_note(note: Note, is_effect: bool = False) -> Finding:
    lead = "As a result" if is_effect else FLAGS[note.kind].lead
    return Finding(note.kind, f"{lead}: {note.reason}.", note.at, is_effect)


def of_cache_miss(miss: CacheMiss) -> Finding:
    text = f"Cache miss: {miss.tokens:,} tokens of the prompt were processed again."
    return Finding("cache", f"{text} {miss.reason[0].upper()}{miss.reason[1:]}.")


def stop_sequences(request: Json) -> list[str]:
    given = request.get("stop")
    stops = given if isinstance(given, list) else [given]
    return [stop for stop in stops if stop and isinstance(stop, str)]


def _quoted(text: str) -> str:
    return "“" + text[:_MAX_QUOTED].replace("\n", "\\n") + "”"
