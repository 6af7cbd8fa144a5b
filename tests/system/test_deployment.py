"""The examples, the systemd units, the wheel, and several instances at once."""

import re
import socket
import subprocess
import sys
import zipfile

import pytest

from tests.support.llama import required
from tests.support.models import LAGUNA
from tests.support.processes import CHATSIEVE, ROOT, Process, eventually, free_port, listens
from tests.support.stand_in import CALL, answer, relay_to, stream_of
from tests.support.web import chat, send

EXAMPLES = ROOT / "examples"


def output_of(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_sdk_and_curl_examples(llama, upstream, proxy):
    upstream.other = relay_to(llama(LAGUNA))

    async def model(request):
        has_read = "return a + b" in await request.text()
        return await answer(
            request, "Ah.</think>It adds." if has_read else CALL.replace("é", "app")
        )

    upstream.chat = model
    shown = output_of(sys.executable, EXAMPLES / "tool_loop.py", f"{proxy.url}/v1")
    assert shown.split("\n")[1:3] == ['-> read_file {"path": "app.py", "limit": 40}', "It adds."]
    required("curl")
    assert '"finish_reason":"tool_calls"' in output_of(
        "sh", EXAMPLES / "curl.sh", f"{proxy.url}/v1"
    )


def test_the_example_config_with_every_line_switched_on(upstream, start_proxy, config):
    assert chat(start_proxy(upstream, "--config", EXAMPLES / "chatsieve.toml")).calls
    head, rest = (EXAMPLES / "chatsieve.toml").read_text().split("\n\n##", 1)
    flags = config(head + re.sub(r"(?m)^# ", "", "\n\n##" + rest))
    flags += ("--admin-port", 0, "--engine", "openai")
    proxy = start_proxy(upstream, *flags, env={"UPSTREAM_KEY": "k"})
    assert chat(proxy).calls
    assert upstream.chats[-1].headers["Authorization"] == "Bearer k"


def test_nginx_spreads_sessions_over_instances(upstream, start_proxy, keep, tmp_path):
    program = required("nginx")
    instances, port = [start_proxy(upstream), start_proxy(upstream)], free_port()
    text = (EXAMPLES / "nginx.conf").read_text()
    ports = {"8080": port, "8090": instances[0].port, "8091": instances[1].port}
    (tmp_path / "nginx.conf").write_text(
        re.sub(r"(?<=:)80\d\d", lambda found: str(ports[found[0]]), text)
    )
    nginx = keep(Process(program, "-c", tmp_path / "nginx.conf", "-p", tmp_path))
    nginx.wait_for(lambda: listens(port))
    nginx.url = f"http://127.0.0.1:{port}"

    def counts():
        return sorted(each.log.count("finish=") for each in instances)

    def served(total):
        eventually(lambda: sum(counts()) == total)
        return counts()

    assert all(chat(nginx, {"X-Session-Id": "one"}, stream=True).calls for _ in range(8))
    assert served(8) == [0, 8]
    long = [{"role": "user", "content": "x" * 2**21}]
    assert all(chat(nginx, messages=long if number == 0 else None).calls for number in range(40))
    assert served(48)[0] > 0
    upstream.plays([*stream_of("Live")[:2], 999])
    response = send(
        f"{nginx.url}/v1/chat/completions", {"model": "laguna", "stream": True}
    ).getresponse()
    assert any(b"Liv" in response.readline() for _ in range(3))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux balances a shared port")
def test_processes_share_a_port(upstream, start_proxy):
    first = start_proxy(upstream, "--reuse-port")
    second = start_proxy(upstream, "--reuse-port", "--port", first.port)
    assert all(chat(first).calls for _ in range(40))
    assert all("finish=tool_calls" in each.log for each in (first, second))


def test_readiness_is_notified(upstream, start_proxy, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        manager.settimeout(20)
        proxy = start_proxy(upstream, env={"NOTIFY_SOCKET": path})
        assert manager.recv(99) == b"READY=1"
        proxy.child.terminate()
        assert manager.recv(99) == b"STOPPING=1"


@pytest.mark.parametrize(
    "unit", sorted((ROOT / "systemd").rglob("*.service")), ids=lambda path: path.name
)
def test_systemd_finds_nothing_wrong(unit, tmp_path):
    # The program must exist, so the installed path gives way to this environment's.
    steps = (ROOT / "docs/deployment.md").read_text().replace("~", "%h")
    text = unit.read_text()
    for folder in re.findall(r"ExecStart=(\S+)/bin/chatsieve", text):
        assert f"venv {folder}" in steps
        text = text.replace(f"{folder}/bin/chatsieve", CHATSIEVE)
    (tmp_path / unit.name).write_text(text)
    argv = [required("systemd-analyze"), "verify", tmp_path / unit.name]
    result = subprocess.run(argv, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_wheel_works_outside_the_checkout(tmp_path):
    output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    for file in (ROOT / "proxy/server/admin").glob("*.*"):  # the inspector's page and scripts
        assert (tmp_path / file.relative_to(ROOT)).exists()
    script = "import proxy.cli.main as cli; print(cli.__file__); cli.main()"
    shown = output_of(sys.executable, "-c", script, "demo", "--once", cwd=tmp_path)
    assert shown.startswith(str(tmp_path))
    assert "read_file" in shown
