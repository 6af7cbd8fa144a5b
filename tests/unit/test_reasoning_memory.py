"""Reasoning is put back only for the same key and the same call, and its memory is bounded."""

import pytest

from proxy.generation.adaptation.reasoning_memory import (
    MAX_CHARACTERS,
    MAX_REPLIES,
    ReasoningMemory,
    context_of,
)
from proxy.parsing.result import ToolCall
from proxy.wire.chat_request import tool_call

KEY = {"Authorization": "Bearer one"}
CALL = ToolCall("call_1", "read", '{"path": "é", "limit": 4}')
QUESTION = {"role": "user", "content": "Read it."}


def remembering(call=CALL):
    memory = ReasoningMemory()
    memory.remember(KEY, context_of(QUESTION), call, "My plan.")
    return memory


def restored(memory, call=CALL, key=KEY, before=QUESTION, **fields):
    said = {"role": "assistant", "tool_calls": [tool_call(call.id, call.name, call.arguments)]}
    return memory.restored(key, [before, said | fields])[1].get("reasoning_content")


@pytest.mark.parametrize(
    "change",
    [
        {"call": ToolCall("call_1", "read", '{"limit":4,"path":"\\u00e9"}')},
        {"key": KEY | {"X-Api-Key": "one"}},
        {"before": {"role": "user", "content": "Shortened."}},
        {"reasoning_content": " "},
        {"content": "My plan."},
    ],
)
def test_the_same_call_gets_it_back(change):
    assert restored(remembering(), **change) == "My plan."


@pytest.mark.parametrize(
    "change",
    [
        {"key": {"Authorization": "Bearer two"}},
        {"key": KEY | {"X-Api-Key": "two"}},
        {"key": {}},
        {"call": ToolCall("call_2", "read", CALL.arguments)},
        {"call": ToolCall("call_1", "write", CALL.arguments)},
        {"call": ToolCall("call_1", "read", '{"path": "é", "limit": 5}')},
        {"reasoning": "Its own."},
        {"content": "<think>\nMy plan.\n</think>"},
    ],
)
def test_no_other_does(change):
    assert restored(remembering(), **change) is None


def test_an_id_that_only_counts_needs_the_same_conversation():
    call = ToolCall("functions.read:0", "read", "{}")
    assert restored(remembering(call), call) == "My plan."
    assert restored(remembering(call), call, before={"role": "user", "content": "Other."}) is None


def test_what_was_used_least_recently_is_forgotten():
    memory = remembering()
    calls = [ToolCall(f"other_{number}", "read", "{}") for number in range(20)]
    for call in calls:
        memory.remember(KEY, b"", call, "x" * (MAX_CHARACTERS // 8))
        assert restored(memory) == "My plan."
    assert [bool(restored(memory, call)) for call in calls] == [False] * 13 + [True] * 7


def test_short_thoughts_are_bounded_by_their_number():
    memory = remembering()
    for number in range(MAX_REPLIES):
        memory.remember(KEY, b"", call := ToolCall(f"other_{number}", "read", "{}"), "x")
    assert (restored(memory), restored(memory, call)) == (None, "x")


def test_one_huge_thought_does_not_push_out_the_rest():
    memory, call = remembering(), ToolCall("huge", "read", "{}")
    memory.remember(KEY, b"", call, "x" * MAX_CHARACTERS)
    assert (restored(memory), restored(memory, call)) == ("My plan.", None)
