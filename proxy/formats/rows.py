"""From a row's flat TOML fields to a `Dialect`, and back.

In the file, all of a row's fields stand side by side. Here each is checked against its type and
handed to its owner: the `Dialect` itself, or the bodies that the row names. So with

    body = "tagged"
    call_open = "<call>"
    key_open = "<key>"

`call_open` goes to the dialect, and `key_open` to its `Tagged` format.
"""

import dataclasses
import difflib
import importlib
import pkgutil
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import resources
from typing import Any, Literal, get_args, get_origin, get_type_hints

from proxy.formats import bodies
from proxy.formats.body import Body
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import Router

_NOT_IN_THE_FILE = ("name", "formats", "router", "fallbacks")
_AROUND_CALLS = (
    *("think_open", "think_close", "content_open", "content_close"),
    *("message_start", "stops", "drop"),
)
_BETWEEN_BARS = re.compile("｜([^｜]+)｜")
_OTHER_BARS = [
    *(rf"{left}\1{right}" for left in ("｜", "｜｜", "|") for right in ("｜", "｜｜", "|")),
    *(rf"{bar}\1{bar}" for bar in ("||", "│", "丨", " | ")),
]
_NEEDS = {
    "think_open": ("think_close",),
    "section_open": ("section_close", "call_open"),
    "section_close": ("section_open",),
    "announce_open": ("announces_calls",),
    "announce_close": ("announces_calls",),
}


class BadRow(ValueError):
    def __init__(self, row: str, field: str, problem: str) -> None:
        super().__init__(f"dialect {row!r}, field {field!r}: {problem}")


def _find_bodies() -> Iterator[type[Body]]:
    for file in pkgutil.iter_modules(bodies.__path__, f"{bodies.__name__}."):
        for item in vars(importlib.import_module(file.name)).values():
            if isinstance(item, type) and issubclass(item, Body) and item.__module__ == file.name:
                yield item


def _field_names(owner: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(owner) if f.name not in _NOT_IN_THE_FILE]


def _field_types(owner: Any) -> dict[str, Any]:
    types = get_type_hints(owner)
    return {name: types[name] for name in _field_names(owner)}


BODIES = {body.name: body for body in _find_bodies()}
# Every field that a row may give, with its type.
FIELDS = {
    name: kind
    for owner in (Dialect, *BODIES.values())
    for name, kind in _field_types(owner).items()
}


@cache
def built_in() -> dict[str, Any]:
    """table.toml, as it was read."""
    text = resources.files(__package__).joinpath("table.toml").read_text(encoding="utf-8")
    return tomllib.loads(text)


