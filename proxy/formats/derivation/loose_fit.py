"""Finds the dialects that can make out a rendered call at all, even with repairs or leftovers.

This is for templates that no dialect reads exactly, such as one that encodes the arguments twice.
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


def dialects_that_fit(dialects: Iterable[Dialect], prompt: str, template: str) -> list[Dialect]:
    """Those that read the rendered call best, first any whose stop token the template has."""
    turn = prompt.rpartition(probes.ASKED)[2]
    fits = {dialect: fit for dialect in dialects if dialect.detect and (fit := _fit(dialect, turn))}
    best_fit = max(fits.values(), default=None)
    best = [dialect for dialect in fits if fits[dialect] == best_fit]
    return sorted(
        best, key=lambda dialect: not any(stop in prompt + template for stop in dialect.stops)
    )


def _fit(dialect: Dialect, turn: str) -> _Fit | None:
    fit = _read(dialect, turn, bare=False)
    if fit or dialect.bare == "never":
        return fit
    # A bare call counts only at a reply's start, which is somewhere after the turn's header.
    starts = [at for at in (turn.find("{"), turn.find("[")) if at >= 0]
    return _read(dialect, turn[min(starts, default=0) :], bare=True)


def _read(dialect: Dialect, text: str, bare: bool) -> _Fit | None:
    parser = Parser(dialect, Options(tools=probes.PARAMETERS))
    events = parser.feed(text) + parser.finish("stop")
    result = assemble(events)
    if len(result.calls) != 1 or result.calls[0].name != probes.PLAIN.name:
        return None
    arguments = load_object(result.calls[0].arguments) or {}
    (span,) = (event for event in events if isinstance(event, CallEnd))
    # Otherwise any JSON inside a wrapper that no dialect knows would pass for a bare call.
    if bare and not text[span.end :].lstrip().startswith(dialect.stops):
        return None
    if str(arguments.get(probes.SECOND_KEY)).strip() != probes.WORD:
        return None
    repaired = any(note.kind == "repair" for note in result.notes)
    return _Fit(not repaired, arguments == probes.PLAIN.arguments, span.end - span.start)
