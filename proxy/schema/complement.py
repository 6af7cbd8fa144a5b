"""The opposite of a plain schema, for `not`, `if` and the "only one" of `oneOf`.

A value fails a schema by failing one of its keywords, so the opposite is a list of the ways to
fail. Those of `{"type": "object", "required": ["a"]}` are to be no object, and to be an object
without `a`. Where a way cannot be stated, any value of that kind counts as one. The opposite is
thus never too narrow.
"""

from collections.abc import Callable, Iterator

from proxy.jsonio import Json
from proxy.schema.kinds import ALL_KINDS, kinds_named
from proxy.schema.shape import COUNTED, Part, Shape

_WITH_NO_OPPOSITE = {
    "multipleOf": "number", "pattern": "string", "format": "string", "items": "array",
    "prefixItems": "array", "uniqueItems": "array", "contains": "array",
    "patternProperties": "object", "additionalProperties": "object", "propertyNames": "object",
    "unevaluatedProperties": "object",
}  # fmt: skip


def ways_to_fail(part: Part, held: Callable[[Json], Json]) -> list[Shape]:
    """`held` gives those of a schema's keywords that count."""
    ways = [Shape((Part(held(way), is_condition=True),)) for way in _opposites(part)]
    if part.members is not None:
        ways.append(Shape((), excluded=frozenset(part.members)))
    return ways


def _opposites(part: Part) -> Iterator[Json]:
    shape = Shape((part,))
    if others := ALL_KINDS - kinds_named(part.keywords.get("type")):
        yield {"type": sorted(others)}
    for keyword, kind in _WITH_NO_OPPOSITE.items():
        if keyword in part.keywords:
            yield {"type": kind}
    if bound := shape.minimum:
        yield {"type": "number", "maximum": bound.value, "exclusiveMaximum": not bound.is_exclusive}
    if bound := shape.maximum:
        yield {"type": "number", "minimum": bound.value, "exclusiveMinimum": not bound.is_exclusive}
    for what, kind in COUNTED.items():
        least, most = shape.count(what)
        if least:
            yield {"type": kind, f"max{what}": least - 1}
        if most is not None:
            yield {"type": kind, f"min{what}": most + 1}
    for key in part.required:
        yield {"type": "object", "properties": {key: False}}
    for key, schema in part.properties.items():
        yield {"type": "object", "required": [key], "properties": {key: {"not": schema}}}
