"""A real llama-swap in front of real llama-servers: make test-llama-swap"""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.llama_server.test_llama_server import doctor, loop_texts, tool_loop
from tests.llama_server.test_prompt_cache import CHOICES, LITTLE, MODEL, Agent
from tests.support.admin import ADMIN, newest
from tests.support.chooser import Chooser
from tests.support.llama import pick, required, write_model
from tests.support.models import HARMONY, HERMES, LAGUNA
from tests.support.processes import Process, eventually, free_port, listens
from tests.support.web import ARGUMENTS, QUESTION, chat, fetch, send

pytestmark = pytest.mark.llama_swap

CALLS = [("read_file", ARGUMENTS)]
MODELS = {"one": HERMES, "org/two": LAGUNA, "three:20b": HARMONY}


@pytest.fixture
def swap(keep, tmp_path):
    started = []

    def start(flags="--skip-chat-parsing --special", changes=None, **settings):
        models = {}
        for number, (name, model) in enumerate(MODELS.items()):
            write_model(path := tmp_path / f"{number}.gguf", model, loop_texts(model))
            command = f"{required('llama-server')} --port ${{PORT}} --threads 1 -m {path} {flags}"
            models[name] = {"cmd": command} | (changes or {}).get(name, {})
        settings |= {"models": models, "startPort": 21000, "performance": {"disabled": True}}
        (tmp_path / "swap.yaml").write_text(json.dumps(settings))
        port = free_port()
        address = f"127.0.0.1:{port}"
        server = keep(
            Process(required("llama-swap"), "--config", tmp_path / "swap.yaml", "--listen", address)
        )
        started.append(server)
        server.url = f"http://{address}"
        server.wait_for(lambda: listens(port))
        return server

    yield start
    for server in started:  # killing it would leave its llama-servers running
        server.child.terminate()
        server.child.wait()


@pytest.mark.parametrize("route", ["auto", "raw"])
def test_a_tool_loop_on_each_model(route, swap, start_proxy):
    changes = {"one": {"aliases": ["other"]}, "org/two": {"useModelName": "renamed"}}
    flags = {"flags": ""} if route == "raw" else {}
    server = swap(changes=changes, apiKeys=["key"], sendLoadingState=True, **flags)
    proxy = start_proxy(server, "--route", route)
    for name in [*MODELS, "other"]:
        for stream in (True, False):
            tool_loop(proxy, stream=stream, key="key", model=name)
    assert chat(proxy, model="one").response.status == 401
    assert chat(proxy, {"Authorization": "Bearer key"}, model="none").response.status == 404


@pytest.mark.parametrize("stream", [False, True])
def test_requests_for_several_models_load_each_once(stream, swap, start_proxy):
    proxy = start_proxy(server := swap())
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(
            lambda name: chat(proxy, model=name, stream=stream, **pick(0)), [*MODELS] * 2
        )
        assert [reply.parsed_calls for reply in replies] == [CALLS] * 6
    assert server.log.count("Health check passed") == len(MODELS)


def test_a_loaded_model_answers_while_another_of_its_group_loads(swap, start_proxy):
    group = {"both": {"swap": False, "members": ["one", "org/two"]}}
    server = swap(changes={"one": {"cmd": "sh -c 'exec sleep 600' ${PORT}"}}, groups=group)
    proxy = start_proxy(server)
    assert chat(proxy, model="org/two", **pick(0)).parsed_calls == CALLS
    waiting = send(f"{proxy.url}/v1/chat/completions", {"model": "one", "messages": QUESTION})
    eventually(lambda: b"starting" in fetch(f"{server.url}/running").body)
    assert chat(proxy, model="org/two", **pick(0)).parsed_calls == CALLS
    waiting.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_that_cannot_load_is_an_error_and_holds_up_no_other(stream, swap, start_proxy):
    server = swap(changes={"one": {"cmd": "false ${PORT}"}}, sendLoadingState=True)
    proxy = start_proxy(server, "--api", "messages")
    request = {"model": "one", "messages": QUESTION, "max_tokens": 9, "stream": stream}
    response = fetch(f"{proxy.url}/v1/messages", request)
    assert (response.events()[-1] if response.status == 200 else response.json())["type"] == "error"
    assert chat(proxy, model="org/two", **pick(0)).parsed_calls == CALLS


