"""`chatsieve launch`, with scripts in place of the agents. The real ones are in tests/opt_in."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import termios
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web

from proxy.cli.launch.agents import AGENTS
from proxy.cli.launch.agents.agent import Invocation, Target
from proxy.cli.launch.model import how_to_start
from proxy.settings import Settings
from tests.support.launch import fake_agents, list_models, printed_files
from tests.support.processes import CHATSIEVE, ROOT, clean_environment, free_port, listens, run

MODEL = 'org/a "b" é🙂'
TARGET = Target("http://127.0.0.1:1234", "org/local", 70000, sees_images=True, key="secret")
ASK = """
from urllib.request import Request, urlopen
def ask(url, body, key):
    headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json"}
    print(urlopen(Request(url, json.dumps(body).encode(), headers)).read().decode(), flush=True)
QUESTION = [{"role": "user", "content": "Hi"}]
def ask_as_claude():
    body = {"model": os.environ["ANTHROPIC_MODEL"], "max_tokens": 9, "messages": QUESTION}
    ask(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, os.environ["ANTHROPIC_AUTH_TOKEN"])
"""


@pytest.fixture
def launch(upstream, tmp_path):
    list_models(upstream, {MODEL: 40000})
    upstream.says("Hello.")

    def start(agent, *arguments, script="", env=None):
        env = fake_agents(tmp_path, ASK + script) | (env or {})
        return run(
            "launch", agent, "--upstream", upstream.url, *arguments, env=env, cwd=env["HOME"]
        )

    return start


def lines(result):
    assert (result.returncode, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_claude_code(launch, upstream, tmp_path):
    list_models(upstream, {MODEL: 40000}, key="secret")
    switches = ("BEDROCK", "GATEWAY", "ANTHROPIC_GOOGLE_CLOUD", "A_CLOUD_OF_NEXT_YEAR")
    clouds = {"ANTHROPIC_API_KEY": "real"} | {f"CLAUDE_CODE_USE_{name}": "1" for name in switches}
    theirs = clouds | {"no_proxy": "a.test"}
    theirs |= {"CHATSIEVE_PORT": str(upstream.port), "CHATSIEVE_HOST": "127.0.0.2"}
    arguments = ["-p", "two words", "--model", "x", "--", "--print"]
    given, reply = lines(
        launch(
            "claude", "--api-key", "secret", "--", *arguments, script="ask_as_claude()", env=theirs
        )
    )
    env = given["env"]
    assert given["argv"] == ["--permission-mode", "default", *arguments]
    assert env["ANTHROPIC_MODEL"] == env["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == MODEL
    assert env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "40000"
    assert not env.keys() & clouds.keys()
    assert env["no_proxy"] == env["NO_PROXY"] == "a.test,127.0.0.1"
    assert reply["content"] == [{"type": "text", "text": "Hello."}]
    assert upstream.chats[-1].headers["Authorization"] == "Bearer secret"
    address, _, port = env["ANTHROPIC_BASE_URL"].rpartition(":")
    assert (address, listens(int(port))) == ("http://127.0.0.1", False)
    assert [*(tmp_path / "home").iterdir(), *(tmp_path / "temp").iterdir()] == []


@pytest.mark.parametrize(
    "arguments, place",
    [
        (["--permission-mode=plan"], None),
        (["--dangerously-skip-permissions"], None),
        (["--settings", '{"permissions": {"defaultMode": "plan"}}'], None),
        ([], ".claude/settings.json"),
        ([], ".claude/settings.local.json"),
    ],
)
def test_claude_code_keeps_a_mode_that_the_user_chose(tmp_path, monkeypatch, arguments, place):
    monkeypatch.chdir(tmp_path)
    if place:
        (tmp_path / ".claude").mkdir()
        (tmp_path / place).write_text('\ufeff{"permissions":\r\n{"defaultMode": "plan"}}')
    user = Invocation(arguments, {"CLAUDE_CONFIG_DIR": str(tmp_path / "none")})
    assert not AGENTS["claude"].for_one_run(TARGET, user, tmp_path).arguments


@pytest.mark.parametrize("name", AGENTS)
def test_each_agent_is_told_of_the_model_and_no_key_is_shown(name, tmp_path):
    agent, user = AGENTS[name], Invocation([], {})
    setup = agent.for_one_run(TARGET, user, tmp_path)
    printed = str(agent.lasting(TARGET, user))
    for told in (str(setup), printed):
        assert TARGET.url in told and TARGET.model in told
        assert "70000" in told or "52500" in told  # the context, or what a reply leaves of it
        assert "17500" in told or name == "codex"  # which has no setting for the reply's size
    assert "secret" not in str(setup.arguments) + printed
    assert all(path.parent == tmp_path for path in setup.files)
    blind = agent.for_one_run(replace(TARGET, sees_images=False), user, tmp_path)
    assert blind != setup or name in ("claude", "copilot")  # these two have no setting for it


def test_with_no_agent_they_are_listed(tmp_path):
    (tmp_path / "codex").touch(0o755)
    result = run("launch", env={"PATH": str(tmp_path)})
    rows = {line.split()[0]: line for line in result.stdout.splitlines() if line}
    assert (result.returncode, rows.keys() >= AGENTS.keys()) == (0, True)
    assert rows["codex"].endswith("  yes") and f"{AGENTS['codex'].first_request:,}" in rows["codex"]
    assert rows["pi"].endswith("no: npm install -g @earendil-works/pi-coding-agent")


def test_an_agents_flag_needs_the_two_dashes():
    assert "chatsieve launch claude -- -p" in failure(run("launch", "claude", "-p", "hi"))


def test_the_default_address_comes_with_a_command_for_an_engine():
    assert "`llama-server -m" in how_to_start(Settings())
    assert "--upstream" in how_to_start(Settings())
    assert "llama-server" not in how_to_start(Settings(upstream="http://127.0.0.1:9"))


def test_codex(launch, upstream):
    script = """
