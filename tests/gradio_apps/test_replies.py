"""A Gradio app answers as a model that calls tools, on all three APIs."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from proxy.wire.chat_request import text_of
from tests.support.processes import eventually
from tests.support.web import ARGUMENTS, PARAMETERS, QUESTION, TOOLS, chat, fetch, send

CALL = f"<tool_call>\n{json.dumps({'name': 'read_file', 'arguments': ARGUMENTS})}\n</tool_call>"
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "First."},
    {"role": "assistant", "content": "Earlier answer."},
    {"role": "user", "content": "Second."},
]


def growing(text, size=9):
    return [text[:end] for end in range(size, len(text) + size, size)]


def thinking(thought, text):
    """The steps of an app that shows a placeholder, then its thought, and then its text."""

    def said(content, **metadata):
        return {"role": "assistant", "content": content, "metadata": metadata}

    steps = [[said(each, title="Thinking"), said("…")] for each in growing(thought, 3)]
    return [[said("…")], *steps, *([steps[-1][0], said(each)] for each in growing(text))]


def texts(messages):
    return [(each["role"], text_of(each["content"])) for each in messages]


def chat_loop(url, stream):
    client, history = openai.OpenAI(base_url=f"{url}/v1", api_key="key"), list(QUESTION)
    while True:
        request = {"model": "any", "messages": history, "tools": TOOLS}
        if stream:
            with client.chat.completions.stream(**request) as events:
                reply = events.get_final_completion()
        else:
            reply = client.chat.completions.create(**request)
        said = reply.choices[0].message
        assert reply.usage is None
        calls = said.tool_calls or []
        yield (
            said.reasoning_content,
            said.content,
            [json.loads(c.function.arguments) for c in calls],
        )
        history += [said, {"role": "tool", "tool_call_id": calls[0].id, "content": "a + b"}]


def messages_loop(url, stream):
    client, history = anthropic.Anthropic(base_url=url, api_key="key"), list(QUESTION)
    tools = [{"name": "read_file", "input_schema": PARAMETERS}]
    while True:
        request = {"model": "any", "max_tokens": 99, "messages": history, "tools": tools}
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
        thought, text, *uses = reply.content
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (0, 0)
        yield thought.thinking, text.text, [use.input for use in uses]
        result = {"type": "tool_result", "tool_use_id": uses[0].id, "content": "a + b"}
        history += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]


def responses_loop(url, stream):
    client, history = openai.OpenAI(base_url=f"{url}/v1", api_key="key"), list(QUESTION)
    tools = [{"type": "function", "name": "read_file", "parameters": PARAMETERS}]
    while True:
        request = {"model": "any", "input": history, "tools": tools}
        if stream:
            with client.responses.stream(**request) as events:
                reply = events.get_final_response()
        else:
            reply = client.responses.create(**request)
        thought, _, *calls = reply.output
        assert reply.usage.total_tokens == 0
        yield thought.content[0].text, reply.output_text, [json.loads(c.arguments) for c in calls]
        result = {"type": "function_call_output", "call_id": calls[0].call_id, "output": "a + b"}
        history += [*reply.output, result]


@pytest.mark.parametrize("app", ["stock", "blocks"])
def test_each_sdk_completes_a_tool_loop(app, apps, serve):
    proxy = serve(app)
    for loop in (chat_loop, messages_loop, responses_loop):
        for stream in (False, True):
            turns = loop(proxy.url, stream)
            apps.plays(*thinking("I must look.", f"One moment.\n{CALL}"))
            assert next(turns) == ("I must look.", "One moment.", [ARGUMENTS])
            apps.plays(*thinking("Now I know.", "It adds two numbers."))
            assert next(turns) == ("Now I know.", "It adds two numbers.", [])
            told = json.dumps(apps.last_inputs)
            for text in ("You can call", "What does it do?", "One moment.", "read_file:\\na + b"):
                assert told.count(text) == 1


def test_without_a_history_input_the_conversation_is_in_the_message(apps, serve):
    proxy = serve("stock")
    apps.plays("Yes.")
    chat(proxy, tools=None)
    assert apps.last_inputs["message"] == "What does it do?"
    assert chat(proxy, tools=None, messages=HISTORY).content == "Yes."
    assert apps.last_inputs["history"] == []
    assert apps.last_inputs["message"] == (
        "Be brief.\n\nThe conversation so far:\n\nUser: First.\n\nAssistant: Earlier answer.\n\n"
        "Now write only the assistant's reply to this:\n\nUser: Second."
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "This?"}]}]
    chat(proxy, tools=None, messages=messages, response_format={"type": "json_object"})
    assert all(each in apps.last_inputs["message"] for each in ("This?", "left out", "JSON"))


def test_each_input_of_an_app_from_blocks_gets_its_value(apps, serve):
    proxy = serve("blocks")
    apps.plays(*growing("The new answer."))
    fields = {"max_tokens": 32000, "temperature": 0, "reasoning_effort": "xhigh"}
    assert chat(proxy, tools=None, messages=HISTORY, stream=True, **fields).content == (
        "The new answer."
    )
    inputs = apps.last_inputs
    assert texts(inputs.pop("chat")) == [("user", "First."), ("assistant", "Earlier answer.")]
    assert inputs.pop("box") == {"text": "Second.", "files": []}
    assert list(inputs.values()) == ["Be brief.", 4096, 0.1, "High", "small"]
    for fields, effort in [
        ({}, "Low"),
        ({"reasoning_effort": "minimal"}, "Low"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "Off"),
    ]:
        chat(proxy, tools=None, **fields)
        assert list(apps.last_inputs.values())[1:] == [[], "", 1024, 0.7, effort, "small"]


def test_a_chat_interface_with_settings(apps, serve):
    proxy = serve("with_settings")
    apps.plays("Yes.")
    chat(proxy, tools=None, max_completion_tokens=7)
    assert list(apps.last_inputs.values()) == ["What does it do?", "You are friendly.", 7, 0.95]


def test_an_app_that_takes_only_the_chat(apps, serve):
    apps.plays(*growing("The new answer."))
    reply = chat(serve("two_steps"), tools=None, messages=HISTORY, stream=True)
    assert reply.content == "The new answer."
    assert texts(apps.last_inputs["history"]) == [
        ("user", "Be brief.\n\nFirst."),
        ("assistant", "Earlier answer."),
        ("user", "Second."),
    ]


def test_what_an_app_changes_is_not_repeated(apps, serve):
    proxy = serve("stock")
    thought = {"role": "assistant", "content": "Let me see", "metadata": {"title": "Thought"}}
    for steps, reasoning, content in [
        (["…", "Thinking.", "Thinking..", "Thinking...", "The end"], "", "The end"),
        (["It▌", "It adds▌", "It adds up▌", "It adds up."], "", "It adds up."),
        ([*growing("<think>Let me see</think>So", 2), [thought, "So no."]], "Let me see", "So no."),
        ([*growing("Use a*b in here", 3), "Use `a*b` in here."], "", None),
        (["…"], "", ""),
    ]:
        apps.plays(*steps)
        whole, streamed = (chat(proxy, stream=stream) for stream in (False, True))
        assert (whole.reasoning, whole.content) == (
            reasoning,
            steps[-1] if content is None else content,
        )
        assert (streamed.reasoning, streamed.finish) == (reasoning, "stop")
        assert streamed.content == ("Use a*b in here." if content is None else content)


def test_a_call_comes_from_the_final_output(apps, serve):
    proxy = serve("stock", "--stream-arguments")
    for call in (CALL, CALL.splitlines()[1]):
        apps.plays(*growing(call.replace("read_file", "read_fill").replace("40", "4")), call)
        reply = chat(proxy, stream=True)
        assert (reply.content, reply.parsed_calls) == ("", [("read_file", ARGUMENTS)])


def test_text_is_streamed_and_a_client_that_leaves_stops_the_app(apps, serve):
    apps.plays("One", "One two", *[step for n in range(3000) for step in (0.02, f"One two {n}")])
    request = {"messages": QUESTION, "stream": True}
    connection = send(f"{serve('stock').url}/v1/chat/completions", request)
    response = connection.getresponse()
    assert b'"content":"One"' in response.readline()
    assert apps.state["ended"] == 0
    response.close()
    connection.close()
    eventually(lambda: apps.state["ended"] == 1)


def test_a_stop_sequence(apps, serve):
    apps.plays(*growing("One two END three", 1))
    request = {"model": "m", "max_tokens": 9, "messages": QUESTION, "stop_sequences": ["END"]}
    proxy = serve("stock")
    reply = fetch(f"{proxy.url}/v1/messages", request).json()
    assert (reply["content"][0]["text"].strip(), reply["stop_sequence"]) == ("One two", "END")
    assert chat(proxy, stream=True, stop="END").content.strip() == "One two"


def test_an_apps_error_has_the_shape_of_the_clients_api(apps, serve):
    proxy = serve("stock")
    request = {"model": "m", "max_tokens": 9, "messages": QUESTION, "stream": True}
    apps.plays("…", {"error": "Out of quota."})
    for path, body, kind in [
        ("chat/completions", request, "server_error"),
        ("messages", request, "api_error"),
        ("responses", {"input": "Hi"}, "server_error"),
    ]:
        response = fetch(f"{proxy.url}/v1/{path}", body)
        error = response.json()["error"]
        assert (response.status, error["type"]) == (502, kind)
        assert error["message"] == "the Gradio app failed: Out of quota."
    apps.plays("One", "One two", 0.2, {"error": None})
    reply = chat(proxy, stream=True)
    assert (reply.content, reply.finish) == ("One", None)
    assert "it gave no reason" in reply.error["message"]
    assert fetch(f"{proxy.url}/v1/messages", request).events()[-1]["type"] == "error"
    events = fetch(f"{proxy.url}/v1/responses", {"input": "Hi", "stream": True}).events()
    assert events[-1]["type"] == "response.failed"
    assert chat(proxy).response.status == 502


def test_requests_that_no_app_can_answer(serve):
    proxy = serve("stock")
    for body in ({"messages": QUESTION, "n": 2}, {"messages": []}, {"messages": [1]}, {}, b"{"):
        response = fetch(f"{proxy.url}/v1/chat/completions", body)
        assert (response.status, response.json()["error"]["type"]) == (400, "invalid_request_error")
    counted = fetch(f"{proxy.url}/v1/messages/count_tokens", {"model": "m", "messages": QUESTION})
    assert counted.json()["error"]["type"] == "not_found_error"


def test_a_full_queue_is_tried_again(apps, serve):
    apps.plays(0.4, "Yes.")
    for retries, statuses in ((0, {200, 503}), (30, {200})):
        proxy = serve("unstreamed", "--retries", retries)
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(chat, [proxy] * 4))
        assert {reply.response.status for reply in replies} == statuses
        assert all(each.content == "Yes." or "is full" in each.error["message"] for each in replies)
