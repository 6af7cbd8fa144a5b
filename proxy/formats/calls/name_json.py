"""A call that is a name, a separator, and then the arguments as one JSON object:

    read_file<args>{"path": "a.py"}

Some models write the call's id too: before the name, as a number after it, or behind a marker.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from proxy.formats.calls.base import any_tool, as_json
from proxy.formats.calls.json_arguments import JsonArguments
from proxy.jsonio import Json
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, any_of
from proxy.parsing.dialect import Dialect, Spellings, first
from proxy.parsing.format import BLANK, NAME
from proxy.parsing.tools import Tools
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import any_text, text

_ID = r"[a-zA-Z0-9_\u002d]{1,48}"


@dataclass(frozen=True)
class NameJson(JsonArguments):
    name = "name-json"

    id_close: Spellings = ()  # <name> in a1b2c3d4e<name>read_file<args>{}
    name_close: Spellings = ()  # </name> in read_file</name>{}
    name_tail: Spellings = ()  # <id> in read_file<id>a1b2c3d4e<args>{}

    def read(self, attempt: Attempt) -> Reading[None]:
        buffer = attempt.buffer
        if self.id_close:
            yield from self._skip_id(attempt)
        yield from attempt.read_name()
        yield from buffer.take_after_space(any_of(self.name_close))
        if (yield from buffer.take_after_space(any_of(self.name_tail))):
            yield from buffer.word(attempt.name_chars)
        yield from self.read_arguments(attempt)
        attempt.end_call()

    def _skip_id(self, attempt: Attempt) -> Reading[None]:
        buffer, start = attempt.buffer, attempt.buffer.position
        yield from buffer.word(attempt.name_chars)
        if (yield from buffer.take_after_space(any_of(self.id_close))):
            attempt.header_end = buffer.position
        else:
            buffer.seek(start)
            attempt.repair("the call's id is missing")

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        if self.id_close:
            return [NAME + self.id_close[0]]  # an id comes first, and may be any word
        if dialect.ids == "numbered":
            ends: Iterable[str] = ":"
        else:
            opener = BLANK + (self.args_open[0] if self.args_open else "{")
            ends = self.name_close[:1] or (opener, *self.name_tail)
        return [dialect.usual_prefix + name + end for end in ends]

    def write(self, dialect: Dialect, name: str, arguments: Json, position: int) -> str:
        lead = f"call{position}{self.id_close[0]}" if self.id_close else ""
        number = f":{position}" if dialect.ids == "numbered" else ""
        head = lead + dialect.usual_prefix + name + number + first(self.name_close)
        return head + (first(self.args_open) or "\n") + as_json(arguments) + first(self.args_close)

    def grammar(self, grammar: SchemaGrammar, dialect: Dialect, tools: Tools) -> str:
        tail = '":" [0-9]{1,6} ' if dialect.ids == "numbered" else ""
        tail += any_text(self.name_close)
        if self.name_tail:
            tail += f" ({any_text(self.name_tail)} {_ID})?"
        between = grammar.define(f"{tail} ws {any_text(self.args_open)} ws")
        compiler = grammar.compiler()
        call = any_tool(grammar, tools, str, lambda each: f"{between} {compiler.call_object(each)}")
        closer = f" ws {any_text(self.args_close)}" if self.args_close else ""
        lead = f"{_ID} {text(self.id_close[0])} " if self.id_close else ""
        return f"{lead}{text(dialect.usual_prefix)} {call}{closer}"
