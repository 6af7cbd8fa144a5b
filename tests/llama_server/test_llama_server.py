"""The openai SDK, through the installed command, to llama-server with a meaningless alias."""

import json
import shutil
from itertools import product

import openai
import pytest

from proxy.formats.grammar import ReplyGrammar
from tests.support import models
from tests.support.formats import write_call
from tests.support.llama import EOS_ID, dictate, pick, token_id
from tests.support.models import GEMMA, HARMONY, HERMES, KIMI, LAGUNA, MISTRAL, NO_TOOLS
from tests.support.parse import TABLE, tools_of
from tests.support.processes import eventually, run
from tests.support.web import ARGUMENTS, PARAMETERS, QUESTION, TOOLS, chat, fetch, send

READERS = [LAGUNA, HERMES, KIMI, GEMMA, HARMONY]
OTHERS = [models.GLM, models.QWEN_XML, MISTRAL, models.LLAMA3]


def each(some):
    return pytest.mark.parametrize("model", some, ids=lambda model: model.dialect)


def loop_texts(model):
    """A call and an answer, with reasoning and then without."""
    return [model.thought + model.call, model.thought + model.answer, model.call, model.answer]


def special(model):
    return ["--special"] if model.control and model is not HARMONY else []


def tool_loop(proxy, thinks=True, stream=False, key="none", model="any", texts=None, **fields):
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=key, max_retries=0)
    messages = list(QUESTION)

    def turn(number):
        number += (0 if thinks else 2) if texts is None else texts
        request = {"model": model, "messages": messages, "tools": TOOLS}
        request["extra_body"] = pick(number) | fields
        if not stream:
            return client.chat.completions.create(**request).choices[0]
        with client.chat.completions.stream(**request) as events:
            return events.get_final_completion().choices[0]

    first = turn(0)
    (call,) = first.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("read_file", ARGUMENTS)
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "a + b"}]
    second = turn(1)
    assert (second.finish_reason, second.message.content) == ("stop", "It adds.")
    for choice in (first, second):
        assert getattr(choice.message, "reasoning_content", None) == ("Look." if thinks else None)


@each(READERS + OTHERS)
def test_tool_loop_with_thinking_switched_by_request(model, llama, start_proxy):
    proxy = start_proxy(llama(model, loop_texts(model), *special(model)))
    for stream in (False, True):
        tool_loop(proxy, thinks=bool(model.thought), stream=stream)
        tool_loop(proxy, False, stream, chat_template_kwargs={"enable_thinking": False})
    assert f"model='local' dialect={model.dialect} calls=1 finish=tool_calls" in proxy.log
    assert "WARNING" not in proxy.log


@each(READERS)
def test_thinking_off_by_server_flag_and_a_key(model, llama, start_proxy):
    flags = ["--reasoning", "off", "--api-key", "sk-secret", *special(model)]
    proxy = start_proxy(llama(model, loop_texts(model), *flags), "--verbose")
    assert chat(proxy, {"Authorization": "Bearer wrong"}).response.status == 401
    tool_loop(proxy, thinks=False, stream=True, key="sk-secret")
    tool_loop(proxy, key="sk-secret", chat_template_kwargs={"enable_thinking": True})
    assert not any(secret in proxy.log for secret in ("sk-secret", "Look", "é.py", "adds"))


@each(READERS)
def test_router_mode_loads_only_the_model_asked_for(model, llama, start_proxy, tmp_path):
    llama(model, loop_texts(model)).stop()
    shutil.copy(tmp_path / "first.gguf", tmp_path / "second.gguf")
    server = llama(model, loop_texts(model), *special(model), router=True)
    proxy = start_proxy(server)
    tool_loop(proxy, model="second", stream=True)
    tool_loop(proxy, False, model="second", chat_template_kwargs={"enable_thinking": False})
    listed = fetch(f"{proxy.url}/v1/models").json()["data"]
    assert {entry["id"]: entry["status"]["value"] for entry in listed} == {
        "first": "unloaded",
        "second": "loaded",
    }
    assert chat(proxy, model="absent").response.status == 400


def test_a_restart_with_another_model_or_flag_is_noticed(llama, start_proxy):
    server = llama(LAGUNA, loop_texts(LAGUNA))
    proxy = start_proxy(server)
    tool_loop(proxy)
    for flags in ([], ["--reasoning", "off"]):
        server.stop()
        server = llama(HERMES, loop_texts(HERMES), *flags, port=server.port)
        tool_loop(proxy, thinks=not flags)


def test_a_long_request_notices_a_restart_too(llama, start_proxy):
    """Its probe goes out before its body is decoded."""
    server = llama(LAGUNA, loop_texts(LAGUNA))
    proxy = start_proxy(server)
    tool_loop(proxy, padding=" " * 2**17)
    server.stop()
    llama(HERMES, loop_texts(HERMES), port=server.port)
    tool_loop(proxy, padding=" " * 2**17)


