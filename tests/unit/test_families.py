"""What is particular to nested elements, quoted values, announced calls and bare names."""

import json

import pytest

from proxy.formats.grammar import ReplyGrammar
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.gbnf_matcher import Matcher
from tests.support.parse import TABLE, events_of
from tests.unit.test_slips import TOOLS, F, G, is_repaired, is_unchanged, read, stays_text


def minimax(inside, name="f"):
    call = f'@<tool_call>\n@<invoke name="{name}">{inside}@</invoke>\n@</tool_call>'
    return call.replace("@", "]<]minimax[>[")


@pytest.mark.parametrize(
    "inside, arguments",
    [
        ("@<a>\n<a>1</a> </b>\n@</a>", {"a": "\n<a>1</a> </b>\n"}),
        ("@<a>@</a>\n@<points>\n@</points>", {"a": "", "points": []}),
        (
            "@<points>@<item>@<x>1.5@</x>@<label>2@</label>@</item>@<item>@</item>@</points>",
            {"points": [{"x": 1.5, "label": "2"}, {}]},
        ),
        ('@<points>[{"x": 1}]@</points>', {"points": [{"x": 1}]}),
        ("@<points>@<point>@<x>1@</x>@</point>@</points>", {"points": [{"x": 1}]}),
        ("@<new>@<item>1@</item>@<item>@<k>v@</k>@</item>@</new>", {"new": [1, {"k": "v"}]}),
    ],
)
def test_the_schema_says_what_an_element_means(inside, arguments):
    is_unchanged("minimax-m3", minimax(inside), ("f", arguments))


def test_an_element_may_be_named_like_a_marker():
    tools = {"f": {"properties": {"tool_call": {}, "invoke": {}}}}
    raw = minimax("@<tool_call>1@</tool_call>@<invoke>2@</invoke>")
    is_unchanged("minimax-m3", raw, ("f", {"tool_call": 1, "invoke": 2}), tools=tools)


@pytest.mark.parametrize(
    "inside",
    [
        "@<a>x@</a>@</a>@<n>5@</n>\n@</n>",
        "@<a>x@<n>5",
        "@<a>x</a>@<n>5</n>@</n>",
        "@<a>x@</parameter>@<n>5@</a>",
        '{"a": "x", "n": "5",}',
    ],
)
def test_slips_in_elements(inside):
    is_repaired("minimax-m3", minimax(inside), ("f", {"a": "x", "n": 5}))


@pytest.mark.parametrize(
    "inside",
    ["@<points>@<item>@<x>1@</x>@</item>@<n>5@</n>", "@<a>@<n>5@</n>", "@<n>" * 200, "x"],
)
def test_elements_with_no_sure_reading_stay_text(inside):
    stays_text("minimax-m3", minimax(inside))


def minicpm(value, key="a"):
    return f'<function name="f"><param name="{key}">{value}</function>'


@pytest.mark.parametrize("text", ["\na < b\n", "a[b[0]]> 1", "", "12", minicpm("y</param>") + "\n"])
def test_a_quoted_value_is_verbatim(text):
    is_unchanged("minicpm5", minicpm(f"<![CDATA[{text}]]></param>"), ("f", {"a": text}))


def test_quotes_around_other_values():
    is_unchanged("minicpm5", minicpm("<![CDATA[]]]]><![CDATA[>]]></param>"), ("f", {"a": "]]>"}))
    is_unchanged(
        "minicpm5", minicpm("see <![CDATA[x]]></param>"), ("f", {"a": "see <![CDATA[x]]>"})
    )
    points = minicpm('<![CDATA[[{"label": "<"}]]]></param>', "points")
    is_unchanged("minicpm5", points, ("f", {"points": [{"label": "<"}]}))


@pytest.mark.parametrize("ending", ["]]>", "</param>", "]]></param></param>", "]]>\n</param></x>"])
def test_slips_after_a_quoted_value(ending):
    is_repaired("minicpm5", minicpm(f"<![CDATA[x{ending}"), F)


