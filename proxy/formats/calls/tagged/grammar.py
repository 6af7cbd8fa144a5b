"""The grammar of a tagged call's keys and values, from the tool's schema.

    <key>mode</key><value>fast</value><key>lines</key><value>[1, 2]</value>

A string stands raw, and any other value is JSON. Free text is raw_text.py's matter.
"""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

from proxy.formats.calls.tagged.keys import tags_of
from proxy.formats.calls.tagged.raw_text import raw_text
from proxy.parsing.dialect import Dialect
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.compiler.objects import Layout
from proxy.schema.compiler.strings import Text
from proxy.schema.compiler.syntax import BareKey, JsonQuoting, Quoting, Syntax
from proxy.schema.document import Document, Shapes
from proxy.schema.gbnf import Grammar, any_text, either, text
from proxy.schema.kinds import ALL_KINDS

if TYPE_CHECKING:
    from proxy.formats.calls.tagged import Tagged

# Templates print a value with Python's `str`, so models have learnt True and ['a'] too.
_QUOTES = (JsonQuoting(), JsonQuoting("'", "'"))
_SYNTAX = Syntax(_QUOTES, _QUOTES, is_lenient=True)
_NOT_TEXT = ALL_KINDS - {"string"}
_LONGEST_COUNTED = 100  # each further character needs a state for each one of the closer
_MOST_SIDE_BY_SIDE = 8


@dataclass(frozen=True)
class _Key(BareKey):
    has_entities: bool = False

    def write(self, value: str) -> str:
        return super().write(with_entities(value) if self.has_entities else value)


@dataclass(frozen=True)
class _RawString(Quoting):
    tag: str = ""  # the closer, without the line break before it
    free: str = ""  # the rule to fall back on

    @property
    def forbidden(self) -> str:
        return self.tag

    def any_text(self, grammar: Grammar) -> str:
        return self.free


def with_entities(name: str) -> str:
    return name.replace("&", "&amp;").replace('"', "&quot;")


class PairsGrammar:
    def __init__(self, fields: "Tagged", grammar: SchemaGrammar, dialect: Dialect) -> None:
        self._fields = fields
        self._grammar = grammar
        self._compiler = grammar.compiler(_SYNTAX)
        tags = fields.key_open + dialect.call_close + dialect.section_close
        tags += dialect.call_open + dialect.section_open
        stems = tags_of(fields, dialect).stems
        self._free = raw_text(grammar, fields.value_close, stems, tags, fields.value_newline)
        self._verbatim: list[_RawString] = []
        for opener, closer, tag in product(
            fields.verbatim_open, fields.verbatim_close, fields.value_close
        ):
            free = grammar.through({closer + tag: ""})
            self._verbatim.append(_RawString(opener, closer + tag, tag=closer, free=free))
        quote = '"' * fields.quoted_names
        keys = tuple(
            _Key(opener + quote, quote, ends=f">{quote}", has_entities=fields.attribute_entities)
            for opener in fields.key_open
        )
        self._layout = Layout(keys, self._after_key, separator="")

    def rule(self, parameters: Any) -> str:
        """All the pairs of one call, each with the blank space after it."""
        return self._compiler.arguments(parameters, self._layout)

    def _after_key(self, document: Document, shapes: Shapes) -> str:
        fields = self._fields
        strings = self._strings(document, shapes)
        others = self._others(document, shapes, may_be_quoted=not strings)
        if self._free in strings and not fields.type_attribute:
            others = []  # free text covers them
        opener = any_text(fields.key_close)
        if fields.type_open:
            kind = f"{text(fields.type_open[0])} [^<\\n]{{1,64}} {text(fields.type_close[0])}"
            opener += f" (ws {kind})?"
        if fields.value_open:
            opener += f" ws {any_text(fields.value_open)}"
        options = [
            f"{self._attribute(kind)} {opener} {either(values)}"
            for kind, values in ((text(fields.string_type), strings), ("[a-z]{1,12}", others))
            if values
        ]
        return self._grammar.define(f"{either(options or [f'{opener} {self._free}'])} ws")

    def _attribute(self, kind: str) -> str:
        name = self._fields.type_attribute
        return " ".join([text(f' {name}="'), kind, text('"')]) if name else ""

    def _strings(self, document: Document, shapes: Shapes) -> list[str]:
        fields, compiler = self._fields, self._compiler
        shapes = [shape for shape in shapes if "string" in shape.kinds]
        texts = list(dict.fromkeys(Text.of(shape) for shape in shapes if shape.members is None))
        if len(texts) > _MOST_SIDE_BY_SIDE or any(map(_is_free, texts)):
            return [self._free, *(f"{text(each.opener)} {each.free}" for each in self._verbatim)]
        frame = "\n" * fields.value_newline
        plain = [
            _RawString(frame, frame + tag, tag=tag, free=self._free) for tag in fields.value_close
        ]
        options = [
            compiler.string(wanted, each) for wanted in texts for each in plain + self._verbatim
        ]
        listed = compiler.listed(document, shapes) if len(shapes) > len(texts) else []
        if words := [(member, "") for member in listed if isinstance(member, str)]:
            word = self._grammar.choice(words)
            options += [self._closed(word, r'"\n"?' if frame else ""), *self._quoted(word)]
        return options

    def _others(self, document: Document, shapes: Shapes, may_be_quoted: bool) -> list[str]:
        """Where a string is allowed too, the reader takes a quoted value for that."""
        shapes = [
            document.narrowed(shape, _NOT_TEXT, frozenset())
            for shape in shapes
            if shape.kinds & _NOT_TEXT
        ]
        if not shapes:
            return []
        value = self._compiler.rule(document, shapes)
        return [self._closed(value, "ws"), *(self._quoted(value) if may_be_quoted else ())]

    def _closed(self, value: str, frame: str) -> str:
        return f"{frame} {value} {frame} {any_text(self._fields.value_close)}"

    def _quoted(self, value: str) -> list[str]:
        return [f"{text(each.opener)} {value} {text(each.closer)}" for each in self._verbatim]


def _is_free(wanted: Text) -> bool:
    return not wanted.patterns and (wanted.most is None or wanted.most > _LONGEST_COUNTED)
