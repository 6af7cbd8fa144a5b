"""Tells a dialect from a template's own rendering of one small call."""

from collections.abc import Iterable
from typing import NamedTuple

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
