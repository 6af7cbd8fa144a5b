"""Reading a body that has to be held whole, up to its limit."""

import aiohttp
from aiohttp import web

from proxy.engines.client import BROKEN_BODY
from proxy.wire.errors import ApiError, broke_off

MAX_REQUEST = 128 * 2**20
MAX_WHOLE_REPLY = 512 * 2**20


async def read_request(request: web.Request) -> bytes:
    raw = None
    if (request.content_length or 0) <= MAX_REQUEST:
        raw = await _read(request.content, MAX_REQUEST)
    if raw is None:
        message = f"the request is over the limit of {MAX_REQUEST >> 20} MiB"
        raise ApiError(413, message, "request_too_large")
    return raw


async def read_reply(upstream: aiohttp.ClientResponse) -> bytes:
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
