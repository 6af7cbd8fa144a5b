"""Which requests are one conversation, and why a prompt was processed again."""

import pytest

from proxy.engines.deltas import Usage
from proxy.generation import cache_miss
from proxy.generation.adaptation import steady_tools
from proxy.generation.adaptation.memory import MAX_CONVERSATIONS, Memory, conversation_of
from proxy.wire.chat_request import function_tool


def said(*texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


HISTORY = ("Rules.", "One?", "One.", "Two?", "Two.", "Three?")


def sent(memory, messages, key="one", model="m", tools=()):
    conversation = conversation_of({"X-Api-Key": key}, model, {"messages": messages})
    memory.recognise(conversation)
    conversation.tools = conversation.listed_tools = list(tools)
    conversation.size, conversation.prompt_tokens = conversation.ends[-1], 9000
    return conversation


def remembering(messages, **options):
    memory = Memory()
    memory.keep(first := sent(memory, messages, **options))
    return memory, first


@pytest.mark.parametrize(
    "messages",
    [
        said(*HISTORY),
        said(*HISTORY, "Three.", "Four?"),
        said("Other rules.", *HISTORY[1:]),
        said(*HISTORY[:-1], "Else?"),
        said("Rules.", *HISTORY[3:]),
        [
            each | {"content": [{"text": each["content"], "cache_control": {}}]}
            for each in said(*HISTORY)
        ],
    ],
)
def test_the_same_conversation(messages):
    memory, first = remembering(said(*HISTORY))
    assert sent(memory, messages).id == first.id


@pytest.mark.parametrize(
    ("messages", "options"),
    [
        (said(*HISTORY), {"key": "two"}),
        (said(*HISTORY), {"model": "other"}),
        (said("Rules.", "One?"), {}),
        (said("Rules.", "One?", "No.", "Why?"), {}),
    ],
)
def test_another_one(messages, options):
    memory, first = remembering(said(*HISTORY))
    assert sent(memory, messages, **options).id != first.id


def test_the_oldest_is_forgotten_and_a_long_run_takes_one_place():
    memory, first = remembering(said(*HISTORY))
    for size in range(2 * MAX_CONVERSATIONS):
        memory.keep(sent(memory, said("Rules.", *["Go."] * (size + 1))))
    assert sent(memory, said(*HISTORY)).id == first.id
    for number in range(MAX_CONVERSATIONS):
        memory.keep(sent(memory, said("Rules.", f"Task {number}.")))
    assert sent(memory, said(*HISTORY)).id != first.id


READ, EDIT = function_tool("read", "Reads.", None), function_tool("edit", "Edits.", None)


@pytest.mark.parametrize(
    ("messages", "tools", "is_rewritten", "reason"),
    [
        (said("Rulez.", *HISTORY[1:]), [], True, "the system message changed at character 5"),
        (said(*HISTORY), [READ], True, "the tools changed"),
        (said(*HISTORY[:3], "Too?", *HISTORY[4:]), [], True, "message 4 was edited"),
        (said("Rules.", *HISTORY[3:]), [], True, "message 2 was removed"),
        (said(*HISTORY), [], True, "the template wrote the earlier messages another way"),
        (said(*HISTORY), [], False, "nothing changed, so the engine dropped it"),
    ],
)
def test_why_it_was_processed_again(messages, tools, is_rewritten, reason):
    memory, first = remembering(said(*HISTORY))
    second = sent(memory, messages, tools=tools)
    miss = cache_miss.find(first, second, Usage(9500, 1000, 1), is_rewritten)
    assert (miss.tokens, miss.reason) == (8000, reason)
    assert cache_miss.find(first, second, Usage(9500, 8500, 1), is_rewritten) is None


def test_a_new_last_message_is_new_work():
    memory, first = remembering(said(*HISTORY[:-1], "A long document. " * 1000))
    second = sent(memory, said(*HISTORY[:-1], "Another one. " * 1000))
    assert cache_miss.find(first, second, Usage(9000, 500, 1), is_rewritten=True) is None


@pytest.mark.parametrize(
    "words", ["The tool edit is now available.", "These tools are now available: ls, edit"]
)
def test_a_loaded_tool_has_its_place_even_if_the_conversation_was_forgotten(words):
    conversation = sent(Memory(), said(*HISTORY[:3], words, *HISTORY[4:]), tools=[EDIT, READ])
    assert steady_tools.describe_changes(conversation, Memory(), 5) == [READ]
    assert [(note.place, "Edits." in note.text) for note in conversation.notes] == [(3, True)]


def test_a_withdrawn_tool_stays_in_the_list_and_the_model_is_told():
    memory, _ = remembering(said(*HISTORY[:4]), tools=[READ, EDIT])
    conversation = sent(memory, said(*HISTORY), tools=[READ])
    assert steady_tools.describe_changes(conversation, memory, 5) == [READ, EDIT]
    notes = [(note.place, note.text) for note in conversation.notes]
    assert notes == [(5, "The tool edit can no longer be called.")]


def test_the_list_outlives_a_compaction():
    memory, first = remembering(said(*HISTORY), tools=[READ, EDIT])
    first.listed_tools = [READ]
    conversation = sent(memory, said("Rules.", "So far: this."), tools=[EDIT, READ])
    assert steady_tools.describe_changes(conversation, memory, 1) == [READ]
    assert [(note.place, "Edits." in note.text) for note in conversation.notes] == [(1, True)]
