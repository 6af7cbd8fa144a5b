"""Probes are few, shared and harmless. A recording relay stands before a real llama-server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.models import HERMES
from tests.support.stand_in import relay_to
from tests.support.web import ARGUMENTS, QUESTION, TOOLS, chat, fetch

TEXT = [HERMES.thought + HERMES.call]


def test_probes_are_shared_and_cached_and_carry_the_key(llama, upstream, proxy):
    upstream.other = upstream.chat = relay_to(llama(HERMES, TEXT))
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: chat(proxy, {"Authorization": "Bearer k"}), range(16)))
    assert {reply.reasoning for reply in replies} == {"Look."}
    assert [seen.target for seen in upstream.seen].count("/apply-template") == 3
    assert {seen.headers["Authorization"] for seen in upstream.seen} == {"Bearer k"}
    assert upstream.chats[0].json() == {"model": "laguna", "messages": QUESTION, "tools": TOOLS}


def test_the_start_region_follows_the_last_role_and_the_tools(llama, start_proxy):
    opens = "{% if tools and messages[-1].role == 'user' %}"
    model = HERMES._replace(template=HERMES.template.replace("{% if enable_thinking %}", opens))
    proxy = start_proxy(llama(model, ["Yes."]))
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
