"""One request's way to its engine: the client's key and headers, and the shared probe results."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
from multidict import CIMultiDict

from proxy.engines.cache import ProbeCache, ProbeFailed
from proxy.engines.client import Client, Refusal, head_of, read_reply
from proxy.engines.model_info import Credentials, ModelInfo
from proxy.engines.model_queue import Ticket
from proxy.engines.progress import PromptProgress
from proxy.jsonio import Json, dumps, loads
from proxy.settings import Settings
from proxy.wire.errors import ApiError

T = TypeVar("T")
log = logging.getLogger("chatsieve")

PROBE_LIFETIME = 60.0  # a probe runs on for this long after requests have stopped waiting for it
SECOND_TIMEOUT = 10.0  # the wait for a probe that is asked again, of an engine known to be up
LOADING_TIMEOUT = 900.0  # for an engine that must load its model before it answers
_TIMEOUT = 5.0
_RENEW_AFTER = 300.0  # only for an engine that could have restarted unseen
_NO_SUCH_ROUTE = (404, 405, 501)


@dataclass
class Origin:
    """The client's HTTP request, as far as it goes on to the engine."""

    credentials: Credentials = field(default_factory=dict)
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    target: str = "/v1/chat/completions"
    is_translated: bool = False  # we wrote the chat request, from another API's
    id_prefix: str = ""  # of the ids that such an API gives to calls
    has_custom_tools: bool = False  # which we turned into functions, and must turn back
    # What the client asked for. The request that the engine is given may no longer show it.
    wants_stream: bool = False
    has_tools: bool = False
    # The chat request as it was given. If it stays so, the bytes that it came as are sent.
    body: Json | None = None
    raw: bytes = b""
    ticket: Ticket = field(default_factory=Ticket)
    prompt_progress: PromptProgress | None = None  # to keep up to date, if anyone looks at it


class Learnt(NamedTuple):
    run: str  # of the engine that it was learnt from
    value: Any


@dataclass
class Link:
    settings: Settings
    client: Client
    cache: ProbeCache[Learnt]
    info: ModelInfo
    origin: Origin
    insists: bool = False  # the engine is known to be up, so probes are worth a longer wait
    has_guessed: bool = False  # a probe failed

    async def send(
        self, body: Json, target: str = "", headers: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        """Starts a generation, by default at the client's own path. Raises Refusal unless 200."""
        origin = self.origin

        def encode() -> bytes:
            if origin.raw and body == origin.body:
                return origin.raw
            # A copy, as orjson's own result keeps room for many times its longest string.
            return bytes(memoryview(dumps(body)))

        async with self.client.outbox.body(encode) as data:
            origin.ticket.request_is_sent()
            response = await self.client.send(
                "POST", target or origin.target, headers or origin.headers, data, decompress=True
            )
        if response.status != 200:
            raise Refusal(response.status, await read_reply(response), head_of(response))
        return response

    async def post(self, path: str, body: Json, seconds: float = LOADING_TIMEOUT) -> Json:
        """A question about this request's model. Raises ApiError or TimeoutError."""
        body = body | {"model": self.info.model}
        answer = await self.client.ask(
            self.info.prefix + path, self.origin.credentials, body, seconds
        )
        if answer.status != 200:
            raise Refusal(answer.status, dumps(answer.body))
        return answer.body

    async def get(self, path: str, seconds: float) -> Any:
        """As `post`, for a GET. llama.cpp's router is told not to load the model for it."""
        info, model = self.info, quote(self.info.model, safe="", errors="replace")
        query = f"?model={model}&autoload=false" if info.router == "llama-server" else ""
        async with asyncio.timeout(seconds):
            response = await self.client.send(
                "GET", info.prefix + path + query, self.origin.credentials, None, decompress=True
            )
            body = await read_reply(response)
        if response.status != 200:
            raise Refusal(response.status, body)
        return loads(body)

    async def learn(
        self, topic: str, probe: Callable[[], Awaitable[T]], about: Hashable = None
    ) -> T | None:
        """The cached result of `probe`. If it fails: the last result, or None. Never raises.

        A result holds until the engine restarts, or has another model.
        """
        info = self.info
        key = self._key(topic, about)
        # A sleeping llama-server reloads its model before it answers.
        seconds = (
            LOADING_TIMEOUT if info.is_asleep else SECOND_TIMEOUT if self.insists else _TIMEOUT
        )

        def is_fresh(learnt: Learnt, age: float) -> bool:
            if age > _RENEW_AFTER and not info.shows_restarts:
                self.cache.start(key, guarded)  # for later requests; this one does not wait
            return learnt.run == info.run

        async def guarded() -> Learnt:
            try:
                async with asyncio.timeout(max(seconds, PROBE_LIFETIME)):
                    return Learnt(info.run, await probe())
            except Refusal as refusal:
                if refusal.status not in _NO_SUCH_ROUTE:
                    # Its message could quote the request, which is never logged.
                    raise ProbeFailed(f"it answered {refusal.status}") from None
                log.warning("the engine has no route that tells %s; going without", topic)
                return Learnt(info.run, None)
            except (ApiError, TimeoutError) as error:
                raise ProbeFailed(str(error) or "no answer") from None
            except (KeyError, TypeError):
                raise ProbeFailed("its answer made no sense") from None

        learnt: Learnt | None
        try:
            learnt = await self.cache.get(key, is_fresh, guarded, seconds, self.insists)
        except ProbeFailed as failure:
            self.has_guessed = True
            learnt = self.cache.last(key)
            fallback = "by what it said before" if learnt else "without"
            log.warning(
                "could not ask the upstream for %s (%s); going %s", topic, failure, fallback
            )
        value: T | None = learnt.value if learnt else None
        return value

    def recall(self, topic: str, about: Hashable = None) -> Any:
        """What `remember` was told since the engine last started, or None."""
        learnt = self.cache.last(self._key(topic, about))
        return learnt.value if learnt and learnt.run == self.info.run else None

    def remember(self, topic: str, value: Any, about: Hashable = None) -> None:
        self.cache.put(self._key(topic, about), Learnt(self.info.run, value))

    def _key(self, topic: str, about: Hashable) -> Hashable:
        return self.info.identity, self.info.prefix, self.info.model, topic, about
