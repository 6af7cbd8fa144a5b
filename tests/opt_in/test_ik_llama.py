"""A real ik_llama.cpp: make test-ik-llama, with IK_LLAMA_SERVER set to its llama-server."""

import os

import pytest

from tests.support.cued_model import ANSWER, THOUGHT, CuedModel
from tests.support.differential import APIS, Client, compare, dead_turn, every_case, looping_turn
from tests.support.models import KIMI
from tests.support.processes import Proxy, Server, run
from tests.support.talker import write_model
from tests.support.web import ARGUMENTS, QUESTION, chat

pytestmark = pytest.mark.ik_llama


def start(model, *flags):
    argv = ["-m", model, "-a", "local", "-c", 4096, "-t", 1, "-fa", "off", *flags]
    return Server(os.environ["IK_LLAMA_SERVER"], *argv)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return CuedModel().write_gguf(tmp_path_factory.mktemp("ik") / "model.gguf")


@pytest.fixture(scope="module")
def ik(model):
    with start(model, "--jinja") as server:
        yield server


@pytest.fixture(scope="module")
def proxy(ik):
    with Proxy(ik.url, *APIS) as started:
        yield started
        assert "could not ask" not in started.log


@pytest.fixture(scope="module")
def clients(ik, proxy):
    return Client(ik.url), Client(proxy.url)


def ask(proxy, **fields):
    return chat(proxy, **{"model": "local", "temperature": 0, "max_tokens": 60} | fields)


@every_case
def test_never_worse(case, clients):
    compare(*clients, case)


@pytest.mark.parametrize("stream", [False, True])
def test_how_a_reply_ends(stream, proxy):
    assert ask(proxy, stream=stream, max_tokens=1).finish == "length"
    stopped = ask(proxy, stream=stream, stop=" adds")
    assert (stopped.content, stopped.finish) == ("It", "stop")


def test_the_cache_is_counted(proxy):
    usage = [ask(proxy).response.json()["usage"] for _ in range(2)][1]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def test_logprobs(proxy):
    reply = ask(proxy, tools=None, logprobs=True, top_logprobs=2)
    entries = reply.response.json()["choices"][0]["logprobs"]["content"]
    assert (reply.content, ANSWER in [entry["token"] for entry in entries]) == (ANSWER, True)


def test_a_prefill_while_thinking_is_on(ik, proxy):
    messages = [*QUESTION, {"role": "assistant", "content": "So:\n\n"}]
    assert ask(ik, messages=messages).response.status == 500
    reply = ask(proxy, messages=messages)
    assert (reply.reasoning, reply.content) == ("", ANSWER)


def test_a_reasoning_budget(proxy):
    reply = ask(proxy, thinking_budget_tokens=0)
    assert (reply.reasoning, reply.content) == ("", ANSWER)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fields", [{}, {"tools": None}, {"tool_choice": "none"}], ids=str)
def test_a_turn_that_dies_in_its_reasoning_goes_on(fields, stream, ik, proxy):
    assert dead_turn(ik, stream=stream, **fields).content == ""
    reply = dead_turn(proxy, stream=stream, **fields)
    assert (reply.reasoning, reply.content, reply.finish) == (THOUGHT, ANSWER, "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_that_loops_is_ended(stream, proxy):
    reply = looping_turn(proxy, stream=stream)
    assert (reply.content, reply.finish) == (ANSWER, "stop")


def test_markers_that_are_control_tokens(tmp_path, keep, start_proxy):
    write_model(tmp_path / "model.gguf", KIMI, [KIMI.thought + KIMI.call])
    proxy = start_proxy(keep(start(tmp_path / "model.gguf", "--jinja")))
    assert ask(proxy).parsed_calls == [("read_file", ARGUMENTS)]


def test_doctor(ik, model, keep):
    said = run("doctor", "--upstream", ik.url).stdout
    assert all(words in said for words in ("ik_llama.cpp", "qwen-xml", "raw: /apply-template"))
    without_jinja = run("doctor", "--upstream", keep(start(model)).url, "--dialect", "qwen-xml")
    assert "fix: restart ik_llama.cpp with --jinja" in without_jinja.stdout
