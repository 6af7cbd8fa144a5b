"""Writing GBNF, which llama-server and vLLM's xgrammar both read. All text goes in escaped."""

from collections.abc import Iterable, Mapping
from itertools import count

# Blank space is bounded everywhere, or a model could fill its whole reply with it.
_COMMON = r"""
gap ::= [ \n]{0,3}
ws ::= [ \t\n]{0,24}
value ::= object | array | string | number | "true" | "false" | "null"
object ::= "{" ws (string ws ":" ws value ws ("," ws string ws ":" ws value ws)*)? "}"
array ::= "[" ws (value ws ("," ws value ws)*)? "]"
string ::= "\"" ([^"\\\u0000-\u001f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] ("+" | "-")? [0-9]+)?
"""


def text(literal: str) -> str:
    return '"' + _escape(literal, '"\\') + '"'


def either(options: Iterable[str]) -> str:
    return "(" + " | ".join(options) + ")"


def any_text(spellings: Iterable[str]) -> str:
    options = [text(spelling) for spelling in spellings]
    return either(options) if options else '""'


def _escape(literal: str, special: str) -> str:
    # \u has a fixed length in both engines; xgrammar's \x reads on through any hex digits.
    return "".join(
        f"\\u{ord(char):04x}" if char in special or char < " " else char
        for char in literal.encode(errors="replace").decode()
    )


class Grammar:
    def __init__(self) -> None:
        self._rules: dict[str, str] = {}
        self._numbers = count()

    def name(self) -> str:
        return f"rule{next(self._numbers)}"

    def has(self, name: str) -> bool:
        return name in self._rules

    def define(self, body: str, name: str = "") -> str:
        name = name or self.name()
        self._rules[name] = body
        return name

    def through(self, sequels: Mapping[str, str]) -> str:
        """Any text up to and including the first of these markers, then that marker's sequel.

        Each state of the automaton is the part of a marker that has just been written.
        """
        begun = sorted({marker[:size] for marker in sequels for size in range(len(marker))})
        states = {prefix: self.name() for prefix in begun}
        alphabet = sorted(set("".join(sequels)))
        for prefix, name in states.items():
            steps = {}
            for char in alphabet:
                written = prefix + char
                ends = [written[at:] for at in range(len(written))]
                if longest := next((end for end in ends if end in sequels or end in states), ""):
                    steps[char] = sequels[longest] if longest in sequels else states[longest]
            others = _escape("".join(steps), '"\\[]^-')
            options = [f"{text(char)} {step}" for char, step in steps.items()]
            self.define(" | ".join([*options, f"[^{others}] {states['']}"]), name)
        return states[""]

    def finish(self, root: str) -> str:
        rules = "".join(f"{name} ::= {body}\n" for name, body in self._rules.items())
        return f"root ::= {root}\n{rules}{_COMMON.lstrip()}"
