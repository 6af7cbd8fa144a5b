"""Slips with one sensible reading are repaired, in every format. Their look-alikes are not.

Each input is parsed whole and character by character, with and without streamed arguments.
"""

import json

import pytest

from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.formats import flat, write_call
from tests.support.parse import TABLE, canonical, events_of

POINT = {"type": "object", "properties": {"x": {"type": "number"}, "label": {"type": "string"}}}
PROPERTIES = {
    "a": {"type": "string"},
    "n": {"type": "integer"},
    "on": {"type": "boolean"},
    "points": {"type": "array", "items": {"$ref": "#/$defs/point"}},
    "size": {"anyOf": [{"enum": ["auto", "7"]}, {"type": "integer"}]},
    "either": {"type": ["string", "integer"]},
}
TOOLS = {"f": {"properties": PROPERTIES, "$defs": {"point": POINT}}, "g": None}
F, G = ("f", {"a": "x"}), ("g", {})
OBJECT = '{"name": "f", "arguments": {"a": "x"}}'
INVOKE = '<invoke name="f">\n<parameter name="a" string="true">x</parameter>\n</invoke>'
DSML = INVOKE.replace("<i", "<｜DSML｜i").replace("<p", "<｜DSML｜p").replace("</", "</｜DSML｜")


def rows(*names):
    return pytest.mark.parametrize("row", [TABLE.named(name) for name in names], ids=names)


def rows_with(body):
    return rows(*(row.name for row in TABLE.dialects.values() if row.body[0] == body))


json_rows = rows("hermes", "kimi-k2", "deepseek-v3", "harmony", "llama3", "mistral", "cohere")
each_row = rows(*TABLE.dialects)


def read(row, raw, finish="stop", **options):
    """(content, calls, notes), which no split and no streaming may change."""

    def run(pieces, live):
        settings = {"tools": TOOLS, "stream_arguments": live} | options
        result = assemble(events_of(getattr(row, "name", row), pieces, finish, **settings))
        return result.content, [(call.name, call.arguments) for call in result.calls], result.notes

    whole, live = run([raw], False), run([raw], True)
    assert (run(raw, False), run(raw, True)) == (whole, live)
    if not any(note.kind == "rejected" for note in whole[2]):
        assert live == whole
    return whole[0], [(name, json.loads(text)) for name, text in whole[1]], whole[2]


def is_repaired(row, raw, *calls, content=None, **options):
    got_content, got_calls, notes = read(row, raw, **options)
    assert (got_content, canonical(got_calls)) == (content, canonical(calls))
    assert "repair" in [note.kind for note in notes]


def is_unchanged(row, raw, *calls, content=None, **options):
    got_content, got_calls, notes = read(row, raw, **options)
    assert (got_content, canonical(got_calls)) == (content, canonical(calls))
    assert "repair" not in [note.kind for note in notes]


def stays_text(row, raw, **options):
    is_unchanged(row, raw, content=raw.strip(), **options)


def with_arguments(row, written):
    return write_call(row, *F).replace('{"a": "x"}', written)


@rows_with("tagged")
def test_a_doubled_value_closer_is_dropped_unless_the_value_opened_it(row):
    tags, arguments = flat(row), {"a": "x", "n": 5}
    closer = tags.value_close[0]
    doubled = write_call(row, "f", arguments).replace(closer, f"{closer}\n{closer}")
    is_repaired(row, doubled, ("f", arguments))
    opener = tags.value_open[0] if tags.value_open else f'{tags.key_open[0]}"k"{tags.key_close[0]}'
    for text in (f"{opener}1{closer}", f"{opener}{opener}1{closer}{closer}", f"{closer} is it"):
        is_unchanged(row, write_call(row, "f", {"a": text}), ("f", {"a": text}))


@pytest.mark.parametrize(
    "value, sent",
    [
        ('<parameter name="k"/>\n</parameter>', '<parameter name="k"/>'),
        ("<parameters>\n</parameter>", "<parameters>"),
        ("<parameter>1</parameter>\n</parameter>\n</parameter>", "<parameter>1</parameter>"),
        ("x\n</parameter>\n</root>", "x\n</parameter>\n</root>"),
    ],
)
def test_only_a_tag_that_is_still_open_keeps_its_closer(value, sent):
    row = TABLE.named("qwen-xml")
    assert read(row, write_call(row, "f", {"a": value}))[:2] == (None, [("f", {"a": sent})])


