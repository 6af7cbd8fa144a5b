"""An upstream that fails in each way, a slow client, shutdown, and the limits."""

import asyncio
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from proxy.parsing import parser, raw_value
from proxy.parsing.options import Options
from proxy.parsing.result import assemble
from proxy.server.bodies import MAX_REQUEST
from proxy.wire import sse
from tests.support.parse import TABLE, parse
from tests.support.processes import eventually, free_port, listens
from tests.support.stand_in import CALL, StandIn, answer, chunk, event, play, stream_of
from tests.support.web import ARGUMENTS, chat, fetch, send

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def sends_raw(upstream, data):
    async def reply(request):
        request.transport.write(data)
        request.transport.close()
        await asyncio.sleep(999)

    upstream.chat = reply


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def test_a_down_upstream_gives_a_502_that_names_it(start_proxy):
    address = f"127.0.0.1:{free_port()}"
    proxy = start_proxy(f"http://{address}", "--retries", "1")
    for response in (chat(proxy).response, fetch(f"{proxy.url}/health")):
        assert response.status == 502
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}
        assert address in response.json()["error"]["message"]


def test_a_refusal_is_retried_until_the_upstream_is_up(start_proxy, keep):
    port = free_port()
    proxy = start_proxy(f"http://127.0.0.1:{port}")
    connection = send(f"{proxy.url}/v1/chat/completions", {"model": "laguna"})
    threading.Timer(0.3, lambda: keep(StandIn(port))).start()
    assert connection.getresponse().status == 200


@pytest.mark.parametrize("retries, status, tries", [(0, 503, 1), (1, 503, 2), (4, 200, 3)])
def test_a_loading_upstream_is_retried(retries, status, tries, upstream, start_proxy):
    async def loading(request):
        if len(upstream.chats) > 2:
            return await answer(request, CALL)
        return web.json_response({"error": {"message": "Loading model"}}, status=503)

    upstream.chat = loading
    assert chat(start_proxy(upstream, "--retries", retries)).response.status == status
    assert len(upstream.chats) == tries


def test_no_connection_is_reused_so_none_can_be_stale(upstream, proxy):
    used = set()

    async def resets_on_reuse(request):
        if request.transport in used:
            request.transport.abort()
        used.add(request.transport)
        return await answer(request, CALL)

    upstream.chat = resets_on_reuse
    assert [len(chat(proxy, stream=stream).calls) for stream in (False, False, True, True)] == [
        1
    ] * 4


@pytest.mark.parametrize(
    "data", [b"", b"\x00\xffnot http\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"]
)
def test_no_retry_once_generation_may_have_begun(data, upstream, proxy):
    sends_raw(upstream, data)
    assert (chat(proxy).response.status, len(upstream.chats)) == (502, 1)


def test_upstream_errors_pass_as_they_are(upstream, proxy):
    upstream.replies(400, {"error": {"code": 400, "type": "exceed_context_size_error"}})
    assert chat(proxy, stream=True).response.body == chat(upstream).response.body
    failure = b'data: {"error": {"code": 500, "message": "died"}}\n\n'
    upstream.plays([*stream_of(CALL[:-3])[:-3], failure])
    reply = chat(proxy, stream=True)
    assert reply.response.body.endswith(failure)
    assert (reply.content, reply.calls, reply.finish) == (CALL[13:-3], [], None)


def test_death_at_any_byte_of_a_stream(upstream, proxy):
    pieces = [CALL[:8], CALL[8:40], CALL[40:-5], CALL[-5:]]
    events = [chunk({"content": piece}) for piece in pieces] + [chunk({}, "stop")]
    wire = b"".join(map(framed, events))
    for size in range(len(wire)):
        sends_raw(upstream, HEAD + wire[:size])
        reply = chat(proxy, stream=True)
        arrived = sum(item.rstrip() in wire[:size] for item in events)
        assert reply.response.is_whole
        if arrived < len(pieces):
            said = "".join(pieces[:arrived]).replace("</think>", "")
            assert (reply.reasoning + reply.content, reply.calls) == (said, []), size
        else:
            assert reply.parsed_calls == [("read_file", ARGUMENTS)]
        finished = arrived == len(events)
        assert (reply.finish, bool(reply.error)) == (
            "tool_calls" if finished else None,
            not finished,
        ), size
    assert len(upstream.chats) == len(wire)


@pytest.mark.parametrize("ending", [[], [b"data: [DONE]\n\n"]], ids=["clean close", "done"])
def test_an_end_with_no_finish_reason_repairs_nothing(ending, upstream, proxy):
    lacks_its_closer = CALL.removesuffix("</tool_call>")
    upstream.plays(stream_of(lacks_its_closer)[:-3] + ending)
    reply = chat(proxy, stream=True)
    assert (reply.content, reply.calls, reply.finish) == (lacks_its_closer[13:], [], None)
    assert bool(reply.error) == (not ending)


def test_garbage_events_pass_and_broken_framing_is_an_error(upstream, proxy):
    garbage = [b"data: {oops\n\n", b"\xff\xfe\n\n", event([1]), event({"choices": [None, 3]})]
    steps = stream_of(CALL)
    upstream.plays([*steps[:9], *garbage, *steps[9:]])
    body = fetch(f"{proxy.url}/v1/chat/completions", {"model": "laguna", "stream": True}).body
    assert all(item in body for item in garbage)

    async def breaks_its_framing(request):
        request.transport.write(HEAD + framed(chunk({"content": "Hm</th"})))
        await asyncio.sleep(0.1)
        request.transport.write(b"zz\r\nnot a chunk")
        await asyncio.sleep(999)

    upstream.chat = breaks_its_framing
    reply = chat(proxy, stream=True)
    assert (reply.reasoning, reply.error["code"]) == ("Hm</th", "upstream_broke_off")


