"""Where limits are held, no spelling of a valid value is shut out, and no wrong one is a trap."""

import json
from fractions import Fraction
from random import Random

import pytest

from proxy.schema.compiler.syntax import JSON, JSON_IN_A_CALL, PYTHON, raw
from proxy.schema.validation import misfit
from tests.support.gbnf_matcher import Matcher
from tests.support.schemas import grammar_for


def matcher(syntax=JSON, **schema):
    return Matcher(grammar_for(schema, syntax=syntax))


@pytest.mark.parametrize("begun", ["www", "example.", "github.", "docs.", "/api", "localhost"])
def test_an_address_without_a_scheme_is_turned_at_its_start(begun):
    assert not matcher(format="uri").allows_start(f'"{begun}')


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        ({"format": "uri"}, ["s3://b/k", "mailto:a@b", "git+ssh://h/r", "file:///é"], ["x-app://a"]),
        ({"format": "uri", "pattern": "^x-app://"}, ["x-app://a"], ["x-app://a b"]),
        ({"format": "uri", "maxLength": 200}, ["http://a"], ["http://" + "a" * 200]),
        ({"format": "email"}, ["josé.b@c.de"], ["bob", '"a b"@c']),
        ({"format": "idn-email"}, ["bob"], [""]),
        ({"format": "uri-template"}, ["/a/{id}", "/a/{id"], ["/a/{", "/a/}"]),
        ({"pattern": r"\.pdf$"}, ["a.pdf", "report", "report.p", "a.pdf.txt"], []),
        ({"pattern": r"\d"}, ["a1", "none"], []),
        ({"pattern": r"^/.+\.py$"}, ["/a.py", "/a"], ["a.py", "/"]),
        ({"pattern": r"^.{1,200}\.$"}, ["Done.", "Done"], [""]),
        ({"pattern": r"^[a-z]+@x$", "maxLength": 50}, ["a@x", "bob"], ["bob@", "B"]),
        ({"pattern": r"^[A-Z]+-\d+$"}, ["AB-1", "A" * 30, "A" * 30 + "-1"], ["AB", "AB-"]),
        ({"pattern": r"^\d+\.\d+\.\d+$"}, ["1.2.3", "1." + "0" * 30], ["1.2"]),
        ({"pattern": "^[0-9a-f]{128}$"}, ["a" * 128], ["a" * 40]),
        ({"minLength": 8}, ["a" * 8], ["a"]),
        ({"minLength": 60}, ["A Cat"], [""]),
        ({"minLength": 60, "pattern": "^[0-9]+$"}, ["1" * 60], ["1"]),
        ({"pattern": "/^a$/"}, ["a"], []),
        ({"pattern": r"^\w+$"}, ["José", "漢字", "имя"], ["a b", "a—b", "😀"]),
        ({"pattern": r"^[^\W\d]+\W[^\w]$"}, ["é-é"], []),
        ({"pattern": "^[[:alpha:]]+$"}, ["abc", "é"], ["a1", "a]", ":"]),
        ({"pattern": "^[^[:space:][:punct:]][[:digit:]_]$"}, ["a1", "é_"], [" 1", "[1", "aa"]),
        ({"pattern": "^[a-z&&[^x]]+$"}, ["abc"], []),
        (
            {"patternProperties": {"_id$": {}}, "additionalProperties": False},
            [{"user_id": 1}, {"user": 1}],
            [],
        ),
        ({"patternProperties": {"_id$": {"type": "integer"}}}, [{"a": "x"}], [{"a_id": "x"}]),
        ({"propertyNames": {"pattern": "_id$"}}, [{"user": 1}], []),
        ({"type": "integer", "multipleOf": 7}, [14, 10], [0.5]),
        ({"multipleOf": 7, "minimum": 0, "maximum": 70}, [14], [10]),
        ({"multipleOf": 50}, [150], [15]),
    ],
)  # fmt: skip
def test_what_is_held(schema, good, bad):
    held = matcher(**schema)
    assert [v for v in good + bad if held.allows(json.dumps(v, ensure_ascii=False))] == good


@pytest.mark.parametrize(
    "schema, begun, repeated",
    [
        ({"exclusiveMinimum": 0}, "0.", "0"),
        ({"exclusiveMaximum": 0}, "-0.", "0"),
        ({"exclusiveMinimum": 1.5}, "1.5", "0"),
        ({"minimum": 0, "maximum": 1}, "8.5", "0"),
        ({"minimum": 10}, "2.", "5"),
        ({"type": "number", "not": {"const": 0}}, "0.", "0"),
        ({"type": "integer", "multipleOf": 3}, "1", "0"),
        ({"format": "date-time"}, '"2024-01-31T10:00:00.', "0"),
        ({"format": "duration"}, '"P1', "0"),
        ({"format": "hostname"}, '"a', "-"),
        ({"format": "email"}, '"bob', ".b"),
        ({"format": "email"}, '"a@[', "1"),
        ({"format": "uri"}, '"git+', "s"),
        ({"pattern": r"^\d+px$"}, '"1', "0"),
        ({"pattern": r"\S"}, '"', " "),
    ],
)
def test_a_model_that_repeats_itself_is_soon_stopped_or_let_go(schema, begun, repeated):
    held, text = matcher(**schema), begun + repeated * 70
    assert not held.allows_start(text) or held.allows(text + '"' * begun.startswith('"'))


