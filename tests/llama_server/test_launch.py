"""`chatsieve launch` and `doctor` learn the model's limits from a real llama-server."""

import json
import re

from proxy.cli.launch.fit import first_waits
from tests.support.launch import fake_agents
from tests.support.llama import write_model
from tests.support.models import HERMES, LAGUNA
from tests.support.processes import run
from tests.support.projector import write_projector


def test_the_context_is_that_of_one_slot(llama, tmp_path):
    server = llama(LAGUNA, (), "-c", 40960, "--parallel", 2, "--api-key", "secret")
    env = fake_agents(tmp_path) | {"CHATSIEVE_UPSTREAM": server.url}
    assert "set CHATSIEVE_API_KEY" in run("launch", "codex", env=env).stderr
    env["CHATSIEVE_API_KEY"] = "secret"
    argv = json.loads(run("launch", "codex", env=env).stdout)["argv"]
    assert {'model="local"', "model_context_window=20480"} <= set(argv)
    assert "has 20480; start llama-server with -c" in run("launch", "claude", env=env).stderr


def test_an_agent_is_told_whether_the_model_sees_images(llama, tmp_path):
    def inputs(server, *flags):
        result = run(
            "launch", "opencode", "--upstream", server.url, *flags, env=fake_agents(tmp_path)
        )
        settings = json.loads(json.loads(result.stdout)["env"]["OPENCODE_CONFIG_CONTENT"])
        return settings["provider"]["chatsieve"]["models"]["local"]["modalities"]["input"]

    assert inputs(llama(HERMES)) == ["text"]
    write_projector(tmp_path / "eyes.gguf")
    seeing = llama(HERMES, (), "--mmproj", tmp_path / "eyes.gguf")
    assert (inputs(seeing), inputs(seeing, "--no-vision")) == (["text", "image"], ["text"])


def test_a_router(llama, tmp_path):
    write_model(tmp_path / "second.gguf", LAGUNA)
    server = llama(LAGUNA, (), "-c", 24576, router=True)
    env = fake_agents(tmp_path) | {"CHATSIEVE_UPSTREAM": server.url}
    for flags in ([], ["--model", "third"]):
        assert run("launch", "codex", *flags, env=env).stderr.endswith("lists first, second\n")
    argv = json.loads(run("launch", "codex", "--model", "second", env=env).stdout)["argv"]
    assert {'model="second"', "model_context_window=24576"} <= set(argv)


def test_doctor_says_which_agents_fit_and_how_long_they_take(llama):
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'

    def doctor(size):
        server = llama(HERMES, [HERMES.thought + call], "-c", size, parses=True)
        return run("doctor", "--upstream", server.url)

    small, larger = doctor(4096), doctor(16384)
    assert (small.returncode, larger.returncode) == (1, 0)
    assert re.search(r"FAIL +context +4,096 tokens.*\n +fix: .* -c 65536", small.stdout)
    assert re.search(r"16,384 tokens, enough for pi, .*; not for .*claude \(32,768", larger.stdout)
    assert re.search(r"prompt speed +[\d,]+ tokens a second", larger.stdout)


def test_a_slow_engine_is_a_warning():
    text, is_slow = first_waits(25, 16384)
    assert is_slow and "opencode 5 min" in text and "claude" not in text
    assert not first_waits(2000, 65536)[1]
