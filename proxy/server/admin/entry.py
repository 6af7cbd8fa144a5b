"""One line of the inspector's list, and all that is shown when it is picked.

An entry is made when a request arrives. While the request is under way, the entry reads its facts
from the exchange each time that it is asked. At the end it keeps a last copy and lets go of the
exchange, which holds far more. A reply with several choices gets one entry for each.
"""

import time
from typing import Literal

from proxy.engines.deltas import Usage
from proxy.generation.turn import Turn
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Event
from proxy.server.admin.cases import Case, request_of
from proxy.server.admin.delivery import Delivery, Part, numbers_in
from proxy.server.admin.transcript import Transcript
from proxy.server.exchange import Exchange
from proxy.wire import chat_request as chat

State = Literal["waiting", "writing", "done", "failed", "cancelled"]
Trouble = Literal["failed", "bad call", "warning"]

_BAD_CALLS = ("rejected", "misfit", "unoffered", "markup")
_OUT_OF_TOKENS = ("length", "repetition", "max_tokens", "max_output_tokens")
_NO_FINISH = {"failed": "error", "cancelled": "cancelled", "done": "none"}
_MAX_NAME = 200
_MAX_MESSAGE = 2000
_MAX_LISTED = 500  # tools or changes
_PREVIEW = 120
_PREVIEWED_FIRST = ("content", "body", "call", "reasoning")


