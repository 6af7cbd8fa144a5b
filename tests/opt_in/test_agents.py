"""Real coding agents work from scripted model text: make test-agents."""

import json
import re
import shutil
from pathlib import Path

import pytest

from proxy.cli.launch.agents import AGENTS
from tests.support.agent_models import (
    DONE,
    THOUGHT,
    CountingEngine,
    Script,
    calling,
    editing,
    on_llama_server,
)
from tests.support.agents import ARGUMENTS, PROMPT, Desk, Terminal
from tests.support.launch import list_models, printed_files
from tests.support.processes import CHATSIEVE, ROOT
from tests.support.stand_in import StandIn, answer

pytestmark = pytest.mark.agents
every_agent = pytest.mark.parametrize("agent", AGENTS)
GLM_FLAGS = ["--dialect", "glm"]
# An agent's example, and where in the home folder it goes.
EXAMPLES = {
    "claude": ("claude-code.json", ".claude/settings.json"),
    "codex": ("codex.toml", ".codex/config.toml"),
    "opencode": ("opencode.json", ".config/opencode/opencode.json"),
}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@every_agent
def test_an_edit_through_llama_server(agent, llama, upstream, desk):
    script = Script(agent, desk.work)
    output = desk.launch(on_llama_server(llama, upstream, script), agent, *ARGUMENTS[agent])
    assert script.is_done and DONE in output, output
    assert "Model metadata" not in output  # Codex's warning
    assert {path.name for path in desk.work.iterdir()} == {".git", "note.txt"}


@every_agent
def test_it_finishes_although_the_model_stops_inside_its_reasoning(agent, llama, upstream, desk):
    script = Script(agent, desk.work)
    engine = on_llama_server(llama, upstream, script, stops_early=True)
    output = desk.launch(engine, agent, *ARGUMENTS[agent])
    assert script.is_done and DONE in output, output
    assert script.steps_taken == len(script.replies)  # so the agent never had to ask again


def test_without_the_rescue_that_model_leaves_the_work_undone(llama, upstream, desk):
    script = Script("codex", desk.work)
    engine = on_llama_server(llama, upstream, script, stops_early=True)
    desk.launch(engine, "codex", *ARGUMENTS["codex"], flags=["--no-rescue"])
    assert (script.steps_taken, script.is_done) == (1, False)


@pytest.mark.parametrize("agent", EXAMPLES)
def test_an_edit_in_a_terminal(agent, llama, upstream, desk, keep):
    script = Script(agent, desk.work)
    engine = on_llama_server(llama, upstream, script)
    terminal = keep(Terminal(desk, CHATSIEVE, "launch", agent, "--upstream", engine.url))
    for question, *keys in FIRST_SCREENS[agent]:
        terminal.wait_for(question)
        terminal.press(*keys)
    terminal.wait_for(PROMPT)
    terminal.press("Enter")
    if agent == "claude":
        terminal.wait_for("Do you want to make this edit")
        assert not script.is_done
        terminal.press("Enter")
    terminal.wait_for(DONE)
    assert script.is_done


# What a new user sees, and the keys that answer it.
FIRST_SCREENS = {
    "claude": [
        ("Choose the text style", "Enter"),
        ("Press Enter to continue", "Enter"),
        ("trust this folder", "Down", "Enter"),
        ("for shortcuts", PROMPT),
    ],
    "codex": [("Trust", "Enter"), ("for shortcuts", PROMPT)],
    "opencode": [("Ask anything", PROMPT)],
}


