"""The Messages and Responses APIs end to end: the official SDKs, llama-server, and faults."""

import asyncio
import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.llama import EOS_ID, pick, token_id
from tests.support.models import HERMES, LAGUNA, MISTRAL
from tests.support.stand_in import CALL, answer, chunk, stream_of
from tests.support.web import ARGUMENTS, PARAMETERS, QUESTION, fetch

APIS = ["--api", "messages", "--api", "responses"]
MESSAGES = {"model": "laguna", "max_tokens": 500, "messages": QUESTION}
MESSAGES["tools"] = [{"name": "read_file", "input_schema": PARAMETERS}]
RESPONSES = {"model": "laguna", "input": QUESTION}
RESPONSES["tools"] = [{"type": "function", "name": "read_file", "parameters": PARAMETERS}]
both = pytest.mark.parametrize(
    "path, body",
    [("/v1/messages", MESSAGES), ("/v1/responses", RESPONSES)],
    ids=["messages", "responses"],
)


@pytest.fixture
def steered(start_proxy, config):
    """These APIs have no logit_bias, so each alias brings the one that picks its text."""

    def start(server, biases, *flags):
        sections = (
            f'[aliases.{name}]\nmodel = "local"\ndefaults = {{ seed = 1, logit_bias = {bias} }}\n'
            for name, bias in biases.items()
        )
        return start_proxy(server, *APIS, *config("".join(sections)), *flags)

    return start


@pytest.fixture(params=[(LAGUNA, []), (MISTRAL, ["--stream-arguments"])], ids=["whole", "live"])
def looping(request, llama, steered):
    model, flags = request.param
    texts = [f"{model.thought}One moment.{model.call}", model.thought + model.answer]
    biases = {"first": pick(0)["logit_bias"], "second": pick(1)["logit_bias"]}
    return steered(llama(model, texts, "--special", "--api-key", "key"), biases, *flags)


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk_completes_a_tool_loop(stream, looping):
    client = anthropic.Anthropic(base_url=looping.url, api_key="key", max_retries=0)

    def turn(**fields):
        if not stream:
            return client.messages.create(**MESSAGES | fields)
        with client.messages.stream(**MESSAGES | fields) as events:
            return events.get_final_message()

    history = [*QUESTION, {"role": "system", "content": "A late message."}]
    first = turn(model="first", messages=history, system="Be brief.")
    thinking, text, use = first.content
    assert (thinking.thinking, text.text, use.input) == ("Look.", "One moment.", ARGUMENTS)
    assert first.stop_reason == "tool_use"
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "a + b"}
    history += [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = turn(model="second", messages=history, system="Be brief.")
    assert (second.content[-1].text, second.stop_reason) == ("It adds.", "end_turn")
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens > 0
    counted = client.messages.count_tokens(
        model="second", messages=history, system="Be brief.", tools=MESSAGES["tools"]
    )
    assert counted.input_tokens == second.usage.input_tokens + second.usage.cache_read_input_tokens
    assert turn(model="second", max_tokens=3).stop_reason == "max_tokens"
    by_other_header = fetch(f"{looping.url}/v1/messages?beta=true", MESSAGES, {"x-api-key": "key"})
    assert by_other_header.status == 200
    refused = fetch(f"{looping.url}/v1/messages", MESSAGES)
    assert (refused.status, refused.json()["error"]["type"]) == (401, "authentication_error")


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_completes_a_responses_tool_loop(stream, looping):
    client = openai.OpenAI(base_url=f"{looping.url}/v1", api_key="key", max_retries=0)

    def turn(**fields):
        if not stream:
            return client.responses.create(**RESPONSES | fields)
        with client.responses.stream(**RESPONSES | fields) as events:
            return events.get_final_response()

    first = turn(model="first")
    reasoning, _, call = first.output
    assert (reasoning.content[0].text, first.output_text) == ("Look.", "One moment.")
    assert (call.name, json.loads(call.arguments)) == ("read_file", ARGUMENTS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "a + b"}
    late = {"role": "developer", "content": "A late message."}
    second = turn(model="second", input=[*QUESTION, *first.output, result, late])
    assert (second.output_text, second.status) == ("It adds.", "completed")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens > 0
    cut = client.responses.create(**RESPONSES | {"model": "second", "max_output_tokens": 3})
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@both
def test_context_overflow_is_the_400_that_agents_compact_on(path, body, llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA, ["Hi"], "--ctx-size", "256"), *APIS)
    long = [{"role": "user", "content": "x" * 999}]
    response = fetch(proxy.url + path, body | {"messages": long, "input": long, "stream": True})
    error = response.json()["error"]
    assert (response.status, response.json()["type"]) == (400, "error")
    assert (error["type"], error["code"]) == ("invalid_request_error", "context_length_exceeded")
    assert error["message"].startswith("prompt is too long: 1")
    assert error["message"].endswith(" tokens > 256 maximum")