@rows("glm", "laguna", "hunyuan-v3", "qwen-xml", "minimax-m2")
@pytest.mark.parametrize("key", ["a", "n"])
def test_a_call_opener_in_the_place_of_a_key_opener(row, key):
    quote = '"' if flat(row).quoted_names else ""
    raw = write_call(row, "f", {"a": "x", "n": 1})
    raw = raw.replace(flat(row).key_open[0] + quote + key, row.call_open[0] + quote + key)
    is_repaired(row, raw, ("f", {"a": "x", "n": 1}))


@json_rows
@pytest.mark.parametrize(
    "written, arguments",
    [
        ('{"a": "x,}",\n}', {"a": "x,}"}),
        ('{"points": [{"x": 1,}, ]}', {"points": [{"x": 1}]}),
        ('{"a": "x"}}', {"a": "x"}),
        ('{"a": "x"} ]\n}', {"a": "x"}),
        ("{'a': 'say \"it\\'s\"', 'on': True}", {"a": 'say "it\'s"', "on": True}),
        (r'{"a": "D:\Work\My Maps\users"}', {"a": r"D:\Work\My Maps\users"}),
        (r'{"a": "if x:\n  grep(\d+\.\w)\n"}', {"a": "if x:\n  grep(\\d+\\.\\w)\n"}),
        (r'{"a": "open(\"D:\Work\")\n"}', {"a": 'open("D:\\Work")\n'}),
    ],
)
def test_broken_json_with_one_reading(row, written, arguments):
    is_repaired(row, with_arguments(row, written), ("f", arguments))


@json_rows
@pytest.mark.parametrize(
    "written",
    [
        '{"a": "say "hi" now"}',
        "{'a': 'it's'}",
        '{"a": "x",, "n": 1}',
        '{"points": [{"x": 1}',
        r'{"a": "C:\new\Work"}',
        r'{"a": "cd C:\Program Files\temp && dir"}',
        r'{"a": "src\utils\test.py"}',
        r'{"a": "\\server\Share"}',
        r'{"a": "\bword\s"}',
    ],
)
def test_broken_json_with_no_sure_reading_stays_text(row, written):
    stays_text(row, with_arguments(row, written))


@rows_with("tagged")
def test_a_surplus_bracket_in_a_raw_value(row):
    points = {"points": [{"x": 1}]}
    is_repaired(row, write_call(row, "f", points).replace("}]", "}]\n}]"), ("f", points))
    is_unchanged(row, write_call(row, "f", {"either": "[1]]"}), ("f", {"either": "[1]]"}))


@rows_with("json-object")
def test_the_outer_brace_may_be_missing_unless_the_call_was_cut_off(row):
    raw = write_call(row, *F).replace("}}", "}")
    is_repaired(row, raw, F)
    cut = raw[: raw.index("}") + 1]
    stays_text(row, cut, finish="length")
    stays_text(row, cut, finish="error")


