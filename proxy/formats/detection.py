"""Tells from a chat template how its model writes, and gives the dialect that reads that.

An engine renders `PROBES` once for each model, and `detect` takes the first of these:

1. a dialect that reads the rendered calls back exactly, built in or else derived, unless those
calls
   lack an opener that the template's instruction asks for;
2. a built-in dialect that can make them out at all;
3. a dialect that reads the call which the template's instruction describes;
4. the dialect that the model's name matches;
5. a dialect that only splits off reasoning and drops the stop token.

A built-in dialect is completed with the markers that the template shows and the dialect lacks.
"""

import dataclasses
import json
from collections.abc import Mapping

from proxy.formats.derivation import fitting, instructions, probes, regions
from proxy.formats.derivation.fitting import Candidate
from proxy.formats.derivation.loose_fit import dialects_that_fit as dialects_that_fit
from proxy.formats.derivation.turns import Turns
from proxy.formats.table import Table, fields_of
from proxy.formats.writing import calls_as_text as calls_as_text
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect

PROBES, QUESTION, TOOLS = probes.PROBES, probes.QUESTION, probes.TOOLS
CONVERSATION = probes.calling(probes.PLAIN)

_TEMPLATE = "the model's chat template"
_INSTRUCTION = f"the instruction in {_TEMPLATE}"


@dataclasses.dataclass(frozen=True)
class Detection:
    dialect: Dialect | None
    why: str  # in plain words, for the user
    is_derived: bool = False  # wholly, or a built-in dialect that was completed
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
    detection = _Search(list(table.dialects.values()), turns, named).run()
    return dataclasses.replace(
        detection,
        history_as_text=turns.hides_calls and _can_be_written(detection),
        reasons=_reasons(detection.dialect, turns),
        shows_results=turns.shows_results,
    )


class _Search:
    def __init__(self, dialects: list[Dialect], turns: Turns, named: Dialect | None) -> None:
        self._dialects = dialects
        self._turns = turns
        self._named = named
        self._found = regions.find(turns, dialects)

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
        dialects = [
            dialect
            for dialect in self._dialects
            if dialect.detect and dialect.body[0] == "json-object" and dialect.bare == "never"
            for opener in dialect.call_open + dialect.loose_open
            if opener + ("[{" if dialect.call_list else "{") in told
        ]
        return self._one_of(dialects, f"detected from {_INSTRUCTION}")

    def _exact(self, turns: Turns, evidence: str) -> Detection | None:
        known = fitting.built_in(self._dialects, turns, self._found)
        best = max(known, key=self._rank, default=None)
        if not (best and best.fit.needs_no_repair):
            new = max(fitting.derived(turns, self._found), key=self._rank, default=None)
            if new and (not best or new.fit.needs_no_repair):
                return Detection(new.dialect, f"derived from {evidence}", is_derived=True)
        if not best:
            return None
        dialect = next(dialect for dialect in self._dialects if dialect.name == best.dialect.name)
        return self._adjusted(dialect, turns, f"detected from {evidence}")

    def _rank(self, candidate: Candidate) -> tuple[object, ...]:
        dialect, turns = candidate.dialect, self._turns
        is_named = bool(self._named and self._named.name == dialect.name)
        shown = turns.whole("one_call") + turns.source + turns.eos_token
        has_stop = any(stop in shown for stop in dialect.stops)
        return candidate.fit, is_named, not candidate.is_derived, has_stop

    def _loose(self) -> Detection | None:
        turns = self._turns
        dialects = dialects_that_fit(
            self._dialects, turns.whole("one_call"), turns.source + turns.eos_token
        )
        return self._one_of(dialects, f"detected from {_TEMPLATE}")

    def _instructed(self) -> Detection | None:
        turns = self._turns
        examples = instructions.example_calls(turns) if turns.hides_calls else []
        found = (self._exact(turns.with_turn("one_call", text), _INSTRUCTION) for text in examples)
        return next(filter(None, found), None)

    def _by_name(self) -> Detection | None:
        return self._one_of([self._named] if self._named else [], "the model's name matches it")

    def _last_resort(self) -> Detection:
        if not any(self._found.values()):
            return Detection(
                None, "neither the template nor the name matches a dialect", False, False
            )
        why = f"{_TEMPLATE} shows no call format that chatsieve can read"
        return Detection(fitting.without_calls(self._found), why, True, reads_calls=False)

    def _one_of(self, dialects: list[Dialect], why: str) -> Detection | None:
        if not dialects:
            return None
        dialect = self._named if self._named and self._named in dialects else dialects[0]
        return self._adjusted(dialect, self._turns, why)

    def _adjusted(self, dialect: Dialect, turns: Turns, why: str) -> Detection:
        whole = fitting.with_stops(
            fitting.completed(dialect, turns, self._found), turns, self._found
        )
        # The engine's own stop token is no news about the template.
        added = set(whole.markers) - {*dialect.markers, turns.eos_token}
        why += ", and completed from the template" if added else ""
        return Detection(fitting.in_template_order(whole, turns), why, is_derived=bool(added))


def _can_be_written(detection: Detection) -> bool:
    return bool(
        detection.dialect and detection.reads_calls and not detection.dialect.routes_by_header
    )


def _reasons(dialect: Dialect | None, turns: Turns) -> bool | None:
    rendered = "".join(turns.whole(probe) for probe in PROBES)
    markers = dialect.think_open + dialect.think_close if dialect else ()
    if probes.THOUGHT in rendered or any(item in rendered + turns.source for item in markers):
        return True
    return False if turns.source and rendered else None


def as_toml(dialect: Dialect) -> str:
    """The dialect as a section of a config file."""
    fields: Json = fields_of(dialect)
    if built_in := Table().dialects.get(dialect.name):
        # A section with a built-in dialect's name inherits whatever it does not set.
        values = {key: value for part in dialect.parts for key, value in vars(part).items()}
        fields |= {key: values.get(key, []) for key in fields_of(built_in) if key not in fields}
    lines = [f"{key} = {_toml(value)}" for key, value in fields.items()]
    return "\n".join([f"[dialects.{_toml(dialect.name)}]", *lines, ""])


def _toml(value: object) -> str:
    """JSON's text, booleans and lists are TOML's too, but for one control character."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
