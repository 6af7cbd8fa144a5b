"""A reply that is a series of messages, each with a header that says where it goes:

    <on>notes<says>Look first.<over><from>assistant<on>work to=tools.read_file<says>{"path": "a.py"}

The header names a channel, a recipient, or both in either order. A message with a recipient is a
call, and its body is the arguments. Any other is reasoning or content, as its channel says. A
dialect has this format as soon as it gives `header_close`, and its `content_close` ends a message.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from proxy.formats.beginnings import BLANKS, RARE_BLANKS
from proxy.formats.calls.base import any_tool
from proxy.formats.calls.json_arguments import JsonArguments
from proxy.parsing.buffer import Buffer, Markers, Reading, any_of
from proxy.parsing.dialect import Dialect, Region, Spellings
from proxy.parsing.format import Header, ReplyLayout, Start
from proxy.parsing.tools import Tools
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import NOTHING, any_text, text
from proxy.schema.scanning import Moves, Scanner, Watch, any_but

_MAX_HEADER = 512
_SPACE_BEFORE_A_NAME = re.compile(r"(?<=[=.]) +")
_ALL_BLANKS = BLANKS + RARE_BLANKS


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

    def reasoning_tags(self, dialect: Dialect) -> tuple[str, str]:
        return self.header(self.think_channel), dialect.content_close[0]

    def after_reasoning(self, dialect: Dialect) -> str:
        return dialect.content_close[0] + self.message_open[0]

    def before_content(self) -> str:
        return self.header(self.content_channel)

    def read_header(self, buffer: Buffer, dialect: Dialect) -> Reading[Header | None]:
        ends = any_of(self.header_close, dialect.content_close)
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
        written = _SPACE_BEFORE_A_NAME.sub("", written)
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

    def start_after(self, dialect: Dialect, written: str) -> Start:
        ends = any_of(dialect.content_close)
        header, *body = any_of(self.header_close).whole.split(ends.whole.split(written)[-1], 1)
        if not body:
            return Start("optional", header[-_MAX_HEADER:] if header.strip() else "")
        if self._understand(header)[0].region == "content":
            return Start("closed", self.before_content())
        return Start("open", ends.begun_at_end(body[0]))

    def layout(self, grammar: SchemaGrammar, dialect: Dialect, start: Start) -> ReplyLayout:
        return _MessageLayout(self, grammar, dialect, start)


class _Place(NamedTuple):
    in_header: bool
    begun: str = ""  # of a marker


@dataclass
class _MessageLayout:
    """A reply that is steered is a choice of headers, each with the rule for what follows it."""

    fields: Harmony
    grammar: SchemaGrammar
    dialect: Dialect
    start: Start

    def forcing(self, tools: Tools, one_call: bool, answer: str | None) -> str:
        """At most one message of reasoning, and then calls or the answer."""
        messages = {}
        if tools:
            more = self.grammar.name()
            messages = self._calls(tools, more, [self.fields.call_channel])
            again = f"({text(self.dialect.after_reasoning)} {self._headers(messages)})?"
            self.grammar.define(NOTHING if one_call else again, more)
        if answer is not None:
            messages[self.fields.before_content()] = f"{answer} gap" if answer else NOTHING
        thought = self._text(self._next_message(messages), may_end=False)
        return self._from_start({self._think_header: thought(""), **messages}, thought)

    def up_to_content(self) -> str:
        return self.forcing(Tools({}), False, "")

    def free(self, tools: Tools, one_call: bool, must_answer: bool, withheld: Tools) -> str:
        is_fresh = self.start == Start("optional")
        if is_fresh and not (must_answer or withheld):
            return self._unsteered(tools, one_call)
        fields, grammar = self.fields, self.grammar
        following = grammar.name()
        thought = self._text(following, may_end=not must_answer)
        answer = content = self._text(f"{following}?", may_end=True)("")
        if must_answer:
            answer = grammar.define(f"gap {self._begun_answer()} {content}")
        # The call channel is closed to a model that may not call: it would write arguments there.
        channels = [fields.content_channel, *([fields.call_channel] if tools else [])]
        messages = {self._think_header: thought("")}
        messages |= {fields.header(channel): answer for channel in channels}
        typed = f"{self._content_type} {text(fields.header_close[0])} {answer}"
        messages[fields.channel_open[0] + fields.content_channel] = typed
        if tools:
            more = (
                NOTHING if one_call else f"({any_text(self.dialect.content_close)} {following}?)?"
            )
            messages |= self._calls(tools, more, [fields.call_channel, fields.think_channel])
        may_end = "?" * (not must_answer)
        grammar.define(self._next_message(messages) + may_end, following)
        rule = f"({self._from_start(messages, thought)}){may_end}"
        header_starts = "".join(each[0] for each in fields.message_starts + fields.recipient_open)
        return (
            f"{rule} | gap {any_but(_ALL_BLANKS + header_starts)} {content}" if is_fresh else rule
        )

    def _begun_answer(self) -> str:
        """The first characters of a text that is neither blank nor a closer."""
        closer = self.dialect.content_close[0]
        return f"({any_but(_ALL_BLANKS + closer[0])} | {text(closer[0])} {any_but(closer[1:2])})"

    def _unsteered(self, tools: Tools, one_call: bool) -> str:
        """Every message is free, until its header names a recipient that has the tools' prefix."""
        fields, ends = self.fields, self.dialect.content_close
        recipients = self._recipients() if tools else []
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
        call = self.grammar.define(f"{self._addressed(tools, channel)} {more}") if tools else ""
        return scanner.write(_Place(True))

    @property
    def _think_header(self) -> str:
        return self.fields.header(self.fields.think_channel)

    @property
    def _content_type(self) -> str:
        # Something must stand between the name and the type, or they would read as one word.
        return f'(" "? {any_text((*self.fields.format_open, " "))} " "? "json")'

    def _text(self, sequel: str, may_end: bool) -> Callable[[str], str]:
        """The rule for a message's text and closer, given how much of the closer is written."""
        closers = self.dialect.content_close
        watch = Watch([*closers, *(f"`{closer}" for closer in closers if may_end)])

        def after(place: _Place, char: str) -> _Place | str:
            marker, begun = watch.after(place.begun + char)
            if marker and marker not in closers:  # after a backtick, it may be quoted
                return f'({sequel} | "`" {scanner.name(_Place(False))})'
            return sequel if marker else _Place(False, begun)

        def moves(place: _Place) -> Moves[_Place]:
            steps = {char: after(place, char) for char in watch.characters(place.begun)}
            return Moves(steps, _Place(False), [NOTHING] * may_end)

        scanner: Scanner[_Place] = Scanner(self.grammar, moves)
        return lambda begun: scanner.write(_Place(False, begun))

    def _headers(self, messages: dict[str, str]) -> str:
        return self.grammar.choice(messages.items())

    def _next_message(self, messages: dict[str, str]) -> str:
        return self.grammar.define(f"{text(self.fields.message_open[0])} {self._headers(messages)}")

    def _from_start(self, messages: dict[str, str], thought: Callable[[str], str]) -> str:
        reasoning, begun = self.start
        if reasoning == "open":
            return thought(begun)
        leads = ("", self.fields.message_open[0])
        whole = {lead + header: rule for lead in leads for header, rule in messages.items()}
        rests = [(key[len(begun) :], rule) for key, rule in whole.items() if key.startswith(begun)]
        if rests:
            return self.grammar.choice(rests)
        # The header that has begun leads nowhere, so its message is ended empty.
        closers = (
            self.fields.header_close[0] * (reasoning != "closed") + self.dialect.after_reasoning
        )
        return f"{text(closers)} {self._headers(messages)}"

    def _calls(self, tools: Tools, more: str, channels: list[str]) -> dict[str, str]:
        """The recipient may stand before the channel or after it."""
        openers = [self.fields.channel_open[0] + channel for channel in channels]
        recipient = f" {self._recipients()[0]}"
        after_channel = f"{self._addressed(tools, NOTHING)} {more}"
        calls = {opener + recipient: after_channel for opener in openers}
        return calls | {recipient: f"{self._addressed(tools, any_text(openers))} {more}"}

    def _recipients(self) -> list[str]:
        return [opener + self.dialect.usual_prefix for opener in self.fields.recipient_open]

    def _addressed(self, tools: Tools, channel: str) -> str:
        """A call from its tool's name on. `channel` is what may stand after the name."""
        grammar, closer = self.grammar, text(self.fields.header_close[0])
        between = grammar.define(f"{channel} {self._content_type}? {closer} ws")
        compiler = grammar.compiler()
        return any_tool(
            grammar, tools, str, lambda each: f"{between} {compiler.call_object(each)} ws"
        )
