"""Reading a request whose body has to be held whole, up to its limits."""

import gzip
import io
import zlib

from aiohttp import web

from proxy import workers
from proxy.engines.client import read_at_most
from proxy.jsonio import MAX_VALUES, Json, has_too_many_values, loads
from proxy.wire.errors import ApiError

MAX_REQUEST = 128 * 2**20
_TOO_LARGE = "request_too_large"


async def read_request(request: web.Request) -> bytes:
    """The body as it was sent, perhaps compressed."""
    sent = None
    if (request.content_length or 0) <= MAX_REQUEST:
        sent = await read_at_most(request.content, MAX_REQUEST)
    return _within_limit(sent)


async def decompressed(request: web.Request, sent: bytes) -> bytes:
    coding = request.headers.get("Content-Encoding", "").strip().lower()
    if coding in ("", "identity"):
        return sent
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise ApiError(415, "the request's Content-Encoding must be gzip, deflate or none")
    try:
        return _within_limit(await workers.call(True, _inflate, sent, coding))
    except (OSError, EOFError, zlib.error):
        raise ApiError(400, f"the request's body is not valid {coding} data") from None


def decode(raw: bytes) -> Json | None:
    """None unless the body is a JSON object."""
    if has_too_many_values(raw):
        raise ApiError(413, f"the request has over {MAX_VALUES:,} JSON values", _TOO_LARGE)
    try:
        body = loads(raw)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def too_deep() -> ApiError:
    """For a RecursionError, which any step that walks through the request may raise."""
    return ApiError(400, "the request's JSON is nested too deeply")


def _inflate(sent: bytes, coding: str) -> bytes | None:
    """Stops just past the limit, so that a small body cannot unfold into gigabytes."""
    if coding == "deflate":
        raw = zlib.decompressobj().decompress(sent, MAX_REQUEST + 1)
    else:
        raw = gzip.GzipFile(fileobj=io.BytesIO(sent)).read(MAX_REQUEST + 1)
    return raw if len(raw) <= MAX_REQUEST else None


def _within_limit(body: bytes | None) -> bytes:
    if body is None:
        raise ApiError(413, f"the request is over the limit of {MAX_REQUEST >> 20} MiB", _TOO_LARGE)
    return body
