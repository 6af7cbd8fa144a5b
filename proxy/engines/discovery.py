"""Finds out which engine stands at `--upstream`, and which model will serve a request.

Each engine recognises itself from a GET or two. The answer is trusted for a second or two, so an
engine that restarts with another model is noticed on the next request. If the questions fail, what
was last known stays in force, marked as a guess.

With `--engine`, only that engine is tried. A server that does not look like it, as may happen
behind a gateway, is taken for it all the same.
"""

import logging
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from proxy.engines.cache import ProbeCache, ProbeFailed
from proxy.engines.client import IDLE_TIMEOUT, Answer, Client
from proxy.engines.gradio.engine import Gradio
from proxy.engines.ik_llama import IkLlama
from proxy.engines.link import LOADING_TIMEOUT, PROBE_LIFETIME, SECOND_TIMEOUT
from proxy.engines.llama_server.engine import LlamaServer
from proxy.engines.model_info import Ask, Credentials, ModelInfo, context_size_in
from proxy.engines.model_queue import LOOK_AGAIN, ModelQueue, Ticket
from proxy.engines.ollama import Ollama
from proxy.engines.openai import Engine
from proxy.engines.vllm.engine import Vllm
from proxy.jsonio import as_object, objects_in
from proxy.settings import Settings
from proxy.wire.errors import ApiError

log = logging.getLogger("chatsieve")

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (LlamaServer, Vllm, Engine, Gradio, IkLlama, Ollama)
}
# In the order in which they are tried. `Engine` takes any server.
_RECOGNISED = (LlamaServer, IkLlama, Vllm, Ollama, Engine)

_TIMEOUT = 2.0
_FRESH_WHILE_CONNECTED = IDLE_TIMEOUT - 0.1  # later, a closed connection is no sign of a restart
_FRESH = 1.0
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_RUNNING = ("loading", "loaded", "sleeping", "starting", "ready")  # in the two routers' words


def named_engine(settings: Settings) -> type[Engine]:
    """The one that `--engine` names. Under `auto`, what holds for any engine that can be found."""
    return ENGINES.get(settings.engine, Engine)


class Discovery:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._named = ENGINES.get(settings.engine)
        self._configured = named_engine(settings).configured(settings)
        self._client = client
        self._cache: ProbeCache[ModelInfo] = ProbeCache()
        self._restarts = 0
        self._queue = ModelQueue()
        self._running_models: ProbeCache[frozenset[str]] = ProbeCache()

    async def in_front(self, credentials: Credentials, insists: bool = False) -> ModelInfo:
        """The engine or router at `--upstream`."""
        return self._configured or await self._look("", "", credentials, insists)

    async def describe(
        self,
        requested: str,
        credentials: Credentials,
        front: ModelInfo | None = None,
        insists: bool = False,
        ticket: Ticket | None = None,
    ) -> ModelInfo:
        """The server that will answer for a model: the engine itself, or one behind a router.

        With `insists`, the engine is known to be up, so a slow answer is worth a longer wait.
        With a `ticket`, a router's model is asked only when its turn has come.
        """
        found = front or await self.in_front(credentials, insists)
        # A dot segment would take the probe out of the model's own paths.
        if not (found.router and requested) or {".", ".."} & set(requested.split("/")):
            return replace(found, model=found.model or requested, requested=requested)
        if ticket:
            await self._queue.wait(ticket, requested, partial(self._running, found, credentials))
        if found.router == "llama-server":
            prefix, query = "", f"?model={quote(requested, safe='', errors='replace')}"
        else:
            prefix, query = f"/upstream/{quote(requested, errors='replace')}", ""
        child = await self._look(prefix, query, credentials, insists)
        return replace(
            child,
            router=found.router,
            prefix=prefix,
            models=found.models,
            model=(not query and child.model) or requested,
            requested=requested,
        )

    async def _running(self, router: ModelInfo, credentials: Credentials) -> frozenset[str]:
        """The models that a router has loaded or is loading, as far as it says."""

        async def probe() -> frozenset[str]:
            path = "/running" if router.router == "llama-swap" else "/v1/models"
            body = (await self._client.ask(path, credentials, None, _TIMEOUT)).body
            states = {
                str(it.get("model")): it.get("state") for it in objects_in(body.get("running"))
            }
            for entry in objects_in(body.get("data")):
                states[str(entry.get("id"))] = as_object(entry.get("status")).get("value")
            return frozenset(name for name, state in states.items() if state in _RUNNING)

        try:
            return await self._running_models.get(
                tuple(credentials.items()), lambda _, age: age < LOOK_AGAIN / 2, probe, _TIMEOUT
            )
        except (ProbeFailed, ApiError, TimeoutError):
            return frozenset()  # which only means waiting for one's turn

    async def _look(
        self, prefix: str, query: str, credentials: Credentials, insists: bool
    ) -> ModelInfo:
        key = (prefix, query, *credentials.items())
        # A router answers only once it has loaded the model.
        lifetime = LOADING_TIMEOUT if prefix or query else PROBE_LIFETIME
        seconds = LOADING_TIMEOUT if prefix or query else SECOND_TIMEOUT if insists else _TIMEOUT

        def get(path: str) -> Awaitable[Answer]:
            return self._client.ask(prefix + path + query, credentials, None, lifetime)

        async def probe() -> ModelInfo:
            try:
                return await self._identify(get, self._cache.last(key))
            except (ApiError, TimeoutError) as error:
                self._restarts += 1
                raise ProbeFailed(str(error) or "no answer") from None

        try:
            return await self._cache.get(key, self._is_fresh, probe, seconds, insists)
        except ProbeFailed as failure:
            last = self._cache.last(key)
            fallback = "what it said before" if last else "the model's name"
            log.warning(
                "could not ask the upstream what it is (%s); going by %s", failure, fallback
            )
            return replace(last or ModelInfo(), is_guess=True)

    async def _identify(self, get: Ask, last: ModelInfo | None) -> ModelInfo:
        answers: dict[str, Answer] = {}  # engines that ask the same question share its answer

        async def ask(path: str) -> Answer:
            answers[path] = answers.get(path) or await get(path)
            return answers[path]

        engines: list[type[Engine]] = [self._named, Engine] if self._named else [*_RECOGNISED]
        if last and last.engine != Engine.name:  # it is spared the other engines' questions
            engines.insert(0, ENGINES[last.engine])
        for engine in engines:
            if found := await engine.describe(ask):
                break
        assert found
        statuses = [answer.status for answer in answers.values()]
        if found.engine == Engine.name and not found.router:
            # An engine may have gone unrecognised only because its answer failed.
            if fault := next((status for status in statuses if status in _PASSING_FAULTS), None):
                raise ApiError(fault, f"it answered {fault}")
            props = answers.get("/props")
            if props and (size := context_size_in(props.body)):
                found = replace(found, context_sizes=dict.fromkeys(found.models, size))
            if 401 in statuses:
                found = replace(found, status=401)
            elif self._named:
                found = replace(found, engine=self._named.name)
        return replace(found, run=found.run or str(self._restarts))

    def _is_fresh(self, found: ModelInfo, age: float) -> bool:
        if found.probe_connection is None or age >= _FRESH_WHILE_CONNECTED:
            return age < _FRESH
        if found.probe_connection.is_closing():
            self._restarts += 1
            return False
        return True
