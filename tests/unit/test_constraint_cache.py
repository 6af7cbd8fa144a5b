"""Compiled grammars are kept for the next request, in bounded memory."""

import asyncio
from types import SimpleNamespace

from proxy.engines.openai import Route
from proxy.generation.constraints import Constraints
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire.chat_request import function_tool
from tests.support.parse import TABLE


def grammar_of(constraints, key, dialect="hermes", prefill="", **fields):
    profile = Profile("m", TABLE.named(dialect), prefill=prefill)
    request = {"tools": [function_tool("f", "", {"properties": {key: {}}})]} | fields
    route = Route(SimpleNamespace(settings=Settings()), request, profile)
    route.enforces = ("forced call", "answer", "free call")
    constraint = asyncio.run(constraints.of(request, profile, route))
    return constraint and constraint.grammar


def test_only_the_same_request_gets_the_same_grammar():
    constraints = Constraints()
    assert grammar_of(constraints, "a") is grammar_of(constraints, "a", temperature=0)
    changes = [{}, {"dialect": "glm"}, {"tool_choice": "required"}, {"parallel_tool_calls": False}]
    changes += [{"json_schema": {"const": 1}}, {"json_schema": {"const": True}}]
    grammars = {grammar_of(constraints, key, **change) for key in "ab" for change in changes}
    assert len(grammars) == 2 * len(changes)


def test_the_grammar_that_was_used_longest_ago_gives_way():
    constraints = Constraints(cache_size=5 * len(grammar_of(Constraints(), "a")))
    busy, idle = grammar_of(constraints, "busy"), grammar_of(constraints, "idle")
    for number in range(10):
        grammar_of(constraints, str(number))
        assert grammar_of(constraints, "busy") is busy
    again = grammar_of(constraints, "idle")
    assert again == idle and again is not idle


def test_a_grammar_that_is_too_large_to_keep_still_serves():
    assert grammar_of(Constraints(cache_size=1), "a")


def test_a_call_that_a_prefill_may_have_begun_is_left_alone():
    assert grammar_of(Constraints(), "a", prefill="I will")
    assert grammar_of(Constraints(), "a", prefill='<tool_call>\n{"name') is None
