"""chatsieve on Windows' own Python, under Wine: make test-wine."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.launch import list_models
from tests.support.models import HERMES
from tests.support.processes import ROOT, clean_environment, eventually, free_port, listens
from tests.support.stand_in import stream_of
from tests.support.web import chat

pytestmark = pytest.mark.wine
WINDOWS = (ROOT / ".tools/wine/python").resolve()
CHATSIEVE = ["wine", WINDOWS / "python.exe", "-c", "from proxy.cli.main import main; main()"]
# Under Wine 8, Node can open no socket and no pipe. So this agent speaks through files.
AGENT = """#!/usr/bin/env node
const fs = require("fs"), {RESULT, COPILOT_PROVIDER_BASE_URL} = process.env;
process.on("SIGINT", () => fs.writeFileSync(RESULT + ".interrupted", ""));
fs.writeFileSync(RESULT, JSON.stringify([process.argv.slice(2), COPILOT_PROVIDER_BASE_URL]));
setInterval(() => fs.existsSync(RESULT + ".ends") && process.exit(7), 100);
"""


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """The variables for a Windows 10."""
    variables = {
        "HOME": str(tmp_path_factory.mktemp("home")),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(WINDOWS.with_name("prefix")),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
        "WINEPATH": on_drive(WINDOWS),
        "PYTHONPATH": on_drive(ROOT),
    }
    Path(variables["WINEPREFIX"]).mkdir(exist_ok=True)
    subprocess.run(["wineserver", "--persistent"], env=os.environ | variables, check=True)
    subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | variables, check=True)
    yield variables
    subprocess.run(["wineserver", "-k"], env=os.environ | variables)


@pytest.fixture
def start(wine):
    """Under Wine 8, Python cannot start with a file for a standard stream, so all are pipes."""
    started = []

    def start(*words, **variables):
        argv, env = list(map(str, [*CHATSIEVE, *words])), clean_environment(**wine | variables)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen(argv, env=env, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def ended(process):
    output = process.communicate(timeout=180)[0]
    return process.returncode, output


def test_it_serves_and_lets_a_reply_finish_after_ctrl_c(start, upstream):
    port = free_port()
    proxy = start("--upstream", upstream.url, "--port", port, "--dialect", "glm")
    proxy.url = f"http://127.0.0.1:{port}"
    eventually(lambda: listens(port), 120)
    assert (
        "the port is already in use" in ended(start("--port", port, "--upstream", upstream.url))[1]
    )
    first, *rest = stream_of("Hm.</think>Café 🙂")
    upstream.plays([first, 3, *rest])
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, proxy, stream=True)
        eventually(lambda: upstream.chats)
        proxy.send_signal(signal.SIGINT)  # Wine makes a Ctrl-C of it
        assert reply.result().content == "Café 🙂"
    status, log = ended(proxy)
    assert (status, "stopping" in log, "Traceback" in log) == (0, True, False), log


def test_doctor(start, llama):
    call = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "巴黎"}}\n</tool_call>'
    server = llama(HERMES, [HERMES.thought + call], parses=True)
    status, log = ended(start("doctor", "--upstream", server.url))
    assert (status, "巴黎" in log, "tokens a second" in log) == (0, True, True), log


@pytest.mark.parametrize("flags", [["--upstream-socket", "engine"], ["--reuse-port"]])
def test_what_windows_lacks_is_refused(start, flags):
    assert ended(start(*flags)) == (2, f"chatsieve: {flags[0]} does not work on Windows\n")


@pytest.fixture
def launch(start, upstream, tmp_path):
    """Starts an agent that was installed as npm does it, in a folder with a space in its name."""
    list_models(upstream, {"m": 65536})
    upstream.says("Hello.")
    folder = tmp_path / "Program Files"
    folder.mkdir()
    (folder / "cli.js").write_text(AGENT)
    npm = Path(shutil.which("npm")).resolve().parents[1]
    write_shim = f"require('{npm}/node_modules/cmd-shim')('cli.js', 'copilot')"
    subprocess.run(["node", "-e", write_shim], cwd=folder, check=True)
    variables = {
        "WINEPATH": f"{on_drive(folder)};{on_drive(WINDOWS)}",
        "RESULT": on_drive(tmp_path / "result"),
    }
    words = ["launch", "copilot", "--upstream", upstream.url, "--"]
    return lambda *arguments: start(*words, *arguments, **variables)


def given(folder):
    """The agent's arguments, and the proxy that it was told of."""
    result = folder / "result"
    arguments, url = json.loads(eventually(lambda: result.exists() and result.read_text(), 120))
    return arguments, SimpleNamespace(url=url.removesuffix("/v1"))


def test_launch_gets_any_argument_past_npms_shim_and_outlives_ctrl_c(launch, tmp_path):
    arguments = ['say "a & b" ^ | > c', "%PATH%", "two\nlines", "é🙂", "", "C:\\a b\\"]
    process = launch(*arguments)
    received, proxy = given(tmp_path)
    assert received == arguments
    os.killpg(process.pid, signal.SIGINT)
    eventually((tmp_path / "result.interrupted").exists)
    assert chat(proxy, model="m").content == "Hello."
    (tmp_path / "result.ends").touch()
    assert ended(process)[0] == 7


def test_launch_runs_any_other_batch_file(launch, tmp_path):
    (tmp_path / "Program Files/copilot.cmd").write_text('@node "%~dp0cli.js" %*\r\n')
    (tmp_path / "result.ends").touch()
    arguments = ['model="a & b"', "x|y", "C:\\a b\\"]
    assert ended(launch(*arguments))[0] == 7
    assert given(tmp_path)[0] == arguments
    status, log = ended(launch("%PATH%"))
    assert (status, "is a batch file" in log) == (2, True)
