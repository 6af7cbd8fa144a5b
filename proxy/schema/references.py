"""Finds what a `$ref` points at, within the one schema. Nothing is ever fetched.

Real schemas mix the drafts' spellings and are often malformed somewhere, so `referencing` is given
a tolerant description of where identifiers and subschemas are, in place of one draft's.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from referencing import Anchor, Registry, Specification
from referencing.exceptions import Unresolvable

from proxy.jsonio import Json, as_object, objects_in

_NAMED_SCHEMAS = {
    "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas",
}  # fmt: skip
_DATA = {"enum", "const", "default", "example", "examples"}
# A pointer that leads through a number or a string, or a malformed address, raises a built-in.
_FAILURES = (Unresolvable, LookupError, TypeError, ValueError)


def _declared_id(schema: Any) -> str:
    given = as_object(schema).get("$id", as_object(schema).get("id"))
    return given if isinstance(given, str) else ""


def _address(schema: Any) -> str | None:
    return _declared_id(schema).partition("#")[0] or None


def _anchors(specification: Specification[Any], schema: Json) -> Iterator[Anchor[Any]]:
    fragment = _declared_id(schema).partition("#")[2]
    for name in (schema.get("$anchor"), schema.get("$dynamicAnchor"), fragment):
        if name and isinstance(name, str):
            yield Anchor(name, specification.create_resource(schema))  # type: ignore[call-arg]


def _subschemas(schema: Json) -> Iterator[Json]:
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS:
            yield from objects_in(list(as_object(value).values()))
        elif keyword not in _DATA:
            yield from [value] if isinstance(value, dict) else objects_in(value)


# mypy does not see the fields of the library's classes.
_ANY_DRAFT: Specification[Any] = Specification(  # type: ignore[call-arg]
    name="any draft",
    id_of=_address,
    subresources_of=_subschemas,
    anchors_in=_anchors,
    maybe_in_subresource=lambda segments, resolver, subresource: resolver,
)


class References:
    def __init__(self, root: Json) -> None:
        resource = _ANY_DRAFT.create_resource(root)
        registry: Registry[Any] = Registry().with_resource("", resource)
        # A nested `$schema` brings in that draft's own description, which a bad schema can break.
        with suppress(AttributeError, *_FAILURES):
            registry = registry.crawl()
        self._root = registry.resolver()
        self._scopes = {}
        waiting = [(root, self._root)]
        while waiting:
            schema, scope = waiting.pop()
            with suppress(ValueError):
                scope = scope.in_subresource(_ANY_DRAFT.create_resource(schema))
            if "$ref" in schema:
                self._scopes[id(schema)] = scope
            waiting += [(subschema, scope) for subschema in _subschemas(schema)]

    def target(self, schema: Json) -> Any:
        """The schema that this one's `$ref` names, or None.

        Generators often put an `id` on every subschema and still point from the top, so the top
        is tried when the proper place has nothing.
        """
        for scope in (self._scopes.get(id(schema), self._root), self._root):
            with suppress(AttributeError, *_FAILURES):
                return scope.lookup(schema["$ref"]).contents
        return None
