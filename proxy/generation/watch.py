"""Watches a turn until it has an answer, which is content or a call.

Before that, three things can make the turn halt, so that the engine is asked to go on:

    empty    the model has ended with no answer; it goes on from where it stopped
    loop     its reasoning goes round in a cycle; we end the reasoning, and it goes on from there
    budget   its reasoning has used the request's budget, which the engine cannot count; likewise

A healthy turn loses its watch with its first word of content, or its first call.
"""

from typing import Literal, NamedTuple

from proxy.engines.deltas import Choice
from proxy.generation.loops import LoopDetector
from proxy.generation.reading import ChoiceReader
from proxy.parsing.events import CallStart, Event, Text
from proxy.parsing.options import Options
from proxy.profile import Profile

Halt = Literal["empty", "loop", "budget"]


class Care(NamedTuple):
    """What can be done for the turns of one request."""

    rescues: bool  # an empty turn
    goes_on: bool  # from a turn's text; otherwise the engine can only be asked once more
    budget: int | None = None
    has_unnamed_stops: bool = False  # the engine will not say if the client's stop ended a turn
    stop_tokens: tuple[object, ...] = ()  # the client's
    is_streamed: bool = False  # to the client, so what was said cannot be taken back
    has_gone_on: bool = False


class GrowingText(bytearray):
    """A list of strings, or a StringIO, would hold an object for each token."""

    __slots__ = ()

    def __init__(self, text: str = "") -> None:
        self.write(text)

    def write(self, text: str) -> None:
        self.extend(text.encode(errors="surrogatepass"))

    def __str__(self) -> str:
        return self.decode(errors="surrogatepass")


class Watch:
    def __init__(self, care: Care, profile: Profile, written: str = "") -> None:
        self.care = care
        self.text = GrowingText(written)  # as the engine gave it, less a stop marker at its end
        self.thought = GrowingText()  # what the engine took out of the text
        self.stop_marker = ""  # kept from the parser, which would take it for text if more came
        self._stops = profile.dialect.stops if profile.dialect else ()
        self._openers = (
            profile.dialect.call_open + profile.dialect.section_open if profile.dialect else ()
        )
        can_cut = (
            care.rescues and care.goes_on and profile.dialect and profile.dialect.reasoning_ending
        )
        # A model that was kept from ending may have nothing more to say, and repeat anything.
        self._loops = LoopDetector(spares_data=not care.has_gone_on) if can_cut else None
        self._has_reasoned = False

    @property
    def can_wait(self) -> bool:
        """Whether it will do to see the next tokens of plain text a little later."""
        return self.care.budget is None and not self.stop_marker

    def admit(self, text: str) -> str:
        """As much of the next text as the parser may see now."""
        if self.stop_marker:
            text, self.stop_marker = self.stop_marker + text, ""
        if text.endswith(self._stops):
            self.stop_marker = max(filter(text.endswith, self._stops), key=len)
            text = text.removesuffix(self.stop_marker)
        self.text.write(text)
        return text

    def is_over_budget(self, tokens: int, reader: ChoiceReader) -> bool:
        budget = self.care.budget
        return budget is not None and tokens > budget and reader.may_be_cut

    def see(self, events: list[Event], reader: ChoiceReader) -> Literal["answer", "loop"] | None:
        is_looping = False
        for event in events:
            if type(event) is Text and event.region == "think":
                self._has_reasoned = True
                is_looping |= self._loops is not None and self._loops.feed(event.text)
            elif isinstance(event, Text | CallStart):
                return "answer"
        return "loop" if is_looping and self._may_cut(reader) else None

    def is_empty(self, choice: Choice, profile: Profile, options: Options) -> bool:
        """Whether the model has ended the turn itself, with no answer, and we can help that."""
        care = self.care
        if (
            not care.rescues
            or choice.stop_word
            or choice.fields.get("stop_reason") in care.stop_tokens
        ):
            return False
        if care.has_unnamed_stops and not self.stop_marker:
            return False
        if care.is_streamed and self._has_reasoned and not care.goes_on:
            return False
        # The turn's own parser may hold back a call until the end, and cannot go on after an end.
        trial = ChoiceReader(profile, options)
        if self.thought:
            trial.see_engines_reasoning()
        events = trial.feed(str(self.text) + self.stop_marker) + trial.finish("stop")
        texts = (event for event in events if isinstance(event, Text))
        return not trial.calls and all(text.region == "think" for text in texts)

    def _may_cut(self, reader: ChoiceReader) -> bool:
        if thought := str(self.thought):
            return not any(opener in thought for opener in self._openers)
        return reader.may_be_cut
