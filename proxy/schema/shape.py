"""One way to satisfy a schema, with no choice left in it at its own level.

A shape is made of parts: plain schemas that must all hold, whose `$ref`, `allOf`, `anyOf` and the
like have been followed already. It merges their keywords on demand, in any draft's spelling, and
ignores a keyword whose value has the wrong type.
"""

import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from proxy.jsonio import Json, as_object
from proxy.schema.kinds import ALL_KINDS, identity, kind_of_value, kinds_named

# The keywords that a shape reads.
KEYWORDS = frozenset({
    "type", "enum", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
    "multipleOf", "minLength", "maxLength", "pattern", "format", "items", "prefixItems",
    "additionalItems", "minItems", "maxItems", "uniqueItems", "contains", "properties",
    "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames",
    "required", "minProperties", "maxProperties",
})  # fmt: skip
COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}


class Bound(NamedTuple):
    value: float
    is_exclusive: bool


class Part:
    """A plain schema. A `condition` only tests a value, as `if` and `not` do."""

    def __init__(self, keywords: Json, is_condition: bool = False) -> None:
        self.keywords = keywords
        self.is_condition = is_condition
        self.properties = as_object(keywords.get("properties"))
        self.pattern_properties = as_object(keywords.get("patternProperties"))
        self.kinds = kinds_named(keywords["type"]) if "type" in keywords else ALL_KINDS
        self.members = _members(keywords)
        if self.members is not None:
            self.kinds &= set(map(kind_of_value, self.members.values()))
        self.has_limits = any(word.startswith(("min", "max", "exclusive")) for word in keywords)
        # How much there is to merge, for whoever pays for that.
        self.size = 1 + len(self.properties) + len(self.members or ()) + len(self.required)

    @cached_property
    def required(self) -> list[str]:
        listed = self.keywords.get("required")
        return [key for key in listed if isinstance(key, str)] if isinstance(listed, list) else []

    @cached_property
    def items(self) -> tuple[list[Any], Any]:
        """The schemas of the first items, and the schema of the rest."""
        items, prefix = self.keywords.get("items"), self.keywords.get("prefixItems")
        if isinstance(items, list):
            return items, self.keywords.get("additionalItems")
        return (prefix if isinstance(prefix, list) else []), items


class Shape:
    def __init__(self, parts: tuple[Part, ...], excluded: frozenset[Hashable] = frozenset()):
        self.parts = parts
        self.excluded = excluded  # the identities of values that a `not` rules out
        self.kinds = ALL_KINDS.intersection(*(part.kinds for part in parts))
        self.members = self._common_members()
        if self.members is not None and (len(parts) > 1 or excluded):
            self.kinds &= set(map(kind_of_value, self.members.values()))
        if sum(part.has_limits for part in parts) > 1:
            self.kinds -= set(self._kinds_with_no_room())

    def given(self, keyword: str, *classes: type) -> list[Any]:
        """Each part's value for the keyword, where it is of one of these classes."""
        values = (part.keywords.get(keyword) for part in self.parts)
        return [value for value in values if type(value) in classes]

    def count(self, what: str) -> tuple[int, int | None]:
        """The least and the most `Length`, `Items` or `Properties`."""
        least = max([0, *self._numbers(f"min{what}")])
        most = min((limit for limit in self._numbers(f"max{what}") if limit >= 0), default=None)
        return int(least), None if most is None else int(most)

    @cached_property
    def minimum(self) -> Bound | None:
        return max(self._bounds("minimum", "exclusiveMinimum"), default=None)

    @cached_property
    def maximum(self) -> Bound | None:
        bounds = self._bounds("maximum", "exclusiveMaximum")
        return min(bounds, key=lambda bound: (bound.value, not bound.is_exclusive), default=None)

    @cached_property
    def divisors(self) -> list[float]:
        return [divisor for divisor in self._numbers("multipleOf") if divisor > 0]

    @cached_property
    def required(self) -> dict[str, None]:
        return dict.fromkeys(key for part in self.parts for key in part.required)

    @cached_property
    def keys(self) -> dict[str, None]:
        """The keys that have a schema of their own, in the order in which they are declared."""
        parts = sorted(self.parts, key=lambda part: part.is_condition)
        return dict.fromkeys(key for part in parts for key in part.properties)

    @cached_property
    def invites_other_keys(self) -> bool:
        """By saying so. Silence only tolerates them."""
        said = self.given("additionalProperties", dict, bool)
        said += self.given("unevaluatedProperties", dict, bool)
        has_patterns = any(part.pattern_properties for part in self.parts)
        return has_patterns or (bool(said) and False not in said)

    @cached_property
    def prefix_length(self) -> int:
        return max((len(part.items[0]) for part in self.parts), default=0)

    def _common_members(self) -> dict[Hashable, Any] | None:
        lists = [part.members for part in self.parts if part.members is not None]
        if not lists or (len(lists) == 1 and not self.excluded):
            return lists[0] if lists else None
        common = set(lists[0]).intersection(*lists[1:]) - self.excluded
        return {key: member for key, member in lists[0].items() if key in common}

    def _kinds_with_no_room(self) -> Iterator[str]:
        low, high = self.minimum, self.maximum
        if (
            low
            and high
            and (low.value, low.is_exclusive or high.is_exclusive) > (high.value, False)
        ):
            yield from ("integer", "number")
        for what, kind in COUNTED.items():
            least, most = self.count(what)
            if most is not None and least > most:
                yield kind

    def _numbers(self, keyword: str) -> list[float]:
        return list(filter(is_number, self.given(keyword, int, float)))

    def _bounds(self, inclusive: str, exclusive: str) -> Iterator[Bound]:
        for part in self.parts:
            limit, strict = part.keywords.get(inclusive), part.keywords.get(exclusive)
            if is_number(limit):
                yield Bound(part.keywords[inclusive], strict is True)  # draft 4 has a flag
            if is_number(strict):
                yield Bound(part.keywords[exclusive], True)


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def exact(number: float) -> Fraction:
    """The number as it was written, so that 0.3 is a multiple of 0.1."""
    return Fraction(repr(number) if isinstance(number, float) else number)


def _members(keywords: Json) -> dict[Hashable, Any] | None:
    listed = keywords.get("enum")
    try:
        members = {identity(item): item for item in listed} if isinstance(listed, list) else None
        if "const" not in keywords:
            return members
        key = identity(keywords["const"])
    except RecursionError:
        return None
    return {key: keywords["const"]} if members is None or key in members else {}
