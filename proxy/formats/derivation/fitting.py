"""Makes dialects that suit a template: a built-in dialect adjusted to it, or a new one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from proxy.formats.derivation import calls, headers, markers, readback, shapes
from proxy.formats.derivation.readback import Fit
from proxy.formats.derivation.turns import Turns
from proxy.formats.fields import BadDialect, build, fields_of, read_fields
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
    dialect: Dialect
    fit: Fit
    is_derived: bool


def built_in(dialects: Iterable[Dialect], turns: Turns, found: Json) -> Iterator[Candidate]:
    """The dialects that read the template's calls exactly, once completed from `found`."""
    text = turns["one_call"]
    for dialect in dialects:
        is_shown = any(opener in text for opener in dialect.call_open + dialect.loose_open)
        if dialect.detect and (is_shown or dialect.bare != "never" or dialect.routes_by_header):
            whole = completed(dialect, turns, found)
            if fit := readback.fit(whole, turns):
                yield Candidate(whole, fit, whole != dialect)


def derived(turns: Turns, found: Json) -> Iterator[Candidate]:
    """The new dialects that read the template's calls exactly."""
    guesses = [*headers.find(turns), *(found | fields for fields in calls.find(turns, found))]
    for fields in filter(markers.are_short, guesses):
        dialect = _dialect(DERIVED, _without_blanks(fields))
        if dialect and (fit := readback.fit(dialect, turns)):
            yield Candidate(dialect, fit, True)


def completed(dialect: Dialect, turns: Turns, found: Json) -> Dialect:
    """The dialect, with the template's markers for reasoning and content where it lacks them."""
    if dialect.routes_by_header:
        return dialect
    more: Json = {}
    if not set(found.get("think_close", ())) <= set(dialect.think_close):
        # The dialect's guesses at where a reply begins were about other markers.
        more |= {"think_models": [], "content_models": [], "think_switches": []}
        more |= {key: found[key] for key in found if key.startswith(_ABOUT_REASONING)}
    elif found.get("starts_in") == "think" and dialect.region_after(turns["prompt"]) != "think":
        more["think_open"] = [*found["think_open"], *dialect.think_open]
    if "content_open" in found and not readback.reads_answers(_changed(dialect, more), turns):
        more |= {key: found[key] for key in ("content_open", "content_close")}
    return _changed(dialect, more)


def with_stops(dialect: Dialect, turns: Turns, found: Json) -> Dialect:
    """The dialect, with the tokens that end the template's turns."""
    if dialect.routes_by_header:  # there, the marker after an answer only ends one message
        stops = [turns.eos_token]
    else:
        stops = [*found["stops"], readback.stop_after_calls(dialect, turns)]
    known = ("", *dialect.stops, *dialect.content_close, *dialect.dropped)
    more = [stop for stop in dict.fromkeys(stops) if stop not in known]
    return _changed(dialect, {"stops": [*dialect.stops, *more]})


def in_template_order(dialect: Dialect, turns: Turns) -> Dialect:
    """The dialect, with the variants that the template writes first, as a grammar forces those."""
    call = turns.reply("one_call").text
    written = "".join(turns[probe] for probe in ("reasoned_call", "one_call", "answer", "prompt"))

    def is_unseen(spelling: str) -> tuple[bool, bool]:
        return spelling.strip() not in written, spelling.strip() not in written + turns.source

    fields = fields_of(dialect)
    more: Json = {key: sorted(fields[key], key=is_unseen) for key in _FORCED if key in fields}
    shape = next(
        (item for item in shapes.find(call, "") if item.fields["body"][0] in dialect.body), None
    )
    if shape and not dialect.routes_by_header:
        more["body"] = sorted(dialect.body, key=lambda body: body not in shape.fields["body"])
        more["call_list"] = call[: shape.start].rstrip().endswith("[")
        for key in ("name_keys", "args_keys"):
            own = shape.fields.get(key, [])[:1]
            if own and (keys := fields.get(key, shape.fields[key])):
                more[key] = list(dict.fromkeys([*own, *keys]))
    return _changed(dialect, more)


def without_calls(found: Json) -> Dialect:
    """The dialect that only splits off reasoning and drops the stop token."""
    return Dialect(DERIVED, **read_fields(DERIVED, _without_blanks(found)))


def _changed(dialect: Dialect, fields: Json) -> Dialect:
    return (_dialect(dialect.name, fields_of(dialect) | fields) or dialect) if fields else dialect


def _dialect(name: str, fields: Json) -> Dialect | None:
    try:
        return build(name, read_fields(name, fields))
    except BadDialect:
        return None


def _without_blanks(fields: Json) -> Json:
    """Finders leave a marker empty, or repeat it, where the template has none or only one."""
    tidy = {
        key: list(dict.fromkeys(filter(None, value))) if isinstance(value, list) else value
        for key, value in fields.items()
    }
    return {key: value for key, value in tidy.items() if value}
