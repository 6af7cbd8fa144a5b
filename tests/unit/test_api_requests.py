"""Messages and Responses requests, as chat requests."""

import jsonschema
import pytest

from proxy.apis.messages.request import translate as messages
from proxy.apis.responses.request import translate as responses
from proxy.wire.errors import ApiError
from tests.support.web import PARAMETERS, QUESTION

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
TOOL = {"name": "read_file", "input_schema": PARAMETERS}


def text(value, kind="text", **more):
    return {"type": kind, "text": value, **more}


def call(call_id, name="read_file", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def from_messages(**fields):
    return messages({"model": "m", "max_tokens": 9, "messages": QUESTION} | fields)[0]


def from_responses(**fields):
    return responses({"model": "m", "input": "Hi"} | fields)[0]


def claude_code_turns(billing):
    use = {"type": "tool_use", "name": "read_file", "input": {}}
    result = {"type": "tool_result", "cache_control": {"type": "ephemeral"}}
    reference = {"type": "tool_reference", "tool_name": "later"}
    return {
        "system": [text(f"x-anthropic-billing-header: cch={billing};"), text("Be brief.")],
        "messages": [
            {"role": "user", "content": [text("Hi", cache_control={}), IMAGE]},
            {"role": "system", "content": "Late."},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "", "signature": ""},
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "redacted_thinking", "data": "x"},
                    text("Sure."),
                    *(use | {"id": each} for each in "abc"),
                ],
            },
            {
                "role": "user",
                "content": [
                    result | {"tool_use_id": "a", "content": [IMAGE]},
                    result | {"tool_use_id": "b", "content": "Gone.", "is_error": True},
                    result | {"tool_use_id": "c", "content": [reference]},
                ],
            },
            {"role": "assistant", "content": [use | {"id": "d"}]},
            {"role": "user", "content": [result | {"tool_use_id": "d"}]},
            {"role": "system", "content": [text("Be brief."), text("Later.")]},
        ],
    }


def test_a_messages_history():
    assert from_messages(**claude_code_turns(1))["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [text("Hi"), IMAGE_PART, text("Late.")]},
        {
            "role": "assistant",
            "content": "Sure.",
            "reasoning_content": "Hm.",
            "tool_calls": list(map(call, "abc")),
        },
        {"role": "tool", "tool_call_id": "a", "content": "[The image follows.]"},
        {"role": "tool", "tool_call_id": "b", "content": "Error: Gone."},
        {"role": "tool", "tool_call_id": "c", "content": "The tool later is now available."},
        {"role": "user", "content": [IMAGE_PART]},
        {"role": "assistant", "content": "", "tool_calls": [call("d")]},
        {"role": "tool", "tool_call_id": "d", "content": "Later."},
    ]


@pytest.mark.parametrize("size", [2, 4])
def test_each_turn_is_a_prefix_of_the_next(size):
    earlier = claude_code_turns(1)
    earlier = from_messages(**earlier | {"messages": earlier["messages"][:size]})["messages"]
    assert from_messages(**claude_code_turns(2))["messages"][: len(earlier)] == earlier


def test_messages_settings():
    tools = [TOOL | {"name": "later", "defer_loading": True}, TOOL, {"type": "web_search_20250305"}]
    request = from_messages(
        tools=tools,
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        stop_sequences=["END"],
        temperature=1,
        top_k=4,
        thinking={"type": "adaptive", "display": "omitted"},
        output_config={"effort": "high"},
        metadata={"user_id": "x"},
    )
    assert [tool["function"]["name"] for tool in request.pop("tools")] == ["read_file", "later"]
    assert request == {
        "model": "m",
        "messages": QUESTION,
        "max_tokens": 9,
        "temperature": 1,
        "top_k": 4,
        "stop": ["END"],
        "chat_template_kwargs": {"enable_thinking": True},
        "reasoning_effort": "high",
        "tool_choice": "required",
        "parallel_tool_calls": False,
    }


def test_image_addresses_never_reach_the_upstream_as_images():
    block = {"type": "image", "source": {"type": "url", "url": "http://x.invalid/a.png"}}
    part = {"type": "input_image", "image_url": "http://x.invalid/a.png"}
    for request in (
        from_messages(messages=[{"role": "user", "content": [block]}]),
        from_responses(input=[{"role": "user", "content": [part]}]),
    ):
        assert request["messages"][0]["content"].startswith("[An image was left out")


def test_a_responses_history_with_every_kind_of_tool():
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "definition": "start: X"},
    }
    space = {
        "type": "namespace",
        "name": "mcp__fs__",
        "tools": [{"type": "function", "name": "ls"}],
    }
    picture = {"type": "input_image", "image_url": IMAGE_PART["image_url"]["url"]}
    request = from_responses(
        instructions="One.",
        tools=[space, {"type": "web_search"}],
        tool_choice={"type": "custom", "name": "patch"},
        text={"format": {"type": "json_object"}},
        input=[
            {"type": "additional_tools", "tools": [patch]},
            {"role": "developer", "content": [text("Two.", "input_text")]},
            {"type": "message", "role": "user", "content": "Hi"},
            {"role": "user", "content": [text("there", "input_text")]},
            {"type": "reasoning", "summary": [text("H.")], "content": [text("Hm.")]},
            {"role": "assistant", "content": [text("Sure.", "output_text")]},
            {
                "type": "function_call",
                "call_id": "a",
                "namespace": "mcp__fs__",
                "name": "ls",
                "arguments": "",
            },
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
            {"type": "function_call_output", "call_id": "a", "output": [picture]},
            {"role": "developer", "content": "Late."},
            {"type": "custom_tool_call_output", "call_id": "b", "output": "Done."},
        ],
    )
    calls = [call("a", "mcp__fs__ls", ""), call("b", "patch", '{"input":"+x"}')]
    assert request["messages"] == [
        {"role": "system", "content": "One.\n\nTwo."},
        {"role": "user", "content": "Hi\n\nthere"},
        {"role": "assistant", "content": "Sure.", "reasoning_content": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "[The image follows.]"},
        {"role": "tool", "tool_call_id": "b", "content": "Done.\n\nLate."},
        {"role": "user", "content": [IMAGE_PART]},
    ]
    assert [tool["function"]["name"] for tool in request["tools"]] == ["mcp__fs__ls", "patch"]
    assert "start: X" in request["tools"][1]["function"]["description"]
    assert request["tool_choice"] == {"type": "function", "function": {"name": "patch"}}
    assert request["response_format"] == {"type": "json_object"}


