"""Aliases, upstream headers, CORS, and the ways to reach an upstream."""

import asyncio
import base64
import ssl
import struct

import pytest
import trustme
from aiohttp import web

from tests.support.processes import free_port
from tests.support.stand_in import StandIn
from tests.support.web import chat, fetch

ALIASES = """
[aliases.quick]
model = "laguna"
defaults = { temperature = 0.2, reasoning_effort = "low", chat_template_kwargs = { a = 1, b = 1 } }
[aliases.quick.caps]
max_tokens = 100
temperature = 1
reasoning_effort = "medium"
chat_template_kwargs = { c = 1 }
"""


def test_an_alias_has_defaults_and_caps_and_is_listed(upstream, start_proxy, config):
    async def listing(request):
        return web.json_response(
            {"data": [{"id": "laguna", "meta": 1}, {"id": "other"}], "more": 2}
        )

    upstream.other = listing
    proxy = start_proxy(upstream, *config(ALIASES))

    def sent(**fields):
        assert len(chat(proxy, model="quick", **fields).calls) == 1
        return {
            k: v for k, v in upstream.chats[-1].json().items() if k not in ("messages", "tools")
        }

    assert sent() == {
        "model": "laguna",
        "temperature": 0.2,
        "max_tokens": 100,
        "reasoning_effort": "low",
        "chat_template_kwargs": {"a": 1, "b": 1, "c": 1, "reasoning_effort": "low"},
    }
    greedy = {
        "temperature": 2,
        "max_completion_tokens": 999,
        "n_predict": -1,
        "reasoning_effort": "high",
    }
    assert sent(**greedy, chat_template_kwargs={"b": 2, "c": 2}) == {
        "model": "laguna",
        "temperature": 1,
        "max_completion_tokens": 100,
        "n_predict": 100,
        "reasoning_effort": "medium",
        "chat_template_kwargs": {"a": 1, "b": 2, "c": 1, "reasoning_effort": "medium"},
    }
    assert sent(temperature=0, max_tokens=5).items() >= {"temperature": 0, "max_tokens": 5}.items()
    assert fetch(f"{proxy.url}/v1/models").json() == {
        "data": [{"id": "laguna", "meta": 1}, {"id": "other"}, {"id": "quick", "meta": 1}],
        "more": 2,
    }


def test_upstream_headers_replace_the_clients(upstream, start_proxy, config, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsk-file\r\n")
    flags = config(
        '[upstream_headers]\nuser-agent = "mine"\nX-Extra = { env = "EXTRA" }\n'
        'Authorization = { file = "key", prefix = "Bearer " }'
    )
    proxy = start_proxy(upstream, *flags, "--verbose", env={"EXTRA": "sk-variable"})
    chat(proxy, {"Authorization": "Bearer theirs", "User-Agent": "theirs"})
    fetch(f"{proxy.url}/other")
    for seen in upstream.seen:
        values = [seen.headers.getall(name) for name in ("Authorization", "User-Agent", "X-Extra")]
        assert values == [["Bearer sk-file"], ["mine"], ["sk-variable"]]
    assert "sk-" not in proxy.log


def test_cors(upstream, start_proxy):
    async def allows_all(request):
        return web.Response(headers={"Access-Control-Allow-Origin": request.headers["Origin"]})

    upstream.other = allows_all
    good, bad = {"Origin": "http://localhost:3000"}, {"Origin": "http://evil.example"}
    proxy = start_proxy(upstream, "--cors-origin", "http://localhost:3000/", "--retries", 0)
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-api-key",
    }
    preflight = fetch(proxy.url, headers=good | asking, method="OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "x-api-key",
    )
    assert fetch(proxy.url, headers=bad | asking, method="OPTIONS").status == 403
    assert "Access-Control-Allow-Origin" not in fetch(proxy.url, headers=bad).headers
    passed = fetch(proxy.url, headers=good)
    upstream.stop()
    for response, status in (
        (preflight, 204),
        (passed, 200),
        (fetch(proxy.url, headers=good), 502),
    ):
        assert response.status == status
        assert response.headers.get_all("Access-Control-Allow-Origin") == [good["Origin"]]


def test_https_with_a_custom_ca(keep, start_proxy, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = keep(StandIn(ssl_context=context)).url.replace("http", "https")
    assert len(chat(start_proxy(url, "--upstream-ca", tmp_path / "ca.pem"), stream=True).calls) == 1
    assert "certificate verify failed" in chat(start_proxy(url, "--retries", 0)).error["message"]


def test_an_upstream_given_by_name(upstream, start_proxy):
    assert chat(start_proxy(f"http://localhost:{upstream.port}")).calls


def test_a_unix_socket(keep, start_proxy, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "socket")
    keep(StandIn(path=path))
    assert (
        len(chat(start_proxy("http://engine", "--upstream-socket", path), stream=True).calls) == 1
    )


async def socks5_handshake(reader, writer):
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\5\2")
    user = await reader.readexactly((await reader.readexactly(2))[1])
    password = await reader.readexactly((await reader.readexactly(1))[0])
    allowed = (user, password) == (b"me", b"p@ss")
    writer.write(b"\1\0" if allowed else b"\1\1")
    (port,) = struct.unpack(">8xH", await reader.readexactly(10))
    writer.write(b"\5\0\0\1" + bytes(6))
    return port


async def http_handshake(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    allowed = base64.b64encode(b"me:p@ss") in head
    writer.write(b"HTTP/1.1 %b\r\n\r\n" % (b"200 OK" if allowed else b"407 No"))
    return int(head.split()[1].rpartition(b":")[2])


@pytest.mark.parametrize(
    "scheme, handshake", [("socks5", socks5_handshake), ("http", http_handshake)]
)
def test_a_proxy_with_credentials(scheme, handshake, upstream, start_proxy):
    tunnels = []

    async def pipe(reader, writer):
        while data := await reader.read(9999):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append(await handshake(reader, writer))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", upstream.port)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    port = free_port()
    upstream.run(asyncio.start_server(tunnel, "127.0.0.1", port))
    proxy = start_proxy(upstream, "--upstream-proxy", f"{scheme}://me:p%40ss@127.0.0.1:{port}")
    assert len(chat(proxy, stream=True).calls) == 1
    assert set(tunnels) == {upstream.port}
    refused = start_proxy(
        upstream, "--upstream-proxy", f"{scheme}://me:wrong@127.0.0.1:{port}", "--retries", 0
    )
    response = chat(refused).response
    assert response.status == 502
    assert "wrong" not in response.body.decode() + refused.log
