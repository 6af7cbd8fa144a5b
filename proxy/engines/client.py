"""The HTTP client. It adds nothing, follows nothing, and only ever talks to the one engine.

Two places here lean on private details of aiohttp, `_Response` and `unread`. Without them a stream
that breaks would hang, or lose its last bytes. That is why aiohttp's minor version is pinned.
"""

import asyncio
import contextlib
import errno
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from proxy.engines import connectors
from proxy.engines.deltas import Head
from proxy.engines.outbox import Outbox
from proxy.jsonio import Json, dumps, load_object
from proxy.settings import Settings
from proxy.wire.errors import (
    ApiError,
    broke_off,
    from_engine,
    out_of_descriptors,
    with_overflow_words,
)

T = TypeVar("T")

MAX_HEADER = 2**16
MAX_WHOLE_REPLY = 512 * 2**20
# What reading a reply's body raises when the engine dies or breaks its framing.
BROKEN_BODY = (aiohttp.ClientError, HttpProcessingError)
_CONNECT_TIMEOUT = 3
_REFUSALS_END_AFTER = 3.5  # so that a down engine gives its 502 within 5 s
# aiohttp closes an idle connection within twice this. Both engines close theirs after 5 s.
IDLE_TIMEOUT = 1.9
_READ_BUFFER = 2**16


class Unreachable(ApiError):
    """No request was sent, so generation cannot have begun."""


class Refusal(ApiError):
    """The engine answered with an error. A chat client gets that answer, as `body`."""

    def __init__(self, status: int, body: bytes, head: Head | None = None) -> None:
        error = from_engine(status, body)
        super().__init__(error.status, error.message, error.code)
        self.body = with_overflow_words(body) if self.is_overflow else body
        self.head = head


class Answer(NamedTuple):
    status: int
    body: Json
    # The connection, if it was left open. It closes early when the engine exits.
    connection: asyncio.BaseTransport | None


class _Response(aiohttp.ClientResponse):
    transport: asyncio.BaseTransport | None = None

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        self.transport = connection.transport
        connectors.lift_timeout(connection.transport)
        await super().start(connection)
        if not self.content.is_eof() and connection.protocol is not None:
            if closed := connection.protocol.closed:
                closed.add_done_callback(self._end_body)
            else:
                self._end_body()
        return self

    def _end_body(self, closed: asyncio.Future[None] | None = None) -> None:
        """On broken chunk framing aiohttp closes the socket, and leaves the reader waiting."""
        if closed and not closed.cancelled():
            closed.exception()  # or asyncio logs it as never retrieved
        if not (self.content.is_eof() or self.content.exception()):
            self.content.set_exception(aiohttp.ClientPayloadError("broken framing"))


