"""The two servers beside the proxy: python -m benchmarks.servers PORT (ENGINE | relay URL).

Both run on uvloop, as the proxy does.
"""

import asyncio
import sys
import time
from functools import cache

import aiohttp
import orjson
import uvloop
from aiohttp import web

from benchmarks import heavy

ENVELOPE = {
    "created": 1798199273,
    "id": "chatcmpl-3kTq9ZxVb7LmW2aYcR5nHd8PjF4sGe6U",
    "model": "laguna",
    "system_fingerprint": "b9222-3c585b3",
    "object": "chat.completion.chunk",
}
_HEAVY_PIECE = 2**12


def event(delta: dict[str, str], finish: str | None = None, index: int = 0) -> bytes:
    choice = {"finish_reason": finish, "index": index, "delta": delta}
    return b"data: " + orjson.dumps({"choices": [choice], **ENVELOPE}) + b"\n\n"


def completion_event(delta: dict[str, str], finish: str | None = None, index: int = 0) -> bytes:
    """The same, as llama-server's /completion says it."""
    result = {"index": index, "content": delta.get("content", ""), "tokens": [279]}
    result |= {"stop": bool(finish), "id_slot": -1, "tokens_predicted": 7, "tokens_evaluated": 99}
    return b"data: " + orjson.dumps(result | ({"stop_type": "eos"} if finish else {})) + b"\n\n"


@cache
def heavy_events(name: str) -> list[bytes]:
    text = heavy.INPUTS[name]().reply
    steps = range(0, len(text), _HEAVY_PIECE)
    return [event({"content": text[at : at + _HEAVY_PIECE]}) for at in steps]


def replaying(engine: str) -> web.Application:
    """Says the pieces that the X-Script header lists, `gap` seconds apart, or a heavy reply.

    The engine is "vllm", "llama-server" with --skip-chat-parsing, or "parsing" without it.
    """
    generations = [0]

    async def generate(request: web.Request) -> web.StreamResponse:
        generations[0] += 1
        is_whole = b'"stream":false' in await request.read()
        script = orjson.loads(request.headers["X-Script"])
        started = time.monotonic()
        if is_whole and request.path == "/completion":
            await asyncio.sleep(script["gap"] * len(script["pieces"]))
            last = completion_event({"content": "".join(script["pieces"])}, "stop")
            return web.Response(body=last.removeprefix(b"data: "), content_type="application/json")
        encode = completion_event if request.path == "/completion" else event
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(encode({"role": "assistant"}))
        for each in heavy_events(script["heavy"]) if "heavy" in script else ():
            await response.write(each)
            await asyncio.sleep(0)
        choices = script.get("choices", 1)
        for number, piece in enumerate(script["pieces"]):
            if script["gap"]:
                await asyncio.sleep(started + script["gap"] * (number + 1) - time.monotonic())
            await response.write(encode({"content": piece}, None, number % choices))
        ends = [encode({}, "stop", index) for index in range(choices)]
        await response.write_eof(b"".join(ends) + b"data: [DONE]\n\n" * (encode is event))
        return response

    async def probe(request: web.Request) -> web.Response:
        is_continued = b"continue_final_message" in (body := await request.read())
        if engine == "parsing" and is_continued:
            return web.json_response({"prompt": body.decode()})
        answers = {
            "/generations": generations[0],
            "/v1/models": {"data": [{"id": "laguna", "owned_by": engine}]},
            "/props": {"chat_template": "", "model_alias": "laguna"} if engine != "vllm" else {},
            "/tokenize": {"tokens": [{"id": 1, "piece": "<think>"}]},
            "/completion": {"generation_settings/backend_sampling": True},
        }
        return web.json_response(answers.get(request.path, {"prompt": "<think>"}))

    async def handle(request: web.Request) -> web.StreamResponse:
        return await (generate if "X-Script" in request.headers else probe)(request)

    app = web.Application(client_max_size=0)
    app.router.add_route("*", "/{path:.*}", handle)
    return app


def bare_relay(upstream: str) -> web.Application:
    """The baseline: copies bytes with aiohttp's defaults, and parses nothing."""
    sessions = []

    async def relay(request: web.Request) -> web.StreamResponse:
        if not sessions:
            sessions.append(
                aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))
            )
        headers = {"X-Script": request.headers["X-Script"]}
        async with sessions[0].post(
            request.path, data=await request.read(), headers=headers
        ) as got:
            response = web.StreamResponse(headers={"Content-Type": got.content_type})
            await response.prepare(request)
            async for data in got.content.iter_any():
                await response.write(data)
            return response

    app = web.Application(client_max_size=0)
    app.router.add_post("/{path:.*}", relay)
    return app


if __name__ == "__main__":
    port, kind, *rest = sys.argv[1:]
    application = bare_relay(*rest) if kind == "relay" else replaying(kind)
    options = {
        "access_log": None,
        "max_field_size": 2**16,
        "backlog": 4096,
        "loop": uvloop.new_event_loop(),
    }
    web.run_app(application, host="127.0.0.1", port=int(port), **options)
