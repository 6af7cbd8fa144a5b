"""The two things that pass between a run and an engine: a constraint in, a generation out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import aiohttp

from proxy.engines.client import read_reply
from proxy.engines.deltas import Decoder, Usage
from proxy.jsonio import Json

# A call that `tool_choice` demands; an answer in JSON; or a call that the model may choose to make.
Purpose = Literal["forced call", "answer", "free call"]


@dataclass(frozen=True)
class Constraint:
    """What the model may write. Grammars are GBNF, and hold from the reply's first token."""

    purpose: Purpose
    # For the whole reply. Where `schema` is given, only for the replies that are calls, if any.
    grammar: str
    # For a route that compiles schemas itself: the answer's, and a grammar for what comes before.
    schema: Json | None = None
    before_answer: str = ""


class Summary(NamedTuple):
    usage: Usage
    natural_endings: list[str]  # the last piece of text of each choice that the model ended itself


@dataclass(slots=True)
class Generation:
    """An engine's reply under way. Closing its response stops the engine."""

    response: aiohttp.ClientResponse
    decoder: Decoder
    head: bytes = b""  # as much of the reply as the route had to read
    # What the route wants to learn from the finished reply.
    reviews: list[Callable[[Summary], None]] = field(default_factory=list)

    @property
    def is_streamed(self) -> bool:
        return self.response.headers.get("Content-Type", "").lower().startswith("text/event-stream")

    async def read(self) -> bytes:
        """All of a reply that is not streamed."""
        return self.head + await read_reply(self.response)

    def close(self) -> None:
        self.response.close()
