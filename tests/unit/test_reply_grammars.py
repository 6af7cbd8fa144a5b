"""What each row's grammar for a whole reply lets a model write, and what it does not."""

import json
import random
from functools import cache

import pytest
from jsonschema import Draft202012Validator

from proxy.formats import beginnings
from proxy.formats.grammar import ReplyGrammar
from proxy.parsing.format import BLANK, NAME
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.formats import first, write_call
from tests.support.gbnf_matcher import Matcher
from tests.support.gbnf_sampler import Sampler
from tests.support.parse import TABLE, parse

each_row = pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
TICKET = {
    "type": "object",
    "properties": {
        "title": {"type": "string"},
        "urgency": {"enum": ["P1", "P2"]},
        "seats": {"type": "integer", "minimum": 1, "maximum": 9},
        "due": {"type": ["string", "null"], "pattern": "^[0-9]{4}$"},
        "owner": {"type": "object", "properties": {"paid": {"type": "boolean"}}},
    },
    "required": ["urgency", "seats"],
}
TOOLS = {"file": TICKET, "now": {"type": "object", "properties": {}}}
NO_SURE_OPENER = ("phi4-mini", "functionary-v3.2")  # there, an unknown name is ordinary text
LEAST = {"urgency": "P1", "seats": 2}
GOOD = [
    LEAST,
    {"seats": 9, "urgency": "P2", "due": None},
    {"owner": {"paid": True}, "due": "2031", "title": 'a <b> "c"\né'} | LEAST,
]
BAD = [
    {"seats": 2},
    LEAST | {"urgency": "P3"},
    LEAST | {"seats": 10},
    LEAST | {"seats": "two"},
    LEAST | {"due": "soon"},
    LEAST | {"owner": {"paid": 1}},
    LEAST | {"other": 1},
]


@cache
def free(name, reasoning="optional", one_call=False):
    return Matcher(ReplyGrammar(TABLE.named(name), reasoning).free(TOOLS, one_call))


def call(name, arguments=LEAST, tool="file"):
    return write_call(TABLE.named(name), tool, arguments)


def read(row, raw):
    parser = Parser(row, Options("content", TOOLS))
    return assemble(parser.feed(raw) + parser.finish("stop"))


@each_row
def test_only_calls_that_fit_are_allowed(row):
    forced = Matcher(ReplyGrammar(row, "optional").forcing(TOOLS, False))
    for matcher in (forced, free(row.name)):
        for arguments in GOOD:
            assert matcher.allows(call(row.name, arguments)), arguments
        for arguments in BAD:
            assert not matcher.allows(call(row.name, arguments)), arguments
        assert matcher.allows(call(row.name, {}, "now"))
        assert matcher.most_stacks < 40
    assert not forced.allows(call(row.name, tool="other"))
    assert free(row.name).allows(call(row.name, tool="other")) == (row.name in NO_SURE_OPENER)


@each_row
def test_whatever_a_forced_grammar_allows_is_read_as_a_call_that_fits(row):
    sampler = Sampler(ReplyGrammar(row, "closed").forcing({"file": TICKET}, True))
    seeded = random.Random(row.name)
    for _ in range(15):
        raw = sampler.sample(seeded)
        (only,) = read(row, raw).calls
        assert Draft202012Validator(TICKET).is_valid(json.loads(only.arguments)), raw


@each_row
def test_text_and_reasoning_are_free_and_may_end_anywhere(row):
    opener, closer = row.reasoning_tags or ("", "")
    text = f'{opener}Hm, a < b\n{closer}{{"name": "Bob"}} [1] 漢😀\t\r\n~ ``` {first(row.stops)}'
    assert all(free(row.name).allows(text[:size]) for size in range(len(text) + 1))


@pytest.mark.parametrize(
    "name", ["hermes", "glm", "qwen-xml", "deepseek-dsml", "gemma4", "mistral"]
)
@pytest.mark.parametrize(
    "frame, is_held",
    [
        ("Filing it. {}", True),
        ("See `a`, and ``b``.\n\n{}", True),
        ("A stray ` on a line.\n{}", True),
        ("```py\nprint(1)\n```\n{}", True),
        ("~~~\n```\n~~~\n{}", True),
        ("THINK a\n```\nb END{}", True),
        ("GOOD\n{}", True),
        ("GOOD\nAnd then: {}", True),
        ("THINK I could write {} END", False),
        ("Like this:\n```xml\n{}\n```\nSee?", False),
        ("````md\n```\n{}\n```\n````", False),
        ("~~~\n{}\n~~~", False),
    ],
)
def test_a_call_is_held_where_the_parser_would_send_it(name, frame, is_held):
    row = TABLE.named(name)
    frame = frame.replace("THINK", row.think_open[0]).replace("END", "So." + row.think_close[0])
    good, bad = (
        frame.replace("{}", call(name, arguments)).replace("GOOD", call(name))
        for arguments in (LEAST, {"seats": 77})
    )
    assert free(name).allows(good)
    assert free(name).allows(bad) != is_held
    assert any("77" in each.arguments for each in read(row, bad + " Done.").calls) == is_held