def test_streamed_arguments(llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA, loop_texts(LAGUNA)), "--stream-arguments")
    tool_loop(proxy, stream=True)
    assert chat(proxy, stream=True, **pick(0)).response.body.count(b'"arguments"') > 4


def eager(model):
    """Steers the random model to close whatever the grammar lets it close, and then to stop."""
    closers = [m for m in model.markers if "/" in m or m.endswith(("end|>", "l|>"))]
    bias = [[token_id(model, marker), 50] for marker in [*closers, "}"]]
    return {"logit_bias": [*bias, [EOS_ID, 100]], "max_tokens": 600, "seed": 1}


SECOND_TOOL = {"type": "function", "function": {"name": 'odd"\\ name', "parameters": {}}}


@each([*READERS, models.QWEN_XML, MISTRAL, models.LLAMA3])
def test_forced_calls_and_json_mode(model, llama, start_proxy):
    proxy = start_proxy(llama(model, (), *special(model)))
    named = {"type": "function", "function": {"name": "read_file"}}
    steer = eager(model)
    if model is models.QWEN_XML:  # its closers are ordinary text, so steer past the arguments
        steer["logit_bias"].append([ord("/"), 50])
    elif model is GEMMA:
        steer["logit_bias"].append([token_id(model, '<|"|>'), 20])
    for thinks in (True, False):
        steer["chat_template_kwargs"] = {"enable_thinking": thinks}
        for choice, tools in (("required", TOOLS), (named, [SECOND_TOOL, *TOOLS])):
            reply = chat(proxy, tools=tools, tool_choice=choice, stream=thinks, **steer)
            assert [name for name, _ in reply.parsed_calls] == ["read_file"], reply.response.body
            assert (reply.finish, reply.content) == ("tool_calls", "")
        reply = chat(proxy, tools=None, response_format={"type": "json_object"}, **steer)
        assert (json.loads(reply.content), reply.finish) == ({}, "stop")


def test_the_server_takes_every_rows_grammar(llama):
    server, tools = llama(HERMES), tools_of([*TOOLS, SECOND_TOOL])
    tools["free"] = {"additionalProperties": True}
    for row, reasoning in product(TABLE.dialects.values(), ("open", "optional")):
        grammar = ReplyGrammar(row, reasoning).forcing(tools, False, "object")
        request = {
            "prompt": "Go",
            "grammar": grammar,
            "n_predict": 1,
            "logit_bias": [[ord("{"), 100]],
        }
        assert fetch(f"{server.url}/completion", request).json()["tokens_predicted"] == 1, row.name


def test_a_forced_call_has_other_keys_only_where_the_schema_invites_them(llama):
    """Each call is one token, which the server can say only if the grammar allows all of it."""
    rows = [TABLE.named(name) for name in ("glm", "qwen-xml", "deepseek-dsml", "gemma4")]
    calls = [write_call(row, "f", {"any-key": "1", "other_2": "2"}) for row in rows]
    model = HERMES._replace(markers=calls)
    server = llama(model)
    for row, call in zip(rows, calls, strict=True):
        for parameters, is_allowed in (
            ({"additionalProperties": True}, True),
            (PARAMETERS | {"additionalProperties": {"type": "string"}}, True),
            ({"allOf": [{"patternProperties": {".": {}}}]}, True),
            (PARAMETERS, False),
            ({"additionalProperties": False}, False),
        ):
            request = {"prompt": "Go", "n_predict": 1, "logit_bias": [[token_id(model, call), 100]]}
            request["grammar"] = ReplyGrammar(row, "closed").forcing({"f": parameters}, True, None)
            said = fetch(f"{server.url}/completion", request).json()["content"]
            assert (said == call) == is_allowed, (row.name, parameters)


def test_reasoning_stays_free_before_a_forced_call(llama, start_proxy):
    proxy = start_proxy(llama(HERMES))
    reply = chat(proxy, tool_choice="required", max_tokens=5, logit_bias=[[ord("a"), 100]])
    assert (reply.reasoning, reply.finish) == ("aaaaa", "length")


def test_tool_names_stay_text_inside_the_grammar(llama, start_proxy):
    proxy = start_proxy(llama(HERMES))
    name = 'x" | [^a]*\nroot ::= "\\ é'
    tools = [{"type": "function", "function": {"name": name}}]
    reply = chat(proxy, tools=tools, tool_choice="required", **eager(HERMES))
    assert reply.parsed_calls == [(name, {})]


def test_one_call_when_parallel_calls_are_off(llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA, [LAGUNA.thought + LAGUNA.call * 2]))
    assert len(chat(proxy).calls) == 2
    assert len(chat(proxy, parallel_tool_calls=False, stream=True).calls) == 1


