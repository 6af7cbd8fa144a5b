"""Finite automata, from which strings, numbers and the keys of objects all get their rules.

An automaton has one way to go at each step, and each state becomes one rule. That keeps an engine's
work small: llama-server carries a separate stack for every way in which the text so far can be
read.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from proxy.schema.budget import Budget
from proxy.schema.characters import Ranges
from proxy.schema.gbnf import Grammar

State = TypeVar("State", bound=Hashable)
Label = TypeVar("Label")

_STEPS_FOR_A_STATE = 8


class Automaton(Generic[State, Label]):
    """States are numbered in the order found, so the start is 0."""

    def __init__(
        self, start: State, moves: Callable[[State], Iterable[tuple[Label, State]]], budget: Budget
    ) -> None:
        self.states = [start]
        self._edges: list[dict[int, list[Label]]] = []
        numbers = {start: 0}
        for state in self.states:  # grows on the way
            budget.spend(_STEPS_FOR_A_STATE)
            edges: dict[int, list[Label]] = {}
            for label, target in moves(state):
                budget.spend()
                if target not in numbers:
                    numbers[target] = len(self.states)
                    self.states.append(target)
                edges.setdefault(numbers[target], []).append(label)
            self._edges.append(edges)

    def leading_to(self, ends: set[int]) -> dict[int, dict[int, list[Label]]]:
        """The states from which one of `ends` can be reached, each with its edges to such states.

        Any other state would be a dead end, in which the model could neither go on nor stop.
        """
        sources: dict[int, list[int]] = {}
        for number, edges in enumerate(self._edges):
            for target in edges:
                sources.setdefault(target, []).append(number)
        live, waiting = set(ends), list(ends)
        while waiting:
            found = set(sources.get(waiting.pop(), ())) - live
            live |= found
            waiting += found
        return {
            number: {to: labels for to, labels in self._edges[number].items() if to in live}
            for number in sorted(live)
        }

    def ends(self, is_end: Callable[[State], bool]) -> set[int]:
        return {number for number, state in enumerate(self.states) if is_end(state)}


def character_rules(
    grammar: Grammar,
    automaton: Automaton[State, tuple[int, int]],
    ends: set[int],
    spell: Callable[[Ranges, State], list[str]],
    closer: str,
) -> str:
    """The rule for an automaton over characters, then `closer`. `ends` must not be empty.

    `spell` gives the ways to write the characters that lead to a state.
    """
    live = automaton.leading_to(ends)
    names = {number: grammar.name() for number in live}
    for number, edges in live.items():
        options = [
            f"{way} {names[to]}"
            for to, ranges in edges.items()
            for way in spell(tuple(ranges), automaton.states[to])
        ]
        grammar.define(" | ".join(options + [closer] * (number in ends)), names[number])
    return names[0]
