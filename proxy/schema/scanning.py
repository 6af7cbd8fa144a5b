"""Rules for free text, which a grammar must watch for markers without restricting it.

GBNF cannot say "anything but this word". So such text is a machine that takes one character at a
time, with a rule for each of its states. While it waits for `<a>`, the state after `<` is

    r1 ::= "a" r2 | "<" r1 | [^a<] r0

Each character has one way on, so an engine follows a single path however long the text is.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from proxy.schema.characters import complement
from proxy.schema.gbnf import Grammar, one_of

State = TypeVar("State", bound=Hashable)


class Moves(NamedTuple, Generic[State]):
    """Where each character leads: to a state, to GBNF that takes over, or (None) nowhere."""

    by_character: Mapping[str, State | str | None]
    otherwise: State | str | None
    exits: Sequence[str] = ()  # GBNF that may follow here instead; NOTHING lets the text end


class Scanner(Generic[State]):
    """Writes the rules of a machine. Its states must not be strings."""

    def __init__(self, grammar: Grammar, moves: Callable[[State], Moves[State]]) -> None:
        self._grammar = grammar
        self._moves = moves
        self._names: dict[State, str] = {}
        self._waiting: list[State] = []

    def name(self, state: State) -> str:
        """The name of a state's rule, which `write` defines."""
        if state not in self._names:
            self._names[state] = self._grammar.name()
            self._waiting.append(state)
        return self._names[state]

    def write(self, start: State) -> str:
        rule = self.name(start)
        while self._waiting:
            state = self._waiting.pop()
            self._grammar.define(" | ".join(self._options(state)), self._names[state])
        return rule

    def _options(self, state: State) -> list[str]:
        by_character, otherwise, exits = self._moves(state)
        special = {char: to for char, to in sorted(by_character.items()) if to != otherwise}
        by_target: dict[State | str | None, list[tuple[int, int]]] = {}
        for char, to in special.items():
            by_target.setdefault(to, []).append((ord(char), ord(char)))
        steps = [(one_of(tuple(ranges)), to) for to, ranges in by_target.items()]
        steps.append((self._grammar.define(any_but(special)), otherwise))
        options = [
            f"{characters} {to if isinstance(to, str) else self.name(to)}"
            for characters, to in steps
            if to is not None
        ]
        return [*options, *exits]


class Watch:
    """Follows how much of any of some markers stands at the end of the text."""

    def __init__(self, markers: Iterable[str]) -> None:
        self._markers = set(markers)
        self._next: dict[str, set[str]] = {"": set()}
        for marker in self._markers:
            for size, char in enumerate(marker):
                self._next.setdefault(marker[:size], set()).add(char)

    def continuing(self, begun: str) -> set[str]:
        """The characters that carry on from just this beginning of a marker."""
        return self._next.get(begun, set())

    def characters(self, begun: str) -> set[str]:
        """Those that carry on from it or from its end, or that begin a marker."""
        return set().union(*(self.continuing(begun[at:]) for at in range(len(begun) + 1)))

    def after(self, written: str) -> tuple[str, str]:
        """The marker that the text ends with, or else the beginning of one."""
        ends = [written[at:] for at in range(len(written))]
        if marker := next((end for end in ends if end in self._markers), ""):
            return marker, ""
        return "", next((end for end in ends if end in self._next), "")


def any_but(characters: Iterable[str]) -> str:
    return one_of(complement((ord(char), ord(char)) for char in characters))
