"""The ways in which models spell a value: JSON, Python's literals, and text between markers.

JSON       {"city": "Oslo", "exact": true}
PYTHON     {'city': 'Oslo', 'exact': True}
raw("~")   {city:~Oslo~,exact:true}
"""

import json
import re
from dataclasses import dataclass

from proxy.schema.characters import EVERYTHING, Ranges, contains, spans, without
from proxy.schema.gbnf import Grammar, one_of, text

_CONTROLS = spans("\x00\x1f")
_HEX = "[0-9a-fA-F]"
# One whole character: half of a surrogate pair cannot stand alone.
_UNICODE_ESCAPE = (
    rf'"u" ([0-9a-ce-fA-CE-F] {_HEX} {_HEX} {_HEX} | [dD] [0-7] {_HEX} {_HEX}'
    rf' | [dD] [89abAB] {_HEX} {_HEX} "\\u" [dD] [c-fC-F] {_HEX} {_HEX})'
)
_PYTHON_ESCAPE = (
    rf"""[\\'"abfnrtv0-7\n] | "x" {_HEX}{{2}} | {_UNICODE_ESCAPE} | "U000" {_HEX}{{5}}"""
)
_SURROGATE = re.compile("[\ud800-\udfff]")
# A key that stands without quotes must not look like punctuation or a marker.
BARE_KEY = r"^[\w$@\u00a1-\U0010ffff][\w$@\u00a1-\U0010ffff ./-]*$"


@dataclass(frozen=True)
class Quoting:
    """Text between two markers, with no escapes. It must match `pattern`, if there is one."""

    opener: str = ""
    closer: str = ""
    pattern: str = ""

    @property
    def forbidden(self) -> str:
        """What the text cannot hold."""
        return self.closer

    def write(self, value: str) -> str:
        return self.opener + value + self.closer

    def can_write(self, value: str) -> bool:
        is_cut_short = self.forbidden and self.forbidden in value
        return not is_cut_short and bool(re.match(self.pattern, value))

    def characters(self, ranges: Ranges) -> list[str]:
        """GBNF for each way to write one character of a set."""
        return [one_of(ranges)]

    def any_text(self, grammar: Grammar) -> str:
        """GBNF for any text and the closer."""
        return grammar.through({self.closer: ""})


@dataclass(frozen=True)
class JsonQuoting(Quoting):
    opener: str = '"'
    closer: str = '"'

    @property
    def forbidden(self) -> str:
        return ""

    def write(self, value: str) -> str:
        return self.opener + self._escape(value) + self.closer

    def characters(self, ranges: Ranges) -> list[str]:
        special = _CONTROLS + spans("\\\\", self.closer * 2)
        options = [one_of(plain)] if (plain := without(ranges, special)) else []
        if not without(special, ranges):
            escapes = [rf'"\\" {self._any_escape(ranges)}']
        else:
            needed = (chr(code) for low, high in special for code in range(low, high + 1))
            escapes = [text(self._escape(char)) for char in needed if contains(ranges, char)]
        return options + escapes

    def any_text(self, grammar: Grammar) -> str:
        plain = one_of(without(EVERYTHING, _CONTROLS + spans("\\\\", self.closer * 2)))
        return self._until_closer(grammar, plain, self._any_escape(EVERYTHING))

    def _until_closer(self, grammar: Grammar, plain: str, escape: str) -> str:
        # As a repeated rule for one character, this would cost xgrammar a pass over its whole
        # vocabulary at every token.
        rest = grammar.name()
        escaped = rf'"\\" {grammar.define(escape)}'
        return grammar.define(f"{text(self.closer)} | {plain} {rest} | {escaped} {rest}", rest)

    def _any_escape(self, ranges: Ranges) -> str:
        """A character that needs no escape may have one only where all are allowed."""
        letters = one_of(spans("\\\\", self.closer * 2, "bb", "ff", "nn", "rr", "tt"))
        if without(EVERYTHING, ranges):
            return f'({letters} | "u00" [01] {_HEX})'
        return f'({letters} | "/" | {_UNICODE_ESCAPE})'

    def _escape(self, value: str) -> str:
        escaped = json.dumps(value, ensure_ascii=bool(_SURROGATE.search(value)))[1:-1]
        if self.closer == '"':
            return escaped
        return escaped.replace('\\"', '"').replace(self.closer, "\\" + self.closer)


@dataclass(frozen=True)
class PythonQuoting(JsonQuoting):
    """Free text may also hold line breaks, and escapes that JSON lacks."""

    def any_text(self, grammar: Grammar) -> str:
        plain = one_of(without(EVERYTHING, spans("\\\\", self.closer * 2)))
        return self._until_closer(grammar, plain, _PYTHON_ESCAPE)


@dataclass(frozen=True)
class Syntax:
    strings: tuple[Quoting, ...]
    keys: tuple[Quoting, ...]
    has_python_words: bool = False  # True, False and None, beside JSON's words

    def spellings(self, value: str | float | bool | None) -> list[str]:
        if isinstance(value, str):
            return spellings(self.strings, value)
        if value is None or isinstance(value, bool):
            return [json.dumps(value), *[repr(value)] * self.has_python_words]
        if isinstance(value, float) and value.is_integer():
            return [repr(value), str(int(value))]
        return [repr(value)]


def spellings(quotings: tuple[Quoting, ...], value: str) -> list[str]:
    able = [quoting for quoting in quotings if quoting.can_write(value)]
    return [quoting.write(value) for quoting in able or quotings[:1]]


def raw(quote: str) -> Syntax:
    quoted = Quoting(quote, quote)
    return Syntax(strings=(quoted,), keys=(Quoting(pattern=BARE_KEY), quoted))


JSON = Syntax(strings=(JsonQuoting(),), keys=(JsonQuoting(),))
_EITHER_QUOTE = (PythonQuoting('"', '"'), PythonQuoting("'", "'"))
PYTHON = Syntax(strings=_EITHER_QUOTE, keys=_EITHER_QUOTE, has_python_words=True)
