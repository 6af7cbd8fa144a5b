"""Real coding agents write a file from scripted text, set up from examples/: make test-agents."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.formats import write_call
from tests.support.parse import TABLE, tools_of
from tests.support.processes import ROOT
from tests.support.stand_in import answer

pytestmark = pytest.mark.agents
MODULES = ROOT / ".tools/agents/node_modules"
TEXT = 'Written "through" <chatsieve> & é.\n'
PROMPT = "Write the file."


def claude_code(home, work, example):
    (home / "settings.json").write_text(example("claude-code.json"))
    (program,) = MODULES.glob("@anthropic-ai/claude-code-linux-*[46]/claude")
    argv = [program, "--settings", home / "settings.json", "-p", PROMPT, "--allowedTools", "Write"]
    variables = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return argv, variables, ("Write", {"file_path": str(work / "out.txt"), "content": TEXT})


def codex(home, work, example):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(example("codex.toml"))
    argv = [MODULES / ".bin/codex", "exec", "-s", "workspace-write", PROMPT]
    return argv, {}, ("exec_command", {"cmd": f"printf %s '{TEXT}' > out.txt"})


def opencode(home, work, example):
    (work / "opencode.json").write_text(example("opencode.json"))
    program = min(MODULES.glob("opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))
    off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS")
    call = ("write", {"filePath": str(work / "out.txt"), "content": TEXT})
    return (
        [program, "run", "--pure", PROMPT],
        {f"OPENCODE_DISABLE_{name}": "1" for name in off},
        call,
    )


@pytest.mark.parametrize("flags", [[], ["--stream-arguments"]], ids=["whole", "live"])
@pytest.mark.parametrize("agent", [claude_code, codex, opencode])
def test_the_agent_writes_a_file(agent, flags, upstream, start_proxy, tmp_path):
    proxy = start_proxy(
        upstream, "--api", "messages", "--api", "responses", "--dialect", "glm", *flags
    )
    home, work = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    subprocess.run(["git", "init", "--quiet", work], check=True)

    def example(name):
        return (
            (ROOT / "examples/agents" / name)
            .read_text()
            .replace("http://127.0.0.1:8080", proxy.url)
        )

    argv, variables, (tool, arguments) = agent(home, work, example)

    async def model(request):
        body = await request.json()
        has_called = any(message["role"] == "tool" for message in body["messages"])
        if has_called or tool not in tools_of(body.get("tools")):
            return await answer(request, "It worked.</think>The file is written.")
        return await answer(
            request, f"I will write it.</think>{write_call(TABLE.named('glm'), tool, arguments)}"
        )

    upstream.chat = model
    environment = {"HOME": str(home), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"}
    result = subprocess.run(
        argv,
        cwd=work,
        env=environment | variables | {"DO_NOT_TRACK": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, "The file is written." in result.stdout) == (0, True), result.stderr
    bodies = [seen.json() for seen in upstream.chats]
    first, second = (body["messages"] for body in bodies if body.get("tools"))
    assert (work / "out.txt").exists(), second[-1]
    assert (work / "out.txt").read_text() == TEXT
    assert second[: len(first)] == first
    assert [message["role"] for message in second].count("system") == 1
    assert second[len(first)]["reasoning_content"] == "I will write it."
    assert json.loads(second[len(first)]["tool_calls"][0]["function"]["arguments"]) == arguments
