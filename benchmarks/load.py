"""Memory: idle (60 MB), over 20,000 requests (no growth), and with 1,000 streams (200 MB)"""

import asyncio
import resource
import time

import orjson

from benchmarks import harness
from tests.support.models import LAGUNA

STREAMS, REQUESTS, WARM_UP, WORKERS = 1000, 20_000, 4000, 20
_SETTLE = 5  # seconds, until the probes' idle connection has closed


async def is_right(http, proxy, number, gap, opened=None):
    pieces = harness.in_fours(f"Stream {number}.</think>{LAGUNA.call.replace('40', str(number))}")
    async with harness.ask(http, proxy, pieces, gap) as response:
        if opened is not None:
            opened.append(time.monotonic())
        lines = (await response.read()).split(b"\n")
    deltas = [orjson.loads(line[5:])["choices"][0]["delta"] for line in lines if b"{" in line]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    reasoning = "".join(delta.get("reasoning_content", "") for delta in deltas)
    return reasoning == f"Stream {number}." and [
        orjson.loads(call["arguments"]) for call in calls
    ] == [{"path": "é.py", "limit": number}]


async def in_turn(proxy, count):
    async def worker(http, numbers):
        return sum([await is_right(http, proxy, number, 0) for number in numbers])

    async with harness.session() as http:
        shares = (range(first, count, WORKERS) for first in range(WORKERS))
        right = sum(await asyncio.gather(*(worker(http, share) for share in shares)))
    await asyncio.sleep(_SETTLE)
    return right, harness.megabytes(proxy), harness.descriptors(proxy)


async def at_once(proxy):
    opened, gap = [], 0.3
    async with harness.session() as http:
        results = await asyncio.gather(
            *(is_right(http, proxy, n, gap, opened) for n in range(STREAMS))
        )
    assert max(opened) - min(opened) < gap * 30, "the streams did not all overlap"
    return sum(results)


def run():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with harness.server("llama-server") as upstream, harness.proxy(upstream) as proxy:
        idle = harness.megabytes(proxy)
        print(f"idle: {idle:.0f} MB")
        _, memory, files = asyncio.run(in_turn(proxy, WARM_UP))
        right, later_memory, later_files = asyncio.run(in_turn(proxy, REQUESTS))
        print(
            f"{right} of {REQUESTS} requests right: {memory:.1f} -> {later_memory:.1f} MB, "
            f"{files} -> {later_files} descriptors"
        )
        together = asyncio.run(at_once(proxy))
        peak = harness.megabytes(proxy, "VmHWM")
        print(f"{together} of {STREAMS} concurrent streams right: peak {peak:.0f} MB")
    steady = later_memory < memory + 1 and later_files <= files
    return idle < 60 and steady and peak < 200 and (right, together) == (REQUESTS, STREAMS)
