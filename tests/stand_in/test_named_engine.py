"""`--engine` overrules what the upstream looks like."""

from tests.support.launch import list_models
from tests.support.processes import run
from tests.support.web import chat


def test_a_named_engine_is_taken_for_what_it_is_said_to_be(upstream, start_proxy):
    list_models(upstream, {"laguna": 4096}, owner="a gateway")
    assert chat(start_proxy(upstream, "--engine", "vllm")).calls
    targets = {seen.target for seen in upstream.seen}
    assert ("/tokenize" in targets, "/props" in targets) == (True, False)


def test_openai_turns_off_what_is_particular_to_an_engine(upstream, start_proxy):
    list_models(upstream, {"laguna": 4096}, owner="vllm")
    assert chat(start_proxy(upstream, "--engine", "openai")).calls
    assert {seen.target for seen in upstream.seen} == {"/v1/models", "/v1/chat/completions"}


def test_an_unknown_engine():
    assert "'llama-server', 'vllm', 'openai', 'gradio'" in run("--engine", "other").stderr
