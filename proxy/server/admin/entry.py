"""One line of the inspector's list, and all that is shown when it is picked.

An entry is made when a request arrives. While the request is under way, the entry reads its facts
from the exchange each time that it is asked. At the end it keeps a last copy and lets go of the
exchange, which holds far more. A reply with several choices gets one entry for each.
"""

import time
from typing import Literal, get_args

from proxy.engines.deltas import Usage
from proxy.generation.planner import Plan
from proxy.generation.turn import Said, Turn
from proxy.jsonio import Json, objects_in
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Note, Text
from proxy.server.admin import findings
from proxy.server.admin.cases import Case, request_of
from proxy.server.admin.delivery import Delivery, Part, numbers_in
from proxy.server.admin.findings import FLAGS, Finding, Review, Trouble
from proxy.server.admin.stopwatch import Spent, Stopwatch, of_whole_reply
from proxy.server.admin.transcript import Transcript
from proxy.server.exchange import Exchange
from proxy.wire import chat_request as chat

State = Literal["waiting", "writing", "done", "failed", "cancelled"]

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
        self._stopwatch = Stopwatch(exchange.started)
        self._transcript = Transcript(room)
        self._choice: str | None = None  # of those that the client got; None is all
        self._lacks_schemas = False
        self._case_request = b"{}"
        self._case_start: tuple[Dialect, Region, str] | None = None
        self._findings: list[Finding] = []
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
        if self._turn:  # the engine was asked once more, and the client gets only the new text
            notes = [note for note in self._transcript.notes if note.kind in ("rescue", "repeat")]
            self._transcript = Transcript(self._room)
            self._transcript.add("", [note._replace(start=-1, at=-1) for note in notes])
        self._turn = turn
        for with_schemas in (True, False):
            request = request_of(turn.options, with_schemas)
            if len(request) <= self._room:
                self._case_request = request
                break
            self._lacks_schemas = True

    def heard(self, said: Said) -> None:
        self.version += 1
        self._transcript.add(said.text, said.events)
        self._transcript.has_engines_calls |= bool(said.choice.calls)
        if said.text or said.events or said.choice.calls:
            texts = (event for event in said.events if type(event) is Text)
            self._stopwatch.saw_text(any(text.region == "think" for text in texts))

    def noted(self, note: Note) -> None:
        self.version += 1
        self._transcript.add("", [note])

    def wrote(self) -> None:
        self.version += 1
        if self.delivery.has_text and not self._turn:
            self._stopwatch.saw_text(self.delivery.is_reasoning)

    def end(self) -> None:
        self.wrote()
        self._refresh(is_over=True)
        self._exchange = self._turn = None

    def summary(self) -> Json:
        self._refresh()
        return self._summary

    def detail(self) -> Json:
        summary, parts = self.summary(), self.delivery.parts(self._choice)
        transcript = self._transcript
        regions = transcript.regions
        if not self._case_start:  # with no dialect, the text is content as it stands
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
        no_case_because = self._no_case_because()
        return {
            **summary,
            **self._facts,
            "regions": regions,
            "delivered": shown,
            "parsed": parsed | {"calls": calls, "notes": notes},
            "findings": [
                each._asdict() | {"trouble": FLAGS[each.flag].trouble} for each in self._findings
            ],
            "has_case": not no_case_because,
            "no_case_because": no_case_because,
        }

    def case(self) -> Case | None:
        if not self._case_start or self._no_case_because():
            return None
        dialect, starts_in, written = self._case_start
        is_whole = self._summary["finish"] in ("stop", "tool_calls")
        raw = written + self._transcript.raw
        finish: Literal["stop", "length"] = "stop" if is_whole else "length"
        return Case(self.number, dialect, starts_in, self._case_request, raw, finish)

    def matches(self, query: str) -> bool:
        """Whether each word of `query` is somewhere in the entry, in any letter case."""
        if self._searched[:2] != (query, self.version) or self._stopwatch.first_token is None:
            summary, error = self.summary(), self._summary["error"] or {}
            fields = ("api", "model", "dialect", "conversation", "state", "finish")
            texts = [
                f"#{self.number}",
                *(summary[field] or "" for field in fields),
                f"untouched {reason}" if (reason := summary["untouched_because"]) else "",
                "" if self._choice is None else f"choice {self._choice}",
                f"{error.get('status', '')} {error.get('message', '')}",
                *summary["flags"],
                *summary["labels"],
                *(finding.text for finding in self._findings),
                *(f"{p.name} {p.text}" for p in self.delivery.parts(self._choice)),
                self._transcript.raw,
            ]
            text = "\n".join(texts).casefold()
            is_match = all(word in text for word in query.casefold().split())
            self._searched = (query, self.version, is_match)
        return self._searched[2]

    def _no_case_because(self) -> str:
        """A case must come to what the page shows."""
        if self._facts["engine_parsed"]:
            return "the engine parsed this reply, and kept its raw text to itself"
        if self._summary["is_cut"]:
            return "it is too long for the inspector to hold whole"
        if not (self._case_start and self._transcript.size):
            return "chatsieve has parsed no text of it"
        if not self._facts["splits_reasoning"]:
            return "the client had its reasoning left in the content"
        return ""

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
        if turn and turn.profile.dialect:
            written = turn.reader.written[: self._room]
            self._case_start = turn.profile.dialect, turn.reader.starts_in, written
        parts = delivery.parts(self._choice)
        names = [part.name for part in parts if part.kind == "call"]
        finish = delivery.finishes.get(self._choice or "0")
        finish = (turn.finish_reason if turn else None) or finish
        error = _error_of(exchange, delivery)
        state: State = "waiting" if self._stopwatch.first_token is None else "writing"
        if is_over:
            # A client may hang up on seeing the finish, before the stream has ended.
            has_left = exchange.is_abandoned and not delivery.finishes
            state = "failed" if error else "cancelled" if has_left else "done"
        seconds = self._stopwatch.seconds
        usage, timings = _counts_of(exchange, delivery)
        spent = self._spent(state, seconds, timings, parts)
        self._findings = self._review(exchange, state, finish, parts, usage)
        flags, labels = self._flags_and_labels(error)
        previewed = min(parts, key=lambda part: _PREVIEWED_FIRST.index(part.kind), default=None)
        self._summary = {
            "id": self.number,
            "version": self.version,
            "at": self._at,
            "api": exchange.api,
            "conversation": exchange.conversation_id,
            "has_history": bool(plan and _has_history(plan.asked)),
            "size": exchange.size,
            "model": (profile.model if profile else "")[:_MAX_NAME]
            or delivery.model
            or exchange.model,
            "dialect": profile.dialect_name if profile and not untouched else "none",
            "why": untouched or (profile.why if profile else ""),
            "starts_in": turn.reader.starts_in if turn else "content",
            "first_token": self._stopwatch.first_token,
            "seconds": seconds,
            "spent": spent._asdict(),
            "progress": _progress_of(exchange) if state == "waiting" else None,
            "finish": (finish or _NO_FINISH[state])[:40] if is_over else None,
            "calls": turn.calls if turn and delivery.is_cut else len(names),
            "notes": self._transcript.note_counts.total(),
            "is_cut": self._transcript.is_cut or delivery.is_cut or self._lacks_schemas,
            "state": state,
            "error": error,
            "untouched_because": untouched,
            "choice": self._choice,
            "flags": flags,
            "labels": labels,
            "trouble": _trouble(error, flags),
            "preview": " ".join(previewed.opening.split())[:_PREVIEW] if previewed else "",
            "previewed": previewed and previewed.kind,
            "called": list(dict.fromkeys(names))[:8],
        }
        is_parsed = bool(turn and turn.profile.dialect)
        self._facts = {
            "asked_for": exchange.model,
            "is_stream": delivery.is_stream,
            "is_derived": bool(is_parsed and profile and profile.is_derived),
            "reads_calls": not (is_parsed and profile) or profile.reads_calls,
            "splits_reasoning": not profile or profile.splits_reasoning,
            "engine_parsed": bool(
                turn and (turn.reader.extracts_reasoning or self._transcript.has_engines_calls)
            ),
            "stop_word": turn and turn.stop_word and turn.stop_word[:_MAX_NAME],
            "request": plan and _request_of(plan),
            "cache_miss": exchange.cache_miss and exchange.cache_miss._asdict(),
            "tokens": _tokens(usage, timings, spent),
        }

    def _review(
        self, exchange: Exchange, state: State, finish: str | None, parts: list[Part], usage: Usage
    ) -> list[Finding]:
        turn, delivery = self._turn, self.delivery
        plan = exchange.run.attempts.plan if exchange.run else None
        # An API that has no word for the engine's finish reason gives the client an error.
        has_ended = state == "done" or (state == "failed" and turn and turn.finish_reason)
        if has_ended and (finish or delivery.is_read_to_the_end):
            found = Review(
                finish,
                parts,
                is_whole=state == "done" and not delivery.is_cut,
                transcript=self._transcript,
                turn=turn,
                request=plan.asked if plan else {},
                names_stop_word=bool(plan and plan.route.names_stop_word),
                context_size=plan.engine.info.context_size if plan else None,
                prompt_tokens=usage.prompt_tokens,
                written_tokens=turn.tokens if turn and self._choice else usage.completion_tokens,
            ).findings()
        else:
            found = [findings.of_note(note) for note in self._transcript.notes]
        if state == "cancelled":
            found.insert(0, findings.CANCELLED)
        if exchange.cache_miss:
            found.append(findings.of_cache_miss(exchange.cache_miss))
        return found

    def _flags_and_labels(self, error: Json | None) -> tuple[list[str], list[str]]:
        """The list blames only causes, so an effect has a flag but no label."""
        found = {finding.flag for finding in self._findings}
        unkept = self._transcript.note_counts.keys() - found
        causes = unkept | {each.flag for each in self._findings if not each.is_effect}
        labels = [flag.label for name, flag in FLAGS.items() if name in causes]
        if error and "aborted" not in found:
            labels.insert(0, "broke off" if error["status"] < 400 else f"error {error['status']}")
        return [name for name in FLAGS if name in found | unkept], labels

    def _spent(self, state: State, seconds: float, timings: Json, parts: list[Part]) -> Spent:
        exchange, stopwatch = self._exchange, self._stopwatch
        assert exchange
        is_streamed = self.delivery.is_stream or self.delivery.is_from_stream
        has_begun = stopwatch.first_token is not None or _progress_of(exchange)
        if has_begun and (is_streamed or state == "waiting"):
            return stopwatch.of_stream(seconds, timings)
        reasoning = sum(part.text.size for part in parts if part.kind == "reasoning")
        share = reasoning / max(sum(part.text.size for part in parts), 1)
        return of_whole_reply(seconds, timings, share)


