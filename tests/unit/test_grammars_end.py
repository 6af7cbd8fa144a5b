"""From any beginning that a grammar allows, the reply can end within a few characters."""

from random import Random

import pytest

from proxy.formats.grammar import ReplyGrammar
from proxy.schema.compiler.syntax import JSON, JSON_IN_A_CALL, PYTHON, raw
from proxy.schema.formats import FORMATS
from proxy.schema.limits import WithoutLimits
from tests.support.gbnf_matcher import Matcher
from tests.support.gbnf_sampler import Sampler
from tests.support.parse import TABLE
from tests.support.schemas import grammar_for, random_schema, with_definitions

FETCH = {
    "type": "object",
    "properties": {
        "url": {"type": "string", "pattern": "^https?://"},
        "file": {"type": "string", "pattern": r"\.pdf$"},
        "note": {"type": "string"},
        "share": {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        "tags": {"type": "array", "items": {"enum": ["a", "é"]}, "minItems": 1},
    },
    "required": ["url", "share"],
}


def furthest_from_the_end(grammar, random, samples):
    """The samples are only a way to reach many states: every beginning of each is measured."""
    matcher, sampler = Matcher(grammar), Sampler(grammar)
    assert matcher.dead_ends() == []
    texts = [sampler.sample(random, budget=200) for _ in range(samples)]
    return max(max(matcher.distances_to_the_end(text)) for text in texts)


def test_the_measure_sees_a_long_way_and_a_dead_end():
    assert Matcher('root ::= "a" | "b" "c"{500}').distances_to_the_end("bc") == [1, 500, 499]
    assert Matcher('root ::= "a" | "b" loop\nloop ::= "c" loop').dead_ends() == ["loop"]


@pytest.mark.parametrize("seed", range(40))
def test_a_value_can_end(seed):
    random = Random(seed)
    schema = with_definitions(random_schema(random, is_exact=False))
    schema = random.choice([schema, schema, WithoutLimits(schema)])
    syntax = random.choice([JSON, JSON_IN_A_CALL, PYTHON, raw("<q>")])
    assert furthest_from_the_end(grammar_for(schema, bool(seed % 2), syntax), random, 4) <= 150


@pytest.mark.parametrize("name", FORMATS)
def test_a_string_in_a_format_can_end(name):
    grammar = grammar_for({"type": "string", "format": name})
    assert furthest_from_the_end(grammar, Random(name), 4) <= 50


@pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
def test_a_reply_can_end(row):
    random = Random(row.name)
    tools = {"fetch": FETCH, "any": {"type": "object"}}

    def reply():
        return ReplyGrammar(row, random.choice(["open", "optional", "closed"]))

    for grammar in (reply().free(tools, False), reply().forcing(tools, False, FETCH)):
        assert furthest_from_the_end(grammar, random, 2) <= 400  # some markers are long
