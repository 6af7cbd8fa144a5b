"""The record of one chat, Messages or Responses request: its log line, and what observers see.

An exchange begins when the request arrives and ends with the client's reply, however often the
engine had to be asked in between. Observers are the inspector, the metrics and `--verbose`. They
are told when a choice of the reply `began`, what the parser `saw` of it, and which bytes the proxy
`wrote` to the client. `began` and `saw` may be called from a worker thread.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from functools import partial
from types import TracebackType
from typing import Literal, Protocol, Self

from aiohttp import web

from proxy.apis.rewriter import Rewriter
from proxy.engines.client import Refusal, Unreachable
from proxy.engines.deltas import Usage
from proxy.generation.reading import ChoiceReader
from proxy.generation.run import Run
from proxy.parsing.events import CallStart, Event, Note, Text
from proxy.wire.errors import ApiError

log = logging.getLogger("chatsieve")


class Observer(Protocol):
    def arrived(self, exchange: "Exchange") -> None: ...
    def began(self, exchange: "Exchange", reader: ChoiceReader) -> None: ...
    def saw(
        self, exchange: "Exchange", reader: ChoiceReader, text: str, events: list[Event]
    ) -> None: ...
    def wrote(self, exchange: "Exchange", response: web.StreamResponse, data: bytes) -> None: ...
    def ended(self, exchange: "Exchange") -> None: ...


@dataclass(eq=False)
class Exchange:
    api: str
    observers: list[Observer]
    started: float = field(default_factory=time.monotonic)
    model: str = ""  # as the client named it
    run: Run | None = None
    rewriter: Rewriter | None = None  # once the engine has answered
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
            self.error = ApiError(400, "the request's JSON is nested too deeply")
        elif isinstance(error, ApiError):
            self.error = error
        elif isinstance(error, asyncio.CancelledError | ConnectionError):
            self.is_abandoned = True
        elif error:
            self.error = ApiError(500, "the proxy itself failed; see its log", "proxy_failed")
        if self.run:
            self.run.end(self.rewriter.usage if self.rewriter else Usage())
        for observer in self.observers:
            observer.ended(self)
        if self.readers:
            self._log()
        if self.error and isinstance(error, RecursionError):
            raise self.error from None

    @property
    def readers(self) -> list[ChoiceReader]:
        return self.run.readers if self.run else []

    @property
    def upstream_error(self) -> Literal["unreachable", "status", "stream"] | None:
        """How the engine failed this request, if it did."""
        if isinstance(self.error, Unreachable):
            return "unreachable"
        if isinstance(self.error, Refusal):
            return "status"
        if self.error is None:  # a forwarded request is never refused by us
            return "status" if (self.status or 200) >= 400 else None
        if self.error.code in ("shutting_down", "proxy_failed"):
            return None
        return "stream" if self.rewriter or self.error.status == 502 else None

    def follow(self, run: Run) -> Run:
        self.run = run
        if self.observers:
            run.on_reader = self._began
        return run

    def wrote(self, response: web.StreamResponse, data: bytes) -> None:
        """`data` is the next part of the reply's body, as the client gets it."""
        self.status = response.status
        for observer in self.observers:
            observer.wrote(self, response, data)

    def _began(self, reader: ChoiceReader) -> None:
        reader.tap = partial(self._tell, reader)
        for observer in self.observers:
            observer.began(self, reader)

    def _tell(self, reader: ChoiceReader, text: str, events: list[Event]) -> None:
        for observer in self.observers:
            observer.saw(self, reader, text, events)

    def _log(self) -> None:
        profile = self.readers[0].profile
        log.info(
            "api=%s model=%.200r dialect=%s calls=%d finish=%.100s time=%.2fs",
            self.api,
            profile.model,
            profile.dialect,
            sum(reader.calls for reader in self.readers),
            ",".join(repr(reader.outcome)[1:-1] for reader in self.readers),
            time.monotonic() - self.started,
        )


class Verbose:
    """Logs why a dialect was chosen, and each change of region. Never the text."""

    def __init__(self) -> None:
        self._regions: dict[ChoiceReader, str] = {}

    def arrived(self, exchange: Exchange) -> None:
        pass

    def began(self, exchange: Exchange, reader: ChoiceReader) -> None:
        profile = reader.profile
        log.debug("model %.200r: dialect %s (%s)", profile.model, profile.dialect, profile.why)

    def saw(self, exchange: Exchange, reader: ChoiceReader, text: str, events: list[Event]) -> None:
        if reader not in self._regions:
            self._regions[reader] = reader.starts_in
            log.debug("the reply starts in %s", reader.starts_in)
        for event in events:
            if isinstance(event, Note):
                log.debug("%s at character %d: %s", event.kind, event.at, event.reason)
            elif isinstance(event, Text | CallStart):
                region = event.region if isinstance(event, Text) else "tool_call"
                if region != self._regions[reader]:
                    log.debug("region %s -> %s", self._regions[reader], region)
                    self._regions[reader] = region

    def wrote(self, exchange: Exchange, response: web.StreamResponse, data: bytes) -> None:
        pass

    def ended(self, exchange: Exchange) -> None:
        for reader in exchange.readers:
            self._regions.pop(reader, None)
