"""Writes the parser's events as a Messages reply.

A reply is a list of content blocks: thinking, text and tool_use, in the order that the model wrote
them. One block is open at a time, and a stream tells of it in three steps:

    content_block_start, content_block_delta (once for each piece), content_block_stop

Closed blocks are kept, so the same composer also gives the reply to a request that did not stream.
"""

from dataclasses import replace
from typing import ClassVar

from proxy.apis.translated import Outcome
from proxy.generation.turn import new_id
from proxy.jsonio import Json, dumps, load_object
from proxy.parsing.events import Arguments, CallEnd, CallStart, Event, Text
from proxy.wire import sse
from proxy.wire.errors import ApiError

# For each kind of block: its delta's type, and the key of that delta's text.
_DELTAS = {
    "thinking": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "tool_use": ("input_json_delta", "partial_json"),
}
_EMPTY_THINKING = {"type": "thinking", "thinking": "", "signature": ""}
_EMPTY_TEXT = {"type": "text", "text": ""}
_STOP_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}


class MessagesComposer:
    call_prefix: ClassVar[str] = "toolu"

    def __init__(self, model: str) -> None:
        self._message: Json = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        self._blocks: list[Json] = []
        self._open: Json | None = None
        self._pieces: list[str] = []
        self._format = b""  # of the open block's deltas

    def begin(self) -> list[Json]:
        return [{"type": "message_start", "message": dict(self._message)}]

    def write(self, event: Event) -> list[Json]:
        if isinstance(event, Text):
            empty = _EMPTY_THINKING if event.region == "think" else _EMPTY_TEXT
            is_open = self._open and self._open["type"] == empty["type"]
            return ([] if is_open else self._start(empty)) + self._delta(event.text)
        if isinstance(event, CallStart):
            call_id = event.id or new_id(self.call_prefix)
            call = {"type": "tool_use", "id": call_id, "name": event.name, "input": {}}
            return self._start(call)
        if isinstance(event, Arguments):
            return self._delta(event.text)
        return self._stop() if isinstance(event, CallEnd) else []

    def more(self, text: str) -> bytes:
        self._format = self._format or sse.named_format(self._delta_event(sse.SLOT))
        self._pieces.append(text)
        return self._format % dumps(text)

    def keep_alive(self) -> list[Json]:
        """Claude Code does not count pings or comments as signs of life, only deltas."""
        return ([] if self._open else self._start(_EMPTY_THINKING)) + self._delta("")

    def end(self, outcome: Outcome) -> list[Json]:
        natural = "stop_sequence" if outcome.stop_sequence else "end_turn"
        reason = _STOP_REASONS.get(outcome.finish_reason, natural)
        sequence = outcome.stop_sequence if reason == "stop_sequence" else None
        delta = {"stop_reason": reason, "stop_sequence": sequence}
        usage = {
            "input_tokens": max(outcome.prompt_tokens - outcome.cached_tokens, 0),
            "cache_read_input_tokens": outcome.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": outcome.completion_tokens,
        }
        self._message |= delta | {"usage": usage}
        return [
            *self._stop(),
            {"type": "message_delta", "delta": delta, "usage": usage},
            {"type": "message_stop"},
        ]

    def fail(self, error: ApiError) -> list[Json]:
        return [*self._stop(), error.anthropic()]

    def whole(self) -> Json:
        return self._message | {"content": self._blocks}

    def start_over(self) -> None:
        self._blocks, self._open, self._pieces = [], None, []

    def _start(self, block: Json) -> list[Json]:
        events = self._stop()
        self._open, self._format = block, b""
        return [*events, self._event("start") | {"content_block": block}]

    def _delta(self, text: str) -> list[Json]:
        self._pieces.append(text)
        return [self._delta_event(text)]

    def _delta_event(self, text: str) -> Json:
        assert self._open
        kind, key = _DELTAS[self._open["type"]]
        return self._event("delta") | {"delta": {"type": kind, key: text}}

    def _stop(self) -> list[Json]:
        if not self._open:
            return []
        events = [self._event("stop")]
        kind, text = self._open["type"], "".join(self._pieces)
        filled = {"input": load_object(text) or {}} if kind == "tool_use" else {kind: text}
        self._blocks.append(self._open | filled)
        self._open, self._pieces = None, []
        return events

    def _event(self, step: str) -> Json:
        return {"type": f"content_block_{step}", "index": len(self._blocks)}


class PrewarmingComposer(MessagesComposer):
    """For `max_tokens: 0`, which only fills the prompt cache. The engine's one token is dropped."""

    def write(self, event: Event) -> list[Json]:
        return []

    def more(self, text: str) -> bytes:
        return b""

    def end(self, outcome: Outcome) -> list[Json]:
        return super().end(replace(outcome, finish_reason="length", completion_tokens=0))
