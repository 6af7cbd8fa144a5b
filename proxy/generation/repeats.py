"""Tells when a conversation ends in the same call with the same result, again and again.

That is only reported. Polling is a fair thing to do, and telling the model does not stop it.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from proxy.jsonio import Json, as_object, load_object, objects_in
from proxy.wire.chat_request import text_of

_TIMES = 4
# Codex puts these lines in front of a command's output, and they differ each time.
_PASSING = re.compile(r"^(?:Chunk ID|Wall time): .*$", re.MULTILINE)


def repeats_a_call(request: Json) -> bool:
    steps = _steps_from_the_end(request.get("messages"))
    last = next(steps, None)
    others = islice(steps, _TIMES - 1)
    return last is not None and sum(step == last for step in others) == _TIMES - 1


def _steps_from_the_end(messages: Any) -> Iterator[tuple[list[Any], list[str]]]:
    """The calls of each turn, with their results. Agents put reminders between the turns."""
    results: list[str] = []
    for message in reversed(objects_in(messages)):
        if message.get("role") == "tool":
            results.append(_PASSING.sub("", text_of(message.get("content"))))
        elif message.get("role") == "assistant":
            calls = [as_object(it.get("function")) for it in objects_in(message.get("tool_calls"))]
            if not (calls and results):
                return
            yield [(call.get("name"), _decoded(call.get("arguments"))) for call in calls], results
            results = []


def _decoded(arguments: Any) -> Any:
    return (isinstance(arguments, str) and load_object(arguments)) or arguments