async def _upgrade_or_nothing(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """ws_connect would follow a redirect, to any host."""
    response = await send(request)
    if response.status != 101:
        response.close()
        raise aiohttp.WSServerHandshakeError(response.request_info, ())
    return response


class Client:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._base = settings.upstream.rstrip("/")
        self.address = settings.upstream_socket or self._base
        self._connect_errors = connectors.connect_errors(settings)
        self._errors: tuple[type[Exception], ...] = (*BROKEN_BODY, OSError, *self._connect_errors)
        # A client's request gets a connection of its own. When a reused one is reset there is no
        # telling whether generation began, and llama-server closes after a stream unannounced.
        self._single_use = self._session(force_close=True)
        self._upgrading = self._session((_upgrade_or_nothing,), force_close=True)
        self._pooled = self._session(keepalive_timeout=IDLE_TIMEOUT)
        self.outbox = Outbox()

    async def close(self) -> None:
        for session in (self._single_use, self._upgrading, self._pooled):
            await session.close()

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: Any, decompress: bool
    ) -> aiohttp.ClientResponse:
        """`target` is a path and query, already escaped."""
        try:
            return await self._single_use.request(
                method,
                self._url(target),
                headers=self._headers(headers),
                data=body,
                allow_redirects=False,
                auto_decompress=decompress,
            )
        except self._errors as error:
            raise self._failure(error) from None

    async def open_websocket(
        self, target: str, headers: Mapping[str, str], protocols: list[str]
    ) -> aiohttp.ClientWebSocketResponse | None:
        """None if the engine declines the upgrade."""
        try:
            return await self._upgrading.ws_connect(
                self._url(target),
                headers=self._headers(headers),
                protocols=protocols,
                autoping=False,
                max_msg_size=0,
            )
        except aiohttp.WSServerHandshakeError:
            return None
        except self._errors as error:
            raise self._failure(error) from None

    async def ask(
        self, target: str, headers: Mapping[str, str], body: Json | None, seconds: float
    ) -> Answer:
        """One JSON exchange. Raises TimeoutError after `seconds`, or ApiError."""
        session = self._pooled if body is None else self._single_use
        try:
            async with (
                asyncio.timeout(seconds),
                session.request(
                    "GET" if body is None else "POST",
                    self._url(target),
                    headers=self._headers({**headers, "Content-Type": "application/json"}),
                    data=None if body is None else dumps(body),
                    allow_redirects=False,
                ) as response,
            ):
                data = await response.read()
        except self._errors as error:
            if type(error) is TimeoutError:
                raise
            raise self._failure(error) from None
        assert isinstance(response, _Response)
        is_open = response.transport and not response.transport.is_closing()
        return Answer(
            response.status, load_object(data) or {}, response.transport if is_open else None
        )

    async def retrying(self, attempt: Callable[[], Awaitable[T]], while_loading: bool) -> T:
        """Tries again only after a refused connection or, with `while_loading`, a 503."""
        deadline = time.monotonic() + _REFUSALS_END_AFTER
        for retry in range(self._settings.retries):
            pause = min(0.25 * 2 ** min(retry, 2), 1)
            began = time.monotonic()
            try:
                return await attempt()
            except Refusal as refusal:
                if not (while_loading and refusal.status == 503):
                    raise
            except Unreachable:
                # The next try may take as long: a host that is off lets each one time out.
                now = time.monotonic()
                if now + pause + (now - began) > deadline:
                    raise
            await asyncio.sleep(pause)
        return await attempt()

    def _url(self, target: str) -> URL:
        # The slash ends the engine's authority, whatever the target holds.
        return URL(f"{self._base}/{target.removeprefix('/')}", encoded=True)

    def _headers(self, given: Mapping[str, str]) -> CIMultiDict[str]:
        headers = CIMultiDict(given)
        headers.update(self._settings.upstream_headers)
        return headers

    def _failure(self, error: Exception) -> ApiError:
        # aiohttp's own messages can hold the request's URL and headers, so they are not used.
        cause = getattr(error, "os_error", error)
        if getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE):
            return out_of_descriptors()
        reason = getattr(cause, "strerror", None) or type(error).__name__
        reason = "ConnectionTimeoutError" if isinstance(cause, TimeoutError) else reason
        if isinstance(error, self._connect_errors):
            message = f"cannot reach the upstream at {self.address}: {reason}"
            return Unreachable(502, message, "upstream_unreachable")
        message = f"the engine at {self.address} gave no valid reply: {reason}"
        return ApiError(502, message, "upstream_broke_off")

    def _session(
        self, middlewares: tuple[aiohttp.ClientMiddlewareType, ...] = (), **pooling: Any
    ) -> aiohttp.ClientSession:
        connector, timeout = connectors.new(self._settings, _CONNECT_TIMEOUT, limit=0, **pooling)
        return aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(connect=timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            middlewares=middlewares,
            response_class=_Response,
            read_bufsize=_READ_BUFFER,
            max_line_size=MAX_HEADER,
            max_field_size=MAX_HEADER,
        )


def head_of(response: aiohttp.ClientResponse) -> Head:
    return Head(response.status, response.reason, response.headers)


def unread(response: aiohttp.ClientResponse) -> bytes:
    """What arrived before a stream broke. aiohttp raises ahead of it, and has no public way in."""
    return b"".join(getattr(response.content, "_buffer", ()))


@contextlib.contextmanager
def reading(response: aiohttp.ClientResponse) -> Iterator[None]:
    """If the block fails, the response is closed. A body that breaks raises ApiError."""
    try:
        yield
    except BaseException as error:
        response.close()
        if isinstance(error, BROKEN_BODY):
            raise broke_off("the connection closed") from None
        raise


async def read_reply(response: aiohttp.ClientResponse) -> bytes:
    with reading(response):
        if (body := await read_at_most(response.content, MAX_WHOLE_REPLY)) is None:
            raise broke_off(f"it is over the limit of {MAX_WHOLE_REPLY >> 20} MiB")
    return body


async def read_at_most(content: aiohttp.StreamReader, limit: int) -> bytes | None:
    """None if the body is longer."""
    pieces = []
    while data := await content.readany():
        pieces.append(data)
        limit -= len(data)
        if limit < 0:
            return None
    return b"".join(pieces)
