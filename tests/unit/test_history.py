"""Mending a history: what is left alone, and that the quick look misses nothing."""

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.generation.adaptation import calls as history

junk = st.sampled_from([None, 5, "", "text", [], {}])
arguments = junk | st.sampled_from(["{}", '{"a": 1}', "[1]", '"{}"', "{oops", '{"a": "\\ud83d"}'])
functions = junk | st.fixed_dictionaries({}, optional={"arguments": arguments})
calls = junk | st.fixed_dictionaries({}, optional={"function": functions})
messages = junk | st.fixed_dictionaries(
    {},
    optional={"tool_calls": junk | st.lists(calls, max_size=3), "reasoning": junk},
)


@settings(max_examples=500)
@given(messages)
def test_the_quick_look_equals_the_general_path(message):
    assert history.mend([message], None, False) == [history._readable(message)]


def test_a_sound_message_is_not_copied():
    call = {"id": "a", "function": {"name": "f", "arguments": '{"a": 1}'}}
    sound = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    assert list(map(id, history.mend(sound, None, False))) == list(map(id, sound))
