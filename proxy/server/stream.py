"""Moves a reply from the engine to the client, and watches over it while nothing moves.

Silence is normal: a request may wait in the engine's queue, and a call is held until it is whole.
So the client is sent keep-alives. But an engine that has begun and then says nothing for too long
has stalled, and the reply then ends in an error. So does one that outlives the proxy.
"""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic
from types import TracebackType

from aiohttp import web

from proxy import workers
from proxy.apis.rewriter import Reply, Rewriter
from proxy.engines.client import BROKEN_BODY, unread
from proxy.engines.generation import Generation
from proxy.generation.run import Run
from proxy.settings import Settings
from proxy.wire.errors import ApiError, broke_off
from proxy.wire.sse import EventTooLarge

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
        self, request: web.Request, reply: Reply, settings: Settings, is_wanted: bool
    ) -> None:
        """Unless a stream `is_wanted`, none is opened just to keep the client waiting."""
        self.response: web.StreamResponse | None = None  # once its headers are sent
        self.tap: Callable[[web.StreamResponse, bytes], None] | None = None  # told of each write
        self._request = request
        self._reply = reply
        self._settings = settings
        self._is_wanted = is_wanted
        self._rewriter: Rewriter | None = None
        self._began = self._last_write = self._moved = monotonic()
        self._progress = 0  # the rewriter's, when it last moved
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._is_reading = False  # as opposed to waiting for a slow client
        self._is_on_worker = False
        self._deadline = asyncio.timeout(None)
        self._interruption: ApiError | None = None

    async def __aenter__(self) -> None:
        """The stream is watched inside this block, which raises the error given to `interrupt`."""
        await self._deadline.__aenter__()
        self._check_later()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._timer
        self._timer.cancel()
        self._timer = None
        try:
            await self._deadline.__aexit__(kind, error, traceback)
        except TimeoutError:
            assert self._interruption
            raise self._interruption from None

    def interrupt(self, error: ApiError) -> None:
        if self._interruption is None:
            self._interruption = error
            self._deadline.reschedule(0)

    async def open(self, response: web.StreamResponse) -> None:
        """Does nothing if the stream is open already."""
        if self.response is None:
            self.response = response
            await response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        if data:
            self._last_write = monotonic()
            if self.response is None:
                await self.open(web.StreamResponse(headers=_HEADERS))
            assert self.response is not None
            if self.tap:
                self.tap(self.response, data)
            await self.response.write(data)

    async def pump(self, generation: Generation, rewriter: Rewriter, run: Run) -> None:
        """Runs to the end of the engine's stream, and raises ApiError if that is not a clean one.

        Each read waits for the write before it, so a slow client holds the engine back.
        """
        self._rewriter = rewriter
        # Each token wakes every coroutine that its task is in, and the handler's task is in ten.
        await asyncio.create_task(self._pump(generation, rewriter, run))

    async def _pump(self, generation: Generation, rewriter: Rewriter, run: Run) -> None:
        read, data, received = generation.response.content.readany, generation.head, 0
        is_all_long = run.has_large_schema
        try:
            while True:
                received += len(data)
                if (
                    is_all_long
                    or len(data) > workers.LONG_READ
                    or (received > workers.LONG_TEXT and _holds_much(rewriter, run))
                ):
                    output = await self._feed_on_worker(rewriter, data)
                else:
                    output = rewriter.feed(data)
                if output and self.response is not None and not self.tap:
                    self._last_write = monotonic()
                    await self.response.write(output)
                elif output:
                    await self.write(output)
                self._is_reading = True
                try:
                    data = await read()
                except BROKEN_BODY:
                    await self.write(rewriter.feed(unread(generation.response)))
                    raise broke_off("the connection closed") from None
                self._is_reading = False
                if not data:
                    return
        except EventTooLarge as error:
            raise broke_off(str(error)) from None

    async def _feed_on_worker(self, rewriter: Rewriter, data: bytes) -> bytes:
        self._is_on_worker = True
        try:
            return await workers.call(True, rewriter.feed, data)
        finally:
            self._is_on_worker = False

    def _check_later(self) -> None:
        """A timer, as a task for each of thousands of streams would take megabytes."""
        interval, stall = self._settings.keep_alive, self._settings.stall_timeout
        due = self._last_write + interval - monotonic()
        delay = min(due if due > 0 else interval, stall / 8 or interval)
        self._timer = asyncio.get_running_loop().call_later(delay, self._check)

    def _check(self) -> None:
        interval, stall = self._settings.keep_alive, self._settings.stall_timeout
        now, rewriter = monotonic(), self._rewriter
        # The wait for the first token has no limit, and a slow client is no stall.
        if not (rewriter and rewriter.progress == self._progress > 0 and self._is_reading):
            self._progress, self._moved = rewriter.progress if rewriter else 0, now
        elif 0 < stall <= now - self._moved:
            self.interrupt(broke_off(f"it sent nothing for {stall:g} s"))
            return
        has_waited = now - self._began >= _INTERVALS_FOR_STATUS * interval
        may_speak = self.response is not None or (self._is_wanted and (rewriter or has_waited))
        is_due = now - self._last_write > interval * 0.99  # the timer can fire early
        if may_speak and is_due:
            self._timer = asyncio.create_task(self._keep_alive())
        else:
            self._check_later()

    async def _keep_alive(self) -> None:
        with contextlib.suppress(ConnectionError):
            if not self._is_on_worker:
                await self.write(self._reply.keep_alive())
            self._check_later()


def _holds_much(rewriter: Rewriter, run: Run) -> bool:
    """Whether the next read may complete something large, and so set off long work."""
    waiting = rewriter.decoder.pending
    for reader in run.readers:
        waiting += reader.held
    return waiting > workers.LONG_TEXT
