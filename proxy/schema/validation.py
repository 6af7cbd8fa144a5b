"""Whether a whole decoded value fits a schema.

The answer is no only when the value surely breaks the schema. A value is given the benefit of the
doubt where the reading is loose, and when it is too large or too deep to check in a few hundredths
of a second. `format` is not checked, as the standard makes it a hint.
"""

from typing import Any

from proxy.jsonio import Json
from proxy.schema.budget import Budget, TooComplex
from proxy.schema.document import ANYTHING, Document, Shapes
from proxy.schema.kinds import identity, kind_of_value
from proxy.schema.reading import Schema, read_schema
from proxy.schema.shape import Shape, exact, is_number

_STEPS = 20_000
_CHARACTERS_IN_A_STEP = 8


def fits(schema: Any, value: Any) -> bool:
    """`schema` is a Schema, or the JSON of one. Never raises."""
    reading = schema if isinstance(schema, Schema) else read_schema(schema)
    try:
        return Validator(reading.document, Budget(_STEPS)).fits(reading.shapes, value)
    except (TooComplex, RecursionError):
        return True


class Validator:
    def __init__(self, document: Document, budget: Budget) -> None:
        self._document = document
        self._budget = budget

    def fits(self, shapes: Shapes, value: Any) -> bool:
        return any(self.fits_shape(shape, value) for shape in shapes)

    def fits_shape(self, shape: Shape, value: Any) -> bool:
        self._budget.spend(1 + len(shape.parts) // 2)
        kind = kind_of_value(value)
        if shape is ANYTHING or kind not in shape.kinds:
            return shape is ANYTHING
        if shape.members is not None and self._identity(value) not in shape.members:
            return False
        if shape.excluded and self._identity(value) in shape.excluded:
            return False
        if kind == "string":
            return _counts(shape, "Length", len(value)) and self._fits_patterns(shape, value)
        if kind == "array":
            return _counts(shape, "Items", len(value)) and self._fits_items(shape, value)
        if kind == "object":
            return _counts(shape, "Properties", len(value)) and self._fits_keys(shape, value)
        return not is_number(value) or _fits_number(shape, value)

    def _identity(self, value: Any) -> Any:
        if isinstance(value, dict | list):
            self._budget.spend(len(repr(value)) // _CHARACTERS_IN_A_STEP)
        return identity(value)

    def _fits_patterns(self, shape: Shape, text: str) -> bool:
        patterns = shape.given("pattern", str)
        self._budget.spend(len(patterns) * (1 + len(text) // _CHARACTERS_IN_A_STEP))
        return all(self._document.matches(pattern, text) is not False for pattern in patterns)

    def _fits_items(self, shape: Shape, items: list[Any]) -> bool:
        document = self._document
        if not all(self.fits(document.of_item(shape, at), item) for at, item in enumerate(items)):
            return False
        if any(shape.given("uniqueItems", bool)):
            distinct = set(map(self._identity, items))
            if len(distinct) < len(items):
                return False
        if 0 in shape.given("minContains", int):
            return True
        wanted = (document.shapes([schema]) for schema in shape.given("contains", dict, bool))
        return all(any(self.fits(shapes, item) for item in items) for shapes in wanted)

    def _fits_keys(self, shape: Shape, value: Json) -> bool:
        document = self._document
        if not shape.required.keys() <= value.keys():
            return False
        names = document.shapes(shape.given("propertyNames", dict, bool))
        patterns = sum(len(part.pattern_properties) for part in shape.parts)
        for key, item in value.items():
            self._budget.spend(patterns * (1 + len(key) // _CHARACTERS_IN_A_STEP))
            if not (self.fits(names, key) and self.fits(document.of_property(shape, key), item)):
                return False
        return True


def _counts(shape: Shape, what: str, count: int) -> bool:
    least, most = shape.count(what)
    return least <= count and (most is None or count <= most)


def _fits_number(shape: Shape, number: float) -> bool:
    low, high = shape.minimum, shape.maximum
    if low and (number < low.value or (number == low.value and low.is_exclusive)):
        return False
    if high and (number > high.value or (number == high.value and high.is_exclusive)):
        return False
    return all(exact(number) % exact(divisor) == 0 for divisor in shape.divisors)
