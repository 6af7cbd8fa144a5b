"""Without its limits a schema still holds a value's shape, and a misfit says what was expected."""

import json

import pytest

from proxy.schema.limits import WithoutLimits
from proxy.schema.validation import misfit, misfit_sentence
from tests.support.gbnf_matcher import Matcher
from tests.support.schemas import grammar_for

SHORT, LONG = {"type": "string", "maxLength": 2}, {"type": "string", "minLength": 4}


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        ({"type": "string", "format": "uri"}, ["www.example.com"], [1]),
        ({"type": "integer", "maximum": 100, "multipleOf": 7}, [500], [0.5, "500"]),
        ({"items": SHORT, "minItems": 2, "maxItems": 2}, [[], ["abc"] * 3], [[1]]),
        ({"enum": ["low", "high"]}, ["low"], ["urgent"]),
        (
            {"properties": {"format": {"const": 1}, "pattern": SHORT}, "required": ["format"]},
            [{"format": 1, "pattern": "abc"}],
            [{}, {"format": 2}, {"format": 1, "other": 1}],
        ),
        ({"const": [1, 2]}, [[1, 2]], [[], [1], [1, 2, 3]]),
        ({"const": {"maximum": 1}}, [{"maximum": 1}], [{}]),
        ({"oneOf": [SHORT, LONG]}, ["a", "abc", "abcd"], [1]),
        ({"type": "string", "not": SHORT}, ["a", "abc"], [1]),
        ({"$ref": "#/$defs/a", "not": {"$ref": "#/$defs/b"}, "$defs": {"a": SHORT, "b": LONG}},
         ["a", "abcd"], [1]),
        ({"if": SHORT, "then": {"const": "a"}, "else": {"type": "string"}}, ["a", "abc"], [1]),
        ({"propertyNames": {"pattern": "^a$"}}, [{"a": 1, "b": 1}], []),
        (
            {"patternProperties": {"^x-": SHORT}, "additionalProperties": False},
            [{"x-a": "abc"}, {"y": 1}],
            [{"x-a": 1}],
        ),
        ({"properties": {"a": {}}, "minProperties": 2}, [{"a": 1, "b": 1}, {}], []),
    ],
)  # fmt: skip
def test_only_the_shape_is_held(schema, good, bad):
    matcher = Matcher(grammar_for(WithoutLimits(schema)))
    assert [value for value in good + bad if matcher.allows(json.dumps(value))] == good


def pet(kind, **properties):
    return {"properties": {"kind": {"const": kind}} | properties, "required": ["kind"]}


PETS = {"oneOf": [pet("cat", age={"maximum": 30}), pet("dog", age={"maximum": 20})]}


@pytest.mark.parametrize(
    "schema, value, expected",
    [
        ({"maximum": 100}, 500, "a must be at most 100 (maximum)"),
        ({"exclusiveMinimum": 0}, 0, "a must be more than 0 (exclusiveMinimum)"),
        ({"format": "uri"}, "www.example.com", 'a must have the format "uri" (format)'),
        ({"pattern": "^a\n"}, "b", r'a must match "^a\n" (pattern)'),
        ({"items": SHORT}, ["a", "abc"], "a[1] must have a length of at most 2 (maxLength)"),
        ({"minItems": 1}, [], "a must have 1 or more items (minItems)"),
        ({"enum": ["x", 1]}, "y", 'a must be one of "x", 1 (enum)'),
        ({"anyOf": [SHORT, {"type": "null"}]}, 1, "a must be of type string or null (type)"),
        ({"anyOf": [{"type": "null"}, SHORT]}, "abc", "at most 2 (maxLength)"),
        ({"required": ["b c"]}, {}, 'a."b c" must be given (required)'),
        ({"additionalProperties": False}, {"b": 1}, "a.b is not allowed"),
        ({"propertyNames": SHORT}, {"abc": 1}, "the key a.abc must have a length of at most 2"),
        (PETS, {"age": 50, "kind": "dog"}, "a.age must be at most 20 (maximum)"),
        (PETS, {"kind": "fox"}, 'a.kind must be one of "cat", "dog" (enum)'),
        ({"enum": list(range(5000))}, -1, "18, 19, ... (enum)"),
    ],
)
def test_a_misfit_says_what_was_expected(schema, value, expected):
    assert expected in misfit({"properties": {"a": schema}}, {"a": value}).sentence


@pytest.mark.parametrize("name, value", [("uri", "x-app://a"), ("unheard-of", "a")])
def test_a_value_in_its_format_is_no_misfit(name, value):
    assert misfit({"format": name}, value) is None


def test_the_sentence_for_arguments_as_text():
    schema = {"properties": {"per_page": {"maximum": 100}}}
    assert misfit_sentence(schema, '{"per_page": 500}') == (
        "the arguments do not fit the tool's schema: per_page must be at most 100 (maximum)"
    )
    assert misfit_sentence(schema, '{"per_page": 5}') is None
    assert misfit_sentence(None, '{"per_page": 500}') is None
    assert "must be of type object" in misfit_sentence(schema, '{"per_page": ')
