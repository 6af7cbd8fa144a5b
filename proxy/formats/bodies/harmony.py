"""A reply that is a series of messages, each with a header that says where it goes:

    <on>notes<says>Look first.<over><from>assistant<on>work to=tools.read_file<says>{"path": "a.py"}

The header names a channel, a recipient, or both in either order. A message with a recipient is a
call, and its body is the arguments. Any other is reasoning or content, as its channel says. A row
has this format as soon as it gives `header_close`, and its `content_close` ends a message.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from proxy.formats.json_arguments import JsonArguments
from proxy.parsing.buffer import Buffer, Markers, Reading, any_of
from proxy.parsing.dialect import Dialect, Region, Spellings
from proxy.parsing.format import Header, ReplyLayout
from proxy.schema.gbnf import Grammar, any_text, text

_MAX_HEADER = 512


@dataclass(frozen=True)
class Harmony(JsonArguments):
    name = "harmony"
    implied_by = "header_close"
    needs = ("header_close", "message_open", "channel_open", "recipient_open", "content_close")

    message_open: Spellings = ()  # <from>assistant
    channel_open: Spellings = ()  # <on>
    recipient_open: Spellings = ()  # to=
    format_open: Spellings = ()  # <as> in to=tools.read_file <as>json
    header_close: Spellings = ()  # <says>
    think_channel: str = ""  # notes
    content_channel: str = ""  # answer
    call_channel: str = ""  # work

    @property
    def header_starts(self) -> Markers:
        return any_of(self.message_open, self.channel_open, self.recipient_open)

    @property
    def message_starts(self) -> tuple[str, ...]:
        return self.message_open + self.channel_open

    def header(self, channel: str) -> str:
        return self.channel_open[0] + channel + self.header_close[0]

    def reasoning_tags(self, row: Dialect) -> tuple[str, str]:
        return self.header(self.think_channel), row.content_close[0]

    def after_reasoning(self, row: Dialect) -> str:
        return row.content_close[0] + self.message_open[0]

    def before_content(self) -> str:
        return self.header(self.content_channel)

    def read_header(self, buffer: Buffer, row: Dialect) -> Reading[Header | None]:
        ends = any_of(self.header_close, row.content_close)
        written, closer = yield from buffer.near(ends, _MAX_HEADER)
        header, other_words = self._understand(written)
        if closer in self.header_close:
            buffer.skip(closer)
            return header
        # The token limit may cut a header anywhere; a model may stop after one that says nothing.
        is_cut = buffer.ending == "length" and other_words <= 1
        is_idle = buffer.ending == "stop" and not (other_words or header.recipient)
        if (is_cut or is_idle) and buffer.position == buffer.size:
            return Header(header.region, "")
        return None

    def _understand(self, written: str) -> tuple[Header, int]:
        """What a header's text says, and how many of its words mean nothing."""
        region: Region = "content"
        recipient = ""
        other_words = 0
        separators = any_of(self.message_starts, self.format_open)
        for word in separators.whole.sub(" ", written).split():
            if word in (self.think_channel, self.content_channel, self.call_channel):
                region = "think" if word == self.think_channel else "content"
            elif opener := next(filter(word.startswith, self.recipient_open), ""):
                # A message that the model addresses to its own role is an ordinary one.
                if not self.message_open[0].endswith(word[len(opener) :]):
                    recipient = word[len(opener) :]
            else:
                other_words += 1
        return Header(region, recipient), other_words

    def layout(self, grammar: Grammar, row: Dialect) -> ReplyLayout:
        return _MessageLayout(self, grammar, row)


@dataclass
class _MessageLayout:
    """At most one message of reasoning, and then one that is a call or the answer."""

    fields: Harmony
    grammar: Grammar
    row: Dialect

    def calls(self, tools: Mapping[str, Any], one_call: bool) -> str:
        fields = self.fields
        recipient = f" {fields.recipient_open[0]}{self.row.usual_prefix}"
        head = text(fields.channel_open[0] + fields.call_channel + recipient)
        # Something must stand between the name and the type, or they would read as one word.
        separator = any_text((*fields.format_open, " "))
        content_type = f'(" "? {separator} "json")?'
        return f"{head} {any_text(tools)} {content_type} {text(fields.header_close[0])} object"

    def content_opener(self) -> str:
        return text(self.fields.header(self.fields.content_channel))

    def after_reasoning(self, answer: str) -> str:
        fields = self.fields
        answer = self.grammar.define(answer)
        sequel = f"{text(fields.message_open[0])} {answer}"
        thought = self.grammar.through(dict.fromkeys(self.row.content_close, sequel))
        return f"{text(fields.header(fields.think_channel))} {thought} | {answer}"
