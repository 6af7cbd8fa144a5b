"""The tools that OpenAI defines and the client runs: shell, local_shell, apply_patch, tool_search.

A request names such a tool by its type alone, as in `{"type": "shell"}`, because OpenAI's models
were trained on it. A local model was not, so it is shown a function, with a description and
parameters. Each tool has its own items for a call and for its output:

    the model writes   shell({"commands": ["ls"]})
    the client gets    {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}
    the client sends   {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": ...}]}

Each class below converts a call in both directions, and keeps the order of its keys. The history
then holds the call as the model wrote it, and the engine's prompt cache holds.
"""

from typing import Protocol

from proxy.apis.fields import Fields
from proxy.generation.turn import new_id
from proxy.jsonio import Json, load_object
from proxy.wire.errors import ApiError

_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING}
_TIMEOUT = {"type": "integer", "description": "A time limit, in milliseconds."}
_OPERATIONS = ("create_file", "update_file", "delete_file")


class BuiltinTool(Protocol):
    id_prefix: str

    def describe(self, tool: Fields) -> tuple[str, Json]:
        """The function's description and parameters, for this entry of the request's tools."""

    def arguments(self, item: Fields) -> Json:
        """The function's arguments, for a call item of the history."""

    def item_fields(self, arguments: Fields) -> Json:
        """The reverse of `arguments`. Raises ApiError if the model's arguments do not fit."""


class _Shell:
    id_prefix = "sh"

    def describe(self, tool: Fields) -> tuple[str, Json]:
        lines = ["Runs shell commands, one after another, and returns the output of each."]
        for skill in tool.child("environment").each("skills"):
            name, path = skill.need("name", str), skill.need("path", str)
            lines.append(f"The skill {name} is in {path}: {skill.need('description', str)}")
        limit = {"type": "integer", "description": "The most characters of output to return."}
        properties = {"commands": _STRINGS, "timeout_ms": _TIMEOUT, "max_output_length": limit}
        return "\n".join(lines), _parameters(properties, "commands")

    def arguments(self, item: Fields) -> Json:
        return self._action(item.child("action"))

    def item_fields(self, arguments: Fields) -> Json:
        return {"action": self._action(arguments)}

    def _action(self, given: Fields) -> Json:
        given.strings("commands")
        return _in_order(given, commands=list, timeout_ms=int, max_output_length=int)


class _LocalShell:
    id_prefix = "lsh"

    def describe(self, tool: Fields) -> tuple[str, Json]:
        description = (
            "Runs a program and returns its output. The command is the program and its arguments,"
            ' such as ["bash", "-lc", "ls | head"].'
        )
        properties = {
            "command": _STRINGS,
            "working_directory": _STRING,
            "env": {"type": "object", "additionalProperties": _STRING},
            "timeout_ms": _TIMEOUT,
        }
        return description, _parameters(properties, "command")

    def arguments(self, item: Fields) -> Json:
        action = self._action(item.child("action"))
        return {key: value for key, value in action.items() if value != {}}

    def item_fields(self, arguments: Fields) -> Json:
        action = {"type": "exec"} | self._action(arguments)
        action.setdefault("env", {})
        return {"action": action}

    def _action(self, given: Fields) -> Json:
        given.strings("command")
        variables = given.child("env")
        for name in variables.value:
            variables.need(name, str)
        return _in_order(
            given, command=list, working_directory=str, env=dict, timeout_ms=int, user=str
        )


class _ApplyPatch:
    id_prefix = "apc"

    def describe(self, tool: Fields) -> tuple[str, Json]:
        diff = (
            "For create_file, the file's lines, each with + before it. For update_file, hunks that"
            " begin with the line @@, in which each line begins with a space (unchanged), -"
            " (removed) or + (added). Give three unchanged lines around a change, and no file"
            " header or line numbers. Not used for delete_file."
        )
        properties = {
            "operation": {"type": "string", "enum": list(_OPERATIONS)},
            "path": _STRING,
            "diff": {"type": "string", "description": diff},
        }
        description = "Creates, updates or deletes one file."
        return description, _parameters(properties, "operation", "path")

    def arguments(self, item: Fields) -> Json:
        return self._operation(item.child("operation"), "type", "operation")

    def item_fields(self, arguments: Fields) -> Json:
        return {"operation": self._operation(arguments, "operation", "type")}

    def _operation(self, given: Fields, old_key: str, new_key: str) -> Json:
        """The model's key is `operation`, as some templates take `type` for a schema's keyword."""
        kinds: dict[str, type] = {old_key: str, "path": str}
        if given.one_of(old_key, _OPERATIONS) != "delete_file":
            kinds["diff"] = str
        for key, kind in kinds.items():
            given.need(key, kind)
        values = _in_order(given, **kinds)
        return {new_key if key == old_key else key: value for key, value in values.items()}


class _ToolSearch:
    id_prefix = "tsc"

    def describe(self, tool: Fields) -> tuple[str, Json]:
        description = tool.get("description", str) or "Finds further tools, and loads them."
        return description, tool.get("parameters", dict) or _parameters({"query": _STRING}, "query")

    def arguments(self, item: Fields) -> Json:
        given = item.need("arguments", dict, str)
        return given if isinstance(given, dict) else load_object(given) or {"query": given}

    def item_fields(self, arguments: Fields) -> Json:
        return {"execution": "client", "arguments": arguments.value}


BUILTIN_TOOLS: dict[str, BuiltinTool] = {
    "shell": _Shell(),
    "local_shell": _LocalShell(),
    "apply_patch": _ApplyPatch(),
    "tool_search": _ToolSearch(),
}


def runs_on_client(tool: Fields) -> bool:
    """A request can also ask OpenAI to run a search, or a shell in one of its containers."""
    kind = tool.need("type", str)
    if kind == "tool_search":
        return bool(tool.get("execution", str) == "client")
    return kind in BUILTIN_TOOLS and tool.child("environment").get("type", str) in (None, "local")


def call_item(kind: str, call_id: str, arguments: str) -> Json | None:
    """The item for a model's call, or None if its arguments do not fit one."""
    tool = BUILTIN_TOOLS[kind]
    try:
        fields = tool.item_fields(Fields(load_object(arguments)))
    except ApiError:
        return None
    return {"id": new_id(tool.id_prefix), "type": f"{kind}_call", "call_id": call_id} | fields


def _parameters(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _in_order(given: Fields, **kinds: type) -> Json:
    picked = given.pick(**kinds)
    return {key: picked[key] for key in given.value if key in picked}