MUSE_CALL = (
    '<atem:function_calls>\n<atem:invoke name="f">\n<atem:parameter name="a">x</atem:parameter>\n'
    "</atem:invoke>\n</atem:function_calls>"
)
INKLING_CALL = '<|content_invoke_tool_json|>{"name":"f","args":{"a":"x"}}<|end_message|>'
SOLAR_CALL = '<|tool_call:begin|>a1<|tool_call:name|>f<|tool_call:args|>{"a": "x"}<|tool_call:end|>'
# Reasoning, an answer, two calls, and the text between two messages.
MESSAGES = {
    "muse": (
        " to=self<|message|>Hm.<|eom|><|start|>assistant",
        " to=user<|message|>%s",
        f" to=f<|message|>{MUSE_CALL}<|eom|><|start|>assistant to=f<|message|>{MUSE_CALL}",
        "<|eom|><|start|>assistant",
    ),
    "inkling": (
        "<|content_thinking|>Hm.<|end_message|><|message_model|>",
        "<|content_text|>%s",
        f"f{INKLING_CALL}<|message_model|>f{INKLING_CALL}",
        "<|end_message|><|message_model|>",
    ),
    "solar-open": (
        "<|think|>Hm.<|end|><|begin|>assistant",
        "<|content|>%s",
        f"<|tool_calls|>{SOLAR_CALL}{SOLAR_CALL}",
        "<|end|><|begin|>assistant",
    ),
    "functionary-v3.2": ("", "all\n%s", 'f\n{"a": "x"}>>>f\n{"a": "x"}', ">>>"),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_a_reply_of_several_messages(name):
    thought, answer, calls, between = MESSAGES[name]
    for before in ("", thought):
        is_unchanged(name, before + calls, F, F)
        is_unchanged(name, before + answer % "So." + between + calls, F, F, content="So.")
        is_unchanged(name, before + answer % "f is all\nto=f", content="f is all\nto=f")
    result = assemble(events_of(name, thought + answer % "So." + between + thought, tools=TOOLS))
    assert result.reasoning == ("Hm.Hm." if thought else None)


@pytest.mark.parametrize("name", MESSAGES)
def test_grammars_allow_messages_as_the_model_writes_them(name):
    thought, answer, calls, between = MESSAGES[name]
    row = TABLE.named(name)
    forced = Matcher(ReplyGrammar(row, "optional").forcing(TOOLS, False, {"type": "array"}))
    free = Matcher(ReplyGrammar(row, "optional").free(TOOLS, False))
    for matcher in (forced, free):
        for before in ("", thought):
            assert matcher.allows(before + calls) and matcher.allows(before + answer % "[1]")
            assert not matcher.allows(before + calls.replace('"a"', '"n"'))
    assert free.allows(thought + answer % "So." + between + calls)
    assert not forced.allows(thought + answer % "So.")
    assert row.before_content == answer % ""
    assert thought.endswith(row.after_reasoning)


@pytest.mark.parametrize("name", MESSAGES)
def test_an_answer_is_not_held_back_as_a_name(name):
    parser = Parser(TABLE.named(name), Options(tools=TOOLS))
    events = [event for char in MESSAGES[name][1] % "f" for event in parser.feed(char)]
    assert assemble(events).content == "f"


def test_an_announced_name_comes_back_with_a_broken_call():
    raw = "f" + INKLING_CALL.replace('"x"', "x y").removesuffix("<|end_message|>")
    assert read("inkling", raw)[:2] == (raw, [])


@pytest.mark.parametrize("text", [">>> print(1)\n1", ">>> f(2)", "```\n>>> g\n{}\n```\nSee?"])
def test_pythons_prompt_is_no_call(text):
    is_unchanged("functionary-v3.2", f"all\n{text}", content=text)


def test_a_written_type_and_a_json_body():
    pair = "<ifm|arg_key>a</ifm|arg_key>\n<ifm|arg_type>string</ifm|arg_type>\n<ifm|arg_value>x"
    bodies = [f"f\n{pair}</ifm|arg_value>", json.dumps({"name": "g", "arguments": {}})]
    calls = "".join(f"<ifm|tool_call>{body}</ifm|tool_call>\n" for body in bodies)
    raw = f"<ifm|tool_calls>\n{calls}</ifm|tool_calls>"
    is_unchanged("k2-horizon", raw, F, G)
    assert Matcher(ReplyGrammar(TABLE.named("k2-horizon"), "closed").free(TOOLS, False)).allows(raw)


def test_reasoning_between_plain_words():
    raw = "Here are my reasoning steps:\nHm.\n[BEGIN FINAL RESPONSE]\nSo.\n"
    raw += "[END FINAL RESPONSE]\n<|end|>"
    result = assemble(events_of("apriel", raw))
    assert (result.reasoning, result.content) == ("Hm.", "So.")


def test_the_end_of_the_users_message_does_not_close_reasoning():
    inkling = TABLE.named("inkling")
    assert not inkling.closes_reasoning("Why?<|end_message|>")
    assert inkling.closes_reasoning("Why?<|end_message|><|message_model|><|content_text|>")
    assert TABLE.named("glm").closes_reasoning("Why?<|assistant|></think>\n")
