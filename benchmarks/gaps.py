"""The longest gap in a paced stream beside a heavy input, over that beside a string (target 3x)"""

import asyncio
import time
from itertools import pairwise
from statistics import median

from benchmarks import harness, heavy

PACE, ROUNDS = 0.02, 3
_LONGEST = 4000  # tokens of the paced stream, which is dropped once the heavy reply has ended


async def beside(proxy, name, load):
    """The longest gap, and the time that the heavy reply took, in seconds."""
    arrivals, begun = [], asyncio.Event()

    async def paced():
        async with harness.ask(http, proxy, ["a"] * _LONGEST, PACE) as response:
            async for _ in response.content.iter_any():
                arrivals.append(time.perf_counter())
                begun.set()

    async with harness.session() as http:
        bystander = asyncio.create_task(paced())
        await begun.wait()
        started = time.perf_counter()
        async with harness.ask(http, proxy, [], 0, load.body, load.path, heavy=name) as response:
            async for _ in response.content.iter_any():
                pass
        assert response.status == load.status, (name, response.status)
        took = time.perf_counter() - started
        await asyncio.sleep(3 * PACE)
        assert not bystander.done(), "the paced stream ended early"
        bystander.cancel()
    return max(later - earlier for earlier, later in pairwise(arrivals)), took


def measure(upstream, name):
    """Each round has a new proxy, so that nothing of the input is cached."""
    load, results = heavy.INPUTS[name](), []
    asyncio.run(beside(upstream, name, load._replace(status=200)))  # it prepares its reply
    for _ in range(ROUNDS):
        with harness.proxy(upstream, *harness.ALL_APIS) as proxy:
            results.append((*asyncio.run(beside(proxy, name, load)), harness.peak(proxy)))
    return [median(column) for column in zip(*results, strict=True)]


def run():
    gaps = []
    print(f"{'':32} longest gap  ratio  its own time  peak memory")
    with harness.server("llama-server") as upstream:
        for name in heavy.INPUTS:
            gap, took, memory = measure(upstream, name)
            gaps.append(gap)
            ratio = gap / gaps[0]
            print(f"{name:32} {gap * 1000:8.0f} ms {ratio:5.1f}x {took:11.2f} s {memory:9.0f} MB")
    return max(gaps) <= 3 * gaps[0]
