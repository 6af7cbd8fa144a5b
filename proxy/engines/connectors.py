"""How a connection to the upstream is opened: directly, over a Unix socket or through a proxy."""

import ssl
from typing import Any

import aiohttp

from proxy.settings import Settings


def new_connector(settings: Settings, **options: Any) -> aiohttp.BaseConnector:
    if settings.upstream_socket:
        return aiohttp.UnixConnector(settings.upstream_socket, **options)
    if settings.upstream_ca:
        options["ssl"] = ssl.create_default_context(cafile=settings.upstream_ca)
    if not settings.upstream_proxy:
        return aiohttp.TCPConnector(**options)
    import aiohttp_socks as socks

    return socks.ProxyConnector.from_url(settings.upstream_proxy, **options)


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