def test_tool_choice_with_no_tools_is_dropped():
    assert from_responses(tools=[], tool_choice="auto", parallel_tool_calls=True).keys() == {
        "model",
        "messages",
    }


@pytest.mark.parametrize(
    "translate, fields, field",
    [
        (from_messages, {"model": None}, "model"),
        (from_messages, {"max_tokens": True}, "max_tokens"),
        (from_messages, {"messages": []}, "messages"),
        (from_messages, {"messages": ["Hi"]}, "messages.0"),
        (from_messages, {"messages": [{"role": "robot", "content": ""}]}, "messages.0.role"),
        (from_messages, {"messages": [{"role": "user"}]}, "messages.0.content"),
        (
            from_messages,
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "messages.0.content.0.text",
        ),
        (from_messages, {"system": 5}, "system"),
        (from_messages, {"tools": [{"name": "f"}]}, "tools.0.input_schema"),
        (
            from_messages,
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "tools",
        ),
        (
            from_messages,
            {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "x"}},
            "tool_choice",
        ),
        (from_messages, {"stop_sequences": [1]}, "stop_sequences"),
        (from_responses, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (from_responses, {"input": None}, "input"),
        (
            from_responses,
            {"input": [{"type": "function_call", "name": "f", "arguments": ""}]},
            "input.0.call_id",
        ),
        (from_responses, {"input": [{"type": "item_reference", "id": "x"}]}, "input.0.type"),
        (from_responses, {"tools": [{"type": "web_search"}]}, "tools"),
        (from_responses, {"tool_choice": "required"}, "tool_choice"),
        (from_responses, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
    ],
)
def test_a_malformed_request_names_the_field(translate, fields, field):
    with pytest.raises(ApiError) as caught:
        translate(**fields)
    assert (caught.value.status, caught.value.message.partition(":")[0]) == (400, field)


ENGINE_FIELDS = {
    "grammar": 'root ::= "a"',
    "seed": 7,
    "logit_bias": [[1, False]],
    "cache_prompt": False,
    "continue_final_message": True,
    "id_slot": 0,
}


@pytest.mark.parametrize(
    "translate, own",
    [
        (from_messages, {"metadata": {}, "context_management": {}, "service_tier": "auto"}),
        (from_responses, {"store": False, "include": [], "client_metadata": {}, "user": "u"}),
    ],
)
def test_the_engines_fields_pass_and_the_apis_own_do_not(translate, own):
    extra = {"min_p": 0.1, "temperature": 0, "messages": [], "n": 2}
    chat = translate(**ENGINE_FIELDS, **own, temperature=1, n=2, extra_params=extra)
    assert chat == translate() | ENGINE_FIELDS | {"min_p": 0.1, "temperature": 0}


def test_template_arguments_add_to_the_thinking_setting():
    thinking = {"type": "enabled", "budget_tokens": 50}
    chat = from_messages(thinking=thinking, chat_template_kwargs={"a": 1})
    assert chat["thinking_budget_tokens"] == 50
    assert chat["chat_template_kwargs"] == {"enable_thinking": True, "a": 1}
    off = {"enable_thinking": False}
    chat = from_responses(reasoning={"effort": "low"}, chat_template_kwargs=off)
    assert chat["chat_template_kwargs"] == off


def test_a_strict_tool_stays_strict():
    for chat in (
        from_messages(tools=[TOOL | {"strict": True}]),
        from_responses(tools=[{"type": "function", "name": "f", "strict": True}]),
    ):
        assert chat["tools"][0]["function"]["strict"] is True


def test_a_trailing_assistant_message_stays_last():
    history = [*QUESTION, {"role": "assistant", "content": "The answer is "}]
    assert from_messages(messages=history)["messages"] == history
    assert from_responses(input=history)["messages"] == history


@pytest.mark.parametrize(
    "kind, more, arguments",
    [
        ("bash_20250124", {}, {"restart": True}),
        ("text_editor_20250124", {}, {"command": "undo_edit", "path": "a"}),
        ("text_editor_20250728", {}, {"command": "insert", "path": "a", "insert_text": "b"}),
        ("memory_20250818", {}, {"command": "rename", "old_path": "a", "new_path": "b"}),
        (
            "computer_20250124",
            {"display_width_px": 800, "display_height_px": 600},
            {"action": "scroll", "coordinate": [1, 2], "scroll_direction": "up"},
        ),
    ],
)
def test_a_tool_that_the_client_runs_is_offered_with_a_schema(kind, more, arguments):
    tools = [{"type": kind, "name": "it"} | more, {"type": "web_search_20250305", "name": "web"}]
    (function,) = [tool["function"] for tool in from_messages(tools=tools)["tools"]]
    assert (function["name"], bool(function["description"])) == ("it", True)
    jsonschema.validate(arguments, function["parameters"] | {"additionalProperties": False})
