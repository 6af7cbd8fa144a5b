"""Memory: idle (60 MB), over 20,000 requests (no growth), 9,000 streams at once (650 MB)"""

import asyncio
import re
import resource
import time
from collections import Counter

import orjson

from benchmarks import conversation, harness
from tests.support.models import LAGUNA

STREAMS, REQUESTS, WARM_UP, WORKERS = 9000, 20_000, 4000, 20
LARGE_STREAMS = 200
_SETTLE = 5  # seconds, until the probes' idle connection has closed


async def is_right(http, proxy, number, gap, opened=None, is_slow_in_call=True):
    """A slow reply takes forty steps, most of them in its call or else in its reasoning."""
    thought, call = f"Stream {number}.", f"</think>{LAGUNA.call.replace('40', str(number))}"
    if is_slow_in_call:
        pieces = harness.in_fours(thought + call)
    else:
        thought += " And so on." * 13
        pieces = [*harness.in_fours(thought), call]
    async with harness.ask(http, proxy, pieces, gap) as response:
        if opened is not None:
            opened.append(time.monotonic())
        lines = (await response.read()).split(b"\n")
    if response.status != 200 or b'"error"' in lines[-3]:
        return False
    deltas = [orjson.loads(line[5:])["choices"][0]["delta"] for line in lines if b"{" in line]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    reasoning = "".join(delta.get("reasoning_content", "") for delta in deltas)
    return reasoning == thought and [orjson.loads(call["arguments"]) for call in calls] == [
        {"path": "é.py", "limit": number}
    ]


async def in_turn(proxy, count):
    async def worker(http, numbers):
        return sum([await is_right(http, proxy, number, 0) for number in numbers])

    async with harness.session() as http:
        shares = (range(first, count, WORKERS) for first in range(WORKERS))
        right = sum(await asyncio.gather(*(worker(http, share) for share in shares)))
    await asyncio.sleep(_SETTLE)
    return right, harness.megabytes(proxy), harness.descriptors(proxy)


async def at_once(proxy, is_slow_in_call):
    opened, gap = [], 2
    async with harness.session() as http:
        results = await asyncio.gather(
            *(is_right(http, proxy, n, gap, opened, is_slow_in_call) for n in range(STREAMS))
        )
    assert max(opened) - min(opened) < gap * 30, "the streams did not all overlap"
    return sum(results)


async def held_by_large_requests(proxy):
    """Kilobytes for each 400 KB request whose reply is still under way."""
    body = conversation.request("chat", turns=67, tools=20)
    async with harness.session() as http:
        await (await harness.ask(http, proxy, ["a"], 0, body)).read()
        before = harness.megabytes(proxy)
        waiting = [await harness.ask(http, proxy, ["a"], 999, body) for _ in range(LARGE_STREAMS)]
        held = harness.megabytes(proxy) - before
        for response in waiting:
            response.close()
    return held * 1024 / LARGE_STREAMS


def crowd(doing, is_slow_in_call):
    with harness.server("llama-server") as upstream, harness.proxy(upstream) as proxy:
        right, peak = asyncio.run(at_once(proxy, is_slow_in_call)), harness.peak(proxy)
        for warning, times in Counter(re.findall("WARNING (.*)", proxy.log)).items():
            print(f"the proxy warned {times} times: {warning}")
    print(
        f"{right} of {STREAMS} streams at once right, all {doing}: peak {peak:.0f} MB", flush=True
    )
    return right, peak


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
        held = asyncio.run(held_by_large_requests(proxy))
        print(f"a 400 KB request holds {held:.0f} KB until its reply ends")
    crowds = [
        crowd("reasoning", is_slow_in_call=False),
        crowd("in the middle of a call", is_slow_in_call=True),
    ]
    crowds_fit = all(together == STREAMS and peak <= 650 for together, peak in crowds)
    steady = later_memory < memory + 1 and later_files <= files
    return idle < 60 and steady and right == REQUESTS and crowds_fit
