"""Many requests at once share their work, and do not all go on in one turn of the event loop."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from proxy.engines.cache import ProbeCache
from proxy.engines.openai import Route
from proxy.generation import constraints
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire.chat_request import function_tool
from proxy.workers import Turnstile
from tests.support.parse import TABLE

CROWD = 400


async def turns_of(waiting):
    """For each caller, in the order in which they got through: its number, and the loop's turn."""
    turn, passed = 0, []

    async def caller(number):
        await waiting()
        passed.append((number, turn))

    crowd = asyncio.gather(*map(caller, range(CROWD)))
    while not crowd.done():
        await asyncio.sleep(0)
        turn += 1
    await crowd
    return passed


def asking_for_a_grammar():
    kept, profile = constraints.Constraints(), Profile("m", TABLE.named("hermes"))
    request = {"tools": [function_tool("f", "", {"properties": {"a": {}}})]}
    route = Route(SimpleNamespace(settings=Settings()), request, profile)
    route.enforces = ("free call",)
    return lambda: kept.of(request, profile, route)


def asking_a_probe():
    cache = ProbeCache()
    return lambda: cache.get("key", lambda *_: True, lambda: asyncio.sleep(0.01), 60)


@pytest.mark.parametrize(
    "waiting", [lambda: Turnstile().pass_through, asking_a_probe, asking_for_a_grammar]
)
def test_a_crowd_goes_on_a_few_at_a_time_and_in_order(waiting):
    numbers, turns = zip(*asyncio.run(turns_of(waiting())), strict=True)
    assert list(numbers) == list(range(CROWD))
    assert max(Counter(turns).values()) <= 16


def test_a_grammar_is_compiled_once_for_all_who_wait_though_the_first_of_them_leaves(monkeypatch):
    compiled, compile_ = [], constraints._compile
    monkeypatch.setattr(constraints, "_compile", lambda *a: compiled.append(a) or compile_(*a))

    async def scenario():
        ask = asking_for_a_grammar()
        first, *others = [asyncio.create_task(ask()) for _ in range(20)]
        await asyncio.sleep(0)
        first.cancel()
        return await asyncio.gather(*others)

    assert len({constraint.grammar for constraint in asyncio.run(scenario())}) == 1
    assert len(compiled) == 1
