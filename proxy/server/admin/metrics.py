"""Prometheus metrics. Every label value comes from the table or the code, never from a client."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from proxy.generation.events import Noted, RunEvent, said_in
from proxy.parsing.events import CallEnd, Note
from proxy.parsing.output import MISFIT
from proxy.server.exchange import Exchange, Observer

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics(Observer):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"chatsieve_{name}_total", meaning, labels, registry=registry)

        self._requests = counter("requests", "Requests that have ended.", "api", "dialect")
        self._errors = counter("upstream_errors", "Requests that the engine failed.", "kind")
        self._calls = counter("tool_calls", "Complete calls that were parsed.", "dialect")
        self._notes = {
            "repair": counter("repairs", "Repairs made to calls.", "dialect"),
            "rejected": counter("rejected_calls", "Call markup that was no call.", "dialect"),
            "misfit": counter("misfit_calls", "Calls that break their tool's schema.", "dialect"),
            "unoffered": counter("unoffered_calls", "Calls to a tool not offered.", "dialect"),
            "rescue": counter("rescues", "Empty or looping turns that went on.", "dialect"),
            "repeat": counter("repeated_calls", "Requests that end in a repeated call.", "dialect"),
        }
        self._reasons = counter("notes", "The parser's notes.", "dialect", "kind", "reason")
        self._misses = counter("cache_misses", "Prompts that were processed again.", "cause")
        self._again = counter("reprocessed_tokens", "Tokens that were processed again.", "cause")
        self._active: set[Exchange] = set()
        self._silent: set[Exchange] = set()
        streams = Gauge("chatsieve_active_streams", "Replies being rewritten.", registry=registry)
        streams.set_function(lambda: len(self._active))
        self._first_token = Histogram(
            "chatsieve_time_to_first_token_seconds",
            "From a request to its reply's first text.",
            buckets=_SECONDS,
            registry=registry,
        )

    def heard(self, exchange: Exchange, events: list[RunEvent]) -> None:
        for said in said_in(events):
            if exchange not in self._active:
                self._active.add(exchange)
                self._silent.add(exchange)
            if (said.text or said.events) and exchange in self._silent:
                self._silent.remove(exchange)
                self._first_token.observe(time.monotonic() - exchange.started)
            dialect = said.turn.profile.dialect_name
            for event in said.events:
                if isinstance(event, CallEnd) and event.complete:
                    self._calls.labels(dialect).inc()
                elif isinstance(event, Note):
                    self._count(dialect, event)
        for turn, note in (event for event in events if isinstance(event, Noted)):
            self._count(turn.profile.dialect_name, note)

    def _count(self, dialect: str, note: Note) -> None:
        # A misfit's own sentence holds words of the client's schema.
        reason = MISFIT if note.kind == "misfit" else note.reason
        self._reasons.labels(dialect, note.kind, reason).inc()
        if note.kind in self._notes:
            self._notes[note.kind].labels(dialect).inc()

    def ended(self, exchange: Exchange) -> None:
        self._active.discard(exchange)
        self._silent.discard(exchange)
        dialect = exchange.turns[0].profile.dialect_name if exchange.turns else "none"
        self._requests.labels(exchange.api, dialect).inc()
        if miss := exchange.cache_miss:
            self._misses.labels(miss.cause).inc()
            self._again.labels(miss.cause).inc(miss.tokens)
        if exchange.engine_error:
            self._errors.labels(exchange.engine_error).inc()
