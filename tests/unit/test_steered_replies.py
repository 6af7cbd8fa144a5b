"""Grammars for the rest of a reply, for one that owes an answer, and for one that may not call."""

import json
import random

import pytest

from proxy.formats.grammar import ReplyGrammar, start_after
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from tests.support.formats import first, write_call
from tests.support.gbnf_matcher import Matcher
from tests.support.gbnf_sampler import Sampler
from tests.support.parse import TABLE, parse

DIALECTS = list(TABLE.dialects.values())
LAYOUTS = [
    *("hermes", "qwen-xml", "glm", "laguna", "gemma4", "harmony"),
    *("muse", "kimi-k3", "solar-open", "cohere", "apriel", "mistral"),
]
each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda each: each.name)
each_layout = pytest.mark.parametrize("dialect", [*map(TABLE.named, LAYOUTS)], ids=LAYOUTS)
TOOLS = {"look": {"properties": {"query": {"type": "string"}}, "required": ["query"]}}
ARGUMENTS = {"query": "plums"}


def grammar(dialect, written="", reasoning="optional"):
    return ReplyGrammar(dialect, reasoning, written=written)


def thought(dialect):
    return dialect.reasoning_tags[0] + "Row 1, `row` 2, row"


@each_layout
def test_a_reply_that_owes_an_answer_goes_on_from_any_point(dialect):
    silent = thought(dialect) + dialect.reasoning_ending
    call = write_call(dialect, "look", ARGUMENTS)
    middle = len(thought(dialect))
    for size in (0, middle, middle + 3, len(silent)):
        written, rest = silent[:size], silent[size:]
        matcher = Matcher(grammar(dialect, written).free(TOOLS, False, must_answer=True))
        opened = rest + dialect.before_content
        assert not matcher.allows_any_start_of(opened + "\n\n")
        assert not matcher.allows(opened + first(dialect.content_close or dialect.stops))
        assert not matcher.allows_start(opened + "\n" * 30)
        assert matcher.allows(opened + "\n\n四")
        assert matcher.allows(rest + call)
        forced = Matcher(grammar(dialect, written).forcing(TOOLS, False))
        assert forced.allows(rest + call)
        assert not forced.allows(opened + "Four.")
    assert parse(dialect, [silent + dialect.before_content + "Four."])[1] == "Four."


@each_layout
def test_whatever_may_end_a_reply_that_owes_an_answer_is_one(dialect):
    seeded = random.Random(dialect.name)
    for tools in (TOOLS, {}):
        sampler = Sampler(grammar(dialect).free(tools, False, must_answer=True))
        for _ in range(10):
            raw = sampler.sample(seeded)
            _, content, calls = parse(dialect, [raw], tools=tools)
            assert content or calls, raw


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "glm", "laguna", "kimi-k2", "gemma4"])
def test_a_call_inside_reasoning_may_end_the_reply(name):
    dialect = TABLE.named(name)
    call, closer = write_call(dialect, "look", ARGUMENTS), dialect.think_close[0]
    owing = grammar(dialect, reasoning="open").free(TOOLS, False, must_answer=True)
    for matcher in map(Matcher, (owing, grammar(dialect, reasoning="open").forcing(TOOLS, False))):
        drafts = [] if dialect.call_ends_reasoning else [f"{call}? No.{closer}{call}"]
        for raw in (f"Look.\n{call}", f"Look.\n{call}\n{closer}", *drafts):
            assert matcher.allows(raw)
            assert parse(dialect, [raw], tools=TOOLS, starts_in="think")[2]
        assert not matcher.allows(f"Look.\n{call[:-3]}")


@pytest.mark.parametrize("text", ["A stray ` tick", "```\ncode\n```", "`a`"])
def test_backticks_in_reasoning_do_not_hide_its_closer(text):
    owing = grammar(TABLE.named("hermes"), reasoning="open").free({}, False, must_answer=True)
    assert Matcher(owing).allows(f"{text}</think>Four.")
    assert not Matcher(owing).allows("It ends at `</think>` as a rule.")


def test_replies_that_stand_at_the_same_point_share_a_start():
    dialect = TABLE.named("qwen-xml")
    assert start_after(dialect, "open", "One.") == start_after(dialect, "open", "`</think>` two")
    assert start_after(dialect, "open", "One.</think>\n") == start_after(dialect, "closed")


@pytest.mark.parametrize(
    "header", ["<|start|>", "<|start|>assistant<|channel|>fin", "<|channel|>x"]
)
def test_harmony_goes_on_from_inside_a_header(header):
    dialect = TABLE.named("harmony")
    written = f"<|channel|>analysis<|message|>Hm.<|end|>{header}"
    sampler = Sampler(grammar(dialect, written).free(TOOLS, False, must_answer=True))
    seeded = random.Random(header)
    for _ in range(10):
        reasoning, content, calls = parse(dialect, [written + sampler.sample(seeded)], tools=TOOLS)
        assert reasoning.startswith("Hm.")
        assert calls or (content and "<|" not in content[:2])


@pytest.mark.parametrize(
    "name, must_answer",
    [(each.name, False) for each in DIALECTS] + [(each, True) for each in LAYOUTS],
)
def test_withheld_tools_cannot_be_called_and_their_markers_can_be_quoted(name, must_answer):
    dialect = TABLE.named(name)
    matcher = Matcher(grammar(dialect).free({}, False, must_answer, withheld=TOOLS))
    call, answer = write_call(dialect, "look", ARGUMENTS), dialect.before_content
    plain = json.dumps({"name": "look", "arguments": ARGUMENTS})
    for body in (call, plain, f"```json\n{plain}\n```", f"<request>{plain}</request>"):
        for before in ("", "\n\n", answer, f"{answer}I will look.", f"{answer}I will use "):
            if parse(dialect, [before + body], tools=TOOLS)[2]:
                assert not matcher.allows_start(before + body), before + body
    assert matcher.allows(
        f"{answer}It ends in `{first(dialect.content_close or dialect.call_close)}` as a rule."
    )
    opener = first(dialect.section_open or dialect.call_open)
    assert not (opener and matcher.allows_start(opener))
    assert not (opener and matcher.allows_start(f"{answer}I will look. {opener}"))
    for text in (
        "<summary>Four.</summary>",
        '{"name": "Bob"}',
        f"Use `{opener}`, or {opener} 标签",
    ):
        assert matcher.allows(answer + text), text


@each_dialect
def test_the_parser_says_when_it_is_inside_a_call(dialect):
    parser = Parser(dialect, Options(tools=TOOLS))
    assert not parser.is_in_call
    for char in write_call(dialect, "look", ARGUMENTS)[:-1]:
        parser.feed(char)
        assert parser.is_in_call or dialect.content_lead or dialect.message_start


def test_a_draft_is_a_call_until_reasoning_goes_on():
    dialect = TABLE.named("qwen-xml")
    parser = Parser(dialect, Options("think", TOOLS))
    steps = [("So ", False), ("<", True), (write_call(dialect, "look", ARGUMENTS)[1:], True)]
    for text, is_in_call in [*steps, (" No", False)]:
        parser.feed(text)
        assert (parser.is_in_reasoning, parser.is_in_call) == (True, is_in_call)
    parser.feed(dialect.reasoning_ending)
    assert not parser.is_in_reasoning
