"""The two servers beside the proxy: python -m benchmarks.servers PORT (ENGINE | relay URL)."""

import asyncio
import sys

import aiohttp
import orjson
from aiohttp import web

ENVELOPE = {
    "created": 1798199273,
    "id": "chatcmpl-3kTq9ZxVb7LmW2aYcR5nHd8PjF4sGe6U",
    "model": "laguna",
    "system_fingerprint": "b9222-3c585b3",
    "object": "chat.completion.chunk",
}


def event(delta: dict[str, str], finish: str | None = None) -> bytes:
    choice = {"finish_reason": finish, "index": 0, "delta": delta}
    return b"data: " + orjson.dumps({"choices": [choice], **ENVELOPE}) + b"\n\n"


def replaying(engine: str) -> web.Application:
    """Says the pieces that the X-Script header lists, `gap` seconds apart."""

    async def chat(request: web.Request) -> web.StreamResponse:
        await request.read()
        script = orjson.loads(request.headers["X-Script"])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(event({"role": "assistant"}))
        for piece in script["pieces"]:
            if script["gap"]:
                await asyncio.sleep(script["gap"])
            await response.write(event({"content": piece}))
        await response.write_eof(event({}, "stop") + b"data: [DONE]\n\n")
        return response

    async def probe(request: web.Request) -> web.Response:
        answers = {
            "/v1/models": {"data": [{"id": "laguna", "owned_by": engine}]},
            "/props": {"chat_template": "", "model_alias": "laguna"} if engine != "vllm" else {},
        }
        rendered = {"prompt": "<think>", "tokens": [1]}
        return web.json_response(answers.get(request.path, rendered))

    app = web.Application(client_max_size=0)
    app.router.add_post("/v1/chat/completions", chat)
    app.router.add_route("*", "/{path:.*}", probe)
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
    web.run_app(application, host="127.0.0.1", port=int(port), access_log=None, backlog=2048)
