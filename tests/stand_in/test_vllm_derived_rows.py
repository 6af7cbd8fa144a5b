"""On vLLM a row is derived with no sight of the template's source, from tokens turned into text."""

import json

import pytest
from aiohttp import web

from tests.support import templates
from tests.support.gbnf_matcher import Matcher
from tests.support.stand_in import answer
from tests.support.web import ARGUMENTS, QUESTION, chat

OBJECT = json.dumps({"name": "read_file", "arguments": ARGUMENTS}, ensure_ascii=False)
INSTRUCTION = '{% raw %}Call so: <call>{"name": <name>, "arguments": <json>}</call>{% endraw %}'


def serve(upstream, source, text):
    """Returns the prompts of the chat requests, as they come."""
    compiled, prompts = templates.ENGINE.from_string(source), []

    async def other(request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "local", "root": "./m", "owned_by": "vllm"}]})
        if request.path == "/tokenize":
            body = await request.json()
            prompt = body.get("prompt") or templates.render(compiled, body)
            return web.json_response({"tokens": list(map(ord, prompt))})
        if request.path == "/detokenize":
            tokens = (await request.json())["tokens"]
            return web.json_response({"prompt": "".join(map(chr, tokens))})
        return web.json_response({"detail": "Not Found"}, status=404)

    async def completions(request):
        body = await request.json()
        prompts.append(templates.render(compiled, body))
        said = text.replace("<call>", "") if body.get("skip_special_tokens", True) else text
        shown = prompts[-1] if body.get("return_prompt_text") else None
        return await answer(request, said, model="local", prompt_text=shown)

    upstream.other, upstream.chat = other, completions
    return prompts


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        templates.template(templates.CALLS["object"], "switched"),
        templates.template("", "switched", INSTRUCTION),
    ],
    ids=["rendered", "instructed"],
)
def test_a_derived_row_reads_and_constrains(source, stream, upstream, proxy):
    text = f"Look.</plan><call>\n{OBJECT}\n</call>"
    prompts = serve(upstream, source, text)
    reply = chat(proxy, model="local", stream=stream, tool_choice="required")
    assert (reply.reasoning, reply.content) == ("Look.", "")
    assert reply.parsed_calls == [("read_file", ARGUMENTS)]
    tag = json.loads(upstream.chats[-1].json()["structured_outputs"]["structural_tag"])
    matcher = Matcher(tag["format"]["grammar"])
    assert matcher.allows(text) and not matcher.allows(text.replace("40", '"forty"'))

    result = {"role": "tool", "tool_call_id": "a1b2c3d40", "content": "It is empty."}
    history = [*QUESTION, templates.turn([("read_file", ARGUMENTS)]), result]
    assert chat(proxy, model="local", stream=stream, messages=history).parsed_calls
    assert f"<call>\n{OBJECT}\n</call>" in prompts[-1] and "It is empty." in prompts[-1]


def test_the_last_resort_splits_off_reasoning(upstream, proxy):
    serve(upstream, templates.template("", "switched"), "Look.</plan>It adds.")
    reply = chat(proxy, model="local", tools=None)
    assert (reply.reasoning, reply.content) == ("Look.", "It adds.")
