"""Tools for a template that knows none: they, their calls and their results become text."""

from proxy.formats.calls.base import as_json
from proxy.formats.writing import calls_as_text, write_calls
from proxy.generation.adaptation.mends import with_more_content
from proxy.jsonio import Json, objects_in, without
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import forced_tools, offered_tools

_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_INSTRUCTIONS = """\
You can call these tools:

{tools}

To call one, write exactly this, and then wait for its result:
{example}

{choice}"""


def as_text(request: Json, dialect: Dialect) -> Json:
    messages = calls_as_text(objects_in(request.get("messages")), dialect, names_results=True)
    if offered_tools(request):
        instructions = _instructions(request, dialect)
        if messages and messages[0].get("role") in ("system", "developer"):
            messages[0] = with_more_content(messages[0], instructions)
        else:
            messages.insert(0, {"role": "system", "content": instructions})
    return without(request, *_TOOL_FIELDS) | {"messages": messages}


def _instructions(request: Json, dialect: Dialect) -> str:
    forced = forced_tools(request)
    if not forced:
        choice = "If no tool is needed, answer in plain text."
    elif request.get("tool_choice") == "required":
        choice = "You must call one of the tools in this reply."
    else:
        choice = f"You must call {' or '.join(forced)} in this reply."
    if request.get("parallel_tool_calls") is False:
        choice += " Make at most one call."
    tools = [as_json(tool.get("function")) for tool in objects_in(request.get("tools"))]
    example = write_calls(dialect, [{"name": "TOOL_NAME", "arguments": {"PARAMETER": "VALUE"}}])
    return _INSTRUCTIONS.format(tools="\n".join(tools), example=example, choice=choice)
