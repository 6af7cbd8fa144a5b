"""A call that looks like code: a name, then keys and literal values in brackets.

    read_file(path='a.py', limit=40)
    read_file{path:<q>a.py<q>,limit:40}

The values are read by `LiteralReader`, which knows Python's spellings as well as JSON's.
"""

from dataclasses import dataclass
from typing import Any, Literal

from proxy.formats.body import Body
from proxy.formats.rules import ANY_KEY, COMMA, raw_text
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, any_of
from proxy.parsing.dialect import Dialect, Spellings
from proxy.parsing.literals import LiteralReader
from proxy.parsing.values import Malformed
from proxy.schema.gbnf import Grammar, any_text, either, text
from proxy.schema.tool_schema import ToolSchema

_CLOSERS = {"(": ")", "{": "}"}
_SINGLE_QUOTED = r""""'" ([^'\\\n] | "\\" (["'\\nrt] | "u" [0-9a-fA-F]{4}))* "'" """.strip()
_ENTRY = '(quoted | [a-zA-Z0-9_] [a-zA-Z0-9_ .\\u002d]{0,63}) ":" gap literal'
_LITERAL = (
    'quoted | number | "true" | "false" | "null" | "True" | "False" | "None"'
    f' | "[" (literal ({COMMA} literal)*)? "]" | "{{" (entry ({COMMA} entry)*)? "}}"'
)


@dataclass(frozen=True)
class LiteralCall(Body):
    name = "literal"
    takes_lists = True

    brackets: Literal["()", "{}"] = "()"
    raw_quote: Spellings = ()  # <q> in <q>a.py<q>: a quote inside which nothing is escaped

    def read(self, attempt: Attempt) -> Reading[None]:
        buffer = attempt.buffer
        # Where it is not the row's own form, function syntax may be code that the model shows.
        attempt.ambiguous |= attempt.row.formats[0] is not self
        yield from attempt.read_name()
        yield from buffer.space()
        opener = yield from buffer.peek()
        if opener not in _CLOSERS:
            raise Malformed("no arguments follow the name")
        if opener != self.brackets[0]:
            attempt.repair("the arguments are in the wrong sort of brackets")
        buffer.skip(opener)
        if opener == "(" and (yield from buffer.accept("{")):
            attempt.repair("the arguments are in two pairs of brackets")
            yield from self._read_arguments(attempt, "}")
            if not (yield from buffer.take_after_space(any_of((")",)))):
                raise Malformed("a comma or a closing bracket is missing")
        else:
            yield from self._read_arguments(attempt, _CLOSERS[opener])
        attempt.end_call()

    def _read_arguments(self, attempt: Attempt, closer: str) -> Reading[None]:
        ends = attempt.markers.opener_spellings + attempt.row.call_close
        reader = LiteralReader(attempt.buffer, attempt.write, attempt.repair, self.raw_quote, ends)
        return attempt.read_members(reader, closer)

    def begins_here(self, attempt: Attempt) -> Reading[bool]:
        buffer, start = attempt.buffer, attempt.buffer.position
        name = yield from buffer.word(attempt.name_chars)
        found = bool(name) and (yield from buffer.peek()) == self.brackets[0]
        buffer.seek(start)
        return found

    def grammar(self, grammar: Grammar, row: Dialect, name: str, parameters: Any) -> str:
        schema = ToolSchema(parameters)
        head, closer = text(row.usual_prefix + name + self.brackets[0]), text(self.brackets[1])
        keys = [*map(text, schema.properties), *([ANY_KEY] if schema.invites_other_keys else [])]
        if not keys:
            return f"{head} {closer}"
        assign = '"="' if self.brackets == "()" else '":"'
        pair = grammar.define(f"{either(keys)} {assign} {self._value_grammar(grammar)}")
        return f"{head} ({pair} ({COMMA} {pair})*)? {closer}"

    def _value_grammar(self, grammar: Grammar) -> str:
        quotes = self.raw_quote
        quoted = f"{any_text(quotes)} {raw_text(grammar, quotes)}" if quotes else _SINGLE_QUOTED
        grammar.define(f"string | {quoted}", "quoted")
        grammar.define(_ENTRY, "entry")
        return grammar.define(_LITERAL, "literal")
