"""Each API's event grammar, on random parser events, with keep-alives anywhere."""

import json
import re
from itertools import groupby

import anthropic.types
import openai.types.responses
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from proxy.apis.messages.request import translate as messages
from proxy.apis.responses.request import translate as responses
from proxy.apis.translated import Outcome
from proxy.parsing.events import Arguments, CallEnd, CallStart, Note, Text
from proxy.wire.errors import ApiError
from tests.support.web import QUESTION

MESSAGES_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)
RESPONSES_EVENT = TypeAdapter(openai.types.responses.ResponseStreamEvent)
KEEP_ALIVE = None


@st.composite
def calls(draw):
    arguments = json.dumps({"input": draw(st.text(max_size=5))})
    complete = draw(st.booleans())
    pieces = [
        Arguments(arguments[:4]),
        KEEP_ALIVE,
        Arguments(arguments[4 : None if complete else -1]),
    ]
    return [CallStart("", draw(st.sampled_from(["f", "patch"]))), *pieces, CallEnd(complete, 0, 0)]


texts = st.builds(
    Text, st.sampled_from(["think", "content"]), st.text(min_size=1, max_size=4), st.just(0)
)
singles = texts | st.sampled_from([KEEP_ALIVE, Note("repair", "", 0, 0)])
replies = st.lists(singles.map(lambda one: [one]) | calls(), max_size=8).map(
    lambda groups: [event for group in groups for event in group]
)
endings = st.sampled_from(["stop", "length", "tool_calls", "error"])


def play(writer, events, ending):
    written = writer.begin()
    for event in events:
        written += writer.keep_alive() if event is KEEP_ALIVE else writer.write(event)
    failure = ApiError(502, "gone")
    return written + (writer.fail(failure) if ending == "error" else writer.end(Outcome(ending)))


def said(events):
    """(kind, text) for each run of a region's text, and for each call."""
    number, pieces = 0, []
    for event in events:
        number += isinstance(event, CallStart)
        if isinstance(event, Text | Arguments):
            pieces.append((getattr(event, "region", "call"), number, event.text))
    return [(key[0], "".join(p[2] for p in run)) for key, run in groupby(pieces, lambda p: p[:2])]


@given(replies, endings)
def test_messages(events, ending):
    _, writer = messages({"model": "m", "messages": QUESTION})
    written = play(writer, events, ending)
    assert re.fullmatch(
        "message_start (content_block_start (content_block_delta )+content_block_stop )*"
        + ("error" if ending == "error" else "message_delta message_stop"),
        " ".join(event["type"] for event in written),
    )
    blocks = []
    kinds = {"thinking": "think", "text": "content", "tool_use": "call"}
    for event in written[:-1]:
        MESSAGES_EVENT.validate_python(event)
        if event["type"] == "content_block_start":
            blocks.append([kinds[event["content_block"]["type"]], ""])
        if event["type"] == "content_block_delta":
            (blocks[-1][1],) = (blocks[-1][1] + v for k, v in event["delta"].items() if k != "type")
        assert event.get("index", len(blocks) - 1) == len(blocks) - 1
    assert [tuple(block) for block in blocks if block != ["think", ""]] == said(events)
    whole = anthropic.types.Message.model_validate(writer.whole())
    assert len(whole.content) == len(blocks)
    ids = [block.id for block in whole.content if block.type == "tool_use"]
    assert len(set(ids)) == len(ids)


ITEM = """output_item.added (
    content_part.added (output_text.delta )+output_text.done content_part.done |
    content_part.added (reasoning_text.delta )+reasoning_text.done content_part.done |
    content_part.added reasoning_summary_part.added (reasoning_text.delta
    reasoning_summary_text.delta )+reasoning_text.done content_part.done
    reasoning_summary_text.done reasoning_summary_part.done |
    (function_call_arguments.delta )+function_call_arguments.done |
    custom_tool_call_input.delta custom_tool_call_input.done )output_item.done """
ITEM = re.sub(r"(?<=[(|])\s+", "", " ".join(ITEM.split())) + " "


@given(replies, endings, st.sampled_from([None, "auto"]))
def test_responses(events, ending, summary):
    tools = [{"type": "custom", "name": "patch"}]
    _, writer = responses(
        {"model": "m", "input": "Hi", "tools": tools, "reasoning": {"summary": summary}}
    )
    written = play(writer, events, ending)
    assert [event["sequence_number"] for event in written] == list(range(len(written)))
    last = {"error": "failed", "length": "incomplete"}.get(ending, "completed")
    names = [event["type"].removeprefix("response.") for event in written]
    assert names[:2] == ["created", "in_progress"]
    assert re.fullmatch(
        f"created ({ITEM})*{last}", " ".join(n for n in names if n != "in_progress")
    )
    done, deltas = [], {}
    for event in written:
        RESPONSES_EVENT.validate_python(event)
        assert event.get("output_index", len(done)) == len(done)
        if "delta" in event and "summary" not in event["type"]:
            deltas[event["item_id"]] = deltas.get(event["item_id"], "") + event["delta"]
        if event["type"] == "response.output_item.done":
            done.append(event["item"])
    assert written[-1]["response"]["output"] == done == writer.whole()["output"]
    assert list(deltas) == [item["id"] for item in done]
    for item, (kind, text) in zip(done, said(events), strict=True):
        if item["type"] == "custom_tool_call":
            text = json.loads(text)["input"] if item["status"] == "completed" else ""
        given = (
            item.get("input", item.get("arguments"))
            if kind == "call"
            else item["content"][0]["text"]
        )
        assert given == deltas[item["id"]] == text
