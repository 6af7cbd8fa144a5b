"""A real vLLM on the CPU, with a trained model and no parser flags: make test-vllm."""

import json

import anthropic
import openai
import pytest

from tests.support.processes import Proxy, run
from tests.support.vllm import HOME, Vllm
from tests.support.web import PARAMETERS, QUESTION, TOOLS, chat

pytestmark = pytest.mark.vllm
TEMPLATE = """\
{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}<think>
{% endif %}{% endif %}"""
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    template = tmp_path_factory.mktemp("vllm") / "template.jinja"
    template.write_text(TEMPLATE)
    with Vllm(HOME / "model", "--chat-template", template) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(vllm):
    started = Proxy(vllm.url, "--api", "messages")
    yield started
    started.stop()


def ask(proxy, **fields):
    return chat(proxy, **{"model": "local", "temperature": 0, "max_tokens": 120} | fields)


@pytest.mark.parametrize(
    "fields",
    [{}, {"tool_choice": "required"}, {"tools": []}, {"tools": None, "tool_choice": "auto"}],
)
def test_the_proxy_mends_what_vllm_refuses(fields, vllm, proxy):
    assert ask(vllm, max_tokens=2, **fields).response.status == 400
    assert ask(proxy, max_tokens=2, **fields).response.status == 200


def test_the_sdks_tool_loop(proxy):
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="none")
    request = {"model": "local", "tools": TOOLS, "temperature": 0, "max_tokens": 120}
    named = {"type": "function", "function": {"name": "read_file"}}
    question = [{"role": "user", "content": "Read a.py."}]
    with client.chat.completions.stream(messages=question, tool_choice=named, **request) as events:
        first = events.get_final_completion().choices[0]
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.function.name) == ("tool_calls", "read_file")
    assert isinstance(json.loads(call.function.arguments), dict)
    history = [*question, first.message, {"role": "tool", "tool_call_id": call.id, "content": "1"}]
    second = client.chat.completions.create(
        messages=history, **request | {"max_tokens": 5, "tool_choice": "none"}
    )
    assert second.choices[0].message.content
    assert "prompt_text" not in second.model_extra
    assert "dialect=hermes" in proxy.log


@pytest.mark.parametrize("stream", [False, True])
def test_the_start_region(stream, proxy):
    plain, thinking = (
        ask(proxy, tools=None, max_tokens=4, stream=stream, **f) for f in ({}, THINKING)
    )
    assert (bool(plain.content), plain.reasoning) == (True, "")
    assert (bool(thinking.reasoning), thinking.content) == (True, "")


def test_json_mode_after_reasoning(proxy):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    schema["additionalProperties"] = False
    request = {
        "tools": None,
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
    }
    assert json.loads(ask(proxy, **request).content).keys() == {"ok"}
    # This small model was never taught to reason, so it is shown how.
    shown = [*QUESTION, {"role": "assistant", "content": "<think>\nEasy.</think>It adds."}] * 4
    reply = ask(proxy, messages=shown + QUESTION, **request, **THINKING)
    assert (reply.reasoning, json.loads(reply.content).keys()) == ("Easy.", {"ok"})


def test_messages(proxy):
    client = anthropic.Anthropic(base_url=proxy.url, api_key="none", timeout=300)
    request = {
        "model": "any",
        "messages": QUESTION,
        "tools": [{"name": "f", "input_schema": PARAMETERS}],
    }
    reply = client.messages.create(max_tokens=32000, stop_sequences=[" "], **request)
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", " ")
    assert client.messages.count_tokens(**request).input_tokens == reply.usage.input_tokens
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(
            model="any", max_tokens=9, messages=[{"role": "user", "content": "a b " * 2000}]
        )


def test_doctor(vllm):
    output = run("doctor", "--upstream", vllm.url, timeout=900).stdout
    assert all(finding in output for finding in ("vLLM", "hermes", "from the prompt's tail"))
