"""Rules for arrays: a schema for each of the first items, one for the rest, and a count."""

from collections.abc import Callable, Iterator

from proxy.schema.budget import Budget
from proxy.schema.document import Document, Shapes
from proxy.schema.gbnf import MOST_REPEATS, NOTHING, Grammar, repeated

_MOST_SIDE_BY_SIDE = 16


class Arrays:
    def __init__(
        self,
        grammar: Grammar,
        blank: str,
        comma_may_trail: bool,
        rule: Callable[[Document, Shapes], str],
        budget: Budget,
    ) -> None:
        """`rule` gives the rule for an item."""
        self._grammar = grammar
        self._blank = blank
        self._trailing = f'("," {blank})?' if comma_may_trail else ""
        self._rule = rule
        self._budget = budget

    def options(self, document: Document, shapes: Shapes) -> Iterator[str]:
        """Alternatives that hold containers are pooled, as they would multiply at each level."""
        if not shapes:
            return
        items = (item for column in self._columns(document, shapes) for item in column)
        is_flat = not any(item.kinds & {"array", "object"} for item in items)
        is_apart = is_flat and len(shapes) <= _MOST_SIDE_BY_SIDE
        for pool in [[shape] for shape in shapes] if is_apart else [shapes]:
            columns = self._columns(document, pool)
            lows, highs = zip(*(shape.count("Items") for shape in pool), strict=True)
            limits = [at for at, column in enumerate(columns) if not column]
            limits += [] if None in highs else [max(highs)]
            least, most = min(lows), min(limits, default=None)
            if most is None or least <= most:
                self._budget.spend(min(most or least, MOST_REPEATS) // 2)
                *first, rest = (self._rule(document, column) for column in columns)
                yield self.bracketed(first, rest, least, most)

    def bracketed(self, first: list[str], rest: str, least: int, most: int | None) -> str:
        blank, comma = self._blank, f'"," {self._blank}'
        first = (first or [rest])[:most]
        further = self._grammar.define(f"{comma} {rest} {blank}")
        tail = repeated(further, max(least - len(first), 0), most and most - len(first))
        for at in reversed(range(len(first))):
            item = (
                f"{comma if at else ''} {first[at]} {blank} {tail} {'' if at else self._trailing}"
            )
            tail = self._grammar.define(item if at < least else f"{item} | {NOTHING}")
        return f'"[" {blank} {tail} "]"'

    def _columns(self, document: Document, shapes: Shapes) -> list[Shapes]:
        """What any of the shapes allows at each index. The last entry is for all later ones."""
        columns = []
        for index in range(max(shape.prefix_length for shape in shapes) + 1):
            items = [item for shape in shapes for item in document.of_item(shape, index)]
            self._budget.spend(len(shapes) + len(items))
            columns.append(list(dict.fromkeys(items)))
        return columns
