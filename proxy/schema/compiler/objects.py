"""Rules for the members of an object: what stands between its brackets, or a call's tags.

All the alternatives of a schema are followed in one automaton, whose steps are whole members. Its
state says which alternatives are still possible, and how far each has come (see keys.py).
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from proxy.schema.budget import Budget, TooComplex
from proxy.schema.compiler.automaton import Automaton
from proxy.schema.compiler.branches import branches
from proxy.schema.compiler.keys import Keys, Progress, Role
from proxy.schema.compiler.strings import Strings, Text
from proxy.schema.compiler.syntax import Quoting, spellings
from proxy.schema.document import Document, Shapes
from proxy.schema.gbnf import NOTHING, Grammar
from proxy.schema.shape import Shape

_MOST_KEY_PATTERNS = 12
_LONGEST_CHAIN = 160

# The alternatives that are still possible, by number, each with its progress.
_State = tuple[tuple[int, Progress], ...]
# What a member does: the alternatives that it leaves possible, and its key's role in each.
_Effect = tuple[tuple[int, Role], ...]


@dataclass(frozen=True)
class Layout:
    """How members are written. `value` gives the GBNF for all that follows a key."""

    keys: tuple[Quoting, ...]
    value: Callable[[Document, Shapes], str]
    separator: str
    # What follows a value, for a format that repeats its key. None stands for any other key.
    ending: Callable[[str | None], str] | None = None
    separator_may_trail: bool = False

    def after_key(self, key: str | None, document: Document, shapes: Shapes) -> str:
        value = self.value(document, shapes)
        return f"{value} {self.ending(key)}" if self.ending else value


class _OtherKey(NamedTuple):
    """The keys that no alternative names, and that match just these patterns."""

    rule: str
    matches: dict[str, bool]


class Members:
    def __init__(
        self,
        grammar: Grammar,
        strings: Strings,
        layout: Layout,
        document: Document,
        alternatives: list[Keys],
        budget: Budget,
    ) -> None:
        self._grammar = grammar
        self._strings = strings
        self._layout = layout
        self._document = document
        self._alternatives = alternatives
        self._budget = budget
        self._members: dict[tuple[int, ...], dict[_Effect, str]] = {}

    def rule(self) -> str | None:
        """None if no object fits. Raises TooComplex."""
        grammar = self._grammar
        start = tuple((number, Progress()) for number in range(len(self._alternatives)))
        automaton = Automaton(start, self._moves, self._budget)
        ends = automaton.ends(self._may_end)
        if not ends:
            return None
        live = automaton.leading_to(ends)
        sequels = {number: grammar.name() for number in live}
        for number, edges in reversed(live.items()):
            options = [f"{rule} {sequels[to]}" for to, rules in edges.items() for rule in rules]
            more = [self._any_of(options)] if options else []
            end = [NOTHING] if number in ends else []
            optional = "?" * (number in ends and self._layout.separator_may_trail)
            later = [f"{self._layout.separator} {rule}{optional}" for rule in more]
            grammar.define(" | ".join(later + end), sequels[number])
        return grammar.define(" | ".join(more + end))  # the start came last

    def _any_of(self, options: list[str]) -> str:
        if not 8 < len(options) < _LONGEST_CHAIN:
            return self._grammar.define(" | ".join(options))
        # With keys in order, a state's options are the last of an earlier state's. As a chain they
        # share their rules.
        rule = options[-1]
        for option in reversed(options[:-1]):
            rule = self._grammar.define(f"{option} | {rule}")
        return rule

    def _may_end(self, state: _State) -> bool:
        return any(self._alternatives[number].may_end(progress) for number, progress in state)

    def _moves(self, state: _State) -> Iterator[tuple[str, _State]]:
        progress = dict(state)
        numbers = tuple(progress)
        if numbers not in self._members:
            self._members[numbers] = self._find_members(numbers)
        members = self._members[numbers]
        self._budget.spend(sum(map(len, members)) // 4)
        for effect, rule in members.items():
            moved = ((n, self._alternatives[n].after(progress[n], role)) for n, role in effect)
            if target := tuple((number, after) for number, after in moved if after):
                yield rule, target

    def _find_members(self, numbers: tuple[int, ...]) -> dict[_Effect, str]:
        """A rule for the members that have each effect, while these alternatives are possible."""
        alternatives = {number: self._alternatives[number] for number in numbers}
        names = {name: None for keys in alternatives.values() for name in keys.names}
        self._budget.spend(len(names) * len(numbers) + sum(map(len, names)) // 8)
        named: dict[_Effect, list[tuple[str, str]]] = {}
        for name in names:
            values = {
                n: self._document.of_property(keys.shape, name)
                for n, keys in alternatives.items()
                if keys.role(name)
            }
            for effect, value in self._effects(name, values):
                spelt = spellings(self._layout.keys, name)
                named.setdefault(effect, []).extend((key, value) for key in spelt)
        options = {effect: [self._grammar.choice(pairs)] for effect, pairs in named.items()}
        shapes = {n: keys.shape for n, keys in alternatives.items() if self._takes_others(keys)}
        for other in self._other_keys(list(shapes.values()), frozenset(names)) if shapes else ():
            values = {n: self._other_value(shape, other) for n, shape in shapes.items()}
            for effect, value in self._effects(None, values):
                options.setdefault(effect, []).append(self._grammar.define(f"{other.rule} {value}"))
        return {
            effect: rules[0] if len(rules) == 1 else self._grammar.define(" | ".join(rules))
            for effect, rules in options.items()
        }

    def _effects(self, key: str | None, values: dict[int, Shapes]) -> Iterator[tuple[_Effect, str]]:
        values = {number: shapes for number, shapes in values.items() if shapes}
        if values:
            for numbers, shapes in branches(self._document, values, self._budget).items():
                effect = tuple((n, self._alternatives[n].role(key) or Role()) for n in numbers)
                yield effect, self._layout.after_key(key, self._document, shapes)

    def _takes_others(self, keys: Keys) -> bool:
        return keys.is_open and not any(
            part.keywords.get("additionalProperties") is False and not part.pattern_properties
            for part in keys.shape.parts
        )

    def _other_value(self, shape: Shape, other: _OtherKey) -> Shapes:
        return self._document.shapes(
            self._document.property_schemas(shape, None, other.matches.get)
        )

    def _other_keys(self, shapes: list[Shape], names: frozenset[str]) -> list[_OtherKey]:
        given = {
            p: None for shape in shapes for part in shape.parts for p in part.pattern_properties
        }
        patterns = [p for p in list(given)[:_MOST_KEY_PATTERNS] if self._strings.regex(p).is_exact]
        wanted = self._key_text(shapes)
        try:
            if any(False in shape.given("additionalProperties", bool) for shape in shapes):
                # Here a key could not end before it matched, so such a pattern would trap it.
                patterns = [p for p in patterns if not self._strings.traps(p).in_free_text]
            return self._sorted_keys(replace(wanted, excluded=names), patterns)
        except TooComplex:
            # Such a key may be a declared one too, whose value is then held to nothing.
            return self._sorted_keys(Text(), [])

    def _sorted_keys(self, wanted: Text, patterns: list[str]) -> list[_OtherKey]:
        return [
            _OtherKey(rule, {pattern: pattern in matched for pattern in patterns})
            for quoting in self._layout.keys
            for matched, rule in self._strings.by_patterns(wanted, quoting, patterns).items()
        ]

    def _key_text(self, shapes: list[Shape]) -> Text:
        """What `propertyNames` asks, where that is one thing."""
        names = self._document.shapes(shapes[0].given("propertyNames", dict))
        if len(shapes) > 1 or len(names) != 1:
            return Text()
        if names[0].members is None:
            return Text.of(names[0])
        listed = (re.escape(name) for name in names[0].members if isinstance(name, str))
        return Text((f"^({'|'.join(listed)})$",))
