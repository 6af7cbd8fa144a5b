"""What the parser tells the operator, and the limits on what it holds."""

import json

import pytest

from proxy.parsing import output
from proxy.parsing.events import Arguments, Note, Text
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.formats import write_call
from tests.support.parse import TABLE, events_of, parse

each_row = pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
PROPERTIES = {"a": {"type": "string"}, "n": {"type": "integer"}}
TOOLS = {"f": {"properties": PROPERTIES, "required": ["a"]}}
HERMES = TABLE.named("hermes")


def notes(row, raw, **options):
    """Each note's kind, and the text from the place that it points at."""
    found = assemble(events_of(row.name, [raw], **options)).notes
    assert assemble(events_of(row.name, raw, **options, stream_arguments=True)).notes == found
    return [(note.kind, raw[note.at :]) for note in found]


@each_row
def test_a_misfit_is_delivered_and_its_value_marked(row):
    raw = write_call(row, "f", {"a": "x", "n": "all"})
    ((kind, rest),) = notes(row, raw, tools=TOOLS)
    assert kind == "misfit"
    assert rest.index("all") <= len("<escape>")
    assert json.loads(parse(row.name, [raw], tools=TOOLS)[2][0][1]) == {"a": "x", "n": "all"}
    assert notes(row, write_call(row, "f", {"a": "x", "n": 1}), tools=TOOLS) == []


@pytest.mark.parametrize(
    "inside, kind, place",
    [
        ('{"name": "f", "arguments": {}}', "misfit", '"f"'),
        ('{"name": "nobody", "arguments": {}}', "unoffered", '"nobody"'),
        ('{"name": "f", "arguments": {"a": "x", }}', "repair", ", }"),
        ('{"name": "f", "arguments": {"a": "x\\d"}}', "repair", "\\d"),
        ('{"name": "f", "arguments": {"a": "x", "n": "3"}}', "repair", '"3"'),
        ('{"name": "f", "arguments": {"a": "say "hi""}}', "rejected", "hi"),
    ],
)
def test_a_note_points_at_the_place(inside, kind, place):
    ((found, rest),) = notes(HERMES, f"So.<tool_call>{inside}</tool_call>", tools=TOOLS)
    assert (found, rest[: len(place)]) == (kind, place)


@each_row
def test_a_call_to_an_excluded_tool_comes_back_as_text(row):
    options = {"tools": TOOLS, "excluded_tools": ("erase", "fs.f")}
    for name in ("erase", "Erase", "fs.f"):
        raw = write_call(row, name, {"n": 1})
        assert parse(row.name, raw, **options, stream_arguments=True) == (None, raw, [])
        assert [kind for kind, _ in notes(row, raw, **options)] == ["rejected"]


def test_an_excluded_call_takes_no_other_with_it_and_starts_none():
    options = {"tools": TOOLS, "excluded_tools": ("erase",)}
    raw = "<|tool_call_start|>[f(a='x'), erase(), f(a='y')]<|tool_call_end|>"
    _, content, calls = parse("pythonic", raw, **options)
    assert ("erase()" in content, len(calls)) == (True, 2)
    glm = TABLE.named("glm")
    raw = write_call(glm, "erase", {"text": "<tool_call>f</tool_call> is a call"})
    assert parse("glm", raw, **options) == (None, raw, [])


@each_row
def test_markup_with_no_tools_is_noted_only_on_request(row):
    raw = write_call(row, "f", {"a": "x"})
    has_opener = row.call_open or row.routes_by_header
    assert notes(row, raw, notes_markup=True) == ([("markup", raw)] if has_opener else [])
    assert parse(row.name, raw, notes_markup=True) == parse(row.name, raw)
    assert notes(row, raw) == []


def test_quoted_markup_is_not_noted():
    assert notes(HERMES, "Write `<tool_call>`:\n```\n<tool_call>\n```", notes_markup=True) == []


def test_blank_space_is_held_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(output, "MAX_HELD", 100)
    parser = Parser(HERMES, Options())
    events = [event for char in "a" + " " * 300 for event in parser.feed(char)]
    assert "".join(event.text for event in events if isinstance(event, Text)) == "a" + " " * 300
    for raw, content in (("a" + " " * 100, "a"), ("a" + " " * 101, None), (f"a{' ' * 150}b", None)):
        assert parse("hermes", raw) == parse("hermes", [raw]) == (None, content or raw, [])


ITEMS = [[], 1, -2.5e-7, "7", "[1]", "é\n\\/", None, True, {"k": ["8", {"j": [[0]]}]}, {"k": "9"}]


@pytest.mark.parametrize("dialect", ["hermes", "glm", "pythonic", "gemma4"])
@pytest.mark.parametrize(
    "items", [{}, {"type": "integer"}, {"additionalProperties": PROPERTIES["n"]}]
)
def test_a_long_array_or_object_reads_the_same_in_one_step(dialect, items):
    many = {"list": ITEMS * 6, "map": {f"k{at}": item for at, item in enumerate(ITEMS * 6)}}
    properties = {"list": {"items": items}, "map": {"additionalProperties": items}}
    options = {"tools": {"f": {"properties": properties}}}
    raw = write_call(TABLE.named(dialect), "f", many)
    whole = parse(dialect, [raw], **options)
    assert parse(dialect, raw, **options) == whole
    sent = json.loads(whole[2][0][1])
    assert sent["list"] == sent["list"][: len(ITEMS)] * 6 == list(sent["map"].values())
    assert (sent == many) == (not items)


def test_one_read_of_a_streamed_call_makes_few_events():
    raw = write_call(HERMES, "g", {"list": [[]] * 5000})
    events = events_of("hermes", [raw], tools={"g": None}, stream_arguments=True)
    assert sum(isinstance(event, Arguments) for event in events) == 2
    assert not any(isinstance(event, Note) for event in events)
