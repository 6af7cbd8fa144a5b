"""Mends earlier calls that the engine would refuse on every later turn: their arguments and ids.

Each change depends only on the messages before it, so the prompt cache holds.
"""

from typing import Any

import orjson

from proxy.jsonio import Json, as_object, dumps, load_object, objects_in
from proxy.parsing.dialect import Dialect
from proxy.parsing.ids import CallIds


def mend(messages: list[Json], dialect: Dialect | None, is_read_anyway: bool) -> list[Json]:
    """With `is_read_anyway`, the engine copes with broken arguments, and only ids are mended."""
    if not is_read_anyway:
        messages = [item if _is_readable(item) else _readable(item) for item in messages]
    return _with_valid_ids(messages, dialect) if dialect and dialect.ids != "free" else messages


def _is_readable(message: Any) -> bool:
    """Nearly every message needs no mend, and this quick look spares it from being copied."""
    try:
        for call in message.get("tool_calls", ()):
            if type(orjson.loads(call["function"]["arguments"])) is not dict:
                return False
    except (AttributeError, LookupError, TypeError, ValueError):
        return False
    return "reasoning" not in message


def _readable(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    if calls := objects_in(message.get("tool_calls")):
        message = message | {"tool_calls": [_with_object_arguments(call) for call in calls]}
    reasoning = message.get("reasoning")
    if reasoning and isinstance(reasoning, str) and not message.get("reasoning_content"):
        message = message | {"reasoning_content": reasoning}
    return message


def _with_object_arguments(call: Json) -> Json:
    function = as_object(call.get("function"))
    arguments = function.get("arguments")
    arguments = "" if arguments is None else arguments
    if not isinstance(arguments, str) or _is_object(arguments):
        return call
    return call | {"function": function | {"arguments": _as_object(arguments)}}


def _with_valid_ids(messages: list[Any], dialect: Dialect) -> list[Any]:
    ids = CallIds(dialect)
    renamed: dict[str, str] = {}

    def rename_call(call: Json) -> Json:
        given = str(call.get("id") or "")
        renamed[given] = ids.acceptable(given, str(as_object(call.get("function")).get("name")))
        return call | {"id": renamed[given]}

    def rename(message: Json) -> Json:
        if calls := objects_in(message.get("tool_calls")):
            message = message | {"tool_calls": [rename_call(call) for call in calls]}
        if isinstance(given := message.get("tool_call_id"), str):
            if given in renamed:
                return message | {"tool_call_id": renamed[given]}
            if dialect.ids == "nine":
                return message | {"tool_call_id": ids.acceptable(given, "")}
        return message

    return [rename(item) if isinstance(item, dict) else item for item in messages]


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