import tomllib
provider = tomllib.loads("\\n".join(sys.argv[2:-1:2]))["model_providers"]["chatsieve"]
ask(provider["base_url"] + "/responses", {"input": "Hi"}, os.environ[provider["env_key"]])
"""
    given, reply = lines(
        launch("codex", "--", "exec", script=script, env={"CHATSIEVE_API_KEY": "secret\r\n"})
    )
    *ours, last = given["argv"]
    settings = tomllib.loads("\n".join(ours[1::2]))
    assert (set(ours[::2]), last) == ({"-c"}, "exec")
    assert (settings["model"], settings["model_context_window"]) == (MODEL, 40000)
    assert "secret" not in " ".join(ours)
    assert reply["output"][0]["content"][0]["text"] == "Hello."
    assert upstream.chats[-1].headers["Authorization"] == "Bearer secret"


def test_opencode_with_an_alias_and_settings_of_the_users_own(launch, config):
    flags = config(f"[aliases]\nquick = {json.dumps(MODEL, ensure_ascii=False)}")
    theirs = {"OPENCODE_CONFIG_CONTENT": '{"theme": "x", "provider": {"other": {}}}'}
    (given,) = lines(launch("opencode", *flags, "--model", "quick", env=theirs))
    settings = json.loads(given["env"]["OPENCODE_CONFIG_CONTENT"])
    assert (settings["model"], settings["theme"]) == ("chatsieve/quick", "x")
    assert list(settings["provider"]) == ["other", "chatsieve"]
    limit = {"context": 40000, "output": 10000}
    assert settings["provider"]["chatsieve"]["models"]["quick"]["limit"] == limit
    assert settings["enabled_providers"] == ["chatsieve"]


def test_a_failed_run_gives_its_status_and_keeps_the_log(launch):
    result = launch("claude", script="ask_as_claude(); sys.exit(7)")
    (line,) = result.stderr.splitlines()
    log = Path(line.removeprefix("chatsieve: the proxy's log is in "))
    assert (result.returncode, log.stat().st_mode & 0o077) == (7, 0)
    assert "ended with status 7" in log.read_text()


# It answers each signal, through the proxy if that is Ctrl-C's, and lets SIGTERM end it.
WAIT = """
signal.pthread_sigmask(signal.SIG_BLOCK, caught := {signal.SIGINT, signal.SIGHUP})
print("ready", flush=True)
while True:
    print(signal.Signals(number := signal.sigwait(caught)).name, flush=True)
    if number == signal.SIGINT:
        ask_as_claude()