def read_fields(row: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values as TOML gave them, checked against their types, with lists as tuples."""
    return {field: _read(row, field, value) for field, value in given.items()}


def build(name: str, values: Mapping[str, Any]) -> Dialect:
    """The row with these values, which have been through `read_fields`."""
    row = _assemble(name, values)
    forms = dict.fromkeys([*row.also_reads, *built_in()["common_forms"]])
    fallbacks = [_fallback(row, form) for form in forms]
    if (respelt := _with_other_bars(values)) != values:
        fallbacks.append(_assemble(name, respelt))
    return dataclasses.replace(row, fallbacks=tuple(fallbacks))


def _assemble(name: str, values: Mapping[str, Any]) -> Dialect:
    def share_of(owner: type) -> dict[str, Any]:
        return {field: values[field] for field in _field_names(owner) if field in values}

    named = [BODIES[body] for body in values.get("body", ())]
    implied = [body for body in BODIES.values() if values.get(body.implied_by)]
    parts: list[Any] = [body(**share_of(body)) for body in dict.fromkeys(named + implied)]
    router = next((part for part in parts if isinstance(part, Router)), None)
    formats = tuple(part for part in parts if part is not router)
    row = Dialect(name, formats=formats, router=router, **share_of(Dialect))
    _check(row)
    return row


def _fallback(row: Dialect, form: str) -> Dialect:
    """A row whose calls are written in another form, while the rest of its reply is as before."""
    forms = built_in()["forms"]
    if form.lower() not in forms:
        raise BadRow(row.name, "also_reads", f"{form!r} is not one of {', '.join(forms)}")
    around_calls = {field: getattr(row, field) for field in _AROUND_CALLS}
    return _assemble(row.name, around_calls | read_fields(form, forms[form.lower()]))


def _with_other_bars(values: Mapping[str, Any]) -> dict[str, Any]:
    """A model that spells out a token often doubles the bars in it, or takes other ones."""
    respelt = dict(values)
    for field, given in values.items():
        if isinstance(given, tuple) and field not in _AROUND_CALLS:
            slips = (_BETWEEN_BARS.sub(bars, marker) for marker in given for bars in _OTHER_BARS)
            respelt[field] = tuple(dict.fromkeys([*given, *slips]))
    return respelt


def fields_of(row: Dialect) -> dict[str, Any]:
    """The fields that make this row, as TOML would give them. Defaults are left out."""
    fields = {}
    for part in row.parts:
        for field in dataclasses.fields(part):
            value = getattr(part, field.name)
            if field.name in FIELDS and value != field.default:
                fields[field.name] = list(value) if isinstance(value, tuple) else value
    return fields


def idle_fields(row: Dialect, given: Iterable[str]) -> list[str]:
    """Those of the given fields that do nothing for this row's formats."""
    formats = row.formats if _has_opener(row) else ()
    owners = [owner for owner in (row, row.router, *formats) if owner]
    used = {field for owner in owners for field in _field_names(owner)}
    used |= {body.implied_by for body in BODIES.values()}  # emptying one takes its body away
    if not any(format.takes_lists for format in formats):
        used.remove("call_list")
    if not row.section_open:
        used.remove("section_stems")
    has_bare_names = row.router or any(not format.first_character for format in formats)
    if not has_bare_names and row.ids != "numbered":
        used.remove("name_prefix")
    return [field for field in given if field in FIELDS and field not in used]


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _read(row: str, field: str, value: Any) -> Any:
    if field not in FIELDS:
        hint = suggestion(field, FIELDS)
        if isinstance(value, dict):
            hint = "; a row's name needs quotes if it has a dot"
        raise BadRow(row, field, f"there is no such field{hint}")
    kind = FIELDS[field]
    if get_origin(kind) is not tuple:
        return _read_one(row, field, value, kind)
    values = value if isinstance(value, list) else [value]
    return tuple(_read_one(row, field, item, get_args(kind)[0]) for item in values)


def _read_one(row: str, field: str, value: Any, kind: Any) -> Any:
    if field == "body" or get_origin(kind) is Literal:
        choices = BODIES if field == "body" else get_args(kind)
        if str(value).lower() not in choices:
            raise BadRow(row, field, f"{value!r} is not one of {', '.join(choices)}")
        return value.lower()
    if not isinstance(value, kind):
        raise BadRow(row, field, f"{value!r} is not {'true or false' if kind is bool else 'text'}")
    if isinstance(value, str) and (not value or value[0].isspace()):
        raise BadRow(row, field, "must not be empty or begin with blank space")
    return value


def _has_opener(row: Dialect) -> bool:
    """Whether a call can begin in the reply's text, rather than only in a header."""
    return bool(row.call_open or row.loose_open or row.bare != "never")


def _check(row: Dialect) -> None:
    if not row.body:
        raise BadRow(row.name, "body", "is required, unless the row extends another")
    if not (_has_opener(row) or row.router):
        raise BadRow(row.name, "call_open", "is required, unless calls are bare")
    if _has_opener(row) and not row.formats:
        raise BadRow(row.name, "body", "must also name the format of calls that have no header")
    values = {field: getattr(part, field) for part in row.parts for field in _field_names(part)}
    needs = [(field, needed) for field in _NEEDS if values[field] for needed in _NEEDS[field]]
    for body in row.parts[1:]:
        needs += [(f"a {body.name} body", needed) for needed in body.needs]
        needs += body.further_needs()
    for cause, needed in needs:
        if not values[needed]:
            raise BadRow(row.name, needed, f"is required with {cause}")
    if set(row.think_open) & set(row.think_close):
        raise BadRow(row.name, "think_close", "must differ from think_open")
