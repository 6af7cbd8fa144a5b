"""Starting to listen, and stopping without cutting a reply short."""

import asyncio
import contextlib
import errno
import gc
import logging
import math
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from aiohttp import web

from proxy.engines.client import MAX_HEADER
from proxy.formats.table import Table
from proxy.server.app import Proxy
from proxy.server.exchange import Observer, Verbose
from proxy.settings import Settings

T = TypeVar("T")
log = logging.getLogger("chatsieve")

_BACKLOG = 2048
_SPARE_DESCRIPTORS = 32  # for the process itself, probes, and clients that are told to come back
# The seconds that a worker thread may keep the streams waiting. That wait starts anew at each of
# the worker's system calls, such as the one for a call's id, so it must be shorter than their gaps.
_SWITCH_INTERVAL = 0.00005


class CannotListen(Exception):
    pass


def run(main: Coroutine[Any, Any, T]) -> T:
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if sys.platform == "win32":
        return asyncio.run(main)
    import resource

    import uvloop

    # Each stream takes two descriptors, and the usual soft limit is 1,024.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return uvloop.run(main)


def _most_requests() -> float:
    """With no descriptor left, a connection cannot even be taken in order to refuse it."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return math.inf if limit == resource.RLIM_INFINITY else (limit - _SPARE_DESCRIPTORS) // 2


async def serve(settings: Settings, table: Table, warning: str = "") -> None:
    """The warning waits until the proxy listens, so that a failure to start is one line."""
    stop = stop_signal()
    async with serving(settings, table) as url:
        log.info(
            "listening on %s, in front of %s", url, settings.upstream_socket or settings.upstream
        )
        if warning:
            log.warning(warning)
        gc.freeze()  # or each full collection walks all that was loaded, while every stream waits
        _notify("READY=1")
        await stop.wait()
        _notify("STOPPING=1")
        log.info("stopping; replies under way have %g s to finish", settings.shutdown_timeout)


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_signal(*_: object) -> None:
        loop.call_soon_threadsafe(stop.set)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    if sys.platform == "win32":  # its event loop takes no signal handlers
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, on_signal)
    else:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, on_signal)
    return stop


@contextlib.asynccontextmanager
async def serving(settings: Settings, table: Table) -> AsyncIterator[str]:
    """Yields the proxy's URL."""
    async with contextlib.AsyncExitStack() as stack:
        observers: list[Observer] = [Verbose()] if settings.verbose else []
        if settings.admin_port is not None:
            from proxy.server.admin.app import Admin  # costs no memory when it is off

            admin = Admin(settings)
            observers += admin.observers
            site = listening(admin.application(), "127.0.0.1", settings.admin_port)
            log.info("the inspector is at %s", await stack.enter_async_context(site))
        proxy = Proxy(settings, table, observers, _most_requests())
        stack.push_async_callback(proxy.client.close)
        grace = settings.shutdown_timeout
        site = listening(
            proxy.application(), settings.host, settings.port, settings.reuse_port, grace
        )
        yield await stack.enter_async_context(site)
        proxy.stop_after(grace)  # on its own, aiohttp would wait for twice the timeout


@contextlib.asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, reuse_port: bool = False, grace: float = 0
) -> AsyncIterator[str]:
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        auto_decompress=False,
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
        shutdown_timeout=grace + 1,
    )
    await runner.setup()
    try:
        try:
            site = web.TCPSite(runner, host, port, backlog=_BACKLOG, reuse_port=reuse_port or None)
            await site.start()
        except (OSError, UnicodeError) as error:
            busy = getattr(error, "errno", None) == errno.EADDRINUSE
            reason = "the port is already in use" if busy else getattr(error, "strerror", error)
            raise CannotListen(f"cannot listen on {host}:{port}: {reason}") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _notify(state: str) -> None:
    """systemd's readiness protocol, for a unit of Type=notify."""
    if sys.platform != "win32" and (address := os.environ.get("NOTIFY_SOCKET")):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            contextlib.suppress(OSError),
        ):
            sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
