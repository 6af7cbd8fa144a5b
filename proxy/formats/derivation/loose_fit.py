"""Finds the rows that can make out a rendered call at all, even with repairs or markup left over.

This is for templates that no row reads exactly, such as one that encodes the arguments twice.
"""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.formats.derivation import probes
from proxy.jsonio import load_object
from proxy.parsing.dialect import Dialect
from proxy.parsing.events import CallEnd
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble


class _Fit(NamedTuple):
    unrepaired: bool
    exact: bool
    markup_read: int


def rows_that_fit(rows: Iterable[Dialect], prompt: str, template: str) -> list[Dialect]:
    """The rows that read the rendered call best; first those whose stop token the template has."""
    turn = prompt.rpartition(probes.ASKED)[2]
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
    parser = Parser(row, Options(tools=probes.PARAMETERS))
    events = parser.feed(text) + parser.finish("stop")
    result = assemble(events)
    if len(result.calls) != 1 or result.calls[0].name != probes.PLAIN.name:
        return None
    arguments = load_object(result.calls[0].arguments) or {}
    (span,) = (event for event in events if isinstance(event, CallEnd))
    # Otherwise any JSON inside a wrapper that no row knows would pass for a bare call.
    if bare and not text[span.end :].lstrip().startswith(row.stops):
        return None
    if str(arguments.get(probes.SECOND_KEY)).strip() != probes.WORD:
        return None
    repaired = any(note.kind == "repair" for note in result.notes)
    return _Fit(not repaired, arguments == probes.PLAIN.arguments, span.end - span.start)
