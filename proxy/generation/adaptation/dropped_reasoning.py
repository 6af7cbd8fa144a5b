"""Puts back the reasoning that a client drops from its history.

Many clients send a call back without the reasoning that led to it. The model then loses its plan.
The prompt also no longer matches what the engine generated, so the engine processes that whole turn
again. So we remember the reasoning of recent replies, and restore it when one comes back with none.

It is kept under a digest of the client's key and of the reply's first call: its id, name and
arguments. An id that merely counts, as Kimi's does, recurs in other conversations, and so does an
answer's text. There, all the messages before the reply are part of the digest too.
"""

import hashlib

import orjson

from proxy.generation.adaptation.memory import Conversation, Memory, reasoning_of
from proxy.jsonio import Json, as_object, dumps, objects_in
from proxy.parsing.ids import NUMBERED
from proxy.parsing.result import Result, ToolCall
from proxy.wire.chat_request import text_of

_LONGEST_COMPARED = 2**18  # longer arguments must come back to the byte


def remember(memory: Memory, conversation: Conversation, reply: Result) -> None:
    if reply.reasoning:
        said = reply.calls[0] if reply.calls else reply.content or ""
        memory.keep_text(_key(conversation, len(conversation.chain), said), reply.reasoning)


def restored(memory: Memory, conversation: Conversation) -> list[Json]:
    """The conversation's own list of messages if there is nothing to restore."""
    messages, found = conversation.messages, {}
    for at, message in enumerate(messages):
        if message.get("role") != "assistant" or reasoning_of(message):
            continue
        content, calls = text_of(message.get("content")), objects_in(message.get("tool_calls"))
        text = memory.text(_key(conversation, at, _call(calls[0]) if calls else content))
        is_in_content = "</think" in content and text.strip() in content
        if text and not is_in_content:
            found[at] = message | {"reasoning_content": text}
    return [found.get(at, each) for at, each in enumerate(messages)] if found else messages


def _call(given: Json) -> ToolCall:
    function = as_object(given.get("function"))
    arguments = function.get("arguments")
    text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
    return ToolCall(str(given.get("id")), str(function.get("name")), text)


def _key(conversation: Conversation, place: int, said: ToolCall | str) -> bytes:
    before = conversation.chain[place - 1] if place else conversation.owner
    if isinstance(said, str):
        return hashlib.sha256(before + dumps(said.strip())).digest()
    context = before if NUMBERED.fullmatch(said.id) else conversation.owner
    call = dumps([said.id, said.name]) + _canonical(said.arguments)
    return hashlib.sha256(context + call).digest()


def _canonical(arguments: str) -> bytes:
    """Clients decode the arguments and encode them again, each in its own way."""
    try:
        if len(arguments) <= _LONGEST_COMPARED:
            return orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        pass
    return dumps(arguments)
