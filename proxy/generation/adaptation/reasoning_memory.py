"""Puts back the reasoning that a client drops from its history.

Many clients send a call back without the reasoning that led to it. The model then loses its plan.
The prompt also no longer matches what the engine generated, so the engine processes that whole turn
again. So we remember the reasoning of recent replies that made calls, and restore it when one of
those calls comes back with none.

It is kept only in memory, under a digest of the client's key and of the call: its id, name and
arguments. An id that merely counts, as Kimi's does, can recur in another conversation, so there the
message before the call is part of the digest too.
"""

import hashlib
import threading

import orjson
from cachetools import LRUCache

from proxy.engines.deltas import REASONING_KEYS
from proxy.engines.model_info import Credentials
from proxy.jsonio import Json, as_object, dumps, objects_in
from proxy.parsing.ids import NUMBERED
from proxy.parsing.result import ToolCall
from proxy.wire.chat_request import text_of

MAX_CHARACTERS = 8 * 2**20
MAX_REPLIES = 4000
_LONGEST_COMPARED = 2**18  # longer arguments must come back to the byte


class ReasoningMemory:
    def __init__(self) -> None:
        least = MAX_CHARACTERS // MAX_REPLIES
        self._entries = LRUCache[bytes, str](MAX_CHARACTERS, lambda text: max(len(text), least))
        self._lock = threading.Lock()  # a long reply ends on a worker thread

    def remember(self, credentials: Credentials, before: bytes, call: ToolCall, text: str) -> None:
        """`call` is the reply's first, and `before` the `context_of` the request's last message."""
        if len(text) > MAX_CHARACTERS // 4:
            return
        key = _key(credentials, before, call)
        with self._lock:
            self._entries[key] = text

    def restored(self, credentials: Credentials, messages: list[Json]) -> list[Json]:
        """The same list if there is nothing to restore."""
        found = {}
        for at, message in enumerate(messages if self._entries else ()):
            calls = objects_in(message.get("tool_calls"))
            if not calls or _has_reasoning(message):
                continue
            function = as_object(calls[0].get("function"))
            given = function.get("arguments")
            arguments = given if isinstance(given, str) else dumps(given).decode()
            call = ToolCall(str(calls[0].get("id")), str(function.get("name")), arguments)
            before = context_of(messages[at - 1]) if NUMBERED.fullmatch(call.id) else b""
            with self._lock:
                text = self._entries.get(_key(credentials, before, call))
            # Some clients send it back inside the content.
            if text and not _quotes(text_of(message.get("content")), text):
                found[at] = message | {"reasoning_content": text}
        return [found.get(at, each) for at, each in enumerate(messages)] if found else messages


def context_of(message: Json) -> bytes:
    return hashlib.sha256(dumps(text_of(message.get("content")))).digest()


def _has_reasoning(message: Json) -> bool:
    """Some clients send a blank, for the APIs that insist on the field."""
    return any(str(message.get(key) or "").strip() for key in REASONING_KEYS)


def _quotes(content: str, reasoning: str) -> bool:
    return "</think" in content and reasoning.strip() in content


def _key(credentials: Credentials, before: bytes, call: ToolCall) -> bytes:
    keys = sorted({value.removeprefix("Bearer ") for value in credentials.values()})
    who = dumps([keys, call.id, call.name])
    context = before if NUMBERED.fullmatch(call.id) else b""
    return hashlib.sha256(who + context + _canonical(call.arguments)).digest()


def _canonical(arguments: str) -> bytes:
    """Clients decode the arguments and encode them again, each in its own way."""
    try:
        if len(arguments) <= _LONGEST_COMPARED:
            return orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    return dumps(arguments)
