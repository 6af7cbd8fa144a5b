"""Turns that would end with nothing, or never end, on a real llama-server."""

import json

import anthropic
import openai
import pytest

from tests.support.admin import ADMIN, ALL_APIS, newest, samples
from tests.support.chooser import Chooser
from tests.support.llama import LlamaServer
from tests.support.models import HARMONY, HERMES
from tests.support.processes import Proxy
from tests.support.web import ARGUMENTS, QUESTION, TOOLS, chat, fetch

CYCLE = "Wait, let me count the rows again. ", "There are pears and plums.\n"
ZEROS = "0, " * 40
OPENED_CALL, LONG_VALUE = '<tool_call>\n{"name": "read_file", "arguments": {"path": "', "So it is. "
MODEL = Chooser(
    HERMES,
    {
        "Row 1, row": [None, " 2."],
        " 2.": ["</think>"],
        "</think>": [None, "Four."],
        "Four.": [None],
        "I will look.</think>": [None, HERMES.call],
        HERMES.call: [None, "Four."],
        "Easy.</think>": ["Four."],
        "Look.\n": [HERMES.call],
        "Hm.</think>": ["END"],
        "END": ["Four."],
        "Blank.\n": [None, "0, 0\n"],
        "0, 0\n": ["0, 0\n"],
        "Calling.</think>": [HERMES.call, "Four."],
        CYCLE[0]: [CYCLE[1]],
        CYCLE[1]: [CYCLE[0]],
        "The list is [": [ZEROS],
        ZEROS: [ZEROS],
        "Write it.\n": [OPENED_CALL],
        OPENED_CALL: [LONG_VALUE],
        LONG_VALUE: [LONG_VALUE],
    },
)
SET_UPS = {"no flags": (True, ()), "the flag": (False, ()), "--special": (False, ("--special",))}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module", params=SET_UPS)
def server(request, tmp_path_factory):
    parses, flags = SET_UPS[request.param]
    server = LlamaServer(tmp_path_factory.mktemp("model"), HERMES, MODEL, *flags, parses=parses)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def sieve(server):
    proxy = Proxy(server.url, *ALL_APIS, *ADMIN)
    yield proxy
    proxy.stop()
    assert "Traceback" not in proxy.log


def ask(proxy, start, stream=False, **fields):
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    return chat(proxy, stream=stream, **{"max_tokens": 400} | MODEL.begins(start) | usage | fields)


def chunks_of(reply):
    is_stream = "event-stream" in reply.response.headers["Content-Type"]
    return reply.response.events() if is_stream else [reply.response.json()]


def usage_of(reply):
    (usage,) = (chunk["usage"] for chunk in chunks_of(reply) if chunk.get("usage"))
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    return usage["prompt_tokens"], usage["completion_tokens"]


@either_way
def test_a_turn_that_ends_inside_its_reasoning_goes_on_as_one_reply(stream, sieve):
    reply = ask(sieve, "Row 1, row", stream)
    assert (reply.reasoning, reply.content, reply.finish) == ("Row 1, row 2.", "Four.", "stop")
    chunks = chunks_of(reply)
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert len({(chunk["id"], chunk["created"], chunk["object"]) for chunk in chunks}) == 1
    assert [choice["finish_reason"] for choice in choices if choice["finish_reason"]] == ["stop"]
    assert (
        sum("role" in (choice.get("delta") or choice.get("message") or ()) for choice in choices)
        == 1
    )
    assert reply.response.body.count(b"[DONE]") == stream
    healthy_prompt, _ = usage_of(ask(sieve, "Easy.</think>", stream))
    assert usage_of(reply) == (healthy_prompt, 6)  # with both end tokens


@either_way
def test_a_turn_that_ends_after_its_reasoning_goes_on_to_its_call(stream, sieve):
    reply = ask(sieve, "I will look.</think>", stream)
    assert (reply.reasoning, reply.content) == ("I will look.", "")
    assert (reply.parsed_calls, reply.finish) == ([("read_file", ARGUMENTS)], "tool_calls")


@either_way
def test_the_token_limit_holds_for_all_parts_together(stream, sieve):
    reply = ask(sieve, "Blank.\n", stream, max_tokens=10)
    assert (reply.content, reply.finish, usage_of(reply)[1]) == ("", "length", 10)
    assert reply.reasoning.split("\n") == ["Blank.", *["0, 0"] * 8]
    spent = ask(sieve, "Blank.\n", stream, max_tokens=2)
    assert (spent.reasoning, usage_of(spent)[1]) == ("Blank.", 2)


@either_way
def test_each_of_several_choices_is_rescued(stream, sieve):
    reply = ask(sieve, "Row 1, row", stream, n=2)
    said, finishes = {0: "", 1: ""}, []
    for choice in (choice for chunk in chunks_of(reply) for choice in chunk["choices"]):
        part = choice.get("delta") or choice.get("message") or {}
        said[choice["index"]] += (part.get("reasoning_content") or "") + (part.get("content") or "")
        finishes += [choice["index"]] if choice["finish_reason"] else []
    assert said == dict.fromkeys((0, 1), "Row 1, row 2.Four.")
    assert (sorted(finishes), usage_of(reply)[1]) == ([0, 1], 12)


