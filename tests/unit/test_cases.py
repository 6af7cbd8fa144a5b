"""The cases in tests/cases, whole, at every two-way split and character by character."""

import json

import pytest

from tests.support.parse import CASES, canonical, options_of, parse, row_of

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def run(case, pieces, **options):
    return parse(row_of(case), pieces, case.get("finish", "stop"), **options_of(case), **options)


@each_case
def test_result(case):
    reasoning, content, calls = run(case, [case["raw"]])
    expected = case["expected"]
    assert (reasoning, content) == (expected["reasoning"], expected["content"])
    assert [(name, canonical(json.loads(arguments))) for name, arguments in calls] == [
        (call["name"], canonical(call["arguments"])) for call in expected["tool_calls"]
    ]


@each_case
def test_splits_do_not_matter(case):
    raw = case["raw"]
    whole = run(case, [raw])
    assert run(case, raw) == whole
    for at in range(len(raw) + 1):
        assert run(case, [raw[:at], raw[at:]]) == whole, at


@each_case
def test_streamed_arguments_give_the_same_complete_calls(case):
    def is_complete(call):
        try:
            return isinstance(json.loads(call[1]), dict)
        except ValueError:
            return False

    whole = run(case, [case["raw"]])
    streamed = run(case, case["raw"], stream_arguments=True)
    assert list(filter(is_complete, streamed[2])) == whole[2]
    if all(map(is_complete, streamed[2])):
        assert streamed == whole
