"""A JSON Schema, read so that one can walk down it beside a value.

    schema = read_schema(tool["parameters"])     any value will do; nonsense allows everything
    edit = schema.property("edits").item(0)      a Schema again, at any depth
    edit.property("line").kinds                  {"integer"}; see kinds.py for the seven kinds
    edit.property("mode").allows("string", '"x"')   by its type and enum, given JSON text
    edit.keys, edit.invites_other_keys           the declared keys, and whether others are welcome
    fits(schema, {"edits": []})                  in validation.py: a whole value, by every keyword

Reading is lazy, and every result is remembered in the Schema. So call `read_schema` once for each
tool of a request and keep the result; each later step or question is then a look-up. Nothing here
raises on a bad schema, and work is bounded: what is too complex is read as allowing more.

The walk is meant for typing what a model wrote. Where the schema has alternatives, it follows all
that describe the key or item. A key or item that none describes may be anything, even if the
schema forbids it; `fits` is the judge of that.
"""

import json
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from proxy.schema.budget import Budget
from proxy.schema.document import ANYTHING, Document, Shapes
from proxy.schema.kinds import identity
from proxy.schema.limits import WithoutLimits


def read_schema(schema: Any, within: Budget | None = None) -> "Schema":
    has_limits = not isinstance(schema, WithoutLimits)
    schema = schema if has_limits else schema.schema
    document = Document(schema, within, has_limits)
    return Schema(document, document.shapes([schema]))


class Schema:
    def __init__(self, document: Document, shapes: Shapes) -> None:
        self.document = document
        self.shapes = shapes  # a value fits if it fits any one of them
        self._below: dict[str | int, Schema] = {}

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds of value that are allowed. The type `number` gives two."""
        return frozenset().union(*(shape.kinds for shape in self.shapes))

    @cached_property
    def keys(self) -> dict[str, None]:
        """The declared keys, as an ordered set."""
        return {key: None for shape in self.shapes for key in shape.keys}

    @cached_property
    def invites_other_keys(self) -> bool:
        return any(shape.invites_other_keys for shape in self.shapes)

    def allows(self, kind: str, text: str | None = None) -> bool:
        """Whether the JSON `text` of this kind is allowed, or with no text, some such value."""
        if kind not in self.kinds or text is None or kind in self._unlisted_kinds:
            return kind in self.kinds
        try:
            return identity(json.loads(text)) in self._members
        except (ValueError, RecursionError):  # too long or too deep to be in an enum
            return False

    def property(self, key: str) -> "Schema":
        if key not in self._below:
            shapes = self._declaring.get(key) or self._with_other_keys
            self._below[key] = self._union(self.document.of_property(s, key) for s in shapes)
        return self._below[key]

    def item(self, index: int) -> "Schema":
        index = min(index, self._prefix_length)
        if index not in self._below:
            arrays = (shape for shape in self.shapes if "array" in shape.kinds)
            self._below[index] = self._union(self.document.of_item(s, index) for s in arrays)
        return self._below[index]

    def _union(self, choices: Iterable[Shapes]) -> "Schema":
        distinct = {id(shapes): shapes for shapes in choices if shapes != [ANYTHING]}
        union = dict.fromkeys(shape for shapes in distinct.values() for shape in shapes)
        return Schema(self.document, list(union) or [ANYTHING])

    @cached_property
    def _declaring(self) -> dict[str, Shapes]:
        declaring: dict[str, Shapes] = {}
        for shape in self.shapes:
            for key in shape.keys:
                declaring.setdefault(key, []).append(shape)
        return declaring

    @cached_property
    def _with_other_keys(self) -> Shapes:
        return [shape for shape in self.shapes if shape.invites_other_keys]

    @cached_property
    def _prefix_length(self) -> int:
        return max((shape.prefix_length for shape in self.shapes), default=0)

    @cached_property
    def _unlisted_kinds(self) -> frozenset[str]:
        return frozenset().union(*(shape.kinds for shape in self.shapes if shape.members is None))

    @cached_property
    def _members(self) -> set[Hashable]:
        return {member for shape in self.shapes for member in shape.members or ()}
