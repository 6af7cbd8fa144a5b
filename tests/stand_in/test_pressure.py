"""Queues, pings, compressed and huge requests, shutdown, and too many clients."""

import asyncio
import gzip
import json
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from proxy.jsonio import MAX_VALUES
from proxy.server.bodies import MAX_REQUEST
from tests.support.processes import CHATSIEVE, Process, eventually, free_port, listens
from tests.support.stand_in import CALL, answer, stream_of
from tests.support.web import PARAMETERS, QUESTION, TOOLS, chat, fetch, send

APIS = ["--api", "messages", "--api", "responses"]
COMMON = {"model": "laguna", "max_tokens": 99}
REQUESTS = {
    "/v1/chat/completions": COMMON | {"messages": QUESTION, "tools": TOOLS},
    "/v1/messages": COMMON
    | {"messages": QUESTION, "tools": [{"name": "read_file", "input_schema": PARAMETERS}]},
    "/v1/responses": COMMON
    | {"input": QUESTION, "tools": [{"type": "function", "name": "read_file"}]},
}
each_api = pytest.mark.parametrize("path", REQUESTS)


def test_a_queued_chat_stream_gets_keep_alives(upstream, start_proxy):
    async def describes_itself(request):
        return web.json_response(
            {"chat_template": "", "model_alias": "laguna", "prompt": "<think>"}
        )

    async def queued(request):
        await asyncio.sleep(1)
        return await answer(request, CALL)

    upstream.other, upstream.chat = describes_itself, queued
    reply = chat(start_proxy(upstream, "--keep-alive", "0.05"), stream=True)
    assert reply.response.body.startswith(b": keep-alive\n\n" * 2)
    assert reply.finish == "tool_calls"


def test_pings_do_not_hide_a_stall(upstream, start_proxy):
    upstream.plays([*stream_of(CALL)[:3], *[b":\n\n", 0.1] * 9999])
    reply = chat(start_proxy(upstream, "--stall-timeout", "0.5"), stream=True)
    assert "sent nothing for 0.5 s" in reply.error["message"]


@each_api
def test_a_compressed_request_is_read(path, upstream, start_proxy):
    url, body = start_proxy(upstream, *APIS).url + path, json.dumps(REQUESTS[path]).encode()
    for coding, compress in (("gzip", gzip.compress), ("Deflate", zlib.compress)):
        response = fetch(url, compress(body), {"Content-Encoding": coding})
        assert (response.status, b"<tool_call>" in response.body) == (200, False)
        assert b"read_file" in response.body
        assert "Content-Encoding" not in upstream.chats[-1].headers
    broken = fetch(url, gzip.compress(body)[:-9], {"Content-Encoding": "gzip"})
    assert (broken.status, b"not valid gzip" in broken.body) == (400, True)
    assert fetch(url, body, {"Content-Encoding": "rot13"}).status == 415


def test_limits_apply_to_what_a_request_unfolds_into(upstream, proxy):
    url = f"{proxy.url}/v1/chat/completions"
    long = gzip.compress(b" " * (MAX_REQUEST + 1), compresslevel=1)
    assert fetch(url, long, {"Content-Encoding": "gzip"}).status == 413
    assert fetch(url, b'{"a": [%b[]]}' % (b"[]," * MAX_VALUES)).status == 413
    assert upstream.chats == []
    assert chat(proxy, messages=[{"role": "user", "content": "[]," * MAX_VALUES}]).calls


@each_api
def test_a_stream_that_outlives_the_proxy_ends_in_an_error(path, upstream, start_proxy):
    proxy = start_proxy(upstream, *APIS, "--shutdown-timeout", "0.2")
    upstream.plays([*stream_of(CALL)[:3], 999])
    response = send(proxy.url + path, REQUESTS[path] | {"stream": True}).getresponse()
    proxy.child.send_signal(signal.SIGTERM)
    assert b"the proxy is shutting down" in response.read().splitlines()[-2]
    assert proxy.child.wait(20) == 0


def test_out_of_descriptors_is_a_503_and_a_line_in_the_log(upstream, keep):
    port, may_finish = free_port(), []

    async def waits(request):
        while not may_finish:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return await answer(request, CALL)

    upstream.chat = waits
    limited = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", CHATSIEVE]
    proxy = keep(Process(*limited, "--port", port, "--upstream", upstream.url))
    proxy.url = f"http://127.0.0.1:{port}"
    proxy.wait_for(lambda: listens(port))
    with ThreadPoolExecutor(24) as pool:
        replies = [pool.submit(chat, proxy) for _ in range(24)]
        eventually(lambda: sum(reply.done() for reply in replies) + len(upstream.chats) == 24)
        may_finish.append(True)
    assert {reply.result().response.status for reply in replies} == {200, 503}
    assert "descriptors" in proxy.log
    assert chat(proxy).calls


@each_api
def test_a_long_call_that_is_read_on_a_worker_arrives_whole(path, upstream, start_proxy):
    items = json.dumps(list(range(30_000)))
    pair = f"<arg_key>all</arg_key><arg_value>{items}</arg_value>"
    upstream.plays(stream_of(f"</think><tool_call>read_file{pair}</tool_call>", size=5000))
    response = fetch(start_proxy(upstream, *APIS).url + path, REQUESTS[path] | {"stream": True})
    assert items.replace(" ", "").encode() in response.body.replace(b" ", b"")
