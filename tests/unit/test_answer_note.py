"""The model is told its answer's schema, unless a message already tells it."""

import json

import pytest

from proxy.generation.adaptation.answer_note import note_for

SCHEMA = {
    "type": "object",
    "properties": {"día": {"description": 'The "day".', "enum": ["mon", "tue"]}},
}


def note(said, role="system", wanted=None):
    wanted = wanted or {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    return note_for({"messages": [{"role": role, "content": said}], "response_format": wanted})


@pytest.mark.parametrize(
    "said",
    [
        json.dumps(SCHEMA),
        json.dumps(SCHEMA, indent=2, sort_keys=True, ensure_ascii=False),
        f"Follow {SCHEMA}.",
        json.dumps({"properties": SCHEMA["properties"]}),
        [{"type": "text", "text": json.dumps(SCHEMA)}],
    ],
)
def test_a_schema_in_any_spelling_is_not_repeated(said):
    assert note(said) == ""


@pytest.mark.parametrize(
    "said", ["Answer in JSON.", '{"día": "mon"}', json.dumps(SCHEMA).replace("day", "date")]
)
def test_anything_less_gets_the_whole_schema(said):
    assert json.loads(note(said).partition("\n")[2]) == SCHEMA


def test_a_schema_that_a_tool_returned_is_no_instruction():
    assert note(json.dumps(SCHEMA), role="tool")


def test_any_object_is_asked_for_unless_a_message_asks():
    assert "JSON object" in note("Name a town.", wanted={"type": "json_object"})
    assert note("Name a town, in json.", wanted={"type": "json_object"}) == ""
    assert note("Name a town.", wanted={"type": "text"}) == ""
