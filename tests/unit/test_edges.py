"""Corners of the parsing rules, each checked whole and character by character."""

import json

import pytest

from proxy.parsing.buffer import Buffer
from proxy.parsing.events import Arguments, CallStart
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from tests.support.formats import write_call
from tests.support.parse import TABLE, parse

TOOLS = {"f": {"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}, "g": None}
F = ("f", {"a": "x"})
G = ("g", {})
KEYED = "<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value></tool_call>"
JSON = '<tool_call>{"name": "f", "arguments": {"a": "x"}}</tool_call>'
OTHER = '<tool_call>{"name": "g", "arguments": {}}</tool_call>'
XML = "<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n</function>\n</tool_call>"
KIMI = write_call(TABLE.named("kimi-k2"), *F)
SAME = object()  # the raw text itself


def check(dialect, raw, reasoning, content, calls, finish="stop", **options):
    options = {"tools": TOOLS} | options
    whole = parse(dialect, [raw], finish, **options)
    assert parse(dialect, raw, finish, **options) == whole
    assert whole[:2] == tuple(raw if text is SAME else text for text in (reasoning, content))
    assert [(name, json.loads(text)) for name, text in whole[2]] == calls


@pytest.mark.parametrize(
    "raw, finish, reasoning, content, calls",
    [
        (f"A{JSON} no.</think>B", "stop", f"A{JSON} no.", "B", []),
        (f"A{JSON}\n{OTHER}\n</think>B", "stop", "A", "B", [F, G]),
        (f"A{JSON}</think>{JSON}{JSON}", "stop", "A", None, [F, F]),
        (f"A{JSON}</think>{JSON.replace(': ', ':')}", "stop", "A", None, [F]),
        (f"{OTHER} or {JSON} yes.</think>", "stop", f"{OTHER} or {JSON} yes.", None, [F]),
        (f"{JSON} or not", "length", SAME, None, []),
        (f"{JSON} or not", "error", SAME, None, []),
        (f"A{JSON}", "error", SAME, None, []),
        (f"A{JSON}<|im_end|>", "stop", "A", None, [F]),
        (f"A{JSON[:-20]}", "length", SAME, None, []),
        ('A<tool_call>{"name": "f</think>B', "stop", 'A<tool_call>{"name": "f', "B", []),
        ("Use `</think>` here.</think>B", "stop", "Use `</think>` here.", "B", []),
        ("Use `<think>x</think>`.</think>B", "stop", "Use `<think>x</think>`.", "B", []),
        ("Run `ls`</think>B", "stop", "Run `ls`", "B", []),
        ("Run `a\nb`</think>B", "stop", "Run `a\nb`", "B", []),
        ("```\ncode\n```</think>B", "stop", "```\ncode\n```", "B", []),
        ("```\ncode</think>B", "stop", "```\ncode", "B", []),
        ("A</think>B\n<think>C</think>D <think>", "stop", "AC", "B\nD <think>", []),
    ],
)
def test_reasoning(raw, finish, reasoning, content, calls):
    check("hermes", raw, reasoning, content, calls, finish, starts_in="think")


@pytest.mark.parametrize(
    "dialect, raw, content, calls",
    [
        ("qwen-xml", "Write `<tool_call><function=f></function></tool_call>`.", SAME, []),
        ("hermes", f"````\n```\n{JSON}\n```\n````", SAME, []),
        ("hermes", f"~~~\n{JSON}\n~~~", SAME, []),
        ("hermes", f"```\n{JSON}\nand so on", SAME, []),
        ("hermes", f"```\nx\n```{JSON} Done.", "```\nx\n``` Done.", [F]),
        ("hermes", f"```a```\n{JSON} Done.", "```a```\n Done.", [F]),
        ("hermes", "```\n</think>\n```<|im_end|>", "```\n</think>\n```", []),
        ("hermes", "A <|im_end|> B<|im_end|>\n<|endoftext|>", "A <|im_end|> B", []),
        ("kimi-k2", "Hm.<|tool_calls_section_begin|>", "Hm.", []),
        (
            "kimi-k2",
            KIMI.replace("<|tool_calls_section_end", "noise<|tool_calls_section_end"),
            None,
            [F],
        ),
        ("kimi-k2", KIMI.replace("}", "}<|func_end|>"), None, [F]),
        ("kimi-k2", "`<|im_middle|>` a<|im_middle|>b", "`<|im_middle|>` ab", []),
        (
            "kimi-k3",
            f"```\nx<|close|>response<|sep|>{write_call(TABLE.named('kimi-k3'), *F)}",
            "```\nx",
            [F],
        ),
        (
            "harmony",
            "<|channel|>final<|message|>Say <|channel|>final.",
            "Say <|channel|>final.",
            [],
        ),
        (
            "llama3",
            '{"name": "f", "parameters": {"a": "x"}}; {"name": "g", "parameters": {}}',
            None,
            [F, G],
        ),
        ("harmony", "<|channel|>final<|message|>Hi<|end|><|start|>assistant", "Hi", []),
        ("llama3", '{"name": "nobody", "parameters": {}}', SAME, []),
        ("llama3", '{"name": "f", "age": 3}', SAME, []),
        ("llama3", '<|python_tag|>{"name": "nobody", "parameters": {}}', None, [("nobody", {})]),
        ("pythonic", "[a link](x) and [1]", SAME, []),
        ("pythonic", "[g(), nobody()]", SAME, []),
        ("pythonic", "[f('x')]", SAME, []),
        (
            "pythonic",
            r"""[f(a='''\x41\u00e9\101\d''', b=(.5, +1,),)]""",
            None,
            [("f", {"a": "AéA\\d", "b": [0.5, 1]})],
        ),
        ("generic", '{"name": "g", "arguments": {}} is how to call it.', SAME, []),
        ("generic", "<tool_call>nobody(a=1)</tool_call>", SAME, []),
        ("generic", '<tool>{"name": "Ann", "tool": "g"}</tool>', None, [("g", {"name": "Ann"})]),
        ("generic", f'```json\n{{"a": 1}}\n```\n{JSON} Ok.', '```json\n{"a": 1}\n```\n Ok.', [F]),
        ("generic", f"{JSON}\n```sh\nls\n```", "```sh\nls\n```", [F]),
    ],
)
def test_quotes_leaks_and_ambiguous_forms(dialect, raw, content, calls):
    check(dialect, raw, None, content, calls)


@pytest.mark.parametrize(
    "dialect, raw, content, calls",
    [
        ("glm", f"<tool_call>{KEYED}</tool_call>", None, [F]),
        ("glm", KEYED.replace("</arg_key>", ""), None, [F]),
        ("glm", KEYED.replace("</tool_call>", "") + KEYED, None, [F, F]),
        ("glm", KEYED.replace("</arg_value>", "") + KEYED, None, [F, F]),
        (
            "glm",
            KEYED.replace("</tool_call>", "n</arg_key><arg_value>1</arg_value>"),
            None,
            [("f", {"a": "x", "n": 1})],
        ),
        ("glm", "<tool_call>f<arg_key>a</arg_key><arg_value>x", SAME, []),
        ("glm", "<tool_call>f<arg_key>a</arg_key></tool_call>", SAME, []),
        (
            "glm",
            "<tool_call>f<arg_key>a</arg_key><arg_key>n</arg_key><arg_value>1</arg_value></tool_call>",
            SAME,
            [],
        ),
        ("glm", "<tool_call>nobody<arg_key>a</arg_key>x</arg_value></tool_call>", SAME, []),
        ("glm", KEYED.replace(">x<", f">{OTHER}{OTHER}<"), None, [("f", {"a": OTHER * 2})]),
        ("qwen-xml", XML.replace("</function>\n", ""), None, [F]),
        (
            "qwen-xml",
            XML.replace("x\n", "x\n<parameter=a>\n"),
            None,
            [("f", {"a": "x\n<parameter=a>"})],
        ),
        ("minimax-m2", '<invoke name="g"></invoke>Then<invoke name="g"></invoke>', "Then", [G, G]),
        ("qwen-xml", "<function=nobody>\n</function>", SAME, []),
        ("hermes", JSON.replace('"x"', '"x\n\ty"'), None, [("f", {"a": "x\n\ty"})]),
        ("hermes", JSON.replace("</tool_call>", "\nDone."), "Done.", [F]),
        ("hermes", JSON.replace("</tool_call>", OTHER), None, [F, G]),
        ("hermes", JSON.replace("}}", "}"), None, [F]),
        ("hermes", JSON.replace("}}", "}}}"), None, [F]),
        ("hermes", JSON.replace('"x"', '"x') + OTHER, JSON.replace('"x"', '"x'), [G]),
        ("hermes", '<tool_call>{"name": "f", "arguments": [1]}</tool_call>', SAME, []),
        ("hermes", '<tool_call>{"name": "f", "a": "x"}</tool_call>', SAME, []),
        (
            "deepseek-dsml",
            '<｜DSML｜tool_calls><｜DSML｜invoke name="f">{"a": "x"}</｜DSML｜invoke>',
            None,
            [F],
        ),
    ],
)
def test_repairs_and_their_limits(dialect, raw, content, calls):
    check(dialect, raw, None, content, calls)


@pytest.mark.parametrize(
    "dialect, raw, content, calls",
    [
        ("glm", "So<tool_call>f\n", "So", []),
        ("glm", "So<tool_ca", SAME, []),
        ("harmony", "<|channel|>final The answer is", SAME, []),
        ("glm", "So<tool_call>f<arg_key>", SAME, []),
        ("qwen-xml", f"{XML}\n<tool_call>\n<function=g>\n", None, [F]),
        ("pythonic", "[g(), f(a='x')", SAME, []),
        ("pythonic", "<function_calls>g()\nf(a='x", "f(a='x", [G]),
        ("mistral", '[TOOL_CALLS]f[ARGS]{"a": "x"}', None, [F]),
    ],
)
def test_cut_by_the_token_limit(dialect, raw, content, calls):
    check(dialect, raw, None, content, calls, "length")


DEFINITIONS = {
    "count": {"type": "integer"},
    "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "boolean"}]},
    **{f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(14)},
    "d14": {"type": "null"},
}


@pytest.mark.parametrize(
    "schema, text, written",
    [
        ({"$ref": "#/$defs/count"}, " 7\n", "7"),
        ({"$ref": "#/$defs/loop"}, "True", "true"),
        ({"$ref": "#/$defs/d0"}, "7", '"7"'),
        ({"$ref": "#/nowhere"}, "7", "7"),
        ({"type": "integer"}, "1.5", '"1.5"'),
        ({"type": "integer"}, "007", '"007"'),
        ({"type": "integer"}, "9" * 5000, "9" * 5000),
        ({"type": "number"}, "0.10000000000000000000001", "0.10000000000000000000001"),
        ({"type": "number"}, "NaN", '"NaN"'),
        ({"type": "boolean"}, "1", '"1"'),
        ({"type": ["string", "null"]}, "None", "null"),
        ({"type": ["string", "null"]}, '"x"', r'"\"x\""'),
        ({"oneOf": [{"type": "string"}, {"type": "array"}]}, "[1]", "[1]"),
        ({"oneOf": [{"type": "string"}, {"type": "array"}]}, "[x]", '"[x]"'),
        ({"allOf": [{"type": ["string", "integer"]}, {"type": "string"}]}, "7", '"7"'),
        ({"enum": ["1", "2"]}, "1", '"1"'),
        ({"anyOf": [{"enum": [1, 2]}, {"type": "string"}]}, "3", '"3"'),
        ({"const": 1}, "1", "1"),
        ({"const": 1}, "true", '"true"'),
        ({"type": "object"}, "{'k': (True, None)}", '{"k": [true, null]}'),
        ({}, "{'k': 1}", "\"{'k': 1}\""),
        ({}, '{"k": 1}', '{"k": 1}'),
    ],
)
def test_values_take_their_type_from_the_schema(schema, text, written):
    tools = {"f": {"$defs": DEFINITIONS, "allOf": [{"properties": {"a": schema}}]}}
    raw = KEYED.replace(">x<", f">{text}<")
    for pieces in ([raw], raw):
        assert parse("glm", pieces, tools=tools)[2] == [("f", f'{{"a": {written}}}')]


@pytest.mark.parametrize(
    "raw, content",
    [
        ('{"a": "</think>"}\nMore.', '{"a": "</think>"}'),
        ("[None of these] fit", SAME),
        ("```python\nprint(1)\n```", SAME),
        ('Here: {"a": 1} ok', SAME),
        ('{"a": "' + "x" * 50 + '" oops', SAME),
    ],
)
def test_json_mode(raw, content):
    check("hermes", raw, None, content, [], json_mode=True)


@pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
@pytest.mark.parametrize("schema", [{"type": "string"}, {"type": ["string", "null"]}])
def test_a_long_value_is_sent_as_it_is_written(row, schema):
    raw = write_call(row, "f", {"a": "word " * 50 + "LAST"})
    options = Options(tools={"f": {"properties": {"a": schema}}}, stream_arguments=True)
    events = Parser(row, options).feed(raw[: raw.index("LAST")])
    if row.call_open or row.routes_by_header:
        assert isinstance(events[0], CallStart)
        assert "".join(e.text for e in events if isinstance(e, Arguments)).count("word") == 50
    else:  # an ambiguous form is held whole
        assert events == []


@pytest.mark.parametrize(
    "dialect, start",
    [
        ("glm", "<tool_call>f<arg_key>a</arg_key><arg_value>"),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": ['),
        ("gemma4", "<|tool_call>call:f{a:'"),
        ("glm", "</assistant><|user|> "),
        ("kimi-k2", "<|tool_calls_section_begin|> x"),
        ("glm", "a`<think>"),
    ],
)
def test_false_starts_are_read_a_bounded_number_of_times(dialect, start, monkeypatch):
    seek, rewound = Buffer.seek, []

    def counting(self, offset):
        rewound.append(max(self.position - offset, 0))
        seek(self, offset)

    monkeypatch.setattr(Buffer, "seek", counting)
    raw = start * 2000 + "."
    assert parse(dialect, [raw], tools=TOOLS)[2] == []
    assert sum(rewound) < 8 * len(raw)
