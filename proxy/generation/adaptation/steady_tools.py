"""Keeps a conversation's tools where they are, as they stand at the very start of its prompt.

Any change to them has the whole prompt processed again. Agents reorder them, leave them out when
they ask for a summary, and add one that the model has found by a search.
"""

import json
import re

from proxy.generation.adaptation.memory import Conversation, Memory
from proxy.jsonio import Json, as_object, objects_in
from proxy.wire.chat_request import text_of

_TOPIC = "the tool "
_DESCRIBED = """\
You have a new tool:
<tools>
{definition}
</tools>
Go on with my request, and call {name} if it helps."""
_WITHDRAWN = "The tool {name} can no longer be called."
# What the Messages and Responses APIs are translated to, where a tool was loaded.
_LOADED = re.compile(r"The tool (\S+) is now available\.|These tools are now available: (.+)")


def in_first_order(tools: list[Json], conversation: Conversation) -> list[Json]:
    """The earlier tools if these are the same but for the order, of the tools or of their keys."""
    earlier = conversation.previous.tools if conversation.previous else []
    if len(tools) == len(earlier) and _by_name(tools) == _by_name(earlier):
        return earlier if len(_by_name(tools)) == len(tools) else tools
    return tools


def left_out(conversation: Conversation) -> list[Json]:
    """For a request with no tools: those that its conversation had. A prefill is no answer."""
    earlier, is_prefill = (
        conversation.continued,
        conversation.messages[-1].get("role") == "assistant",
    )
    return earlier.tools if earlier and conversation.answered and not is_prefill else []


def describe_changes(conversation: Conversation, memory: Memory, newest: int) -> list[Json]:
    """Notes each change to the tools where it happened. Returns the list that the prompt keeps.

    `newest` is the place for a change that no message speaks of.
    """
    previous, tools = conversation.previous, _by_name(conversation.tools)
    if previous and conversation.shared and conversation.answered and previous.listed_tools:
        listed = previous.listed_tools
        loaded = _loaded(conversation.messages, conversation.shared)
    else:
        loaded = _loaded(conversation.messages, 0)
        listed = [tool for name, tool in tools.items() if name not in loaded] or conversation.tools
        if alike := memory.alike(conversation):
            listed = alike.listed_tools
    in_list = _by_name(listed)
    noted = [note.topic for note in conversation.notes if note.topic.startswith(_TOPIC)]
    for name in dict.fromkeys([*tools, *in_list, *(each.removeprefix(_TOPIC) for each in noted)]):
        if name not in tools:
            conversation.tell(_TOPIC + name, _WITHDRAWN.format(name=name), newest)
        elif tools[name] != in_list.get(name) or _TOPIC + name in noted:
            definition = json.dumps(tools[name], ensure_ascii=False)
            text = _DESCRIBED.format(name=name, definition=definition)
            # A model calls a tool far more often if the user has given it than if a result has.
            conversation.tell(_TOPIC + name, text, loaded.get(name, newest), is_from_user=True)
    return listed


def _loaded(messages: list[Json], start: int) -> dict[str, int]:
    """The first message from `start` on in which each tool is said to have been loaded."""
    places: dict[str, int] = {}
    for at, message in enumerate(messages[start:], start):
        if message.get("role") in ("tool", "user"):
            for one, several in _LOADED.findall(text_of(message.get("content"))):
                for name in (one or several).split(", "):
                    places.setdefault(name, at)
    return places


def _by_name(tools: list[Json]) -> dict[str, Json]:
    return {str(as_object(tool.get("function")).get("name")): tool for tool in objects_in(tools)}
