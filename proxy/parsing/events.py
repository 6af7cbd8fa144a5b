"""What the parser says about a reply, in the order in which it finds it out.

Reasoning and content come as `Text`. A call is a `CallStart`, one or more `Arguments`, and a
`CallEnd`. A `Note` tells the operator of anything unusual. Offsets count characters of the raw
reply.
"""

from typing import Literal, NamedTuple

Region = Literal["think", "content"]
# Why the text ended: the model stopped, the token limit cut it, or the engine failed.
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


NoteKind = Literal[
    "repair",  # a slip in a call was mended
    "rejected",  # call markup went back to the client as text, or was dropped
    "draft",  # a whole call was taken for a thought or an example
    "broken",  # the engine's own parser made a call whose arguments are not JSON
    "misfit",  # a call was sent whose arguments break the tool's schema
    "unoffered",  # a call was sent to a tool that the request does not have
    "markup",  # the reply holds call markup, but the request has no tools
    "rescue",  # the turn was empty or looped, and the engine was asked for more
    "repeat",  # the conversation ends in the same call with the same result, again and again
]


class Note(NamedTuple):
    """For the operator, not the client. `reason` never holds the model's text."""

    kind: NoteKind
    reason: str
    start: int  # where the call or its markup begins
    at: int  # where the fault or the repair itself is


Event = Text | CallStart | Arguments | CallEnd | Note
