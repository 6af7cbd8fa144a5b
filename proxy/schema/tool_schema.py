"""What a tool's JSON Schema says about the type of one top-level argument."""

from typing import Any

from proxy.schema.kinds import KINDS, kind_of
from proxy.schema.reading import read_schema

__all__ = ["KINDS", "ToolSchema", "kind_of"]


class ToolSchema:
    def __init__(self, parameters: Any) -> None:
        self._schema = read_schema(parameters)
        self.properties = self._schema.keys
        self.invites_other_keys = self._schema.invites_other_keys

    def kinds(self, key: str) -> set[str]:
        return set(self._schema.property(key).kinds)

    def allows(self, key: str, kind: str, text: str | None = None) -> bool:
        """Whether `key` may hold the JSON `text`, or with no text, some value of that kind."""
        return self._schema.property(key).allows(kind, text)
