"""Nothing that waits for later text can grow without a limit."""

from proxy.generation.reading import ChoiceReader
from proxy.parsing.options import Options
from proxy.parsing.output import MAX_HELD
from proxy.parsing.parser import Parser
from proxy.profile import Profile
from tests.support.parse import TABLE

HERMES = TABLE.named("hermes")
PIECES = 16
PIECE = MAX_HELD // PIECES


def test_blank_space_that_markers_divide_goes_out_past_the_limit():
    parser = Parser(HERMES, Options())
    parser.feed("x")
    assert not any(parser.feed(" " * PIECE + "</think>") for _ in range(PIECES))
    assert sum(len(event.text) for event in parser.feed(" ")) == MAX_HELD + 1


def test_text_that_may_be_reasoning_goes_out_past_the_limit():
    profile = Profile("m", HERMES, starts_in="think", extracts_reasoning="maybe")
    reader = ChoiceReader(profile, Options())
    assert not any(reader.feed("x" * PIECE) for _ in range(PIECES))
    events = reader.feed("x")
    assert {event.region for event in events} == {"think"}
    assert sum(len(event.text) for event in events) == MAX_HELD + 1
