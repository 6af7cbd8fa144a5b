"""What a rewritten chat reply keeps, and that its fast paths change nothing."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.apis.chat.choice import Style
from proxy.parsing.options import Options
from proxy.wire import sse
from tests.support.models import KIMI, LAGUNA
from tests.support.parse import TABLE, cut_at
from tests.support.replies import as_chat
from tests.support.stand_in import CALL, USAGE, chunk, event, spaced, stream_of
from tests.support.web import ARGUMENTS, QUESTION, chat


def rewrite(reads, style=None, **options):
    options = Options("think", {"read_file": None}, **options)
    reply = as_chat(TABLE.named("laguna"), options, style)
    return b"".join(map(reply.feed, reads)) + reply.close()


def decoded(output):
    output = re.sub(rb"call_[0-9a-f]{24}", b"id", output)
    return [json.loads(line[5:]) for line in output.split(b"\n") if line.startswith(b"data: {")]


TOKENS = st.sampled_from(
    [
        " a",
        "b",
        "é",
        " ",
        "\n",
        "`",
        "```",
        "<",
        "</think>",
        "<think>",
        '"',
        "\\",
        "\u2028",
        "",
        "~",
    ]
) | st.sampled_from([LAGUNA.call, LAGUNA.call[:60], "</assistant>", '"},"x":{"y":"', "\0slot\0"])


@settings(max_examples=400)
@given(
    st.lists(TOKENS, max_size=25),
    st.sampled_from([("reasoning_content",), ("reasoning_content", "reasoning"), ()]),
    st.booleans(),
    st.booleans(),
)
def test_the_fast_paths_equal_the_general_path(tokens, keys, stream_arguments, json_mode):
    events = [chunk({"content": token}) for token in tokens] + [chunk({}, "stop")]
    fast, general = (
        decoded(rewrite(reads, Style(keys), stream_arguments=stream_arguments, json_mode=json_mode))
        for reads in (events, map(spaced, events))
    )
    assert fast == general


@given(st.data(), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_reads_and_line_endings_do_not_matter(data, newline):
    wire = b"".join(stream_of(CALL + " Hm\u2028\u0085é."))
    changed = wire.replace(b"\n", newline)
    reads = cut_at(changed, data.draw(st.lists(st.integers(0, len(changed)), max_size=30)))
    assert decoded(rewrite(reads).replace(b"\r", b"\n")) == decoded(rewrite([wire]))


def test_events_are_cut_without_losing_a_byte():
    wire = b"data: a\r\n\r\n: b\n\ndata: c\ndata: d\r\rrest"
    reader = sse.EventReader()
    events = [item for byte in wire for item in reader.feed(bytes([byte]))]
    assert b"".join(events) + reader.pending == wire
    assert [sse.split_event(item)[0] for item in events] == [b"a", b"", b"c\nd"]


def test_comments_names_and_unknown_fields_are_kept():
    big = 123456789012345678901234567890
    output = rewrite(
        [
            b": hello\n\n",
            b"id: 7\n" + chunk({"role": "assistant", "content": "Hm</think>So", "x": 1}, y=big),
            chunk({"content": "<tool_"}, timings={"n": 1}),
            chunk({"content": "!"}, "length", usage=USAGE),
        ]
    )
    assert output.startswith(b": hello\n\nid: 7\ndata: ")
    chunks = decoded(output)
    assert [item["choices"][0]["delta"] for item in chunks] == [
        {"role": "assistant", "x": 1, "reasoning_content": "Hm"},
        {"content": "So"},
        {},
        {"content": "<tool_!"},
    ]
    assert [(c.get("y"), c.get("timings"), c.get("usage")) for c in chunks] == [
        (None, None, None),
        (big, None, None),
        (None, {"n": 1}, None),
        (None, None, USAGE),
    ]


def test_a_lone_surrogate_survives():
    wire = b'data: {"choices":[{"delta":{"content":"a\\ud83d"},"finish_reason":"stop"}]}\n\n'
    assert decoded(rewrite([wire]))[0]["choices"][0]["delta"] == {"reasoning_content": "a\ud83d"}


def test_what_the_upstream_parsed_passes_and_is_remembered(upstream, proxy):
    own = {
        "index": 0,
        "id": "theirs",
        "type": "function",
        "function": {"name": "g", "arguments": "{}"},
    }
    deltas = [
        {"reasoning": "Hm."},
        {"content": "So"},
        {"tool_calls": [own]},
        {"content": LAGUNA.call},
    ]
    upstream.plays([*map(chunk, deltas), chunk({}, "tool_calls")])
    reply = chat(proxy, stream=True)
    assert (reply.reasoning, reply.content, reply.finish) == ("Hm.", "So", "tool_calls")
    assert reply.parsed_calls == [("g", {}), ("read_file", ARGUMENTS)]
    assert reply.calls[0]["id"] == "theirs"
    upstream.says("No thought needed.", "length")
    assert chat(proxy).content == "No thought needed."
    assert chat(proxy, model="laguna-2").reasoning == "No thought needed."


@pytest.mark.parametrize(
    "field, keys",
    [("reasoning", ["reasoning"]), ("both", ["reasoning", "reasoning_content"])],
)
def test_reasoning_field(field, keys, upstream, start_proxy):
    proxy = start_proxy(upstream, "--reasoning-field", field)
    upstream.says("Hm</think>So", size=99)
    whole = chat(proxy).response.json()["choices"][0]["message"]
    delta = chat(proxy, stream=True).response.events()[1]["choices"][0]["delta"]
    for part in (whole, delta):
        assert sorted(key for key in part if part[key] == "Hm") == keys


@pytest.mark.parametrize(
    "flags, fields, reasoning",
    [
        ([], {}, "Yes."),
        ([], {"chat_template_kwargs": {"enable_thinking": False}}, ""),
        (["--content-first"], {"chat_template_kwargs": {"enable_thinking": True}}, ""),
        ([], {"model": "Qwen3-Coder-30B-A3B-Instruct"}, ""),
        ([], {"model": "Qwen3-4B-Thinking-2507"}, "Yes."),
        ([], {"model": "DeepSeek-V3.1", "chat_template_kwargs": {"thinking": True}}, "Yes."),
    ],
)
def test_the_start_region_without_a_prompt(flags, fields, reasoning, upstream, start_proxy):
    upstream.says("Yes.", "length")
    assert chat(start_proxy(upstream, *flags), **fields).reasoning == reasoning


def test_ids_take_the_templates_form_and_never_repeat(upstream, proxy):
    upstream.says("[TOOL_CALLS]read_file[ARGS]{}" * 2)
    ids = {call["id"] for _ in range(2) for call in chat(proxy, model="devstral").calls}
    assert [bool(re.fullmatch("[A-Za-z0-9]{9}", each)) for each in ids] == [True] * 4
    upstream.says(KIMI.call * 2)
    assert [call["id"][-12:] for call in chat(proxy, model="kimi-k2").calls] == [
        ".read_file:0",
        ".read_file:1",
    ]
    earlier = [
        {"id": each, "function": {"name": "read_file", "arguments": "{}"}}
        for each in ("functions.read_file:0", "call_foreign", "functions.other:2")
    ]
    history = [*QUESTION, {"role": "assistant", "tool_calls": earlier}]
    history.append({"role": "tool", "tool_call_id": "call_foreign", "content": ""})
    reply = chat(proxy, model="kimi-k2", messages=history)
    assert [call["id"] for call in reply.calls] == [
        "functions.read_file:3",
        "functions.read_file:4",
    ]
    assert upstream.chats[-1].json()["messages"][-1]["tool_call_id"] == "functions.read_file:1"


def test_a_changed_request_keeps_long_integers_and_binds_its_reply(upstream, proxy):
    upstream.says(CALL, model="some-other-name")
    history = [{"role": "assistant", "content": "\ud83d", "reasoning": "Hm."}]
    assert len(chat(proxy, messages=history, seed=2**80).calls) == 1
    sent = upstream.chats[-1].json()
    assert (sent["seed"], sent["messages"]) == (2**80, [history[0] | {"reasoning_content": "Hm."}])


def test_a_models_name_stays_text_in_the_log(upstream, proxy):
    upstream.plays([event({"model": "laguna\nforged", "choices": [{"finish_reason": "a\nb"}]})])
    chat(proxy, stream=True)
    chat(proxy, stream=True)
    assert "model='laguna\\nforged' dialect=laguna calls=0 finish=a\\nb" in proxy.log
