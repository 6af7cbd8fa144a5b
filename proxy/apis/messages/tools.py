"""The tools of a Messages request, as chat functions.

The request's `tools` are only where the set begins. A `tool_addition` block in the history defines
a tool or brings one back, and a `tool_removal` block withdraws one. A chat template has one list of
tools, so the model is offered the set as it stands at the end of the history.

Tools that only the vendor can run, such as web search, are left out.
"""

from proxy.apis.conversation import chat_function, tool_fields
from proxy.apis.fields import Fields
from proxy.apis.messages.builtin_tools import with_schema
from proxy.apis.unknown import log_skipped
from proxy.jsonio import Json

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Toolbox:
    def __init__(self, request: Fields) -> None:
        self._request = request
        self._functions: dict[str, Json] = {}
        self._withdrawn: set[str] = set()
        given = request.each("tools")
        # Tools that are loaded along the way go last, so the ones before them stay cached.
        for tool in sorted(given, key=lambda tool: bool(tool.get("defer_loading", bool))):
            self._define(tool)

    def change(self, block: Fields) -> str:
        """Applies a tool_addition or tool_removal. Returns what to tell the model, if anything."""
        tool = block.child("tool")
        kind = tool.need("type", str)
        if kind == "tool_definition":
            name = self._define(tool.child("definition"))
        elif kind == "tool_reference":
            name = tool.need("name", str)
        else:
            log_skipped(tool)
            return ""
        if name is None:
            return ""
        if block.need("type", str) == "tool_removal":
            self._withdrawn.add(name)
            return f"The tool {name} is no longer available."
        self._withdrawn.discard(name)
        return now_available(name)

    def chat_fields(self) -> Json:
        """The chat request's `tools`, `tool_choice` and `parallel_tool_calls`."""
        tools = [tool for name, tool in self._functions.items() if name not in self._withdrawn]
        wanted = self._request.child("tool_choice")
        choice: str | Json | None = None
        if wanted.value:
            kind = wanted.one_of("type", ("tool", *_CHOICES))
            name = wanted.need("name", str) if kind == "tool" else None
            choice = _CHOICES.get(kind) or {"type": "function", "function": {"name": name}}
        only_vendors = bool(self._request.get("tools", list)) and not self._functions
        fields = tool_fields(tools, only_vendors, choice)
        if tools and wanted.get("disable_parallel_tool_use", bool):
            fields["parallel_tool_calls"] = False
        return fields

    def _define(self, tool: Fields) -> str | None:
        if tool.get("type", str) not in (None, "custom") and "input_schema" not in tool.value:
            if (builtin := with_schema(tool)) is None:
                log_skipped(tool)
                return None
            tool = builtin
        name: str = tool.need("name", str)
        self._functions[name] = chat_function(tool, name, tool.need("input_schema", dict))
        return name


def now_available(name: str) -> str:
    return f"The tool {name} is now available."
