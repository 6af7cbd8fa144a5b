"""Everything that is not rewritten passes as it is."""

import gzip
import json
import socket

import aiohttp
import pytest
from aiohttp import web

from tests.support.processes import eventually
from tests.support.stand_in import CALL, StandIn, play, stream_of
from tests.support.web import chat, fetch, send


def reply_with(upstream, **options):
    async def reply(request):
        return web.Response(**options)

    upstream.other = reply


def test_method_target_headers_and_body_arrive_unchanged(upstream, start_proxy):
    proxy = start_proxy(f"{upstream.url}/base/")
    body = gzip.compress(b"x" * 99) + bytes(range(256)) * 20_000
    headers = {
        "Content-Encoding": "gzip",
        "Accept-Encoding": "br",
        "Cookie": "a=" + "b" * 20_000,
        "X-Name": "é".encode(),
        "Connection": "X-Hop",
        "X-Hop": "1",
    }
    for method, target in (("PUT", "/a%2Fb/../c%20d%0A?x=%41+b&x=&y"), ("PROPFIND", "//x;y=1")):
        fetch(proxy.url, body, headers, method=method, target=target)
        seen = upstream.seen[-1]
        assert (seen.method, seen.target, seen.body) == (method, "/base" + target, body)
        assert dict(seen.headers) == {
            "Host": f"127.0.0.1:{upstream.port}",
            "Content-Length": str(len(body)),
            "Content-Encoding": "gzip",
            "Accept-Encoding": "br",
            "Cookie": headers["Cookie"],
            "X-Name": "é",
            "Connection": "close",
        }


def test_a_chunked_upload(upstream, proxy):
    fetch(f"{proxy.url}/upload", iter([b"one", b"two"]))
    assert upstream.seen[-1].body == b"onetwo"


def test_replies_keep_their_encoding_cookies_and_redirects(upstream, proxy):
    body = gzip.compress(b"page")
    cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    headers = [*cookies, ("Content-Encoding", "gzip"), ("Location", "/elsewhere")]
    reply_with(upstream, status=302, body=body, headers=headers)
    for method, expected in (("GET", body), ("HEAD", b"")):
        direct, through = (fetch(to.url + "/", method=method) for to in (upstream, proxy))
        assert (through.status, through.body) == (302, expected)
        del direct.headers["Date"], through.headers["Date"]
        assert sorted(through.headers.items()) == sorted(direct.headers.items())
    assert [seen.target for seen in upstream.seen] == ["/"] * 4
    assert "Cookie" not in upstream.seen[-1].headers


@pytest.mark.parametrize("flags, model", [(["--model-id", "glm"], "laguna"), ([], "unheard-of")])
def test_a_reply_that_is_not_ours_is_identical(flags, model, upstream, start_proxy):
    proxy = start_proxy(upstream, *flags)
    odd = (
        b": hello\r\n\r\n" + b"".join(stream_of(CALL, model=model)).replace(b'":', b'": ') + b"tail"
    )
    upstream.plays([odd[at : at + 37] for at in range(0, len(odd), 37)])
    assert chat(proxy, stream=True).response.body == odd
    upstream.says(CALL, model=model)
    assert chat(proxy).response.body == chat(upstream).response.body


def test_the_filter_reads_the_replys_model_in_any_case(upstream, start_proxy):
    proxy = start_proxy(upstream, "--model-id", "other", "--model-id", "LAGUNA")
    upstream.says(CALL, model="poolside/Laguna-S-2.1")
    assert len(chat(proxy, model="anything").calls) == 1


@pytest.mark.parametrize(
    "body",
    [
        b'{ "model":"laguna", "seed":123456789012345678901,\n"messages":[{"content":"\\ud83d"}]}',
        b'{"model": "laguna", "messages": 5, "tools": [7, {"function": []}], "tool_choice": []}',
    ],
)
def test_a_chat_request_goes_upstream_byte_for_byte(body, upstream, proxy):
    response = fetch(f"{proxy.url}/api/v2/chat/completions?x=1", body)
    assert (upstream.chats[-1].target, upstream.chats[-1].body) == (
        "/api/v2/chat/completions?x=1",
        body,
    )
    assert response.json()["choices"][0]["message"]["reasoning_content"] == "Look."


