"""Whichever quirks a template has, the mends lose nothing and leave earlier turns as they were."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.generation.adaptation import mends
from proxy.generation.adaptation.quirks import QUIRKS, History
from tests.support.histories import history

quirk_sets = st.sets(st.sampled_from([quirk.change for quirk in QUIRKS]))


def mended(messages, changes):
    for quirk in QUIRKS:
        if quirk.change in changes and quirk.occurs(History.of(messages)):
            messages = quirk.mend(messages)
    return messages


@settings(max_examples=300)
@given(st.text("SDUARsuarCTPE", min_size=1, max_size=9), quirk_sets)
def test_each_text_is_kept_once_and_the_request_is_not_changed(letters, changes):
    messages, texts = history(letters)
    before = copy.deepcopy(messages)
    written = json.dumps(mended(messages, changes))
    assert [written.count(text) for text in texts] == [1] * len(texts)
    assert messages == before


# What an agent adds between two requests: the model's reply, and whatever follows it.
STEPS = [
    "AU",
    "EU",
    "AUU",
    "AUS",
    "ASU",
    "CR",
    "Cr",
    "TR",
    "TRU",
    "CRS",
    "CUR",
    "CU",
    "PRR",
    "PRU",
    "PRSR",
]


@settings(max_examples=500)
@given(
    st.sampled_from(["U", "SU", "SSU", "DUS", "suu", "SAU", "SCR"]),
    st.lists(st.sampled_from(STEPS), max_size=3),
    st.sampled_from(STEPS),
    quirk_sets,
)
def test_a_later_turn_does_not_change_an_earlier_one(start, steps, step, changes):
    letters = start + "".join(steps)
    earlier, later = (mended(history(each)[0], changes) for each in (letters, letters + step))
    assert later[: len(earlier)] == earlier


def test_text_beside_a_call_joins_reasoning_only_where_there_is_some():
    messages, texts = history("UTRTR")
    messages[1]["reasoning_content"] = "Hm."
    mended = mends.text_into_reasoning(messages)
    assert (mended[1]["reasoning_content"], mended[1]["content"]) == (f"Hm.\n\n{texts[1]}", "")
    assert mended[2:] == messages[2:]


def test_calls_that_share_an_id_keep_their_own_results():
    messages, _ = history("UPRR")
    for each in (*messages[1]["tool_calls"], *messages[2:]):
        each["id" if "id" in each else "tool_call_id"] = "same"
    _, _, first, _, second = mends.one_call_a_turn(messages)
    assert [first, second] == messages[2:]


def test_a_call_that_the_template_leaves_out_is_noted_in_its_own_result():
    messages, (_, first, second, result) = history("UPR")
    _, _, unanswered, answered = mends.calls_into_results(messages)
    assert answered["content"] == f'[You called read_file with {{"path": "{first}"}}]\n\n{result}'
    assert second in unanswered["content"] and "not run" in unanswered["content"]


junk = st.sampled_from([None, 5, "", "text", [], [1], {}, [{}], [{"type": "text"}]])
roles = junk | st.sampled_from(["system", "developer", "user", "assistant", "tool"])
fields = dict.fromkeys(("content", "tool_calls", "tool_call_id", "reasoning_content"), junk)


@settings(max_examples=300)
@given(
    st.lists(st.fixed_dictionaries({}, optional=fields | {"role": roles}), min_size=1, max_size=5),
    quirk_sets,
)
def test_a_malformed_history_is_left_for_the_engine_to_refuse(messages, changes):
    assert all(isinstance(each, dict) for each in mended(messages, changes))
