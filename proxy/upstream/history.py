"""Mends history that the upstream would refuse on every later turn.

Each change depends only on the messages before it, so the prompt cache holds.
"""

from itertools import pairwise
from typing import Any

import orjson

from proxy.dialects.row import Dialect
from proxy.jsonio import Json, as_object, dumps, load_object, objects_in
from proxy.parsing.ids import CallIds


def mend(messages: Any, row: Dialect | None, is_vllm: bool) -> Any:
    """vLLM itself copes with broken arguments, and with either name for reasoning."""
    if not isinstance(messages, list):
        return messages
    ids = CallIds(row) if row and row.ids != "free" else None
    renamed: dict[str, str] = {}

    def mend_call(call: Json) -> Json:
        function = as_object(call.get("function"))
        arguments = function.get("arguments")
        arguments = "" if arguments is None else arguments
        if not is_vllm and isinstance(arguments, str) and not _is_object(arguments):
            call = call | {"function": function | {"arguments": _as_object(arguments)}}
        if ids:
            given = str(call.get("id") or "")
            renamed[given] = ids.acceptable(given, str(function.get("name")))
            call = call | {"id": renamed[given]}
        return call

    def mend_message(message: Json) -> Json:
        if calls := objects_in(message.get("tool_calls")):
            message = message | {"tool_calls": [mend_call(call) for call in calls]}
        if ids and isinstance(given := message.get("tool_call_id"), str):
            orphan = ids.acceptable(given, "") if row and row.ids == "nine" else given
            message = message | {"tool_call_id": renamed.get(given, orphan)}
        reasoning = message.get("reasoning")
        if not (is_vllm or message.get("reasoning_content")) and reasoning:
            message = message | ({"reasoning_content": reasoning} if type(reasoning) is str else {})
        return message

    return [mend_message(item) if isinstance(item, dict) else item for item in messages]


def has_user_after_result(messages: list[Json]) -> bool:
    return any((a["role"], b["role"]) == ("tool", "user") for a, b in pairwise(messages))


def without_user_after_result(messages: list[Json]) -> list[Json]:
    """For a template that wants an answer to each result: the user's words join that result."""
    joined: list[Json] = []
    for message in messages:
        if joined and (joined[-1]["role"], message["role"]) == ("tool", "user"):
            joined[-1] = with_more_content(joined[-1], message["content"])
        else:
            joined.append(message)
    return joined


def with_more_content(message: Json, more: Any) -> Json:
    contents = [message.get("content") or "", more or ""]
    if all(isinstance(content, str) for content in contents):
        return message | {"content": "\n\n".join(contents)}
    parts = [
        [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)
        for content in contents
    ]
    return message | {"content": parts[0] + parts[1]}


def _is_object(arguments: str) -> bool:
    """As strict as llama-server, which refuses NaN and lone surrogates."""
    try:
        return isinstance(orjson.loads(arguments), dict)
    except orjson.JSONDecodeError:
        return False


def _as_object(arguments: str) -> str:
    """The model is shown what it wrote, so that it can do better."""
    if not arguments.strip():
        return "{}"
    if (inner := (load_object(f'{{"":{arguments}}}') or {}).get("")) and _is_object(str(inner)):
        return str(inner)  # encoded twice
    return dumps({"invalid_arguments": arguments.encode(errors="replace").decode()}).decode()
