"""Moving a rewritten stream from the upstream to the client, and keeping it alive in silence."""

import asyncio
import contextlib
from collections.abc import Iterator
from time import monotonic
from typing import Protocol

import aiohttp
from aiohttp import web

from proxy.apis.errors import ApiError, broke_off
from proxy.apis.sse import EventTooLarge
from proxy.settings import Settings
from proxy.upstream.client import unread


class Rewriter(Protocol):
    def feed(self, data: bytes) -> bytes: ...
    def keep_alive(self) -> bytes: ...


class Stream:
    """With no response, the client wants its reply whole, and nothing is written."""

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
        self._waiting_since: float | None = None  # for the upstream, once it has begun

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
        read, feed = upstream.content.readany, self._rewriter.feed
        try:
            while True:
                try:
                    data = await read()
                except (aiohttp.ClientError, ApiError) as error:
                    await self.write(feed(unread(upstream)))
                    return (
                        error if isinstance(error, ApiError) else broke_off("the connection closed")
                    )
                if not data:
                    return None
                self._waiting_since = None
                await self.write(feed(data))
                self._waiting_since = monotonic()
        except EventTooLarge as error:
            return broke_off(str(error))

    async def _watch(self, patient_until: float) -> None:
        interval, stall = self._settings.keep_alive, self._settings.stall_timeout
        with contextlib.suppress(ConnectionError):
            while True:
                due = self._quiet_since + interval - monotonic()
                await asyncio.sleep(min(due if due > 0 else interval, stall / 4 or interval))
                now = monotonic()
                if self._upstream and self._waiting_since and 0 < stall < now - self._waiting_since:
                    stalled = broke_off(f"it sent nothing for {stall:g} s")
                    self._upstream.content.set_exception(stalled)
                    return
                may_speak = self._response is not None and (self._upstream or now >= patient_until)
                # The timer can fire a little early.
                if may_speak and now - self._quiet_since > interval * 0.99:
                    await self.write(self._rewriter.keep_alive())