"""


@pytest.mark.parametrize("source", ["terminal", "process", "group"])
def test_each_signal_reaches_the_agent_once(launch, upstream, tmp_path, source):
    keyboard, terminal = pty.openpty()
    child = subprocess.Popen(
        [CHATSIEVE, "launch", "claude", "--upstream", upstream.url],
        stdout=subprocess.PIPE,
        text=True,
        env=clean_environment(**fake_agents(tmp_path, ASK + WAIT)),
        preexec_fn=lambda: start_session(terminal if source == "terminal" else None),
    )
    interrupt = {
        "terminal": lambda: os.write(keyboard, b"\x03"),
        "process": lambda: child.send_signal(signal.SIGINT),
        "group": lambda: os.killpg(child.pid, signal.SIGINT),
    }[source]
    try:
        child.stdout.readline()
        assert child.stdout.readline() == "ready\n"
        for _ in range(2):
            interrupt()
            assert child.stdout.readline() == "SIGINT\n"
            assert "Hello." in child.stdout.readline()
        child.send_signal(signal.SIGHUP)
        assert child.stdout.readline() == "SIGHUP\n"
    finally:
        child.terminate()
        rest = child.communicate(timeout=20)[0]
        os.close(keyboard)
        os.close(terminal)
    assert (child.returncode, rest) == (128 + signal.SIGTERM, "")


def start_session(terminal):
    for number in (signal.SIGINT, signal.SIGHUP):  # the tests may run under nohup, or with &
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    if terminal is not None:
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)


def failure(result):
    """The one line of a launch that never ran its agent."""
    (line,) = result.stderr.splitlines()
    assert (result.returncode != 0, result.stdout) == (True, "")
    return line


def test_a_missing_or_broken_agent(launch, tmp_path):
    result = launch("codex", env={"PATH": str(tmp_path)})
    assert failure(result).endswith("npm install -g @openai/codex")
    assert result.returncode == 127
    (tmp_path / "codex").touch(0o755)
    assert "install Codex again" in failure(launch("codex", env={"PATH": str(tmp_path)}))


def test_a_dead_engine(launch):
    address = f"http://127.0.0.1:{free_port()}"
    assert f"no engine answers at {address}; start" in failure(
        launch("codex", "--upstream", address)
    )


@pytest.mark.parametrize(
    "listing, flags, words",
    [
        ({"sizes": {"a": 8192}, "owner": "vllm"}, [], "has 8192; start vLLM with --max-model-len"),
        ({"sizes": {"a": 40000}}, ["--context-size", 4096], "has 4096"),
        ({"sizes": {"a": 1, "b\x1b": 1}}, [], "with --model; the upstream lists a, b\\x1b"),
        ({"sizes": {"a": 40000}}, ["--model", "c"], "no model 'c'"),
        ({"sizes": {"a": 40000}, "key": "secret"}, [], "set CHATSIEVE_API_KEY"),
    ],
)
def test_an_engine_that_will_not_do(launch, upstream, listing, flags, words):
    list_models(upstream, **listing)
    assert words in failure(launch("claude", *flags))


def test_an_unknown_context_size_is_a_warning(launch, upstream):
    list_models(upstream, {"a": None})
    result = launch("claude")
    assert (result.returncode, result.stderr.count("--context-size")) == (0, 1)
    assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS" not in json.loads(result.stdout)["env"]


def test_behind_llama_swap_the_model_keeps_the_name_that_swaps_it_in(launch, upstream):
    list_models(upstream, {"a": None, "b": None}, owner="llama-swap")
    listing = upstream.other
    props = {"model_alias": "b.gguf", "default_generation_settings": {"n_ctx": 50000}}

    async def other(request):
        is_child = request.path == "/upstream/b/props"
        return web.json_response(props) if is_child else await listing(request)

    upstream.other = other
    env = lines(launch("claude", "--model", "b"))[0]["env"]
    assert (env["ANTHROPIC_MODEL"], env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == ("b", "50000")


@pytest.mark.parametrize(
    "agent, example, flag",
    [
        ("claude", "claude-code.json", " --api messages"),
        ("codex", "codex.toml", " --api responses"),
        ("opencode", "opencode.json", ""),
    ],
)
def test_print_shows_what_the_examples_hold(launch, upstream, tmp_path, agent, example, flag):
    list_models(upstream, {"local": 65536})
    result = launch(agent, "--print", "--stream-arguments", env={"PATH": str(tmp_path)})
    command = result.stdout.splitlines()[1]
    *_, text = printed_files(result.stdout).values()
    assert command == f"chatsieve --upstream {upstream.url} --stream-arguments --port 8080{flag}"
    read = tomllib.loads if agent == "codex" else json.loads
    example_text = (ROOT / "examples/agents" / example).read_text()
    assert read(text) == read(example_text.replace("# model_catalog_json", "model_catalog_json"))


def test_print_shows_no_key_and_avoids_the_engines_port(launch, upstream):
    result = launch("claude", "--print", "--api-key", "secret", "--port", upstream.port)
    assert "secret" not in result.stdout
    assert "CHATSIEVE_API_KEY" in result.stdout
    assert f'"http://127.0.0.1:{upstream.port + 1}"' in result.stdout
