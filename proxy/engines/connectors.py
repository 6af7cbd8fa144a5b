"""How a connection to the engine is opened: directly, over a Unix socket or through a proxy.

Where it can, the kernel times the opening. A timer of ours would also run out while the proxy
itself is busy with a burst of requests, and an engine that had answered at once would be blamed.
"""

import asyncio
import socket
import ssl
from typing import Any

import aiohttp

from proxy.settings import Settings

_KERNEL_TIMEOUT: int | None = getattr(socket, "TCP_USER_TIMEOUT", None)  # only Linux has it
_LOOKUP_AND_TLS = 30  # seconds for the parts of an opening that the kernel does not time


def new(settings: Settings, seconds: float, **options: Any) -> tuple[aiohttp.BaseConnector, float]:
    """A connector that gives up after `seconds`, if it is used with the timeout beside it."""
    if settings.upstream_socket:
        return aiohttp.UnixConnector(settings.upstream_socket, **options), _LOOKUP_AND_TLS
    if settings.upstream_ca:
        options["ssl"] = ssl.create_default_context(cafile=settings.upstream_ca)
    if settings.upstream_proxy:
        import aiohttp_socks as socks

        return socks.ProxyConnector.from_url(settings.upstream_proxy, **options), seconds
    if (option := _KERNEL_TIMEOUT) is None:
        return aiohttp.TCPConnector(**options), seconds

    def timed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
        timed = socket.socket(*address[:3])
        timed.setsockopt(socket.IPPROTO_TCP, option, int(seconds * 1000))
        return timed

    return aiohttp.TCPConnector(socket_factory=timed_socket, **options), _LOOKUP_AND_TLS


def lift_timeout(transport: asyncio.BaseTransport | None) -> None:
    """On an open connection, the timeout would end a request that the engine reads late."""
    opened = (
        transport.get_extra_info("socket") if transport and not transport.is_closing() else None
    )
    if _KERNEL_TIMEOUT and opened and opened.family in (socket.AF_INET, socket.AF_INET6):
        opened.setsockopt(socket.IPPROTO_TCP, _KERNEL_TIMEOUT, 0)


def connect_errors(settings: Settings) -> tuple[type[Exception], ...]:
    """What is raised when no connection was made."""
    usual = (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
        aiohttp.ClientHttpProxyError,
    )
    if not settings.upstream_proxy:
        return usual
    import aiohttp_socks as socks

    return (*usual, socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
