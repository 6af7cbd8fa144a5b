"""The main port: which requests are rewritten, and which are only relayed."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Awaitable
from typing import Any

from aiohttp import web

from proxy.apis.messages.request import API as MESSAGES
from proxy.apis.responses.request import API as RESPONSES
from proxy.engines.client import BROKEN_BODY, Client, head_of
from proxy.engines.discovery import named_engine
from proxy.engines.model_info import ModelInfo
from proxy.formats.table import Table
from proxy.generation import aliases
from proxy.generation.planner import Planner
from proxy.jsonio import dumps, load_object
from proxy.server import headers, relay
from proxy.server.bodies import too_deep
from proxy.server.cors import Cors
from proxy.server.exchange import Exchange, Observer
from proxy.server.flow import Flow
from proxy.settings import Settings
from proxy.warnings import warn_once
from proxy.wire.errors import ApiError, out_of_descriptors

log = logging.getLogger("chatsieve")

LAST_WORDS = 0.5  # seconds for an interrupted stream to send its error
_OTHER_APIS = re.compile(
    r"(?P<prefix>.*?)(?:/v1/(?P<messages>messages)(?P<count>/count_tokens)?|(?:/v1)?/responses)"
)


class Proxy:
    def __init__(
        self, settings: Settings, table: Table, observers: list[Observer], most_requests: float
    ) -> None:
        self._handlers: set[asyncio.Task[Any]] = set()
        self.client = Client(settings)
        self._settings = settings
        self._engine = named_engine(settings)
        planner = Planner(settings, table, self.client)
        self._flow = Flow(planner, observers)
        self._pause = planner.pause
        self._observers = observers
        self._most_requests = most_requests
        self._cors = Cors(settings.cors_origin)

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        app.on_response_prepare.extend([headers.remove_additions, self._cors.mark])
        return app

    def stop_after(self, seconds: float) -> None:
        """Replies that are not done by then end in an error. What is only relayed is cut off."""
        self._pause.close()
        loop = asyncio.get_running_loop()
        error = ApiError(503, "the proxy is shutting down", "shutting_down")
        loop.call_later(seconds, self._flow.interrupt, error)
        loop.call_later(seconds + LAST_WORDS, lambda: [task.cancel() for task in self._handlers])

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._handlers.add(task)
        other = (
            _OTHER_APIS.fullmatch(request.rel_url.raw_path) if request.method == "POST" else None
        )
        try:
            if len(self._handlers) > self._most_requests:
                api = _api_of(request, other)
                with Exchange(api, self._observers) if api else contextlib.nullcontext():
                    raise out_of_descriptors()
            is_work = request.method == "POST"
            with self._pause if is_work else contextlib.nullcontext():
                return await self._route(request, other)
        except ApiError as error:
            if error.code in ("upstream_unreachable", "upstream_broke_off", "out_of_descriptors"):
                log.warning(error.message)
            return _refusal(error, other)
        except RecursionError:
            return _refusal(too_deep(), other)
        except ConnectionError:
            return web.Response(status=499)  # the client has left
        finally:
            self._handlers.discard(task)

    def _route(
        self, request: web.Request, other: re.Match[str] | None
    ) -> Awaitable[web.StreamResponse]:
        """No coroutine itself, as each token wakes every one that its reply runs in."""
        if _is_chat(request):
            return self._flow.answer(request)
        if other:
            api = MESSAGES if other["messages"] else RESPONSES
            if api.name not in self._settings.api and self._engine.has_chat_api:
                warn_once(
                    f"/v1/{api.name} is forwarded untouched; --api {api.name} makes it parsed"
                )
                if not other["count"]:
                    return self._forward_api(request, api.name)
            elif other["count"]:
                return self._flow.count_tokens(request, api)
            else:
                return self._flow.answer(request, api, f"{other['prefix']}/v1/chat/completions")
        return self._other_path(request)

    async def _forward_api(self, request: web.Request, api: str) -> web.StreamResponse:
        with Exchange(api, self._observers) as exchange:
            exchange.forwarded_because = f"the proxy runs without --api {api}"
            return await relay.forward(self.client, request, exchange=exchange)

    async def _other_path(self, request: web.Request) -> web.StreamResponse:
        if (preflight := self._cors.preflight(request)) is not None:
            return preflight
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await relay.tunnel(self.client, request)
        is_listing = request.method == "GET" and request.path in ("/v1/models", "/models")
        if is_listing and (info := self._engine.configured(self._settings)):
            return self._configured_models(info)
        if is_listing and self._settings.aliases:
            return await self._models(request)
        return await relay.forward(self.client, request)

    def _configured_models(self, info: ModelInfo) -> web.Response:
        entry = {"object": "model", "created": 0, "owned_by": info.engine}
        listing = {"object": "list", "data": [{"id": name} | entry for name in info.models]}
        return web.json_response(aliases.listed(listing, self._settings.aliases))

    async def _models(self, request: web.Request) -> web.StreamResponse:
        sent = headers.for_readable_reply(request)
        reply = await self.client.send("GET", relay.target(request), sent, None, decompress=True)
        with contextlib.closing(reply):
            try:
                body = await reply.read()
            except BROKEN_BODY:
                raise ApiError(502, "the engine's list of models broke off") from None
        if reply.status == 200 and (listing := load_object(body)):
            body = dumps(aliases.listed(listing, self._settings.aliases))
        return await relay.send_whole(request, head_of(reply).of_new_body(), body)


def _is_chat(request: web.Request) -> bool:
    return request.method == "POST" and request.path.endswith("chat/completions")


def _api_of(request: web.Request, other: re.Match[str] | None) -> str | None:
    """None unless the request asks a model for a reply."""
    if other and not other["count"]:
        return (MESSAGES if other["messages"] else RESPONSES).name
    return "chat" if _is_chat(request) else None


def _refusal(error: ApiError, other: re.Match[str] | None) -> web.Response:
    body = error.anthropic() if other and other["messages"] else error.openai()
    response = web.Response(status=error.status, body=dumps(body), content_type="application/json")
    if error.code == "out_of_descriptors":
        response.force_close()  # which frees one
    return response
