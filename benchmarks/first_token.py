"""Delay added to the first token of a 400 KB agent request (target 5 ms)"""

import asyncio
import time
from statistics import median

from benchmarks import conversation, harness

TURNS, TOOLS = 67, 20
BUSY_ROUNDS, RESTED_ROUNDS = 200, 15
PAUSE = 1.2  # twice this is long enough for the proxy to check the upstream's identity again
CASES = {
    "chat, sent unchanged": ("llama-server", "chat"),
    "chat, changed for vLLM": ("vllm", "chat"),
    "Messages, translated": ("llama-server", "messages"),
    "Responses, translated": ("llama-server", "responses"),
}


async def added(upstream, proxy, api, rounds, pause):
    body = conversation.request(api, TURNS, TOOLS)

    async def wait(to, api):
        await asyncio.sleep(pause)
        started = time.perf_counter()
        async with harness.ask(http, to, ["First"], 0, body, conversation.PATHS[api]) as response:
            seen = [time.perf_counter() async for line in response.content if b"First" in line]
        return (seen[0] - started) * 1000

    async with harness.session() as http:
        return median(
            [await wait(proxy, api) - await wait(upstream, "chat") for _ in range(rounds)]
        )


def measure(name, upstream, proxy, api):
    busy = asyncio.run(added(upstream, proxy, api, BUSY_ROUNDS, 0))
    rested = asyncio.run(added(upstream, proxy, api, RESTED_ROUNDS, PAUSE))
    size = len(conversation.request(api, TURNS, TOOLS)) // 1000
    print(f"{name:24} {size} KB  {busy:.1f} ms back to back, {rested:.1f} ms after a pause")
    return [busy, rested]


def run():
    with harness.server("vllm") as upstream, harness.server("relay", upstream.url) as relay:
        measure("bare relay", upstream, relay, "chat")
    delays = []
    for name, (engine, api) in CASES.items():
        with (
            harness.server(engine) as upstream,
            harness.proxy(upstream, *harness.ALL_APIS) as proxy,
        ):
            delays += measure(name, upstream, proxy, api)
    return max(delays) < 5
