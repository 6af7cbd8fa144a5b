"""Which engine the upstream is, and which model will serve a request."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal
from urllib.parse import quote

from proxy.engines.cache import ProbeCache
from proxy.engines.client import IDLE_TIMEOUT, Answer, Client
from proxy.jsonio import Json, as_object, dumps, objects_in
from proxy.wire.errors import ApiError

Engine = Literal["llama-server", "vllm", "unknown"]
Credentials = Mapping[str, str]

PATIENCE = 2.0
LOADING_PATIENCE = 900.0  # a router answers only once it has loaded the model
_FRESH_WHILE_CONNECTED = IDLE_TIMEOUT - 0.1  # later, a closed connection is no sign of a restart
_FRESH = 1.0
_FRESH_AFTER_SILENCE = 30.0


@dataclass(frozen=True)
class Backend:
    engine: Engine = "unknown"
    front: Literal["router", "llama-swap"] | None = None  # it starts a server for each model
    prefix: str = ""  # of the engine's own paths
    models: tuple[str, ...] = ()  # all that are listed
    sources: Mapping[str, str] = field(default_factory=dict)  # a model's file or repo
    model: str = ""  # the one that will serve the request
    requested: str = ""
    template: str = ""
    eos_token: str = ""
    sees_images: bool = True
    is_asleep: bool = False
    identity: str = ""  # changes when the model does
    status: int = 200  # of a probe that failed; 0 for no answer
    timed_out: bool = False
    witness: asyncio.BaseTransport | None = None

    @property
    def names(self) -> list[str]:
        """What the model is called, best first."""
        chosen = self.requested if self.front else ""
        return [name for name in (self.model, chosen, self.sources.get(self.model)) if name]


class Survey:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache = ProbeCache(self._is_fresh)
        self._restarts = 0

    async def upstream(self, credentials: Credentials) -> Backend:
        """The server at the upstream's address. What cannot be learnt is left unknown."""
        return await self._look("", "", credentials, PATIENCE)

    async def backend(self, found: Backend, requested: str, credentials: Credentials) -> Backend:
        """The server that will answer for a model: the upstream as `found`, or one behind it."""
        # A dot segment would take the probe out of the model's own paths.
        if found.front and requested and not {".", ".."} & set(requested.split("/")):
            if found.front == "router":
                prefix, query = "", f"?model={quote(requested, safe='', errors='replace')}"
            else:
                prefix, query = f"/upstream/{quote(requested, errors='replace')}", ""
            child = await self._look(prefix, query, credentials, LOADING_PATIENCE)
            found = replace(child, front=found.front, prefix=prefix, models=found.models)
            model = requested if found.front == "router" else child.model or requested
        else:
            model = found.model or requested
        return replace(found, model=model, requested=requested)

    def _is_fresh(self, found: Backend, age: float) -> bool:
        if found.timed_out:
            return age < _FRESH_AFTER_SILENCE
        if found.status in (0, 503):
            return False
        if found.witness is None or age >= _FRESH_WHILE_CONNECTED:
            return age < _FRESH
        if found.witness.is_closing():
            self._restarts += 1
            self._cache.clear()
        return not found.witness.is_closing()

    async def _look(
        self, prefix: str, query: str, credentials: Credentials, patience: float
    ) -> Backend:
        key = (prefix, query, *credentials.items())

        ask = partial(self._client.ask, headers=credentials, body=None, patience=patience)

        async def probe() -> Backend:
            last = self._cache.last(key)
            try:
                if last and last.engine == "vllm":  # it has no /props, so spare it the question
                    found = self._listed(await ask(f"{prefix}/v1/models"), is_router=False)
                    if found.engine == "vllm":
                        return found
                return await self._identify(ask, prefix, query)
            except TimeoutError:  # a busy server is still the same server
                known = last and last.engine != "unknown"
                return replace(last, witness=None) if last and known else Backend(timed_out=True)
            except ApiError:
                self._restarts += 1
                return Backend(status=0)

        return await self._cache.get(key, probe)

    async def _identify(
        self, ask: Callable[[str], Awaitable[Answer]], prefix: str, query: str
    ) -> Backend:
        props = await ask(f"{prefix}/props{query}")
        is_router = props.body.get("role") == "router"
        if not is_router and props.body.keys() & {"chat_template", "default_generation_settings"}:
            return self._llama_server(props)
        if props.status == 503 or query:
            return Backend(status=props.status)
        found = self._listed(await ask(f"{prefix}/v1/models"), is_router)
        return replace(found, status=401) if props.status == 401 else found

    def _listed(self, listing: Answer, is_router: bool) -> Backend:
        entries = [entry for entry in objects_in(listing.body.get("data")) if entry.get("id")]
        models = tuple(str(entry["id"]) for entry in entries)
        sources = {str(entry["id"]): str(entry.get("root") or "") for entry in entries}
        owners = [entry.get("owned_by") for entry in entries]
        found = Backend(
            models=models,
            sources=sources,
            identity=self._identity(sources),
            status=listing.status,
            witness=listing.witness,
        )
        if is_router or "llama-swap" in owners:
            return replace(found, front="router" if is_router else "llama-swap")
        engine: Engine = "vllm" if "vllm" in owners else "unknown"
        return replace(found, engine=engine, model=models[0] if len(models) == 1 else "")

    def _llama_server(self, props: Answer) -> Backend:
        body = props.body
        path = str(body.get("model_path") or "")
        model = str(body.get("model_alias") or path.rpartition("/")[2])
        template = str(body.get("chat_template") or "")
        return Backend(
            "llama-server",
            models=(model,),
            sources={model: path},
            model=model,
            template=template,
            eos_token=str(body.get("eos_token") or ""),
            sees_images=as_object(body.get("modalities")).get("vision") is not False,
            is_asleep=body.get("is_sleeping") is True,
            # The media marker is drawn at random at each start, so a change of flags shows too.
            identity=self._identity({"of": [model, path, template, body.get("media_marker")]}),
            witness=props.witness,
        )

    def _identity(self, facts: Json) -> str:
        return f"{self._restarts}:{hashlib.sha256(dumps(facts)).hexdigest()}"
