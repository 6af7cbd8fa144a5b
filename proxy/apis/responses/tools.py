"""The Responses API has many kinds of tools, and a chat template knows only functions.

The toolbox shows each tool to the model as a function with a flat name. It remembers where each
name came from, so that the writer can give the client the kind of call that it expects:

    the tool `ls` in the namespace `files`    is the function files__ls
    the custom tool `patch`                   is the function patch, with one string
    {"type": "shell"}                         is the function shell

Tools that only the vendor can run, such as web search, are left out.
"""

from typing import NamedTuple

from proxy.apis.chat.custom_tools import custom_function
from proxy.apis.conversation import chat_function, tool_fields
from proxy.apis.fields import Fields
from proxy.apis.responses.builtin_tools import BUILTIN_TOOLS, runs_on_client
from proxy.apis.unknown import log_skipped
from proxy.jsonio import Json
from proxy.wire.chat_request import function_tool
from proxy.wire.errors import bad_field

# A namespace's name is repeated for each of its tools, so its length multiplies the request's.
_LONGEST_NAMESPACE = 256
_NAMED_KINDS = ("function", "custom")


class Origin(NamedTuple):
    name: str
    namespace: str | None = None
    kind: str = "function"  # the tool's type in the request


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


class Toolbox:
    def __init__(self) -> None:
        self._any_given = False
        self._functions: dict[str, Json] = {}
        self._origins: dict[str, Origin] = {}

    def add(self, tools: list[Fields]) -> list[str]:
        """Returns the names under which the model sees these tools."""
        self._any_given |= bool(tools)
        names = []
        # Built-in tools go last, so that the client's own tools have the first pick of names.
        for tool in sorted(tools, key=runs_on_client):
            if tool.need("type", str) == "namespace":
                namespace = tool.need("name", str)
                if len(namespace) > _LONGEST_NAMESPACE:
                    problem = f"must have at most {_LONGEST_NAMESPACE} characters"
                    raise bad_field(tool.path("name"), problem)
                names += [self._add(member, namespace) for member in tool.each("tools")]
            else:
                names.append(self._add(tool, None))
        return [name for name in names if name]

    def builtin_name(self, kind: str) -> str:
        is_taken = kind in self._origins and self._origins[kind].kind != kind
        return f"builtin_{kind}" if is_taken else kind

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

    def chat_fields(self, request: Fields) -> Json:
        """The chat request's `tools`, `tool_choice` and `parallel_tool_calls`."""
        functions = list(self._functions.values())
        fields = tool_fields(functions, self._any_given, self._choice(request))
        return fields | request.pick(parallel_tool_calls=bool) if functions else fields

    def _add(self, tool: Fields, namespace: str | None) -> str | None:
        kind = tool.need("type", str)
        if kind in _NAMED_KINDS:
            origin = Origin(tool.need("name", str), namespace, kind)
        elif runs_on_client(tool):
            origin = Origin(self.builtin_name(kind), None, kind)
        else:
            log_skipped(tool)
            return None
        name = flat_name(origin.name, origin.namespace)
        self._functions[name] = _function(tool, name, kind)
        self._origins[name] = origin
        return name

    def _choice(self, request: Fields) -> str | Json | None:
        given = request.get("tool_choice", str, dict)
        if not isinstance(given, dict):
            return given and request.one_of("tool_choice", ("auto", "none", "required"))
        choice = request.child("tool_choice")
        kind = choice.one_of("type", (*_NAMED_KINDS, *BUILTIN_TOOLS, "allowed_tools"))
        if kind == "allowed_tools":
            return self._allowed_tools(choice)
        return _pick(self._name_of(choice))

    def _allowed_tools(self, choice: Fields) -> str | Json:
        mode = choice.one_of("mode", ("auto", "required"))
        choice.need("tools", list)
        names, namespaces = set(), set()
        for tool in choice.each("tools"):
            if tool.get("type", str) == "namespace":
                namespaces.add(tool.need("name", str))
            else:
                names.add(self._name_of(tool))
        allowed = [
            _pick(name)
            for name, origin in self._origins.items()
            if name in names or origin.namespace in namespaces
        ]
        if allowed:
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": allowed}}
        if mode == "required":
            raise bad_field(choice.path("tools"), "names no tool that the model can call")
        return "none"

    def _name_of(self, reference: Fields) -> str:
        kind = reference.get("type", str) or "function"
        if kind in _NAMED_KINDS:
            return flat_name(reference.need("name", str), reference.get("namespace", str))
        return self.builtin_name(kind)


def _function(tool: Fields, name: str, kind: str) -> Json:
    if kind == "function":
        return chat_function(tool, name, tool.get("parameters", dict))
    if kind == "custom":
        grammar = tool.child("format").get("definition", str)
        return custom_function(name, tool.get("description", str), grammar)
    return function_tool(name, *BUILTIN_TOOLS[kind].describe(tool))


def _pick(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}
