"""Reads one choice of an engine's reply into the parser's events. Every API starts from here.

Mostly that is just feeding text to the parser. The care is for an engine that may have a parser of
its own. If the prompt opened reasoning and the first thing to arrive is content, then either the
engine left the reasoning in, or the reasoning was empty and the engine removed its closer. The text
is held until a closer or the end shows which.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from proxy.engines.deltas import Choice
from proxy.jsonio import Json, as_object, dumps, load_object
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Arguments, CallEnd, CallStart, Ending, Event, Note, Text
from proxy.parsing.options import Options
from proxy.parsing.output import MAX_HELD, MISFIT, UNOFFERED
from proxy.parsing.parser import Parser
from proxy.parsing.tools import Tools
from proxy.profile import Profile
from proxy.schema.validation import fits
from proxy.wire.chat_request import Prefill

# Any other finish reason means that the engine failed.
_ENDINGS: dict[Any, Ending] = {
    "stop": "stop",
    "tool_calls": "stop",
    "function_call": "stop",
    "length": "length",
    "repetition": "length",  # vLLM cut off a model that was looping
}

# Told each piece of raw text, and the events that the client is sent.
Tap = Callable[[str, list[Event]], None]


def opening_of(row: Dialect, prompt: str, prefill: Prefill | None) -> tuple[Region, str]:
    """Where a reply to `prompt` begins, and as much of that reply as the prompt already holds."""
    text = prefill.text.strip() if prefill else ""
    if not (prefill and text and prompt.rstrip().endswith(text)):
        return row.region_after(prompt), ""
    at = prompt.rfind(text)
    return "think" if prefill.continues_reasoning else row.region_after(prompt[:at]), prompt[at:]


class ChoiceReader:
    def __init__(self, profile: Profile, options: Options, prefill: Prefill | None = None) -> None:
        """`prefill` is the request's, for an engine that shows its prompt only in the reply."""
        self.profile = profile
        self.options = options
        self.index = "0"  # of the choice, in a chat reply that has several
        self.tap: Tap | None = None
        self.on_finish: Callable[[ChoiceReader], None] | None = None
        self.new_call_id: Callable[[], str] | None = None  # for an API with ids of its own
        # Whether the engine's own reasoning and calls become events too. If not, the caller
        # passes them on as they are.
        self.adopts_engines_parts = False

        extraction = profile.extracts_reasoning
        is_taken_out = extraction == "yes" or not profile.splits_reasoning
        self.starts_in: Region = "content" if is_taken_out else profile.starts_in
        self.extracts_reasoning: bool | None = None  # what this choice has shown of the engine
        self.last_text = ""
        self.held = 0  # roughly how many characters the parser has yet to settle
        self.ending: Ending | None = None
        self.finish_reason: str | None = None  # as the engine gave it, or "tool_calls"
        # Kept only if someone puts a buffer here. A StringIO would hold an object for each token.
        self.reasoning: bytearray | None = None
        self.call_events: list[Event] = []  # kept only along with the reasoning

        self._prefill = prefill
        self._written = profile.echo or profile.prefill  # what the parser must see first
        self._parser: Parser | None = None
        self._plain: Callable[[str], Region | None] | None = None
        may_be_either = extraction in ("maybe", "probably") and self.starts_in == "think"
        self._undecided: list[str] | None = [] if may_be_either else None
        self._undecided_size = 0
        self._watches_for_closer = may_be_either or extraction in ("yes", "probably")
        self._recent = ""
        self._engines_calls: dict[str, tuple[list[str], list[str], list[str]]] = {}

    @property
    def calls(self) -> int:
        return (self._parser.calls if self._parser else 0) + len(self._engines_calls)

    @property
    def written(self) -> str:
        """The start of the reply that stood in the prompt, and so is not in the raw text."""
        return self._written

    @property
    def outcome(self) -> str:
        """For the operator, once the exchange is over."""
        return self.finish_reason or ("error" if self.ending else "cancelled")

    def see_prompt(self, prompt: str | None) -> None:
        profile = self.profile
        is_settled = profile.start_source == "option" or profile.extracts_reasoning == "yes"
        if prompt is not None and profile.row and not (is_settled or self._parser):
            self.starts_in, self._written = opening_of(profile.row, prompt, self._prefill)
            if self.starts_in == "content":
                self._undecided = None

    def read(self, choice: Choice) -> list[Event]:
        """All that a chunk says of this choice, but its finish."""
        own: list[Event] = []
        if choice.reasoning:
            if self.profile.extracts_reasoning != "never":
                self.extracts_reasoning, self._watches_for_closer = True, False
                self.starts_in = "content"
            own = self._engines_part([Text("think", choice.reasoning, -1)])
        for position, call in enumerate(choice.calls):
            self._collect(call, position)
        return own + self.feed(choice.text) if choice.text and not self.ending else own

    def pass_plain(self, text: str) -> Region | None:
        """The fast path: the region of `text`, if it goes out as it is. Otherwise `feed` it."""
        region = self._plain(text) if self._plain else None
        if region == "think" and self.reasoning is not None:
            self.reasoning += text.encode(errors="surrogatepass")
        return region

    def feed(self, text: str) -> list[Event]:
        self.last_text = text
        if self._watches_for_closer:
            self._watch(text)
        if self._undecided is not None:
            self._undecided.append(text)
            self._report(text, [])
            self._undecided_size += len(text)
            if self.extracts_reasoning is None and self._undecided_size <= MAX_HELD:
                return []
            return self._release_undecided()
        return self._report(text, self._parse(text))

    def finish(self, reason: Any) -> list[Event]:
        """With no reason, the engine failed: held text comes back, and no call is made of it."""
        if self.ending:
            return []
        self.finish_reason = reason if isinstance(reason, str) else None
        self.ending = _ENDINGS.get(self.finish_reason, "error")
        events: list[Event] = []
        if self._undecided:
            if self.ending == "stop":  # with no closer, it was the answer to empty reasoning
                self.starts_in = "content"
            events = self._release_undecided()
        last = self._unwritten(self._parser.finish(self.ending)) if self._parser else []
        self._plain = None
        if self.ending == "stop" and self.calls:
            self.finish_reason = "tool_calls"
        events += self._report("", last) + self._engines_part(self._whole_engines_calls())
        if self.on_finish:
            self.on_finish(self)
        return events

    def _parse(self, text: str) -> list[Event]:
        if self.profile.row is None:
            return [Text("content", text, -1)]
        opening = [] if self._parser else self._start_parser(self.profile.row)
        assert self._parser
        events = self._parser.feed(text)
        is_settled = events and not isinstance(events[-1], Arguments)
        self.held = 0 if is_settled else self.held + len(text)
        return opening + self._unwritten(events) if self._written else events

    def _release_undecided(self) -> list[Event]:
        text, self._undecided = "".join(self._undecided or ()), None
        return self._report("", self._parse(text))

    def _start_parser(self, row: Dialect) -> list[Event]:
        """This waits for the first text, as the chunks before it can still move the start."""
        if not (self.profile.splits_reasoning or row.routes_by_header):
            row = replace(row, think_open=(), think_close=())
        self._parser = Parser(row, replace(self.options, starts_in=self.starts_in))
        if not (self.tap or self._watches_for_closer):  # both must see every token
            self._plain = self._parser.pass_plain
        if not self._written:
            return []
        echo: list[Event] = [Text("content", self._written, -1)] if self.profile.echo else []
        events = self._parser.feed(self._written)
        return echo + self._unwritten([event for event in events if not isinstance(event, Text)])

    def _unwritten(self, events: list[Event]) -> list[Event]:
        """The events less the text that stood in the prompt, with offsets that count from there."""
        size = len(self._written)
        kept: list[Event] = []
        for event in events:
            if isinstance(event, Text) and event.start >= 0:
                cut = max(size - event.start, 0)
                if event.text[cut:]:
                    kept.append(Text(event.region, event.text[cut:], event.start + cut - size))
            elif isinstance(event, CallEnd):
                kept.append(CallEnd(event.complete, max(event.start - size, 0), event.end - size))
            elif isinstance(event, Note):
                start, at = max(event.start - size, 0), max(event.at - size, 0)
                kept.append(event._replace(start=start, at=at))
            else:
                kept.append(event)
        return kept

    def _watch(self, text: str) -> None:
        """A reasoning closer in the content shows that the engine left the reasoning in."""
        closers = self.profile.row.think_close if self.profile.row else ()
        recent = self._recent + text
        if any(closer in recent for closer in closers):
            self.extracts_reasoning, self._watches_for_closer = False, False
        self._recent = recent[-max(map(len, closers), default=1) :]

    def _report(self, text: str, events: list[Event]) -> list[Event]:
        kept = self.reasoning
        if self.new_call_id or kept is not None:
            for position, event in enumerate(events):
                if isinstance(event, Text):
                    if kept is not None and event.region == "think":
                        kept += event.text.encode(errors="surrogatepass")
                    continue
                if isinstance(event, CallStart) and self.new_call_id:
                    events[position] = CallStart(self.new_call_id(), event.name)
                if kept is not None:
                    self.call_events.append(events[position])
        if self.tap:
            self.tap(text, events)
        return events

    def _engines_part(self, events: list[Event]) -> list[Event]:
        events = self._report("", events) if events else events
        return events if self.adopts_engines_parts else []

    def _collect(self, call: Json, position: int) -> None:
        key = str(call.get("index", position))
        call_id, name, arguments = self._engines_calls.setdefault(key, ([], [], []))
        function = as_object(call.get("function"))
        given = function.get("arguments") or ""
        call_id.append(str(call.get("id") or ""))
        name.append(str(function.get("name") or ""))
        arguments.append(given if isinstance(given, str) else dumps(given).decode())

    def _whole_engines_calls(self) -> list[Event]:
        """The engine's own calls are held to the end, as it may interleave them or cut them off."""
        events: list[Event] = []
        for pieces in self._engines_calls.values() if self.finish_reason else ():
            call_id, name, arguments = map("".join, pieces)
            arguments = arguments or ("{}" if self.ending == "stop" else "")
            if (decoded := load_object(arguments)) is None:
                events.append(Text("content", name + arguments, -1))
            else:
                events += [CallStart(call_id, name), Arguments(arguments), CallEnd(True, 0, 0)]
                if self.tap:
                    events += self._faults_of_engines_call(name, decoded)
        return events

    def _faults_of_engines_call(self, name: str, arguments: Json) -> list[Event]:
        """The raw text does not hold such a call, so these notes have no place in it."""
        if not self.profile.reads_calls:  # the options then leave out the request's tools
            return []
        if name not in self.options.tools:
            return [Note("unoffered", UNOFFERED, -1, -1)]
        schema = Tools(self.options.tools).schema(name)
        return [] if schema is None or fits(schema, arguments) else [Note("misfit", MISFIT, -1, -1)]
