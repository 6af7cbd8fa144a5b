"""Writing GBNF, which llama-server and vLLM's xgrammar both read. All text goes in escaped."""

from collections.abc import Iterable, Mapping
from itertools import count, groupby, takewhile

from proxy.schema.characters import Ranges, complement

NOTHING = '""'
MOST_REPEATS = 1999  # llama-server refuses a larger count
_MOST_SIDE_BY_SIDE = 12
_DEEPEST_TREE = 24
# A grammar is sent with every request, and much of it is classes of characters.
_PLAIN_IN_A_CLASS = " !$%()*+,.:;<=>?@_`"
_SHORT_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}

# Blank space is bounded everywhere, or a model could fill its whole reply with it.
_COMMON = r"""
gap ::= [ \n]{0,3}
ws ::= [ \t\r\n]{0,24}
"""


def text(literal: str) -> str:
    return '"' + _escape(literal, '"\\') + '"'


def either(options: Iterable[str]) -> str:
    return "(" + " | ".join(options) + ")"


def any_text(spellings: Iterable[str]) -> str:
    options = [text(spelling) for spelling in spellings]
    return either(options) if options else '""'


def one_of(ranges: Ranges) -> str:
    """One character of a set that is not empty."""
    outside = complement(ranges)
    if not outside:
        return r"[^\u0000]"  # llama-server cannot match a NUL anyway
    # Both engines mishandle some negated classes beyond ASCII.
    is_negated = outside[-1][1] < 0x80
    listed = outside if is_negated else complement(outside)
    inside = "".join(_code(low) + f"-{_code(high)}" * (high > low) for low, high in listed)
    return f"[^{inside}]" if is_negated else f"[{inside}]"


def repeated(item: str, least: int, most: int | None) -> str:
    """`item` must be a rule's name. Counts that an engine would refuse are loosened."""
    if most == 0:
        return NOTHING
    shown = "" if most is None or most > MOST_REPEATS else most
    return f"{item}{{{min(least, MOST_REPEATS)},{shown}}}"


def _code(code: int) -> str:
    char = chr(code)
    if char.isascii() and (char.isalnum() or char in _PLAIN_IN_A_CLASS):
        return char
    if char in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[char]
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _escape(literal: str, special: str) -> str:
    # \u has a fixed length in both engines; xgrammar's \x reads on through any hex digits.
    return "".join(
        f"\\u{ord(char):04x}" if char in special or char < " " else char
        for char in literal.encode(errors="replace").decode()
    )


class Grammar:
    def __init__(self, is_precomputed: bool = False) -> None:
        # llama-server tries the sampled token against the grammar. xgrammar instead works out
        # beforehand which tokens each place allows, so every place that takes free text is dear.
        self.is_precomputed = is_precomputed
        self._rules: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._numbers = count()

    def name(self) -> str:
        return f"r{next(self._numbers)}"

    def has(self, name: str) -> bool:
        return name in self._rules

    def define(self, body: str, name: str = "") -> str:
        """Returns the rule's name. With none given, equal bodies share one rule."""
        name = name or self._names.get(body) or self._names.setdefault(body, self.name())
        self._rules[name] = body
        return name

    def choice(self, sequels: Iterable[tuple[str, str]], depth: int = 0) -> str:
        """One of these texts, then its sequel.

        llama-server follows every alternative at once, at a cost that grows with the square of
        their number. So a long list becomes a tree, in which texts share their beginnings.
        """
        entries = sorted(set(sequels))
        if len(entries) <= _MOST_SIDE_BY_SIDE or depth == _DEEPEST_TREE:
            return self.define(" | ".join(f"{text(head)} {tail}".strip() for head, tail in entries))
        options = []
        for first, grouped in groupby(entries, key=lambda entry: entry[0][:1]):
            group = list(grouped)
            if not first or len(group) == 1:
                options += [f"{text(head)} {tail}".strip() for head, tail in group]
                continue
            pairs = zip(group[0][0], group[-1][0], strict=False)  # the group is sorted
            shared = "".join(char for char, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            rest = [(head[len(shared) :], tail) for head, tail in group]
            options.append(f"{text(shared)} {self.choice(rest, depth + 1)}")
        return self.define(" | ".join(options))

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
