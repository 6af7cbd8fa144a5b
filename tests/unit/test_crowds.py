"""Many requests at once share their work."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from proxy.engines.cache import ProbeCache, ProbeFailed
from proxy.engines.openai import Route
from proxy.engines.outbox import MOST_UNSENT, Outbox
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


def test_a_probe_is_not_blamed_for_the_time_in_which_the_proxy_was_busy():
    async def probe():
        for _ in range(8):
            asyncio.get_running_loop().call_soon(time.sleep, 0.02)  # other requests' work
            await asyncio.sleep(0)
        return "answer"

    assert asyncio.run(ProbeCache().get("key", lambda *_: True, probe, 0.01)) == "answer"


def test_a_probe_that_hangs_is_waited_for_once_and_not_by_each_later_request():
    async def scenario():
        cache, never = ProbeCache(), asyncio.Event()
        with pytest.raises(ProbeFailed):
            await cache.get("key", lambda *_: True, never.wait, 0.01)
        later = asyncio.create_task(cache.get("key", lambda *_: True, never.wait, 0.01))
        await asyncio.sleep(0)
        return later.exception()

    assert isinstance(asyncio.run(scenario()), ProbeFailed)


def test_only_so_many_requests_are_encoded_until_one_is_written_or_given_up():
    async def scenario():
        outbox, encoded, bodies, written = Outbox(), [], [], asyncio.Queue()

        async def send():
            async with outbox.body(lambda: encoded.append(1) or b"{}") as body:
                bodies.append(body)
                await asyncio.Event().wait()  # for an answer that does not come

        async def count():
            for _ in range(3):
                await asyncio.sleep(0)
            return len(encoded)

        senders = [asyncio.create_task(send()) for _ in range(MOST_UNSENT + 5)]
        assert await count() == MOST_UNSENT
        await bodies[0].write(SimpleNamespace(write=written.put))
        assert (written.get_nowait(), bodies[0].decode()) == (b"{}", "")
        assert await count() == MOST_UNSENT + 1
        senders[0].cancel()  # its place is free already
        senders[1].cancel()
        assert await count() == MOST_UNSENT + 2

    asyncio.run(scenario())
