"""A real mlx-lm on the CPU, with the cued model: make test-mlx-lm."""

import pytest

from tests.support.cued_model import CuedModel
from tests.support.differential import APIS, TASKS, Client, compare, every_case
from tests.support.processes import ROOT, Proxy, Server

pytestmark = pytest.mark.mlx_lm


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    model = CuedModel().write_folder(tmp_path_factory.mktemp("qwen3.5-9b"))
    env = {"HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub")), "HF_HUB_OFFLINE": "1"}
    argv = [ROOT / ".tools/mlx-lm/bin/python", "-m", "mlx_lm", "server", "--model", model]
    with Server(*argv, env=env, seconds=300) as server, Proxy(server.url, *APIS) as proxy:
        yield Client(server.url, str(model)), Client(proxy.url, str(model))


@every_case
def test_never_worse(case, clients):
    # It forces no call, and holds no answer to a schema.
    compare(
        *clients,
        case,
        ["calls"] * bool(TASKS[case.task].forces) + ["content"] * (case.task == "json"),
    )
