"""A turn that needs no rescue, beside --no-rescue (target: no extra request, and 1.02x the time)"""

import asyncio
import time
from statistics import median

import orjson

from benchmarks import conversation, harness
from tests.support.models import LAGUNA
from tests.support.web import fetch

ROUNDS, GAP = 7, 0.005
# Long enough for the loop detector to be at work.
THOUGHT = [f" Row {number} is as it should be." for number in range(200)]
REPLIES = {"an answer": ["</think>", "It adds."], "a call": ["</think>", LAGUNA.call]}


async def measure(engine, sides, pieces, is_streamed):
    """For each side: the requests that the engine got for one turn, and the turn's seconds."""
    request = orjson.loads(conversation.request("chat", turns=0, tools=1))
    body = orjson.dumps(request | {"stream": is_streamed})

    async def turn(side):
        before, started = generations(engine), time.perf_counter()
        async with harness.ask(http, side, pieces, GAP, body) as response:
            assert b'"finish_reason":"' in await response.read()
        seconds = time.perf_counter() - started
        return generations(engine) - before, seconds

    async with harness.session() as http:
        return [[await turn(side) for side in sides] for _ in range(ROUNDS + 1)][1:]


def generations(engine):
    return fetch(f"{engine.url}/generations").json()


def run():
    is_met = True
    with (
        harness.server("parsing") as engine,
        harness.proxy(engine, "--no-rescue") as without,
        harness.proxy(engine) as default,
    ):
        for name, ending in REPLIES.items():
            for is_streamed in (True, False):
                pieces, sides = THOUGHT + ending, (without, default)
                rounds = asyncio.run(measure(engine, sides, pieces, is_streamed))
                requests = max(ours[0] for _, ours in rounds)
                ratio = median(ours[1] / other[1] for other, ours in rounds)
                way = "streamed" if is_streamed else "whole"
                print(f"{name:10} {way:9} {requests} request, {ratio:.3f}x the time", flush=True)
                is_met &= requests == 1 and ratio <= 1.02
    return is_met
