"""Seeded properties of the parser, for every row."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.parsing.events import CallEnd, Text
from tests.support.formats import flat, markers_of, write_call
from tests.support.parse import TABLE, canonical, cut_at, events_of, parse

each_row = pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
TOOLS = {"f": {"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}}
SCRAPS = [*"\n `{}[]()\"':,=\\<f1é", "```", "\n```\n", "a", "Ω", '"name"', '"arguments"', "true"]
TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}


def splits(data, text):
    return cut_at(text, data.draw(st.lists(st.integers(0, len(text)), max_size=12)))


def soup(row):
    """Markers, scraps, whole calls and parts of calls, in any order."""
    call = write_call(row, "f", {"a": "Ω", "n": 1})
    parts = st.integers(0, len(call)).flatmap(lambda at: st.sampled_from([call[:at], call[at:]]))
    pieces = st.sampled_from(markers_of(row)) | st.sampled_from(SCRAPS) | parts | st.just(call)
    return st.lists(pieces, max_size=14).map("".join)


conditions = st.fixed_dictionaries(
    {
        "finish": st.sampled_from(["stop", "length", "error"]),
        "starts_in": st.sampled_from(["think", "content"]),
        "tools": st.sampled_from([TOOLS, TOOLS, {}]),
        "stream_arguments": st.booleans(),
        "json_mode": st.booleans(),
    }
)


@each_row
@settings(max_examples=60)
@given(st.data(), conditions)
def test_splits_do_not_matter(row, data, options):
    raw = data.draw(soup(row))
    whole = parse(row.name, [raw], **options)
    assert parse(row.name, raw, **options) == whole
    assert parse(row.name, splits(data, raw), **options) == whole
    if not options["stream_arguments"]:
        assert all(isinstance(json.loads(arguments), dict) for _, arguments in whole[2])


def dropped(raw, events):
    """The stretches of `raw` that no event accounts for."""
    spans = [(each.start, each.end) for each in events if isinstance(each, CallEnd)]
    texts = (each for each in events if isinstance(each, Text) and each.start >= 0)
    spans += [(each.start, each.start + len(each.text)) for each in texts]
    stretches, position = [], 0
    for start, end in sorted(spans):
        stretches.append(raw[position:start])
        position = max(position, end)  # a draft may be sent both as reasoning and as a call
    return [*stretches, raw[position:]]


@each_row
@settings(max_examples=60)
@given(st.data(), conditions)
def test_nothing_is_lost_or_said_twice(row, data, options):
    raw = data.draw(soup(row))
    options |= {"json_mode": False, "stream_arguments": False}
    events = events_of(row.name, splits(data, raw), **options)
    position = 0
    for event in events:
        if isinstance(event, Text) and event.text.strip():
            assert raw[event.start : event.start + len(event.text)] == event.text
            assert event.start >= position
            position = event.start + len(event.text)
    markup = dropped(raw, events)
    # Only a section's filler, a header or a repeated draft may take a word with it.
    has_filler = row.section_open and not row.section_holds_one_call
    has_calls = any(isinstance(event, CallEnd) for event in events)
    may_repeat = has_calls and any(closer in raw for closer in row.think_close + row.content_open)
    if not row.routes_by_header and not has_filler and not may_repeat:
        assert not any("Ω" in text for text in markup)
    if not (has_calls or row.routes_by_header or options["finish"] == "length"):
        # Blank space may be sent apart from its place, or stand inside a marker.
        markers = sorted({"".join(each.split()) for each in row.markers}, key=len, reverse=True)
        only_markers = re.compile(f"(?:{'|'.join(map(re.escape, markers))})*")
        assert all(only_markers.fullmatch("".join(text.split())) for text in markup), markup


@each_row
@settings(max_examples=15)
@given(st.text(st.characters()), conditions)
def test_text_without_markup_only_loses_its_outer_space(row, text, options):
    text = "".join(char for char in text if char not in "<[{`" and char.lower() not in "ft")
    options |= {"starts_in": "content"}
    assert parse(row.name, text, **options) == (None, text.strip() or None, [])


def values(row):
    """Values that the format can tell apart: raw text cannot hold the tags that would end it."""
    ends = flat(row).value_close + flat(row).key_open + flat(row).raw_quote
    ends += flat(row).loose_value_close + flat(row).tag_prefix + flat(row).verbatim_open
    pieces = st.sampled_from(markers_of(row) + SCRAPS) | st.text(max_size=5)
    texts = st.lists(pieces, max_size=8).map("".join)
    texts = texts.filter(lambda text: not any(end in text for end in ends))
    numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    return st.recursive(
        texts | numbers | st.booleans() | st.none(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
        max_leaves=6,
    )


KEYS = st.sampled_from(["path", "new_text", "dry-run", "name", "arguments", "n2"])


def schema_of(value, is_deep):
    schema = {"type": "null" if value is None else TYPES.get(type(value), "object")}
    if is_deep and isinstance(value, list):
        schema["prefixItems"] = [schema_of(item, True) for item in value]
    if is_deep and isinstance(value, dict):
        schema["properties"] = {key: schema_of(item, True) for key, item in value.items()}
    return schema


@each_row
@settings(max_examples=40)
@given(st.data(), st.booleans())
def test_round_trip(row, data, stream_arguments):
    arguments = data.draw(st.dictionaries(KEYS, values(row), max_size=4))
    # Elements write no type at any depth, so only a whole schema can give them back.
    is_deep = row.body[0] == "elements"
    properties = {key: schema_of(value, is_deep) for key, value in arguments.items()}
    raw = write_call(row, "fs.write-file", arguments)
    reasoning, content, calls = parse(
        row.name,
        splits(data, raw),
        tools={"fs.write-file": {"properties": properties}},
        stream_arguments=stream_arguments,
    )
    assert (reasoning, content) == (None, None)
    assert [(name, canonical(json.loads(text))) for name, text in calls] == [
        ("fs.write-file", canonical(arguments))
    ]


@each_row
@pytest.mark.parametrize("finish", ["length", "error"])
@pytest.mark.parametrize("stream_arguments", [False, True])
def test_a_cut_call_is_never_completed(row, finish, stream_arguments):
    arguments = {"a": "x}", "n": 12, "more": [{"b": 1}]}
    raw = write_call(row, "f", arguments)
    for at in range(len(raw)):
        _, content, calls = parse(
            row.name, raw[:at], finish, tools=TOOLS, stream_arguments=stream_arguments
        )
        for _, text in calls:
            try:
                assert json.loads(text) == arguments
            except ValueError:
                assert stream_arguments
        if not calls and (finish == "error" or "x}" in raw[:at]):
            assert (content or "") == raw[:at].strip()


@pytest.mark.parametrize(
    "row", [r for r in TABLE.dialects.values() if r.section_open], ids=lambda r: r.name
)
@pytest.mark.parametrize("finish", ["stop", "length", "error"])
def test_a_broken_call_after_a_good_one_in_a_section_comes_back(row, finish):
    good = write_call(row, "f", {"a": "x"}).removesuffix(row.section_close[0])
    broken = write_call(row, "f", {"a": "xΩ"}).removeprefix(row.section_open[0]).partition("Ω")[0]
    for pieces in ([good + broken], good + broken):
        _, content, calls = parse(row.name, pieces, finish, tools=TOOLS)
        assert (content, len(calls)) == (broken, 1)
