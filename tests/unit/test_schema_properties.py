"""The compiler and `fits` against the jsonschema library, on seeded random schemas."""

import json
import os
import re
from random import Random

import pytest
from jsonschema import Draft202012Validator

from proxy.schema.limits import WithoutLimits
from proxy.schema.reading import read_schema
from proxy.schema.validation import fits
from tests.support.gbnf_matcher import Matcher
from tests.support.gbnf_sampler import Sampler
from tests.support.schemas import grammar_for, random_schema, random_value, with_definitions

ROUNDS = int(os.environ.get("SCHEMA_ROUNDS", "60"))


def written(value, random):
    style = random.choice([{}, {"separators": (",", ":")}, {"indent": 2}])
    return json.dumps(value, ensure_ascii=False, **style)


def samples(grammar, random):
    sampler = Sampler(grammar)
    texts = [sampler.sample(random, budget=150) for _ in range(12)]
    return [text for text in texts if not re.search(r"[\d.]{16}|[eE]\+?\d\d", text)]  # floats round


@pytest.mark.parametrize("is_exact", [True, False])
def test_no_valid_value_is_shut_out(is_exact):
    for seed in range(ROUNDS):
        random = Random(seed)
        schema = with_definitions(random_schema(random, is_exact))
        grammar, reading = grammar_for(schema), read_schema(schema)
        matcher, judge = Matcher(grammar), Draft202012Validator(schema)
        for value in (random_value(random) for _ in range(60)):
            is_valid = judge.is_valid(value)
            if is_valid or is_exact:
                assert matcher.allows(written(value, random)) == is_valid, (seed, schema, value)
                assert fits(reading, value) == is_valid, (seed, schema, value)


def test_leaving_out_the_limits_shuts_out_no_valid_value():
    for seed in range(ROUNDS):
        random = Random(seed)
        schema = with_definitions(random_schema(random, is_exact=False))
        matcher, judge = Matcher(grammar_for(WithoutLimits(schema))), Draft202012Validator(schema)
        for value in filter(judge.is_valid, (random_value(random) for _ in range(60))):
            assert matcher.allows(written(value, random)), (seed, schema, value)


@pytest.mark.parametrize("in_order", [True, False])
def test_all_that_a_grammar_allows_is_valid(in_order):
    for seed in range(ROUNDS):
        random = Random(seed)
        schema = with_definitions(random_schema(random, is_exact=True))
        any_order = Matcher(grammar_for(schema))
        for text in samples(grammar_for(schema, in_order), random):
            assert Draft202012Validator(schema).is_valid(json.loads(text)), (seed, schema, text)
            assert any_order.allows(text), (seed, schema, text)