MENTIONS = [
    *("Use `{}` here.", "``{}x``", "Write a {} tag.", 'It is "{}".', "It ends in {}."),
    *("Das {} Tag öffnet.", "使用{}标签。", "{} открывает вызов.", "{}は呼び出しです。"),
    *("It prints {} (twice).", "See {}[1] and {}{{a}}.", "| {} | opens |", "It is {}", "So:\n{}"),
    *("Two {}s.", "- {}\nOpens a call.", "{}\n\nThis opens one.", "Use {} now, or {} file it."),
]


@each_row
def test_an_opener_may_be_quoted_or_mentioned(row):
    for opener in (*row.section_open[:1], *row.call_open[:1]):
        for frame in MENTIONS:
            text = frame.replace("{}", opener).replace("{{a}}", "{a}")
            assert free(row.name).allows(text), text
            assert not read(row, text).calls


@each_row
@pytest.mark.parametrize("before", ["I will file it.", "Filing it now ", "好的。"])
def test_a_call_is_held_in_mid_line(row, before):
    good, bad = (before + call(row.name, arguments) for arguments in (LEAST, {"seats": 77}))
    assert free(row.name).allows(good)
    assert not (read(row, bad).calls and free(row.name).allows(bad)) or not row.call_open


@each_row
def test_a_name_that_the_reader_repairs_gets_through(row):
    tools = {"mcp__7f3a__find_notes": {}, "find_page": {}, "fs.read": {}, "web.read": {}}
    forced = Matcher(ReplyGrammar(row, "closed", excluded=["notes"]).forcing(tools, False))
    for written in ("find_notes", "Find_Page", "tools.find_page"):
        raw = write_call(row, written, {})
        assert forced.allows(raw)
        assert parse(row, [raw], tools=tools)[2][0][0] in tools
    assert not forced.allows(write_call(row, "read", {}))
    only = ReplyGrammar(row, "closed", excluded=["read"]).forcing({"fs.read": {}}, False)
    assert not Matcher(only).allows(write_call(row, "read", {}))


@pytest.mark.parametrize("name", ["gemma4", "glm", "qwen-xml", "deepseek-dsml", "minimax-m3"])
@pytest.mark.parametrize("key", [".env", "/api/x", "*.py", "#id", "a+b", "-v", "~", "1", "a b?"])
def test_a_bare_key_may_be_whatever_the_reader_reads(name, key):
    row, tools = TABLE.named(name), {"f": {"additionalProperties": {"type": "object"}}}
    raw = write_call(row, "f", {key: {key: 1}})
    calls = parse(row, [raw], tools=tools)[2]
    is_read = [json.loads(arguments) for _, arguments in calls] == [{key: {key: 1}}]
    assert is_read or (name, key) == ("minimax-m3", "/api/x")
    assert Matcher(ReplyGrammar(row, "closed").forcing(tools, True)).allows(raw) == is_read


@pytest.mark.parametrize(
    "schema, value, is_allowed",
    [
        ({"type": "string", "format": "uri"}, "https://a.org/?b=1&c=2", True),
        ({"type": "string", "pattern": "^a"}, "b<c", False),
        ({"type": "string", "maxLength": 5}, "a<\nb", True),
        ({"enum": ["<", ">"]}, "<", True),
        ({"type": "array"}, '["<"]', True),
    ],
)
def test_a_value_with_limits_may_be_in_cdata(schema, value, is_allowed):
    row, tools = TABLE.named("minicpm5"), {"f": {"properties": {"a": schema}}}
    raw = write_call(row, "f", {"a": f"<![CDATA[{value}]]>"})
    assert Matcher(ReplyGrammar(row, "closed").forcing(tools, True)).allows(raw) == is_allowed


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        {"$ref": "#/$defs/json"},
    ],
)
def test_nested_elements_cost_the_engine_no_more_at_each_level(schema):
    again = {"$ref": "#/$defs/json"}
    kinds = [{"type": "array", "items": again}, {"type": "object", "additionalProperties": again}]
    parameters = {
        "properties": {"a": schema},
        "$defs": {"json": {"anyOf": [*kinds, {"type": "integer"}]}},
    }
    row = TABLE.named("minimax-m3")
    matcher = Matcher(ReplyGrammar(row, "closed").free({"f": parameters}, False))
    assert matcher.allows(
        write_call(row, "f", {"a": {"b": json.loads("[" * 14 + "1, 2" + "]" * 14)}})
    )
    assert matcher.most_stacks < 40


