"""The one rewriting flow: a client's request becomes a run, and the run's reply goes to the client.

Chat, Messages and Responses differ only at the two ends. A chat request goes on as it is, and its
reply keeps the engine's status, headers and envelope. The other two are translated both ways.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from proxy import workers
from proxy.apis.chat.choice import Style
from proxy.apis.chat.custom_tools import custom_names, from_custom
from proxy.apis.chat.reply import ChatReply
from proxy.apis.rewriter import Reply, Rewriter
from proxy.apis.translated import Api, TranslatedReply, Writer
from proxy.engines.client import Refusal
from proxy.engines.deltas import REASONING_KEYS
from proxy.engines.discovery import named_engine
from proxy.engines.generation import Generation
from proxy.engines.link import Origin
from proxy.engines.model_info import ModelInfo
from proxy.engines.turns import Ticket
from proxy.generation.planner import Planner
from proxy.generation.run import Run
from proxy.jsonio import Json, dumps
from proxy.server import bodies, headers, relay
from proxy.server.exchange import Exchange, Observer
from proxy.server.stream import Stream
from proxy.wire.chat_request import is_legacy
from proxy.wire.errors import ApiError, bad_field, broke_off

_SLOW_TO_DECODE = 2**16  # bytes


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

    async def chat(self, request: web.Request) -> web.StreamResponse:
        with Exchange("chat", self._observers) as exchange, Ticket() as ticket:
            received = await self._receive(request, ticket, exchange)
            if received.body is None:
                return await self._forward(request, received, exchange, "the request is not JSON")
            run, reply = self._begin_chat(request, received.body, received)
            stream = Stream(request, reply, self._settings, bool(received.body.get("stream")))
            del received  # a reply may take minutes, and a request may be megabytes
            return await self._answer_chat(request, exchange, exchange.follow(run), reply, stream)

    async def translated(self, request: web.Request, api: Api, path: str) -> web.StreamResponse:
        """`path` is the engine's chat path."""
        with Exchange(api.name, self._observers) as exchange, Ticket() as ticket:
            received = await self._receive(request, ticket, exchange)
            if not self._planner.profiler.passes_filter(received.info):
                return await self._forward(
                    request, received, exchange, "the model fails the filter"
                )
            chat, writer = await workers.call(received.is_large, api.translate, received.body)
            if api.needs_limit and "max_tokens" not in chat:
                raise bad_field("max_tokens", "is required")
            origin = _translated_origin(request, path, chat, ticket)
            run = Run(self._planner, chat, received.info, origin)
            reply = TranslatedReply(writer, is_streamed=bool(chat.get("stream")))
            stream = Stream(request, reply, self._settings, bool(chat.get("stream")))
            del received, chat  # a reply may take minutes, and a request may be megabytes
            return await self._answer(exchange, exchange.follow(run), reply, writer, stream)

    async def count_tokens(self, request: web.Request, api: Api) -> web.StreamResponse:
        with Ticket() as ticket:
            received = await self._receive(request, ticket)
            if self._planner.profiler.passes_filter(received.info):
                chat, _ = await workers.call(received.is_large, api.translate, received.body)
                origin = _translated_origin(request, "", chat, ticket)
                count = await self._planner.count_tokens(chat, received.info, origin)
                if count is not None:
                    return web.json_response({"input_tokens": count})
            if not named_engine(self._settings).has_chat_api:
                raise ApiError(404, "this engine cannot count tokens")
            return await relay.forward(self._planner.client, request, received.sent)

    async def _receive(
        self, request: web.Request, ticket: Ticket, exchange: Exchange | None = None
    ) -> _Received:
        sent = await bodies.read_request(request)
        raw = await bodies.decompressed(request, sent)
        credentials = headers.credentials(request)
        # The engine can say what it is while we decode.
        ahead = await self._planner.look_ahead(credentials) if len(raw) > _SLOW_TO_DECODE else None
        body = await workers.call(len(raw) > workers.LARGE_REQUEST, bodies.decode, raw)
        if body is None:
            return _Received(sent, raw, None, ModelInfo(), ticket)
        if exchange and isinstance(body.get("model"), str):
            exchange.model = body["model"][:200]
        info = await self._planner.describe(body, credentials, ahead, ticket=ticket)
        return _Received(sent, raw, body, info, ticket)

    async def _forward(
        self, request: web.Request, received: _Received, exchange: Exchange, reason: str
    ) -> web.StreamResponse:
        if not named_engine(self._settings).has_chat_api:
            raise ApiError(400, reason)
        exchange.forwarded_because = reason
        received.ticket.request_is_sent()
        return await relay.forward(self._planner.client, request, received.sent, exchange)

    def _begin_chat(
        self, request: web.Request, body: Json, received: _Received
    ) -> tuple[Run, ChatReply]:
        has_functions = from_custom(body) if self._planner.may_adapt(received.info) else body
        origin = Origin(
            headers.credentials(request),
            headers.for_readable_reply(request),
            relay.target(request),
            has_custom_tools=has_functions is not body,
            wants_stream=bool(body.get("stream")),
            has_tools=bool(body.get("tools") or body.get("functions")),
            body=body,
            raw=received.raw,
            ticket=received.ticket,
        )
        field = self._settings.reasoning_field
        keys = REASONING_KEYS if field == "both" else (field,)
        style = Style(
            reasoning_keys=() if body.get("include_reasoning") is False else keys,
            legacy=is_legacy(body),
            wants_logprobs=bool(body.get("logprobs") or body.get("n_probs")),
            custom_tools=custom_names(body) if origin.has_custom_tools else (),
        )
        run = Run(self._planner, has_functions, received.info, origin)
        return run, ChatReply(run.new_reader, style, lambda: run.will_parse)

    async def _answer_chat(
        self, request: web.Request, exchange: Exchange, run: Run, reply: ChatReply, stream: Stream
    ) -> web.StreamResponse:
        error = None
        try:
            async with self._generating(exchange, run, reply, stream) as (generation, rewriter):
                upstream = generation.response
                if generation.is_streamed:
                    await stream.open(headers.mirror(upstream, new_body=True))
                    await stream.pump(generation, rewriter, run)
                elif stream.response is not None:
                    raise broke_off("it was not a stream")
                else:
                    given = await generation.read()
                    data = await _rewrite_whole(given, rewriter, run)
                    is_new = data is not given or "Content-Encoding" in upstream.headers
                    return await relay.send_whole(request, upstream, data, is_new, exchange)
        except ApiError as failure:
            error = exchange.error = failure
        if stream.response is None:
            assert error
            if not (isinstance(error, Refusal) and error.response):
                raise error
            return await relay.send_whole(request, error.response, error.body, True, exchange)
        await self._close(exchange, reply, stream, error)
        if error and reply.untouched:
            exchange.error = error
            relay.cut_off(request)
        return stream.response

    async def _answer(
        self, exchange: Exchange, run: Run, reply: TranslatedReply, writer: Writer, stream: Stream
    ) -> web.StreamResponse:
        error = None
        try:
            async with self._generating(exchange, run, reply, stream) as (generation, rewriter):
                reader = run.new_reader("")
                assert reader
                reply.read_with(reader)
                if generation.is_streamed:
                    await stream.pump(generation, rewriter, run)
                else:
                    given = await generation.read()
                    await stream.write(await _rewrite_whole(given, rewriter, run))
        except ApiError as failure:
            error = failure
        await self._close(exchange, reply, stream, error)
        if stream.response is not None:
            return stream.response
        if reply.error:
            raise reply.error
        whole = dumps(writer.whole())
        response = web.Response(body=whole, content_type="application/json")
        exchange.wrote(response, whole)
        return response

    @contextlib.asynccontextmanager
    async def _generating(
        self, exchange: Exchange, run: Run, reply: Reply, stream: Stream
    ) -> AsyncIterator[tuple[Generation, Rewriter]]:
        self._streams.add(stream)
        stream.tap = exchange.wrote if exchange.observers else None
        try:
            async with stream:
                with contextlib.closing(await run.start()) as generation:
                    exchange.rewriter = Rewriter(generation.decoder, reply)
                    yield generation, exchange.rewriter
        finally:
            self._streams.discard(stream)

    async def _close(
        self, exchange: Exchange, reply: Reply, stream: Stream, error: ApiError | None
    ) -> None:
        rest = exchange.rewriter.decoder.close() if exchange.rewriter else []
        is_long = sum(reader.held for reader in exchange.readers) > workers.LONG_TEXT
        output = await workers.call(is_long, reply.close, rest, error)
        exchange.error = reply.error
        await stream.write(output)


async def _rewrite_whole(given: bytes, rewriter: Rewriter, run: Run) -> bytes:
    is_long = len(given) > workers.LONG_TEXT or run.has_large_schema
    return await workers.call(is_long, rewriter.whole, given)


def _translated_origin(request: web.Request, path: str, chat: Json, ticket: Ticket) -> Origin:
    credentials, sent = headers.credentials(request), headers.for_readable_reply(request)
    sent.update({**credentials, "Content-Type": "application/json", "Accept": "text/event-stream"})
    return Origin(
        credentials,
        sent,
        path,
        is_translated=True,
        wants_stream=bool(chat.get("stream")),
        has_tools=bool(chat.get("tools")),
        ticket=ticket,
    )