@pytest.mark.parametrize(
    "dialect, raw, calls",
    [
        ("hermes", "<tool_call>{'name': 'f', 'arguments': {'a': 'x'},}</tool_call>", [F]),
        ("hermes", '<tool_call>{"arguments": {"a": "x"}, "name": "f"</tool_call>', [F]),
        ("hermes", f"<tool_call>{OBJECT}</function>", [F]),
        ("hermes", f"<tool_call>{OBJECT}</tool_call>\n</tool_call>\n</function>\n}}", [F]),
        ("hermes", f"</tool_call>\n<tool_call>{OBJECT}</tool_call>", [F]),
        ("jamba", f"<tool_calls>[{OBJECT}}}, {OBJECT}</tool_calls>", [F, F]),
        ("generic", f'<tool>{{"function": {OBJECT}</tool>', [F]),
        ("glm", "<tool_call>g</arg_value></tool_call></arg_value>", [G]),
        ("glm", "<tool_call>g<tool_call>g</tool_call>", [G, G]),
        ("qwen-xml", "<tool_call><function=f><parameter=a>x</parameter></invoke></tool_call>", [F]),
        ("hermes", f"[{OBJECT}, {OBJECT}]", [F, F]),
        ("hermes", f"{OBJECT}\n{OBJECT}<|im_end|>", [F, F]),
        ("hermes", f"<think>So.</think>\n```xml\n<tools>\n{OBJECT}\n</tools>\n```", [F]),
        ("hermes", f"```\n{OBJECT}\n```\n\n```json\n{OBJECT}\n```", [F, F]),
        ("hermes", f"{OBJECT}\n</tool_call>", [F]),
        ("hermes", '{"name": "G"}', [G]),
        ("mistral", f"[{OBJECT}]", [F]),
        ("hermes", f"[TOOL_REQUEST]{OBJECT}[END_TOOL_REQUEST]\n[CALL]{OBJECT}[/CALL]", [F, F]),
        ("hermes", f"<|call|>{OBJECT}<|call|>{OBJECT}<|call_end|><|im_end|>", [F, F]),
        ("hermes", f'<tool_call>{{"type": "function", "function": {OBJECT}}}</tool_call>', [F]),
        ("llama3", f'{{"type": "function", "function": {OBJECT}}}', [F]),
        ("cohere", OBJECT, [F]),
        ("llama3", '<function=f>{"a": "x"}<function>', [F]),
        ("llama3", '<function=f {"a": "x"}></function>', [F]),
        ("llama3", '<function=f({"a": "x"})</function><function="g">{}</function>', [F, G]),
        ("gemma4", '<|tool_call>call:f(a:<|"|>x<|"|>}<tool_call|>', [F]),
        (
            "llama3",
            '<function=f>{"a": "x"}</function>\n<function=g>{}</function><|eom_id|>',
            [F, G],
        ),
        ("pythonic", '<function=f>{"a": "x",}', [F]),
        ("deepseek-dsml", f"<function_calls>\n{INVOKE}\n{INVOKE}\n</function_calls>", [F, F]),
        ("deepseek-dsml", f"<｜DSML｜tool_calls>{INVOKE}{DSML}</｜DSML｜tool_calls>", [F, F]),
        ("deepseek-dsml", f"<｜DSML｜tool_calls>{DSML}{INVOKE}</｜DSML｜tool_calls>", [F, F]),
        ("deepseek-dsml", f"<｜DSML｜tool_call>\n{DSML}\n</｜DSML｜tool_call>", [F]),
        ("deepseek-dsml", DSML.replace("｜DSML｜p", "p"), [F]),
        ("deepseek-dsml", DSML.replace("</｜DSML｜", "</"), [F]),
        ("deepseek-dsml", DSML.replace("｜", "|"), [F]),
        ("minimax-m2", f"<minimax:toolcall>{INVOKE}</minimax:tool_call>", [F]),
        ("gemma4", '<|tool_call>call:f{a:x<|"|>}}<tool_call|>', [F]),
        ("gemma4", '<|tool_call>call:f({a:<|"|>x<|"|>})<tool_call|>', [F]),
        (
            "gemma4",
            '<|tool_call>call:f{a:5 {b}<|"|>,n:1}<tool_call|>',
            [("f", {"a": "5 {b}", "n": 1})],
        ),
        ("functiongemma", "<start_function_call>call:f(a=x<escape>)<end_function_call>", [F]),
        ("pythonic", "<|tool_call_start|>[f(a=`x`))]]<|tool_call_end|>", [F]),
    ],
)
def test_the_right_call_in_the_wrong_markup(dialect, raw, calls):
    is_repaired(dialect, raw, *calls)


@pytest.mark.parametrize(
    "dialect, raw",
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": "x"}, "n": 1}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": "x"}}, "n": 1}</tool_call>'),
        ("hermes", '<tool_call>{"name": "f"</tool_call>'),
        ("hermes", '<tool_call>{"name": "nobody", "arguments": {},}</tool_call>'),
        ("hermes", OBJECT.replace('"f"', '"nobody"')),
        ("hermes", '{"name": "f"}'),
        ("hermes", '{"name": "f", "description": "Reads.", "parameters": {}}'),
        ("hermes", f"So: {OBJECT}"),
        ("hermes", f"<example>{OBJECT}</example> is how."),
        ("hermes", "[]"),
        ("hermes", f"[NOTE] {OBJECT} is a call."),
        ("hermes", '{"type": "function", "function": {"name": "f", "description": "Reads."}}'),
        ("gemma4", "<|tool_call>call:f{points:[{x:1)<tool_call|>"),
        ("hermes", "Calls end with </tool_call> here."),
        ("glm", OBJECT),
        ("glm", "<tool_call>f<tool_call>who knows</tool_call>"),
        ("llama3", "<function=nobody>{}</function>"),
        ("llama3", "Write <function=g>{}</function> to call it."),
        ("deepseek-dsml", f"{INVOKE}\nThat is the form."),
        ("deepseek-dsml", f"```xml\n{INVOKE}\n```"),
        ("deepseek-dsml", "The <tool_calls> tag, or <｜DSML｜ alone."),
        ("gemma4", '<|tool_call>call:f{a:x,either:y<|"|>}<tool_call|>'),
        ("gemma4", '<|tool_call>call:f{a:x,either:<|"|>}<|"|>}<tool_call|>'),
        ("gemma4", "<|tool_call>call:f{a:`run `ls` now`}<tool_call|>"),
        ("pythonic", r"<|tool_call_start|>[f(a='C:\new\Work')]<|tool_call_end|>"),
    ],
)
def test_look_alikes_stay_text(dialect, raw):
    stays_text(dialect, raw)