def test_keep_alives_while_a_call_is_held_and_an_error_on_a_stall(upstream, start_proxy):
    proxy = start_proxy(upstream, "--keep-alive", "0.05", "--stall-timeout", "1")
    steps = stream_of(CALL)
    upstream.plays([*steps[:10], *(part for step in steps[10:] for part in (0.02, step))])
    reply = chat(proxy, stream=True)
    assert reply.response.body.count(b": keep-alive\n\n") > 1
    assert reply.parsed_calls == [("read_file", ARGUMENTS)]
    upstream.plays([*steps[:10], 999])
    reply = chat(proxy, stream=True)
    assert (reply.content, reply.finish) == (CALL[13:27], None)
    assert "sent nothing for 1 s" in reply.error["message"]
    eventually(lambda: upstream.cancelled)


def test_probes_that_hang_never_fail_the_request(upstream, proxy):
    upstream.other = lambda request: asyncio.sleep(999)
    assert len(chat(proxy).calls) == len(chat(proxy).calls) == 1
    assert len(upstream.seen) == 3


def test_a_slow_client_holds_the_upstream_back(upstream, proxy):
    count, sent = 6000, []
    words = [f"{number} " + "x" * 10_000 for number in range(count)]

    def steps():
        for word in words:
            sent.append(word)
            yield chunk({"content": word})
        yield chunk({}, "stop")

    upstream.chat = lambda request: play(request, steps())
    response = send(
        f"{proxy.url}/v1/chat/completions", {"model": "laguna", "stream": True}
    ).getresponse()
    history = []
    eventually(
        lambda: history.append(len(sent)) or (len(history) > 25 and history[-25] == history[-1])
    )
    assert len(sent) < count / 2
    deltas = [json.loads(line[5:])["choices"][0]["delta"] for line in response if line.strip()]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "".join(words)


def test_sigterm_lets_replies_finish(upstream, proxy):
    may_finish = threading.Event()

    async def waits(request):
        await asyncio.to_thread(may_finish.wait)
        return await answer(request, CALL)

    upstream.chat = waits
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(chat, proxy, stream=stream) for stream in (False, True)]
        eventually(lambda: len(upstream.chats) == 2)
        proxy.child.send_signal(signal.SIGTERM)
        eventually(lambda: not listens(proxy.port))
        may_finish.set()
        assert [reply.result().finish for reply in replies] == ["tool_calls"] * 2
    assert proxy.child.wait(20) == 0


def test_sigterm_has_a_deadline(upstream, start_proxy):
    proxy = start_proxy(upstream, "--shutdown-timeout", "0.2")
    upstream.plays([*stream_of(CALL)[:3], 999])
    response = send(
        f"{proxy.url}/v1/chat/completions", {"model": "laguna", "stream": True}
    ).getresponse()
    proxy.child.send_signal(signal.SIGTERM)
    assert proxy.child.wait(20) == 0
    response.close()


def test_a_chat_request_over_the_limit_is_refused_before_it_is_read(upstream, proxy):
    with socket.create_connection(("127.0.0.1", proxy.port)) as connection:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {MAX_REQUEST + 1}"
        connection.sendall(head.encode() + b"\r\n\r\n")
        assert b" 413 " in connection.recv(999)
    assert upstream.seen == []


@pytest.mark.parametrize("depth, status", [(900, 200), (1010, 400), (100_000, 400)])
def test_a_request_nested_over_the_limit_is_refused(depth, status, upstream, proxy):
    upstream.plays(stream_of(CALL))
    history = b'"messages": [{"role": "assistant", "reasoning": "makes it change"}]'
    body = b'{"model": "laguna", %b, "x": %b}' % (history, b"[" * depth + b"]" * depth)
    assert fetch(f"{proxy.url}/v1/chat/completions", body).status == status


def test_an_event_over_the_limit_ends_the_stream(upstream, proxy):
    endless = [b"x" * 2**20] * (sse.MAX_EVENT // 2**20 + 1)
    upstream.plays([chunk({"content": "Hm</th"}), b"data: ", *endless, 999])
    reply = chat(proxy, stream=True)
    assert (reply.reasoning, "MiB" in reply.error["message"]) == ("Hm</th", True)


def test_a_held_call_over_the_limit_is_released_as_text():
    raw = "<tool_call>f<arg_key>a</arg_key><arg_value>" + "x" * (parser.MAX_HELD + 2**17)
    raw += "</arg_value></tool_call>"
    assert parse("glm", [raw], tools={"f": None}) == (None, raw, [])


@pytest.mark.parametrize(
    "dialect, raw",
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": NESTED}}</tool_call>'),
        ("pythonic", "[f(a=NESTED)]"),
    ],
)
def test_nesting_over_the_limit_is_text(dialect, raw):
    deep, too_deep = (raw.replace("NESTED", "[" * n + "]" * n) for n in (100, 5000))
    assert len(parse(dialect, [deep], tools={"f": None})[2]) == 1
    assert parse(dialect, [too_deep], tools={"f": None}) == (None, too_deep, [])


def test_a_parser_bug_degrades_one_reply_and_loses_nothing(monkeypatch, caplog):
    def broken(self):
        raise KeyError("é.py")

    monkeypatch.setattr(raw_value.RawValue, "close", broken)
    reader = parser.Parser(TABLE.named("laguna"), Options("think", {"read_file": None}))
    events = [event for char in CALL + " Done." for event in reader.feed(char)]
    result = assemble(events + reader.finish("stop"))
    assert (result.reasoning, result.content, result.calls) == ("Look.", CALL[13:] + " Done.", [])
    assert "parser bug (KeyError" in caplog.text
    assert "é.py" not in caplog.text
