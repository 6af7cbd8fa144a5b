"""The differential suite on llama-server, and on stand-ins for engines that cannot run here."""

import contextlib

import pytest
from aiohttp import web

from tests.support.cued_model import CuedModel
from tests.support.differential import APIS, CASES, Client, compare, every_case
from tests.support.llama import required
from tests.support.processes import Proxy, Server, run
from tests.support.stand_in import StandIn, relay_to

NAME = "qwen3.5-9b"
_PROPS = {"chat_template": "", "total_slots": 1, "default_generation_settings": {"n_ctx": 4096}}
# What each says of itself. All parse replies themselves, as the llama-server behind them does.
LOOKALIKES = {
    "tabbyAPI": _PROPS,
    "koboldcpp": _PROPS | {"n_ctx": 4096, "model_path": "model.gguf"},
    "organization_owner": None,  # LM Studio
}
_CHAT_CASES = [case for case in CASES if case.api == "chat" or case.task == "json"]


@contextlib.contextmanager
def llama_server(folder, *flags):
    model = CuedModel().write_gguf(folder / "model.gguf")
    argv = ["-m", model, "-a", NAME, "-c", 4096, "--threads", 1, *flags]
    with Server(required("llama-server"), *argv) as server:
        yield server


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("plain")) as server:
        yield server


@pytest.fixture(scope="module")
def alone(plain):
    return Client(plain.url, NAME)


@pytest.fixture(scope="module", params=["no flags", "--skip-chat-parsing"])
def through(request, plain, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        server = plain
        if request.param != "no flags":
            folder = tmp_path_factory.mktemp("flag")
            server = stack.enter_context(llama_server(folder, request.param, "--special"))
        yield Client(stack.enter_context(Proxy(server.url, *APIS)).url, NAME)


@every_case
def test_llama_server(case, alone, through):
    compare(alone, through, case)


@pytest.fixture(scope="module", params=LOOKALIKES)
def lookalike(request, plain):
    listing = {"data": [{"id": NAME, "owned_by": request.param}]}
    answers = {"/v1/models": listing, "/props": LOOKALIKES[request.param]}

    async def describe(asked):
        answer = answers.get(asked.path)
        return web.json_response(answer or {}, status=200 if answer else 404)

    engine = StandIn()
    engine.chat, engine.other = relay_to(plain), describe
    with Proxy(engine.url, *APIS) as proxy:
        yield engine, Client(proxy.url, NAME)
    engine.stop()


@pytest.mark.parametrize("case", _CHAT_CASES, ids=str)
def test_an_engine_that_parses_for_itself(case, alone, lookalike):
    # llama-server's chat route does not force the call that a request names.
    may_lack = ("calls", "content") if case.task == "named-call" else ()
    compare(alone, lookalike[1], case, may_lack)


def test_it_is_not_taken_for_llama_server(lookalike):
    assert "not recognised" in run("doctor", "--upstream", lookalike[0].url).stdout
