"""Snapshots of a growing text become deltas."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.engines.gradio.snapshots import Follower


def follow(snapshots, **markers):
    follower = Follower(**markers)
    return [*map(follower.see, snapshots), follower.finish(snapshots[-1])]


def test_a_piece_goes_out_once_two_snapshots_agree():
    assert follow(["…", "It▌", "It adds▌", "It adds."]) == ["", "", "It", " adds", "."]


@given(st.text("ab <>\n.é", min_size=1), st.sampled_from(["", "▌", "…", " ...", "\ufffd", "\n```"]))
def test_what_is_drawn_after_the_text_never_goes_out(text, decoration):
    text = f"a{text}b"
    snapshots = [text[:end] + decoration for end in range(1, len(text))]
    assert "".join(follow([*snapshots, text], holds=["<a>"])) == text


@pytest.mark.parametrize(
    "sent, final, rest",
    [
        ("The sum is 4<|end|>", "The sum is 4", ""),
        ("if a:\nb", "if a:\n    b\nc", "\nc"),
        ("Say \\(x\\), then", "Say $x$, then stop.", " stop."),
        ("Teh first line is a long one,", "The first line is a long one, too.", " too."),
        ("and on and on and on and on", "And on and on and on and on and on", " and on"),
        ("The answer is 41", "The answer is 42, sorry.", "\n\n42, sorry."),
        ("Searching the web", "Paris.", "\n\nParis."),
        ("Draft", "Other <call>Draft</call>", "\n\nOther <call>Draft</call>"),
    ],
)
def test_a_change_to_what_was_sent(sent, final, rest):
    pieces = follow([sent, f"{sent} x", final], holds=["<call>"])
    assert (pieces[1], "".join(pieces[2:])) == (sent, rest)


def test_no_part_of_a_stop_word_goes_out():
    text = "One EN two END three"
    snapshots = [text[:end] for end in range(len(text) + 1)]
    assert "".join(follow(snapshots, stops=["END"])) == "One EN two "
