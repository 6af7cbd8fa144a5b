"""Calls in a wrapper that is not the model's own, wherever they have one reading."""

import json

import pytest

from proxy.formats.grammar import ReplyGrammar
from tests.support.formats import write_call
from tests.support.gbnf_matcher import Matcher
from tests.support.parse import TABLE, parse

DIALECTS = list(TABLE.dialects.values())
each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda each: each.name)
TOOLS = {"look": {"properties": {"query": {"type": "string"}, "count": {"type": "integer"}}}}
ARGUMENTS = {"query": "bus 12", "count": 2}
CALL = ("look", ARGUMENTS)
JSON = json.dumps(ARGUMENTS)
PYTHON = 'look(query="bus 12", count=2)'
GEMMA = 'call:look{query:<|"|>bus 12<|"|>,count:2}'


def read(dialect, raw):
    reasoning, content, calls = whole = parse(dialect, [raw], tools=TOOLS)
    assert parse(dialect, raw, tools=TOOLS) == whole
    return reasoning, content, [(name, json.loads(arguments)) for name, arguments in calls]


def free(dialect):
    return Matcher(ReplyGrammar(dialect, "optional").free(TOOLS, False))


@each_dialect
def test_blank_space_is_no_part_of_a_name(dialect):
    matcher = free(dialect)
    for name in (" look", "look "):
        raw = write_call(dialect, name, ARGUMENTS)
        assert read(dialect, raw) == (None, None, [CALL]), raw
        assert matcher.allows(raw), raw


@each_dialect
def test_any_model_may_use_a_named_tag_or_a_tool_code_fence(dialect):
    matcher, answer = free(dialect), dialect.before_content
    for raw, calls in [
        (f'<tool_call name="look">{JSON}</tool_call>', [CALL]),
        (f"<tool_call id=\"7\" name=' look'>\n{JSON}\n</tool_call>\n" * 2, [CALL] * 2),
        (f'<function_call name="look">{JSON}</function_call>', [CALL]),
        (f'<tool_call id="7">{{"name": "look", "arguments": {JSON}}}</tool_call>', [CALL]),
        (f'<tool_call name="look">{{"name": "look", "arguments": {JSON}}}</tool_call>', [CALL]),
        ('<tool_call name="look"/>', [("look", {})]),
        (f"```tool_code\n{PYTHON}\n```", [CALL]),
        (f"```tool_code\n[{PYTHON}, look()]\n```", [CALL, ("look", {})]),
        (f"```tool_code\nprint(default_api.{PYTHON})\nprint({PYTHON})\n```", [CALL] * 2),
    ]:
        assert read(dialect, answer + raw) == (None, None, calls), raw
        assert read(dialect, f"{answer}So.\n{raw}") == (None, "So.", calls), raw
        assert matcher.allows(answer + raw), raw


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "gemma4", "deepseek-dsml", "generic"])
@pytest.mark.parametrize(
    "raw",
    [
        f'<tool_call name="other">{JSON}</tool_call>',
        f'<tool_call name="look">{JSON}</tool_call> is the form.',
        f'Like so:\n```xml\n<tool_call name="look">{JSON}</tool_call>\n```',
        '<tool_call name="look" query="bus 12"/>',
        f"```tool_code\n{PYTHON}\n```\nThat is the old form.",
        "```tool_code\nlook(query=stop)\n```",
        f"```python\n{PYTHON}\n```",
        f"You can call: {PYTHON}",
        f"Write `{GEMMA}`",
        f"{GEMMA} is the form.",
    ],
)
def test_an_example_stays_text(name, raw):
    assert read(TABLE.named(name), raw) == (None, raw, [])


@pytest.mark.parametrize("name", ["gemma4", "functiongemma"])
def test_gemma_may_leave_its_markers_out(name):
    dialect = TABLE.named(name)
    bare = GEMMA.replace('<|"|>', dialect.formats[0].raw_quote[0])
    for raw, count in [(bare, 1), (bare + dialect.call_close[0], 1), (f"{bare}\n{bare}", 2)]:
        assert read(dialect, f"So.\n{raw}") == (None, "So.", [CALL] * count)
        assert free(dialect).allows(raw)


@pytest.mark.parametrize(
    "name", ["deepseek-dsml", "gigachat3.5", "deepseek-v3.1", "deepseek-v3", "step3"]
)
@pytest.mark.parametrize("bar", ["｜｜", "|", "||", "│", " | "])
def test_a_markers_bars_may_be_doubled_or_others(name, bar):
    dialect = TABLE.named(name)
    right = write_call(dialect, "look", ARGUMENTS)
    section = dialect.section_open[0]
    for raw in (right.replace("｜", bar), section + right.removeprefix(section).replace("｜", bar)):
        assert read(dialect, f"So.\n{raw}") == (None, "So.", [CALL]), raw
        assert free(dialect).allows(raw)
