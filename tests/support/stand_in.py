"""An upstream for what a real one cannot do on demand: faults, odd replies, recording."""

import asyncio
import json
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tests.support.models import LAGUNA

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
CALL = f"Look.</think>{LAGUNA.call}"


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


def event(value):
    return (
        b"data: " + json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode() + b"\n\n"
    )


def chunk(delta, finish=None, model="laguna", **extra):
    choice = {"finish_reason": finish, "index": 0, "delta": delta}
    envelope = {"id": "chatcmpl-1", "created": 1, "model": model, "object": "chat.completion.chunk"}
    return event({"choices": [choice], **envelope, **extra})


def spaced(event):
    """With spaces after its colons, an event matches no remembered shape."""
    return b"data: " + json.dumps(json.loads(event[5:])).encode() + b"\n\n"


def stream_of(text, finish="stop", model="laguna", size=3, usage=USAGE, **first):
    return [
        chunk({"role": "assistant", "content": None}, model=model, **first),
        *(
            chunk({"content": text[at : at + size]}, model=model)
            for at in range(0, len(text), size)
        ),
        chunk({}, finish, model),
        event({"choices": [], "model": model, "object": "chat.completion.chunk", "usage": usage}),
        b"data: [DONE]\n\n",
    ]


async def play(request, steps):
    """Bytes are sent, a number is a pause, and None drops the connection."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for step in steps:
        if step is None:
            request.transport.close()
        elif isinstance(step, bytes):
            await response.write(step)
        else:
            await asyncio.sleep(step)
    return response


async def answer(request, text, finish="stop", model=None, **extra):
    body = await request.json()
    model = model or body.get("model", "laguna")
    if body.get("stream"):
        return await play(request, stream_of(text, finish, model, **extra))
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": finish,
    }
    return web.json_response({"choices": [choice], "model": model, "usage": USAGE, **extra})


def relay_to(server, target=lambda request: request.raw_path):
    async def relay(request):
        async with (
            aiohttp.ClientSession() as http,
            http.request(
                request.method, server.url + target(request), data=await request.read()
            ) as reply,
        ):
            body = await reply.read()
        return web.Response(status=reply.status, body=body, content_type=reply.content_type)

    return relay


class StandIn:
    """`chat` answers chat completions and `other` every other path; both can be replaced."""

    def __init__(self, port=0, path=None, ssl_context=None):
        self.seen = []
        self.cancelled = 0
        self.says(CALL)
        self.other = self._not_found
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.run(self._start(port, path, ssl_context))

    @property
    def chats(self):
        return [seen for seen in self.seen if "chat/completions" in seen.target]

    def says(self, text, finish="stop", **options):
        self.chat = lambda request: answer(request, text, finish, **options)

    def plays(self, steps):
        self.chat = lambda request: play(request, steps)

    def replies(self, status, body):
        async def reply(request):
            return web.json_response(body, status=status)

        self.chat = reply

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def stop(self):
        if self._loop.is_running():
            self.run(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self, port, path, ssl_context):
        app = web.Application(client_max_size=0)
        app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=0.1,
            max_field_size=2**16,
        )
        await self._runner.setup()
        if path:
            await web.UnixSite(self._runner, path).start()
        else:
            await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=ssl_context).start()
            self.port = self._runner.addresses[0][1]
            self.url = f"http://127.0.0.1:{self.port}"

    async def _handle(self, request):
        self.seen.append(
            Seen(request.method, request.raw_path, request.headers, await request.read())
        )
        try:
            return await (self.chat if "chat/completions" in request.path else self.other)(request)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled += 1
            raise

    async def _not_found(self, request):
        return web.json_response({"detail": "Not Found"}, status=404)
