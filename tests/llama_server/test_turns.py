"""A router is not made to swap models more often than the clients' own requests would make it."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.llama import LlamaServer, write_model
from tests.support.models import HERMES, LAGUNA
from tests.support.processes import eventually
from tests.support.stand_in import relay_to
from tests.support.web import ARGUMENTS, QUESTION, chat, fetch, send

CALLS = [("read_file", ARGUMENTS)]
TEXT = [HERMES.thought + HERMES.call]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    server = LlamaServer(tmp_path_factory.mktemp("model"), HERMES, TEXT)
    yield server
    server.stop()


class Router:
    """Makes the stand-in a llama-swap. Its model `slow` answers only once `has_loaded` is set."""

    def __init__(self, upstream, engine):
        self.asked = []  # the model of each request, probes included
        self.running = {}
        self.has_loaded = threading.Event()
        self._relay = relay_to(engine, lambda request: self._split(request)[1])
        upstream.other = upstream.chat = self._answer

    @property
    def loads(self):
        """If there were room for one model only."""
        return [model for model, _ in itertools.groupby(self.asked)]

    def _split(self, request):
        if not request.path.startswith("/upstream/"):
            return None, request.path
        model, _, path = request.path.removeprefix("/upstream/").partition("/")
        return model, f"/{path}"

    async def _answer(self, request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "slow", "owned_by": "llama-swap"}]})
        if request.path == "/running" and self.running is not None:
            states = [{"model": name, "state": state} for name, state in self.running.items()]
            return web.json_response({"running": states})
        if request.path in ("/props", "/running"):
            return web.Response(status=404)
        model = self._split(request)[0] or (await request.json())["model"]
        self.asked.append(model)
        if model == "slow":
            await asyncio.to_thread(self.has_loaded.wait)
        return await self._relay(request)


@pytest.fixture
def router(upstream, engine):
    router = Router(upstream, engine)
    yield router
    router.has_loaded.set()


def is_waiting(upstream):
    return sum(seen.target == "/running" for seen in upstream.seen) > 1


@pytest.mark.parametrize("running", [{}, None, {"quick": "ready"}, {"slow": "starting"}], ids=str)
@pytest.mark.parametrize("path", ["chat/completions", "messages", "messages/count_tokens"])
def test_a_model_is_asked_nothing_until_the_one_before_has_its_request(
    path, running, router, upstream, start_proxy
):
    router.running = running
    proxy = start_proxy(upstream, "--api", "messages")
    request = {"model": "quick", "messages": QUESTION, "max_tokens": 99}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(chat, proxy, model="slow")
        eventually(lambda: router.asked)
        second = pool.submit(fetch, f"{proxy.url}/v1/{path}", request)
        try:
            eventually(lambda: is_waiting(upstream) or second.done())
        finally:
            router.has_loaded.set()
    assert (first.result().parsed_calls, second.result().status) == (CALLS, 200)
    assert router.loads == ["slow", "quick"]


def test_a_model_that_runs_beside_a_loading_one_does_not_wait(router, proxy):
    router.running = {"slow": "starting", "quick": "ready"}
    waiting = send(f"{proxy.url}/v1/chat/completions", {"model": "slow", "messages": QUESTION})
    eventually(lambda: router.asked)
    assert chat(proxy, model="quick").parsed_calls == CALLS
    waiting.close()


def test_a_client_that_leaves_gives_up_its_turn(router, proxy):
    waiting = send(f"{proxy.url}/v1/chat/completions", {"model": "slow", "messages": QUESTION})
    eventually(lambda: router.asked)
    waiting.close()
    assert chat(proxy, model="quick").parsed_calls == CALLS


@pytest.mark.parametrize("flags", [[], ["--model-id", "nothing"]], ids=["parsed", "forwarded"])
def test_a_turn_does_not_last_until_the_reply(flags, router, upstream, start_proxy):
    proxy, answer = start_proxy(upstream, *flags), upstream.chat
    upstream.chat = lambda request: asyncio.Event().wait()
    waiting = send(f"{proxy.url}/v1/chat/completions", {"model": "wordy", "messages": QUESTION})
    eventually(lambda: upstream.chats)
    upstream.chat = answer
    assert chat(proxy, model="quick").finish
    waiting.close()


def test_llama_servers_router_loads_each_model_once(llama, start_proxy, tmp_path):
    write_model(tmp_path / "second.gguf", LAGUNA, [LAGUNA.thought + LAGUNA.call])
    server = llama(HERMES, TEXT, "--models-max", 1, router=True, parses=True)
    proxy = start_proxy(server)
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda name: chat(proxy, model=name), ["first", "second"])
        calls = [reply.parsed_calls for reply in replies]
    assert calls == [CALLS, CALLS]
    assert server.log.count("spawning server instance with name") == 2
