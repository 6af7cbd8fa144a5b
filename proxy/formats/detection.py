"""Tells a dialect from a template's own rendering of one small call."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from proxy.formats.table import Table
from proxy.jsonio import Json, dumps, load_object
from proxy.parsing.dialect import Dialect
from proxy.parsing.events import CallEnd
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from proxy.wire.chat_request import function_tool, tool_call

# Both name and id: nine characters suit Mistral, and some Kimi templates print only the id.
_NAME = "probe0001"
_QUESTION = "What does the probe say?"
_PARAMETERS = {
    "type": "object",
    "properties": {
        "word": {"type": "string", "description": "A word."},
        "lines": {"type": "string", "description": "Some lines."},
    },
    "required": ["word"],
}
# The edges of "lines" tell a row that frames values with newlines from one that does not.
_ARGUMENTS = {"word": "sieve", "lines": "\nedge\n"}

TOOLS = [function_tool(_NAME, "Reads the probe.", _PARAMETERS)]
QUESTION: Json = {"role": "user", "content": _QUESTION}
CONVERSATION: list[Json] = [
    QUESTION,
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [tool_call(_NAME, _NAME, dumps(_ARGUMENTS).decode())],
    },
    {"role": "tool", "tool_call_id": _NAME, "name": _NAME, "content": "It says yes."},
]
PROBES: dict[str, Json] = {"one_call": {"messages": CONVERSATION, "tools": TOOLS}}


@dataclasses.dataclass(frozen=True)
class Detection:
    row: Dialect | None
    why: str
    is_derived: bool = False
    reads_calls: bool = True
    history_as_text: bool = False
    reasons: bool | None = None


def detect(
    table: Table,
    renderings: Mapping[str, str | None],
    template: str,
    eos_token: str,
    named: Dialect | None,
) -> Detection:
    rows = rows_that_fit(table.rows.values(), renderings["one_call"] or "", template + eos_token)
    if rows:
        row = named if named and named in rows else rows[0]
        return Detection(row, "detected from the model's chat template")
    if named:
        return Detection(named, "the model's name matches it")
    return Detection(None, "neither the template nor the name matches a row", reads_calls=False)


def as_toml(row: Dialect) -> str:
    blank = dataclasses.asdict(Dialect(row.name, ()))
    fields = {key: value for key, value in dataclasses.asdict(row).items() if value != blank[key]}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items()]
    return "\n".join([f"[dialects.{json.dumps(row.name)}]", *lines, ""])


def calls_as_text(messages: list[Json], row: Dialect) -> list[Json]:
    raise NotImplementedError("no detection asks for the history as text yet")


class _Fit(NamedTuple):
    unrepaired: bool
    exact: bool
    markup_read: int


def rows_that_fit(rows: Iterable[Dialect], prompt: str, template: str) -> list[Dialect]:
    """The rows that read the rendered call best; first those whose stop token the template has."""
    turn = prompt.rpartition(_QUESTION)[2]
    fits = {row: fit for row in rows if row.detect and (fit := _fit(row, turn))}
    best_fit = max(fits.values(), default=None)
    best = [row for row in fits if fits[row] == best_fit]
    return sorted(best, key=lambda row: not any(stop in prompt + template for stop in row.stops))


def _fit(row: Dialect, turn: str) -> _Fit | None:
    fit = _read(row, turn, bare=False)
    if fit or row.bare == "never":
        return fit
    # A bare call counts only at a reply's start, which is somewhere after the turn's header.
    starts = [at for at in (turn.find("{"), turn.find("[")) if at >= 0]
    return _read(row, turn[min(starts, default=0) :], bare=True)


def _read(row: Dialect, text: str, bare: bool) -> _Fit | None:
    parser = Parser(row, Options(tools={_NAME: _PARAMETERS}))
    events = parser.feed(text) + parser.finish("stop")
    result = assemble(events)
    if len(result.calls) != 1 or result.calls[0].name != _NAME:
        return None
    arguments = load_object(result.calls[0].arguments) or {}
    (span,) = (event for event in events if isinstance(event, CallEnd))
    # Otherwise any JSON inside a wrapper that no row knows would pass for a bare call.
    if bare and not text[span.end :].lstrip().startswith(row.stops):
        return None
    if str(arguments.get("word")).strip() != _ARGUMENTS["word"]:
        return None
    repaired = any(note.kind == "repair" for note in result.notes)
    return _Fit(not repaired, arguments == _ARGUMENTS, span.end - span.start)