def _counts_of(exchange: Exchange, delivery: Delivery) -> tuple[Usage, Json]:
    """The engine may tell us counts and timings that the client did not ask for."""
    usage, timings = delivery.usage, delivery.timings
    if exchange.run and exchange.turns:
        usage, timings = exchange.run.tally.usage, numbers_in(exchange.run.tally.timings)
    read = timings["prompt_n"] + timings.get("cache_n", 0) if "prompt_n" in timings else None
    usage = Usage(read, timings.get("cache_n"), timings.get("predicted_n")).updated(usage)
    return Usage(**numbers_in(usage._asdict())), timings


def _tokens(usage: Usage, timings: Json, spent: Spent) -> Json:
    speed, written = timings.get("predicted_per_second"), usage.completion_tokens or 0
    is_estimate = not speed
    seconds = spent.reasoning + spent.answer or sum(spent)
    if is_estimate and written > 1 and seconds > 0:
        speed = written / seconds
    return numbers_in(usage._asdict()) | {"per_second": speed, "is_estimate": is_estimate}


def _progress_of(exchange: Exchange) -> Json | None:
    progress = exchange.prompt_progress
    if not (progress and progress.total):
        return None
    return {"processed": progress.processed, "total": progress.total}


def _has_history(request: Json) -> bool:
    """A last message of the assistant's is only the start of this reply."""
    return any(each.get("role") == "assistant" for each in objects_in(request.get("messages"))[:-1])


