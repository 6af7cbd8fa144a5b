"""vLLM with no parser flags. The stand-in refuses what the real one refuses (see test_vllm.py)."""

import json

import pytest
from aiohttp import web

from tests.support.gbnf_matcher import Matcher
from tests.support.models import HERMES
from tests.support.processes import eventually
from tests.support.stand_in import answer, chunk, play
from tests.support.web import ARGUMENTS, QUESTION, TOOLS, chat, fetch

CONTEXT = 1000
JSON_MODE = {"tools": None, "response_format": {"type": "json_object"}}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


def render(body):
    if "prompt" in body:
        return body["prompt"]
    calls = [c["function"] for m in body["messages"] for c in m.get("tool_calls", ())]
    turns = [m["content"] for m in body["messages"]]
    turns += [
        f'<tool_call>{{"name": "{c["name"]}", "arguments": {c["arguments"]}}}</tool_call>'
        for c in calls
    ]
    thinks = body.get("chat_template_kwargs", {}).get("enable_thinking", "reasoning_effort" in body)
    return "<|im_end|>".join([*turns, "assistant\n<think>\n" if thinks else "assistant\n"])


def refusal(body):
    choice = body.get("tool_choice", "auto" if body.get("tools") else None)
    if body.get("tools") == [] or (choice not in (None, "none") and not body.get("tools")):
        return "`tools` must be set, and not be empty"
    if choice not in (None, "none"):
        return "this tool choice requires --tool-call-parser to be set"
    if body.get("response_format") and body.get("structured_outputs"):
        return "You can only use one kind of constraints for structured outputs"
    if body.get("max_tokens", 0) > CONTEXT:
        return f"max_tokens cannot be greater than max_model_len={CONTEXT}."
    if body.get("max_tokens", 0) + len(render(body)) > CONTEXT:
        return f"This model's maximum context length is {CONTEXT} tokens."
    return None


@pytest.fixture
def vllm(upstream):
    upstream.text = HERMES.call

    async def other(request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "local", "root": "./m", "owned_by": "vllm"}]})
        if request.path == "/tokenize":
            return web.json_response({"tokens": list(map(ord, render(await request.json())))})
        if request.path == "/detokenize":
            return web.json_response(
                {"prompt": "".join(map(chr, (await request.json())["tokens"]))}
            )
        return web.json_response({"detail": "Not Found"}, status=404)

    async def completions(request):
        body = await request.json()
        if message := refusal(body):
            return web.json_response({"error": {"message": message, "code": 400}}, status=400)
        text = upstream.text
        if body.get("skip_special_tokens", True):
            text = text.replace("<tool_call>", "")
        prompt = render(body) if body.get("return_prompt_text") else None
        return await answer(request, text, model="local", prompt_text=prompt)

    upstream.other, upstream.chat = other, completions
    return upstream


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_request_succeeds(stream, vllm, proxy):
    assert chat(vllm).response.status == 400
    for fields in ({}, {"tool_choice": "auto"}):
        reply = chat(proxy, stream=stream, **fields)
        assert reply.parsed_calls == [("read_file", ARGUMENTS)]
        assert b"prompt_text" not in reply.response.body
    assert chat(proxy, stream=stream, tools=[], tool_choice="auto").response.status == 200
    assert b"What does it do" in chat(proxy, stream=stream, return_prompt_text=True).response.body


@pytest.mark.parametrize("stream", [False, True])
def test_the_real_prompt_decides_the_start_region(stream, vllm, proxy):
    vllm.text = "Hm."
    assert chat(proxy, stream=stream).content == "Hm."
    assert chat(proxy, stream=stream, reasoning_effort="high").reasoning == "Hm."
    vllm.text = "Hm.</think>So."
    hidden = chat(proxy, stream=stream, include_reasoning=False, **THINKING)
    assert (hidden.reasoning, hidden.content) == ("", "So.")


