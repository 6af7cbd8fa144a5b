"""Many requests at once share their work."""

import asyncio
from types import SimpleNamespace

from proxy.engines.openai import Route
from proxy.generation import constraints
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire.chat_request import function_tool
from tests.support.parse import TABLE


def asking_for_a_grammar():
    kept, profile = constraints.Constraints(), Profile("m", TABLE.named("hermes"))
    request = {"tools": [function_tool("f", "", {"properties": {"a": {}}})]}
    route = Route(SimpleNamespace(settings=Settings()), request, profile)
    route.enforces = ("free call",)
    return lambda: kept.of(request, profile, route)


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
