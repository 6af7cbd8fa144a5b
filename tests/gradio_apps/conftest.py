import os
import sys

import pytest

from tests.support.processes import ROOT, Process, free_port, listens
from tests.support.web import fetch


class Apps(Process):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        env = {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_TEMP_DIR": str(folder)}
        python = os.environ.get("GRADIO_PYTHON", sys.executable)  # for another version of Gradio
        super().__init__(python, ROOT / "tests/gradio_apps/apps.py", port, env=env)
        self.wait_for(lambda: listens(port), 120)

    def plays(self, *steps):
        assert fetch(f"{self.url}/script", {"steps": steps}).status == 200

    @property
    def state(self):
        return fetch(f"{self.url}/seen").json()

    @property
    def last_inputs(self):
        return self.state["seen"][-1]


@pytest.fixture(scope="session")
def apps(tmp_path_factory):
    process = Apps(tmp_path_factory.mktemp("gradio"))
    yield process
    process.stop()


@pytest.fixture
def serve(apps, start_proxy):
    return lambda app, *flags: start_proxy(f"{apps.url}/{app}", "--engine", "gradio", *flags)
