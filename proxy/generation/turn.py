"""One choice of a reply: the assistant's turn, from its first token to its finish reason.

A turn has its text read by a `ChoiceReader`, and adds whatever the engine has parsed by itself. So
those who listen get reasoning, content and calls in one shape, whoever found them.

A turn that has no answer yet may halt in place of finishing (watch.py). It then says nothing until
the run has the engine go on with it, or gives up.
"""

import secrets
from dataclasses import dataclass
from typing import Any

from proxy.engines.deltas import Choice, Chunk, Token
from proxy.generation.engines_calls import EnginesCalls
from proxy.generation.reading import ChoiceReader
from proxy.generation.watch import Care, GrowingText, Halt, Watch
from proxy.parsing.events import Arguments, CallStart, Ending, Event, Note, Text
from proxy.parsing.options import Options
from proxy.parsing.result import Result, assemble
from proxy.profile import Profile

# Any other finish reason means that the engine failed.
_ENDINGS: dict[Any, Ending] = {
    "stop": "stop",
    "tool_calls": "stop",
    "function_call": "stop",
    "length": "length",
    "repetition": "length",  # vLLM cut off a model that was looping
}
_MOST_KEPT = 2**22  # characters of a turn that is kept for later requests
_MOST_TRIES = 3
_BATCH = 16  # tokens of plain text that are kept and watched together, which costs less
_RESCUES = {
    "empty": "the model ended with no answer, so it was made to go on",
    "loop": "the reasoning went round in a cycle, so it was ended",
    "again": "the model ended with no answer, so it was asked once more",
}


@dataclass(slots=True)
class Said:
    """The next piece of a turn."""

    turn: "Turn"
    text: str  # as the model wrote it
    events: list[Event]
    parsed: list[Event]  # the same, less what the engine had parsed by itself
    chunk: Chunk  # that it came in; for a token, an earlier one that is like it
    choice: Choice  # of that chunk