def test_a_chat_overflow_keeps_its_fields_and_gains_the_usual_words(llama, start_proxy):
    server = llama(LAGUNA, ["Hi"], "--ctx-size", "256", parses=True)
    body = {"messages": [{"role": "user", "content": "x" * 999}], "stream": True}
    alone, ours = (
        fetch(f"{each.url}/v1/chat/completions", body) for each in (server, start_proxy(server))
    )
    theirs, error = alone.json()["error"], ours.json()["error"]
    assert (ours.status, error | {"message": ""}) == (400, theirs | {"message": ""})
    assert error["message"].startswith(theirs["message"])
    for words in ("context_length_exceeded", "prompt is too long", "context length is 256 tokens"):
        assert words in error["message"]


def test_what_would_wedge_an_agent_is_left_out(llama, steered):
    """The template refuses this effort, and a user after a result; the model cannot see."""
    strict = (
        "{% if reasoning_effort == 'max' %}{{ raise_exception('no') }}{% endif %}"
        "{% for m in messages[1:] %}"
        "{% if m.role == 'user' and messages[loop.index0].role == 'tool' %}"
        "{{ raise_exception('no') }}{% endif %}{% endfor %}"
    )
    bias = [[token_id(HERMES, "</think>"), 50], [ord("}"), 50], [EOS_ID, 100]]
    proxy = steered(llama(HERMES._replace(template=strict + HERMES.template)), {"laguna": bias})
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "AA=="},
    }
    use = {"type": "tool_use", "id": "a", "name": "read_file", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    request = MESSAGES | {"messages": QUESTION + turns}
    request |= {"output_config": {"effort": "max"}, "tool_choice": {"type": "any"}}
    assert fetch(f"{proxy.url}/v1/messages", request).json()["content"][-1]["name"] == "read_file"


@both
def test_without_the_flag_or_past_the_filter_the_path_is_forwarded(
    path, body, upstream, start_proxy
):
    plain, filtered = start_proxy(upstream), start_proxy(upstream, *APIS, "--model-id", "other")
    for proxy in (plain, plain, filtered):
        assert fetch(proxy.url + path, body).json() == {"detail": "Not Found"}
        assert (upstream.seen[-1].target, upstream.seen[-1].json()) == (path, body)
    assert plain.log.count(f"--api {path[4:]}") == 1


@both
def test_errors_before_and_during_a_stream(path, body, upstream, start_proxy):
    proxy = start_proxy(upstream, *APIS)
    assert fetch(proxy.url + path, b"{oops").status == 400
    upstream.plays([b'data: {"error": {"message": "bad regex", "code": 400}}\n\n'])
    early = fetch(proxy.url + path, body | {"stream": True})
    assert (early.status, early.json()["error"]["message"]) == (400, "bad regex")
    upstream.plays([*stream_of(CALL)[:10], None])
    assert fetch(proxy.url + path, body).status == 502
    events = fetch(proxy.url + path, body | {"stream": True}).events()
    assert events[-1]["type"] == ("error" if body is MESSAGES else "response.failed")
    assert CALL[13:27] in json.dumps(events)


@both
def test_keep_alives_through_a_long_wait_for_the_status(path, body, upstream, start_proxy):
    proxy = start_proxy(upstream, *APIS, "--keep-alive", "0.05")

    async def late(request):
        await asyncio.sleep(1)
        if len(upstream.chats) == 1:
            return await answer(request, CALL)
        return web.json_response({"error": {"type": "exceed_context_size_error"}}, status=400)

    upstream.chat = late
    sign = b'"thinking_delta","thinking":""' if body is MESSAGES else b"event: response.in_progress"
    for outcome in (b"read_file", b"context_length_exceeded"):
        response = fetch(proxy.url + path, body | {"stream": True})
        assert (response.status, response.body.count(sign) > 2) == (200, True)
        assert outcome in response.body


def test_namespaced_and_custom_calls_are_named_back(upstream, start_proxy):
    proxy = start_proxy(upstream, *APIS)
    space = {"type": "namespace", "name": "fs", "tools": [{"type": "function", "name": "ls"}]}
    upstream.says(
        "</think><tool_call>fs__ls</tool_call><tool_call>fs.ls</tool_call>"
        '<tool_call>patch<arg_key>input</arg_key><arg_value>{"a"}\n</arg_value></tool_call>'
    )
    request = RESPONSES | {"tools": [space, {"type": "custom", "name": "patch"}]}
    *listings, patch = fetch(f"{proxy.url}/v1/responses", request).json()["output"]
    assert [(item["namespace"], item["name"]) for item in listings] == [("fs", "ls")] * 2
    assert (patch["type"], patch["input"]) == ("custom_tool_call", '{"a"}\n')


def test_an_unrecognised_model_and_the_upstreams_own_parsing(upstream, start_proxy):
    proxy = start_proxy(upstream, *APIS)
    calls = [
        {"index": 0, "function": part}
        for part in ({"name": "f", "arguments": '{"a"'}, {"arguments": ":1}"})
    ]
    deltas = [
        {"reasoning_content": "Hm."},
        {"content": "So"},
        *({"tool_calls": [c]} for c in calls),
    ]
    upstream.plays([*map(chunk, deltas), chunk({}, "tool_calls")])
    reply = fetch(f"{proxy.url}/v1/messages", MESSAGES | {"model": "unheard-of"}).json()
    thinking, text, use = reply["content"]
    assert (thinking["thinking"], text["text"], use["input"]) == ("Hm.", "So", {"a": 1})
    assert reply["stop_reason"] == "tool_use"


def test_max_tokens_is_required_to_generate(upstream, start_proxy):
    request = {"model": "laguna", "messages": QUESTION}
    response = fetch(f"{start_proxy(upstream, *APIS).url}/v1/messages", request)
    assert (response.status, response.json()["error"]["message"]) == (
        400,
        "max_tokens: is required",
    )


@pytest.mark.parametrize("said", ["garbage", "{}", '{"prompt": "", "tokens": 5}'])
def test_a_tokenizer_that_gives_no_count_is_a_502(said, upstream, start_proxy):
    async def broken(request):
        is_props = request.path == "/props"
        return web.Response(text='{"build_info": ""}' if is_props else said)

    upstream.other = broken
    response = fetch(f"{start_proxy(upstream, *APIS).url}/v1/messages/count_tokens", MESSAGES)
    assert (response.status, response.json()["error"]["type"]) == (502, "api_error")


@both
@pytest.mark.parametrize("padding", [0, 2**17])
def test_a_request_asks_a_silent_upstream_what_it_is_only_once(
    path, body, padding, upstream, start_proxy
):
    async def hangs_up(request):
        request.transport.close()
        await asyncio.sleep(999)

    upstream.other = hangs_up
    proxy = start_proxy(upstream, *APIS)
    fetch(f"{proxy.url}/v1/chat/completions", {"model": "laguna"})
    for_chat = len(upstream.seen)
    assert fetch(proxy.url + path, body | {"padding": " " * padding}).status == 200
    assert len(upstream.seen) == 2 * for_chat


def test_a_limit_of_zero_only_fills_the_prompt_cache(llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA, [LAGUNA.thought + LAGUNA.answer], parses=True), *APIS)
    client = anthropic.Anthropic(base_url=proxy.url, api_key="none")
    first = client.messages.create(**MESSAGES | {"max_tokens": 0})
    with client.messages.stream(**MESSAGES | {"max_tokens": 0}) as events:
        second = events.get_final_message()
    for reply in (first, second):
        assert (reply.content, reply.stop_reason, reply.usage.output_tokens) == (
            [],
            "max_tokens",
            0,
        )
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens - 1 > 0
    assert fetch(f"{proxy.url}/v1/messages", MESSAGES | {"max_tokens": -1}).status == 400


def test_counting_a_deeply_nested_request_is_never_a_bare_500(llama, start_proxy):
    proxy = start_proxy(llama(HERMES, parses=True), "--api", "messages")
    statuses = set()
    for depth in (100, 250, 500, 900, 980, 1020, 5000):
        schema = '{"properties":{"a":' * (depth // 2) + "{}" + "}}" * (depth // 2)
        tools = f'[{{"name":"f","input_schema":{schema}}}]'
        body = f'{{"model":"m","messages":[{{"role":"user","content":"a"}}],"tools":{tools}}}'
        reply = fetch(f"{proxy.url}/v1/messages/count_tokens", body.encode())
        statuses.add(reply.status)
        assert reply.json().keys() & {"input_tokens", "error"}
    assert statuses == {200, 400}
