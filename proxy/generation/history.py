"""Mends earlier calls that the engine would refuse on every later turn: their arguments and ids.

Each change depends only on the messages before it, so the prompt cache holds.
"""

from typing import Any

import orjson

from proxy.jsonio import Json, as_object, dumps, load_object, objects_in
from proxy.parsing.dialect import Dialect
from proxy.parsing.ids import CallIds
from proxy.wire.chat_request import text_of


def mend(messages: list[Json], row: Dialect | None, is_read_anyway: bool) -> list[Json]:
    """With `is_read_anyway`, the engine copes with broken arguments, and only ids are mended."""
    if not is_read_anyway:
        messages = [item if _is_readable(item) else _readable(item) for item in messages]
    return _with_acceptable_ids(messages, row) if row and row.ids != "free" else messages


def with_more_content(message: Json, *more: Any) -> Json:
    contents = [content for content in (message.get("content"), *more) if content]
    if all(isinstance(content, str) for content in contents):
        return message | {"content": "\n\n".join(contents)}
    parts = [
        [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)
        for content in contents
    ]
    return message | {"content": [part for each in parts for part in each]}


def without_images(message: Json) -> Json:
    """An image in the history would make a text-only server refuse every later turn."""
    if not isinstance(message["content"], list):
        return message
    note = {"text": "[An image was left out, because this model cannot see.]"}
    parts = [part if "text" in part else note for part in objects_in(message["content"])]
    return message | {"content": text_of(parts)}


def _is_readable(message: Any) -> bool:
    """Nearly every message is, so this quick look spares it from being copied."""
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


def _with_acceptable_ids(messages: list[Any], row: Dialect) -> list[Any]:
    ids = CallIds(row)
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
            if row.ids == "nine":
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
