"""Through the proxy, a model that wants to write a text can do so only if the text is valid."""

import json

import pytest

from tests.support.llama import EOS_ID
from tests.support.model_file import SERVER_FLAGS, serve
from tests.support.models import HERMES, LAGUNA, MISTRAL, template
from tests.support.processes import Proxy
from tests.support.tiny_model import write_talker
from tests.support.web import ARGUMENTS, QUESTION, chat, fetch

SEATS = {
    "type": "object",
    "properties": {"why": {"type": "string"}, "seats": {"type": "integer", "maximum": 9}},
    "required": ["seats"],
}
TOOLS = [
    {"type": "function", "function": {"name": "book", "parameters": SEATS, "strict": True}},
    {"type": "function", "function": {"name": "hold", "parameters": SEATS}},
]
NO_THOUGHT = {"chat_template_kwargs": {"enable_thinking": False}}
APIS = ("--api", "messages", "--api", "responses")


def call(name, seats):
    written = json.dumps({"name": name, "arguments": {"seats": seats, "why": "é"}})
    return f"<tool_call>\n{written}\n</tool_call>"


PROSE = f"Write `<tool_call>`, like so: 漢\n```\n{call('any', 77)}\n```\nSee?"
THOUGHT = f"Not {call('book', 77)} but</think>Booking.\n{call('book', 2)}"
TWO_CALLS = f"{call('book', 1)}\n{call('book', 2)}"
ANSWER, MISFIT, REORDERED = '{"why": "a", "seats": 2}', '{"seats": 77}', '{"seats": 2, "why": "a"}'
CALLS = [call(name, seats) for name in ("book", "hold", "other") for seats in (2, 77, "x")]
TEXTS = [PROSE, THOUGHT, TWO_CALLS, ANSWER, MISFIT, REORDERED, f"Hm.</think>{ANSWER}", *CALLS]


@pytest.fixture(scope="module", params=SERVER_FLAGS.values(), ids=SERVER_FLAGS)
def server(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("talker") / "model.gguf"
    wants = write_talker(path, TEXTS, HERMES.template, HERMES.eos)
    started = serve(path, *request.param)
    started.wants = {text: fields | {"temperature": 0} for text, fields in wants.items()}
    yield started
    started.stop()


@pytest.fixture(scope="module")
def proxy(server):
    started = Proxy(server.url, *APIS)
    yield started
    started.stop()


@pytest.fixture
def say(server, proxy):
    def say(text, to=proxy, **fields):
        reply = chat(to, **{"tools": TOOLS} | NO_THOUGHT | server.wants[text] | fields)
        assert reply.response.status == 200, reply.error
        return reply

    return say


def made(reply):
    return [(name, arguments["seats"]) for name, arguments in reply.parsed_calls]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_needs_an_offered_name_and_arguments_that_fit(choice, say):
    assert made(say(call("hold", 2), tool_choice=choice)) == [("hold", 2)]
    assert made(say(TWO_CALLS, tool_choice=choice)) == [("book", 1), ("book", 2)]
    assert made(say(call("book", 77), tool_choice=choice)) == []
    assert made(say(call("hold", 77), tool_choice=choice)) == [("hold", 77)]
    assert made(say(call("hold", "x"), tool_choice=choice)) == []
    assert made(say(call("other", 2), tool_choice=choice)) == []


def test_text_reasoning_and_quoted_markers_are_free(say, server, start_proxy):
    assert say(PROSE).content == PROSE
    reply = say(THOUGHT, chat_template_kwargs={"enable_thinking": True})
    assert ("77" in reply.reasoning, reply.content, made(reply)) == (
        True,
        "Booking.",
        [("book", 2)],
    )
    unrescued = start_proxy(server, "--no-rescue")
    unfinished = say(ANSWER, unrescued, chat_template_kwargs={"enable_thinking": True})
    assert (unfinished.reasoning, unfinished.finish) == (ANSWER, "stop")


@pytest.mark.parametrize(
    "setting, unheld", [("always", []), ("strict", ["hold"]), ("forced", ["book", "hold"])]
)
def test_constrain(setting, unheld, server, start_proxy, say):
    proxy = start_proxy(server, "--constrain", setting)
    assert [name for name in ("book", "hold") if say(call(name, 77), proxy).calls] == unheld
    assert not say(call("hold", 77), proxy, tool_choice="required").calls
    assert bool(say(call("other", 77), proxy, tools=TOOLS[1:]).calls) == (setting != "always")
    assert say(MISFIT, proxy, tools=None, json_schema=SEATS).content != MISFIT


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools(mode, server, proxy, say):
    picks = [{"type": "function", "function": {"name": "book"}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": picks}}
    assert made(say(TWO_CALLS, tool_choice=choice)) == [("book", 1), ("book", 2)]
    refused = say(call("hold", 2), tool_choice=choice)
    assert not refused.calls and "hold" not in refused.content
    assert (say(PROSE, tool_choice=choice).content == PROSE) == (mode == "auto")

    def on_responses(text):
        picks = [{"type": "function", "name": "book"}]
        request = NO_THOUGHT | {"model": "m", "input": QUESTION, "max_output_tokens": 3}
        request["tools"] = [{"type": "function"} | tool["function"] for tool in TOOLS]
        request["tool_choice"] = {"type": "allowed_tools", "mode": mode, "tools": picks}
        output = fetch(f"{proxy.url}/v1/responses", request | server.wants[text]).json()["output"]
        return [item["name"] for item in output if item["type"] == "function_call"]

    assert (on_responses(TWO_CALLS), on_responses(call("hold", 2))) == (["book", "book"], [])


@pytest.mark.parametrize(
    "path, fields",
    [
        ("chat/completions", {"json_schema": SEATS}),
        ("chat/completions", {"response_format": {"type": "json_object", "schema": SEATS}}),
        (
            "chat/completions",
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SEATS}}},
        ),
        ("responses", {"text": {"format": {"type": "json_schema", "name": "a", "schema": SEATS}}}),
        ("messages", {"output_config": {"format": {"type": "json_schema", "schema": SEATS}}}),
        ("messages", {"output_format": {"type": "json_schema", "schema": SEATS}}),
    ],
)
def test_an_answer_fits_its_schema_in_every_spelling(path, fields, server, proxy):
    def is_said(text):
        asked = {"input": QUESTION, "max_output_tokens": 3} if path == "responses" else {}
        request = (asked or {"messages": QUESTION}) | {"model": "m"} | NO_THOUGHT | fields
        reply = fetch(f"{proxy.url}/v1/{path}", request | server.wants[text])
        assert reply.status == 200, reply.body
        return json.dumps(text).encode() in reply.body

    assert list(filter(is_said, [ANSWER, MISFIT, REORDERED])) == [ANSWER]


