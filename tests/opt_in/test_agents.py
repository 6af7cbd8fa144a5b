"""Real coding agents work from scripted model text: make test-agents.

Each is started in both ways: through `chatsieve launch`, and from its file in examples/agents.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.formats import write_call
from tests.support.launch import list_models
from tests.support.parse import TABLE, tools_of
from tests.support.processes import CHATSIEVE, ROOT, clean_environment
from tests.support.stand_in import answer

pytestmark = pytest.mark.agents
MODULES = ROOT / ".tools/agents/node_modules"
TEXT = 'Written "through" <chatsieve> & é.\n'
PROMPT = "Write the file."
ARGUMENTS = {
    "claude": ["-p", PROMPT, "--allowedTools", "Write"],
    "codex": ["exec", "-s", "workspace-write", PROMPT],
    "opencode": ["run", "--pure", PROMPT],
}
# Each agent's example, and where in the home folder it goes.
EXAMPLES = {
    "claude": ("claude-code.json", ".claude/settings.json"),
    "codex": ("codex.toml", ".codex/config.toml"),
    "opencode": ("opencode.json", ".config/opencode/opencode.json"),
}


class Desk:
    """A new user's home folder and project, with the agents on the PATH."""

    def __init__(self, folder):
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir()
        subprocess.run(["git", "init", "--quiet", self.work], check=True)
        # npm may skip the install scripts that link these two programs into .bin.
        (claude,) = MODULES.glob("@anthropic-ai/claude-code-linux-*[46]")
        opencode = min(MODULES.glob("opencode-linux-*/bin"), key=lambda path: len(str(path)))
        path = [claude, opencode, MODULES / ".bin", Path(shutil.which("node")).parent]
        off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS")
        self.variables = {
            "HOME": str(self.home),
            "PATH": ":".join([*map(str, path), "/usr/bin", "/bin"]),
            "PYTHONPATH": clean_environment().get("PYTHONPATH", ""),
            "DO_NOT_TRACK": "1",
        } | {f"OPENCODE_DISABLE_{name}": "1" for name in off}

    def save(self, place, text):
        (self.home / place).parent.mkdir(parents=True)
        (self.home / place).write_text(text)

    def run(self, *argv, **variables):
        result = subprocess.run(
            argv,
            cwd=self.work,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def launch(self, upstream, agent, *arguments, flags=()):
        list_models(upstream, {"org/local": 65536}, key="secret")
        options = ["--upstream", upstream.url, "--dialect", "glm", *flags]
        argv = [CHATSIEVE, "launch", agent, *options, "--", *arguments]
        return self.run(*argv, CHATSIEVE_API_KEY="secret")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def calling(tool, arguments):
    return f"I will write it.</think>{write_call(TABLE.named('glm'), tool, arguments)}"


def script_a_write(upstream, agent, path):
    """Makes the model write the file with this agent's tool. Returns the call's arguments."""
    tool, arguments = {
        "claude": ("Write", {"file_path": str(path), "content": TEXT}),
        "codex": ("exec_command", {"cmd": f"printf %s '{TEXT}' > out.txt"}),
        "opencode": ("write", {"filePath": str(path), "content": TEXT}),
    }[agent]

    async def model(request):
        body = await request.json()
        has_called = any(message["role"] == "tool" for message in body["messages"])
        if has_called or tool not in tools_of(body.get("tools")):
            return await answer(request, "It worked.</think>The file is written.")
        return await answer(request, calling(tool, arguments))

    upstream.chat = model
    return arguments


def check_the_write(upstream, output, path, arguments):
    assert "The file is written." in output
    bodies = [seen.json() for seen in upstream.chats]
    first, second = (body["messages"] for body in bodies if body.get("tools"))
    assert path.exists(), second[-1]
    assert path.read_text() == TEXT
    assert second[: len(first)] == first
    assert [message["role"] for message in second].count("system") == 1
    assert second[len(first)]["reasoning_content"] == "I will write it."
    assert json.loads(second[len(first)]["tool_calls"][0]["function"]["arguments"]) == arguments


@pytest.mark.parametrize("flags", [[], ["--stream-arguments"]], ids=["whole", "live"])
@pytest.mark.parametrize("agent", ARGUMENTS)
def test_a_launched_agent_writes_a_file(agent, flags, upstream, desk):
    # A lasting set-up for a proxy that is not running must not get in the way.
    example, place = EXAMPLES[agent]
    desk.save(place, (ROOT / "examples/agents" / example).read_text().replace(":8080", ":9"))
    arguments = script_a_write(upstream, agent, desk.work / "out.txt")
    output = desk.launch(upstream, agent, *ARGUMENTS[agent], flags=flags)
    check_the_write(upstream, output, desk.work / "out.txt", arguments)
    assert {(seen.json()["model"], seen.headers["Authorization"]) for seen in upstream.chats} == {
        ("org/local", "Bearer secret")
    }
    assert {path.name for path in desk.work.iterdir()} == {".git", "out.txt"}


@pytest.mark.parametrize("source", ["example", "printed"])
@pytest.mark.parametrize("agent", ARGUMENTS)
def test_a_lasting_setup_writes_a_file(agent, source, upstream, start_proxy, desk):
    proxy = start_proxy(upstream, "--api", "messages", "--api", "responses", "--dialect", "glm")
    example, place = EXAMPLES[agent]
    text = (ROOT / "examples/agents" / example).read_text()
    if source == "printed":
        printed = desk.launch(upstream, agent, flags=["--print"])
        text = printed.partition(f"# Put this in ~/{place}")[2].partition("\n")[2]
    desk.save(place, text.replace("http://127.0.0.1:8080", proxy.url))
    arguments = script_a_write(upstream, agent, desk.work / "out.txt")
    output = desk.run(agent, *ARGUMENTS[agent], CHATSIEVE_API_KEY="secret")
    check_the_write(upstream, output, desk.work / "out.txt", arguments)
    if source == "printed":
        assert upstream.chats[-1].headers["Authorization"] == "Bearer secret"


def test_codex_hands_a_task_to_another_agent(upstream, desk):
    task = {"task_name": "counter", "message": "Count the pears.", "fork_turns": "none"}

    async def model(request):
        history = (await request.json())["messages"]
        told = "".join(str(each["content"]) for each in history if each["role"] != "assistant")
        if PROMPT not in told:  # this is the other agent
            reply = "There are nine." if task["message"] in told else "I was given no task."
            return await answer(request, f"Hm.</think>{reply}")
        if "There are nine." in told:
            return await answer(request, "Good.</think>My helper counted nine.")
        calls = sum(len(each.get("tool_calls", ())) for each in history)
        if calls > 2:
            return await answer(request, "Hm.</think>My helper never answered.")
        tool, arguments = ("wait_agent", {}) if calls else ("spawn_agent", task)
        return await answer(request, calling(f"collaboration__{tool}", arguments))

    upstream.chat = model
    output = desk.launch(upstream, "codex", "exec", "-c", "features.multi_agent_v2=true", PROMPT)
    assert "My helper counted nine." in output
    assert any(b"from the agent /root to /root/counter" in seen.body for seen in upstream.chats)
