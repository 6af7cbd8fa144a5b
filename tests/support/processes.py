"""Running the installed command, and other servers, on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.web import fetch

ROOT = Path(__file__).parents[2]
CHATSIEVE = str(Path(sys.executable).with_name("chatsieve"))


def clean_environment(**variables):
    return {k: v for k, v in os.environ.items() if not k.startswith("CHATSIEVE_")} | variables


def run(*arguments, env=None, timeout=120, **options):
    return subprocess.run(
        [CHATSIEVE, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=clean_environment(**env or {}),
        **options,
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=20, pause=0.02):
    """Waits for a state. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    def __init__(self, *argv, env=None):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.child = subprocess.Popen(
                list(map(str, argv)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=clean_environment(**env or {}),
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, condition, seconds=30):
        def holds():
            assert self.child.poll() is None, self.log[-3000:]
            return condition()

        return eventually(holds, seconds)

    def stop(self):
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class Server(Process):
    """An engine that takes `--port`, and answers `/health` once it is ready."""

    def __init__(self, *argv, env=None, seconds=60):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(*argv, "--host", "127.0.0.1", "--port", port, env=env)
        try:
            self.wait_for(
                lambda: listens(port) and fetch(f"{self.url}/health").status == 200, seconds
            )
        except BaseException:
            self.stop()
            raise


class Proxy(Process):
    def __init__(self, upstream, *flags, env=None, program=CHATSIEVE):
        super().__init__(program, "--port", 0, "--upstream", upstream, *flags, env=env)
        self.url = self.wait_for(lambda: re.search(r"listening on (\S+),", self.log))[1]
        self.port = int(self.url.rpartition(":")[2])
        admin = re.search(r"inspector is at (\S+)", self.log)
        self.admin = admin and admin[1]