def escaped(char):
    units = char.encode("utf-16-be").hex()
    return "".join(rf"\u{units[at : at + 4]}" for at in range(0, len(units), 4))


def test_an_escape_is_allowed_just_where_its_character_is():
    random = Random(0)
    edges = [1, 0x22, 0x2F, 0x5C, 0x7F, 0xE9, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x103FF, 0x10400]
    edges += [0x1F600, 0x1F64F, 0x10FFFE]
    codes = [code + step for code in edges for step in (0, 1) if code + step != 0xD800]
    for _ in range(20):
        low, high = sorted(random.sample(edges, 2))
        negation = random.choice(["", "^"])
        pattern = rf"^[{negation}\U{low:08x}-\U{high:08x}]$"
        in_json, in_python = matcher(pattern=pattern), matcher(PYTHON, pattern=pattern)
        for code in codes:
            fits, spelt = (low <= code <= high) != bool(negation), escaped(chr(code))
            for each in (spelt, spelt.upper().replace("U", "u"), json.dumps(chr(code))[1:-1]):
                assert in_json.allows(f'"{each}"') == fits, (pattern, each)
            for each in (ascii(chr(code)), rf"'\U{code:08x}'", f"'{spelt}'"):
                assert in_python.allows(each) == fits, (pattern, each)


@pytest.mark.parametrize(
    "syntax, schema, good, bad",
    [
        (JSON, {"format": "uri"}, [r'"http:\/\/a\u002eb"'], [r'"http:\n"']),
        (JSON, {"enum": ["José/😀"]},
         [r'"Jos\u00e9\/\ud83d\ude00"', r'"Jos\u00E9/\uD83D\uDE00"'], []),
        (JSON, {"enum": [r"\u00e9"]}, [r'"\\u00e9"'], [r'"\\u00E9"']),
        (JSON, {"properties": {"é": {}}}, [r'{"\u00e9": 1}'], ['{"é": 1,}', '{"é": True}']),
        (JSON, {"pattern": r"^\d+px$"}, [r'"\u00310\u0070x"'], [r'"10\u0030px"']),
        (JSON, {}, [], ['"a\nb"', "[1,]"]),
        (JSON_IN_A_CALL, {}, ['"a\n\tb"', '{"a": [None,\n],\n}'], ["[,]", "{,}", "[1,,]"]),
        (JSON_IN_A_CALL, {"properties": {"a": {}, "b": {}}, "required": ["a"]},
         ['{"a": 1,}'], ['{"b": 1,}']),
        (PYTHON, {"maxLength": 3}, ["'a\nb'", r'"\'\x41\""'], ["'a\nbc'"]),
        (PYTHON, {"pattern": r"^[a\n]+$"}, ["'a\na'"], ["'a\ta'"]),
        (PYTHON, {}, ['"""a "b"\n"" """', "''''''", "''", r"'\101\/'"], ['"""a""', '"""a""""']),
        (raw("~"), {}, ["{a:[True,],}"], []),
    ],
)  # fmt: skip
def test_spellings(syntax, schema, good, bad):
    assert list(filter(matcher(syntax, **schema).allows, good + bad)) == good


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer"},
        {"type": "integer", "minimum": 1, "maximum": 100},
        {"type": "integer", "exclusiveMinimum": -300, "exclusiveMaximum": 1000},
        {"type": "integer", "minimum": 25, "multipleOf": 20},
        {"type": "number", "minimum": 0.05, "maximum": 250},
        {"type": "number", "exclusiveMinimum": 10, "maximum": 40},
        {"type": "number", "maximum": 0},
    ],
)
def test_a_number_with_an_exponent_is_allowed_just_if_it_fits(schema):
    held, is_whole = matcher(**schema), schema["type"] == "integer"
    mantissas = ["1", "2", "3", "9"] + ["1.0", "2.5", "2.6"] * (not is_whole)
    for text in (f"{s}{m}e{e}" for s in ("", "-") for m in mantissas for e in range(-3, 5)):
        assert held.allows(text) == (misfit(schema, float(Fraction(text))) is None), text


@pytest.mark.parametrize("syntax", [JSON, JSON_IN_A_CALL, PYTHON, raw("~")])
def test_a_free_form_value_costs_no_more_when_it_is_deep(syntax):
    def cost(depth):
        key = syntax.keys[-1].write("a")
        free = matcher(syntax, type="object")
        assert free.allows(f"{{{key}: [[ " * depth + "1" + " ]] }" * depth)
        return free.most_stacks

    assert cost(20) == cost(2)