def test_closers_that_belong_to_the_answer_or_to_a_value_are_kept():
    call = f"<tool_call>{OBJECT}</tool_call>"
    is_unchanged("hermes", f"<details>{call}</details>", F, content="<details></details>")
    is_unchanged("hermes", f"{call}\n) is a bracket", F, content=") is a bracket")
    value = {"a": INVOKE}
    is_unchanged(
        "deepseek-dsml", write_call(TABLE.named("deepseek-dsml"), "f", value), ("f", value)
    )


@rows_with("json-object")
@pytest.mark.parametrize("wrapper", ["```\n%s\n```", '<request id="1">%s</request>'])
def test_a_json_call_that_is_the_whole_content(row, wrapper):
    call = write_call(row, *F)
    raw = wrapper % call[call.index("{") : call.rindex("}") + 1]
    is_repaired(row, raw, F)
    stays_text(row, raw + "\nLike that.")
    stays_text(row, raw, finish="length")
    assert read(row, raw, json_mode=True)[1] == []


@pytest.mark.parametrize(
    "begun",
    [
        "Hello",
        "[a",
        "[1",
        "[INFO] S",
        "[Li",
        '{"id": 1, "title": 1',
        '{"name": "Ann"',
        "```py\nx",
        "<p>H",
        "< 3",
        "`x",
    ],
)
def test_an_ordinary_answer_is_not_held_back(begun):
    parser = Parser(TABLE.named("hermes"), Options(tools=TOOLS))
    assert assemble(event for char in begun for event in parser.feed(char)).content == begun


@each_row
def test_strings_that_the_schema_forbids_are_converted_at_any_depth(row):
    points = [{"x": "-1.5", "label": "2"}, '{"x": "3"}']
    given = {"a": "1", "n": "3", "on": "false", "points": points, "size": "8"}
    sent = {
        "a": "1",
        "n": 3,
        "on": False,
        "points": [{"x": -1.5, "label": "2"}, {"x": 3}],
        "size": 8,
    }
    is_repaired(row, write_call(row, "f", given), ("f", sent))


@rows("hermes", "kimi-k2", "gemma4", "pythonic", "deepseek-dsml")
@pytest.mark.parametrize(
    "arguments",
    [
        {"either": "3", "size": "7", "undeclared": "3"},
        {"n": "3.5", "on": "1", "points": "{}"},
        {"n": "007", "on": "yes", "points": "[1,]"},
        {"n": "3 ", "points": "[] and " + "more " * 9},
    ],
)
def test_other_strings_are_sent_as_written(row, arguments):
    is_unchanged(row, write_call(row, "f", arguments), ("f", arguments))


@pytest.mark.parametrize(
    "dialect, raw",
    [
        ("hermes", '<tool_call>{"arguments": {"n": "3"}, "name": "f"}</tool_call>'),
        ("hermes", r'<tool_call>{"name": "f", "arguments": "{\"n\": \"3\"}"}</tool_call>'),
        ("generic", '<tool>{"tool": "f", "n": "3"}</tool>'),
    ],
)
def test_conversion_wherever_the_arguments_stand(dialect, raw):
    is_repaired(dialect, raw, ("f", {"n": 3}))


@each_row
def test_a_name_that_differs_by_case_or_namespace(row):
    for written in ("F", "mcp__files__f", "acme.F"):
        is_repaired(row, write_call(row, written, {"n": 1}), ("f", {"n": 1}))


@pytest.mark.parametrize(
    "written, offered, sent",
    [
        ("read", ["fs.read", "write"], "fs.read"),
        ("tools.Read", ["Read", "READ"], "Read"),
        ("read", ["fs.read", "web.read"], "read"),
        ("a.fs.read", ["fs.read", "read"], "a.fs.read"),
        ("web.read", ["fs.read"], "web.read"),
        ("delete_file", ["file"], "delete_file"),
    ],
)
def test_a_name_changes_only_if_one_tool_fits(written, offered, sent):
    raw = write_call(TABLE.named("hermes"), written, {})
    assert read("hermes", raw, tools=dict.fromkeys(offered))[1] == [(sent, {})]
