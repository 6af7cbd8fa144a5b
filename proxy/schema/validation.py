"""Whether a whole decoded value fits a schema, and if not, where and why.

The answer is no only when the value surely breaks the schema. A value is given the benefit of the
doubt where the reading is loose, and when it is too large or too deep to check in a few hundredths
of a second.
"""

from collections.abc import Iterable
from typing import Any

from proxy.jsonio import Json, load_object
from proxy.schema.budget import Budget, TooComplex
from proxy.schema.document import ANYTHING, Document, Shapes
from proxy.schema.formats import FORMATS
from proxy.schema.kinds import identity, kind_of_value
from proxy.schema.misfit import Misfit
from proxy.schema.reading import Schema, read_schema
from proxy.schema.shape import Shape, exact, is_number

_STEPS = 20_000
_CHARACTERS_IN_A_STEP = 8


def fits(schema: Any, value: Any) -> bool:
    """`schema` is a Schema, or the JSON of one. `format` is taken as a hint. Never raises."""
    return _check(schema, value, checks_formats=False) is None


def misfit(schema: Any, arguments: Any) -> Misfit | None:
    """What is wrong with a call's arguments, `format` included. `.sentence` says it to a person."""
    return _check(schema, arguments, checks_formats=True)


def misfit_sentence(schema: Any, arguments: str) -> str | None:
    """The note for a call whose arguments are this JSON text, or None if they fit."""
    decoded = load_object(arguments)
    found = Misfit("type", ["object"]) if decoded is None else misfit(schema, decoded)
    return found.sentence if found else None


def _check(schema: Any, value: Any, checks_formats: bool) -> Misfit | None:
    reading = schema if isinstance(schema, Schema) else read_schema(schema)
    validator = Validator(reading.document, Budget(_STEPS), checks_formats)
    try:
        return validator.misfit(reading.shapes, value)
    except (TooComplex, RecursionError):
        return None


class Validator:
    def __init__(self, document: Document, budget: Budget, checks_formats: bool = False) -> None:
        self._document = document
        self._budget = budget
        self._checks_formats = checks_formats

    def fits_shape(self, shape: Shape, value: Any) -> bool:
        return self._of_shape(shape, value) is None

    def misfit(self, shapes: Shapes, value: Any) -> Misfit | None:
        """Among alternatives, the misfit is that of the one which the value comes nearest to."""
        found = []
        for shape in shapes:
            if (each := self._of_shape(shape, value)) is None:
                return None
            found.append(each)
        return Misfit.nearest(found)

    def _of_shape(self, shape: Shape, value: Any) -> Misfit | None:
        self._budget.spend(1 + len(shape.parts) // 2)
        if shape is ANYTHING:
            return None
        kind = kind_of_value(value)
        if shape.members is not None and (
            kind not in shape.kinds or self._identity(value) not in shape.members
        ):
            return Misfit("enum", shape.members.values())
        if kind not in shape.kinds:
            return Misfit("type", shape.kinds)
        if shape.excluded and self._identity(value) in shape.excluded:
            return Misfit("not")
        if kind == "string":
            return _of_count(shape, "Length", len(value)) or self._of_text(shape, value)
        if kind == "array":
            return _of_count(shape, "Items", len(value)) or self._of_items(shape, value)
        if kind == "object":
            return self._of_keys(shape, value) or _of_count(shape, "Properties", len(value))
        return _of_number(shape, value) if is_number(value) else None

    def _identity(self, value: Any) -> Any:
        if isinstance(value, dict | list):
            self._budget.spend(len(repr(value)) // _CHARACTERS_IN_A_STEP)
        return identity(value)

    def _of_text(self, shape: Shape, text: str) -> Misfit | None:
        checks = [("pattern", pattern, pattern) for pattern in shape.given("pattern", str)]
        if self._checks_formats:
            names = shape.given("format", str)
            checks += [("format", name, FORMATS[name]) for name in names if name in FORMATS]
        self._budget.spend(len(checks) * (1 + len(text) // _CHARACTERS_IN_A_STEP))
        for keyword, limit, pattern in checks:
            if self._document.matches(pattern, text) is False:
                return Misfit(keyword, limit)
        return None

    def _of_items(self, shape: Shape, items: list[Any]) -> Misfit | None:
        document = self._document
        for index, item in enumerate(items):
            if found := self.misfit(document.of_item(shape, index), item):
                return found.under(index)
        if any(shape.given("uniqueItems", bool)):
            distinct = set(map(self._identity, items))
            if len(distinct) < len(items):
                return Misfit("uniqueItems")
        if 0 in shape.given("minContains", int):
            return None
        for schema in shape.given("contains", dict, bool):
            if all(self.misfit(document.shapes([schema]), item) for item in items):
                return Misfit("contains", schema)
        return None

    def _of_keys(self, shape: Shape, value: Json) -> Misfit | None:
        document = self._document
        names = document.shapes(shape.given("propertyNames", dict, bool))
        patterns = sum(len(part.pattern_properties) for part in shape.parts)
        for key in _constants_first(shape, value):
            self._budget.spend(patterns * (1 + len(key) // _CHARACTERS_IN_A_STEP))
            if found := self.misfit(names, key):
                return found._replace(is_of_key=True).under(key)
            shapes = document.of_property(shape, key)
            if not shapes and key in shape.keys:
                return Misfit("not").under(key)
            if found := self.misfit(shapes, value[key]):
                return found.under(key)
        missing = next((key for key in shape.required if key not in value), None)
        return None if missing is None else Misfit("required").under(missing)


def _constants_first(shape: Shape, keys: Iterable[str]) -> list[str]:
    """A key with one allowed value shows whether this is the alternative that the value meant."""

    def is_constant(key: str) -> bool:
        schemas = (part.properties.get(key) for part in shape.parts)
        return any(isinstance(s, dict) and ("const" in s or "enum" in s) for s in schemas)

    return sorted(keys, key=is_constant, reverse=True)


def _of_count(shape: Shape, what: str, count: int) -> Misfit | None:
    least, most = shape.count(what)
    if count < least:
        return Misfit(f"min{what}", least)
    return Misfit(f"max{what}", most) if most is not None and count > most else None


def _of_number(shape: Shape, number: float) -> Misfit | None:
    low, high = shape.minimum, shape.maximum
    if low and (number < low.value or (number == low.value and low.is_exclusive)):
        return Misfit("exclusiveMinimum" if low.is_exclusive else "minimum", low.value)
    if high and (number > high.value or (number == high.value and high.is_exclusive)):
        return Misfit("exclusiveMaximum" if high.is_exclusive else "maximum", high.value)
    for divisor in shape.divisors:
        if exact(number) % exact(divisor):
            return Misfit("multipleOf", divisor)
    return None
