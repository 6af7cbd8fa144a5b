"""Rules for strings: patterns, formats, lengths and forbidden values, all at once.

A grammar cannot say "this and that", so the conditions run side by side in one automaton, whose
state holds the state of each.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import NamedTuple

from proxy.schema.budget import Budget, TooComplex
from proxy.schema.characters import EVERYTHING, LAST_CODE, Ranges, spans, without
from proxy.schema.compiler.automaton import Automaton, character_rules
from proxy.schema.compiler.syntax import Quoting
from proxy.schema.compiler.traps import Traps, find_traps
from proxy.schema.formats import FORMATS, WRITTEN_FORMATS
from proxy.schema.gbnf import MOST_REPEATS, Grammar, one_of, repeated, text
from proxy.schema.regex import Regex, State
from proxy.schema.shape import Shape

_STEPS_FOR_A_STRING = 30_000
_STEPS_FOR_A_PATTERN = 40_000
_MOST_PATTERNS = 8
_MOST_PADDING = 32
_LETTERS_AND_DIGITS = spans("09", "AZ", "az")
_PATIENCE = 24  # rounds of a loop, after which a string may end though its pattern is not met
_MOST_PRECOMPUTED = 40  # states of one string that take nearly any character


@dataclass(frozen=True)
class Text:
    """What a string must be like."""

    patterns: tuple[str, ...] = ()
    least: int = 0
    most: int | None = None
    excluded: frozenset[str] = frozenset()

    @classmethod
    def of(cls, shape: Shape) -> "Text":
        given = shape.given("pattern", str)
        known = FORMATS if given else WRITTEN_FORMATS  # a pattern may ask for a URI's rare scheme
        formats = [known[name] for name in shape.given("format", str) if name in known]
        patterns = tuple(dict.fromkeys(given + formats))
        least, most = shape.count("Length")
        if least > _MOST_PADDING and not patterns:
            least = 1  # a model that has finished its text would pad it with junk, and not stop
        most = None if most is None or most > MOST_REPEATS else most
        excluded = frozenset(value for value in shape.excluded if isinstance(value, str))
        return cls(patterns[:_MOST_PATTERNS], least, most, excluded)

    def ever_looser(self) -> list["Text"]:
        looser = [replace(self, most=None), Text(self.patterns[:1])] if self.patterns else []
        lengths = [Text(least=self.least, most=self.most), Text(least=self.least)]
        return list(dict.fromkeys([self, *looser, *lengths]))


class _Place(NamedTuple):
    states: tuple[State, ...]  # of each pattern
    begun: str | None  # the text so far, while it is the beginning of an excluded value
    length: int  # counted only as far as it matters
    rounds: int = 0  # how often the text has gone round a loop that leaves a pattern unmet


class Strings:
    def __init__(self, grammar: Grammar, budget: Budget) -> None:
        self._grammar = grammar
        self._budget = budget
        self._regexes: dict[str, Regex] = {}
        self._traps: dict[str, Traps] = {}
        self._characters: dict[tuple[Quoting, Ranges], list[str]] = {}
        self._rules: dict[tuple[Text, Quoting], str] = {}

    def rule(self, wanted: Text, quoting: Quoting) -> str:
        """With its quotes. Conditions that are too complex are dropped, the dearest first."""
        if (wanted, quoting) not in self._rules:
            inside = self._inside(wanted, quoting) or quoting.any_text(self._grammar)
            self._rules[wanted, quoting] = self._grammar.define(f"{text(quoting.opener)} {inside}")
        return self._rules[wanted, quoting]

    def any_key(self, quoting: Quoting) -> str:
        """Costs nothing, so it serves when the budget is spent."""
        return self.rule(Text(), quoting)

    def by_patterns(
        self, wanted: Text, quoting: Quoting, patterns: list[str]
    ) -> dict[frozenset[str], str]:
        """A rule for each set of `patterns` that such a string can match, and match no other of."""
        if wanted == Text() and not patterns:
            return {frozenset(): self.any_key(quoting)}
        found = self._sorted_by(wanted, quoting, patterns)
        return {matched: f"{text(quoting.opener)} {rule}" for matched, rule in found.items()}

    def regex(self, pattern: str) -> Regex:
        if pattern not in self._regexes:
            self._regexes[pattern] = Regex(pattern, Budget(_STEPS_FOR_A_PATTERN, self._budget))
        return self._regexes[pattern]

    def traps(self, pattern: str) -> Traps:
        """Raises TooComplex."""
        if pattern not in self._traps:
            budget = Budget(_STEPS_FOR_A_STRING, self._budget)
            self._traps[pattern] = find_traps(self.regex(pattern), budget)
        return self._traps[pattern]

    def _inside(self, wanted: Text, quoting: Quoting) -> str | None:
        for attempt in wanted.ever_looser():
            if attempt == Text():
                break
            try:
                # xgrammar follows a counted repetition at a second or so for each token.
                can_count = not (self._grammar.is_precomputed or quoting.forbidden)
                if attempt.patterns or attempt.excluded or not can_count:
                    return self._sorted_by(attempt, quoting, []).get(frozenset())
                return self._counted(attempt, quoting)
            except TooComplex:
                continue
        return None

    def _counted(self, wanted: Text, quoting: Quoting) -> str | None:
        if wanted.most is not None and wanted.least > wanted.most:
            return None
        self._budget.spend(min(wanted.most or wanted.least, MOST_REPEATS) // 2)
        (character,) = self._character(quoting, EVERYTHING)
        return f"{repeated(character, wanted.least, wanted.most)} {text(quoting.closer)}"

    def _sorted_by(
        self, wanted: Text, quoting: Quoting, patterns: list[str]
    ) -> dict[frozenset[str], str]:
        budget = Budget(_STEPS_FOR_A_STRING, self._budget)
        needed = [*wanted.patterns, *filter(None, [quoting.pattern])]
        shunned = [re.escape(quoting.forbidden)] if quoting.forbidden else []
        regexes = [self.regex(p) for p in needed + shunned + patterns]
        is_limited = self._grammar.is_precomputed and not wanted.excluded
        wide_states = Budget(_MOST_PRECOMPUTED if is_limited else _STEPS_FOR_A_STRING)
        traps = [self.traps(pattern) for pattern in wanted.patterns]
        walk = _Walk(wanted, regexes, len(needed), traps, budget, wide_states)
        automaton = Automaton(walk.start, walk.moves, budget)

        def matched(place: _Place) -> frozenset[str] | None:
            found = walk.matches(place)
            if found[: len(needed + shunned)] != [True] * len(needed) + [False] * len(shunned):
                return None
            if place.length < wanted.least or place.begun in wanted.excluded:
                return None
            tried = zip(patterns, found[len(needed + shunned) :], strict=True)
            return frozenset(pattern for pattern, is_match in tried if is_match)

        ends: dict[frozenset[str], set[int]] = {}
        for number, place in enumerate(automaton.states):
            if (outcome := matched(place)) is not None:
                ends.setdefault(outcome, set()).add(number)
        budget.spend(len(ends) * len(automaton.states))

        def spell(ranges: Ranges, target: _Place) -> list[str]:
            # A model that wants "100%" tries an escape, is turned to that of a 0, and repeats it.
            if target.rounds and not without(ranges, _LETTERS_AND_DIGITS):
                return [one_of(ranges)]
            return self._character(quoting, ranges)

        closer = text(quoting.closer)
        return {
            outcome: character_rules(self._grammar, automaton, numbers, spell, closer)
            for outcome, numbers in ends.items()
        }

    def _character(self, quoting: Quoting, ranges: Ranges) -> list[str]:
        if (quoting, ranges) not in self._characters:
            ways = quoting.characters(ranges)
            # xgrammar is far faster where the plain characters have no rule of their own.
            kept = int(self._grammar.is_precomputed)
            rest = [self._grammar.define(" | ".join(ways[kept:]))] if ways[kept:] else []
            self._characters[quoting, ranges] = ways[:kept] + rest
        return self._characters[quoting, ranges]


class _Walk:
    """The moves of the combined automaton. The first `needed` of the patterns must match.

    The first of those are the schema's own, and have `traps`.
    """

    def __init__(
        self,
        wanted: Text,
        regexes: list[Regex],
        needed: int,
        traps: list[Traps],
        budget: Budget,
        wide_states: Budget,
    ) -> None:
        self._wide_states = wide_states
        self._traps = traps
        self._wanted = wanted
        self._regexes = regexes
        self._needed = needed
        self._budget = budget
        self._next_codes: dict[str | None, set[int]] = {}
        for value in wanted.excluded:
            budget.spend(len(value) * (1 + len(value) // 64))
            self._next_codes.setdefault(value, set())
            for size, char in enumerate(value):
                self._next_codes.setdefault(value[:size], set()).add(ord(char))
        self.start = _Place(tuple(regex.start for regex in regexes), "", 0)

    def matches(self, place: _Place) -> list[bool]:
        if place.length == 0:
            found = [regex.accepts_empty for regex in self._regexes]
        else:
            found = list(map(Regex.accepts, self._regexes, place.states))
        for at, traps in enumerate(self._traps):
            is_stuck = place.rounds == _PATIENCE and place.states[at] in traps.in_a_loop
            found[at] |= is_stuck or place.states[at] in traps.in_free_text
        return found

    def moves(self, place: _Place) -> Iterator[tuple[tuple[int, int], _Place]]:
        least, most = self._wanted.least, self._wanted.most
        if place.length == most:
            return
        length = place.length + 1 if most else min(place.length + 1, max(least, 1))
        codes = self._next_codes.get(place.begun, set())
        edges = {0, LAST_CODE + 1, *codes, *(code + 1 for code in codes)}
        for regex, state in zip(self._regexes, place.states, strict=True):
            edges.update(regex.moves(state)[0])
        self._budget.spend(len(edges) * len(self._regexes) // 4)
        own = place.states[: len(self._traps)]
        loops = any(state in t.in_a_loop for state, t in zip(own, self._traps, strict=True))
        rounds = min(place.rounds + 1, _PATIENCE) if loops and not most else 0
        for low, end in pairwise(sorted(edges)):
            states = tuple(map(Regex.after, self._regexes, place.states, repeat(low)))
            if all(states[: self._needed]):
                self._wide_states.spend(end > LAST_CODE)
                begun = f"{place.begun}{chr(low)}" if low in codes else None
                yield (
                    (low, end - 1),
                    _Place(states, begun, length, rounds * (states[: len(own)] == own)),
                )
