"""Writes a reply as one line for tests/cases.

A case is a whole text that is parsed to its end, with arguments not streamed. The reply may have
been none of that: it was cancelled, it broke off, or its last call went out in part. So the case's
expected result is not what the client got. It comes from parsing the case itself, as the test
runner will.
"""

import json
import tomllib
from functools import cache
from typing import NamedTuple

from proxy.formats.detection import as_toml
from proxy.formats.table import Table
from proxy.jsonio import Json, dumps, load_object
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Ending
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from proxy.wire import chat_request as chat


class Case(NamedTuple):
    number: int
    dialect: Dialect
    starts_in: Region
    request: bytes  # from `request_of`
    raw: str
    finish: Ending

    def line(self) -> str | None:
        """None if a value is one that the runner could not decode."""
        request = load_object(self.request) or {}
        built_in = _built_in_dialects().get(self.dialect.name)
        raw = self._without_learnt_stop(built_in)
        try:
            expected = self._parse(self.dialect, request, raw)
            needs_dialect = not built_in or self._parse(built_in, request, raw) != expected
        except (ValueError, RecursionError):
            return None
        case = {
            "id": f"{self.dialect.name}/reply-{self.number}",
            "dialect": self.dialect.name,
            "starts_in": self.starts_in,
            "tools": request.pop("tools", []),
            "request": request,
            "raw": raw,
            "finish": self.finish,
            "expected": expected,
        }
        if needs_dialect:  # it was derived from a template, or is the user's own
            case["row"] = tomllib.loads(as_toml(self.dialect))["dialects"][self.dialect.name]
        # An invisible character would not survive an editor, or be noticed in a bug report.
        text = json.dumps(case, ensure_ascii=False)
        return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)

    def _without_learnt_stop(self, built_in: Dialect | None) -> str:
        """The engine tells us the model's end token, which the runner's dialect may not list."""
        learnt = [stop for stop in self.dialect.stops if built_in and stop not in built_in.stops]
        return next((self.raw[: -len(s)] for s in learnt if self.raw.endswith(s)), self.raw)

    def _parse(self, dialect: Dialect, request: Json, raw: str) -> Json:
        offered = chat.offered_tools(request)
        options = Options(
            self.starts_in,
            offered,
            excluded_tools=chat.listed_tools(request).keys() - offered.keys(),
            one_call="parallel_tool_calls" in request,
            json_mode="response_format" in request,
        )
        parser = Parser(dialect, options)
        result = assemble(parser.feed(raw) + parser.finish(self.finish))
        calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in result.calls]
        return {"reasoning": result.reasoning, "content": result.content, "tool_calls": calls}


def request_of(options: Options, with_schemas: bool) -> bytes:
    """The fields of a chat request that give these options."""

    def tool(name: str, schema: object = None) -> Json:
        parameters = {"parameters": schema} if schema is not None and with_schemas else {}
        return {"type": "function", "function": {"name": name} | parameters}

    request: Json = {"tools": [tool(name, schema) for name, schema in options.tools.items()]}
    if options.excluded_tools:
        request["tools"] += map(tool, sorted(options.excluded_tools))
        allowed = {"mode": "auto", "tools": list(map(tool, options.tools))}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        request["tool_choice"] = choice if options.tools else "none"
    if options.json_mode:
        request["response_format"] = {"type": "json_object"}
    if options.one_call:
        request["parallel_tool_calls"] = False
    return dumps(request)


@cache
def _built_in_dialects() -> dict[str, Dialect]:
    return Table().dialects
