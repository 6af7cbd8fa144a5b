"""Reads the raw text of one choice into the parser's events.

Mostly that is just feeding text to the parser. The care is for an engine that may have a parser of
its own. If the prompt opened reasoning and the first thing to arrive is content, then either the
engine left the reasoning in, or the reasoning was empty and the engine removed its closer. The text
is held until a closer or the end shows which.

The same holds where only the model's name says that reasoning is open: the engine may have thinking
switched off. But there a stream is held only briefly, as that is not the likelier case.
"""

from dataclasses import replace

from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Arguments, CallEnd, Ending, Event, Note, Text
from proxy.parsing.options import Options
from proxy.parsing.output import MAX_HELD
from proxy.parsing.parser import Parser
from proxy.profile import Profile

_BRIEFLY = 400  # characters


class ChoiceReader:
    def __init__(self, profile: Profile, options: Options) -> None:
        extraction = profile.extracts_reasoning
        is_taken_out = extraction == "yes" or not profile.splits_reasoning
        self.starts_in: Region = "content" if is_taken_out else profile.starts_in
        self.extracts_reasoning: bool | None = None  # what this choice has shown of the engine
        self.held = 0  # roughly how many characters the parser has yet to settle
        # The start of the reply that stood in the prompt. The parser must see it first.
        self.written = profile.echo or profile.prefill

        self._profile = profile
        self._options = options
        self._parser: Parser | None = None
        self._size = 0  # of the text that the parser has had, less what was `written`
        may_be_either = extraction in ("maybe", "probably", "unknown") and self.starts_in == "think"
        self._undecided: list[str] | None = [] if may_be_either else None
        self._watches_for_closer = may_be_either or extraction in ("yes", "probably")
        self._recent = ""

    @property
    def calls(self) -> int:
        return self._parser.calls if self._parser else 0

    @property
    def expects_engines_parser(self) -> bool:
        """Whether it still waits for the first text, from an engine that may take reasoning out."""
        return self._parser is None and self._profile.extracts_reasoning not in ("no", "never")

    @property
    def may_be_cut(self) -> bool:
        """Whether the text stands in reasoning, and outside any call."""
        if self._parser is None:
            return self.starts_in == "think"
        return self._parser.is_in_reasoning and not self._parser.is_in_call

    @property
    def is_in_guessed_reasoning(self) -> bool:
        """Whether all the text so far is taken for reasoning on the strength of a name."""
        if not self._profile.is_reasoning_a_guess or self.starts_in != "think" or self.calls:
            return False
        return self._parser.is_in_reasoning if self._parser else bool(self._undecided)

    def see_engines_reasoning(self) -> None:
        if self._profile.extracts_reasoning != "never":
            self.extracts_reasoning, self._watches_for_closer = True, False
            self.starts_in = "content"

    def pass_plain(self, text: str) -> Text | None:
        """The fast path, for text that goes out as it is. If this is not, it is for `feed`."""
        parser = self._parser
        if parser and not self._watches_for_closer and (region := parser.pass_plain(text)):
            start = self._size
            self._size = start + len(text)
            return Text(region, text, start)
        return None

    def feed(self, text: str) -> list[Event]:
        if self._watches_for_closer:
            self._watch(text)
        if self._undecided is None:
            return self._parse(text)
        self._undecided.append(text)
        self.held += len(text)
        most = _BRIEFLY if self._profile.extracts_reasoning == "unknown" else MAX_HELD
        if self.extracts_reasoning is None and self.held <= most:
            return []
        return self._release_undecided()

    def finish(self, ending: Ending) -> list[Event]:
        events: list[Event] = []
        if ending == "stop" and self.is_in_guessed_reasoning:
            self.extracts_reasoning = True  # so that the next reply begins in its content
        if self._undecided:
            if ending == "stop":  # with no closer, it was the answer to empty reasoning
                self.starts_in = "content"
            events = self._release_undecided()
        return events + self._unwritten(self._parser.finish(ending)) if self._parser else events

    def _parse(self, text: str) -> list[Event]:
        start = self._size
        self._size += len(text)
        if self._parser and (region := self._parser.pass_plain(text)):
            return [Text(region, text, start)]
        if self._profile.dialect is None:
            return [Text("content", text, -1)]
        opening = [] if self._parser else self._start_parser(self._profile.dialect)
        assert self._parser
        events = self._parser.feed(text)
        is_settled = events and not isinstance(events[-1], Arguments)
        self.held = 0 if is_settled else self.held + len(text)
        return opening + self._unwritten(events) if self.written else events

    def _release_undecided(self) -> list[Event]:
        text, self._undecided = "".join(self._undecided or ()), None
        return self._parse(text)

    def _start_parser(self, dialect: Dialect) -> list[Event]:
        """This waits for the first text, as the engine's own reasoning can still move the start."""
        if not (self._profile.splits_reasoning or dialect.routes_by_header):
            dialect = replace(dialect, think_open=(), think_close=())
        self._parser = Parser(dialect, replace(self._options, starts_in=self.starts_in))
        if not self.written:
            return []
        echo: list[Event] = [Text("content", self.written, -1)] if self._profile.echo else []
        events = self._parser.feed(self.written)
        return echo + self._unwritten([event for event in events if not isinstance(event, Text)])

    def _unwritten(self, events: list[Event]) -> list[Event]:
        """The events less the text that stood in the prompt, with offsets that count from there."""
        size = len(self.written)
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
        closers = self._profile.dialect.think_close if self._profile.dialect else ()
        recent = self._recent + text
        if any(closer in recent for closer in closers):
            self.extracts_reasoning, self._watches_for_closer = False, False
        self._recent = recent[-max(map(len, closers), default=1) :]
