"""Reading a client's request with errors that name the field."""

from typing import Any

from proxy.apis.errors import bad_field
from proxy.jsonio import Json

_KINDS = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Fields:
    __slots__ = ("_steps", "value")

    def __init__(self, value: Any, steps: tuple[str | int, ...] = ()) -> None:
        self.value: Json = value
        self._steps = steps
        if not isinstance(value, dict):
            raise bad_field(self.path() or "body", "must be a JSON object")

    def path(self, *keys: str) -> str:
        return ".".join(map(str, self._steps + keys))

    def get(self, key: str, *kinds: type) -> Any:
        value = self.value.get(key)
        if value is None or type(value) in kinds or (type(value) is int and float in kinds):
            return value
        raise bad_field(self.path(key), f"must be {' or '.join(_KINDS[kind] for kind in kinds)}")

    def need(self, key: str, *kinds: type) -> Any:
        value = self.value.get(key)
        if value is None:
            raise bad_field(self.path(key), "is required")
        return value if type(value) in kinds else self.get(key, *kinds)

    def one_of(self, key: str, *choices: str) -> str:
        value: str = self.need(key, str)
        if value not in choices:
            raise bad_field(self.path(key), f"must be one of {', '.join(choices)}")
        return value

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, dict) or {}, (*self._steps, key))

    def each(self, key: str) -> list["Fields"]:
        items = enumerate(self.get(key, list) or ())
        return [Fields(item, (*self._steps, key, index)) for index, item in items]

    def blocks(self, key: str, text_type: str) -> list["Fields"]:
        """A field that holds a list of blocks, or a string that stands for one text block."""
        value = self.get(key, str, list)
        if isinstance(value, str):
            return [Fields({"type": text_type, "text": value}, (*self._steps, key))]
        return self.each(key)

    def pick(self, **kinds: type) -> Json:
        """Those of these keys that are given."""
        values = {key: self.get(key, kind) for key, kind in kinds.items()}
        return {key: value for key, value in values.items() if value is not None}
