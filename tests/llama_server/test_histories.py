"""What a real llama-server's template makes of agents' histories, on all three APIs."""

import json

import openai
import pytest

from tests.support.histories import ask, history
from tests.support.models import HERMES, KIMI, NO_TOOLS
from tests.support.stand_in import relay_to
from tests.support.web import QUESTION, fetch

APIS = ("chat", "messages", "responses")
FLAGS = ("--api", "messages", "--api", "responses")
HISTORIES = [
    *("SSU", "SDU", "su", "S", "SCR", "AU", "UU", "UAAU", "USU", "UASU", "UAU", "UCr", "UTR"),
    *("UACR", "UEU", "UCRU", "UCRS", "UCUR", "UPRR", "UPRU", "UCU", "UAR", "SSUUTRSUAAUS"),
]

# This one refuses whatever a real template has been seen to refuse.
_REFUSALS = """\
{%- macro refuse_if(condition) %}{% if condition %}{{ raise_exception('no') }}{% endif %}\
{% endmacro %}
{{- refuse_if(reasoning_effort is defined and reasoning_effort not in ['low', 'high']) }}
{%- set seen = namespace(role='system', calls=false, user=false) %}
{%- for m in messages %}
{{- refuse_if(m.role == 'system' and not loop.first) }}
{{- refuse_if(m.role == 'user' and (seen.calls or seen.role in ['user', 'tool'])) }}
{{- refuse_if(m.role == 'assistant' and seen.role not in ['user', 'tool']) }}
{{- refuse_if(m.role == 'assistant' and not (m.content or m.tool_calls or loop.last)) }}
{{- refuse_if(m.role == 'tool' and not seen.calls) }}
{{- refuse_if(m.tool_calls and m.tool_calls | length > 1) }}
{%- set seen.role = m.role %}{% set seen.calls = true if m.tool_calls else false %}
{%- set seen.user = seen.user or m.role == 'user' %}
{%- endfor %}{{ refuse_if(not seen.user) }}effort: {{ reasoning_effort }}
"""
# llama-server would not start if its own samples were refused. They have no full stop.
_NEEDS_REASONING = """\
{%- for m in messages[:-1] if m.role == 'assistant' and not m.tool_calls and '.' in m.content %}
{%- if m.reasoning_content is not defined %}{{ raise_exception('no') }}{% endif %}{% endfor %}"""
# This one says nothing, and leaves out all system messages and the text beside a call.
_LOSING = HERMES.template.replace("{{ raise_exception('late system') }}", "").replace(
    "{{ m.content or '' }}", "{{ '' if m.role == 'system' or m.tool_calls else m.content }}"
)
# This one shows each message's text, results too, and never a call.
_NO_CALLS = "{% for m in messages %}@{{ m.role }}: {{ m.content }}\n{% endfor %}@assistant: "
MODELS = {
    "strict": HERMES._replace(template=_REFUSALS + HERMES.template),
    "needs reasoning": HERMES._replace(template=_NEEDS_REASONING + HERMES.template),
    "losing": HERMES._replace(template=_LOSING),
    "no row": NO_TOOLS,
    "no calls": NO_TOOLS._replace(template=_NO_CALLS),
}


@pytest.fixture
def watched(llama, upstream, start_proxy):
    """Starts a proxy whose `prompt()` is the last one that llama-server generated from."""

    def start(model, texts=(), *flags, parses=False):
        server = llama(model, texts, "--special", parses=parses)
        upstream.chat = upstream.other = relay_to(server)
        # These models never close their reasoning.
        proxy = start_proxy(upstream, *FLAGS, "--no-rescue", *flags)

        def prompt():
            body = [seen for seen in upstream.seen if "completion" in seen.target][-1].json()
            return (body if "prompt" in body else rendered(server, body))["prompt"]

        proxy.prompt, proxy.server = prompt, server
        return proxy

    return start


def rendered(server, body):
    return fetch(f"{server.url}/apply-template", body | {"tool_choice": "none"}).json()


@pytest.mark.parametrize("parses", [False, True], ids=["flag", "parsing"])
@pytest.mark.parametrize("name", MODELS)
def test_every_text_reaches_the_model_once(name, parses, watched):
    proxy = watched(MODELS[name], ["Yes."], parses=parses)
    for api in APIS:
        for letters in HISTORIES:
            messages, texts = history(letters)
            ask(proxy, api, messages)
            prompt = proxy.prompt()
            assert [prompt.count(text) for text in texts] == [1] * len(texts), (api, letters)


@pytest.mark.parametrize("name", MODELS)
def test_each_prompt_goes_on_from_the_one_before(name, watched):
    proxy = watched(MODELS[name], ["Yes."])
    for api in APIS:
        letters, before = "", ""
        for step in ("SSUU", "TR", "PRRS", "CRU", "AUS", "CU", "ASU"):
            letters += step
            ask(proxy, api, history(letters)[0])
            prompt = proxy.prompt()
            assert prompt.startswith(before), (api, letters)
            before = prompt[: prompt.rindex("@assistant")]