def test_constraints_become_a_structural_tag(vllm, proxy):
    def tag(**fields):
        assert chat(proxy, **fields).response.status == 200
        sent = vllm.chats[-1].json().get("structured_outputs")
        return sent and json.loads(sent["structural_tag"])["format"]

    assert tag(tools=None) is tag(**JSON_MODE) is None
    no_call = Matcher(tag(tool_choice="none")["grammar"])
    assert (no_call.allows("Hello."), no_call.allows("<tool_call>read_file")) == (True, False)
    free, forced = (Matcher(tag(tool_choice=each)["grammar"]) for each in ("auto", "required"))
    assert (free.allows("Hello."), forced.allows("Hello.")) == (True, False)
    assert "read_file" in tag()["grammar"]
    assert "read_file" in tag(tool_choice="required")["grammar"]
    assert tag(**JSON_MODE | THINKING)["elements"][1] == {
        "type": "json_schema",
        "json_schema": {"type": "object"},
    }
    named = {"type": "function", "function": {"name": "absent"}}
    assert chat(proxy, tool_choice=named).error["param"] == "tool_choice"


def test_messages_on_vllm(vllm, start_proxy):
    url = start_proxy(vllm, "--api", "messages").url + "/v1/messages"
    tools = [{"name": "read_file", "input_schema": TOOLS[0]["function"]["parameters"]}]
    request = {"model": "claude-x", "max_tokens": 32000, "messages": QUESTION, "tools": tools}
    assert fetch(url, request, {"x-api-key": "k"}).json()["content"][0]["input"] == ARGUMENTS
    assert (vllm.chats[-1].json()["model"], vllm.chats[-1].headers["Authorization"]) == (
        "local",
        "Bearer k",
    )
    assert fetch(f"{url}/count_tokens", request).json() == {"input_tokens": len(render(request))}
    long = request | {"messages": [{"role": "user", "content": "x" * CONTEXT}]}
    assert fetch(url, long).json()["error"]["code"] == "context_length_exceeded"


def test_the_next_prompt_is_sent_during_a_pause(vllm, start_proxy):
    messages = [{"role": "user", "content": "x" * 2500}]
    vllm.chat = lambda request: answer(request, "Done. " * 100, model="local")
    chat(start_proxy(vllm), model="local", messages=messages, tools=None, cache_salt="mine")
    (sent,) = eventually(lambda: [it.json() for it in vllm.seen if it.target == "/v1/completions"])
    following = render({"messages": [*messages, {"content": ("Done. " * 100).strip()}]})
    assert "".join(map(chr, sent["prompt"]))[:3100] == following[:3100]
    assert (sent["max_tokens"], sent["cache_salt"]) == (1, "mine")


@pytest.mark.parametrize("fields", [{}, {"prompt_logprobs": 1}], ids=["assembled", "whole"])
def test_a_tool_parser_does_not_drop_the_call_of_an_unstreamed_reply(fields, vllm, proxy):
    assert chat(proxy, **fields).parsed_calls == [("read_file", ARGUMENTS)]
    function = {"name": "read_file", "arguments": json.dumps(ARGUMENTS)}
    calls = {"tool_calls": [{"index": 0, "id": "own", "type": "function", "function": function}]}

    async def with_parser(request):
        body = await request.json()
        if body.get("stream"):
            return await play(request, [chunk(calls), chunk({}, "tool_calls")])
        message = {"role": "assistant"} | (calls if body.get("tool_choice") else {})
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    vllm.chat = with_parser
    assert chat(proxy, **fields).parsed_calls == [("read_file", ARGUMENTS)]


def test_a_reasoning_parser_is_known_before_the_first_grammar(vllm, proxy):
    message = {"role": "assistant", "reasoning": "Hm.", "content": "{}"}
    vllm.replies(200, {"choices": [{"message": message, "finish_reason": "stop"}]})
    assert chat(proxy, **JSON_MODE, **THINKING).content == "{}"
    sent = vllm.chats[-1].json()
    assert ("structured_outputs" in sent, "response_format" in sent) == (False, True)


def test_mistrals_tokenizer_is_sent_no_template_arguments(vllm, start_proxy):
    usual = vllm.chat

    async def as_mistral(request):
        if "chat_template_kwargs" in await request.json():
            error = {"message": "chat_template is not supported for Mistral tokenizers."}
            return web.json_response({"error": error}, status=400)
        return await usual(request)

    vllm.chat, vllm.text = as_mistral, "</think>So."
    url = start_proxy(vllm, "--api", "responses").url + "/v1/responses"
    for asked, sent in (("medium", "high"), ("none", "none")):
        assert fetch(url, {"input": "Hi", "reasoning": {"effort": asked}}).status == 200
        assert vllm.chats[-1].json()["reasoning_effort"] == sent
    assert sum("chat_template_kwargs" in seen.json() for seen in vllm.chats) == 1
