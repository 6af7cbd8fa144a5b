"""Tells from a chat template how its model writes, and gives the row that reads that.

An engine renders `PROBES` once for each model, and `detect` takes the first of these:

1. a row that reads the rendered calls back exactly, built in or else derived, unless those calls
   lack an opener that the template's instruction asks for;
2. a built-in row that can make them out at all;
3. a row that reads the call which the template's instruction describes;
4. the row that the model's name matches;
5. a row that only splits off reasoning and drops the stop token.

A built-in row is completed with the markers that the template shows and the row lacks.
"""

import dataclasses
import json
from collections.abc import Mapping

from proxy.formats.derivation import fitting, instructions, probes, regions
from proxy.formats.derivation.fitting import Candidate
from proxy.formats.derivation.loose_fit import rows_that_fit as rows_that_fit
from proxy.formats.derivation.turns import Turns
from proxy.formats.derivation.writing import calls_as_text as calls_as_text
from proxy.formats.table import Table, fields_of
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect

PROBES, QUESTION, TOOLS = probes.PROBES, probes.QUESTION, probes.TOOLS
CONVERSATION = probes.calling(probes.PLAIN)

_TEMPLATE = "the model's chat template"
_INSTRUCTION = f"the instruction in {_TEMPLATE}"


@dataclasses.dataclass(frozen=True)
class Detection:
    row: Dialect | None
    why: str  # in plain words, for the user
    is_derived: bool = False  # wholly, or a built-in row that was completed
    reads_calls: bool = True
    history_as_text: bool = False  # earlier calls must go through `calls_as_text`
    reasons: bool | None = None  # whether the template shows that the model reasons
    shows_results: bool = True  # whether it renders a tool's result: `keep_results` there


def detect(
    table: Table,
    renderings: Mapping[str, str | None],
    template: str,
    eos_token: str,
    named: Dialect | None,
) -> Detection:
    """A rendering is None where the template refused it. `template` is its source, if known."""
    turns = Turns(renderings, template, eos_token)
    detection = _Search(list(table.rows.values()), turns, named).run()
    return dataclasses.replace(
        detection,
        history_as_text=turns.hides_calls and _can_be_written(detection),
        reasons=_reasons(detection.row, turns),
        shows_results=turns.shows_results,
    )


class _Search:
    def __init__(self, rows: list[Dialect], turns: Turns, named: Dialect | None) -> None:
        self._rows = rows
        self._turns = turns
        self._named = named
        self._found = regions.find(turns, rows)

    def run(self) -> Detection:
        return (
            self._told_to_mark_calls()
            or self._exact(self._turns, _TEMPLATE)
            or self._exact(self._turns.with_ids_as_names(), _TEMPLATE)
            or self._loose()
            or self._instructed()
            or self._by_name()
            or self._last_resort()
        )

    def _told_to_mark_calls(self) -> Detection | None:
        """Some templates write earlier calls bare, and yet tell the model to use an opener."""
        turns = self._turns
        if not turns.reply("one_call").text.lstrip().startswith(("{", "[{")):
            return None
        told = "".join(turns.whole("prompt").split())
        rows = [
            row
            for row in self._rows
            if row.detect and row.body[0] == "json-object" and row.bare == "never"
            for opener in row.call_open + row.loose_open
            if opener + ("[{" if row.call_list else "{") in told
        ]
        return self._one_of(rows, f"detected from {_INSTRUCTION}")

    def _exact(self, turns: Turns, evidence: str) -> Detection | None:
        known = fitting.built_in(self._rows, turns, self._found)
        best = max(known, key=self._rank, default=None)
        if not (best and best.fit.needs_no_repair):
            new = max(fitting.derived(turns, self._found), key=self._rank, default=None)
            if new and (not best or new.fit.needs_no_repair):
                return Detection(new.row, f"derived from {evidence}", is_derived=True)
        if not best:
            return None
        row = next(row for row in self._rows if row.name == best.row.name)
        return self._adjusted(row, turns, f"detected from {evidence}")

    def _rank(self, candidate: Candidate) -> tuple[object, ...]:
        row, turns = candidate.row, self._turns
        is_named = bool(self._named and self._named.name == row.name)
        shown = turns.whole("one_call") + turns.source + turns.eos_token
        has_stop = any(stop in shown for stop in row.stops)
        return candidate.fit, is_named, not candidate.is_derived, has_stop

    def _loose(self) -> Detection | None:
        turns = self._turns
        rows = rows_that_fit(self._rows, turns.whole("one_call"), turns.source + turns.eos_token)
        return self._one_of(rows, f"detected from {_TEMPLATE}")

    def _instructed(self) -> Detection | None:
        turns = self._turns
        examples = instructions.example_calls(turns) if turns.hides_calls else []
        found = (self._exact(turns.with_turn("one_call", text), _INSTRUCTION) for text in examples)
        return next(filter(None, found), None)

    def _by_name(self) -> Detection | None:
        return self._one_of([self._named] if self._named else [], "the model's name matches it")

    def _last_resort(self) -> Detection:
        if not any(self._found.values()):
            return Detection(None, "neither the template nor the name matches a row", False, False)
        why = f"{_TEMPLATE} shows no call format that chatsieve can read"
        return Detection(fitting.without_calls(self._found), why, True, reads_calls=False)

    def _one_of(self, rows: list[Dialect], why: str) -> Detection | None:
        if not rows:
            return None
        row = self._named if self._named and self._named in rows else rows[0]
        return self._adjusted(row, self._turns, why)

    def _adjusted(self, row: Dialect, turns: Turns, why: str) -> Detection:
        whole = fitting.with_stops(fitting.completed(row, turns, self._found), turns, self._found)
        # The engine's own stop token is no news about the template.
        added = set(whole.markers) - {*row.markers, turns.eos_token}
        why += ", and completed from the template" if added else ""
        return Detection(fitting.in_template_order(whole, turns), why, is_derived=bool(added))


def _can_be_written(detection: Detection) -> bool:
    return bool(detection.row and detection.reads_calls and not detection.row.routes_by_header)


def _reasons(row: Dialect | None, turns: Turns) -> bool | None:
    rendered = "".join(turns.whole(probe) for probe in PROBES)
    markers = row.think_open + row.think_close if row else ()
    if probes.THOUGHT in rendered or any(item in rendered + turns.source for item in markers):
        return True
    return False if turns.source and rendered else None


def as_toml(row: Dialect) -> str:
    """The row as a section of a config file."""
    fields: Json = fields_of(row)
    if built_in := Table().rows.get(row.name):
        # A section with a built-in row's name inherits whatever it does not set.
        values = {key: value for part in row.parts for key, value in vars(part).items()}
        fields |= {key: values.get(key, []) for key in fields_of(built_in) if key not in fields}
    lines = [f"{key} = {_toml(value)}" for key, value in fields.items()]
    return "\n".join([f"[dialects.{_toml(row.name)}]", *lines, ""])


def _toml(value: object) -> str:
    """JSON's text, booleans and lists are TOML's too, but for one control character."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
