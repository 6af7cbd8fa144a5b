"""Says why an engine has processed much of a prompt that it had processed before."""

import os.path
from typing import Literal, NamedTuple

from proxy.engines.deltas import Usage
from proxy.generation.adaptation.memory import Conversation, reasoning_of
from proxy.generation.adaptation.mends import SYSTEM_ROLES
from proxy.jsonio import Json, dumps
from proxy.wire.chat_request import text_of

MUCH = 1000  # tokens
_BEFORE, _AFTER = 60, 140  # characters that are shown around a change

Cause = Literal["system", "tools", "settings", "message", "reasoning", "template", "engine"]


class CacheMiss(NamedTuple):
    tokens: int  # that were processed again
    cause: Cause
    reason: str  # it quotes nothing, so it can be logged
    before: str = ""  # the text around the change, as it was
    after: str = ""


def find(
    old: Conversation, new: Conversation, usage: Usage, is_rewritten: bool
) -> CacheMiss | None:
    """`is_rewritten` says whether the new prompt differs from the old one before that one's end."""
    if usage.prompt_tokens is None or usage.cached_tokens is None:
        return None
    # Messages that were replaced at the end of a conversation are new work, not old.
    last = max((at for at, each in enumerate(old.digests) if each in new.said), default=0)
    replaced = old.ends[-1] - old.ends[last]
    known = old.prompt_tokens * (old.size - replaced) // old.size
    tokens = min(known, usage.prompt_tokens) - usage.cached_tokens
    return _explain(tokens, old, new, is_rewritten) if tokens >= MUCH else None


def _explain(tokens: int, old: Conversation, new: Conversation, is_rewritten: bool) -> CacheMiss:
    if old.listed_tools != new.listed_tools:
        _, *texts = _change(_written(old.listed_tools), _written(new.listed_tools))
        return CacheMiss(tokens, "tools", "the tools changed", *texts)
    pairs = list(zip(old.messages, new.messages, strict=False))
    if (at := new.shared) < min(len(old.digests), len(new.digests)):
        is_removed = old.digests[at] not in new.said and new.digests[at] in old.said
        reason = f"message {at + 1} was {'removed' if is_removed else 'edited'}"
        if not pairs:
            return CacheMiss(tokens, "message", reason)
        place, *texts = _change(*map(_text, pairs[at]))
        if pairs[at][0].get("role") in SYSTEM_ROLES and not is_removed:
            reason = f"the system message changed at character {place + 1:,}"
            return CacheMiss(tokens, "system", reason, *texts)
        return CacheMiss(tokens, "message", reason, *texts)
    if at < len(old.digests):
        return CacheMiss(tokens, "message", f"the messages after message {at} were removed")
    if old.template_arguments != new.template_arguments:
        _, *texts = _change(_written(old.template_arguments), _written(new.template_arguments))
        return CacheMiss(tokens, "settings", "the effort or a template argument changed", *texts)
    for at, (before, after) in enumerate(pairs):
        if is_rewritten and reasoning_of(before) != reasoning_of(after):
            _, *texts = _change(reasoning_of(before), reasoning_of(after))
            return CacheMiss(
                tokens, "reasoning", f"the reasoning of message {at + 1} changed", *texts
            )
    if is_rewritten:
        return CacheMiss(tokens, "template", "the template wrote the earlier messages another way")
    return CacheMiss(tokens, "engine", "nothing changed, so the engine dropped it")


def _text(message: Json) -> str:
    calls = message.get("tool_calls")
    return text_of(message.get("content")) + (_written(calls) if calls else "")


def _written(value: object) -> str:
    return dumps(value).decode()


def common_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071, as these are no paths


def _change(before: str, after: str) -> tuple[int, str, str]:
    """Where two texts part, and each of them around that place."""
    place = len(common_start(before, after))
    shown = slice(max(place - _BEFORE, 0), place + _AFTER)
    return place, before[shown], after[shown]
