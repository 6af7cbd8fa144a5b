"""A real Ollama, with the cued model: make test-ollama."""

import json
import subprocess

import pytest

from tests.support.cued_model import ANSWER, THOUGHT, CuedModel
from tests.support.differential import APIS, TASKS, Client, compare, dead_turn, every_case
from tests.support.llama import required
from tests.support.processes import Process, Proxy, clean_environment, free_port, listens, run
from tests.support.stand_in import relay_to
from tests.support.web import QUESTION, fetch

pytestmark = pytest.mark.ollama
NAME = "qwen3.5:9b"
MODELS = {
    NAME: "RENDERER qwen3.5\nPARSER qwen3.5\nPARAMETER temperature 0.25\n",
    "plain:1b": 'TEMPLATE "{{ .Prompt }}\n\n"\n',
}


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    program, home, port = required("ollama"), tmp_path_factory.mktemp("ollama"), free_port()
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_MODELS": str(home / "models"), "OLLAMA_CONTEXT_LENGTH": "4096"}
    weights = CuedModel().write_gguf(home / "model.gguf")
    with Process(program, "serve", env=env) as server:
        server.url = f"http://127.0.0.1:{port}"
        server.wait_for(lambda: listens(port))
        for name, lines in MODELS.items():
            settings = "PARAMETER num_thread 1\nPARAMETER repeat_penalty 1\n"
            (home / "Modelfile").write_text(f"FROM {weights}\n{settings}{lines}")
            create = [program, "create", name, "-f", home / "Modelfile"]
            subprocess.run(create, env=clean_environment(**env), check=True, capture_output=True)
        yield server


@pytest.fixture(scope="module")
def proxy(ollama):
    with Proxy(ollama.url, *APIS) as started:
        yield started


@pytest.fixture(scope="module")
def clients(ollama, proxy):
    def switch(thinks):
        return {} if thinks else {"reasoning_effort": "none"}

    return [Client(each.url, NAME, switch) for each in (ollama, proxy)]


@every_case
def test_never_worse(case, clients):
    # Ollama forces no call, and with thinking off it holds this model to no schema.
    is_unheld = case.task == "json" and not case.thinks
    compare(*clients, case, ["calls"] * bool(TASKS[case.task].forces) + ["content"] * is_unheld)


@pytest.mark.parametrize("name, effort", [("plain:1b", "high"), (NAME, "xhigh")])
def test_an_effort_that_its_chat_route_would_refuse(name, effort, proxy):
    request = {"model": name, "messages": QUESTION, "max_tokens": 9, "temperature": 0}
    request |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
    assert fetch(f"{proxy.url}/v1/messages", request).json()["content"][-1]["text"] == ANSWER


def test_a_messages_request_keeps_its_reasoning_and_the_models_sampling(
    ollama, upstream, start_proxy
):
    upstream.chat = upstream.other = relay_to(ollama)
    thought = {"type": "thinking", "thinking": "A plan.", "signature": ""}
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "1"}
    turns = [
        {"role": "assistant", "content": [thought, call]},
        {"role": "user", "content": [result]},
    ]
    request = {"model": NAME, "max_tokens": 9, "messages": QUESTION + turns}
    assert fetch(f"{start_proxy(upstream, *APIS).url}/v1/messages", request).status == 200
    sent = upstream.chats[-1].json()
    assert (sent["temperature"], sent["top_p"]) == (0.25, 0.9)
    shown = sent | {"stream": False, "_debug_render_only": True}
    assert "A plan." in json.dumps(fetch(f"{ollama.url}/v1/chat/completions", shown).json())


def test_an_empty_turn_is_asked_for_once_more_unless_it_was_streamed(ollama, upstream, start_proxy):
    upstream.chat = upstream.other = relay_to(ollama)
    proxy = start_proxy(upstream)
    for stream, requests in ((False, 2), (True, 3)):
        reply = dead_turn(proxy, model=NAME, stream=stream)
        assert (reply.content, reply.finish, len(upstream.chats)) == ("", "stop", requests)
        assert reply.reasoning == THOUGHT


def test_doctor_and_launch_find_the_context_size(ollama, tmp_path):
    flags = ("--upstream", ollama.url, "--model", NAME)
    fetch(f"{ollama.url}/api/generate", {"model": NAME, "keep_alive": 0})  # unloads it
    said = run("doctor", *flags).stdout
    assert all(words in said for words in ("Ollama", "4,096 tokens", "OLLAMA_CONTEXT_LENGTH=65536"))
    (tmp_path / "claude").touch(0o755)
    said = run("launch", "claude", *flags, env={"PATH": str(tmp_path)}).stderr
    assert "the model has 4096; restart Ollama with OLLAMA_CONTEXT_LENGTH=" in said
