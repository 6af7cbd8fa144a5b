"""What the parser says. Offsets count characters of the raw reply."""

from typing import Literal, NamedTuple

Region = Literal["think", "content"]
# Why the text ended: the model stopped, the token limit cut it, or the upstream failed.
Ending = Literal["stop", "length", "error"]


class Text(NamedTuple):
    region: Region
    text: str
    start: int  # -1 for blank space that was gathered from both sides of a marker


class CallStart(NamedTuple):
    id: str
    name: str


class Arguments(NamedTuple):
    """The next piece of the open call's JSON."""

    text: str


class CallEnd(NamedTuple):
    complete: bool  # False only when arguments are streamed: the JSON so far is invalid
    start: int
    end: int


class Note(NamedTuple):
    """For the operator, not the client. `reason` never holds the model's text."""

    kind: Literal["repair", "rejected", "draft"]
    reason: str
    start: int


Event = Text | CallStart | Arguments | CallEnd | Note
