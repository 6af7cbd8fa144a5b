"""Moving a rewritten stream from the upstream to the client, and keeping it alive in silence."""

import asyncio
import contextlib
from collections.abc import Iterator
from time import monotonic
from typing import Protocol

import aiohttp
from aiohttp import web

from proxy.engines.client import BROKEN_BODY, unread
from proxy.server import shortcut
from proxy.settings import Settings
from proxy.wire.errors import ApiError, broke_off
from proxy.wire.sse import EventTooLarge


class Rewriter(Protocol):
    def feed(self, data: bytes) -> bytes: ...
    def keep_alive(self) -> bytes: ...


class _BrokeOff(Exception):
    pass


class Stream:
    """With no response, the client wants its reply whole, and the rewriter gives no bytes."""

    def __init__(
        self,
        request: web.Request,
        response: web.StreamResponse | None,
        rewriter: Rewriter,
        settings: Settings,
    ) -> None:
        self._request = request
        self._response = response
        self._rewriter = rewriter
        self._settings = settings
        self._upstream: aiohttp.ClientResponse | None = None
        self._quiet_since = monotonic()
        self._last_read: float | None = None  # None while the prompt is being processed
        self._is_waiting = False
        self._direct: asyncio.Transport | None = None  # the client's, while the shortcut is open

    @contextlib.contextmanager
    def watched(self, patience: float = 0) -> Iterator[None]:
        """Until `pump` begins, keep-alives wait for `patience` seconds."""
        watch = asyncio.create_task(self._watch(monotonic() + patience))
        try:
            yield
        finally:
            watch.cancel()

    async def write(self, data: bytes) -> None:
        if data and self._response is not None:
            self._quiet_since = monotonic()
            if not self._response.prepared:
                await self._response.prepare(self._request)
            await self._response.write(data)

    async def pump(self, upstream: aiohttp.ClientResponse) -> ApiError | None:
        """Runs to the upstream's end, and returns the error if that was not a clean one.

        Each read waits for the write before it, so a slow client holds the upstream back.
        """
        self._upstream = upstream
        try:
            with shortcut.offering(upstream.content, self._write_at_once):
                while data := await self._read(upstream):
                    await self.write(self._rewriter.feed(data))
        except (_BrokeOff, EventTooLarge) as error:
            if isinstance(error, _BrokeOff):
                await self.write(self._rewriter.feed(unread(upstream)))
            return broke_off(str(error))
        return None

    async def _read(self, upstream: aiohttp.ClientResponse) -> bytes:
        if self._last_read is not None:
            self._last_read = monotonic()  # time spent on a slow client is no stall
        may_skip_handler = self._response is None or "Transfer-Encoding" in self._response.headers
        self._is_waiting = True
        try:
            if not (data := upstream.content.read_nowait()):
                self._direct = self._request.transport if may_skip_handler else None
                data = await upstream.content.readany()
        except BROKEN_BODY:
            raise _BrokeOff("the connection closed") from None
        finally:
            self._direct, self._is_waiting = None, False
        self._last_read = monotonic()
        return data

    def _write_at_once(self, data: bytes) -> bool:
        transport = self._direct
        if transport is None or transport.is_closing() or transport.get_write_buffer_size():
            self._direct = None  # what follows must queue behind this
            return False
        self._last_read = now = monotonic()
        if output := self._rewriter.feed(data):
            self._quiet_since = now
            transport.write(b"%x\r\n%b\r\n" % (len(output), output))
        return True

    async def _watch(self, patient_until: float) -> None:
        interval, stall = self._settings.keep_alive, self._settings.stall_timeout
        with contextlib.suppress(ConnectionError):
            while True:
                due = self._quiet_since + interval - monotonic()
                await asyncio.sleep(min(due if due > 0 else interval, stall / 4 or interval))
                now = monotonic()
                silence = now - self._last_read if self._is_waiting and self._last_read else 0
                if self._upstream and 0 < stall < silence:
                    self._upstream.content.set_exception(
                        _BrokeOff(f"it sent nothing for {stall:g} s")
                    )
                    return
                may_speak = self._response is not None and (self._upstream or now >= patient_until)
                # The timer can fire a little early.
                if may_speak and now - self._quiet_since > interval * 0.99:
                    await self.write(self._rewriter.keep_alive())
