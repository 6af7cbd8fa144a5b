"""Walking down a schema, and checking a value against it."""

import pytest

from proxy.schema.kinds import ALL_KINDS
from proxy.schema.reading import read_schema
from proxy.schema.validation import fits

EDIT = {"properties": {"line": {"type": "int"}, "mode": {"enum": ["a", 1, [True]]}}}
EDITS = {
    "$defs": {"edit": EDIT},
    "properties": {
        "edits": {
            "anyOf": [{"items": {"$ref": "#/$defs/edit"}, "type": "array"}, {"type": "null"}]
        },
        "pair": {"prefixItems": [{"type": "string"}], "items": {"type": "boolean"}},
    },
    "patternProperties": {"^n_": {"type": "number"}},
    "additionalProperties": False,
}


def test_the_walk_follows_keys_and_items():
    schema = read_schema(EDITS)
    edit = schema.property("edits").item(7)
    assert list(edit.keys) == ["line", "mode"]
    assert edit.property("line").kinds == {"integer"}
    assert [schema.property("pair").item(at).kinds for at in (0, 5)] == [{"string"}, {"boolean"}]
    assert schema.property("n_1").kinds == {"integer", "number"}
    assert schema.property("forbidden").kinds == ALL_KINDS
    assert schema.property("edits").item(8) is edit


def test_an_enum_compares_as_json_does():
    mode = read_schema(EDIT).property("mode")
    assert mode.allows("integer", "1.0") and mode.allows("array", "[true]")
    assert not mode.allows("array", "[1]") and not mode.allows("boolean", "true")
    assert not mode.allows("integer", "9" * 5000)


@pytest.mark.parametrize(
    "pointer, rest",
    [
        ("#/definitions/a~1b", {"definitions": {"a/b": {"type": "null"}}}),
        ("#/list/1", {"list": [{}, {"type": "null"}]}),
        ("#name", {"definitions": {"a": {"id": "#name", "type": "null"}}}),
        ("#name", {"$defs": {"a": {"$anchor": "name", "type": "null"}}}),
        ("b.json", {"$id": "http://a.test/a", "$defs": {"b": {"$id": "b.json", "type": "null"}}}),
        ("http://a.test/a#/x", {"id": "http://a.test/a#", "x": {"type": "null"}}),
    ],
)
def test_each_spelling_of_a_reference(pointer, rest):
    schema = read_schema({"properties": {"id": {"$ref": pointer}}} | rest)
    assert schema.property("id").kinds == {"null"}


def test_thousands_of_references_into_a_list():
    properties = {f"k{n}": {"$ref": f"#/list/{n}"} for n in range(4000)}
    schema = read_schema({"properties": properties, "list": [{"const": n} for n in range(4000)]})
    assert all(schema.property(f"k{n}").allows("integer", str(n)) for n in range(4000))
    assert not schema.property("k3999").allows("integer", "0")


@pytest.mark.parametrize(
    "schema",
    [
        None,
        [1],
        {"$ref": "#"},
        {"$ref": "http://[", "$id": "http://["},
        {"$ref": "#/a/b/c", "a": 1},
        {"$ref": "https://example.invalid/schema.json"},
        {"type": {}, "enum": 1, "required": True, "properties": [], "allOf": {}, "minLength": "x"},
        {"properties": {"a": {"pattern": "("}}, "patternProperties": {"[": False}},
        {"properties": {"a": {"pattern": "^(a+)+$|b"}}},
    ],
)
def test_a_bad_schema_allows_the_value(schema):
    assert fits(schema, {"a": "a" * 50 + "b"})


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        (EDITS, {"edits": [{"line": 1, "other": 2}]}, {"edits": [{"line": "1"}]}),
        (EDITS, {"n_1": 1.5}, {"n": 1.5}),
        ({"pattern": "^(a+)+$"}, "a" * 50, "a" * 50 + "b"),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"uniqueItems": True}, [1, True], [1, 1.0]),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, {"a": 1, "b": 1}),
        ({"dependencies": {"a": ["b"]}}, {"b": 1}, {"a": 1}),
        ({"if": {"minimum": 5}, "then": {"const": 7}}, 4, 6),
        ({"not": {"enum": ["a"]}}, "b", "a"),
        ({"type": "string", "nullable": True}, None, 1),
    ],
)
def test_a_whole_value_is_checked(schema, good, bad):
    assert fits(schema, good) and not fits(schema, bad)
