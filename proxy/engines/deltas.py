"""What an engine says, in the one form that all three client APIs read.

An engine's reply is decoded once, into deltas:

- a `Chunk` is one event, or a whole unstreamed reply. It has what each choice said, and keeps the
  engine's envelope, so that fields unknown to us still reach a chat client;
- a `Token` is a chunk that differs from an earlier one only in its text. Nearly every event is one,
  and its envelope is then neither decoded nor encoded again;
- an `End` closes the stream, with an error or without;
- `Other` is anything else, such as a comment.

Each also has the bytes that it came as, for a reply that turns out to be none of our business.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from multidict import CIMultiDict, MultiMapping

from proxy.jsonio import Json, as_object, objects_in
from proxy.wire.errors import ApiError

REASONING_KEYS = ("reasoning_content", "reasoning")
OF_THE_BODY = ("content-length", "content-encoding", "content-md5", "content-digest", "etag")
# A chunk with no more than these says nothing once its text is held back.
_ENVELOPE = frozenset(("choices", "created", "id", "model", "object", "system_fingerprint"))


class Head(NamedTuple):
    """The status and headers of an engine's reply, which a chat client is given too."""

    status: int
    reason: str | None
    headers: MultiMapping[str]

    @property
    def is_stream(self) -> bool:
        return self.headers.get("Content-Type", "").lower().startswith("text/event-stream")

    def of_new_body(self) -> "Head":
        kept = [item for item in self.headers.items() if item[0].lower() not in OF_THE_BODY]
        return self._replace(headers=CIMultiDict(kept))

    def of_json(self) -> "Head":
        """For a stream that is put together into one reply."""
        headers = CIMultiDict(self.of_new_body().headers)
        headers["Content-Type"] = "application/json; charset=utf-8"
        return self._replace(headers=headers)


class Usage(NamedTuple):
    """Counts of tokens. None is a count that this chunk does not give."""

    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None

    def updated(self, later: "Usage") -> "Usage":
        return Usage(*(old if new is None else new for old, new in zip(self, later, strict=True)))


@dataclass(slots=True)
class Choice:
    fields: Json  # all of it, in the chat API's shape
    part: Json  # its delta, or its whole message
    index: Any
    text: str
    reasoning: str  # that the engine took out of the text itself
    calls: list[Json]  # likewise
    finish: Any
    stop_word: str | None

    @classmethod
    def of(cls, fields: Json) -> "Choice":
        part = as_object(fields.get("delta") or fields.get("message"))
        return cls(
            fields,
            part,
            index=fields.get("index", 0),
            text=_text(part.get("content")),
            reasoning=_text(part.get("reasoning_content")) or _text(part.get("reasoning")),
            calls=objects_in(part["tool_calls"]) if "tool_calls" in part else [],
            finish=fields.get("finish_reason"),
            stop_word=_text(fields.get("stop_reason")) or None,
        )

    @property
    def is_whole(self) -> bool:
        return isinstance(self.fields.get("message"), dict)


@dataclass(slots=True, eq=False)
class Chunk:
    envelope: Json  # all of it, in the chat API's shape
    choices: list[Choice]
    event: bytes = b""
    other_lines: bytes = b""  # of the event: its name, id and comments
    prompt: str | None = None  # as the engine rendered it, where it tells
    has_more: bool = field(init=False)  # than its choices, such as usage or fields unknown to us

    def __post_init__(self) -> None:
        extras = self.envelope.keys() - _ENVELOPE
        self.has_more = bool(extras) and any(self.envelope[key] is not None for key in extras)

    @classmethod
    def of(cls, envelope: Json, event: bytes = b"", other_lines: bytes = b"") -> "Chunk":
        choices = [Choice.of(fields) for fields in objects_in(envelope.get("choices"))]
        return cls(envelope, choices, event, other_lines)

    @property
    def model(self) -> str:
        return str(self.envelope.get("model") or "")

    @property
    def bare_envelope(self) -> Json:
        return {key: value for key, value in self.envelope.items() if key in _ENVELOPE}

    @property
    def has_counts(self) -> bool:
        return "usage" in self.envelope or "timings" in self.envelope

    @property
    def timings(self) -> Json:
        return as_object(self.envelope.get("timings"))

    @property
    def usage(self) -> Usage:
        usage = as_object(self.envelope.get("usage"))
        cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
        counts = (
            usage.get("prompt_tokens"),
            self.timings.get("cache_n") if cached is None else cached,
            usage.get("completion_tokens"),
        )
        return Usage(*(count if isinstance(count, int) else None for count in counts))

    def saying(self, text: str) -> "Chunk":
        """This chunk, whose one choice says only text, with another text."""
        fields = self.choices[0].fields | {"delta": {"content": text}}
        envelope = self.envelope | {"choices": [fields]}
        return replace(self, envelope=envelope, choices=[Choice.of(fields)])


@dataclass(slots=True)
class Token:
    text: str
    like: Chunk
    event: bytes = b""


@dataclass(slots=True)
class End:
    event: bytes
    error: ApiError | None = None


@dataclass(slots=True)
class Other:
    event: bytes
    is_work: bool = False  # unlike a ping, it shows that the reply is still growing


Delta = Token | Chunk | End | Other


class Decoder(Protocol):
    """Turns the bytes of an engine's reply into deltas. It does no I/O."""

    def feed(self, data: bytes) -> list[Delta]:
        """The deltas that the next bytes of a stream complete."""

    def close(self) -> list[Delta]:
        """The stream has ended, cleanly or not: what was left of its last event."""

    def whole(self, body: bytes) -> Delta:
        """An unstreamed reply."""


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
