"""A reply that is a series of messages, each with a header that says where it goes:

    <on>notes<says>Look first.<over><from>assistant<on>work to=tools.read_file<says>{"path": "a.py"}

The header names a channel, a recipient, or both in either order. A message with a recipient is a
call, and its body is the arguments. Any other is reasoning or content, as its channel says. A row
has this format as soon as it gives `header_close`, and its `content_close` ends a message.
"""

from dataclasses import dataclass
from typing import NamedTuple

from proxy.formats.json_arguments import JsonArguments
from proxy.parsing.buffer import Buffer, Markers, Reading, any_of
from proxy.parsing.dialect import Dialect, Region, Spellings
from proxy.parsing.format import Header, ReplyLayout, Tools
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import NOTHING, any_text, text
from proxy.schema.scanning import Moves, Scanner, Watch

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

    def layout(self, grammar: SchemaGrammar, row: Dialect) -> ReplyLayout:
        return _MessageLayout(self, grammar, row)


class _Place(NamedTuple):
    in_header: bool
    begun: str = ""  # of a marker


@dataclass
class _MessageLayout:
    """Forced, a reply is at most one message of reasoning, and then calls or the answer."""

    fields: Harmony
    grammar: SchemaGrammar
    row: Dialect

    def calls(self, tools: Tools, one_call: bool) -> str:
        channel, recipient = self._channel(), text(f" {self._recipients()[0]}")
        arguments = self._arguments(tools)
        channel_first = f"{channel} {recipient} {self._addressed(arguments, NOTHING)}"
        recipient_first = f"{recipient} {self._addressed(arguments, channel)}"
        call = self.grammar.define(f"{channel_first} | {recipient_first}")
        return call if one_call else f"{call} ({text(self.row.after_reasoning)} {call})*"

    def free(self, tools: Tools, one_call: bool) -> str:
        """Every message is free, until its header names a recipient that has the tools' prefix."""
        fields, ends, recipients = self.fields, self.row.content_close, self._recipients()
        watches = {True: Watch([*recipients, *fields.header_close, "\n"]), False: Watch(ends)}

        def after(place: _Place, char: str) -> _Place | str:
            marker, begun = watches[place.in_header].after(place.begun + char)
            if marker in recipients:
                return call
            return _Place(not place.in_header) if marker else _Place(place.in_header, begun)

        def moves(place: _Place) -> Moves[_Place]:
            characters = watches[place.in_header].characters(place.begun)
            steps = {char: after(place, char) for char in characters}
            return Moves(steps, _Place(place.in_header), [NOTHING])

        scanner = Scanner(self.grammar, moves)
        more = "" if one_call else f"({any_text(ends)} {scanner.name(_Place(True))})?"
        channel = f'(" "? {text(fields.channel_open[0])} [a-z]{{1,16}})?'
        call = self.grammar.define(f"{self._addressed(self._arguments(tools), channel)} {more}")
        return scanner.write(_Place(True))

    def _channel(self) -> str:
        return text(self.fields.channel_open[0] + self.fields.call_channel)

    def _recipients(self) -> list[str]:
        return [opener + self.row.usual_prefix for opener in self.fields.recipient_open]

    def _arguments(self, tools: Tools) -> dict[str, str]:
        compiler = self.grammar.compiler()
        return {name: compiler.call_object(parameters) for name, parameters in tools.items()}

    def _addressed(self, arguments: dict[str, str], channel: str) -> str:
        """A call from its tool's name on. `channel` is what may stand after the name."""
        fields, grammar = self.fields, self.grammar
        # Something must stand between the name and the type, or they would read as one word.
        content_type = f'(" "? {any_text((*fields.format_open, " "))} " "? "json")?'
        between = grammar.define(f"{channel} {content_type} {text(fields.header_close[0])} gap")
        return grammar.choice((name, f"{between} {rule} gap") for name, rule in arguments.items())

    def ending(self) -> str:
        return "gap"

    def content_opener(self) -> str:
        return text(self.fields.header(self.fields.content_channel))

    def after_reasoning(self, answer: str) -> str:
        fields = self.fields
        answer = self.grammar.define(answer)
        sequel = f"{text(fields.message_open[0])} {answer}"
        thought = self.grammar.through(dict.fromkeys(self.row.content_close, sequel))
        return f"{text(fields.header(fields.think_channel))} {thought} | {answer}"
