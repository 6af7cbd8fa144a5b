"""The one rewriting flow: plan a chat request, send it, and read the reply for the client's API."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
from aiohttp import web

from proxy.apis.chat.choice import Style
from proxy.apis.chat.reply import ChatReply
from proxy.apis.chat.request import is_legacy
from proxy.apis.choice import REASONING_KEYS
from proxy.apis.errors import ApiError, bad_field, broke_off, from_upstream
from proxy.apis.translated import Api, TranslatedReply
from proxy.jsonio import Json, dumps, loads, without
from proxy.server import headers, relay
from proxy.server.exchange import Exchange, Observer
from proxy.server.stream import Stream
from proxy.settings import Settings
from proxy.upstream.client import BROKEN_BODY, Client, Unreachable
from proxy.upstream.planner import Plan, Planner

MAX_REQUEST = 128 * 2**20
MAX_WHOLE_REPLY = 512 * 2**20
_STATUS_PATIENCE = 4  # keep-alive intervals
_SSE = "text/event-stream"
_SSE_HEADERS = {"Content-Type": _SSE, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Flow:
    def __init__(
        self, settings: Settings, client: Client, planner: Planner, observers: list[Observer]
    ) -> None:
        self._settings = settings
        self._client = client
        self._planner = planner
        self._observers = observers

    async def chat(self, request: web.Request) -> web.StreamResponse:
        raw, body = await _read_request(request)
        if body is None:
            return await relay.forward(self._client, request, raw)
        exchange = Exchange("chat", self._observers)
        async with self._sent(request, relay.target(request), body, raw, exchange) as (
            plan,
            upstream,
        ):
            if upstream.status != 200:
                decoded = "Content-Encoding" in upstream.headers
                return await relay.copy(request, upstream, headers.mirror(upstream, decoded))
            choose = partial(self._planner.recipe, plan)
            reply = ChatReply(choose, exchange.new_reader, self._style(body, plan))
            reply.is_expected = plan.pick.row is not None and plan.backend.engine != "unknown"
            if upstream.content_type != _SSE:
                given = await _read_reply(upstream)
                data = reply.whole(given)
                changed = data is not given or "Content-Encoding" in upstream.headers
                return await relay.send_whole(request, upstream, data, changed)
            response = headers.mirror(upstream, new_body=True)
            await response.prepare(request)
            stream = Stream(request, response, reply, self._settings)
            with stream.watched():
                error = await stream.pump(upstream)
                await stream.write(reply.close(error))
            if error and reply.untouched:
                relay.cut_off(request)
            if reply.failed:
                exchange.upstream_error = "stream"
            return response

    async def translated(self, request: web.Request, api: Api, path: str) -> web.StreamResponse:
        """`path` is the upstream's chat path."""
        raw, body = await _read_request(request)
        if not await self._is_ours(request, body):
            return await relay.forward(self._client, request, raw)
        chat, writer = api.translate(body)
        if api.name == "messages" and "max_tokens" not in chat:
            raise bad_field("max_tokens", "is required")
        reply = TranslatedReply(writer)
        response = web.StreamResponse(headers=_SSE_HEADERS) if chat.get("stream") else None
        stream = Stream(request, response, reply, self._settings)
        # An agent compacts only on a real 400, so the status is worth waiting for.
        with stream.watched(patience=_STATUS_PATIENCE * self._settings.keep_alive):
            try:
                await self._answer(request, api, path, chat, reply, stream)
            except ApiError as error:
                await stream.write(reply.fail(error))
        if response is not None and response.prepared:
            return response
        if reply.error:
            raise reply.error
        return web.Response(body=dumps(writer.whole()), content_type="application/json")

    async def count_tokens(self, request: web.Request, api: Api) -> web.StreamResponse:
        raw, body = await _read_request(request)
        if await self._is_ours(request, body):
            chat, _ = api.translate(body)
            plan = await self._planner.plan(chat, headers.credentials(request), translated=True)
            if plan.backend.engine != "unknown":
                return web.json_response(
                    {"input_tokens": await plan.probes.count_tokens(plan.sent)}
                )
        return await relay.forward(self._client, request, raw)

    async def _is_ours(self, request: web.Request, body: Json | None) -> bool:
        backend = await self._planner.backend(body or {}, headers.credentials(request))
        return self._planner.passes_filter(backend)

    async def _answer(
        self,
        request: web.Request,
        api: Api,
        path: str,
        chat: Json,
        reply: TranslatedReply,
        stream: Stream,
    ) -> None:
        exchange = Exchange(api.name, self._observers)
        async with self._sent(request, path, chat, None, exchange) as (plan, upstream):
            if upstream.status == 200:
                recipe = self._planner.recipe(plan, "")
                assert recipe
                reply.read_with(exchange.new_reader(recipe))
                error = None
                if upstream.content_type == _SSE:
                    error = await stream.pump(upstream)
                else:
                    await stream.write(reply.feed_whole(await _read_reply(upstream)))
                await stream.write(reply.close(error))
                exchange.upstream_error = "stream" if reply.error else None
                return
            refusal = from_upstream(upstream.status, await _read_reply(upstream))
        is_too_long = refusal.is_overflow or "max_model_len" in refusal.message
        if not (is_too_long and plan.backend.engine == "vllm" and "max_tokens" in chat):
            raise refusal
        # vLLM counts the output limit against the context. Without one, it uses what is left.
        await self._answer(request, api, path, without(chat, "max_tokens"), reply, stream)

    @contextlib.asynccontextmanager
    async def _sent(
        self, request: web.Request, target: str, chat: Json, raw: bytes | None, exchange: Exchange
    ) -> AsyncIterator[tuple[Plan, aiohttp.ClientResponse]]:
        """`raw` is the client's own bytes for `chat`; None if `chat` is a translation."""
        credentials, sent = headers.credentials(request), headers.for_readable_reply(request)
        if raw is None:
            sent.update({**credentials, "Content-Type": "application/json", "Accept": _SSE})
        plans: list[Plan] = []

        async def attempt() -> aiohttp.ClientResponse:
            # Planned anew each time, as an upstream that was down could answer no probe.
            plan = await self._planner.plan(chat, credentials, translated=raw is None)
            plans.append(plan)
            data = raw if raw is not None and plan.sent == chat else dumps(plan.sent)
            return await self._client.send("POST", target, sent, data, decompress=True)

        try:
            with contextlib.closing(await self._client.retrying(attempt, True)) as upstream:
                exchange.upstream_error = "status" if upstream.status >= 400 else None
                yield plans[-1], upstream
        except ApiError as error:
            if error.status == 502:
                exchange.upstream_error = (
                    "unreachable" if isinstance(error, Unreachable) else "stream"
                )
            raise
        finally:
            for reader in exchange.readers:
                self._planner.learn(plans[-1], reader)
            exchange.end()

    def _style(self, body: Json, plan: Plan) -> Style:
        field = self._settings.reasoning_field
        keys = REASONING_KEYS if field == "both" else (field,)
        return Style(
            reasoning_keys=() if body.get("include_reasoning") is False else keys,
            legacy=is_legacy(body),
            wants_logprobs=bool(body.get("logprobs") or body.get("n_probs")),
            hides_prompt=plan.sent.get("return_prompt_text") != body.get("return_prompt_text"),
        )


async def _read_request(request: web.Request) -> tuple[bytes, Json | None]:
    """The body, and the JSON object that it holds, if it holds one."""
    raw = None
    if (request.content_length or 0) <= MAX_REQUEST:
        raw = await _read(request.content, MAX_REQUEST)
    if raw is None:
        message = f"the request is over the limit of {MAX_REQUEST >> 20} MiB"
        raise ApiError(413, message, "request_too_large")
    try:
        body = loads(raw)
    except ValueError:
        body = None
    return raw, body if isinstance(body, dict) else None


async def _read_reply(upstream: aiohttp.ClientResponse) -> bytes:
    try:
        body = await _read(upstream.content, MAX_WHOLE_REPLY)
    except BROKEN_BODY:
        raise broke_off("the connection closed") from None
    if body is None:
        raise broke_off(f"it is over the limit of {MAX_WHOLE_REPLY >> 20} MiB")
    return body


async def _read(content: aiohttp.StreamReader, limit: int) -> bytes | None:
    pieces = []
    while data := await content.readany():
        pieces.append(data)
        limit -= len(data)
        if limit < 0:
            return None
    return b"".join(pieces)