@either_way
@pytest.mark.parametrize("start", ["Row 1, row", CYCLE[0]], ids=["empty", "loop"])
def test_the_official_sdks_get_the_answer_on_the_other_apis(start, stream, sieve):
    request = {"model": "m", "extra_body": MODEL.begins(start)}
    messages = anthropic.Anthropic(base_url=sieve.url, api_key="none").messages
    responses = openai.OpenAI(base_url=f"{sieve.url}/v1", api_key="none").responses
    asked = request | {"messages": QUESTION, "max_tokens": 400}
    if stream:
        with messages.stream(**asked) as events:
            message = events.get_final_message()
        with responses.stream(**request, input="How many?") as events:
            response = events.get_final_response()
    else:
        message, response = messages.create(**asked), responses.create(**request, input="How many?")
    assert [block.type for block in message.content] == ["thinking", "text"]
    assert (message.content[1].text, message.stop_reason) == ("Four.", "end_turn")
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert (response.output_text, response.status) == ("Four.", "completed")
    assert message.usage.output_tokens == response.usage.output_tokens > 5


@either_way
def test_reasoning_that_loops_is_ended(stream, sieve):
    reply = ask(sieve, CYCLE[0], stream, max_tokens=30_000)
    assert (reply.content, reply.finish) == ("Four.", "stop")
    assert 2000 < len(reply.reasoning) < 3500
    assert ("".join(CYCLE) * 100).startswith(reply.reasoning)
    prompt, written = usage_of(reply)
    assert prompt == usage_of(ask(sieve, "Easy.</think>", stream))[0]
    assert written == sum(reply.reasoning.count(each.strip()) for each in CYCLE) + 3


def test_a_model_that_is_kept_from_ending_cannot_repeat_itself_for_ever(sieve):
    reply = ask(sieve, "Blank.\n", max_tokens=None)
    assert (reply.content, reply.finish) == ("Four.", "stop")


def test_an_array_and_a_calls_arguments_are_no_loop(sieve):
    reply = ask(sieve, "The list is [", max_tokens=100)
    assert (reply.reasoning.count("0"), reply.finish) == (99 * 40, "length")
    reply = ask(sieve, "Write it.\n", max_tokens=600)
    assert ((reply.reasoning + reply.content).count("So it is."), reply.finish) == (598, "length")


@either_way
def test_turns_that_have_ended_well_are_left_alone(stream, sieve):
    before = samples(sieve).get(("rescues_total", "hermes"))
    answer, call = ask(sieve, "Easy.</think>", stream), ask(sieve, "Look.\n", stream)
    assert (answer.content, usage_of(answer)[1]) == ("Four.", 3)
    assert (call.parsed_calls, call.content) == ([("read_file", ARGUMENTS)], "")
    stopped = ask(sieve, "Hm.</think>", stream, stop=["END"])
    assert (stopped.content, stopped.finish) == ("", "stop")
    prefill = [*QUESTION, {"role": "assistant", "content": "Four."}]
    complete = ask(sieve, "Four.", stream, messages=prefill)
    assert (complete.content, complete.finish, usage_of(complete)[1]) == ("", "stop", 1)
    assert samples(sieve).get(("rescues_total", "hermes")) == before


def test_a_json_answer_is_still_held_after_a_rescue(sieve):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 4}}}
    reply = ask(sieve, CYCLE[0], tools=None, response_format=schema)
    assert json.loads(reply.content) == 4


@either_way
def test_under_tool_choice_none_the_model_answers(stream, sieve):
    assert ask(sieve, "Calling.</think>", stream).parsed_calls == [("read_file", ARGUMENTS)]
    reply = ask(sieve, "Calling.</think>", stream, tool_choice="none")
    assert (reply.content, reply.calls) == ("Four.", [])


def test_a_rescue_is_noted_logged_and_counted(sieve):
    before = samples(sieve).get(("rescues_total", "hermes"), 0), sieve.log.count("with no answer")
    ask(sieve, "Row 1, row")
    entry = newest(sieve)
    assert [note["kind"] for note in entry["parsed"]["notes"]] == entry["flags"] == ["rescue"]
    assert ["content", "Four."] in entry["regions"]
    after = samples(sieve)["rescues_total", "hermes"], sieve.log.count("with no answer")
    assert after == (before[0] + 1, before[1] + 1)


def test_the_switch_turns_both_rescues_off(server, start_proxy):
    proxy = start_proxy(server, "--no-rescue")
    reply = ask(proxy, "Row 1, row")
    assert (reply.reasoning, reply.content, reply.finish) == ("Row 1, row", "", "stop")
    assert ask(proxy, CYCLE[0]).finish == "length"


