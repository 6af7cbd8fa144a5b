"""How long a probe's answer holds. The clock is made up."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from proxy.engines import cache
from proxy.engines.link import Link, Origin
from proxy.engines.model_info import ModelInfo
from proxy.settings import Settings


@pytest.mark.parametrize(("shows_restarts", "later"), [(True, 1), (False, 2)])
def test_no_request_waits_for_a_probe_again_until_the_engine_restarts(
    shows_restarts, later, monkeypatch
):
    now, asked, results = [0], [], cache.ProbeCache()
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: now[0]))
    info = ModelInfo(identity="a model", run="first", shows_restarts=shows_restarts)

    async def probe():
        asked.append(now[0])
        return len(asked)

    def learn(info):
        return Link(Settings(), None, results, info, Origin()).learn("a topic", probe)

    async def scenario():
        assert await learn(info) == 1
        now[0] = 3600
        assert (await learn(info), asked) == (1, [0])
        await asyncio.sleep(0.01)  # for a renewal in the background
        assert await learn(info) == later
        assert await learn(replace(info, run="second")) == later + 1
        assert await learn(replace(info, identity="another model")) == later + 2

    asyncio.run(scenario())
