"""How a connection to the upstream is opened."""

import asyncio
import ipaddress
import ssl
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from proxy.settings import Settings


class _AddressConnector(aiohttp.BaseConnector):
    """Plain HTTP to a numeric address.

    On uvloop, aiohttp's own connector visits a resolver thread even for one of those, and every
    request opens a connection.
    """

    async def _create_connection(self, req: aiohttp.ClientRequest, *unused: Any) -> ResponseHandler:
        loop = asyncio.get_running_loop()
        assert req.url.raw_host and req.port
        try:
            _, protocol = await loop.create_connection(
                partial(ResponseHandler, loop), req.url.raw_host, req.port
            )
        except OSError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from error
        return protocol


def new_connector(settings: Settings, **options: Any) -> aiohttp.BaseConnector:
    if settings.upstream_socket:
        return aiohttp.UnixConnector(settings.upstream_socket, **options)
    if _is_plain_address(URL(settings.upstream)) and not settings.upstream_proxy:
        return _AddressConnector(**options)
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


def _is_plain_address(url: URL) -> bool:
    try:
        ipaddress.ip_address(url.host or "")
    except ValueError:
        return False
    return url.scheme == "http"