class Turn:
    def __init__(
        self,
        index: str,
        profile: Profile,
        options: Options,
        id_prefix: str = "",
        care: Care | None = None,
    ) -> None:
        """With `id_prefix`, calls get ids of the client's API in place of the dialect's."""
        self.index = index
        self.profile = profile
        self.options = options
        self.reader = ChoiceReader(profile, options)
        self.ending: Ending | None = None
        self.finish_reason: str | None = None  # as the engine gave it, or "tool_calls"
        self.stop_word: str | None = None
        self.last_text = ""
        self.halt: Halt | None = None
        self.tokens = 0  # written so far; each piece counts as one until the engine tells better
        self.is_split_by_engine = False  # the engine has taken reasoning out of its text
        self._watch = Watch(care, profile) if care else None
        self._may_pass = False  # the next token, by the fast path
        self._passed: list[Text] = []
        self._tries = 0
        self._reading = profile  # that the reader goes by
        self._id_prefix = id_prefix
        self._engines_calls = EnginesCalls()
        self._size = 0
        self._texts = {"think": GrowingText(), "content": GrowingText()}
        self._call_events: list[Event] = []

    @property
    def calls(self) -> int:
        return self.reader.calls + len(self._engines_calls)

    @property
    def outcome(self) -> str:
        """For the operator, once the exchange is over."""
        return self.finish_reason or ("error" if self.ending else "cancelled")

    @property
    def result(self) -> Result | None:
        """All that the client was sent, unless that was too much to keep."""
        if self._size > _MOST_KEPT:
            return None
        reasoning, content = map(str, self._texts.values())
        return Result(reasoning or None, content or None, assemble(self._call_events).calls)

    @property
    def written(self) -> str:
        """The text that a halted turn is to go on from, as the model would have written it."""
        assert self._watch
        dialect, text = self.profile.dialect, str(self._watch.text)
        if thought := str(self._watch.thought):
            # Whether the model had closed it is not known. If so, it will close it again.
            tags = dialect.reasoning_tags if dialect and self.profile.starts_in != "think" else None
            return (tags[0] if tags else "") + thought
        return text

    def read_token(self, token: Token) -> Said:
        text, like = token.text, token.like
        if self._may_pass and (event := self.reader.pass_plain(text)):  # as nearly all do
            self._passed.append(event)
            if len(self._passed) == _BATCH:
                self._take_passed()
            events: list[Event] = [event]
        else:
            text, events = ("", []) if self.ending or self.halt else self._feed(text)
        return Said(self, text, events, events, like, like.choices[0])

    def read(self, chunk: Chunk, choice: Choice) -> Said:
        self._take_passed()
        if self.ending or self.halt:
            return Said(self, "", [], [], chunk, choice if self.ending else self._silent(None))
        thought = self._engines_thought(choice.reasoning) if choice.reasoning else []
        self._engines_calls.add(choice.calls)
        text, parsed = self._feed(choice.text) if choice.text else ("", [])
        calls: list[Event] = []
        if choice.is_whole:
            self.tokens += len(choice.text + choice.reasoning)  # no more than that
        if finish := choice.finish or ("stop" if choice.is_whole else None):
            self._may_pass = False
            self.halt = "empty" if finish == "stop" and self._is_empty(choice) else None
            if self.halt:
                assert self._watch
                self.tokens += not self._watch.stop_marker
                choice = Choice.of(choice.fields | {"finish_reason": None})
            else:
                self.stop_word = choice.stop_word
                rest, last = self._finish(finish)
                text, parsed = text + rest, parsed + last
                # Where we read no calls, the options leave out the request's tools.
                tools = self.options.tools if self.profile.reads_calls else None
                calls = self._keep(self._engines_calls.events(self.ending, tools), are_ours=False)
        return Said(self, text, thought + parsed + calls, parsed, chunk, choice)

    def go_on(self, chunk: Chunk) -> Said:
        """Ends the halt, as the engine has been asked for more."""
        watch, dialect = self._watch, self.profile.dialect
        assert watch and self.halt
        events: list[Event] = []
        ending, self.halt = self.reasoning_ending, None
        self._tries += 1
        if watch.care.goes_on and dialect:
            if watch.thought or self.reader.expects_engines_parser:
                self._read_raw_from_now_on()
            watch = self._watch = Watch(
                watch.care._replace(has_unnamed_stops=False, has_gone_on=True),
                self.profile,
                self.written,
            )
            if ending:
                events += self._keep(self.reader.feed(watch.admit(ending)))
        return Said(self, ending, events, events, chunk, self._silent(None))

    @property
    def reasoning_ending(self) -> str:
        """What we add to a halted turn's text."""
        dialect = self.profile.dialect
        return dialect.reasoning_ending if dialect and self.halt in ("loop", "budget") else ""

    @property
    def rescue(self) -> Note | None:
        """What is about to be done for a halted turn. A budget is no trouble, so it has no note."""
        assert self._watch and self.halt
        reason = _RESCUES.get(self.halt if self._watch.care.goes_on else "again")
        at = len(str(self._watch.text))
        return Note("rescue", reason, at, at) if reason else None

    def give_up(self, chunk: Chunk) -> Said:
        """Ends a halted turn with what it has."""
        finish = "stop" if self.halt == "empty" else "length"
        text, events = self._finish(finish)
        return Said(self, text, events, events, chunk, self._silent(finish))

    def break_off(self, chunk: Chunk) -> Said:
        """The engine has failed: held text comes back, and no call is made of it."""
        text, events = self._finish(None)
        return Said(self, text, events, events, chunk, self._silent(None))

    def _silent(self, finish: str | None) -> Choice:
        index = int(self.index) if self.index.isdecimal() else 0
        return Choice.of({"index": index, "delta": {}, "finish_reason": finish})

    def _feed(self, text: str) -> tuple[str, list[Event]]:
        """The text that the parser has had, and what that turned out to be."""
        self._take_passed()
        watch, reader = self._watch, self.reader
        if watch and watch.is_over_budget(self.tokens + 1, reader) and self._tries < _MOST_TRIES:
            self.halt = "budget"
        if self.halt:
            return "", []
        self.last_text, self.tokens = text, self.tokens + 1
        text = watch.admit(text) if watch else text
        events = self._keep(reader.feed(text)) if text else []
        if self._show_watch(events):
            rest, more = self._end_watch()
            text, events = text + rest, events + more
        self._may_pass = not self.halt and (self._watch is None or self._watch.can_wait)
        return text, events

    def _take_passed(self) -> None:
        if passed := self._passed:
            self._passed, self.last_text = [], passed[-1].text
            self.tokens += len(passed)
            text = "".join([event.text for event in passed])
            events = self._keep([Text(passed[0].region, text, passed[0].start)])
            if self._watch:
                self._watch.text.write(text)
                self._show_watch(events)

    def _show_watch(self, events: list[Event]) -> bool:
        """Halts the turn if they end in a loop. True if they hold its answer."""
        verdict = self._watch.see(events, self.reader) if self._watch else None
        if verdict == "loop" and self._tries < _MOST_TRIES:
            self.halt, self._may_pass = "loop", False
        return verdict == "answer"

    def _engines_thought(self, text: str) -> list[Event]:
        self.reader.see_engines_reasoning()
        self.is_split_by_engine = True
        events = self._keep([Text("think", text, -1)])
        self.tokens += 1
        if self._watch:
            self._watch.thought.write(text)
            self._show_watch(events)
        return events

    def _read_raw_from_now_on(self) -> None:
        """The engine's parser does not see a generation that goes on from a text."""
        self._reading = self.profile._replace(extracts_reasoning="never")
        prefill = self.profile.prefill + self.written
        self.reader = ChoiceReader(self._reading._replace(prefill=prefill), self.options)

    def _is_empty(self, choice: Choice) -> bool:
        if self._watch is None or self._engines_calls or self._tries >= _MOST_TRIES:
            return False
        return self._watch.is_empty(choice, self._reading, self.options)

    def _end_watch(self) -> tuple[str, list[Event]]:
        text, self._watch = self._watch.stop_marker if self._watch else "", None
        return text, self._keep(self.reader.feed(text)) if text else []

    def _finish(self, reason: Any) -> tuple[str, list[Event]]:
        self._take_passed()
        text, events = self._end_watch()
        self.halt, self._may_pass = None, False
        self.finish_reason = reason if isinstance(reason, str) else None
        self.ending = _ENDINGS.get(self.finish_reason, "error")
        was_guess = self.reader.is_in_guessed_reasoning
        events += self._keep(self.reader.finish(self.ending))
        if was_guess and self.ending == "stop" and not (self.calls or self._texts["content"]):
            # It was the answer, and a stream cannot take back having sent it as reasoning.
            answer = str(self._texts["think"])
            events += self._keep([Text("content", answer, -1)] if answer else [])
        if self.ending == "stop" and self.calls:
            self.finish_reason = "tool_calls"
        return text, events

    def _keep(self, events: list[Event], are_ours: bool = True) -> list[Event]:
        for position, event in enumerate(events):
            if isinstance(event, Text):
                self._size += len(event.text)
                if self._size <= _MOST_KEPT:
                    self._texts[event.region].write(event.text)
                continue
            if isinstance(event, CallStart) and self._id_prefix and (are_ours or not event.id):
                # Reasoning is remembered under the id that the client sees, so it is given here.
                event = events[position] = CallStart(new_id(self._id_prefix), event.name)
            self._size += len(event.text) if isinstance(event, Arguments) else 1
            if self._size <= _MOST_KEPT:
                self._call_events.append(event)
        return events


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
