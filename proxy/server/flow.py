"""The one rewriting flow: plan a chat request, send it, and read the reply for the client's API."""

import contextlib
from collections.abc import AsyncIterator, Awaitable
from functools import partial
from typing import NamedTuple

import aiohttp
from aiohttp import web

from proxy.apis.chat.choice import Style
from proxy.apis.chat.reply import ChatReply
from proxy.apis.translated import Api, TranslatedReply
from proxy.engines.client import Client, Unreachable
from proxy.engines.survey import Backend
from proxy.generation import adapt
from proxy.generation.planner import Plan, Planner
from proxy.generation.reading import REASONING_KEYS
from proxy.jsonio import Json, dumps, loads
from proxy.server import headers, relay
from proxy.server.bodies import read_reply, read_request
from proxy.server.exchange import Exchange, Observer
from proxy.server.stream import Stream
from proxy.settings import Settings
from proxy.wire.chat_request import is_legacy
from proxy.wire.errors import ApiError, bad_field, from_upstream

_SLOW_TO_DECODE = 2**16  # bytes
_STATUS_PATIENCE = 4  # keep-alive intervals
_SSE = "text/event-stream"
_SSE_HEADERS = {"Content-Type": _SSE, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class _Outgoing(NamedTuple):
    """A chat request on its way upstream."""

    request: web.Request
    target: str
    chat: Json
    backend: Backend
    raw: bytes | None = None  # the client's own bytes for `chat`; None if that is a translation


class Flow:
    def __init__(
        self, settings: Settings, client: Client, planner: Planner, observers: list[Observer]
    ) -> None:
        self._settings = settings
        self._client = client
        self._planner = planner
        self._observers = observers

    async def chat(self, request: web.Request) -> web.StreamResponse:
        raw, body, ahead = await self._receive(request)
        if body is None:
            return await relay.forward(self._client, request, raw)
        exchange = Exchange("chat", self._observers)
        backend = await self._planner.backend(body, headers.credentials(request), ahead)
        outgoing = _Outgoing(request, relay.target(request), body, backend, raw)
        async with self._sent(outgoing, exchange) as (plan, upstream):
            if upstream.status != 200:
                decoded = "Content-Encoding" in upstream.headers
                return await relay.copy(request, upstream, headers.mirror(upstream, decoded))
            choose = partial(self._planner.recipe, plan)
            reply = ChatReply(choose, exchange.new_reader, self._style(body, plan))
            reply.is_expected = plan.pick.row is not None and plan.backend.engine != "unknown"
            if upstream.content_type != _SSE:
                given = await read_reply(upstream)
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
        raw, body, ahead = await self._receive(request)
        backend = await self._planner.backend(body or {}, headers.credentials(request), ahead)
        if not self._planner.passes_filter(backend):
            return await relay.forward(self._client, request, raw)
        chat, writer = api.translate(body)
        if api.needs_limit and "max_tokens" not in chat:
            raise bad_field("max_tokens", "is required")
        response = web.StreamResponse(headers=_SSE_HEADERS) if chat.get("stream") else None
        reply = TranslatedReply(writer, is_streamed=response is not None)
        stream = Stream(request, response, reply, self._settings)
        # An agent compacts only on a real 400, so the status is worth waiting for.
        with stream.watched(patience=_STATUS_PATIENCE * self._settings.keep_alive):
            try:
                await self._answer(api, _Outgoing(request, path, chat, backend), reply, stream)
            except ApiError as error:
                await stream.write(reply.fail(error))
        if response is not None and response.prepared:
            return response
        if reply.error:
            raise reply.error
        return web.Response(body=dumps(writer.whole()), content_type="application/json")

    async def count_tokens(self, request: web.Request, api: Api) -> web.StreamResponse:
        raw, body, ahead = await self._receive(request)
        credentials = headers.credentials(request)
        backend = await self._planner.backend(body or {}, credentials, ahead)
        if self._planner.passes_filter(backend):
            chat, _ = api.translate(body)
            if backend.engine != "unknown":
                plan = await self._planner.plan(chat, backend, credentials, translated=True)
                count = await plan.probes.count_tokens(plan.sent)
                return web.json_response({"input_tokens": count})
        return await relay.forward(self._client, request, raw)

    async def _receive(
        self, request: web.Request
    ) -> tuple[bytes, Json | None, Awaitable[Backend] | None]:
        """The body, the JSON object that it holds, and any look at the upstream begun meanwhile."""
        raw, ahead = await read_request(request), None
        if len(raw) > _SLOW_TO_DECODE:
            ahead = await self._planner.look_ahead(headers.credentials(request))
        return raw, _decode(raw), ahead

    async def _answer(
        self, api: Api, outgoing: _Outgoing, reply: TranslatedReply, stream: Stream
    ) -> None:
        exchange = Exchange(api.name, self._observers)
        async with self._sent(outgoing, exchange) as (plan, upstream):
            if upstream.status == 200:
                recipe = self._planner.recipe(plan, "")
                assert recipe
                reply.read_with(exchange.new_reader(recipe))
                error = None
                if upstream.content_type == _SSE:
                    error = await stream.pump(upstream)
                else:
                    await stream.write(reply.feed_whole(await read_reply(upstream)))
                await stream.write(reply.close(error))
                exchange.upstream_error = "stream" if reply.error else None
                return
            refusal = from_upstream(upstream.status, await read_reply(upstream))
        chat = adapt.after_refusal(outgoing.chat, plan.backend, refusal)
        if chat is None:
            raise refusal
        await self._answer(api, outgoing._replace(chat=chat, backend=plan.backend), reply, stream)

    @contextlib.asynccontextmanager
    async def _sent(
        self, outgoing: _Outgoing, exchange: Exchange
    ) -> AsyncIterator[tuple[Plan, aiohttp.ClientResponse]]:
        request, target, chat, surveyed, raw = outgoing
        credentials, sent = headers.credentials(request), headers.for_readable_reply(request)
        if raw is None:
            sent.update({**credentials, "Content-Type": "application/json", "Accept": _SSE})
        plans: list[Plan] = []

        async def attempt() -> aiohttp.ClientResponse:
            # Planned anew each time, as an upstream that was down could answer no probe.
            backend = await self._planner.backend(chat, credentials) if plans else surveyed
            plan = await self._planner.plan(chat, backend, credentials, translated=raw is None)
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


def _decode(raw: bytes) -> Json | None:
    try:
        body = loads(raw)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None