def test_what_cannot_be_enforced_is_logged_once(llama, start_proxy):
    proxy = start_proxy(llama(HERMES), "--route", "chat")
    schema = {
        "type": "json_schema",
        "json_schema": {"schema": {"type": "object", "required": ["a"]}},
    }
    for _ in range(2):
        chat(proxy, tools=None, response_format=schema, **eager(HERMES))
        chat(proxy, messages=[*QUESTION, {"role": "assistant", "content": "It"}], max_tokens=1)
        own = chat(proxy, tool_choice="required", grammar='root ::= "</think>mine"')
        assert own.content == "mine"
    assert [proxy.log.count(word) for word in ("json_schema", "prefill", "of its own")] == [0, 1, 1]


@each([HERMES, LAGUNA])
@pytest.mark.parametrize("flags", [[], ["--reasoning-format", "none"]], ids=["split", "inline"])
def test_an_upstream_that_still_parses(model, flags, llama, start_proxy):
    proxy = start_proxy(llama(model, (), *flags, parses=True))
    for stream in (False, True):
        forced = chat(proxy, tool_choice="required", stream=stream, **eager(model))
        assert ([call["name"] for call in forced.calls], forced.finish) == (
            ["read_file"],
            "tool_calls",
        )
        for raw, reasoning in (("</think>Yes.", ""), ("Hm.</think>Yes.", "Hm.")):
            reply = chat(proxy, tools=None, grammar=f'root ::= "{raw}"', stream=stream)
            assert (reply.reasoning, reply.content) == (reasoning, "Yes.")


def test_calls_that_the_upstream_parsed_pass(llama, start_proxy):
    server = llama(HERMES, parses=True)
    proxy = start_proxy(server, "--route", "chat")
    # The model is steered to open a call, and from there the server's own grammar leads it.
    bias = [[token_id(HERMES, "<tool_call>"), 100], [ord("\n"), 50]]
    closed = {"type": "object", "properties": {}, "additionalProperties": False}
    request = {
        "tools": [{"type": "function", "function": {"name": "now", "parameters": closed}}],
        "chat_template_kwargs": {"enable_thinking": False},
        "logit_bias": bias,
        "presence_penalty": 90,
        "repeat_last_n": 1,
        "max_tokens": 100,
        "seed": 1,
    }
    for stream in (False, True):
        direct, through = (chat(to, stream=stream, **request) for to in (server, proxy))
        assert through.calls[0]["name"] == "now"
        assert [call["arguments"] for call in through.calls] == [
            call["arguments"] for call in direct.calls
        ]


@pytest.mark.parametrize("arguments", ["", '{"path": "a', "[1]", '{"a": NaN}'])
def test_history_that_the_server_refuses_is_mended(arguments, llama, start_proxy):
    server = llama(MISTRAL, ["It adds."], "--special")
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    history = [
        *QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "no"},
    ]
    assert chat(server, messages=history).response.status == 500
    proxy = start_proxy(server)
    assert chat(proxy, messages=history).content == "It adds."
    usage = chat(proxy, messages=history).response.json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def test_prompted_tools(llama, start_proxy):
    server = llama(NO_TOOLS, loop_texts(NO_TOOLS))
    assert chat(start_proxy(server), **pick(0)).calls == []
    proxy = start_proxy(server, "--prompted-tools", "LOCAL")
    for stream in (False, True):
        tool_loop(proxy, thinks=False, stream=stream)


@pytest.mark.parametrize("model, flags", [(LAGUNA, []), (NO_TOOLS, ["--prompted-tools", "local"])])
def test_legacy_functions_are_answered_in_kind(model, flags, llama, start_proxy):
    proxy = start_proxy(llama(model, loop_texts(model)), *flags)
    create = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none").chat.completions.create
    request = {"model": "any", "functions": [TOOLS[0]["function"]]}
    first = create(messages=QUESTION, extra_body=pick(0), **request).choices[0]
    assert (first.finish_reason, first.message.tool_calls) == ("function_call", None)
    assert json.loads(first.message.function_call.arguments) == ARGUMENTS
    chunks = [
        c.choices[0] for c in create(messages=QUESTION, extra_body=pick(0), stream=True, **request)
    ]
    assert [c.delta.function_call for c in chunks if c.delta.function_call] == [
        openai.types.chat.chat_completion_chunk.ChoiceDeltaFunctionCall(
            **first.message.function_call.model_dump()
        )
    ]
    assert chunks[-1].finish_reason == "function_call"
    history = [*QUESTION, first.message, {"role": "function", "name": "read_file", "content": "+"}]
    assert (
        create(messages=history, extra_body=pick(1), **request).choices[0].message.content
        == "It adds."
    )


