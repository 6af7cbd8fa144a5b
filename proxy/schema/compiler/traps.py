r"""The states of a pattern in which a model could write on for ever.

Under `\.pdf$`, a model that has written `report` wants to close the string, and may not. Every
letter is still allowed, and nothing shows which ones lead to the end, so it writes until its
tokens run out. A string may therefore end anywhere in such free text. The value then breaks its
pattern, which the client can see.

Under `^\d+px$` few characters are allowed, so the model's second choice is likely to be the right
one. That pattern stays held unless the model goes on with digits for a long time.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from proxy.schema.budget import Budget
from proxy.schema.characters import LAST_CODE, Ranges, within
from proxy.schema.compiler.automaton import Automaton
from proxy.schema.regex import Regex, State

_LEAST_LETTERS = 13  # of a to z; hexadecimal digits are not free text
_LONGEST_WORD = 64  # a run of letters that cannot be longer, such as an e-mail's name, stays held


class Traps(NamedTuple):
    """States in which the pattern is not met yet, but still can be."""

    in_free_text: frozenset[State]
    in_a_loop: frozenset[State]  # some character leads back to the same state


def find_traps(regex: Regex, budget: Budget) -> Traps:
    """Raises TooComplex."""

    def moves(state: State) -> Iterator[tuple[tuple[int, int], State]]:
        starts, targets = regex.moves(state)
        for (low, end), target in zip(pairwise([*starts, LAST_CODE + 1]), targets, strict=True):
            if target:
                yield (low, end - 1), target

    automaton = Automaton(regex.start, moves, budget)
    ends = automaton.ends(regex.accepts)
    unmet = {
        number: {to: tuple(ranges) for to, ranges in edges.items() if to not in ends}
        for number, edges in automaton.leading_to(ends).items()
        if number not in ends
    }
    lasting = wordy = {n for n, edges in unmet.items() if _letters(edges) >= _LEAST_LETTERS}
    for _ in range(_LONGEST_WORD):
        lasting = {number for number in lasting if not lasting.isdisjoint(unmet[number])}
    # The text is free only once it has begun, so `^.+\.pdf$` still needs a first character.
    free = wordy & {to for number in lasting for to in unmet[number]}
    looping = {number for number, edges in unmet.items() if number in edges}
    return Traps(
        *(frozenset(automaton.states[n] for n in found) for found in (free, looping - free))
    )


def _letters(edges: dict[int, Ranges]) -> int:
    letters = (span for ranges in edges.values() for span in within(ranges, ord("a"), 26))
    return sum(high - low + 1 for low, high in letters)
