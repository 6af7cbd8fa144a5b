"""From one token's event to the next only the text differs, so the envelope is compared as bytes,
and never decoded."""

import orjson

from proxy.jsonio import Json, as_object, objects_in
from proxy.wire import sse


class TokenShape:
    def __init__(self, head: bytes, tail: bytes) -> None:
        self._head, self._tail = head + b'"', b'"' + tail
        self._text = slice(len(head), -len(tail))

    @classmethod
    def of(cls, chunk: Json) -> "TokenShape | None":
        """None unless the chunk's choices say one piece of text, and nothing else."""
        choices = objects_in(chunk["choices"])
        delta = as_object(choices[0].get("delta"))
        others = (value for key, value in choices[0].items() if key not in ("index", "delta"))
        is_plain = (
            len(chunk["choices"]) == len(delta) == 1
            and isinstance(delta.get("content"), str)
            and delta["content"]
            and all(value is None for value in others)
        )
        if not is_plain:
            return None
        slotted = chunk | {"choices": [choices[0] | {"delta": {"content": sse.SLOT}}]}
        around = sse.data_event(slotted).split(sse.ENCODED_SLOT)
        return cls(*around) if len(around) == 2 else None

    def text(self, event: bytes) -> str:
        """Empty if the event has another shape."""
        if event.startswith(self._head) and event.endswith(self._tail):
            try:
                text: str = orjson.loads(event[self._text])
            except orjson.JSONDecodeError:
                return ""
            return text
        return ""