def test_nothing_is_mended_for_a_template_that_copes(watched, upstream):
    tolerant = HERMES.template.replace("{{ raise_exception('late system') }}", "")
    proxy = watched(HERMES._replace(template=tolerant), ["Yes."])
    for letters in HISTORIES:
        messages, _ = history(letters)
        ask(proxy, "chat", messages)
        assert upstream.chats[-1].json()["messages"] == messages


def test_an_effort_that_the_template_lacks_becomes_the_nearest(watched):
    proxy = watched(MODELS["strict"], ["Yes."])
    for asked, given in (("xhigh", "high"), ("minimal", "low"), ("high", "high"), ("odd", "")):
        for api, fields in [
            ("chat", {"chat_template_kwargs": {"reasoning_effort": asked}}),
            ("messages", {"output_config": {"effort": asked}}),
            ("responses", {"reasoning": {"effort": asked}}),
        ]:
            ask(proxy, api, QUESTION, **fields)
            assert proxy.prompt().partition("@")[0].strip() == f"effort: {given}".strip()


def next_turn(response, stream):
    """The history as a client sends it that keeps only the reply's call."""
    events = response.events() if stream else [response.json()]
    ids = [each for event in events for each in call_ids(event)]
    function = {"name": "read_file", "arguments": '{"limit":40,"path":"\\u00e9.py"}'}
    call = {"id": ids[0], "type": "function", "function": function}
    result = {"role": "tool", "tool_call_id": ids[0], "content": "a + b"}
    return [*QUESTION, {"role": "assistant", "content": None, "tool_calls": [call]}, result]


def call_ids(value):
    if isinstance(value, dict) and value.get("type") in ("function", "tool_use", "function_call"):
        yield from filter(None, [value.get("call_id") or value.get("id")])
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from call_ids(each)


@pytest.mark.parametrize(
    "model, parses",
    [(HERMES, False), (HERMES, True), (KIMI, False)],
    ids=["flag", "parsing", "kimi"],
)
def test_dropped_reasoning_is_restored_for_the_same_key_and_call(model, parses, watched):
    proxy = watched(model, [f"My secret plan.</think>{model.call}"], "--verbose", parses=parses)
    for api in APIS:
        for stream in (False, True):
            key = f"{api}-{stream}"
            messages = next_turn(ask(proxy, api, QUESTION, key, stream=stream), stream)
            ask(proxy, api, messages, key)
            assert "<think>My secret plan.</think>" in proxy.prompt(), key
            ask(proxy, api, messages, f"not-{key}")
            assert "secret" not in proxy.prompt()
            messages[1]["tool_calls"][0]["function"]["arguments"] = '{"path": "other"}'
            ask(proxy, api, messages, key)
            assert "secret" not in proxy.prompt()
    assert "secret" not in proxy.log


def test_restoring_can_be_turned_off(watched):
    proxy = watched(HERMES, [f"My secret plan.</think>{HERMES.call}"], "--no-restore-reasoning")
    for api in APIS:
        ask(proxy, api, next_turn(ask(proxy, api, QUESTION), stream=False))
        assert "a + b" in proxy.prompt()
        assert "secret" not in proxy.prompt()


@pytest.mark.parametrize("parses", [False, True], ids=["flag", "parsing"])
def test_the_openai_sdk_uses_a_custom_tool_on_chat(parses, watched):
    text = 'print("é")\n'
    call = json.dumps({"name": "run", "arguments": {"input": text}}, ensure_ascii=False)
    said = f"My plan.</think><tool_call>\n{call}\n</tool_call>"
    proxy = watched(HERMES, [said], "--stream-arguments", parses=parses)
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="key", max_retries=0)
    tools = [{"type": "custom", "custom": {"name": "run", "description": "Runs Python."}}]
    request = {"model": "local", "messages": QUESTION, "tools": tools}
    choice = {"type": "custom", "custom": {"name": "run"}}
    first = client.chat.completions.create(**request, tool_choice=choice).choices[0]
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.type, call.custom.input) == ("tool_calls", "custom", text)
    messages = [
        *QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call.id, "content": "It printed é."},
    ]
    chunks = client.chat.completions.create(**request | {"messages": messages}, stream=True)
    (streamed,) = [each for chunk in chunks for each in chunk.choices[0].delta.tool_calls or ()]
    assert streamed.model_dump(warnings=False)["custom"] == {"name": "run", "input": text}
    assert all(each in proxy.prompt() for each in ("Runs Python.", "My plan.", "print(", "printed"))