class Entry:
    def __init__(self, number: int, exchange: Exchange, delivery: Delivery, room: int) -> None:
        """`room` is how many characters are kept of the raw text, and of the tools."""
        self.number = number
        self.delivery = delivery
        self.version = 0
        self._exchange: Exchange | None = exchange
        self._turn: Turn | None = None
        self._room = room
        self._at = time.time() - (time.monotonic() - exchange.started)
        self._first_token: float | None = None  # in seconds since the request arrived
        self._transcript = Transcript(room)
        self._choice: str | None = None  # of those that the client got; None is all
        self._lacks_schemas = False
        self._case_request = b"{}"
        self._case_start: tuple[Dialect, Region, str] | None = None
        self._summary: Json = {}
        self._facts: Json = {}
        self._searched = ("", -1, False)  # the last query, the version then, and the answer

    @property
    def is_over(self) -> bool:
        return self._exchange is None

    @property
    def turn(self) -> Turn | None:
        return self._turn

    def follow(self, turn: Turn) -> None:
        self._turn = turn
        for with_schemas in (True, False):
            request = request_of(turn.options, with_schemas)
            if len(request) <= self._room:
                self._case_request = request
                break
            self._lacks_schemas = True

    def saw(self, text: str, events: list[Event]) -> None:
        self._transcript.add(text, events)
        self.moved(has_text=bool(text or events))

    def moved(self, has_text: bool) -> None:
        self.version += 1
        if has_text and self._first_token is None and self._exchange:
            self._first_token = time.monotonic() - self._exchange.started

    def end(self) -> None:
        self.moved(self.delivery.has_text)
        self._refresh(is_over=True)
        self._exchange = self._turn = None

    def summary(self) -> Json:
        self._refresh()
        return self._summary

    def detail(self) -> Json:
        summary, parts = self.summary(), self.delivery.parts(self._choice)
        transcript = self._transcript
        regions = transcript.regions
        if not self._case_start:  # with no row, the text is content as it stands
            regions = [("content", text) for _, text in regions]
        shown = [_shown(part) for part in parts]
        parsed = {
            kind: "".join(part["text"] for part in shown if part["kind"] == kind) or None
            for kind in ("reasoning", "content")
        }
        calls = [
            {"id": part["id"], "name": part["name"], "arguments": part["text"]}
            for part in shown
            if part["kind"] == "call"
        ]
        notes = [note._asdict() for note in transcript.notes]
        return {
            **summary,
            **self._facts,
            "regions": regions,
            "delivered": shown,
            "parsed": parsed | {"calls": calls, "notes": notes},
            "has_case": bool(self._case_start and regions),
        }

    def case(self) -> Case | None:
        if not self._case_start:
            return None
        row, starts_in, written = self._case_start
        is_whole = self._summary["finish"] in ("stop", "tool_calls") and not self._transcript.is_cut
        raw = written + self._transcript.raw
        finish: Literal["stop", "length"] = "stop" if is_whole else "length"
        return Case(self.number, row, starts_in, self._case_request, raw, finish)

    def matches(self, query: str) -> bool:
        """Whether each word of `query` is somewhere in the entry, in any letter case."""
        if self._searched[:2] != (query, self.version) or self._first_token is None:
            summary, error = self.summary(), self._summary["error"] or {}
            texts = [
                f"#{self.number} {summary['api']} {summary['model']} {summary['dialect']}",
                f"{summary['state']} {summary['finish'] or ''} {summary['untouched_because']}",
                f"{error.get('status', '')} {error.get('message', '')}",
                *summary["flags"],
                *(f"{note.kind} {note.reason}" for note in self._transcript.notes),
                *(f"{p.name} {p.text}" for p in self.delivery.parts(self._choice)),
                self._transcript.raw,
            ]
            text = "\n".join(texts).casefold()
            is_match = all(word in text for word in query.casefold().split())
            self._searched = (query, self.version, is_match)
        return self._searched[2]

    def _refresh(self, is_over: bool = False) -> None:
        exchange, turn, delivery = self._exchange, self._turn, self.delivery
        if exchange is None:
            return
        run = exchange.run
        plan = run.attempts.plan if run else None
        profile = turn.profile if turn else plan.profile if plan else None
        untouched = exchange.forwarded_because or (run.untouched_because if run else "")
        if turn and len(exchange.turns) > 1:
            self._choice = turn.index
        if turn and turn.profile.row:
            written = turn.reader.written[: self._room]
            self._case_start = turn.profile.row, turn.reader.starts_in, written
        parts = delivery.parts(self._choice)
        names = [part.name for part in parts if part.kind == "call"]
        finish = delivery.finishes.get(self._choice or "0")
        finish = (turn.finish_reason if turn else None) or finish
        error = _error_of(exchange, delivery)
        state: State = "waiting" if self._first_token is None else "writing"
        if is_over:
            # A client may hang up on seeing the finish, before the stream has ended.
            has_left = exchange.is_abandoned and not delivery.finishes
            state = "failed" if error else "cancelled" if has_left else "done"
        flags = self._flags(state, finish, parts)
        seconds = time.monotonic() - exchange.started
        self._summary = {
            "id": self.number,
            "version": self.version,
            "at": self._at,
            "api": exchange.api,
            "conversation": exchange.conversation_id,
            "model": (profile.model if profile else "")[:_MAX_NAME]
            or delivery.model
            or exchange.model,
            "dialect": profile.dialect if profile and not untouched else "none",
            "why": untouched or (profile.why if profile else ""),
            "starts_in": turn.reader.starts_in if turn else "content",
            "first_token": self._first_token,
            "seconds": seconds,
            "finish": (finish or _NO_FINISH[state])[:40] if is_over else None,
            "calls": turn.calls if turn and delivery.is_cut else len(names),
            "notes": self._transcript.note_counts.total(),
            "is_cut": self._transcript.is_cut or delivery.is_cut or self._lacks_schemas,
            "state": state,
            "error": error,
            "untouched_because": untouched,
            "choice": self._choice,
            "flags": flags,
            "trouble": _trouble(error, flags),
            "preview": _preview(parts),
            "called": list(dict.fromkeys(names))[:8],
        }
        is_parsed = bool(turn and turn.profile.row)
        self._facts = {
            "asked_for": exchange.model,
            "is_stream": delivery.is_stream,
            "is_derived": bool(is_parsed and profile and profile.is_derived),
            "reads_calls": not (is_parsed and profile) or profile.reads_calls,
            "engine_parsed": bool(
                turn and (turn.reader.extracts_reasoning or self._transcript.has_engines_calls)
            ),
            "request": _request_of(exchange),
            "cache_miss": exchange.cache_miss and exchange.cache_miss._asdict(),
            "tokens": self._tokens(exchange, seconds),
        }

    def _flags(self, state: State, finish: str | None, parts: list[Part]) -> list[str]:
        """A word or two for each thing that deserves a look."""
        flags: list[str] = list(self._transcript.note_counts)
        if state == "cancelled":
            flags.append("cancelled")
        elif state == "done" and self.delivery.is_read_to_the_end:
            if finish in _OUT_OF_TOKENS:
                flags.append("length")
            elif not finish:
                flags.append("unfinished")
            elif all(part.kind == "reasoning" for part in parts) and not self.delivery.is_cut:
                flags.append("empty")
        return flags

    def _tokens(self, exchange: Exchange, seconds: float) -> Json:
        """The engine may tell us counts that the client did not ask for."""
        usage, timings = self.delivery.usage, self.delivery.timings
        if exchange.run:
            usage, timings = exchange.run.usage, numbers_in(exchange.run.timings)
        read = timings["prompt_n"] + timings.get("cache_n", 0) if "prompt_n" in timings else None
        usage = Usage(read, timings.get("cache_n"), timings.get("predicted_n")).updated(usage)
        counts = numbers_in(usage._asdict())
        speed, written = timings.get("predicted_per_second"), counts.get("completion_tokens", 0)
        is_estimate = not speed
        # A reply that came all at once does not show when its prompt had been read.
        was_streamed = self.delivery.is_stream or (exchange.api != "chat" and exchange.run)
        spent = seconds - ((self._first_token or 0) if was_streamed else 0)
        if is_estimate and written > 1 and spent > 0:
            speed = written / spent
        return counts | {"per_second": speed, "is_estimate": is_estimate}


