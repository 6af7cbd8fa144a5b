"""Lets a new conversation reuse the system prompt, on models whose cache cannot be cut back.

A recurrent, hybrid or sliding-window model can resume only from a checkpoint. The server's parsing
chat route makes one where the user's message begins; no other route does. But every request makes
one at its own end. So the first time that we see a long system prompt, we send that part ahead.
The real request then goes on from it, and nothing is processed twice.

This happens only at the start of a conversation, and once for each system prompt, because a short
prompt would cut back a cache that holds more. It happens again if a reply shows that the server has
lost the checkpoint.
"""

import contextlib

from proxy.engines.generation import Summary
from proxy.engines.link import Link
from proxy.engines.model_info import digest
from proxy.jsonio import Json, as_object, dumps, objects_in
from proxy.wire.chat_request import text_of
from proxy.wire.errors import ApiError

_TOPIC = "a checkpoint"
_WORTH_KEEPING = 2000  # characters; the server's own checkpoints come within about that of the end
# The server gives the real request the same slot only if enough of it is already there.
_LEAST_SHARE = 0.2
_SAME_SLOT_AND_WEIGHTS = ("id_slot", "lora")


class Checkpoint:
    def __init__(self, link: Link, request: Json) -> None:
        self._link = link
        self._key = _shared_part(request)
        self._tokens: int | None = link.recall(_TOPIC, self._key) if self._key else None

    @property
    def is_needed(self) -> bool:
        return bool(self._key) and self._tokens is None

    async def make(self, request: Json, prompt: str) -> Json:
        """Returns the server's timings for this work, or nothing if none was done."""
        link = self._link
        end = _users_start(request, prompt)
        if end < _LEAST_SHARE * len(prompt):
            return {}
        link.remember(_TOPIC, 0, self._key)  # so that conversations that begin together make one
        body = {key: request[key] for key in _SAME_SLOT_AND_WEIGHTS if key in request}
        body |= {"prompt": prompt[:end], "n_predict": 0}
        body["response_fields"] = ["timings", "tokens_evaluated"]
        # The real request follows, and reports any fault.
        with contextlib.suppress(ApiError, TimeoutError, KeyError):
            result = await link.post("/completion", body)
            link.remember(_TOPIC, result["tokens_evaluated"], self._key)
            return as_object(result["timings"])
        link.remember(_TOPIC, None, self._key)
        return {}

    def review(self, summary: Summary) -> None:
        cached = summary.usage.cached_tokens
        if self._tokens and cached is not None and cached < self._tokens / 2:
            self._link.remember(_TOPIC, None, self._key)


def _shared_part(request: Json) -> str:
    """A name for what other conversations may share with this one; empty unless it is a new one."""
    messages = objects_in(request.get("messages"))
    if not messages or messages[-1].get("role") != "user" or request.get("cache_prompt") is False:
        return ""
    if any(message.get("role") == "assistant" for message in messages):
        return ""
    shared = [messages[:-1], request.get("tools"), request.get("chat_template_kwargs")]
    return digest(shared) if len(dumps(shared)) >= _WORTH_KEEPING else ""


def _users_start(request: Json, prompt: str) -> int:
    """Where the text of the last message begins in the prompt, or -1."""
    content = request["messages"][-1].get("content")
    first_part = text_of(content[:1] if isinstance(content, list) else content).strip()
    return prompt.rfind(first_part) if first_part else -1
