"""When the upstream's client tries again, and when it gives up."""

import asyncio
import socket
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from proxy.engines import client as module
from proxy.engines.client import Client, Unreachable
from proxy.settings import Settings


def with_client(url, use):
    async def main():
        client = Client(Settings(upstream=url))
        try:
            return await use(client)
        finally:
            await client.close()

    return asyncio.run(main())


@pytest.mark.parametrize("each_try, tries", [(0, 5), (1, 2), (3, 1)])
def test_a_down_upstream_is_given_up_within_five_seconds(each_try, tries, monkeypatch):
    """The clock is made up. A host that is switched off lets each try run into its timeout."""
    spent, failures = [], []

    async def sleep(seconds):
        spent.append(seconds)

    async def attempt():
        spent.append(each_try)
        failures.append(Unreachable(502, "down"))
        raise failures[-1]

    async def use(client):
        with monkeypatch.context() as patch, pytest.raises(Unreachable):
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: sum(spent)))
            patch.setattr(module, "asyncio", SimpleNamespace(sleep=sleep))
            await client.retrying(attempt, while_loading=True)

    with_client("http://127.0.0.1:1", use)
    assert len(failures) == tries
    assert sum(spent) < 4  # the probe before it may take one more


def test_an_upstream_is_not_blamed_while_the_proxy_itself_stands_still(upstream, monkeypatch):
    monkeypatch.setattr(module, "_CONNECT_TIMEOUT", 1)

    async def answers(request):
        return web.json_response({"a": 1})

    async def use(client):
        asyncio.get_running_loop().call_soon(time.sleep, 1.2)  # just after it begins to connect
        return await client.ask("/props", {}, None, 60)

    upstream.other = answers
    assert with_client(upstream.url, use).body == {"a": 1}
    assert len(upstream.seen) == 1


def test_an_upstream_that_takes_no_connection_is_unreachable(monkeypatch):
    monkeypatch.setattr(module, "_CONNECT_TIMEOUT", 0.3)
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        host, port = full.getsockname()
        with socket.create_connection((host, port)), pytest.raises(Unreachable, match="Timeout"):
            with_client(f"http://{host}:{port}", lambda client: client.ask("/", {}, None, 60))
