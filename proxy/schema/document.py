"""Turns each subschema of one document into a list of shapes, any of which satisfies it.

`{"required": ["a"], "anyOf": [X, Y]}` becomes two shapes: X with `a`, and Y with `a`. Multiplying
out can take exponential work, so it is counted. A choice that is too dear is left out, which makes
the result looser and never narrower.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from proxy.jsonio import Json, as_object
from proxy.schema.budget import Budget, TooComplex
from proxy.schema.complement import ways_to_fail
from proxy.schema.limits import without_limits
from proxy.schema.regex import Regex
from proxy.schema.shape import KEYWORDS, Part, Shape

Shapes = list[Shape]

MAX_DEPTH = 64  # of `$ref`, `allOf` and the like, at one place in a value
_MOST_COMBINATIONS = 64
_MOST_EXCLUSIVE = 6  # a longer `oneOf` is read as `anyOf`
_MERGING_STEPS = 80_000
_STEPS_FOR_A_SHAPE = 8
_PATTERN_STEPS = 60_000
_DRAFTS_WHERE_REF_STANDS_ALONE = ("draft-03", "draft-04", "draft-06", "draft-07")
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_APPLICATORS = frozenset(["$ref", "allOf", "anyOf", "oneOf", "not", "if", *_DEPENDENCIES])

ANYTHING = Shape(())
_NULL = Shape((Part({"type": "null"}),))


class Document:
    def __init__(self, root: Any, within: Budget | None = None, has_limits: bool = True) -> None:
        self._has_limits = has_limits
        self._root = as_object(root)
        draft = str(self._root.get("$schema"))
        self._ref_stands_alone = any(name in draft for name in _DRAFTS_WHERE_REF_STANDS_ALONE)
        self._budget = Budget(_MERGING_STEPS, within)
        self._pattern_budget = Budget(_PATTERN_STEPS, within)
        # Each schema is kept beside its result, so that its id stays its own.
        self._read: dict[tuple[int, bool], tuple[Any, Shapes]] = {}
        self._merged: dict[Hashable, Shape] = {}
        self._combined: dict[tuple[int, ...], Shapes] = {}
        self._regexes: dict[str, Regex] = {}
        self._depth = 0

    def shapes(self, schemas: Sequence[Any]) -> Shapes:
        """The ways to satisfy all of these subschemas. The same ones give the same list."""
        key = tuple(map(id, schemas))
        if key not in self._combined:
            self._combined[key] = self._all_of([self._shapes(schema) for schema in schemas])
        return self._combined[key]

    def of_property(self, shape: Shape, key: str) -> Shapes:
        return self.shapes(self.property_schemas(shape, key, lambda p: self.matches(p, key)))

    def property_schemas(
        self, shape: Shape, key: str | None, matches: Callable[[str], bool | None]
    ) -> list[Any]:
        """What holds for a key's value. `matches` tries a pattern on the key, or cannot tell."""
        schemas = []
        for part in shape.parts:
            matched = {pattern: matches(pattern) for pattern in part.pattern_properties}
            schemas += [part.pattern_properties[pattern] for pattern in matched if matched[pattern]]
            if key in part.properties:
                schemas.append(part.properties[key])
            elif all(match is False for match in matched.values()):
                schemas.append(part.keywords.get("additionalProperties"))
        return [schema for schema in schemas if schema is not None]

    def of_item(self, shape: Shape, index: int) -> Shapes:
        items = (part.items for part in shape.parts)
        schemas = [first[index] if index < len(first) else rest for first, rest in items]
        return self.shapes([schema for schema in schemas if schema is not None])

    def narrowed(self, shape: Shape, kinds: frozenset[str], excluded: frozenset[Hashable]) -> Shape:
        """The shape for these kinds alone, less some values. Asking again gives the same one."""
        if shape.kinds <= kinds and not excluded:
            return shape
        if (shape, kinds, excluded) not in self._merged:
            parts = (*shape.parts, Part({"type": sorted(kinds)}))
            self._merged[shape, kinds, excluded] = Shape(parts, shape.excluded | excluded)
        return self._merged[shape, kinds, excluded]

    def regex(self, pattern: str) -> Regex:
        if pattern not in self._regexes:
            self._regexes[pattern] = Regex(pattern, self._pattern_budget)
        return self._regexes[pattern]

    def matches(self, pattern: str, text: str) -> bool | None:
        """None if that cannot be told."""
        regex = self.regex(pattern)
        try:
            found = regex.search(text)
        except TooComplex:
            return None
        return None if found and not regex.is_exact else found

    @cached_property
    def _target(self) -> Callable[[Json], Any]:
        # The library costs start-up time and memory, and most schemas have no `$ref`.
        from proxy.schema.references import References

        return References(self._root).target

    def _shapes(self, schema: Any, negated: bool = False) -> Shapes:
        if isinstance(schema, bool):
            return [ANYTHING] if schema != negated else []
        key = id(schema), negated
        if key not in self._read:
            if not isinstance(schema, dict) or self._depth >= MAX_DEPTH:
                return [ANYTHING]
            self._read[key] = schema, [ANYTHING]  # what a cycle finds
            self._depth += 1
            try:
                self._read[key] = schema, (self._failing if negated else self._fitting)(schema)
            finally:
                self._depth -= 1
        return self._read[key][1]

    def _fitting(self, schema: Json) -> Shapes:
        factors = []
        if isinstance(schema.get("$ref"), str):
            factors.append(self._shapes(self._target(schema)))
        if not (factors and self._ref_stands_alone):
            factors += [self._shapes(part) for part in _listed(schema, "allOf")]
            if not KEYWORDS.isdisjoint(keywords := self._held(schema)):
                # Keys are declared in the order of the text, which may put `allOf` first.
                place = len(factors) if _extends_first(schema) else 0
                factors.insert(place, [Shape((Part(keywords),))])
            factors += self._choices(schema)
        shapes = self._all_of(factors)
        return [*shapes, _NULL] if schema.get("nullable") is True else shapes

    def _held(self, keywords: Json) -> Json:
        return keywords if self._has_limits else without_limits(keywords)

    def _choices(self, schema: Json) -> Iterator[Shapes]:
        for keyword in ("anyOf", "oneOf"):
            branches = [part for part in _listed(schema, keyword) if not self._is(part, schema)]
            if keyword == "oneOf" and 1 < len(branches) <= _MOST_EXCLUSIVE:
                yield self._any_of(self._only(branches, at) for at in range(len(branches)))
            elif branches:
                yield self._any_of(map(self._shapes, branches))
        if "not" in schema:
            yield self._shapes(schema["not"], negated=True)
        if "if" in schema and ("then" in schema or "else" in schema):
            yield self._conditional(schema["if"], schema.get("then"), schema.get("else"))
        for keyword in _DEPENDENCIES:
            for key, needs in as_object(schema.get(keyword)).items():
                present = {"type": "object", "required": [key]}
                sequel = {"required": needs} if isinstance(needs, list) else needs
                yield self._conditional(present, sequel, None)

    def _is(self, branch: Any, schema: Json) -> bool:
        """A choice that lists itself gains no way to fit by that."""
        return "$ref" in as_object(branch) and self._target(branch) is schema

    def _only(self, branches: list[Any], chosen: int) -> Shapes:
        """The chosen branch, less the others where they can overlap with it."""
        shapes = self._shapes(branches[chosen])
        for other in branches[:chosen] + branches[chosen + 1 :]:
            if self._may_overlap(shapes, self._shapes(other)):
                failing = self._shapes(other, negated=True)
                if len(shapes) * len(failing) <= _MOST_COMBINATIONS // len(branches):
                    shapes = self._all_of([shapes, failing])
        return shapes

    def _may_overlap(self, first: Shapes, second: Shapes) -> bool:
        if len(first) * len(second) > _MOST_COMBINATIONS:
            return False  # too dear to tell apart, so nothing is taken away
        for both in self._all_of([first, second]):
            keys = both.required if both.kinds == {"object"} else ()
            if all(self._plain_property(both, key) for key in keys):
                return True
        return False

    def _plain_property(self, shape: Shape, key: str) -> Shapes:
        """By its plain schemas only: the others may lead back to one that is being read."""
        schemas = [part.properties[key] for part in shape.parts if key in part.properties]
        return self.shapes([s for s in schemas if _APPLICATORS.isdisjoint(as_object(s))])

    def _conditional(self, test: Any, then: Any, otherwise: Any) -> Shapes:
        met = self._all_of([self._shapes(test), self._shapes(then)])
        unmet = self._all_of([self._shapes(test, negated=True), self._shapes(otherwise)])
        if not self._afford(sum(part.size for shape in met + unmet for part in shape.parts)):
            return [ANYTHING]
        return [_as_condition(shape) for shape in met + unmet]

    def _failing(self, schema: Json) -> Shapes:
        if not schema.keys().isdisjoint(["oneOf", "if", *_DEPENDENCIES]):
            return [ANYTHING]
        ways = [ways_to_fail(Part(schema), self._held)]
        if isinstance(schema.get("$ref"), str):
            ways.append(self._shapes(self._target(schema), negated=True))
        ways += [self._shapes(part, negated=True) for part in _listed(schema, "allOf")]
        if branches := _listed(schema, "anyOf"):
            ways.append(self._all_of([self._shapes(part, negated=True) for part in branches]))
        if "not" in schema:
            ways.append(self._conditional(True, schema["not"], None))
        return self._any_of(ways)

    def _any_of(self, choices: Iterable[Shapes]) -> Shapes:
        union: dict[Shape, None] = {}
        for shapes in choices:
            if len(shapes) > 1 and not self._afford(len(shapes)):
                return [ANYTHING]
            union.update(dict.fromkeys(shapes))
        return list(union)

    def _all_of(self, factors: list[Shapes]) -> Shapes:
        factors = [shapes for shapes in factors if shapes != [ANYTHING]] or [[ANYTHING]]
        if len(factors) == 1 or not all(factors):
            return min(factors, key=len)
        # Those with no choice are merged in one go, as there may be thousands.
        certain = [shapes[0] for shapes in factors if len(shapes) == 1]
        product = factors[0]
        try:
            product = self._merge(certain)
            for shapes in factors:
                is_few = len(product) == 1 or len(product) * len(shapes) <= _MOST_COMBINATIONS
                if len(shapes) > 1 and is_few:
                    pairs = ([first, second] for first in product for second in shapes)
                    product = self._any_of(map(self._merge, pairs))
        except TooComplex:
            pass
        return product

    def _merge(self, shapes: Shapes) -> Shapes:
        """The one shape that is all of these, or none if they contradict each other."""
        self._budget.spend(sum(len(shape.parts) + len(shape.excluded) for shape in shapes))
        parts = tuple(dict.fromkeys(part for shape in shapes for part in shape.parts))
        excluded = frozenset().union(*(shape.excluded for shape in shapes))
        if (parts, excluded) not in self._merged:
            self._budget.spend(_STEPS_FOR_A_SHAPE + sum(part.size for part in parts) // 2)
            self._merged[parts, excluded] = Shape(parts, excluded)
        merged = self._merged[parts, excluded]
        return [merged] if merged.kinds else []

    def _afford(self, steps: int) -> bool:
        try:
            self._budget.spend(steps)
        except TooComplex:
            return False
        return True


def _listed(schema: Json, keyword: str) -> list[Any]:
    listed = schema.get(keyword)
    return listed if isinstance(listed, list) else []


def _extends_first(schema: Json) -> bool:
    order = [keyword for keyword in schema if keyword in ("$ref", "allOf", "properties")]
    return order[:1] != ["properties"]


def _as_condition(shape: Shape) -> Shape:
    return Shape(tuple(Part(part.keywords, True) for part in shape.parts), shape.excluded)