@pytest.mark.parametrize("body", [b"{oops", b"[1]", b"\xff\xfe\x00", b""])
def test_what_is_not_json_is_forwarded(body, upstream, proxy):
    async def echo(request):
        return web.Response(body=await request.read(), content_type="application/json")

    upstream.chat = echo
    assert fetch(f"{proxy.url}/v1/chat/completions", body).body == body

    async def garbage(request):
        return web.Response(body=body, content_type="application/json")

    upstream.chat = garbage
    assert fetch(f"{proxy.url}/v1/chat/completions", {"model": "laguna"}).body == body


def test_a_compressed_chat_reply_is_still_read(upstream, proxy):
    async def compressed(request):
        reply = {
            "model": "laguna",
            "choices": [{"message": {"content": CALL}, "finish_reason": "stop"}],
        }
        body = gzip.compress(json.dumps(reply).encode())
        return web.Response(body=body, headers={"Content-Encoding": "gzip"})

    upstream.chat = compressed
    reply = chat(proxy)
    assert len(reply.calls) == 1
    assert "Content-Encoding" not in reply.response.headers


@pytest.mark.parametrize("path", ["/events", "/v1/chat/completions"])
def test_a_stream_is_live_and_ends_upstream_when_the_client_leaves(path, upstream, proxy):
    upstream.plays([*stream_of("Hmm")[:2], 999])
    if path == "/events":
        upstream.other = upstream.chat
    connection = send(proxy.url + path, {"model": "laguna", "stream": True})
    response = connection.getresponse()
    assert any(b"Hmm" in response.readline() for _ in range(3))
    response.close()
    connection.close()
    eventually(lambda: upstream.cancelled)


def test_a_broken_body_does_not_look_whole(upstream, proxy):
    upstream.other = lambda request: play(request, [b"half", None])
    response = fetch(f"{proxy.url}/file")
    assert (response.body, response.is_whole) == (b"half", False)


def test_websocket(upstream, proxy):
    async def echo(request):
        if request.path != "/ws":
            return web.Response(status=403, text="no")
        socket = web.WebSocketResponse(protocols=["two"], max_msg_size=0)
        await socket.prepare(request)
        await socket.send_str(request.headers["X-Key"] + request.query_string)
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001, message=b"bye")
        return socket

    async def talk():
        options = {"protocols": ["one", "two"], "headers": {"X-Key": "k"}, "max_msg_size": 0}
        async with aiohttp.ClientSession() as http:
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await http.ws_connect(f"{proxy.url}/other")
            async with http.ws_connect(f"{proxy.url}/ws?a=1", **options) as socket:
                greeting = await socket.receive_str()
                await socket.send_bytes(b"x" * 5_000_000)
                size = len(await socket.receive_bytes())
                closing = await socket.receive()
                return socket.protocol, greeting, size, closing.data, closing.extra

    upstream.other = echo
    assert upstream.run(talk()) == ("two", "ka=1", 5_000_000, 4001, "bye")


def test_nothing_in_a_request_sends_traffic_elsewhere(upstream, proxy, keep):
    decoy = keep(StandIn())
    address = f"127.0.0.1:{decoy.port}"
    for target in (f"http://{address}/x", f"//{address}/x", f"/@{address}/x", f"/\\{address}/x"):
        before = len(upstream.seen)
        fetch(proxy.url, headers={"Host": address}, target=target)
        assert len(upstream.seen) == before + 1
    assert fetch(proxy.url, method="CONNECT", target=address).status >= 400
    reply_with(upstream, status=307, headers={"Location": decoy.url})
    assert fetch(proxy.url, headers={"Upgrade": "websocket", "Connection": "Upgrade"}).status == 307
    assert decoy.seen == []


def test_a_malformed_request_is_not_quoted_in_the_log(proxy):
    with socket.create_connection(("127.0.0.1", proxy.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nAuthorization: Bearer sk-secret\x01\r\n\r\n")
        assert b" 400 " in connection.recv(999)
    assert "sk-secret" not in proxy.log
