"""The record of one chat, Messages or Responses request: its log line, and what observers see.

An exchange begins when the request arrives and ends with the client's reply, however often the
engine had to be asked in between. Observers are the inspector, the metrics and `--verbose`. They
hear the same events of the run as the client's writer, and are shown the bytes that it wrote.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from types import TracebackType
from typing import Literal, Self

from aiohttp import web

from proxy.engines.client import Refusal, Unreachable
from proxy.engines.progress import PromptProgress
from proxy.generation.cache_miss import CacheMiss
from proxy.generation.events import Opened, RunEvent, said_in
from proxy.generation.run import Run
from proxy.generation.turn import Turn
from proxy.jsonio import Json
from proxy.parsing.events import CallStart, Note, Text
from proxy.server.bodies import too_deep
from proxy.wire.errors import ApiError

log = logging.getLogger("chatsieve")


class Observer:
    def arrived(self, exchange: "Exchange") -> None: ...
    def heard(self, exchange: "Exchange", events: list[RunEvent]) -> None: ...
    def wrote(self, exchange: "Exchange", response: web.StreamResponse, data: bytes) -> None: ...
    def ended(self, exchange: "Exchange") -> None: ...


@dataclass(eq=False)
class Exchange:
    api: str
    observers: list[Observer]
    started: float = field(default_factory=time.monotonic)
    model: str = ""  # as the client named it
    size: int = 0  # of the request, in bytes
    run: Run | None = None
    prompt_progress: PromptProgress | None = None  # if an observer has asked for it
    forwarded_because: str = ""  # the request never became a run
    error: ApiError | None = None  # that the client got
    status: int | None = None  # of the reply, once it has begun
    is_abandoned: bool = False  # the client left before the exchange was over

    def __enter__(self) -> Self:
        for observer in self.observers:
            observer.arrived(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, RecursionError):
            self.error = too_deep()
        elif isinstance(error, ApiError):
            self.error = error
        elif isinstance(error, asyncio.CancelledError | ConnectionError):
            self.is_abandoned = True
        elif error:
            self.error = ApiError(500, "the proxy itself failed; see its log", "proxy_failed")
        for observer in self.observers:
            observer.ended(self)
        if self.turns:
            self._log()

    @property
    def turns(self) -> list[Turn]:
        return list(self.run.turns.values()) if self.run else []

    @property
    def cache_miss(self) -> CacheMiss | None:
        return self.run.cache_miss if self.run else None

    @property
    def conversation_id(self) -> str | None:
        """The same for all requests of one conversation. Known once the request has a plan."""
        visit = self.run.attempts.visit if self.run else None
        return visit.conversation.id if visit else None

    @property
    def engine_error(self) -> Literal["unreachable", "status", "stream"] | None:
        """How the engine failed this request, if it did."""
        if isinstance(self.error, Unreachable):
            return "unreachable"
        if isinstance(self.error, Refusal):
            return "status"
        if self.error is None:  # a forwarded request is never refused by us
            return "status" if (self.status or 200) >= 400 else None
        if self.error.code in ("shutting_down", "proxy_failed"):
            return None
        return "stream" if (self.run and self.run.has_begun) or self.error.status == 502 else None

    def name_model(self, request: Json | None) -> None:
        if request and isinstance(request.get("model"), str):
            self.model = request["model"][:200]

    def record(self, events: list[RunEvent]) -> None:
        for observer in self.observers:
            observer.heard(self, events)

    def wrote(self, response: web.StreamResponse, data: bytes) -> None:
        """`data` is the next part of the reply's body, as the client gets it."""
        self.status = response.status
        for observer in self.observers:
            observer.wrote(self, response, data)

    def _log(self) -> None:
        profile = self.turns[0].profile
        log.info(
            "api=%s model=%.200r dialect=%s calls=%d finish=%.100s time=%.2fs",
            self.api,
            profile.model,
            profile.dialect_name,
            sum(turn.calls for turn in self.turns),
            ",".join(repr(turn.outcome)[1:-1] for turn in self.turns),
            time.monotonic() - self.started,
        )


class Verbose(Observer):
    """Logs why a dialect was chosen, and each change of region. Never the text."""

    def __init__(self) -> None:
        self._regions: dict[Turn, str] = {}

    def heard(self, exchange: Exchange, events: list[RunEvent]) -> None:
        for profile in (event.turn.profile for event in events if isinstance(event, Opened)):
            log.debug(
                "model %.200r: dialect %s (%s)", profile.model, profile.dialect_name, profile.why
            )
        for said in said_in(events):
            turn = said.turn
            if turn not in self._regions and (said.text or said.events):
                self._regions[turn] = turn.reader.starts_in
                log.debug("the reply starts in %s", turn.reader.starts_in)
            for event in said.events:
                if isinstance(event, Note):
                    log.debug("%s at character %d: %s", event.kind, event.at, event.reason)
                elif isinstance(event, Text | CallStart):
                    region = event.region if isinstance(event, Text) else "tool_call"
                    if region != self._regions[turn]:
                        log.debug("region %s -> %s", self._regions[turn], region)
                        self._regions[turn] = region

    def ended(self, exchange: Exchange) -> None:
        for turn in exchange.turns:
            self._regions.pop(turn, None)
