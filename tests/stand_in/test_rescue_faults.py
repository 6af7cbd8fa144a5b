"""Rescues that fail, and engines that cannot go on from a text."""

import asyncio

import pytest
from aiohttp import web

from tests.support.admin import ALL_APIS, ask
from tests.support.chooser import Chooser
from tests.support.models import HERMES
from tests.support.processes import eventually
from tests.support.stand_in import answer, event, play, relay_to
from tests.support.web import QUESTION, chat, send


@pytest.fixture
def second_part(llama, upstream, start_proxy):
    """A proxy whose engine stops inside its reasoning, and leaves the rest to a given handler."""
    relay = relay_to(llama(HERMES, Chooser(HERMES, {"": ["Hm"], "Hm": [None]}), parses=True))

    def start(handler):
        async def route(request):
            body = await request.read()
            is_second = b"<think>Hm" in body and b'"stream":true' in body
            return await (handler if is_second else relay)(request)

        upstream.chat = upstream.other = route
        return start_proxy(upstream)

    return start


def token(text, **fields):
    return event({"index": 0, "content": text, "stop": False} | fields)


def test_after_a_refusal_the_client_gets_what_was_written(second_part):
    async def refuse(request):
        return web.json_response({"error": {"message": "the context is full"}}, status=400)

    proxy = second_part(refuse)
    for stream in (False, True):
        reply = chat(proxy, stream=stream)
        assert (reply.reasoning, reply.finish, reply.error) == ("Hm", "stop", None)
    assert chat(proxy).response.json()["usage"]["completion_tokens"] == 2


def test_the_tries_are_bounded(second_part):
    end = token("", stop=True, stop_type="eos", tokens_predicted=2)
    proxy = second_part(lambda request: play(request, [token("m"), end]))
    for stream in (False, True):
        reply = chat(proxy, stream=stream)
        assert (reply.reasoning, reply.finish) == ("Hmmmm", "stop")


@pytest.mark.parametrize("end", [[0.05, None], []], ids=["cut off", "no last event"])
def test_an_engine_that_dies_in_the_second_part_is_an_error(end, second_part):
    proxy = second_part(lambda request: play(request, [token("m"), *end]))
    streamed, whole = chat(proxy, stream=True), chat(proxy)
    assert (streamed.reasoning, streamed.finish) == ("Hmm", None)
    assert streamed.error["code"] == whole.error["code"] == "upstream_broke_off"
    assert whole.response.status == 502


def test_a_client_that_leaves_in_the_second_part_stops_the_engine(second_part, upstream):
    begun = []

    async def hang(request):
        begun.append(True)
        await asyncio.sleep(60)

    proxy = second_part(hang)
    connection = send(f"{proxy.url}/v1/chat/completions", {"messages": QUESTION, "stream": True})
    eventually(lambda: begun)
    connection.close()
    eventually(lambda: upstream.cancelled == 1)


def in_turn(upstream, *texts):
    upstream.chat = lambda request: answer(request, texts[len(upstream.chats) - 1])


def test_an_engine_that_cannot_go_on_is_asked_once_more(upstream, start_proxy):
    proxy = start_proxy(upstream, *ALL_APIS)
    in_turn(upstream, *["First.</think>", "Second.</think>Four."] * 2)
    reply = chat(proxy, max_tokens=50)
    assert (reply.reasoning, reply.content, reply.finish) == ("Second.", "Four.", "stop")
    assert reply.response.json()["usage"]["completion_tokens"] == 14
    assert [seen.json()["max_tokens"] for seen in upstream.chats] == [50, 43]
    thinking, text = ask(proxy, "messages").json()["content"]
    assert (thinking["thinking"], text["text"]) == ("Second.", "Four.")


def test_it_is_asked_only_once_and_only_if_nothing_was_sent(upstream, proxy):
    in_turn(upstream, "Sent.</think>", "</think>", "</think>Four.", "A.</think>", "B.</think>")
    sent, silent, twice = chat(proxy, stream=True), chat(proxy, stream=True), chat(proxy)
    assert (sent.reasoning, sent.content, sent.finish) == ("Sent.", "", "stop")
    assert (silent.content, silent.response.body.count(b"[DONE]")) == ("Four.", 1)
    assert (twice.reasoning, twice.finish, len(upstream.chats)) == ("B.", "stop", 5)
