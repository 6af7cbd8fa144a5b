"""Each format's fields, reader and grammar agree with one another."""

import json
import random
import re

import pytest

from proxy.formats.grammar import ReplyGrammar
from proxy.formats.table import Table, fields_of
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.formats import write_call
from tests.support.gbnf_sampler import Sampler
from tests.support.parse import TABLE

each_row = pytest.mark.parametrize("row", TABLE.dialects.values(), ids=lambda row: row.name)
TOOLS = {
    "read_file": {"properties": {"path": {"type": "string"}, "limit": {"type": "integer"}}},
    "fs.note": {"properties": {"tags": {"type": "array"}}, "additionalProperties": True},
    "now": {"properties": {}},
}


def read(row, raw, starts_in="content"):
    parser = Parser(row, Options(starts_in, TOOLS))
    return assemble(parser.feed(raw) + parser.finish("stop"))


def test_the_sampler_writes_what_the_grammar_allows():
    grammar = r"""root ::= "\u0022" [a-c\u002d]{2,3} nest [^\n-z]? # a comment
        nest ::= "(" nest+ ")" | "!"{2}"""
    sampler, seeded = Sampler(grammar), random.Random(0)
    samples = {sampler.sample(seeded, budget=40) for _ in range(200)}
    assert len(samples) > 100
    assert all(re.fullmatch(r'"[a-c-]{2,3}(!!|[()])+[^\n-z]?', text) for text in samples)
    assert all(text.count("(") == text.count(")") for text in samples)


@each_row
@pytest.mark.parametrize("reasoning", ["open", "optional", "closed"])
def test_text_sampled_from_a_grammar_is_read_back_as_calls(row, reasoning):
    is_open = reasoning == "open" and row.think_close and not row.routes_by_header
    seeded = random.Random(row.name)
    for one_call in (True, False):
        sampler = Sampler(ReplyGrammar(row, reasoning).forcing(TOOLS, one_call, None))
        for _ in range(8):
            raw = sampler.sample(seeded)
            result = read(row, raw, "think" if is_open else "content")
            assert result.content is None, raw
            assert len(result.calls) == 1 if one_call else result.calls, raw
            assert all(call.name in TOOLS for call in result.calls), raw
            assert all(isinstance(json.loads(call.arguments), dict) for call in result.calls), raw


@each_row
def test_a_row_is_made_again_from_its_fields(row):
    fields = json.loads(json.dumps(fields_of(row)))
    assert fields_of(Table({"copy": fields}).named("copy")) == fields
    assert Table({row.name: fields}).named(row.name) == row
    assert "copy" not in TABLE.dialects


@pytest.mark.parametrize(
    "fields, idle",
    [
        ({"extends": "hermes", "key_open": "<k>", "brackets": "{}"}, ["key_open", "brackets"]),
        ({"extends": "hermes", "name_prefix": "x."}, ["name_prefix"]),
        ({"extends": "hermes", "think_channel": "notes"}, ["think_channel"]),
        ({"extends": "glm", "name_keys": "tool", "call_list": True}, ["name_keys", "call_list"]),
        ({"extends": "harmony", "name_tail": "<id>", "call_channel": "work"}, ["name_tail"]),
        ({"extends": "glm", "body": "json-object"}, []),
        ({"extends": "harmony", "header_close": [], "call_open": "<c>"}, []),
    ],
)
def test_a_field_that_does_nothing_is_named_in_a_warning(fields, idle, caplog):
    row = Table({"mine": fields}).named("mine")
    assert [re.match(r"dialect 'mine', field '(\w+)'", m)[1] for m in caplog.messages] == idle
    (call,) = read(row, write_call(row, "read_file", {"path": "a"})).calls
    assert json.loads(call.arguments) == {"path": "a"}


def test_the_built_in_rows_give_no_warning(caplog):
    Table()
    assert caplog.messages == []


def test_a_row_that_changes_its_body_inherits_fields_that_its_parent_did_not_use():
    own = {"a": {"extends": "glm", "body": "literal"}, "b": {"extends": "a", "body": "tagged"}}
    assert Table(own).named("b").formats == TABLE.named("glm").formats


def test_what_an_engine_is_told_of_a_row():
    harmony, glm = TABLE.named("harmony"), TABLE.named("glm")
    assert (harmony.routes_by_header, glm.routes_by_header) == (True, False)
    assert harmony.reasoning_tags == ("<|channel|>analysis<|message|>", "<|end|>")
    assert glm.reasoning_tags == ("<think>", "</think>")
    assert TABLE.named("llama3").reasoning_tags is None
    assert {"<|message|>", "<|return|>"} < set(harmony.markers)
    assert {"<arg_key>", "<think>"} < set(glm.markers)
    assert not {"glm-4.5", "enable_thinking", "tagged"} & set(glm.markers)
