"""Tells the model the schema that its answer must follow.

A grammar only forbids. A model that was never told that JSON is wanted cannot know what a field
means, and with tools it calls for ever, as the prose that it wants to write is forbidden.
"""

import json
from collections.abc import Iterator
from typing import Any

from proxy.jsonio import Json, as_object
from proxy.wire.chat_request import answer_schema, text_of

_ANY_OBJECT = {"type": "object"}


def note_for(request: Json) -> str:
    """Empty if no JSON is asked for, or if the messages already say all that the note would."""
    schema = answer_schema(request)
    if schema is None:
        return ""
    texts = [
        text_of(message.get("content"))
        for message in request["messages"]
        if message.get("role") in ("system", "developer", "user")
    ]
    if schema == _ANY_OBJECT:
        is_told = any("json" in text.lower() for text in texts)
        return "" if is_told else "Write your final answer as a JSON object."
    if any(_holds(text, schema) for text in texts):
        return ""
    purpose = as_object(as_object(request.get("response_format")).get("json_schema"))
    if isinstance(purpose.get("description"), str):
        schema = {"description": purpose["description"]} | schema
    written = json.dumps(schema, ensure_ascii=False)
    return f"Write your final answer as JSON that follows this schema:\n{written}"


def _holds(text: str, schema: Json) -> bool:
    """Clients print a schema in many ways, so only its words are looked for."""
    words = list(_words(schema))
    return bool(words) and all(
        any(spelling in text for spelling in _spellings(word)) for word in words
    )


def _spellings(word: str) -> tuple[str, ...]:
    return json.dumps(word), json.dumps(word, ensure_ascii=False), repr(word)


def _words(schema: Json) -> Iterator[str]:
    """The names of its fields, its descriptions and its choices."""
    waiting: list[Any] = [schema]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
            choices = value["enum"] if isinstance(value.get("enum"), list) else []
            words = [*as_object(value.get("properties")), value.get("description"), *choices]
            words += [key for key in ("properties", "items") if key in value]
            yield from (word for word in words if isinstance(word, str))
