"""Reads a client's request, and turns a missing or mistyped field into a 400 that names it.

`Fields` wraps one JSON object and knows where in the request it stands. For `{"tools": [{}]}`,
`Fields(body).each("tools")[0].need("name", str)` raises "tools.0.name: is required".

This runs for every block of an agent's history, so a path is put together only for an error.
"""

from collections.abc import Collection
from typing import Any

from proxy.jsonio import Json
from proxy.wire.errors import bad_field

_KINDS = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Fields:
    __slots__ = ("_place", "value")

    def __init__(self, value: Any, place: tuple[Any, ...] = ()) -> None:
        """`place` is the parent, followed by the key and any index that lead from it to here."""
        self.value: Json = value
        self._place = place
        if type(value) is not dict:
            raise bad_field(self.path() or "body", "must be a JSON object")

    def path(self, *keys: str | int) -> str:
        if not self._place:
            return ".".join(map(str, keys))
        parent: Fields = self._place[0]
        return parent.path(*self._place[1:], *keys)

    def get(self, key: str, kind: type, other: type | None = None) -> Any:
        value = self.value.get(key)
        found = type(value)
        if value is None or found is kind or found is other or (found is int and kind is float):
            return value
        wanted = " or ".join(_KINDS[each] for each in (kind, other) if each)
        raise bad_field(self.path(key), f"must be {wanted}")

    def need(self, key: str, kind: type, other: type | None = None) -> Any:
        value = self.value.get(key)
        if type(value) is kind or type(value) is other:
            return value
        if value is None:
            raise bad_field(self.path(key), "is required")
        return self.get(key, kind, other)

    def one_of(self, key: str, choices: Collection[str]) -> str:
        value = self.value.get(key)
        if type(value) is str and value in choices:
            return value
        self.need(key, str)
        raise bad_field(self.path(key), f"must be one of {', '.join(choices)}")

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, dict) or {}, (self, key))

    def each(self, key: str) -> list["Fields"]:
        items = enumerate(self.get(key, list) or ())
        return [Fields(item, (self, key, index)) for index, item in items]

    def strings(self, key: str) -> list[str]:
        values: list[str] = self.need(key, list)
        if not all(type(value) is str for value in values):
            raise bad_field(self.path(key), "must be a list of strings")
        return values

    def pick(self, **kinds: type) -> Json:
        """Those of these keys that are given."""
        values = {key: self.get(key, kind) for key, kind in kinds.items()}
        return {key: value for key, value in values.items() if value is not None}
