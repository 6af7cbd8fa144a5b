"""Probes are few, shared and harmless. A recording relay stands before a real llama-server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.llama_server.test_llama_server import doctor
from tests.support.llama import LlamaServer
from tests.support.models import HERMES
from tests.support.processes import eventually
from tests.support.stand_in import answer, event, play, relay_to, stream_of
from tests.support.web import ARGUMENTS, QUESTION, TOOLS, chat, fetch

CALLED = ("Look.", "", [("read_file", ARGUMENTS)])
TEXT = [HERMES.thought + HERMES.call]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    server = LlamaServer(tmp_path_factory.mktemp("model"), HERMES, TEXT)
    yield server
    server.stop()


def test_probes_are_shared_and_cached_and_carry_the_key(llama, upstream, proxy):
    upstream.other = upstream.chat = relay_to(llama(HERMES, TEXT))
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: chat(proxy, {"Authorization": "Bearer k"}), range(16)))
    assert {reply.reasoning for reply in replies} == {"Look."}
    renders = [seen.body for seen in upstream.seen if seen.target == "/apply-template"]
    assert 0 < len(renders) == len(set(renders))
    assert {seen.headers["Authorization"] for seen in upstream.seen} == {"Bearer k"}
    asked = {"model": "laguna", "messages": QUESTION, "tools": TOOLS}
    assert asked.items() <= upstream.chats[0].json().items()


def test_the_start_region_follows_the_last_role_and_the_tools(llama, start_proxy):
    opens = "{% if tools and messages[-1].role == 'user' %}"
    model = HERMES._replace(template=HERMES.template.replace("{% if enable_thinking %}", opens))
    proxy = start_proxy(llama(model, ["Yes."]), "--no-rescue")
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    after_tool = [
        *QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "", "tool_call_id": "a"},
    ]
    requests = ({}, {"tools": None}, {"messages": after_tool})
    assert [chat(proxy, **fields).content for fields in requests] == ["", "Yes.", "Yes."]


@pytest.mark.parametrize("status, body", [(500, "{}"), (200, "garbage"), (200, '{"tokens": 5}')])
def test_a_failed_probe_falls_back_on_the_table(status, body, upstream, proxy):
    async def broken(request):
        if request.path == "/props":
            return web.json_response(
                {"chat_template": "", "model_alias": "x", "model_path": "/m/Laguna.gguf"}
            )
        return web.Response(status=status, text=body)

    upstream.other = broken
    reply = chat(proxy, model="x")
    assert (reply.reasoning, reply.parsed_calls) == ("Look.", [("read_file", ARGUMENTS)])


def test_behind_llama_swap_only_the_asked_model_is_probed(llama, upstream, proxy):
    server = llama(HERMES, TEXT)
    to_model = relay_to(
        server, lambda request: request.raw_path.removeprefix("/upstream/org/coder")
    )

    async def swap(request):
        if request.path == "/v1/models":
            return web.json_response(
                {"data": [{"id": m, "owned_by": "llama-swap"} for m in ("big", "org/coder")]}
            )
        return (
            await to_model(request)
            if request.path.startswith("/upstream/")
            else web.Response(status=404)
        )

    upstream.other, upstream.chat = swap, to_model
    assert chat(proxy, model="org/coder").parsed_calls == [("read_file", ARGUMENTS)]
    fetch(f"{proxy.url}/v1/chat/completions", {"model": "org/../big", "messages": QUESTION})
    assert not [seen.target for seen in upstream.seen if "big" in seen.target]


def said(reply):
    return reply.reasoning, reply.content, reply.parsed_calls


def failing(relay, path, fault, times):
    """Like `relay`, but the first `times` questions on `path` are slow, dropped or refused."""
    left = [fault] * times

    async def answer(request):
        if request.path == path and left:
            left.pop()
            if fault == "slow":
                await asyncio.sleep(2.5)
            elif fault == "dropped":
                request.transport.close()
            else:
                return web.Response(status=fault)
        return await relay(request)

    return answer


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "path, fault",
    [
        *(("/props", fault) for fault in ("slow", "dropped", 502, 503)),
        *(("/apply-template", fault) for fault in ("dropped", 502, 503)),
    ],
)
def test_a_first_probe_that_fails_is_asked_again(path, fault, stream, engine, upstream, proxy):
    """The model's name says nothing, so only the probes can tell how to read it."""
    upstream.chat = relay_to(engine)
    times = 2 if fault == "dropped" else 1  # aiohttp itself repeats a dropped GET once
    upstream.other = failing(upstream.chat, path, fault, times)
    assert said(chat(proxy, model="local", stream=stream)) == CALLED
    assert "WARNING could not ask the upstream" in proxy.log


@pytest.mark.parametrize("fault", ["dropped", 503])
def test_what_was_last_known_outlives_failed_probes(fault, engine, upstream, proxy):
    upstream.other = upstream.chat = relay_to(engine)
    assert said(chat(proxy, model="local")) == CALLED
    upstream.other = failing(upstream.chat, "/props", fault, times=9999)

    def has_fallen_back():
        assert said(chat(proxy, model="local")) == CALLED
        return "going by what it said before" in proxy.log

    eventually(has_fallen_back)


@pytest.fixture
def to_model(engine, upstream):
    """Makes the stand-in a llama-swap with one model, and returns what reaches that model."""
    relay = relay_to(engine, lambda request: request.raw_path.removeprefix("/upstream/coder"))
    listing = {"data": [{"id": "coder", "owned_by": "llama-swap"}]}

    async def swap(request):
        if request.path.startswith("/upstream/"):
            return await relay(request)
        return web.json_response(listing if request.path == "/v1/models" else {})

    upstream.other, upstream.chat = swap, relay
    return relay


def test_doctor_sees_a_llama_swap_filter_that_switches_thinking_off(to_model, engine, upstream):
    async def filtered(request):
        body = await request.json() | {"chat_template_kwargs": {"enable_thinking": False}}
        return web.json_response(fetch(f"{engine.url}/v1/chat/completions", body).json())

    assert doctor(upstream)[0] == []
    upstream.chat = filtered
    failed, output = doctor(upstream)
    assert ("filters" in failed, "setParams" in output) == (True, True)


def test_llama_swaps_banner_is_not_learnt_as_reasoning(to_model, upstream, proxy):
    banner = event({"choices": [{"delta": {"reasoning_content": "loading model: coder"}}]})
    upstream.chat = lambda request: play(request, [banner, *stream_of(TEXT[0])])
    assert said(chat(proxy, model="coder", stream=True)) == (
        "loading model: coderLook.",
        *CALLED[1:],
    )
    upstream.chat = to_model
    assert said(chat(proxy, model="coder", stream=True)) == CALLED


def test_a_prefill_that_the_servers_grammar_refuses_gets_a_fence(llama, upstream, start_proxy):
    async def like_gemma(request):
        if not (await request.json())["messages"][-1]["content"].startswith("```json"):
            error = {"message": "Failed to initialize samplers: std::exception"}
            return web.json_response({"error": error}, status=400)
        return await answer(request, '"Oslo"}')

    upstream.other, upstream.chat = relay_to(llama(HERMES, parses=True)), like_gemma
    proxy = start_proxy(upstream, "--route", "chat")
    for begun, status in [('{"town":', 200), ("It is", 400)]:
        messages = [*QUESTION, {"role": "assistant", "content": begun}]
        reply = chat(proxy, messages=messages, tools=None, response_format={"type": "json_object"})
        assert reply.response.status == status
    sent = [seen.json()["messages"][-1]["content"] for seen in upstream.chats]
    assert sent == ['{"town":', '```json\n{"town":', "It is"]