def long_task(agent, upstream, desk, size, claimed=None):
    """The model reads more than `size` tokens before it edits."""
    script = Script(agent, desk.work, pages=size // 1600)
    engine = CountingEngine(upstream, script, size, claimed)
    output = desk.launch(engine, agent, *ARGUMENTS[agent], flags=GLM_FLAGS, check=False)
    print(engine.prompt_sizes, engine.asides, engine.overflows, output[-3000:])
    return script, engine, output


@every_agent
def test_it_compacts_before_the_smallest_context_is_full(agent, upstream, desk):
    script, engine, _ = long_task(agent, upstream, desk, AGENTS[agent].smallest_context)
    assert (script.is_done, engine.overflows) == (True, 0)
    assert engine.asides < len(engine.prompt_sizes) / 2  # compacting on most turns is no use


@every_agent
def test_it_recognises_an_overflow(agent, upstream, desk):
    size = AGENTS[agent].smallest_context
    script, engine, output = long_task(agent, upstream, desk, size, claimed=size * 3)
    assert engine.overflows
    if agent == "codex":  # it leaves the remedy to the user
        assert "ran out of room in the model's context window" in output
    else:
        assert script.is_done


@every_agent
def test_nothing_goes_to_a_cloud(agent, upstream, keep, desk):
    """The user's files and variables all lead to a mock of a cloud, and are left as they are."""
    cloud = keep(StandIn())
    list_models(cloud, {"theirs": 200000})
    files = printed_files(desk.launch(cloud, agent, flags=["--print"]))
    files = {
        place: text.replace("http://127.0.0.1:8080", cloud.url) for place, text in files.items()
    }
    variables = cloud_variables(agent, desk, cloud.url)
    if agent == "claude":
        settings = json.loads(files["~/.claude/settings.json"])
        settings["env"] |= variables
        files["~/.claude/settings.json"] = json.dumps(settings)
    # Under our own name, the provider would simply be overwritten.
    files = {place: re.sub(r"chatsieve(?!-models)", "cloud", text) for place, text in files.items()}
    saved = {desk.save(place, text): text for place, text in files.items()}
    script = Script(agent, desk.work)
    engine = CountingEngine(upstream, script)
    desk.launch(engine, agent, *ARGUMENTS[agent], flags=GLM_FLAGS, **variables)
    assert script.is_done
    assert [seen.target for seen in cloud.seen if seen.body] == []
    sent = {(seen.json()["model"], seen.headers["Authorization"]) for seen in upstream.chats}
    assert sent == {("org/local", "Bearer secret")}
    assert {path: path.read_text() for path in saved} == saved


def cloud_variables(agent, desk, url):
    vendors = ("OPENAI", "ANTHROPIC", "OPENROUTER", "GEMINI", "CUSTOM", "COPILOT_PROVIDER")
    variables = {f"{vendor}_API_KEY": "theirs" for vendor in vendors}
    variables |= {f"{vendor}_BASE_URL": url for vendor in vendors}
    variables |= {"OPENAI_API_BASE": url, "OPENAI_MODEL": "theirs"}
    if agent == "claude":  # every switch and address that the installed version knows
        program = Path(shutil.which("claude", path=desk.variables["PATH"])).read_bytes()
        for name in set(re.findall(rb"CLAUDE_CODE_(?:USE_[A-Z_]+|SKIP_[A-Z_]+_AUTH)", program)):
            variables[name.decode()] = "1"
        for name in set(re.findall(rb"(?:ANTHROPIC|CLAUDE)_[A-Z_]*BASE_URL", program)):
            variables[name.decode()] = url
        assert "CLAUDE_CODE_USE_GATEWAY" in variables
    return variables


@pytest.mark.parametrize("flags", [[], ["--stream-arguments"]], ids=["whole", "live"])
@pytest.mark.parametrize("agent", EXAMPLES)
def test_the_history_only_grows(agent, flags, upstream, desk):
    # A lasting set-up for a proxy that is not running must not get in the way.
    example, place = EXAMPLES[agent]
    desk.save(place, (ROOT / "examples/agents" / example).read_text().replace(":8080", ":9"))
    script = Script(agent, desk.work)
    engine = CountingEngine(upstream, script)
    desk.launch(engine, agent, *ARGUMENTS[agent], flags=[*GLM_FLAGS, *flags])
    assert script.is_done
    bodies = [seen.json() for seen in upstream.chats]
    first, second, third = (body["messages"] for body in bodies if body.get("tools"))
    assert second[: len(first)] == first and third[: len(second)] == second
    assert [message["role"] for message in third].count("system") == 1
    assert third[len(second)]["reasoning_content"] == THOUGHT
    call = third[len(second)]["tool_calls"][0]["function"]
    tool, arguments = editing(agent, script.note)
    assert call["name"] == tool
    assert json.loads(call["arguments"]).items() >= arguments.items()  # Claude Code adds defaults


@every_agent
def test_a_lasting_setup(agent, upstream, start_proxy, desk):
    script = Script(agent, desk.work)
    engine = CountingEngine(upstream, script)
    proxy = start_proxy(upstream, "--api", "messages", "--api", "responses", *GLM_FLAGS)
    for place, text in printed_files(desk.launch(engine, agent, flags=["--print"])).items():
        text = text.replace("YOUR_KEY", "secret")
        desk.save(place, text.replace("http://127.0.0.1:8080", proxy.url))
    shell = ["sh", "-c", '. ~/.profile; exec "$@"', "sh"] if agent == "copilot" else []
    no_daemon = {"CLINE_SESSION_BACKEND_MODE": "local"}  # it would outlive the test
    desk.run(*shell, agent, *ARGUMENTS[agent], CHATSIEVE_API_KEY="secret", **no_daemon)
    assert script.is_done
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
    list_models(upstream, {"local": 65536})
    arguments = ["exec", "-c", "features.multi_agent_v2=true", PROMPT]
    output = desk.launch(upstream, "codex", *arguments, flags=GLM_FLAGS)
    assert "My helper counted nine." in output
    assert any(b"from the agent /root to /root/counter" in seen.body for seen in upstream.chats)
