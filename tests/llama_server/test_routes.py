"""A client cannot tell the raw route from llama-server alone. Each test asks both."""

import json

import pytest

from tests.llama_server.test_llama_server import (
    OTHERS,
    READERS,
    doctor,
    each,
    loop_texts,
    tool_loop,
)
from tests.support.llama import LlamaServer, pick
from tests.support.models import HARMONY, HERMES, LAGUNA, NO_TOOLS
from tests.support.processes import Proxy, eventually
from tests.support.projector import image, sound, write_audio_projector, write_projector
from tests.support.stand_in import relay_to
from tests.support.web import ARGUMENTS, QUESTION, TOOLS, chat, fetch, send

PLAIN = {
    "messages": QUESTION,
    "chat_template_kwargs": {"enable_thinking": False},
    # The random model keeps to letters, which no parser trims or holds back.
    "logit_bias": [[letter, 20] for letter in b"abcdefgh"],
    "max_tokens": 6,
    "seed": 1,
    "cache_prompt": False,
}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A server with no flags that can see, and a proxy in front of it."""
    folder = tmp_path_factory.mktemp("model")
    write_projector(folder / "eyes.gguf")
    flags = ["--mmproj", folder / "eyes.gguf", "--ctx-size", 2048, "--parallel", 2]
    server = LlamaServer(folder, HERMES, (), *flags, parses=True)
    proxy = Proxy(server.url, "--route", "auto")
    yield server, proxy
    proxy.stop()
    server.stop()
    assert "Traceback" not in proxy.log


def comparable(value):
    """Without what differs between any two replies: ids and times."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    varies = ("created", "_ms", "_per_second")
    kept = {
        key: type(item) if key.endswith(varies) else comparable(item) for key, item in value.items()
    }
    if str(value.get("id")).startswith("chatcmpl-"):
        kept["id"] = len(value["id"])
    return kept


def replies(pair, request):
    responses = [fetch(f"{to.url}/v1/chat/completions", request) for to in pair]
    assert [response.status for response in responses] == [200, 200], responses
    assert len({response.headers["Content-Type"] for response in responses}) == 1
    if not request.get("stream"):
        return [comparable(response.json()) for response in responses]
    assert all(response.body.endswith(b"data: [DONE]\n\n") for response in responses)

    def by_choice(event):
        return [choice["index"] for choice in event["choices"]]

    return [comparable(sorted(response.events(), key=by_choice)) for response in responses]


def seeing(*greys):
    parts = [{"type": "image_url", "image_url": {"url": image(grey)}} for grey in greys]
    return {"messages": [{"role": "user", "content": [{"type": "text", "text": "See"}, *parts]}]}


FIELDS = {
    "nothing": {},
    "usage": {"stream_options": {"include_usage": True}},
    "tools": {"tools": TOOLS},
    "choices": {"n": 2, "temperature": 0},
    "logprobs": {"logprobs": True, "top_logprobs": 3},
    "default logprobs": {"logprobs": True},
    "stop": {"stop": "a", "max_tokens": 99},
    "limit": {"max_tokens": None, "max_completion_tokens": 2},
    "sampling": {"top_k": 2, "repeat_penalty": 1.5, "temperature": 1.7},
    "timings": {"timings_per_token": True},
    "progress": {"return_progress": True},
    "grammar": {"grammar": 'root ::= "mine"'},
    "images": seeing(0, 255) | {"logprobs": True, "top_logprobs": 2},
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", FIELDS)
def test_the_reply_is_the_servers_own(name, stream, pair):
    request = PLAIN | {"stream": stream} | FIELDS[name]
    alone, through = replies(pair, {key: it for key, it in request.items() if it is not None})
    if name == "choices" and pair[0].is_old and not stream:
        alone["usage"] |= {"completion_tokens": 12, "total_tokens": 50}  # it counted one choice
    assert through == alone


def test_the_model_sees_the_images_in_their_order(pair):
    asked = PLAIN | FIELDS["images"]
    assert replies(pair, asked)[1] != replies(pair, asked | seeing(255, 0))[1]


def hearing(*tones):
    parts = [
        {"type": "input_audio", "input_audio": {"data": sound(hertz), "format": "wav"}}
        for hertz in tones
    ]
    return {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hear"}, *parts]}]}


@pytest.mark.parametrize("stream", [False, True])
def test_the_model_hears_the_sounds_in_their_order(stream, tmp_path, llama, upstream, start_proxy):
    write_audio_projector(tmp_path / "ears.gguf")
    server = llama(HERMES, (), "--mmproj", tmp_path / "ears.gguf", parses=True)
    upstream.other = upstream.chat = relay_to(server)
    pair = upstream, start_proxy(upstream)
    asked = PLAIN | {"stream": stream, "logprobs": True, "top_logprobs": 2}
    alone, through = replies(pair, asked | hearing(200, 3000))
    assert through == alone
    assert upstream.seen[-1].target == "/completion"
    assert through != replies(pair, asked | hearing(3000, 200))[1]


def test_the_routes_share_the_cache(pair):
    server, proxy = pair
    request = PLAIN | {"cache_prompt": True, "id_slot": 1}
    chat(server, **request)
    usage = chat(proxy, **request).response.json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": "x" * 3000}]},
        {"messages": "no list"},
        {"messages": [{"role": "user"}]},
        {"stop": [], "logit_bias": None, "dry_sequence_breakers": []},
        {"top_logprobs": 2},
        {"n": 99},
        {"tool_choice": "sometimes"},
    ],
    ids=lambda fields: json.dumps(fields)[:40],
)
def test_errors_are_the_servers_own(fields, stream, pair):
    alone, through = (chat(to, stream=stream, **PLAIN | fields) for to in pair)
    assert alone.error
    if alone.error["type"] == "exceed_context_size_error":  # its words come first, then ours
        ours = "prompt is too long; this model's maximum context length is 1024 tokens"
        alone.error["message"] += f" (context_length_exceeded: {ours})"
    assert (through.response.status, through.error) == (alone.response.status, alone.error)


