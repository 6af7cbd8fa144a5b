"""Delay added to the first token of a 400 KB agent request, beside a bare relay's (no target)"""

import asyncio
import time
from statistics import median

from benchmarks import conversation, harness

TURNS, TOOLS = 67, 20
BUSY_ROUNDS, RESTED_ROUNDS = 100, 5
PAUSE = 0.7  # three times this is long enough for the proxy to check the upstream's identity again
CASES = {
    "chat": ("llama-server", "chat"),
    "chat, on vLLM": ("vllm", "chat"),
    "Messages": ("llama-server", "messages"),
    "Responses": ("llama-server", "responses"),
}


async def added(upstream, relay, proxy, api, rounds, pause):
    """The milliseconds that the relay adds, and that the proxy does."""
    body = conversation.request(api, TURNS, TOOLS)

    async def wait(to, api):
        await asyncio.sleep(pause)
        started = time.perf_counter()
        async with harness.ask(http, to, ["First"], 0, body, conversation.PATHS[api]) as response:
            seen = [time.perf_counter() async for line in response.content if b"First" in line]
        return (seen[0] - started) * 1000

    ways = [(upstream, "chat"), (relay, "chat"), (proxy, api)]
    async with harness.session() as http:
        times = [[await wait(*way) for way in ways] for _ in range(rounds)]
    return [median(each[at] - each[0] for each in times) for at in (1, 2)]


def run():
    print(f"{'':14} back to back: relay, proxy | after a pause: relay, proxy")
    for name, (engine, api) in CASES.items():
        with (
            harness.server(engine) as upstream,
            harness.server("relay", upstream.url) as relay,
            harness.proxy(upstream, *harness.ALL_APIS) as proxy,
        ):
            both = [
                asyncio.run(added(upstream, relay, proxy, api, *pace))
                for pace in ((BUSY_ROUNDS, 0), (RESTED_ROUNDS, PAUSE))
            ]
        cells = (f"{bare:5.1f} ms {ours:5.1f} ms {ours / bare:5.1f}x" for bare, ours in both)
        print(f"{name:14} {' | '.join(cells)}", flush=True)
    return True
