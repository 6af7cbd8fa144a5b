"""What a tool's JSON Schema says about the type of one argument."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from proxy.jsonio import Json, as_object, objects_in

MAX_DEPTH = 32
KINDS = ("string", "integer", "number", "boolean", "null", "object", "array")

# Tools in the wild name types as their own language does.
_SYNONYMS = {
    "str": "string", "text": "string", "int": "integer", "float": "number", "double": "number",
    "bool": "boolean", "dict": "object", "list": "array",
}  # fmt: skip
_KIND_BY_FIRST = {
    '"': "string", "t": "boolean", "f": "boolean", "n": "null", "{": "object", "[": "array",
}  # fmt: skip


def kind_of(text: str) -> str:
    """The type of a value that is written as valid JSON."""
    if text[0] in _KIND_BY_FIRST:
        return _KIND_BY_FIRST[text[0]]
    return "integer" if text.lstrip("-").isdigit() or float(text).is_integer() else "number"


class ToolSchema:
    def __init__(self, parameters: Any) -> None:
        self._root = as_object(parameters)
        self.properties: dict[str, list[Any]] = {}
        self._other_properties: list[Any] = []
        self.invites_other_keys = False  # by saying so; silence only tolerates them
        for part in self._parts(self._root, 0, set()):
            others = part.get("additionalProperties")
            self.invites_other_keys |= others == {} or bool(others or part.get("patternProperties"))
            for key, schema in as_object(part.get("properties")).items():
                self.properties.setdefault(key, []).append(schema)
            if isinstance(others, dict):
                self._other_properties.append(others)

    def kinds(self, key: str) -> set[str]:
        return {kind for kind in KINDS if self.allows(key, kind)}

    def allows(self, key: str, kind: str, text: str | None = None) -> bool:
        """Whether `key` may hold the JSON `text`, or with no text, some value of that kind."""
        schemas = self.properties.get(key) or self._other_properties or [{}]
        return any(self._fits(schema, kind, text, 0, {}) for schema in schemas)

    def _fits(
        self, schema: Any, kind: str, text: str | None, depth: int, known: dict[int, bool]
    ) -> bool:
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return True
        if id(schema) in known:
            return known[id(schema)]
        known[id(schema)] = False  # a cycle adds no way to fit

        def fits(part: Any) -> bool:
            return self._fits(part, kind, text, depth + 1, known)

        unions = [objects_in(schema.get(word)) for word in ("anyOf", "oneOf")]
        known[id(schema)] = (kind == "null" and schema.get("nullable") is True) or (
            _fits_type(schema, kind)
            and _fits_enum(schema, kind, text)
            and fits(self._target(schema))
            and all(map(fits, objects_in(schema.get("allOf"))))
            and all(any(map(fits, union)) for union in unions if union)
        )
        return known[id(schema)]

    def _parts(self, schema: Any, depth: int, seen: set[int]) -> Iterator[Json]:
        """The schema, and each that it includes."""
        if isinstance(schema, dict) and depth <= MAX_DEPTH and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            yield from self._parts(self._target(schema), depth + 1, seen)
            for word in ("allOf", "anyOf", "oneOf"):
                for part in objects_in(schema.get(word)):
                    yield from self._parts(part, depth + 1, seen)

    def _target(self, schema: Json) -> Any:
        pointer = schema.get("$ref")
        if not isinstance(pointer, str) or not pointer.startswith("#"):
            return None
        node: Any = self._root
        for step in unquote(pointer).split("/")[1:]:
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            node = as_object(node).get(step.replace("~1", "/").replace("~0", "~"))
        return node


def _fits_type(schema: Json, kind: str) -> bool:
    given = schema.get("type")
    words = [str(word).lower() for word in (given if isinstance(given, list) else [given])]
    named = {_SYNONYMS.get(word, word) for word in words}.intersection(KINDS)
    return not named or kind in named or (kind == "integer" and "number" in named)


def _fits_enum(schema: Json, kind: str, text: str | None) -> bool:
    members = [schema["const"]] if "const" in schema else schema.get("enum")
    if not isinstance(members, list):
        return True
    members = [member for member in members if _kind_of_member(member) == kind]
    if text is None or not members:
        return bool(members)
    return json.loads(text, parse_int=_integer) in members


def _kind_of_member(member: Any) -> str:
    if isinstance(member, float):
        return "integer" if member.is_integer() else "number"
    return kind_of(json.dumps(member))


def _integer(digits: str) -> int | str:
    # Python refuses to convert very long integers, and no enum lists one.
    return int(digits) if len(digits) < 1000 else digits
