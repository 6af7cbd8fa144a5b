"""What llama-server's chat parser does beside parsing, on a server with it and on one without."""

import pytest

from tests.support.llama import EOS_ID, LlamaServer, dictate
from tests.support.models import HERMES, LAGUNA, NO_TOOLS
from tests.support.processes import Proxy
from tests.support.web import QUESTION, chat, fetch

APIS = ["--api", "messages", "--api", "responses"]
LETTERS = {"model": "m", "logit_bias": [[ord("a"), 100]], "max_tokens": 20}
NO_THOUGHT = {"chat_template_kwargs": {"enable_thinking": False}}
both_servers = pytest.mark.parametrize("parses", [True, False], ids=["no flags", "the flag"])


@pytest.fixture(scope="module", params=[True, False], ids=["no flags", "the flag"])
def babbler(request, tmp_path_factory):
    server = LlamaServer(tmp_path_factory.mktemp("model"), HERMES, parses=request.param)
    proxy = Proxy(server.url, *APIS)
    yield proxy
    proxy.stop()
    server.stop()
    assert "Traceback" not in proxy.log


def prompt_tokens(proxy, **fields):
    return chat(proxy, tools=None, **LETTERS | fields).response.json()["usage"]["prompt_tokens"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields", [{}, {"continue_final_message": True, "add_generation_prompt": False}]
)
def test_a_prefill_is_in_the_prompt_and_not_in_the_reply(fields, stream, babbler):
    begun = {"messages": [*QUESTION, {"role": "assistant", "content": "one, two,"}]}
    request = begun | fields | NO_THOUGHT
    reply = chat(babbler, tools=None, stream=stream, **LETTERS | request)
    assert (reply.reasoning, reply.content) == ("", "a" * 20)
    # Each character is a token.
    assert prompt_tokens(babbler, **request) == prompt_tokens(babbler, **NO_THOUGHT) + 9


def test_a_prefill_on_messages(babbler):
    def ask(*more):
        request = LETTERS | {"messages": [*QUESTION, *more], "thinking": {"type": "disabled"}}
        reply = fetch(f"{babbler.url}/v1/messages", request).json()
        assert reply["content"] == [{"type": "text", "text": "a" * 20}]
        return reply["usage"]["input_tokens"] + reply["usage"]["cache_read_input_tokens"]

    assert ask({"role": "assistant", "content": "one, two,"}) == ask() + 9


def test_a_call_that_a_prefill_began_is_read_whole(babbler):
    start, rest = HERMES.call[:25], HERMES.call[25:]
    begun = {"messages": [*QUESTION, {"role": "assistant", "content": start}]}
    reply = chat(babbler, **begun | NO_THOUGHT | dictate(HERMES, rest))
    assert ([call["name"] for call in reply.calls], reply.content) == (["read_file"], "")


@pytest.mark.parametrize("stream", [False, True])
def test_a_requests_reasoning_budget(stream, babbler):
    reply = chat(babbler, stream=stream, thinking_budget_tokens=5, **LETTERS)
    assert (reply.reasoning, reply.content) == ("a" * 5, "a" * 14)
    assert chat(babbler, stream=stream, **LETTERS).reasoning == "a" * 20
    assert prompt_tokens(babbler, thinking_budget_tokens=5) == prompt_tokens(babbler)


def test_budget_tokens_on_messages(babbler):
    request = LETTERS | {"messages": QUESTION, "thinking": {"type": "enabled", "budget_tokens": 5}}
    thinking, text = fetch(f"{babbler.url}/v1/messages", request).json()["content"]
    assert (thinking["thinking"], text["text"]) == ("a" * 5, "a" * 14)


@both_servers
def test_the_servers_reasoning_budget(parses, llama, start_proxy):
    server = llama(HERMES, (), "--reasoning-budget", 5, parses=parses)
    if server.is_old:
        pytest.skip("this build applies its budget only where it parses the reply itself")
    reply = chat(start_proxy(server), **LETTERS)
    assert (reply.reasoning, reply.content) == ("a" * 5, "a" * 14)


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_format_none_leaves_reasoning_in_the_content(stream, babbler):
    said = dictate(HERMES, f"Hm.</think>So.{HERMES.call}")
    reply = chat(babbler, reasoning_format="none", stream=stream, **said)
    assert (reply.reasoning, reply.content.removeprefix("<think>")) == ("", "Hm.</think>So.")
    assert [call["name"] for call in reply.calls] == ["read_file"]


def test_the_servers_own_fields_on_messages_and_responses(babbler):
    own = {"model": "m", "grammar": 'root ::= "</think>mine"', "max_tokens": 50}
    message = fetch(f"{babbler.url}/v1/messages", own | {"messages": QUESTION}).json()
    response = fetch(f"{babbler.url}/v1/responses", own | {"input": QUESTION}).json()
    assert message["content"][-1]["text"] == response["output"][-1]["content"][0]["text"] == "mine"


def test_messages_names_the_stop_sequence_on_the_raw_route(llama, start_proxy):
    proxy = start_proxy(llama(HERMES, ["</think>One. Two."], parses=True), *APIS)
    request = {
        "model": "m",
        "messages": QUESTION,
        "max_tokens": 50,
        "stop_sequences": ["Three", "Two"],
    }
    reply = fetch(f"{proxy.url}/v1/messages", request).json()
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "Two")


@both_servers
def test_a_stop_marker_spelt_as_text_ends_the_reply(parses, llama, start_proxy):
    model = LAGUNA._replace(eos="</s>")
    server = llama(model, ["Hm.</think>Done.</assistant>\n<user>More?"], parses=parses)
    reply = chat(start_proxy(server))
    assert (reply.content, reply.finish) == ("Done.", "stop")


@both_servers
@pytest.mark.parametrize("stream", [False, True])
def test_no_stop_token_from_a_model_with_no_row(stream, parses, llama, start_proxy):
    flags = [] if parses else ["--special"]
    proxy = start_proxy(llama(NO_TOOLS, (), *flags, parses=parses))
    reply = chat(proxy, tools=None, stream=stream, logit_bias=[[EOS_ID, 100]])
    assert (reply.content, reply.finish) == ("", "stop")


@both_servers
def test_a_recurrent_model_reuses_the_system_prompt(parses, llama, start_proxy):
    server = llama(HERMES, (), "--metrics", "--parallel", 1, parses=parses, recurrent=True)
    proxy, total = start_proxy(server), [0]

    def processed(*messages):
        system = {"role": "system", "content": "s" * 4000}
        chat(proxy, tools=None, messages=[system, *messages], **LETTERS | {"max_tokens": 1})
        metrics = fetch(f"{server.url}/metrics").body.decode()
        total.append(float(metrics.partition("\nllamacpp:prompt_tokens_total ")[2].split()[0]))
        return total[-1] - total[-2]

    first, second = ({"role": "user", "content": letter * 1500} for letter in "xy")
    assert processed(first) < 5600
    assert processed(second) < 2100
    assert processed(second, {"role": "assistant", "content": "a"}, *QUESTION) < 600
