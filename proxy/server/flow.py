"""The one rewriting flow: a client's request becomes a run, and the run's events go to the client.

Chat, Messages and Responses differ only at the two ends. A chat request goes on as it is, and its
reply keeps the engine's status, headers and envelope. The other two are translated both ways.
"""

from typing import NamedTuple

from aiohttp import web

from proxy import workers
from proxy.apis.chat.choice import Style
from proxy.apis.chat.custom_tools import custom_names, from_custom
from proxy.apis.chat.writer import ChatWriter
from proxy.apis.translated import Api, TranslatedWriter
from proxy.apis.writer import Writer
from proxy.engines.discovery import named_engine
from proxy.engines.link import Origin
from proxy.engines.model_info import ModelInfo
from proxy.engines.model_queue import Ticket
from proxy.generation.attempts import Attempts
from proxy.generation.planner import Planner
from proxy.generation.run import Run
from proxy.jsonio import Json
from proxy.server import bodies, headers, relay
from proxy.server.exchange import Exchange, Observer
from proxy.server.stream import Stream
from proxy.wire.errors import ApiError, bad_field


class _Received(NamedTuple):
    sent: bytes  # as the client sent it, perhaps compressed
    raw: bytes
    body: Json | None  # None if it is no JSON object
    info: ModelInfo  # of the model that it asks for
    ticket: Ticket

    @property
    def is_large(self) -> bool:
        return len(self.raw) > workers.LARGE_REQUEST or self.raw.count(b"{") > workers.MANY_VALUES


class Flow:
    def __init__(self, planner: Planner, observers: list[Observer]) -> None:
        self._planner = planner
        self._settings = planner.settings
        self._observers = observers
        self._streams: set[Stream] = set()

    def interrupt(self, error: ApiError) -> None:
        """Ends every reply that is under way."""
        for stream in self._streams:
            stream.interrupt(error)

    async def answer(
        self, request: web.Request, api: Api | None = None, path: str = ""
    ) -> web.StreamResponse:
        """With no `api`, it is a chat request. With one, `path` is the engine's chat path."""
        with Exchange(api.name if api else "chat", self._observers) as exchange, Ticket() as ticket:
            received = await self._receive(request, ticket)
            exchange.name_model(received.body)
            exchange.size = len(received.raw)
            if reason := self._reason_to_forward(received, api):
                return await self._forward(request, received, exchange, reason)
            if api:
                chat, origin, writer = await _translated(request, received, api, path)
                if api.needs_limit and "max_tokens" not in chat:
                    raise bad_field("max_tokens", "is required")
            else:
                chat, origin, writer = self._chat(request, received)
            origin.prompt_progress = exchange.prompt_progress
            run = exchange.run = Run(Attempts(self._planner, chat, received.info, origin))
            del received  # a reply may take minutes, and a request may be megabytes
            stream, error = Stream(request, exchange, run, writer, self._settings), None
            self._streams.add(stream)
            try:
                async with stream:
                    async for events in run:
                        if self._observers:
                            exchange.record(events)
                        await stream.send(events)
            except ApiError as failure:
                error = failure
            finally:
                self._streams.discard(stream)
                run.close()
            events = await run.end(error)
            exchange.record(events)
            return await stream.end(events)

    async def count_tokens(self, request: web.Request, api: Api) -> web.StreamResponse:
        with Ticket() as ticket:
            received = await self._receive(request, ticket)
            if not self._reason_to_forward(received, api):
                chat, origin, _ = await _translated(request, received, api, "")
                count = await self._planner.count_tokens(chat, received.info, origin)
                if count is not None:
                    return web.json_response({"input_tokens": count})
            if not named_engine(self._settings).has_chat_api:
                raise ApiError(404, "this engine cannot count tokens")
            return await relay.forward(self._planner.client, request, received.sent)

    async def _receive(self, request: web.Request, ticket: Ticket) -> _Received:
        sent = await bodies.read_request(request)
        raw = await bodies.decompressed(request, sent)
        body = await workers.call(len(raw) > workers.LARGE_REQUEST, bodies.decode, raw)
        if body is None:
            return _Received(sent, raw, None, ModelInfo(), ticket)
        info = await self._planner.describe(body, headers.credentials(request), ticket=ticket)
        return _Received(sent, raw, body, info, ticket)

    def _reason_to_forward(self, received: _Received, api: Api | None) -> str:
        if api and not self._planner.profiler.passes_filter(received.info):
            return "the model fails the filter"
        return "the request is not JSON" if received.body is None and not api else ""

    async def _forward(
        self, request: web.Request, received: _Received, exchange: Exchange, reason: str
    ) -> web.StreamResponse:
        if not named_engine(self._settings).has_chat_api:
            raise ApiError(400, reason)
        exchange.forwarded_because = reason
        received.ticket.request_is_sent()
        return await relay.forward(self._planner.client, request, received.sent, exchange)

    def _chat(self, request: web.Request, received: _Received) -> tuple[Json, Origin, Writer]:
        body = received.body or {}
        chat = from_custom(body) if self._planner.may_adapt(received.info) else body
        origin = Origin(
            headers.credentials(request),
            headers.for_readable_reply(request),
            relay.target(request),
            has_custom_tools=chat is not body,
            wants_stream=bool(body.get("stream")),
            has_tools=bool(body.get("tools") or body.get("functions")),
            body=body,
            raw=received.raw,
            ticket=received.ticket,
        )
        custom_tools = custom_names(body) if origin.has_custom_tools else ()
        style = Style.of(body, self._settings.reasoning_field, custom_tools)
        return chat, origin, ChatWriter(style, origin.wants_stream)


async def _translated(
    request: web.Request, received: _Received, api: Api, path: str
) -> tuple[Json, Origin, Writer]:
    chat, composer = await workers.call(received.is_large, api.translate, received.body)
    credentials, sent = headers.credentials(request), headers.for_readable_reply(request)
    sent.update({**credentials, "Content-Type": "application/json", "Accept": "text/event-stream"})
    origin = Origin(
        credentials,
        sent,
        path,
        is_translated=True,
        id_prefix=composer.call_prefix,
        wants_stream=bool(chat.get("stream")),
        has_tools=bool(chat.get("tools")),
        body=chat,
        ticket=received.ticket,
    )
    return chat, origin, TranslatedWriter(composer, origin.wants_stream)