def test_a_recurrent_model_goes_on(llama, start_proxy):
    proxy = start_proxy(llama(HERMES, MODEL, parses=True, recurrent=True))
    for start in ("Row 1, row", CYCLE[0]):
        assert ask(proxy, start).content == "Four."


@pytest.mark.parametrize("parses", [True, False], ids=["no flags", "the flag"])
def test_a_recurrent_model_that_said_nothing_is_asked_again(parses, llama, start_proxy):
    server = llama(HERMES, Chooser(HERMES, {"": [None]}), parses=parses, recurrent=True)
    proxy = start_proxy(server, "--route", "chat")
    reply = chat(proxy, stream=False, max_tokens=20)
    assert (reply.response.status, reply.finish) == (200, "stop")
    assert "asked once more" in proxy.log
    assert fetch(f"{server.url}/health").status == 200


def test_reasoning_that_the_engine_has_parsed_goes_on_too(llama, start_proxy):
    """A request for `verbose` needs the server's own chat route."""
    proxy = start_proxy(llama(HERMES, MODEL, parses=True))
    for stream in (False, True):
        reply = ask(proxy, "Row 1, row", stream, tools=None, verbose=True)
        assert (reply.reasoning, reply.content) == ("Row 1, row 2.", "Four.")


@pytest.mark.parametrize("parses", [True, False], ids=["no flags", "the flag"])
def test_channels(parses, llama, start_proxy):
    analysis, final = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
    choices = {
        analysis + "Count": [None, " them."],
        " them.": ["<|end|><|start|>assistant"],
        analysis + "Done.<|end|>": [None, "<|start|>assistant" + final],
        analysis + CYCLE[0]: [CYCLE[1]],
        CYCLE[1]: [CYCLE[1]],
        "<|end|><|start|>assistant": [None, final],
        "<|start|>assistant" + final: [None, "Four."],
        final: [None, "Four."],
        "Four.": [None],
    }
    # The line break keeps the prompt from ending in one of the tokens above.
    opening = "{% if add_generation_prompt %}"
    model = HARMONY._replace(template=HARMONY.template.replace(opening, opening + "{{ '\\n' }}"))
    chooser = Chooser(model, choices)
    proxy = start_proxy(llama(model, chooser, "--special", parses=parses))
    for start, thought in [
        ("Count", "Count them."),
        ("Done.<|end|>", "Done."),
        (CYCLE[0], CYCLE[0]),
    ]:
        reply = chat(proxy, max_tokens=400, **chooser.begins(analysis + start))
        assert (reply.content, reply.finish) == ("Four.", "stop")
        assert reply.reasoning.startswith(thought)


@pytest.mark.parametrize("parses", [True, False], ids=["no flags", "the flag"])
def test_budgets_where_the_prompt_opens_the_reasoning(parses, llama, start_proxy):
    choices = {
        "": ["Hmm."],
        "Hmm.": [OPENED_CALL, "</think>"],
        OPENED_CALL: ["é.py"],
        "é.py": ['", "limit": '],
        '", "limit": ': ["40}}\n</tool_call>"],
        "40}}\n</tool_call>": [None],
        "</think>": ["Four."],
        "Four.": [None],
    }
    server = llama(HERMES, Chooser(HERMES, choices), parses=parses)
    proxy = start_proxy(server)
    none = chat(proxy, thinking_budget_tokens=0)
    assert (none.reasoning, none.content) == ("", "Four.")
    endless = chat(proxy, thinking_budget_tokens=1, ignore_eos=True, max_tokens=8)
    assert (endless.reasoning, endless.finish) == ("Hmm.", "length")
    if parses:
        call = chat(proxy, thinking_budget_tokens=3, tool_choice="required")
        assert (call.reasoning, call.parsed_calls) == ("Hmm.", [("read_file", ARGUMENTS)])


def test_the_fourth_equal_call_and_result_is_reported(sieve):
    def history(*results):
        call = {"name": "read_file", "arguments": '{"path": "a"}'}
        for number, result in enumerate(results):
            calls = [{"id": f"c{number}", "type": "function", "function": call}]
            yield {"role": "assistant", "content": "", "tool_calls": calls}
            output = f"Chunk ID: {number}\nWall time: 0.{number} seconds\n{result}"
            yield {"role": "tool", "tool_call_id": f"c{number}", "content": output}

    for results, flags in [("aaa", []), ("abaaa", []), ("baaaa", ["repeat"])]:
        request = {"messages": [*QUESTION, *history(*results)], "tools": TOOLS}
        reply = fetch(f"{sieve.url}/v1/chat/completions", request | MODEL.begins("Easy.</think>"))
        assert reply.json()["choices"][0]["message"]["content"] == "Four."
        assert newest(sieve)["flags"] == flags
    assert samples(sieve)["repeated_calls_total", "hermes"] == 1
    assert sieve.log.count("four times running") == 1
