"""The public canitoolcall fixtures, judged by that package's own checks."""

import random
from collections import Counter

import pytest
from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status

from tests.support.parse import TABLE, cut_at, parse, tools_of

FAMILIES = load_families()
FIXTURES = load_fixtures()

# docs/models.md gives the reason for each.
MISSES = {
    "deepseek/v32-truncated-second-parallel-call",
    "deepseek/v4-truncated-second-parallel-call",
    "deepseek/v41-truncated-second-parallel-call",
    "gemma4/truncated-second-parallel-call",
    "qwen3-hermes/truncated-second-parallel-call",
    "gpt-oss/llamacpp-builtin-python-recipient",
}


def judge(fixture):
    family = FAMILIES[fixture.family]
    row = TABLE.for_model(fixture.models[0])
    prompt = fixture.generation_prompt
    if prompt is None:
        (model,) = (m for m in family.reference_models if m.repo == fixture.models[0])
        prompt = model.default_generation_prompt

    def result(pieces):
        reasoning, content, calls = parse(
            row.name,
            pieces,
            "length" if "truncated" in fixture.tags else "stop",
            starts_in=row.region_after(prompt),
            tools=tools_of(fixture.tools),
        )
        return ParseResult(content, reasoning, tuple(ParsedToolCall(*call) for call in calls))

    raw = fixture.raw_output
    cuts = random.Random(raw).sample(range(len(raw) + 1), len(raw) // 4)
    # Named as realistic strategies, so that both streams count toward the status.
    streams = {"token": result(raw), "rand:1:8": result(cut_at(raw, cuts))}
    rows = run_checks(fixture, family, Observation(result([raw]), streams))
    return case_status(rows), [row.detail for row in rows if row.detail]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.id)
def test_fixture(fixture):
    status, details = judge(fixture)
    wanted = (Status.FAIL,) if fixture.id in MISSES else (Status.PASS, Status.SOFT_PASS)
    assert status in wanted, details


def test_the_scores_in_the_docs():
    statuses = Counter(judge(fixture)[0] for fixture in FIXTURES)
    assert statuses == {Status.PASS: 454, Status.SOFT_PASS: 9, Status.FAIL: 6}
