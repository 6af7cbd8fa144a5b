"""The small conversations that a chat template is asked to render.

Every name, key, value and sentence in them occurs nowhere else. So whatever stands between two of
them in a rendering was written by the template, and is a marker.
"""

from typing import NamedTuple

from proxy.jsonio import Json, dumps
from proxy.wire.chat_request import function_tool, tool_call


class Call(NamedTuple):
    name: str
    id: str  # nine characters, as Mistral's templates insist
    arguments: Json


ASKED = "What does the probe say?"
THOUGHT = "The probe will tell."
ANSWER = "All is calm."
RESULT = "It says yes."
ASKED_AGAIN = "And what now?"

# Keys are in alphabetical order, as some templates sort them.
# The edges of the first value tell a dialect that frames values with newlines from one that does
# not.
FIRST_KEY, EDGE, SECOND_KEY, WORD = "qlines", "edge", "qword", "sieve"
NUMBER_KEY, NUMBER, FIRST_ITEM, LEAF = "qcount", 7391, "ash", "oak"
PLAIN = Call("probe0001", "callid001", {FIRST_KEY: f"\n{EDGE}\n", SECOND_KEY: WORD})
NESTED = Call(
    "probe0002",
    "callid002",
    {NUMBER_KEY: NUMBER, "qitems": [FIRST_ITEM, "elm"], "qtree": {"qleaf": LEAF, "qripe": True}},
)
EMPTY = Call("probe0003", "callid003", {})

_TEXT = {"type": "string", "description": "Some text."}
_PROPERTIES: dict[str, Json] = {
    PLAIN.name: {FIRST_KEY: _TEXT, SECOND_KEY: _TEXT},
    NESTED.name: {
        NUMBER_KEY: {"type": "integer", "description": "A number."},
        "qitems": {"type": "array", "description": "A list.", "items": {"type": "string"}},
        "qtree": {
            "type": "object",
            "description": "An object.",
            "additionalProperties": _TEXT,  # Cohere's templates insist on it
            "properties": {"qleaf": _TEXT, "qripe": {"type": "boolean", "description": "A flag."}},
        },
    },
    EMPTY.name: {SECOND_KEY: _TEXT},
}
PARAMETERS = {
    name: {"type": "object", "properties": properties, "required": []}
    for name, properties in _PROPERTIES.items()
}
TOOLS = [function_tool(name, "Reads a probe.", schema) for name, schema in PARAMETERS.items()]
QUESTION: Json = {"role": "user", "content": ASKED}

THINK_SWITCHES = ("enable_thinking", "thinking")


def calling(*calls: Call, **fields: str) -> list[Json]:
    """A question, a turn that makes the calls, and their results."""
    made = [tool_call(call.id, call.name, dumps(call.arguments).decode()) for call in calls]
    results = [
        {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": RESULT}
        for call in calls
    ]
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": made} | fields, *results]


def _answering(**fields: str) -> list[Json]:
    answer = {"role": "assistant", "content": ANSWER} | fields
    return [QUESTION, answer, {"role": "user", "content": ASKED_AGAIN}]


def _request(messages: list[Json], **switches: bool) -> Json:
    request = {"messages": messages, "tools": TOOLS, "add_generation_prompt": True}
    return request | ({"chat_template_kwargs": switches} if switches else {})


_THINKING = dict.fromkeys(THINK_SWITCHES, True)

PROBES: dict[str, Json] = {
    "no_tools": {"messages": [QUESTION], "add_generation_prompt": True},
    "prompt": _request([QUESTION]),
    "thinking_on": _request([QUESTION], **_THINKING),
    "thinking_off": _request([QUESTION], **dict.fromkeys(THINK_SWITCHES, False)),
    "answer": _request(_answering()),
    "reasoned_answer": _request(_answering(reasoning_content=THOUGHT), **_THINKING),
    "one_call": _request(calling(PLAIN)),
    "nested_call": _request(calling(NESTED)),
    "empty_call": _request(calling(EMPTY)),
    "long_id": _request(calling(PLAIN._replace(id="call_with_a_long_id"))),
    "two_calls": _request(calling(PLAIN, NESTED, reasoning_content=THOUGHT)),
    "reasoned_call": _request(calling(PLAIN, reasoning_content=THOUGHT), **_THINKING),
}
