"""The ways in which models spell a value: JSON, Python's literals, and text between markers.

JSON       {"city": "Oslo", "exact": true}
PYTHON     {'city': 'Oslo', 'exact': True}
raw("~")   {city:~Oslo~,exact:true}
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.schema.characters import EVERYTHING, Ranges, merged, spans, without
from proxy.schema.compiler.escapes import JSON_LETTERS, json_escapes, python_escapes
from proxy.schema.gbnf import Grammar, either, one_of, text
from proxy.schema.scanning import any_but

_CONTROLS = spans("\x00\x1f")
_LAYOUT = spans("\t\n", "\r\r")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})|\\.")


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

    def spellings(self, value: str) -> list[str]:
        return [self.write(value)]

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
class BareKey(Quoting):
    """A key with no quotes of its own. It holds none of the characters that would end it."""

    ends: str = ":=,(){}[]"

    def __post_init__(self) -> None:
        first, later = (re.escape(chars) for chars in self._shunned)
        object.__setattr__(self, "pattern", f"^[^{first}][^{later}]*$")

    @property
    def _shunned(self) -> tuple[str, str]:
        later = f"{self.ends}<\r\n"  # a marker is no part of a key
        return f"{later} \t\"'`", later

    def any_text(self, grammar: Grammar) -> str:
        first, later = map(any_but, self._shunned)
        rest = grammar.define(f"{later}* {text(self.closer)}")
        return f"{first} {rest}"


@dataclass(frozen=True)
class JsonQuoting(Quoting):
    opener: str = '"'
    closer: str = '"'
    raw_controls: Ranges = _LAYOUT  # JSON allows none, but the reader of a call escapes them

    @property
    def forbidden(self) -> str:
        return ""

    def write(self, value: str) -> str:
        return self._quoted(value, in_ascii=bool(_SURROGATE.search(value)))

    def spellings(self, value: str) -> list[str]:
        """As the usual encoders write it. A rule for each character would cost the engine more."""
        in_ascii = self._quoted(value, in_ascii=True)
        upper = _ESCAPE.sub(lambda m: rf"\u{m[1].upper()}" if m[1] else m[0], in_ascii)
        spelt = [self.write(value), in_ascii, upper]
        return list(dict.fromkeys(spelt + [self._with_slashes_escaped(each) for each in spelt]))

    def characters(self, ranges: Ranges) -> list[str]:
        plain, escapes = self._plain(ranges), list(self._escapes(merged(ranges)))
        options = [one_of(plain)] if plain else []
        return [*options, rf'"\\" {either(escapes)}'] if escapes else options

    def any_text(self, grammar: Grammar) -> str:
        # As a repeated rule for one character, this would cost xgrammar a pass over its whole
        # vocabulary at every token.
        rest = grammar.name()
        return grammar.define(f"{text(self.closer)} | {self._one_more(grammar, rest)}", rest)

    def _one_more(self, grammar: Grammar, rest: str) -> str:
        escape = grammar.define(" | ".join(self._escapes_in_free_text()))
        return rf'{one_of(self._plain(EVERYTHING))} {rest} | "\\" {escape} {rest}'

    def _plain(self, ranges: Ranges) -> Ranges:
        special = without(_CONTROLS, self.raw_controls) + spans("\\\\", self.closer * 2)
        return without(ranges, special)

    def _escapes(self, ranges: Ranges) -> Iterator[str]:
        return json_escapes(ranges, JSON_LETTERS | {self.closer: self.closer})

    def _escapes_in_free_text(self) -> list[str]:
        return list(self._escapes(EVERYTHING))

    def _with_slashes_escaped(self, written: str) -> str:
        return written.replace("/", r"\/")

    def _quoted(self, value: str, in_ascii: bool) -> str:
        escaped = json.dumps(value, ensure_ascii=in_ascii)[1:-1]
        if self.closer != '"':
            escaped = escaped.replace('\\"', '"').replace(self.closer, "\\" + self.closer)
        return self.opener + escaped + self.closer


@dataclass(frozen=True)
class PythonQuoting(JsonQuoting):
    raw_controls: Ranges = _CONTROLS

    def any_text(self, grammar: Grammar) -> str:
        """Two more quotes may follow the opener, and then only three in a row close the text."""
        quote, after = text(self.closer), [grammar.name() for _ in range(3)]
        for count, name in enumerate(after):
            sequel = after[count + 1] if count < 2 else ""
            grammar.define(f"{quote} {sequel} | {self._one_more(grammar, after[0])}", name)
        return grammar.define(f"{super().any_text(grammar)} | {quote} {quote} {after[0]}")

    def _escapes(self, ranges: Ranges) -> Iterator[str]:
        return python_escapes(ranges)

    def _escapes_in_free_text(self) -> list[str]:
        return [*self._escapes(EVERYTHING), r"[0-7/\n]"]

    def _with_slashes_escaped(self, written: str) -> str:
        return written  # in Python, the backslash would stay


@dataclass(frozen=True)
class Syntax:
    strings: tuple[Quoting, ...]
    keys: tuple[Quoting, ...]
    is_lenient: bool = False  # it allows True, False, None, and a comma before a closing bracket

    def spellings(self, value: str | float | bool | None) -> list[str]:
        if isinstance(value, str):
            return spellings(self.strings, value)
        if value is None or isinstance(value, bool):
            return [json.dumps(value), *[repr(value)] * self.is_lenient]
        if isinstance(value, float) and value.is_integer():
            return [repr(value), str(int(value))]
        return [repr(value)]


def spellings(quotings: tuple[Quoting, ...], value: str) -> list[str]:
    able = [quoting for quoting in quotings if quoting.can_write(value)]
    return [spelt for quoting in able or quotings[:1] for spelt in quoting.spellings(value)]


def raw(quote: str) -> Syntax:
    quoted = Quoting(quote, quote)
    return Syntax(strings=(quoted,), keys=(BareKey(), quoted), is_lenient=True)


# An answer goes to the client as it is written, whereas a call is read and written out again.
JSON = Syntax(strings=(JsonQuoting(raw_controls=()),), keys=(JsonQuoting(raw_controls=()),))
JSON_IN_A_CALL = Syntax(strings=(JsonQuoting(),), keys=(JsonQuoting(),), is_lenient=True)
_EITHER_QUOTE = (PythonQuoting('"', '"'), PythonQuoting("'", "'"))
PYTHON = Syntax(strings=_EITHER_QUOTE, keys=_EITHER_QUOTE, is_lenient=True)
