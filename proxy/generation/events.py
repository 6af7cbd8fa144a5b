"""What a run tells of its reply. The client's writer, the inspector and the metrics all hear this.

    Began                    the engine has answered
    Opened                   a choice of the reply has begun
    Said, Said, ...          a token's text, and what it turned out to be
    Update                   a chunk with more than text, and a `Said` for each of its choices
    Noted                    a turn was rescued, or its conversation repeats a call
    Ended                    always the last

The engine's own `End` and `Other` deltas pass among these, for a chat client.
"""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.engines.deltas import Chunk, End, Head, Other, Usage
from proxy.generation.turn import Said, Turn
from proxy.parsing.events import Note
from proxy.wire.errors import ApiError, broke_off


class Began(NamedTuple):
    head: Head
    is_streamed: bool  # whether the client is to get the reply piece by piece
    is_assembled: bool = False  # the engine streams it all the same


class Opened(NamedTuple):
    turn: Turn


class Noted(NamedTuple):
    """Something that the operator should know of a turn, and the client is not told."""

    turn: Turn
    note: Note


class Update(NamedTuple):
    chunk: Chunk
    said: list[Said]


class Untouched(NamedTuple):
    """The engine's bytes, of a reply that is none of our business."""

    data: bytes


class Ended(NamedTuple):
    usage: Usage
    error: ApiError | None  # that stopped the run
    is_complete: bool  # every choice has its finish reason

    @property
    def failure(self) -> ApiError | None:
        """A connection that breaks after the last finish reason has cost the client nothing."""
        if self.is_complete:
            return None
        return self.error or broke_off("it ended with no finish_reason")


RunEvent = Began | Opened | Said | Noted | Update | End | Other | Untouched | Ended


def said_in(events: list[RunEvent]) -> Iterator[Said]:
    for event in events:
        if isinstance(event, Said):
            yield event
        elif isinstance(event, Update):
            yield from event.said
