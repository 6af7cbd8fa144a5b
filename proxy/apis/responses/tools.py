"""Function, custom and namespaced tools, flattened to plain functions and named back again."""

from typing import NamedTuple

from proxy.apis.fields import Fields
from proxy.jsonio import Json
from proxy.wire.chat_request import function_tool

CUSTOM_INPUT = "input"
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string", "description": "The tool's whole input."}},
    "required": [CUSTOM_INPUT],
}


class Origin(NamedTuple):
    name: str
    namespace: str | None = None
    is_custom: bool = False


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class Toolbox:
    def __init__(self) -> None:
        self.any_given = False
        self.functions: dict[str, Json] = {}
        self._origins: dict[str, Origin] = {}

    def add(self, tool: Fields, namespace: str | None = None) -> None:
        self.any_given = True
        kind = tool.need("type", str)
        if kind == "namespace" and namespace is None:
            for member in tool.each("tools"):
                self.add(member, tool.need("name", str))
        if kind not in ("function", "custom"):
            return
        origin = Origin(tool.need("name", str), namespace, kind == "custom")
        name = flat_name(origin.name, namespace)
        description = tool.get("description", str) or ""
        if grammar := tool.child("format").get("definition", str):
            description += f"\n\nThe input must follow this grammar:\n{grammar}"
        parameters = _CUSTOM_PARAMETERS if origin.is_custom else tool.get("parameters", dict)
        self.functions[name] = function_tool(name, description, parameters)
        self._origins[name] = origin

    def origin(self, name: str) -> Origin:
        """Instructions name a namespaced tool as `name` or `namespace.name`, and models follow."""
        if name in self._origins:
            return self._origins[name]
        alike = [
            origin
            for origin in self._origins.values()
            if name in (origin.name, f"{origin.namespace}.{origin.name}")
        ]
        return alike[0] if len(alike) == 1 else Origin(name)
