"""CPU per token beside a bare relay; 32 streams of 100 tokens at 100 tokens/s (target 2.2x)"""

import asyncio
import contextlib
import os
from statistics import median

from benchmarks import conversation, harness

STREAMS, TOKENS, GAP, ROUNDS = 32, 100, 0.01, 15
APIS = ("chat", "Messages", "Responses")
BESIDE = os.environ.get("BESIDE")  # the command of another version, to measure in the same run
FEW_TOKENS = 4  # a reply this short shows what a request costs to set up and to end
# One token in ten is a newline or could begin a marker, and so takes the parser's slow path.
WORDS = [" The", " loop", " is", " off", " by", " one", ",", " so", ".\n", " use"] * 9
WORDS += [" if", " i", " <", " n", " and", " not", " the", " other", " one", "."]


async def load(to, tokens, api, choices):
    body = conversation.request(api, turns=0, tools=1)

    async def stream(http, number):
        await asyncio.sleep(GAP * number / STREAMS)
        # Half of the streams answer at once, and half reason up to their last token.
        answers, words = ["Hm</think>So"] * choices, WORDS[choices:tokens]
        pieces = answers + words if number % 2 else words + answers
        path = conversation.PATHS[api]
        async with harness.ask(http, to, pieces, GAP, body, path, choices=choices) as response:
            assert (await response.read()).count(b"data: ") >= tokens

    async with harness.session() as http:
        await asyncio.gather(*(stream(http, number) for number in range(STREAMS)))


def cost(tokens, to, api, choices=1):
    """Microseconds for one request."""
    before = harness.cpu_microseconds(to)
    asyncio.run(load(to, tokens, api, choices))
    return (harness.cpu_microseconds(to) - before) / STREAMS


def run():
    with (
        harness.server("llama-server") as upstream,
        harness.server("relay", upstream.url) as relay,
        harness.proxy(upstream, *harness.ALL_APIS) as proxy,
        harness.proxy(upstream, "--admin-port", 0) as watched,
        harness.server("parsing") as parsing,
        harness.proxy(parsing) as raw,
        contextlib.ExitStack() as stack,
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
        if BESIDE:
            other = stack.enter_context(harness.proxy(upstream, *harness.ALL_APIS, program=BESIDE))
            cases |= {f"{name}, BESIDE": (other, cases[name][1]) for name in APIS}
        rounds = [
            {name: (cost(TOKENS, *case), cost(FEW_TOKENS, *case)) for name, case in cases.items()}
            for _ in range(ROUNDS + 1)
        ][1:]
    ratios = {}
    print(f"{'':18} per token  ratio  a short reply  each further token")
    for name in cases:
        ratios[name] = median(costs[name][0] / costs["bare relay"][0] for costs in rounds)
        long, short = map(median, zip(*(costs[name] for costs in rounds), strict=True))
        further = (long - short) / (TOKENS - FEW_TOKENS)
        print(
            f"{name:18} {long / TOKENS:6.0f} us {ratios[name]:5.2f}x "
            f"{short / 1000:11.1f} ms {further:16.0f} us"
        )
    growths = {
        name: median(costs[name][0] / costs[f"{name}, BESIDE"][0] for costs in rounds)
        for name in (APIS if BESIDE else ())
    }
    for name, growth in growths.items():
        print(f"{name} costs {growth:.2f}x what it does with BESIDE (target 1.1x)")
    return max(ratios[name] for name in APIS) <= 2.2 and max(growths.values(), default=1) <= 1.1
