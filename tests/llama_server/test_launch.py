"""`chatsieve launch` learns the model's name and context size from a real llama-server."""

import json

from tests.support.launch import fake_agents
from tests.support.llama import write_model
from tests.support.models import LAGUNA
from tests.support.processes import run


def test_the_context_is_that_of_one_slot(llama, tmp_path):
    server = llama(LAGUNA, (), "-c", 40960, "--parallel", 2, "--api-key", "secret")
    env = fake_agents(tmp_path) | {"CHATSIEVE_UPSTREAM": server.url}
    assert "set CHATSIEVE_API_KEY" in run("launch", "codex", env=env).stderr
    env["CHATSIEVE_API_KEY"] = "secret"
    argv = json.loads(run("launch", "codex", env=env).stdout)["argv"]
    assert {'model="local"', "model_context_window=20480"} <= set(argv)
    assert "has 20480; start llama-server with -c" in run("launch", "claude", env=env).stderr


def test_a_router(llama, tmp_path):
    write_model(tmp_path / "second.gguf", LAGUNA)
    server = llama(LAGUNA, (), "-c", 24576, router=True)
    env = fake_agents(tmp_path) | {"CHATSIEVE_UPSTREAM": server.url}
    for flags in ([], ["--model", "third"]):
        assert run("launch", "codex", *flags, env=env).stderr.endswith("lists first, second\n")
    argv = json.loads(run("launch", "codex", "--model", "second", env=env).stdout)["argv"]
    assert {'model="second"', "model_context_window=24576"} <= set(argv)