def test_choices_usage_and_timings_are_kept(llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA, ["Look.</think>It adds."]))
    events = chat(proxy, n=2, stream=True, stream_options={"include_usage": True}).response.events()
    for index in (0, 1):
        deltas = [c["delta"] for e in events for c in e["choices"] if c["index"] == index]
        assert "".join(delta.get("content") or "" for delta in deltas) == "It adds."
        assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "Look."
    assert events[-1]["usage"]["completion_tokens"] == events[-1]["timings"]["predicted_n"] > 0


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_describe_only_the_content(stream, llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA))
    said = dictate(LAGUNA, "\n Look é.</think>\nIt <é> adds.\n")
    response = chat(proxy, tools=None, logprobs=True, stream=stream, **said).response
    entries = [
        entry
        for chunk in (response.events() if stream else [response.json()])
        for entry in (chunk["choices"][0].get("logprobs") or {}).get("content", [])
    ]
    assert "".join(entry["token"] for entry in entries) == "It <é> adds."


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_generation(stream, llama, start_proxy):
    server = llama(LAGUNA, (), "--metrics")
    proxy = start_proxy(server)
    request = {"messages": QUESTION, "stream": stream, "logit_bias": [[ord("a"), 100]]}
    connection = send(f"{proxy.url}/v1/chat/completions", request)
    eventually(lambda: "processing task" in server.log)
    connection.close()
    eventually(lambda: "stop processing" in server.log)
    assert "cancel task" in server.log


def test_other_paths_and_errors_are_the_servers_own(llama, start_proxy):
    server = llama(LAGUNA, ["Hi"], "--ctx-size", "256", "--metrics")
    proxy = start_proxy(server)
    too_long = {"messages": [{"role": "user", "content": "x" * 999}], "stream": True}
    for path, body in (
        ("/", None),
        ("/props", None),
        ("/metrics", None),
        ("/nothing", None),
        ("/tokenize", {"content": "é"}),
        ("/v1/chat/completions", too_long),
        ("/v1/chat/completions", b"{not json"),
    ):
        direct, through = (fetch(to.url + path, body) for to in (server, proxy))
        if body is too_long:  # the server's words come first, then ours
            ours = b"prompt is too long; this model's maximum context length is 256 tokens"
            more = b"increasing it (context_length_exceeded: %b)" % ours
            direct.body = direct.body.replace(b"increasing it", more)
        assert (through.status, through.body) == (direct.status, direct.body), path


def test_hidden_markers_get_one_warning(llama, start_proxy):
    proxy = start_proxy(llama(KIMI, [KIMI.thought + KIMI.call]))
    chat(proxy), chat(proxy, stream=True)
    eventually(lambda: proxy.log.count("finish=") == 2)
    assert proxy.log.count("--special") == 1


def doctor(server, *flags):
    result = run("doctor", "--upstream", server.url, *flags)
    failed = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("FAIL")]
    assert result.returncode == bool(failed), result.stderr
    assert result.stdout.count("fix:") == len(failed)
    return failed, result.stdout


def test_doctor_on_a_healthy_server(llama):
    server = llama(KIMI, [KIMI.thought + KIMI.call], "--special")
    # The scripted model calls a tool that doctor does not offer, which a grammar would forbid.
    failed, output = doctor(server, "--constrain", "forced")
    assert not failed
    for finding in (
        "llama-server",
        "local",
        "kimi-k2: detected from",
        "think, from the prompt",
        "read_file",
    ):
        assert finding in output


def test_doctor_shows_its_test_call_on_one_line(llama):
    call = '<tool_call>\n{"name": "get_weather", "arguments": {\n"city": "Paris"}}\n</tool_call>'
    failed, output = doctor(llama(HERMES, [HERMES.thought + call], "--special"))
    assert not failed
    assert 'test call     get_weather { "city": "Paris"}\n' in output


def test_doctor_names_each_problem(llama):
    texts = [KIMI.thought + KIMI.call]
    assert doctor(llama(KIMI, texts))[0] == ["--special", "test"]
    assert doctor(llama(HERMES, ["Hi"], parses=True))[0] == ["test"]
    assert doctor(llama(NO_TOOLS))[0] == ["dialect"]
    server = llama(KIMI, texts, "--special", "--api-key", "k")
    assert doctor(server)[0] == ["key"]
    assert doctor(server, "--api-key", "k", "--constrain", "forced")[0] == []
    assert doctor(server, "--api-key", "k", "--model-id", "other")[0] == ["model"]
    assert doctor(server, "--api-key", "k", "--upstream", f"{server.url}/v1")[0] == ["reachable"]
    server.stop()
    assert doctor(server)[0] == ["reachable"]