def test_doctor_sees_a_filter_that_switches_thinking_off(swap):
    filters = {"setParams": {"chat_template_kwargs": {"enable_thinking": False}}}
    server = swap(changes={"one": {"filters": filters}})
    assert "filters" in doctor(server, "--model", "one")[0]
    assert "filters" not in doctor(server, "--model", "org/two")[0]


def test_doctors_advice_fits_llama_swap(swap):
    assert "--route raw" in doctor(swap(), "--model", "one")[1]


@pytest.mark.parametrize("stream", [False, True])
def test_the_inspector_has_the_cache_figures_and_the_engines_own_calls(stream, swap, start_proxy):
    proxy = start_proxy(server := swap(flags="", sendLoadingState=True), *ADMIN)
    assert fetch(f"{proxy.admin}/engine").json() == {"state": "up"}
    assert fetch(f"{server.url}/running").json() == {"running": []}

    def ask(word, *later):
        system = {"role": "system", "content": f"Be {word}. " + "Keep the rules. " * 100}
        messages = [system, *QUESTION, *later]
        reply = chat(proxy, model="one", stream=stream, messages=messages, **pick(0))
        assert reply.parsed_calls == CALLS
        assert b"prompt_progress" not in reply.response.body
        return newest(proxy)

    first = ask("brief")
    assert (first["engine_parsed"], first["called"], first["flags"]) == (True, ["read_file"], [])
    assert "the engine parsed" in first["no_case_because"]
    assert first["spent"]["prompt"] > 0 < first["spent"]["waiting"]
    later = [{"role": "assistant", "content": "It adds."}, *QUESTION]
    second = ask("brief", *later)
    assert second["tokens"]["cached_tokens"] > 0.9 * first["tokens"]["prompt_tokens"]
    third = ask("thorough", *later * 2)
    assert (third["labels"], third["cache_miss"]["cause"]) == (["cache miss"], "system")
    assert first["conversation"] == second["conversation"] == third["conversation"] is not None


@pytest.fixture
def two_models(swap, tmp_path):
    """llama-swap with room for one of two recurrent models, and a way to talk to each."""
    (chooser := Chooser(MODEL, CHOICES)).write(path := tmp_path / "chooser.gguf", recurrent=True)
    flags = f"--threads 1 --metrics -m {path} --slot-save-path {tmp_path}"
    command = {"cmd": f"{required('llama-server')} --port ${{PORT}} {flags}"}
    server = swap(changes={"one": command, "org/two": command})

    def agent(proxy, name):
        url, calling = f"{server.url}/upstream/{name}", chooser.begins(HERMES.call)
        return Agent(SimpleNamespace(url=url, calling=calling), proxy, name, model=name)

    return server, agent


@pytest.mark.parametrize("route", ["auto", "raw"])
def test_a_pause_is_used_and_swaps_no_model(route, two_models, start_proxy):
    server, agent_of = two_models
    proxy = start_proxy(server, "--route", route, "--verbose")
    agent = agent_of(proxy, "one").work().finish()
    assert agent.tell("Task two.").ask().waited < LITTLE
    agent.tell("Task three.").work().ask()
    assert chat(proxy, model="org/two", tools=None).content == "Done."
    eventually(lambda: "is not idle" in proxy.log)
    assert server.log.count("Health check passed") == 2


def test_a_saved_prompt_comes_back_after_a_swap(two_models, start_proxy, tmp_path):
    server, agent_of = two_models
    proxy = start_proxy(server, "--save-prompts", 2, env={"XDG_STATE_HOME": str(tmp_path)})
    agent = agent_of(proxy, "one").work().ask()
    eventually(
        lambda: any(b"tokens" in it.read_bytes() for it in tmp_path.glob("chatsieve/*.json"))
    )
    agent_of(proxy, "org/two").ask()
    assert agent.tell("Task two.").ask().waited < LITTLE
    assert server.log.count("Health check passed") == 3
