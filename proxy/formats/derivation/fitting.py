"""Makes rows that suit a template: a built-in row adjusted to it, or a new one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from proxy.formats.derivation import calls, headers, markers, readback, shapes
from proxy.formats.derivation.readback import Fit
from proxy.formats.derivation.turns import Turns
from proxy.formats.rows import BadRow, build, fields_of, read_fields
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect

DERIVED = "derived"

# The fields whose first spelling a grammar forces.
_FORCED = (
    *("think_open", "think_close", "content_open", "content_close", "section_open"),
    *("section_close", "call_open", "call_close", "name_prefix", "name_close", "args_open"),
    *("args_close", "key_open", "key_close", "value_open", "value_close"),
)
_ABOUT_REASONING = ("think_", "starts_", "message_start")


class Candidate(NamedTuple):
    row: Dialect
    fit: Fit
    is_derived: bool


def built_in(rows: Iterable[Dialect], turns: Turns, found: Json) -> Iterator[Candidate]:
    """The rows that read the template's calls exactly, once completed from `found`."""
    text = turns["one_call"]
    for row in rows:
        is_shown = any(opener in text for opener in row.call_open + row.loose_open)
        if row.detect and (is_shown or row.bare != "never" or row.routes_by_header):
            whole = completed(row, turns, found)
            if fit := readback.fit(whole, turns):
                yield Candidate(whole, fit, whole != row)


def derived(turns: Turns, found: Json) -> Iterator[Candidate]:
    """The new rows that read the template's calls exactly."""
    guesses = [*headers.find(turns), *(found | fields for fields in calls.find(turns, found))]
    for fields in filter(markers.are_short, guesses):
        row = _row(DERIVED, _without_blanks(fields))
        if row and (fit := readback.fit(row, turns)):
            yield Candidate(row, fit, True)


def completed(row: Dialect, turns: Turns, found: Json) -> Dialect:
    """The row, with the template's markers for reasoning and content where it lacks them."""
    if row.routes_by_header:
        return row
    more: Json = {}
    if not set(found.get("think_close", ())) <= set(row.think_close):
        # The row's guesses at where a reply begins were about other markers.
        more |= {"think_models": [], "content_models": [], "think_switches": []}
        more |= {key: found[key] for key in found if key.startswith(_ABOUT_REASONING)}
    elif found.get("starts_in") == "think" and row.region_after(turns["prompt"]) != "think":
        more["think_open"] = [*found["think_open"], *row.think_open]
    if "content_open" in found and not readback.reads_answers(_changed(row, more), turns):
        more |= {key: found[key] for key in ("content_open", "content_close")}
    return _changed(row, more)


def with_stops(row: Dialect, turns: Turns, found: Json) -> Dialect:
    """The row, with the tokens that end the template's turns."""
    if row.routes_by_header:  # there, the marker after an answer only ends one message
        stops = [turns.eos_token]
    else:
        stops = [*found["stops"], readback.stop_after_calls(row, turns)]
    known = ("", *row.stops, *row.content_close, *row.dropped)
    more = [stop for stop in dict.fromkeys(stops) if stop not in known]
    return _changed(row, {"stops": [*row.stops, *more]})


def in_template_order(row: Dialect, turns: Turns) -> Dialect:
    """The row, with the variants that the template writes first, as a grammar forces those."""
    call = turns.reply("one_call").text
    written = "".join(turns[probe] for probe in ("reasoned_call", "one_call", "answer", "prompt"))

    def is_unseen(spelling: str) -> tuple[bool, bool]:
        return spelling.strip() not in written, spelling.strip() not in written + turns.source

    fields = fields_of(row)
    more: Json = {key: sorted(fields[key], key=is_unseen) for key in _FORCED if key in fields}
    shape = next(
        (item for item in shapes.find(call, "") if item.fields["body"][0] in row.body), None
    )
    if shape and not row.routes_by_header:
        more["body"] = sorted(row.body, key=lambda body: body not in shape.fields["body"])
        more["call_list"] = call[: shape.start].rstrip().endswith("[")
        for key in ("name_keys", "args_keys"):
            own = shape.fields.get(key, [])[:1]
            if own and (keys := fields.get(key, shape.fields[key])):
                more[key] = list(dict.fromkeys([*own, *keys]))
    return _changed(row, more)


def without_calls(found: Json) -> Dialect:
    """The row that only splits off reasoning and drops the stop token."""
    return Dialect(DERIVED, **read_fields(DERIVED, _without_blanks(found)))


def _changed(row: Dialect, fields: Json) -> Dialect:
    return (_row(row.name, fields_of(row) | fields) or row) if fields else row


def _row(name: str, fields: Json) -> Dialect | None:
    try:
        return build(name, read_fields(name, fields))
    except BadRow:
        return None


def _without_blanks(fields: Json) -> Json:
    """Finders leave a marker empty, or repeat it, where the template has none or only one."""
    tidy = {
        key: list(dict.fromkeys(filter(None, value))) if isinstance(value, list) else value
        for key, value in fields.items()
    }
    return {key: value for key, value in tidy.items() if value}
