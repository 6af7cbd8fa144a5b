"""Sorts a key's values by which of an object's alternatives they leave standing.

Take `anyOf: [Cat, Dog]`, where `kind` is "cat" in one and "dog" in the other, and both have a
`name`. After `name`, both are still possible; after `kind`, only one. The branches that come out do
not overlap, so an engine never follows two of them into a nested value, where their number would
multiply at each level. The price is that values which differ only in their details, such as two
patterns, are pooled, and tell the alternatives apart no further.
"""

from collections.abc import Hashable

from proxy.schema.budget import Budget
from proxy.schema.document import Document, Shapes
from proxy.schema.kinds import KINDS, identity, kind_of_value
from proxy.schema.shape import Part, Shape
from proxy.schema.validation import Validator

Branches = dict[tuple[int, ...], Shapes]

_NUMBERS = {"integer", "number"}


def branches(document: Document, values: dict[int, Shapes], budget: Budget) -> Branches:
    """`values` has what each alternative, by its number, allows for the key."""
    first = next(iter(values.values()))
    if all(shapes == first for shapes in values.values()):
        return {tuple(values): first}
    budget.spend(sum(part.size for v in values.values() for shape in v for part in shape.parts))
    listed = _listed_scalars(values)
    found: Branches = {}
    for numbers, members in _by_takers(document, values, listed, budget).items():
        found[numbers] = [Shape((Part({"enum": members}),))]
    for kinds in [_NUMBERS, *({kind} for kind in KINDS if kind not in _NUMBERS)]:
        pooled = {n: [s for s in shapes if _has_more(s, kinds)] for n, shapes in values.items()}
        if numbers := tuple(number for number in pooled if pooled[number]):
            shapes = dict.fromkeys(shape for number in numbers for shape in pooled[number])
            excluded = frozenset(key for key in listed if kind_of_value(listed[key]) in kinds)
            found.setdefault(numbers, []).extend(
                document.narrowed(shape, frozenset(kinds), excluded) for shape in shapes
            )
    return found


def _listed_scalars(values: dict[int, Shapes]) -> dict[Hashable, object]:
    shapes = [shape for shapes in values.values() for shape in shapes]
    members = [member for shape in shapes for member in (shape.members or {}).values()]
    scalars = [member for member in members if not isinstance(member, dict | list)]
    return {identity(value): value for value in [*scalars, True, False, None]}


def _by_takers(
    document: Document, values: dict[int, Shapes], listed: dict[Hashable, object], budget: Budget
) -> dict[tuple[int, ...], list[object]]:
    validator = Validator(document, budget)
    takers: dict[Hashable, dict[int, None]] = {key: {} for key in listed}
    for number, shapes in values.items():
        for shape in shapes:
            for key in listed if shape.members is None else shape.members:
                if key in listed and validator.fits_shape(shape, listed[key]):
                    takers[key][number] = None
    found: dict[tuple[int, ...], list[object]] = {}
    for key, numbers in takers.items():
        if numbers:
            found.setdefault(tuple(numbers), []).append(listed[key])
    return found


def _has_more(shape: Shape, kinds: set[str]) -> bool:
    """Whether it allows values of these kinds besides the listed scalars."""
    if shape.members is not None:
        return bool(shape.kinds & kinds & {"object", "array"})
    return bool(shape.kinds & kinds - {"boolean", "null"})