def test_reasoning_comes_before_an_answer_only_if_it_is_on(say):
    text, asked = f"Hm.</think>{ANSWER}", {"tools": None, "json_schema": SEATS}
    reply = say(text, **asked, chat_template_kwargs={"enable_thinking": True})
    assert (reply.reasoning, reply.content) == ("Hm.", ANSWER)
    assert "Hm." not in say(text, **asked).response.body.decode()


def test_beside_a_schema_the_model_may_still_call(say):
    assert made(say(call("book", 2), json_schema=SEATS)) == [("book", 2)]
    assert say(ANSWER, json_schema=SEATS).content == ANSWER


def test_prompted_tools_are_held_too(server, start_proxy, say):
    proxy = start_proxy(server, "--prompted-tools", "local")
    assert made(say(call("hold", 2), proxy)) == [("hold", 2)]
    assert made(say(call("hold", "x"), proxy)) == []


def test_a_requests_own_grammar_wins(say):
    reply = say(call("hold", 77), grammar="root ::= .*", tool_choice="none")
    assert reply.content == call("hold", 77)


def test_the_variant_that_the_template_writes_is_forced(llama, start_proxy):
    in_a_list = (
        '[TOOL_CALLS][{"name": "{{ name }}", "arguments": {{ args | tojson }}, "id": "{{ c.id }}"}]'
    )
    model = MISTRAL._replace(template=template(in_a_list, "</s>", "", ""))
    written = '[TOOL_CALLS][{"name": "book", "arguments": {"seats": 2}, "id": "a1b2c3d4e"}]'
    proxy = start_proxy(llama(model, [written], "--special"))
    reply = chat(proxy, tools=TOOLS, tool_choice="required", max_tokens=60)
    assert made(reply) == [("book", 2)]


def test_a_reasoning_budget_leaves_the_openers_tokens_free(llama, start_proxy):
    """The server lets a token that a grammar names by its id match nothing else."""
    model = HERMES._replace(template=HERMES.template.replace("<think>{% else", "<think>\n{% else"))
    proxy = start_proxy(llama(model, parses=True))
    bias = [[ord("\n"), 100], [EOS_ID, -100]]
    for tools in (None, TOOLS):
        reply = chat(proxy, tools=tools, thinking_budget_tokens=50, max_tokens=9, logit_bias=bias)
        assert (reply.reasoning, reply.finish) == ("", "length")


def test_a_budget_stops_counting_at_a_call_that_ends_the_reasoning(llama, start_proxy):
    model = LAGUNA._replace(control=True)
    server = llama(model, [f"Hm.{LAGUNA.call}"], "--special")
    if server.is_old:
        pytest.skip("this build's budget knows only one end tag")
    reply = chat(start_proxy(server), thinking_budget_tokens=6)
    assert (reply.reasoning, reply.parsed_calls) == ("Hm.", [("read_file", ARGUMENTS)])
