"""A call that looks like code: a name, then keys and literal values in brackets.

    read_file(path='a.py', limit=40)
    read_file{path:<q>a.py<q>,limit:40}

The values are read by `LiteralReader`, which knows Python's spellings as well as JSON's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from proxy.formats.calls.base import BaseFormat, any_tool, as_json
from proxy.jsonio import Json
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, any_of
from proxy.parsing.dialect import Dialect, Spellings
from proxy.parsing.literals import LiteralReader
from proxy.parsing.tools import Tools
from proxy.parsing.values import Malformed
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.compiler.objects import Layout
from proxy.schema.compiler.syntax import PYTHON, BareKey, raw
from proxy.schema.document import Document, Shapes
from proxy.schema.gbnf import text

_CLOSERS = {"(": ")", "{": "}"}


@dataclass(frozen=True)
class LiteralCall(BaseFormat):
    name = "literal"
    takes_lists = True

    brackets: Literal["()", "{}"] = "()"
    raw_quote: Spellings = ()  # <q> in <q>a.py<q>: a quote inside which nothing is escaped

    def read(self, attempt: Attempt) -> Reading[None]:
        buffer = attempt.buffer
        # Where it is not the dialect's own format, function syntax may be code that the model
        # shows.
        attempt.ambiguous |= attempt.dialect.formats[0] is not self
        yield from attempt.read_name()
        yield from buffer.space()
        opener = yield from buffer.peek()
        if opener != self.brackets[0] and (attempt.is_foreign or opener not in _CLOSERS):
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
        ends = attempt.markers.opener_spellings + attempt.dialect.call_close
        reader = LiteralReader(attempt.buffer, attempt.write, attempt.repair, self.raw_quote, ends)
        return attempt.read_members(reader, closer)

    def begins_here(self, attempt: Attempt) -> Reading[bool]:
        buffer, start = attempt.buffer, attempt.buffer.position
        yield from buffer.take(attempt.markers.name_prefix)
        yield from buffer.space()
        name = yield from buffer.word(attempt.name_chars)
        if attempt.tools.meant_by(name):  # any other word before blank space is prose
            yield from buffer.space()
        found = bool(name) and (yield from buffer.peek()) == self.brackets[0]
        buffer.seek(start)
        return found

    def write(self, dialect: Dialect, name: str, arguments: Json, position: int) -> str:
        opener, closer = self.brackets[0], self.brackets[1]
        return dialect.usual_prefix + name + opener + self._pairs(arguments, self._assign) + closer

    def _pairs(self, values: Json, assign: str) -> str:
        return ", ".join(f"{key}{assign}{self._literal(value)}" for key, value in values.items())

    def _literal(self, value: Any) -> str:
        if not self.raw_quote or not isinstance(value, str | dict | list):
            return as_json(value)
        if isinstance(value, dict):
            return f"{{{self._pairs(value, ':')}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._literal, value))}]"
        return self.raw_quote[0] + value + self.raw_quote[0]

    @property
    def _assign(self) -> str:
        return "=" if self.brackets == "()" else ":"

    def grammar(self, grammar: SchemaGrammar, dialect: Dialect, tools: Tools) -> str:
        syntax = raw(self.raw_quote[0]) if self.raw_quote else PYTHON
        compiler = grammar.compiler(syntax)
        blank, assign = compiler.blank, text(self._assign)

        def after_key(document: Document, shapes: Shapes) -> str:
            return f"{blank} {assign} {blank} {compiler.rule(document, shapes)} {blank}"

        # An argument's name is quoted only where it could not stand bare.
        keys = syntax.keys if self.raw_quote else (BareKey(), syntax.keys[0])
        layout = Layout(keys, after_key, compiler.comma, separator_may_trail=True)
        opener, closer = map(text, self.brackets)
        call = any_tool(
            grammar, tools, str, lambda each: f"{opener} {blank} {compiler.arguments(each, layout)}"
        )
        return f"{text(dialect.usual_prefix)} {call} {closer}"

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        return [dialect.usual_prefix + name + self.brackets[0]]
