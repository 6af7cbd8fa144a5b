"""A call that is a name, and then keys and raw values between tags:

    read_file<key>path</key><value>a.py</value>
    "read_file"><arg name="path" type="text">a.py</arg>

A raw value has no quotes and no escapes, so finding its end takes care. pairs.py does that.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from proxy.formats.calls.base import any_tool, as_raw
from proxy.formats.calls.json_arguments import JsonArguments
from proxy.formats.calls.tagged.grammar import PairsGrammar, with_entities
from proxy.formats.calls.tagged.pairs import Pairs
from proxy.jsonio import Json
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, any_of
from proxy.parsing.dialect import Dialect, Spellings, first
from proxy.parsing.format import BLANK
from proxy.parsing.tools import Tools
from proxy.parsing.values import MAX_KEY, Malformed
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import any_text, either

_QUOTED = re.compile(r"""\s*(["'])(.*?)\1(.*)""")


@dataclass(frozen=True)
class Tagged(JsonArguments):
    name = "tagged"
    needs = ("call_close", "key_open", "key_close", "value_close")
    ends_with_bracket = False

    name_close: Spellings = ()  # > in "read_file">
    key_open: Spellings = ()  # <key>, or <arg name=
    key_close: Spellings = ()  # </key>, or >
    value_open: Spellings = ()  # <value>, or nothing
    value_close: Spellings = ()  # </value>, or </arg>
    loose_value_close: Spellings = ()  # </val>, a slip for value_close that may also be data
    value_newline: bool = False  # a value stands on lines of its own, between its tags
    quoted_names: bool = False  # "path" rather than path
    attribute_entities: bool = False  # &quot; and &amp; in a name stand for " and &
    type_attribute: str = ""  # type in type="text"
    string_type: str = ""  # text in the same
    type_open: Spellings = ()  # <type> in <key>path</key><type>string</type>, which is passed over
    type_close: Spellings = ()  # </type>
    verbatim_open: Spellings = ()  # <q> in <value><q>a < b</q></value>, as XML's CDATA is used
    verbatim_close: Spellings = ()  # </q>

    @property
    def closers(self) -> tuple[str, ...]:
        return self.value_close + self.args_close

    def further_needs(self) -> Iterator[tuple[str, str]]:
        if self.type_attribute:
            yield "type_attribute", "string_type"
        if self.type_open:
            yield "type_open", "type_close"
        if self.verbatim_open:
            yield "verbatim_open", "verbatim_close"

    def read(self, attempt: Attempt) -> Reading[None]:
        yield from self._read_name(attempt)
        if not attempt.self_closed:
            yield from self._read_pairs_or_json(attempt)
        attempt.end_call()

    def _read_name(self, attempt: Attempt) -> Reading[None]:
        buffer = attempt.buffer
        yield from buffer.space()
        if (yield from buffer.peek()) in ('"', "'") and self.name_close:
            tag_ends = any_of(self.name_close, attempt.markers.opener_spellings, ("\n",))
            start = buffer.position
            written, closer = yield from buffer.near(tag_ends, MAX_KEY)
            name, attributes = self.split_tag(written)
            if closer not in self.name_close or not attempt.name_chars.fullmatch(name.strip()):
                raise Malformed("the call's opening tag is malformed")
            buffer.skip(closer)
            attempt.set_name(name, start)
            attempt.self_closed = attributes.endswith("/")
        else:
            yield from attempt.read_name()
            if not (yield from buffer.take_after_space(any_of(self.name_close))):
                return
        attempt.header_end = buffer.position

    def _read_pairs_or_json(self, attempt: Attempt) -> Reading[None]:
        buffer, start = attempt.buffer, attempt.buffer.position
        yield from buffer.space()
        if (yield from buffer.peek()) == "{":
            attempt.repair("the arguments are written as JSON")
        elif not (yield from buffer.sees(any_of(self.args_open))):
            buffer.seek(start)
            return (yield from Pairs(self, attempt).read())
        return (yield from self.read_arguments(attempt))

    def split_tag(self, written: str) -> tuple[str, str]:
        """The name in a tag, and the attributes after it."""
        quoted = _QUOTED.fullmatch(written) if self.name_close else None
        name, attributes = (quoted[2], quoted[3]) if quoted else (written.strip(), "")
        if self.attribute_entities:
            name = name.replace("&quot;", '"').replace("&amp;", "&")
        return name, attributes

    def write(self, dialect: Dialect, name: str, arguments: Json, position: int) -> str:
        frame = "\n" * self.value_newline
        lines = [self._written(name) + first(self.name_close)]
        for key, value in arguments.items():
            kind = self.string_type if isinstance(value, str) else "false"
            attribute = f' {self.type_attribute}="{kind}"' if self.type_attribute else ""
            tag = self.key_open[0] + self._written(key) + attribute + self.key_close[0]
            text = frame + as_raw(value) + frame
            lines.append(tag + first(self.value_open) + text + self.value_close[0])
        return "\n".join([*lines, ""])

    def grammar(self, grammar: SchemaGrammar, dialect: Dialect, tools: Tools) -> str:
        # A model that writes types numbers its calls too.
        number = '(" " [a-z]{1,12} "=\\"" [0-9]{1,4} "\\"")?' if self.type_attribute else ""
        between = grammar.define(f"{number} {any_text(self.name_close)} ws")
        pairs = PairsGrammar(self, grammar, dialect)

        def arguments(parameters: Any) -> str:
            options = [pairs.rule(parameters)]
            if self.args_open:
                whole = grammar.compiler().call_object(parameters)
                options.append(
                    f"{any_text(self.args_open)} ws {whole} ws {any_text(self.args_close)}"
                )
            return f"{between} {either(options)}"

        return any_tool(grammar, tools, self._written, arguments)

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        tag = self._written(name) + "".join(self.name_close[:1])
        return [tag + BLANK + marker[0] for marker in self.key_open + dialect.call_close]

    def _written(self, name: str) -> str:
        name = with_entities(name) if self.attribute_entities else name
        return f'"{name}"' if self.quoted_names else name