@each(READERS + OTHERS)
def test_tool_loop_on_a_server_with_no_flags(model, llama, start_proxy):
    server = llama(model, loop_texts(model), "--api-key", "key", parses=True)
    proxy = start_proxy(server)
    tool_loop(proxy, thinks=bool(model.thought), stream=True, key="key")
    tool_loop(proxy, False, key="key", chat_template_kwargs={"enable_thinking": False})
    assert chat(proxy).response.status == 401


def test_a_forced_gpt_oss_call_is_not_lost(llama, start_proxy):
    proxy = start_proxy(llama(HARMONY, [HARMONY.thought + HARMONY.call], parses=True))
    for choice in ("required", {"type": "function", "function": {"name": "read_file"}}):
        assert chat(proxy, tool_choice=choice).parsed_calls == [("read_file", ARGUMENTS)]


def test_the_raw_route_behind_the_servers_router(llama, start_proxy):
    proxy = start_proxy(llama(LAGUNA, loop_texts(LAGUNA), parses=True, router=True))
    tool_loop(proxy, model="first", stream=True)
    assert chat(proxy, model="first", **pick(1)).response.json()["model"] == "first"
    assert chat(proxy, model="absent").response.status == 400


@pytest.mark.parametrize(
    "model, parses, route, path",
    [
        (HERMES, True, "auto", "/completion"),
        (HERMES, True, "chat", "/v1/chat/completions"),
        (HERMES, False, "auto", "/v1/chat/completions"),
        (HERMES, False, "raw", "/completion"),
        (NO_TOOLS, True, "auto", "/v1/chat/completions"),
    ],
    ids=["no flags", "told chat", "the flag", "told raw", "no row"],
)
def test_the_choice_of_route(model, parses, route, path, llama, upstream, start_proxy):
    upstream.other = upstream.chat = relay_to(llama(model, ["Yes."], parses=parses))
    proxy = start_proxy(upstream, "--route", route)
    assert (
        chat(proxy, tools=None, **{"chat_template_kwargs": {"enable_thinking": False}}).content
        == "Yes."
    )
    assert upstream.seen[-1].target == path


def test_an_image_by_address_is_left_to_the_server(pair, upstream, start_proxy):
    upstream.other = relay_to(pair[0])
    part = {"type": "image_url", "image_url": {"url": f"{upstream.url}/picture"}}
    messages = [{"role": "user", "content": [part]}]
    chat(start_proxy(upstream), messages=messages)
    assert upstream.chats[0].json()["messages"] == messages
    assert [seen for seen in upstream.seen if b"/picture" in seen.body] == upstream.chats
    assert "/picture" not in [seen.target for seen in upstream.seen]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_generation(stream, llama, start_proxy):
    server = llama(LAGUNA, parses=True)
    request = {"messages": QUESTION, "stream": stream, "logit_bias": [[ord("a"), 100]]}
    proxy = start_proxy(server)
    chat(proxy, max_tokens=1)
    before = server.log.count("processing task")
    connection = send(f"{proxy.url}/v1/chat/completions", request, {"X-Conversation-Id": "c"})
    eventually(lambda: server.log.count("processing task") > before)
    connection.close()
    eventually(lambda: "cancel task" in server.log)
    assert fetch(f"{proxy.url}/v1/stream?conv_id=c&from=0").status != 200


def test_doctor_names_the_route_and_what_it_gives_up(llama):
    texts = [HERMES.thought + HERMES.call]
    server = llama(HERMES, texts, parses=True)
    failed, output = doctor(server)
    assert (failed, "raw: /apply-template" in output, "resuming a stream" in output) == (
        [],
        True,
        True,
    )
    assert "chat, on a server that parses" in doctor(server, "--route", "chat")[1]
    assert "start it without the flag" in doctor(llama(HERMES, texts))[1]
