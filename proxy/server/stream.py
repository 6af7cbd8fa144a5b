"""Sends a reply to the client, and watches over it while nothing moves.

Silence is normal: a request may wait in the engine's queue, and a call is held until it is whole.
So the client is sent keep-alives. But an engine that has begun and then says nothing for too long
has stalled, and the reply then ends in an error. So does one that outlives the proxy.
"""

import asyncio
import contextlib
from time import monotonic
from typing import Any

from aiohttp import web

from proxy import workers
from proxy.apis.writer import Writer
from proxy.engines.client import Refusal
from proxy.generation.events import RunEvent
from proxy.generation.run import Run
from proxy.server import headers, relay
from proxy.server.exchange import Exchange
from proxy.settings import Settings
from proxy.wire.errors import ApiError, broke_off

_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
# Agents shorten their history only on an HTTP 400, and an open stream has already said 200. So the
# engine's status is waited for through this many keep-alive intervals.
_INTERVALS_FOR_STATUS = 4


class Stream:
    def __init__(
        self, request: web.Request, exchange: Exchange, run: Run, writer: Writer, settings: Settings
    ) -> None:
        self._request = request
        self._exchange = exchange
        self._run = run
        self._writer = writer
        self._settings = settings
        self._response: web.StreamResponse | None = None  # once its headers are sent
        self._whole = b""  # of a reply that is not streamed
        self._began = self._last_write = self._moved = monotonic()
        self._progress = 0  # the run's, when it last moved
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._is_sending = False
        self._deadline = asyncio.timeout(None)
        self._interruption: ApiError | None = None

    async def __aenter__(self) -> None:
        """The stream is watched inside the block, which raises the error given to `interrupt`."""
        await self._deadline.__aenter__()
        self._check_later()

    async def __aexit__(self, *raised: Any) -> None:
        assert self._timer
        self._timer.cancel()
        try:
            await self._deadline.__aexit__(*raised)
        except TimeoutError as timeout:
            raise self._interruption or timeout from None

    def interrupt(self, error: ApiError) -> None:
        if self._interruption is None:
            self._interruption = error
            self._deadline.reschedule(0)

    async def send(self, events: list[RunEvent]) -> None:
        """The run waits for this, so a slow client holds the engine back."""
        writer, self._is_sending = self._writer, True
        if self._run.is_long:
            data = await workers.call(True, writer.write, events)
        else:
            data = writer.write(events)
        if not writer.is_streamed:
            self._whole += data
        elif data or (writer.head and self._response is None):
            await self._write(data)
        self._is_sending = False

    async def end(self, events: list[RunEvent]) -> web.StreamResponse:
        """Raises the reply's error, if the client can still get it as a status."""
        await self.send(events)
        request, exchange = self._request, self._exchange
        error = exchange.error = self._writer.error
        if self._response is not None:
            if error and self._run.untouched_because:
                relay.cut_off(request)
            return self._response
        if isinstance(error, Refusal) and error.head and exchange.api == "chat":
            return await relay.send_whole(request, error.head.of_new_body(), error.body, exchange)
        if error:
            raise error
        if self._writer.head:
            return await relay.send_whole(request, self._writer.head, self._whole, exchange)
        response = web.Response(body=self._whole, content_type="application/json")
        exchange.wrote(response, self._whole)
        return response

    async def _write(self, data: bytes) -> None:
        self._last_write = monotonic()
        if self._response is None:
            head = self._writer.head
            self._response = headers.mirror(head) if head else web.StreamResponse(headers=_HEADERS)
            self._exchange.status = self._response.status
            await self._response.prepare(self._request)
        if self._exchange.observers:
            self._exchange.wrote(self._response, data)
        await self._response.write(data)

    def _check_later(self) -> None:
        """A timer, as a task for each of thousands of streams would take megabytes."""
        interval, stall = self._settings.keep_alive, self._settings.stall_timeout
        due = self._last_write + interval - monotonic()
        delay = min(due if due > 0 else interval, stall / 8 or interval)
        self._timer = asyncio.get_running_loop().call_later(delay, self._check)

    def _check(self) -> None:
        interval, stall = self._settings.keep_alive, self._settings.stall_timeout
        now, run = monotonic(), self._run
        # The wait for the first token has no limit, and a slow client is no stall.
        if self._is_sending or not run.progress == self._progress > 0:
            self._progress, self._moved = run.progress, now
        elif 0 < stall <= now - self._moved:
            self.interrupt(broke_off(f"it sent nothing for {stall:g} s"))
            return
        has_waited = now - self._began >= _INTERVALS_FOR_STATUS * interval
        may_speak = self._writer.is_streamed and run.is_ours and (run.has_begun or has_waited)
        is_due = now - self._last_write > interval * 0.99  # the timer can fire early
        if may_speak and is_due:
            self._timer = asyncio.create_task(self._keep_alive())
        else:
            self._check_later()

    async def _keep_alive(self) -> None:
        with contextlib.suppress(ConnectionError):
            if not self._is_sending:  # the writer may be busy on a worker thread
                await self._write(self._writer.keep_alive())
            self._check_later()
