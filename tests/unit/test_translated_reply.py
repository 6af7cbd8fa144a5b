"""The fast path of Messages and Responses replies changes nothing."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.apis.messages.request import translate as messages
from proxy.apis.responses.request import translate as responses
from proxy.engines import chat_decoder
from proxy.jsonio import dumps
from proxy.parsing.options import Options
from tests.support.models import LAGUNA
from tests.support.parse import TABLE
from tests.support.replies import as_translated
from tests.support.stand_in import chunk, spaced
from tests.support.web import QUESTION

CUSTOM = [{"type": "custom", "name": "read_file"}]
REQUESTS = {
    "messages": (messages, {"messages": QUESTION}),
    "responses": (responses, {"input": "Hi"}),
    "summary, custom": (
        responses,
        {"input": "Hi", "tools": CUSTOM, "reasoning": {"summary": "auto"}},
    ),
}
each_api = pytest.mark.parametrize("api", REQUESTS)

KEEP_ALIVE = None
WORDS = [" a", "b", "é", " ", "\n", "`", "<", '"', "\\", "%b", "%", "", "\0slot\0", '"},"x":{"y":"']
OPEN_VALUE = "<tool_call>read_file<arg_key>path</arg_key><arg_value>"
MARKUP = ["</think>", "\n<think>", LAGUNA.call, OPEN_VALUE, "</arg_value></tool_call>"]
OTHERS = [
    KEEP_ALIVE,
    chunk({"reasoning_content": "Hm"}),
    chunk({"content": "c"}, created=2),
    chunk({}, "length"),
    b'data: {"error":{"message":"died"}}\n\n',
]
tokens = st.sampled_from([chunk({"content": text}) for text in WORDS * 2 + MARKUP * 2] + OTHERS)


def answer(api, reads, is_streamed=True, dialect="laguna", **options):
    """The stream's bytes and the whole reply, less what is drawn anew for each reply."""
    translate, request = REQUESTS[api]
    _, writer = translate({"model": "m"} | request)
    options = Options("think", {"read_file": None}, **options)
    reply = as_translated(dialect and TABLE.named(dialect), options, writer, is_streamed)
    stream = b"".join(reply.feed(read) if read else reply.keep_alive() for read in reads)
    stream += reply.close()
    drawn = rb'_[0-9a-f]{24}|"created_at":\d+'
    return re.sub(drawn, b"", stream), re.sub(drawn, b"", dumps(writer.whole()))


@each_api
@settings(max_examples=200)
@given(st.lists(tokens, min_size=8, max_size=30), st.booleans(), st.sampled_from(["laguna", None]))
def test_the_fast_path_equals_the_general_path(api, events, stream_arguments, dialect):
    events = [*events, chunk({}, "stop")]
    options = {"stream_arguments": stream_arguments, "dialect": dialect}
    stream, whole = answer(api, [event and spaced(event) for event in events], **options)
    assert answer(api, events, **options) == (stream, whole)
    assert answer(api, events, is_streamed=False, **options) == (b"", whole)
    if KEEP_ALIVE not in events:
        assert answer(api, [b"".join(events)], **options) == (stream, whole)


@each_api
def test_an_ordinary_tokens_envelope_is_not_decoded(api, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        chat_decoder,
        "load_object",
        lambda data: data and (decoded.append(data) or json.loads(data)),
    )
    words = [f" word{number}" for number in range(50)]
    events = [chunk({"content": word}) for word in words]
    _, whole = answer(api, [*events, chunk({}, "stop")])
    assert "".join(words).strip().encode() in whole
    assert len(decoded) == 2
