"""CPU per token beside a bare relay; 32 streams of 100 tokens at 100 tokens/s (target 1.2x)"""

import asyncio
from statistics import median

from benchmarks import conversation, harness

STREAMS, TOKENS, GAP, ROUNDS = 32, 100, 0.01, 9
# One token in ten is a newline or could begin a marker, and so takes the parser's slow path.
WORDS = [" The", " loop", " is", " off", " by", " one", ",", " so", ".\n", " use"] * 9
WORDS += [" if", " i", " <", " n", " and", " not", " the", " other", " one", "."]


async def load(to, api, choices):
    body = conversation.request(api, turns=0, tools=1)

    async def stream(http, number):
        await asyncio.sleep(GAP * number / STREAMS)
        pieces = ["Hm</think>So", *WORDS[1:]] if number % 2 else WORDS
        path = conversation.PATHS[api]
        async with harness.ask(http, to, pieces, GAP, body, path, choices=choices) as response:
            assert (await response.read()).count(b"data: ") >= TOKENS

    async with harness.session() as http:
        await asyncio.gather(*(stream(http, number) for number in range(STREAMS)))


def cost(to, api, choices=1):
    before = harness.cpu_microseconds(to)
    asyncio.run(load(to, api, choices))
    return (harness.cpu_microseconds(to) - before) / (STREAMS * TOKENS)


def run():
    with (
        harness.server("llama-server") as upstream,
        harness.server("relay", upstream.url) as relay,
        harness.proxy(upstream, *harness.ALL_APIS) as proxy,
        harness.proxy(upstream, "--admin-port", 0) as watched,
        harness.server("parsing") as parsing,
        harness.proxy(parsing) as raw,
    ):
        cases = {
            "bare relay": (relay, "chat"),
            "chat": (proxy, "chat"),
            "Messages": (proxy, "messages"),
            "Responses": (proxy, "responses"),
            "chat, two choices": (proxy, "chat", 2),
            "chat, raw route": (raw, "chat"),
            "chat, --admin-port": (watched, "chat"),
        }
        rounds = [[cost(*case) for case in cases.values()] for _ in range(ROUNDS + 1)][1:]
    ratios = [median(costs[at] / costs[0] for costs in rounds) for at in range(len(cases))]
    for at, name in enumerate(cases):
        print(f"{name:18} {median(costs[at] for costs in rounds):6.1f} us  {ratios[at]:.2f}x")
    return max(ratios[1:4]) <= 1.2
