"""What the compiler allows and stops, in each syntax, and what it does with hostile schemas."""

import json
from itertools import permutations

import pytest

from proxy.schema.compiler.syntax import PYTHON, raw
from tests.support.gbnf_matcher import Matcher
from tests.support.schemas import grammar_for


def record(count, value=None, required=True):
    keys = [f"key{n}" for n in range(count)]
    properties = {key: dict(value or {"type": "integer"}) for key in keys}
    return {"type": "object", "properties": properties, "required": keys if required else []}


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 1}, [1, 1e-9, 0.5], [0, 1.01, -1e-9]),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, [-(2**63)], [2**63, 0.5]),
        ({"multipleOf": 0.01, "maximum": 99.5}, [19.99, -3, 99.5], [0.001, 99.51]),
        ({"minimum": 1000}, [1e3, 1.5e300], [999.9, 9e2]),
        ({"format": "date"}, ["2024-02-29", "2000-02-29"], ["2023-02-29", "2024-04-31", "today"]),
        ({"format": "date-time"}, ["2024-01-31T23:59:59.5+01:00"], ["2024-01-31T23:59:59"]),
        ({"format": "email"}, ["a.b+c@x-y.example"], ["a", "a@", "a b@c"]),
        ({"format": "uri"}, ["https://a.test/b?c=%20#d", "urn:x"], ["/b", "http://a b"]),
        ({"format": "uuid"}, ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
        ({"format": "ipv4"}, ["10.0.0.255"], ["10.0.0.256", "1.2.3"]),
        ({"format": "ipv6"}, ["::1", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4"], ["1:2", "1::2::3"]),
        ({"format": "duration"}, ["P1DT2H", "PT5M", "P2W"], ["P", "PT", "1D"]),
        ({"format": "unheard-of"}, ["x"], []),
        ({"pattern": "^[a-z]+$", "minLength": 2, "maxLength": 255}, ["ab"], ["a", "a" * 256, "a1"]),
        ({"pattern": r"^(?<x>[\w-.]+)$"}, ["a-b.c"], ["a b"]),
        ({"pattern": r"^(?=.*\d)[a-z\d]+$"}, ["a1"], ["a-1"]),
        ({"pattern": r"^\p{L}+$"}, ["é"], []),
        ({"maxLength": 1}, ["😀", "\n"], ["ab"]),
        ({"maxLength": 100_000, "minItems": 5000}, ["a" * 3000], []),
        ({"items": [{"const": 1}], "additionalItems": False}, [[], [1]], [[2], [1, 1]]),
        ({"type": "string", "enum": ["a", 1, "bc"], "maxLength": 1}, ["a"], [1, "bc"]),
        ({"type": "string", "not": {"enum": ["a"]}}, ["", "ab"], ["a"]),
        ({"enum": ['"\n::= root', "\\", "\x00"]}, ['"\n::= root', "\\", "\x00"], ["root"]),
        ({"properties": {"a": {}}}, [{}, {"a": 1}], [{"b": 1}]),
        ({"type": "object"}, [{"b": 1}], [[]]),
        ({"properties": {"a": {}}, "required": ["b"]}, [{"b": 1, "a": 1}], [{"a": 1}]),
        ({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1}, [{"a": 1}], [{}, {"c": 1}]),
        ({"allOf": [record(1), {"properties": {"b": {}}}]}, [{"key0": 1, "b": 1}], [{"b": 1}]),
        (
            record(2, required=False) | {"oneOf": [{"required": ["key0"]}, {"required": ["key1"]}]},
            [{"key0": 1}, {"key1": 1}],
            [{}, {"key0": 1, "key1": 1}],
        ),
        (
            record(2, required=False) | {"dependencies": {"key0": ["key1"]}},
            [{}, {"key0": 1, "key1": 1}],
            [{"key0": 1}],
        ),
        (
            record(2)
            | {"if": {"properties": {"key0": {"const": 1}}}}
            | {"then": {"properties": {"key1": {"maximum": 5}}}},
            [{"key0": 1, "key1": 5}, {"key0": 2, "key1": 6}],
            [{"key0": 1, "key1": 6}],
        ),
    ],
)
@pytest.mark.parametrize("in_order", [True, False])
def test_keywords(schema, good, bad, in_order):
    matcher = Matcher(grammar_for(schema, in_order))
    allowed = [v for v in good + bad if matcher.allows(json.dumps(v, ensure_ascii=False))]
    assert allowed == good


def test_an_answer_keeps_the_order_and_a_call_need_not():
    answer, call = (Matcher(grammar_for(record(3), in_order)) for in_order in (True, False))
    texts = [json.dumps(dict.fromkeys(keys, 1)) for keys in permutations(record(3)["properties"])]
    assert list(filter(answer.allows, texts)) == texts[:1]
    assert all(map(call.allows, texts))
    assert not call.allows('{"key0": 1, "key0": 1, "key1": 1}')


@pytest.mark.parametrize("count", [6, 7, 40, 400])
def test_many_required_keys_in_any_order(count):
    grammar = grammar_for(record(count))
    assert len(grammar) < 8000 + 200 * count
    keys = list(record(count)["properties"])[::-1]
    assert Matcher(grammar).allows(json.dumps(dict.fromkeys(keys, 1)))
    assert not Matcher(grammar).allows(json.dumps(dict.fromkeys(keys[1:], 1)))


@pytest.mark.parametrize("blank", ["", " ", "   ", "\t", "\n\n  ", " \r\n\t\r\n\t"])
def test_blank_space_may_stand_between_any_two_tokens(blank):
    tokens = [
        "{",
        '"key0"',
        ":",
        "[",
        "1",
        ",",
        "{",
        '"s"',
        ":",
        '"a"',
        "}",
        ",",
        "[",
        "]",
        "]",
        "}",
    ]
    assert Matcher(grammar_for(record(1, {"type": "array"}))).allows(blank.join(tokens))


def test_blank_space_is_bounded():
    matcher = Matcher(grammar_for(record(1)))
    assert not matcher.allows_start("{\n" + " " * 100)
    assert not matcher.allows_start("{" + "\n" * 5)


@pytest.mark.parametrize(
    "syntax, good, bad",
    [
        (PYTHON, """{'on': True, "mode": 'it\\'s', 'note': 'a\nb\\x41'}""", "{'mode': 'its'}"),
        (raw("<q>"), "{mode:<q>it's<q>,on:true,note:<q>\"a\n<<q>}", "{on:<q>true<q>}"),
        (raw("<q>"), "{code:<q>a<<q>}", "{code:<q><q><q>}"),
    ],
)
def test_other_syntaxes(syntax, good, bad):
    properties = {"on": {"type": "boolean"}, "mode": {"enum": ["it's"]}, "note": {"type": "string"}}
    schema = {"properties": properties | {"code": {"type": "string", "maxLength": 5}}}
    matcher = Matcher(grammar_for(schema, syntax=syntax))
    assert matcher.allows(good) and not matcher.allows(bad)


def test_alternatives_do_not_multiply_with_depth():
    def operation(name):
        properties = {"left": {"$ref": "#"}, "op": {"const": name}}
        return {"type": "object", "properties": properties, "required": ["left", "op"]}

    matcher = Matcher(grammar_for({"oneOf": [*map(operation, "+-*/"), {"type": "integer"}]}))
    assert matcher.allows('{"left": ' * 30 + "1" + ', "op": "+"}' * 30)
    assert not matcher.allows('{"left": {"left": 1, "op": "%"}, "op": "+"}')
    assert matcher.most_stacks < 20


def nested(depth, wrap, core):
    for _ in range(depth):
        core = wrap(core)
    return core


def doubling(keyword):
    refer = [[{"$ref": f"#/$defs/d{n + 1}", "minimum": -n - m} for m in (0, 1)] for n in range(50)]
    definitions = {f"d{n}": {keyword: parts} for n, parts in enumerate(refer)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {"d50": {"type": "integer"}}}


CHOICES = [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(200)]
HOSTILE = {
    "deep items": (nested(900, lambda s: {"items": s}, {}), [[[1]]]),
    "deep allOf": (nested(400, lambda s: {"allOf": [s], "minimum": 0}, {}), 1),
    "deep not": (nested(400, lambda s: {"not": s}, {}), 1),
    "deep const": ({"anyOf": [{"const": nested(100, lambda v: [v], 1)}, {"const": 1}]}, 1),
    "doubling allOf": (doubling("allOf"), 1),
    "doubling anyOf": (doubling("anyOf"), 1),
    "product": ({"allOf": CHOICES}, {f"a{n}": 1 for n in range(200)}),
    "wide union": ({"anyOf": [{"required": [f"k{n}"]} for n in range(3000)]}, {"k2999": 1}),
    "huge enum": ({"enum": [f"member {n}" for n in range(50_000)]}, "member 49999"),
    "huge range": ({"minimum": 5e-324, "maximum": 10**4000, "multipleOf": 999_983}, 999_983),
    "huge counts": ({"minLength": 10**30, "maxItems": 10**30, "minProperties": 10**9}, [1]),
    "many keys": (record(5000, required=False), {"key4999": 1}),
    "many ranges": ({"items": [{"maximum": 10**30 + n} for n in range(2000)]}, [1, 2]),
    "exploding pattern": ({"pattern": "^[ab]*a[ab]{200}$"}, "a" * 201),
    "nested repeats": ({"pattern": "^(((a{1,99}){1,99}){1,99}){1,99}$"}, "aaa"),
    "empty repeats": ({"pattern": "^((((){299}){299}){299}){299}a?$"}, "a"),
    "many patterns": ({"patternProperties": {f"{n}.*x": {} for n in range(2000)}}, {"1x": 1}),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_schema_is_loosened(name):
    schema, value = HOSTILE[name]
    grammar = grammar_for(schema)
    assert len(grammar) < 500_000
    assert Matcher(grammar).allows(json.dumps(value))