def _error_of(exchange: Exchange, delivery: Delivery) -> Json | None:
    """In the words that the client got. One that comes after a 200 has that status."""
    if delivery.error is not None:
        return {"status": delivery.status, "message": delivery.error}
    if error := exchange.error:
        return {"status": delivery.status or error.status, "message": error.message[:_MAX_MESSAGE]}
    return None


def _trouble(error: Json | None, flags: list[str]) -> Trouble | None:
    troubles = {"failed"} if error else {FLAGS[flag].trouble for flag in flags}
    worst_first: tuple[Trouble, ...] = get_args(Trouble)
    return next((trouble for trouble in worst_first if trouble in troubles), None)


def _shown(part: Part) -> Json:
    fields = {"kind": part.kind, "choice": part.choice, "id": part.id, "name": part.name}
    return fields | {"text": str(part.text)}


def _request_of(plan: Plan) -> Json:
    offered = chat.offered_tools(plan.asked)
    fields: dict[str, list[str]] = {}
    for key, fate in plan.changed_fields.items():
        if key != "messages":  # changes to those have words of their own
            fields.setdefault(fate, []).append(f"{key:.100}")
    changes = plan.changes + [f"{fate}: {', '.join(keys)}" for fate, keys in fields.items()]

    def listed(texts: list[str]) -> list[str]:
        more = [f"and {len(texts) - _MAX_LISTED} more"] if len(texts) > _MAX_LISTED else []
        return [text[:_MAX_NAME] for text in texts[:_MAX_LISTED]] + more

    limit = chat.token_limit(plan.asked)
    return {
        "route": plan.route.name,
        "constraint": plan.constraint and plan.constraint.purpose,
        "changes": listed(changes),
        "tools": listed(list(offered)),
        "excluded_tools": listed(sorted(chat.listed_tools(plan.asked).keys() - offered.keys())),
        "stops": listed(findings.stop_sequences(plan.asked)),
        "token_limit": limit and min(limit, 2**53),
        "context_size": plan.engine.info.context_size,
    }
