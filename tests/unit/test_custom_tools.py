"""Chat's custom tools, as functions with one string and back."""

import copy

import openai.types.chat
import pytest

from proxy.apis.chat.custom_tools import custom_names, from_custom, to_custom_call
from proxy.wire.chat_request import function_tool, tool_call
from proxy.wire.errors import ApiError
from tests.support.web import QUESTION

GRAMMAR = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: X"}}
SQL = {"type": "custom", "custom": {"name": "sql", "description": "Runs SQL.", "format": GRAMMAR}}
PICK_SQL = {"type": "custom", "custom": {"name": "sql"}}
PICKED_SQL = {"type": "function", "function": {"name": "sql"}}
LS = function_tool("ls", "Lists.", None)
CALL = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": 'SELECT "é"\n'}}


def test_tools_choice_and_history_become_functions():
    turn = {"role": "assistant", "tool_calls": [CALL, tool_call("b", "ls", "{}")]}
    request = {"tools": [LS, SQL], "tool_choice": PICK_SQL, "messages": [*QUESTION, turn]}
    original = copy.deepcopy(request)
    sent = from_custom(request)
    assert request == original
    assert custom_names(request) == {"sql"}
    assert sent["tools"][0] == LS
    function = sent["tools"][1]["function"]
    assert function["description"].startswith("Runs SQL.")
    assert function["description"].endswith("start: X")
    assert function["parameters"]["required"] == ["input"]
    assert sent["tool_choice"] == PICKED_SQL
    first, second = sent["messages"][-1]["tool_calls"]
    assert first == tool_call("a", "sql", '{"input":"SELECT \\"é\\"\\n"}')
    assert second == turn["tool_calls"][1]
    assert to_custom_call(first) == CALL
    openai.types.chat.ChatCompletionMessageCustomToolCall.model_validate(to_custom_call(first))


def test_allowed_tools_may_name_a_custom_one():
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [PICK_SQL]}}
    sent = from_custom({"tools": [SQL], "tool_choice": choice})
    assert sent["tool_choice"]["allowed_tools"] == {"mode": "auto", "tools": [PICKED_SQL]}


@pytest.mark.parametrize(
    "body", [{"tools": [LS], "messages": QUESTION}, {"tools": 5, "messages": [{"tool_calls": 1}]}]
)
def test_a_request_with_no_custom_tool_is_untouched(body):
    assert from_custom(body) is body
    assert not custom_names(body)


@pytest.mark.parametrize(
    "arguments, text",
    [('{"query": "x"}', "x"), ('{"a": "x", "b": "y"}', '{"a": "x", "b": "y"}'), ('{"in', '{"in')],
)
def test_odd_arguments_are_not_lost(arguments, text):
    call = to_custom_call(tool_call("a", "sql", arguments) | {"index": 2})
    assert (call["index"], call["custom"]["input"]) == (2, text)


@pytest.mark.parametrize(
    "body, field",
    [
        ({"tools": [{"type": "custom"}]}, "tools.0.custom.name"),
        ({"messages": [{"tool_calls": [PICK_SQL]}]}, "messages.0.tool_calls.0.custom.input"),
    ],
)
def test_a_malformed_custom_entry_names_the_field(body, field):
    with pytest.raises(ApiError) as caught:
        from_custom(body)
    assert (caught.value.status, caught.value.param) == (400, field)
