"""Running the parser in tests."""

import json
from pathlib import Path

from proxy.formats.table import Table
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from proxy.wire.chat_request import offered_tools

TABLE = Table()
CASES = [
    json.loads(line)
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.jsonl"))
    for line in path.read_text(encoding="utf-8").split("\n")
    if line
]


def events_of(dialect, pieces, finish="stop", **options):
    """`dialect` is a row, or the name of one."""
    row = TABLE.named(dialect) if isinstance(dialect, str) else dialect
    parser = Parser(row, Options(**options))
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish(finish)
    assert "the parser failed" not in [getattr(event, "reason", "") for event in events]
    return events


def parse(dialect, pieces, finish="stop", **options):
    """(reasoning, content, [(name, arguments as text)])"""
    result = assemble(events_of(dialect, pieces, finish, **options))
    return result.reasoning, result.content, [(call.name, call.arguments) for call in result.calls]


def tools_of(tools):
    return {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools or ()}


def row_of(case):
    """A case brings its own row if that was derived from a template, or is a user's."""
    name = case["dialect"]
    return Table({name: case["row"]}).named(name) if "row" in case else TABLE.named(name)


def options_of(case):
    request = case.get("request", {})
    offered = offered_tools(request | {"tools": case.get("tools")})
    return {
        "starts_in": case["starts_in"],
        "tools": offered,
        "excluded_tools": tools_of(case.get("tools")).keys() - offered.keys(),
        "one_call": request.get("parallel_tool_calls") is False,
        "json_mode": "response_format" in request,
    }


def canonical(value):
    """Equal only for equal JSON: true is not 1."""
    return json.dumps(value, sort_keys=True)


def cut_at(text, cuts):
    cuts = sorted(cuts)
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
