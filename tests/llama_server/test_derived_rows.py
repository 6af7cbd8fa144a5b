"""Models that have no row, behind a real llama-server and under a name that says nothing."""

import tomllib

import pytest

from tests.support.llama import pick
from tests.support.models import Model, template
from tests.support.processes import run
from tests.support.stand_in import relay_to
from tests.support.web import ARGUMENTS, QUESTION, chat, fetch

CALLED = [("read_file", ARGUMENTS)]
PLAN = {
    "opening": "{% if enable_thinking %}<plan>{% else %}<plan></plan>{% endif %}",
    "thought": "<plan>{{ m.reasoning_content or '' }}</plan>",
}
OBJECT = '{"name": "read_file", "arguments": {"path": "é.py", "limit": 40}}'
UNKNOWN = Model(
    "derived",
    template(
        "<|do|>{{ name }}{% for k, v in args.items() %}<|k|>{{ k }}<|v|>"
        "{{ v if v is string else v | tojson }}<|/v|>{% endfor %}<|/do|>",
        "<|bye|>",
        **PLAN,
    ),
    ["<plan>", "</plan>", "<|do|>", "<|/do|>", "<|k|>", "<|v|>", "<|/v|>"],
    "<|bye|>",
    "<|do|>read_file<|k|>path<|v|>é.py<|/v|><|k|>limit<|v|>40<|/v|><|/do|>",
    thought="Look.</plan>",
    control=True,
)
SILENT = UNKNOWN._replace(template=template("", "<|bye|>", **PLAN), control=False)
INSTRUCTION = 'Call like so: <do>{"name": <tool-name>, "arguments": <json>}</do>'
INSTRUCTED = SILENT._replace(
    template=SILENT.template.replace("tojson }}", "tojson }}" + INSTRUCTION, 1),
    call=f"<do>{OBJECT}</do>",
)


@pytest.mark.parametrize("parses", [False, True])
def test_a_derived_row_reads_and_constrains(parses, llama, start_proxy):
    wrong = UNKNOWN.call.replace("40", "forty")
    texts = [UNKNOWN.thought + text for text in (UNKNOWN.call, UNKNOWN.answer, wrong)]
    server = llama(UNKNOWN, texts, *["--special"] * (not parses), parses=parses)
    proxy = start_proxy(server)
    for fields in ({}, {"stream": True}, {"tool_choice": "required"}):
        reply = chat(proxy, model="local", **pick(0), **fields)
        assert (reply.reasoning, reply.content, reply.parsed_calls) == ("Look.", "", CALLED)
    reply = chat(proxy, model="local", **pick(1))
    assert (reply.reasoning, reply.content, reply.finish) == ("Look.", UNKNOWN.answer, "stop")
    free = start_proxy(server, "--constrain", "forced")
    held, unheld = (chat(to, model="local", max_tokens=80, **pick(2)) for to in (proxy, free))
    assert unheld.parsed_calls == [("read_file", ARGUMENTS | {"limit": "forty"})]
    assert held.response.status == 200 and "forty" not in str(held.calls)


@pytest.mark.parametrize("parses", [False, True])
def test_a_template_that_only_instructs(parses, llama, start_proxy, upstream):
    server = llama(INSTRUCTED, [INSTRUCTED.thought + INSTRUCTED.call], parses=parses)
    upstream.other = upstream.chat = relay_to(server)
    proxy = start_proxy(upstream)
    reply = chat(proxy, model="local")
    assert (reply.reasoning, reply.content, reply.parsed_calls) == ("Look.", "", CALLED)

    said = reply.response.json()["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": reply.calls[0]["id"], "content": "It is empty."}
    assert chat(proxy, model="local", messages=[*QUESTION, said, result]).parsed_calls == CALLED
    sent = [seen.json() for seen in upstream.seen if b"It is empty." in seen.body][-1]
    prompt = sent.get("prompt") or fetch(f"{server.url}/apply-template", sent).json()["prompt"]
    assert f"<do>\n{OBJECT}\n</do>" in prompt and "It is empty." in prompt


def test_the_last_resort_splits_reasoning_and_says_once_what_it_cannot_do(llama, start_proxy):
    proxy = start_proxy(llama(SILENT, [SILENT.thought + SILENT.answer], "--special"))
    assert chat(proxy, model="local", tools=None).content == SILENT.answer
    assert "cannot read its calls" not in proxy.log
    for stream in (False, True):
        reply = chat(proxy, model="local", stream=stream)
        assert (reply.reasoning, reply.content) == ("Look.", SILENT.answer)
    (line,) = [line for line in proxy.log.splitlines() if "cannot read its calls" in line]
    assert "--prompted-tools" in line


def test_the_last_resort_leaves_the_reply_to_an_engine_that_parses(llama, start_proxy):
    server = llama(SILENT, [SILENT.thought + SILENT.answer], parses=True)
    proxy = start_proxy(server)
    alone, behind = (chat(each, model="local").response.json() for each in (server, proxy))
    assert behind["choices"] == alone["choices"]
    assert "cannot read its calls" not in proxy.log


@pytest.mark.parametrize("model", [UNKNOWN, INSTRUCTED], ids=["rendered", "instructed"])
def test_the_row_that_doctor_prints_loads_as_a_config_file(model, llama, start_proxy, config):
    asked = model.call.replace("read_file", "get_weather").replace("path", "city")
    asked = asked.replace("<|k|>limit<|v|>40<|/v|>", "").replace(', "limit": 40', "")
    server = llama(model, [model.thought + asked, model.thought + model.call], parses=True)
    first = run("doctor", "--upstream", server.url)
    assert first.returncode == 0 and "derived: derived from" in first.stdout, first.stdout
    section = first.stdout[first.stdout.index("[dialects.") :].partition("\n\n")[0]
    assert list(tomllib.loads(section)["dialects"]) == ["derived"]

    flags = config(section.replace("derived", "acme"))
    second = run("doctor", "--upstream", server.url, *flags)
    assert second.returncode == 0 and "acme: detected from" in second.stdout, second.stdout
    assert "[dialects." not in second.stdout
    assert chat(start_proxy(server, *flags), model="local", **pick(1)).parsed_calls == CALLED