def _error_of(exchange: Exchange, delivery: Delivery) -> Json | None:
    """In the words that the client got. One that comes after a 200 has that status."""
    if delivery.error is not None:
        return {"status": delivery.status, "message": delivery.error}
    if error := exchange.error:
        return {"status": delivery.status or error.status, "message": error.message[:_MAX_MESSAGE]}
    return None


def _trouble(error: Json | None, flags: list[str]) -> Trouble | None:
    if error:
        return "failed"
    if any(flag in _BAD_CALLS for flag in flags):
        return "bad call"
    return "warning" if flags else None


def _preview(parts: list[Part]) -> str:
    best = min(parts, key=lambda part: _PREVIEWED_FIRST.index(part.kind), default=None)
    return " ".join(best.opening.split())[:_PREVIEW] if best else ""


def _shown(part: Part) -> Json:
    fields = {"kind": part.kind, "choice": part.choice, "id": part.id, "name": part.name}
    return fields | {"text": str(part.text)}


def _request_of(exchange: Exchange) -> Json | None:
    """None if the request never got as far as a plan."""
    plan = exchange.run.attempts.plan if exchange.run else None
    if plan is None:
        return None
    offered = chat.offered_tools(plan.asked)
    fields: dict[str, list[str]] = {}
    for key, fate in plan.changed_fields.items():
        if key != "messages":  # changes to those have words of their own
            fields.setdefault(fate, []).append(f"{key:.100}")
    changes = plan.changes + [f"{fate}: {', '.join(keys)}" for fate, keys in fields.items()]

    def listed(texts: list[str]) -> list[str]:
        more = [f"and {len(texts) - _MAX_LISTED} more"] if len(texts) > _MAX_LISTED else []
        return [text[:_MAX_NAME] for text in texts[:_MAX_LISTED]] + more

    return {
        "route": plan.route.name,
        "constraint": plan.constraint and plan.constraint.purpose,
        "changes": listed(changes),
        "tools": listed(list(offered)),
        "excluded_tools": listed(sorted(chat.listed_tools(plan.asked).keys() - offered.keys())),
    }
