"""Rules for the values that hold no others: enum members, words, strings and numbers."""

from collections.abc import Iterator
from typing import Any, TypeVar

from proxy.schema.budget import Budget
from proxy.schema.compiler.numbers import Span, number_rule
from proxy.schema.compiler.strings import Strings, Text
from proxy.schema.compiler.syntax import Syntax
from proxy.schema.document import Shapes
from proxy.schema.gbnf import Grammar
from proxy.schema.kinds import identity, kind_of_value

_MOST_SIDE_BY_SIDE = 16

Wanted = TypeVar("Wanted", Text, Span)


class Scalars:
    def __init__(self, grammar: Grammar, syntax: Syntax, strings: Strings, budget: Budget) -> None:
        self._grammar = grammar
        self._syntax = syntax
        self._strings = strings
        self._budget = budget
        self._numbers: dict[Span, str] = {}

    def options(self, kinds: frozenset[str], shapes: Shapes, listed: list[Any]) -> Iterator[str]:
        """The `listed` values, and those of these kinds that fit a shape; with no shapes, all."""
        words = [
            word
            for word in (True, False, None)
            if kind_of_value(word) in kinds
            and not (shapes and all(identity(word) in shape.excluded for shape in shapes))
        ]
        if spelt := [text for value in listed + words for text in self._syntax.spellings(value)]:
            yield self._grammar.choice((text, "") for text in spelt)
        if "string" in kinds:
            texts = [Text.of(shape) for shape in shapes if "string" in shape.kinds]
            for wanted in _few(texts, Text()):
                yield from (self._strings.rule(wanted, quotes) for quotes in self._syntax.strings)
        if numeric := kinds & {"integer", "number"}:
            spans = [Span.of(shape) for shape in shapes if shape.kinds & numeric]
            for span in _few(spans, Span(is_whole="number" not in kinds)):
                if span not in self._numbers:
                    self._numbers[span] = number_rule(self._grammar, span, self._budget)
                yield self._numbers[span]


def _few(options: list[Wanted], loosest: Wanted) -> list[Wanted]:
    distinct = list(dict.fromkeys(options))
    is_few = 0 < len(distinct) <= _MOST_SIDE_BY_SIDE
    return distinct if is_few and loosest not in distinct else [loosest]
