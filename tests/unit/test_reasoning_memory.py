"""Reasoning is put back only for the same key and the same call, and its memory is bounded."""

import pytest

from proxy.generation.adaptation import dropped_reasoning
from proxy.generation.adaptation.memory import MAX_REPLIES, MAX_SIZE, Memory, conversation_of
from proxy.parsing.result import Result, ToolCall
from proxy.wire.chat_request import tool_call

KEY = {"Authorization": "Bearer one"}
CALL = ToolCall("call_1", "read", '{"path": "é", "limit": 4}')
QUESTION = {"role": "user", "content": "Read it."}


def remember(memory, call, text, before=(QUESTION,)):
    conversation = conversation_of(KEY, "m", {"messages": list(before)})
    dropped_reasoning.remember(memory, conversation, Result(text, None, [call]))


def remembering(call=CALL):
    remember(memory := Memory(), call, "My plan.")
    return memory


def restored(memory, call=CALL, key=KEY, before=(QUESTION,), **fields):
    said = {"role": "assistant", "tool_calls": [tool_call(call.id, call.name, call.arguments)]}
    conversation = conversation_of(key, "m", {"messages": [*before, said | fields]})
    return dropped_reasoning.restored(memory, conversation)[-1].get("reasoning_content")


@pytest.mark.parametrize(
    "change",
    [
        {"call": ToolCall("call_1", "read", '{"limit":4,"path":"\\u00e9"}')},
        {"key": KEY | {"X-Api-Key": "one"}},
        {"before": [{"role": "user", "content": "Shortened."}]},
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
    assert restored(remembering(call), call, before=[{"role": "user", "content": "Other."}]) is None


def test_what_was_used_least_recently_is_forgotten():
    memory = remembering()
    calls = [ToolCall(f"other_{number}", "read", "{}") for number in range(20)]
    for call in calls:
        remember(memory, call, "x" * (MAX_SIZE // 8))
        assert restored(memory) == "My plan."
    assert [bool(restored(memory, call)) for call in calls] == [False] * 13 + [True] * 7


def test_short_thoughts_are_bounded_by_their_number():
    memory = remembering()
    for number in range(MAX_REPLIES):
        remember(memory, call := ToolCall(f"other_{number}", "read", "{}"), "x")
    assert (restored(memory), restored(memory, call)) == (None, "x")


def test_one_huge_thought_does_not_push_out_the_rest():
    memory, call = remembering(), ToolCall("huge", "read", "{}")
    remember(memory, call, "x" * MAX_SIZE)
    assert (restored(memory), restored(memory, call)) == ("My plan.", None)


def test_two_conversations_that_end_alike_keep_their_own_reasoning():
    memory, call = Memory(), ToolCall("functions.read:0", "read", "{}")
    histories = {name: [{"role": "system", "content": name}, QUESTION] for name in ("A", "B", "C")}
    for name in ("A", "B"):
        remember(memory, call, f"Plan {name}.", histories[name])
    found = [restored(memory, call, before=history) for history in histories.values()]
    assert found == ["Plan A.", "Plan B.", None]
