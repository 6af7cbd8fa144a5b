"""A stream gives the same bytes whether its tokens take the shortcut, the handler, or both."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.parse import cut_at
from tests.support.stand_in import CALL, stream_of
from tests.support.web import chat

WIRE = b"".join(stream_of(f"Some thought, é.\n{CALL} And more. " * 3))


def test_the_shortcut_equals_the_general_path(upstream, proxy):
    def through(steps):
        upstream.plays(steps)
        return re.sub(rb"call_[0-9a-f]{24}", b"id", chat(proxy, stream=True).response.body)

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
