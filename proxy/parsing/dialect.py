"""One row of the delimiter table. docs/models.md explains each field."""

from dataclasses import dataclass
from typing import Literal

Region = Literal["think", "content"]
Body = Literal["json-object", "name-json", "tagged", "literal"]
# The ways to write one marker, as literal text. The first is the one that a grammar forces.
Spellings = tuple[str, ...]


@dataclass(frozen=True)
class Dialect:
    name: str
    body: tuple[Body, ...]
    models: tuple[str, ...] = ()
    detect: bool = True
    special: bool = False
    ids: Literal["free", "nine", "numbered"] = "free"

    # Where a reply begins when the upstream cannot tell.
    starts_in: Region = "content"
    think_models: tuple[str, ...] = ()
    content_models: tuple[str, ...] = ()
    think_switches: tuple[str, ...] = ()

    think_open: Spellings = ()
    think_close: Spellings = ()
    content_open: Spellings = ()
    content_close: Spellings = ()
    stops: Spellings = ()
    drop: Spellings = ()
    call_ends_reasoning: bool = False

    section_open: Spellings = ()
    section_close: Spellings = ()
    section_holds_one_call: bool = False
    call_open: Spellings = ()
    call_close: Spellings = ()
    loose_open: Spellings = ()
    bare: Literal["never", "start", "whole"] = "never"
    call_list: bool = False

    name_prefix: Spellings = ()
    name_close: Spellings = ()
    name_tail: Spellings = ()
    args_open: Spellings = ()
    args_close: Spellings = ()

    # json-object
    name_keys: tuple[str, ...] = ("name",)
    args_keys: tuple[str, ...] = ("arguments", "parameters")
    nest_keys: tuple[str, ...] = ()
    flat_arguments: bool = False
    name_is_key: bool = False

    # tagged
    key_open: Spellings = ()
    key_close: Spellings = ()
    value_open: Spellings = ()
    value_close: Spellings = ()
    value_newline: bool = False
    quoted_names: bool = False
    attribute_entities: bool = False
    type_attribute: str = ""
    string_type: str = ""

    # literal
    brackets: Literal["()", "{}"] = "()"
    raw_quote: Spellings = ()

    # Messages whose header routes them.
    message_open: Spellings = ()
    channel_open: Spellings = ()
    header_close: Spellings = ()
    recipient_open: Spellings = ()
    format_open: Spellings = ()
    think_channel: str = ""
    content_channel: str = ""
    call_channel: str = ""

    @property
    def usual_prefix(self) -> str:
        """What the model writes before a tool's name, if anything."""
        return self.name_prefix[0] if self.name_prefix else ""

    def region_after(self, prompt: str, prefill: int = 0) -> Region:
        """Where a reply to `prompt` begins. Its last `prefill` characters are the client's."""
        if prompt[-_TAIL:].rstrip().endswith(self.think_open):
            return "think"
        if not prefill:
            return "content"
        turn = prompt[-prefill - _TAIL_OF_TEMPLATE :]
        opened = max(map(turn.rfind, self.think_open), default=-1)
        closed = max(map(turn.rfind, self.think_close), default=-1)
        return "think" if opened > closed else "content"


_TAIL = 256
_TAIL_OF_TEMPLATE = 40
