"""First token of a cached 100 KB conversation, over a real llama-server's own (target 1.3x)"""

import asyncio
import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median

import orjson

from benchmarks import conversation, harness
from tests.support.llama import LlamaServer
from tests.support.models import HERMES

TURNS, TOOLS, ROUNDS = 14, 20, 41
_CONTEXT = 2**17  # the tiny model has a token for each byte


async def first_tokens(sides):
    """Each side's times, in milliseconds. The sides take turns."""
    request = orjson.loads(conversation.request("chat", TURNS, TOOLS))
    body = orjson.dumps(request | {"max_tokens": 2, "logit_bias": [[ord("a"), 100]]})

    async def wait(to):
        started = time.perf_counter()
        async with http.post(to.url + conversation.PATHS["chat"], data=body) as response:
            seen = [
                time.perf_counter() async for line in response.content if b'content":"a' in line
            ]
        return (seen[0] - started) * 1000

    async with harness.session() as http:
        rounds = [[await wait(side) for side in sides] for _ in range(ROUNDS + 1)]
    print(f"the request is {len(body) // 1000} KB")
    return rounds[1:]  # the first fills the cache


def run():
    flags = ["--ctx-size", _CONTEXT, "--override-kv", f"llama.context_length=int:{_CONTEXT}"]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = LlamaServer(Path(folder), HERMES, (), "--parallel", 1, *flags, parses=True)
        stack.callback(server.stop)
        rounds = asyncio.run(first_tokens([server, stack.enter_context(harness.proxy(server))]))
    alone, through = map(median, zip(*rounds, strict=True))
    ratio = median(ours / own for own, ours in rounds)
    print(f"alone {alone:.1f} ms, through the proxy {through:.1f} ms: {ratio:.2f}x")
    return ratio <= 1.3
