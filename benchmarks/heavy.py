"""Requests and replies that cost the proxy far more than usual."""

from typing import NamedTuple

import orjson

from benchmarks.conversation import PATHS
from tests.support.web import QUESTION

MEGABYTE = 10**6


class Heavy(NamedTuple):
    body: bytes
    reply: str = "</think>Done."
    path: str = PATHS["chat"]
    status: int = 200


def _asking(schema, **definitions):
    parameters = {"type": "object", "properties": {"a": schema}} | definitions
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    return orjson.dumps({"model": "laguna", "stream": True, "messages": QUESTION, "tools": tools})


def _calls(value, count=1):
    call = f"<tool_call>f<arg_key>a</arg_key><arg_value>{value}</arg_value></tool_call>"
    return "</think>" + call * count


def _references():
    union = {"anyOf": [{"$ref": f"#/all/{number}"} for number in range(4000)]}
    return Heavy(_asking(union, all=[{"const": number} for number in range(4000)]), _calls(3999))


def _system_blocks():
    system = [{"type": "text", "text": f"Rule {number}."} for number in range(20_000)]
    request = {"model": "laguna", "max_tokens": 9, "messages": QUESTION, "system": system}
    return Heavy(orjson.dumps(request | {"stream": True}), path=PATHS["messages"])


def _empty_lists(size):
    return "[" + "[]," * (size // 3) + "[]]"


_NUMBERS = {"type": "array", "items": {"type": "integer"}}
BASELINE = "a 1 MB string argument"
INPUTS = {
    BASELINE: lambda: Heavy(_asking({"type": "string"}), _calls("a < b\n" * (MEGABYTE // 6))),
    "a 1 MB array argument": lambda: Heavy(_asking(_NUMBERS), _calls([7] * (MEGABYTE // 3))),
    "4,000 $refs into a list": _references,
    "20,000 system blocks": _system_blocks,
    "1,000 calls, a 600-member enum": lambda: Heavy(
        _asking({"enum": [f"member {number}" for number in range(600)]}), _calls("member 599", 1000)
    ),
    "16 MB of [], in a request": lambda: Heavy(
        b'{"a": %b}' % _empty_lists(16 * MEGABYTE).encode(), status=413
    ),
    "16 MB of [], in an argument": lambda: Heavy(
        _asking({"type": "array"}), _calls(_empty_lists(16 * MEGABYTE))
    ),
    "32 MB of blank space": lambda: Heavy(_asking({}), "</think>So" + " " * 32 * MEGABYTE + "."),
}
