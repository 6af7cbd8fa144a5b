"""Delay added to the first token of a 400 KB agent request (target 5 ms)"""

import asyncio
import time
from statistics import median

import orjson

from benchmarks import harness
from tests.support.web import PARAMETERS, QUESTION

TURNS = 67
PAUSE = 1.2  # twice this is long enough for the proxy to check the upstream's identity again
FILE = 'def add(a, b):\n    """Adds é."""\n    return a + b\n' * 88
ARGUMENTS = {"path": "a.py", "limit": 40}
FUNCTIONS = [{"name": f"tool{number}", "description": "Reads. " * 200} for number in range(20)]


def chat_request():
    messages = list(QUESTION)
    for turn in range(TURNS):
        function = {"name": "tool0", "arguments": orjson.dumps(ARGUMENTS).decode()}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": FILE})
    tools = [{"type": "function", "function": f | {"parameters": PARAMETERS}} for f in FUNCTIONS]
    return orjson.dumps({"model": "laguna", "stream": True, "messages": messages, "tools": tools})


def messages_request():
    messages = list(QUESTION)
    for turn in range(TURNS):
        use = {"type": "tool_use", "id": f"toolu_{turn}", "name": "tool0", "input": ARGUMENTS}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": FILE}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tools = [function | {"input_schema": PARAMETERS} for function in FUNCTIONS]
    request = {"model": "laguna", "stream": True, "max_tokens": 9}
    return orjson.dumps(request | {"messages": messages, "tools": tools})


async def added(upstream, proxy, path, body, rounds, pause):
    async def wait(to, path):
        await asyncio.sleep(pause)
        started = time.perf_counter()
        async with harness.ask(http, to, ["First"], body=body, path=path) as response:
            async for line in response.content:
                if b"First" in line:
                    waited = time.perf_counter() - started
        return waited * 1000

    async with harness.session() as http:
        direct = "/v1/chat/completions"
        return median(
            [await wait(proxy, path) - await wait(upstream, direct) for _ in range(rounds)]
        )


def run():
    delays = []
    for name, engine, path, body in (
        ("chat, sent unchanged", "llama-server", "/v1/chat/completions", chat_request()),
        ("chat, changed for vLLM", "vllm", "/v1/chat/completions", chat_request()),
        ("Messages, translated", "llama-server", "/v1/messages", messages_request()),
    ):
        with harness.server(engine) as upstream, harness.proxy(upstream, "--api", "messages") as to:
            busy = asyncio.run(added(upstream, to, path, body, 60, 0))
            rested = asyncio.run(added(upstream, to, path, body, 7, PAUSE))
        size = len(body) // 1000
        print(f"{name:24} {size} KB  {busy:.1f} ms back to back, {rested:.1f} ms after a pause")
        delays += [busy, rested]
    return max(delays) < 5