@each_row
def test_text_that_commits_to_a_call_can_go_on_as_one(row):
    for opener in row.section_open + row.call_open:
        patterns = beginnings.after_opener(row, opener, ["file"], begins_sentence=True)
        for pattern in patterns | beginnings.after_opener_in_margin(row, opener):
            for blank in ("", "\r\n\t  "):
                text = "So.\n" + opener + pattern.replace(BLANK, blank).replace(NAME, "f")
                assert free(row.name).allows_start(text), text
                assert not free(row.name).allows(text), text


def test_a_reply_cannot_end_inside_a_call():
    text = call("qwen-xml")
    assert not any(free("qwen-xml").allows(text[:size]) for size in range(11, len(text)))


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "glm", "gemma4"])
def test_an_opener_that_begins_the_content_needs_a_call_or_a_word(name):
    opener = first(TABLE.named(name).section_open or TABLE.named(name).call_open)
    assert not any(free(name).allows(opener + rest) for rest in ("", "\n", "\n{", opener, "%"))
    assert free(name).allows(f"{opener} opens a call.")


def test_a_model_that_is_refused_a_name_cannot_slip_back_into_text():
    assert not free("hermes").allows_start('So.\n<tool_call>\n{"name": Look')
    assert not free("qwen-xml").allows_start("So.\n<tool_call>\n<function=.")


def test_a_prompt_may_have_opened_reasoning():
    bad = call("glm", {"seats": 77})
    assert free("glm", "open").allows(f"Perhaps {bad}")
    assert not free("glm", "open").allows(f"Well.</think>{bad}")
    assert not free("laguna", "open").allows(f"Perhaps {bad}")  # there, a call ends reasoning


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "minimax-m2"])
def test_one_call_ends_the_reply(name):
    assert free(name, one_call=True).allows(f"So. {call(name)}\n")
    assert not free(name, one_call=True).allows(call(name) * 2)


@pytest.mark.parametrize(
    "name, text, is_allowed",
    [
        ("llama3", '{"name": "file", "parameters": {"seats": 1, "urgency": "P1"}}', True),
        ("llama3", '\n{"name": "file", "parameters": {"seats": 1}}', False),
        ("llama3", '{"name": "file", "size": 3}', True),
        ("pythonic", "[file(seats=1, urgency='P1'), now()]", True),
        ("pythonic", "[file(seats=1)]", False),
        ("pythonic", "[file](https://example.org)", True),
        ("mistral", '[TOOL_CALLS][{"name": "now", "arguments": {}, "id": "a1b2c3d4e"}]', True),
    ],
)
def test_a_call_with_no_opener_is_held_once_it_names_a_tool(name, text, is_allowed):
    assert free(name).allows(text) == is_allowed


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.file <|constrain|>json",
        "<|channel|>analysis to=functions.file",
        " to=functions.file<|channel|>commentary json",
    ],
)
def test_harmony_holds_a_message_to_a_tool(header):
    before = "<|channel|>analysis<|message|>Use to=functions.x?<|end|><|start|>assistant"
    assert free("harmony").allows(f"{before}{header}<|message|>{json.dumps(LEAST)}")
    assert not free("harmony").allows(f"{before}{header}<|message|>{{}}")
    assert free("harmony").allows(f"{before}<|channel|>analysis to=python<|message|>print(1)")


@pytest.mark.parametrize("name", ["glm", "qwen-xml", "deepseek-dsml", "minimax-m2", "kimi-k3"])
@pytest.mark.parametrize(
    "frame", ["It ends at {closer} as a rule.", "{closer}\n<b>", "{stem}>1{closer}\n</doc>"]
)
def test_a_raw_value_may_hold_its_closer(name, frame):
    row = TABLE.named(name)
    fields = row.formats[0]
    stem = (fields.value_open or fields.key_open)[0].split(" ")[0].rstrip("=>")
    arguments = {"title": frame.format(closer=fields.value_close[0], stem=stem)} | LEAST
    assert free(name).allows(call(name, arguments))
    assert json.loads(read(row, call(name, arguments)).calls[0].arguments) == arguments


def test_a_call_that_lacks_a_key_is_stopped_before_its_closer_begins():
    begun = "<tool_call>\n<function=file>\n<parameter=title>\na\n</parameter>\n"
    assert free("qwen-xml").allows_start(begun + "<parameter=seats>")
    assert not free("qwen-xml").allows_start(begun + "</")


