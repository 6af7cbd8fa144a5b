"""Forwarding, untouched: bytes both ways, and WebSocket messages."""

import asyncio
import contextlib

import aiohttp
from aiohttp import WSMsgType, web

from proxy.engines.client import BROKEN_BODY, Client, head_of, unread
from proxy.engines.deltas import Head
from proxy.server import headers
from proxy.server.exchange import Exchange
from proxy.wire.errors import broke_off

_Socket = aiohttp.ClientWebSocketResponse | web.WebSocketResponse
_HANDSHAKE = tuple(f"sec-websocket-{name}" for name in ("key", "version", "extensions", "protocol"))


def target(request: web.Request) -> str:
    """The path and query as the client wrote them. The host of an absolute URL is ignored."""
    raw = request.raw_path
    return raw if raw.startswith("/") else request.rel_url.raw_path_qs


async def forward(
    client: Client,
    request: web.Request,
    body: bytes | None = None,
    exchange: Exchange | None = None,
) -> web.StreamResponse:
    """`body` is the request's, if it has been read already. `exchange` is told of the reply."""
    data = body if body is not None else request.content if request.body_exists else None
    sent = headers.for_engine(request)
    reply = await client.retrying(
        lambda: client.send(request.method, target(request), sent, data, decompress=False),
        while_loading=False,
    )
    with contextlib.closing(reply):
        return await copy(request, reply, exchange)


async def copy(
    request: web.Request, reply: aiohttp.ClientResponse, exchange: Exchange | None
) -> web.StreamResponse:
    response = headers.mirror(head_of(reply))

    async def write(data: bytes) -> None:
        if exchange:
            exchange.wrote(response, data)
        await response.write(data)

    await response.prepare(request)
    if exchange:
        exchange.wrote(response, b"")  # an error's body may be empty
    while True:
        try:
            data = await reply.content.readany()
        except BROKEN_BODY:
            await write(unread(reply))
            if exchange:
                exchange.error = broke_off("the connection closed")
            cut_off(request)
            return response
        if not data:
            return response
        await write(data)


async def send_whole(
    request: web.Request, head: Head, body: bytes, exchange: Exchange | None = None
) -> web.StreamResponse:
    """The engine's status and headers, with a body that has been read and may have changed."""
    response = headers.mirror(head)
    response.content_length = len(body)
    await response.prepare(request)
    if exchange:
        exchange.wrote(response, body)
    await response.write_eof(body)
    return response


def cut_off(request: web.Request) -> None:
    """A body that broke off must not reach the client looking whole."""
    if request.transport:
        request.transport.close()


async def tunnel(client: Client, request: web.Request) -> web.StreamResponse:
    offered = request.headers.get("Sec-WebSocket-Protocol", "").replace(",", " ").split()
    sent = headers.for_engine(request, *_HANDSHAKE)
    reply = await client.open_websocket(target(request), sent, offered)
    if reply is None:  # aiohttp keeps no body of a refusal, so ask for it plainly
        return await forward(client, request)
    agreed = [reply.protocol] if reply.protocol else []
    downstream = web.WebSocketResponse(protocols=agreed, autoping=False, max_msg_size=0)
    async with reply:
        await downstream.prepare(request)
        await asyncio.gather(_pump(downstream, reply), _pump(reply, downstream))
    return downstream


async def _pump(source: _Socket, sink: _Socket) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(bytes(message.data), message.type)
            elif message.type is WSMsgType.CLOSE:
                code = message.data or aiohttp.WSCloseCode.OK
                await sink.close(code=code, message=(message.extra or "").encode())
                return
            else:
                break
    await sink.close(code=aiohttp.WSCloseCode.GOING_AWAY)
