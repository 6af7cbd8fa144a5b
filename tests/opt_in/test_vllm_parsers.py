"""A real vLLM with no parser, with each and with both, on the cued model: make test-vllm."""

import json
import shutil

import pytest

from tests.support.admin import ADMIN, newest
from tests.support.cued_model import ANSWER, CALL, JSON, THOUGHT, CuedModel, llama_config
from tests.support.differential import (
    APIS,
    Case,
    Client,
    compare,
    dead_turn,
    every_case,
    looping_turn,
)
from tests.support.processes import Proxy
from tests.support.vllm import HOME, Vllm
from tests.support.web import ARGUMENTS, PARAMETERS, QUESTION, chat, fetch

pytestmark = pytest.mark.vllm
_TOOLS = "--enable-auto-tool-choice --tool-call-parser"
SETUPS = {
    "no-parser": ("qwen-xml", ""),
    "hermes": ("hermes", f"{_TOOLS} hermes"),
    "qwen3_coder": ("qwen-xml", f"{_TOOLS} qwen3_coder"),
    "reasoning": ("hermes", "--reasoning-parser qwen3"),
    "both": ("qwen-xml", f"{_TOOLS} qwen3_coder --reasoning-parser qwen3"),
}
CALLING = {"model": "local", "temperature": 0, "max_tokens": 60}
CALLING["messages"] = [{"role": "user", "content": f"Read it. {CALL}"}]


@pytest.fixture(scope="module", params=SETUPS)
def vllm(request, tmp_path_factory):
    dialect, flags = SETUPS[request.param]
    model = CuedModel(dialect).write_folder(tmp_path_factory.mktemp("vllm"))
    with Vllm(model, "--enable-prompt-tokens-details", *flags.split()) as server:
        server.flags = flags
        yield server


@pytest.fixture(scope="module")
def proxy(vllm):
    with Proxy(vllm.url, *APIS, *ADMIN) as started:
        yield started


@pytest.fixture(scope="module")
def clients(vllm, proxy):
    return Client(vllm.url), Client(proxy.url)


@every_case
def test_never_worse(case, clients):
    compare(*clients, case)


def test_the_very_first_answer_is_held(vllm, start_proxy):
    reply = Client(start_proxy(vllm).url).ask(Case("json", thinks=True, stream=True, api="chat"))
    assert (reply.reasoning, reply.content, reply.is_finished) == (THOUGHT, JSON, True)


def test_a_call_in_a_reply_that_cannot_be_streamed(proxy):
    reply = chat(proxy, kv_transfer_params={"unused": 1}, **CALLING)
    assert reply.parsed_calls == [("read_file", ARGUMENTS)]


def test_a_reply_that_is_put_together_has_all_that_the_engines_own_has(vllm, proxy):
    def paths(value, path=()):
        if not isinstance(value, dict | list):
            return set() if value is None else {path}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {found for key, item in items for found in paths(item, (*path, key))}

    request = {"model": "local", "messages": QUESTION, "temperature": 0}
    request |= {"chat_template_kwargs": {"enable_thinking": False}, "return_token_ids": True}
    own, ours = (fetch(f"{it.url}/v1/chat/completions", request).json() for it in (vllm, proxy))
    assert paths(own) - paths(ours) == set()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fields", [{}, {"tools": None}, {"tool_choice": "none"}], ids=str)
def test_a_turn_that_dies_in_its_reasoning_goes_on(fields, stream, vllm, proxy):
    assert ANSWER not in dead_turn(vllm, stream=stream, tools=None).content
    reply = dead_turn(proxy, stream=stream, **fields)
    assert (reply.reasoning, reply.content, reply.finish) == (THOUGHT, ANSWER, "stop")


def test_each_dead_choice_goes_on(proxy):
    choices = dead_turn(proxy, n=2, temperature=0.01).response.json()["choices"]
    assert [choice["message"]["content"] for choice in choices] == [ANSWER, ANSWER]


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_that_loops_is_ended(stream, proxy):
    reply = looping_turn(proxy, stream=stream)
    assert (reply.content, reply.finish) == (ANSWER, "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_the_inspector_has_the_call_and_the_cache_figures(stream, proxy):
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    for _ in range(2):
        chat(proxy, stream=stream, **CALLING, **usage)
    entry = newest(proxy)
    (call,) = entry["parsed"]["calls"]
    assert (call["name"], json.loads(call["arguments"])) == ("read_file", ARGUMENTS)
    assert 0 < entry["tokens"]["cached_tokens"] <= entry["tokens"]["prompt_tokens"]


def test_mistrals_own_tokenizer(tmp_path, keep, start_proxy):
    (tokenizer,) = HOME.glob("lib/*/site-packages/mistral_common/data/tekken_240911.json")
    shutil.copy(tokenizer, tmp_path / "tekken.json")
    (tmp_path / "config.json").write_text(json.dumps(llama_config(131072, 1, 2)))
    vllm = keep(Vllm(tmp_path, "--tokenizer-mode", "mistral", "--load-format", "dummy"))
    proxy = start_proxy(vllm, *APIS)
    messages = {"model": "local", "messages": QUESTION, "max_tokens": 3}
    tools = {"tools": [{"name": "read_file", "input_schema": PARAMETERS}]}
    responses = {"model": "local", "input": "Hi", "max_output_tokens": 3}
    for path, request in [
        ("messages", messages | {"thinking": {"type": "adaptive"}}),
        ("messages", messages | tools | {"thinking": {"type": "disabled"}}),
        ("responses", responses | {"reasoning": {"effort": "medium"}}),
        ("responses", responses | {"reasoning": {"effort": "none"}}),
    ]:
        assert fetch(f"{proxy.url}/v1/{path}", request).status == 200