@each_row
def test_names_stay_text(row):
    name, key = 'x" | [^a]*\nroot ::= "\\ é', 'k" | [^a]*\nroot ::= "'
    tools = {name: {"properties": {key: {"enum": [key]}}}}
    for make in (ReplyGrammar.free, ReplyGrammar.forcing):
        grammar = make(ReplyGrammar(row, "optional"), tools, False)
        assert grammar.count("\nroot ::=") == 0
        assert not Matcher(grammar).allows(call(row.name, {}, "x")) or row.name in NO_SURE_OPENER


@pytest.mark.parametrize("name", ["hermes", "qwen-xml", "gemma4", "kimi-k2", "harmony"])
def test_many_tools_are_all_held_at_little_cost_to_the_engine(name):
    row = TABLE.named(name)
    tools = {f"mcp__desk__file_{n}": json.loads(json.dumps(TICKET)) for n in range(300)}
    matcher = Matcher(ReplyGrammar(row, "closed").free(tools, False))
    assert matcher.allows(write_call(row, "mcp__desk__file_299", LEAST))
    assert not matcher.allows(write_call(row, "mcp__desk__file_299", LEAST | {"seats": 10}))
    assert matcher.most_stacks < 40


@pytest.mark.parametrize(
    "name, reasoning, text, is_allowed",
    [
        ("hermes", "optional", '<think>Hm {.</think>\n\n{"urgency": "P1", "seats": 2}', True),
        ("hermes", "closed", '<think>Hm.</think>{"urgency": "P1", "seats": 2}', False),
        ("hermes", "closed", '{"seats": 2, "urgency": "P1"}', False),
        ("cohere", "closed", '<|START_RESPONSE|>{"urgency":"P1","seats":2}<|END_RESPONSE|>', True),
        ("laguna", "open", 'Hm.</think>{"urgency": "P1", "seats": 2}\n</assistant>', True),
        ("harmony", "optional", '<|channel|>final<|message|>{"urgency": "P1", "seats": 2}', True),
    ],
)
def test_an_answer_has_its_keys_in_order_after_any_reasoning(name, reasoning, text, is_allowed):
    grammar = ReplyGrammar(TABLE.named(name), reasoning).forcing({}, False, TICKET)
    assert Matcher(grammar).allows(text) == is_allowed


@pytest.mark.parametrize(
    "name, text, is_allowed",
    [
        ("pythonic", "<function_calls>now()\nnow()</function_calls>", True),
        ("pythonic", "[file(\n  seats=1,\n  urgency='P1',\n)]", True),
        ("pythonic", "[file(seats=1,)]", False),
        ("llama3", '{"name": "now", "parameters": {}}; {"name": "file", "parameters": {}}', False),
        ("generic", "<action>\nRestart it.</action>", True),
        ("generic", '<action>{"name": "file", "arguments": {}}</action>', False),
        ("generic", '```tool_call\n{"name": "now", "arguments": {}}\n```', True),
        ("generic", '```tool_call\n{"name": "file", "arguments": {}}\n```', False),
        ("seed-oss", call("seed-oss", LEAST | {"owner": "{'paid': True}"}), True),
    ],
)
def test_other_usual_ways_to_write_calls(name, text, is_allowed):
    assert free(name).allows(text) == is_allowed


def test_tools_that_are_dear_to_compile_leave_later_ones_held():
    def dear(number):
        keys = [f"key_{number}_{each}" for each in range(9)]
        return {"properties": {key: {"type": "string"} for key in keys}, "required": keys[:6]}

    tools = {f"tool{number}": dear(number) for number in range(250)} | TOOLS
    matcher = Matcher(ReplyGrammar(TABLE.named("hermes"), "closed").free(tools, False))
    assert matcher.allows(call("hermes"))
    assert not any(matcher.allows(call("hermes", arguments)) for arguments in BAD)


def test_for_xgrammar_only_short_lengths_are_held():
    tools = {"f": {"properties": {"a": {"maxLength": 3}, "b": {"minLength": 1, "maxLength": 300}}}}
    grammar = ReplyGrammar(TABLE.named("hermes"), "closed", is_precomputed=True)
    matcher = Matcher(grammar.forcing(tools, True))
    assert matcher.allows(call("hermes", {"a": 'x"y', "b": "x" * 301}, "f"))
    assert not matcher.allows(call("hermes", {"a": "wxyz"}, "f"))
    assert not matcher.allows(call("hermes", {"b": ""}, "f"))
