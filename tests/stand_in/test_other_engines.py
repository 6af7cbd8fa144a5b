"""What vLLM and SGLang do that a client must not suffer from."""

import pytest
from aiohttp import web

from tests.stand_in.test_vllm_stand_in import THINKING
from tests.stand_in.test_vllm_stand_in import vllm as vllm
from tests.support.processes import run
from tests.support.stand_in import chunk
from tests.support.web import QUESTION, chat, fetch

APIS = ["--api", "messages", "--api", "responses"]
ASKED = {"model": "laguna", "max_tokens": 9, "messages": QUESTION, "input": QUESTION}


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_is_read_again_once_vllm_has_lost_its_parser(stream, vllm, proxy):
    unparsed = vllm.chat
    parts = [{"reasoning": "Hm."}, {"content": "So."}]
    vllm.plays([*(chunk(part, model="local") for part in parts), chunk({}, "stop", "local")])
    parsed = chat(proxy, stream=True, **THINKING)
    assert (parsed.reasoning, parsed.content) == ("Hm.", "So.")
    vllm.chat, vllm.text = unparsed, "Hm.</think>So."
    for _ in range(2):
        reply = chat(proxy, stream=stream, **THINKING)
        assert (reply.reasoning, reply.content) == ("Hm.", "So.")


def test_a_model_that_was_stopped_for_looping_ran_out_of_tokens(upstream, start_proxy):
    proxy = start_proxy(upstream, *APIS)
    upstream.says("</think>Again and again and", "repetition")
    reply = chat(proxy, stream=True)
    assert (reply.content, reply.finish, reply.error) == ("Again and again and", "repetition", None)
    assert fetch(f"{proxy.url}/v1/messages", ASKED).json()["stop_reason"] == "max_tokens"
    assert fetch(f"{proxy.url}/v1/responses", ASKED).json()["status"] == "incomplete"


def test_sglangs_overflow_is_the_400_that_agents_compact_on(upstream, start_proxy):
    message = "The input (9000 tokens) is longer than the model's context length (8192 tokens)."
    upstream.replies(400, {"object": "error", "message": message, "code": 400})
    proxy = start_proxy(upstream, *APIS)
    for path in ("/v1/messages", "/v1/responses"):
        response = fetch(proxy.url + path, ASKED)
        assert (response.status, response.json()["error"]["code"]) == (
            400,
            "context_length_exceeded",
        )


def test_doctor_names_the_flags_that_gpt_oss_needs_on_vllm(upstream):
    async def other(request):
        listing = {"data": [{"id": "gpt-oss-20b", "owned_by": "vllm"}]}
        return web.json_response(listing, status=200 if request.path == "/v1/models" else 404)

    upstream.other = other
    upstream.says("")  # vLLM's own parser has dropped the call
    result = run("doctor", "--upstream", upstream.url)
    fix = "fix: restart vLLM with --enable-auto-tool-choice --tool-call-parser openai"
    assert (result.returncode, fix in result.stdout) == (1, True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("answer", ["Hello.", "Hello, and more. " * 40 + "Bye."], ids=len)
def test_an_answer_is_not_lost_to_a_guess_from_the_name(answer, stream, upstream, proxy):

    async def listing(request):
        return web.json_response({"data": [{"id": "qwen3.5:9b"}]})

    upstream.other = listing
    asked = {"model": "qwen3.5:9b", "stream": stream}
    upstream.says(answer)
    first, second = chat(proxy, **asked), chat(proxy, **asked)
    assert (first.content, second.content, second.reasoning) == (answer, answer, "")
    # A long stream has gone out as reasoning by the time that its end shows the guess wrong.
    assert first.reasoning == (answer if stream and len(answer) > 400 else "")
    upstream.says("Hm.</think>So.")
    assert "So." in chat(proxy, **asked).content
    reasoned = chat(proxy, **asked)
    assert (reasoned.reasoning, reasoned.content) == ("Hm.", "So.")
    upstream.says(answer)
    assert chat(proxy, **asked).content == answer


def test_an_unseen_template_gets_an_opening_schema_as_a_system_message(upstream, proxy):
    chat(proxy, tools=None, response_format={"type": "json_object"})
    system, question = upstream.chats[0].json()["messages"]
    assert (system["role"], "JSON object" in system["content"]) == ("system", True)
    assert question == {"role": "user", "content": "What does it do?"}
