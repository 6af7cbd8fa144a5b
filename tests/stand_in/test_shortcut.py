"""A stream gives the same bytes whether its tokens take the shortcut, the handler, or both."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.parse import cut_at
from tests.support.stand_in import CALL, stream_of
from tests.support.web import QUESTION, TOOLS, fetch

WIRE = b"".join(stream_of(f"Some thought, é.\n{CALL} And more. " * 3))


@pytest.mark.parametrize(
    "path, stream",
    [("/v1/chat/completions", True), ("/v1/messages", True), ("/v1/messages", False)],
)
def test_the_shortcut_equals_the_general_path(path, stream, upstream, start_proxy):
    proxy = start_proxy(upstream, "--api", "messages")
    tools = [TOOLS[0] | {"name": "read_file", "input_schema": {}}]  # as either API reads them
    request = {"model": "laguna", "max_tokens": 9, "messages": QUESTION, "stream": stream}

    def through(steps):
        upstream.plays(steps)
        body = fetch(proxy.url + path, request | {"tools": tools}).body
        return re.sub(rb"_[0-9a-f]{24}", b"", body)

    # All in one write, the reply is there before the handler waits, so no shortcut is open.
    expected = through([WIRE])
    assert expected.count(b"read_file") == 3

    @settings(max_examples=40)
    @given(st.lists(st.tuples(st.integers(0, len(WIRE)), st.sampled_from([0, 0.002])), max_size=20))
    def holds(cuts):
        pieces = cut_at(WIRE, [at for at, _ in cuts])
        pauses = [0.002, *(pause for _, pause in cuts)]
        steps = [step for pair in zip(pauses, pieces, strict=True) for step in pair]
        assert through(steps) == expected

    holds()
