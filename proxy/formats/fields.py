"""From a dialect's flat TOML fields to a `Dialect`, and back.

In the file, all of a dialect's fields stand side by side. Here each is checked against its type and
handed to its owner: the `Dialect` itself, or the formats that the dialect names. So with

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

from proxy.formats import calls
from proxy.formats.calls.base import BaseFormat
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


class BadDialect(ValueError):
    def __init__(self, dialect: str, field: str, problem: str) -> None:
        super().__init__(f"dialect {dialect!r}, field {field!r}: {problem}")


def _find_formats() -> Iterator[type[BaseFormat]]:
    for file in pkgutil.iter_modules(calls.__path__, f"{calls.__name__}."):
        for item in vars(importlib.import_module(file.name)).values():
            if isinstance(item, type) and issubclass(item, BaseFormat) and "name" in vars(item):
                yield item


def _field_names(owner: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(owner) if f.name not in _NOT_IN_THE_FILE]


def _field_types(owner: Any) -> dict[str, Any]:
    types = get_type_hints(owner)
    return {name: types[name] for name in _field_names(owner)}


FORMATS = {format.name: format for format in _find_formats()}
# Every field that a dialect may give, with its type.
FIELDS = {
    name: kind
    for owner in (Dialect, *FORMATS.values())
    for name, kind in _field_types(owner).items()
}


@cache
def built_in() -> dict[str, Any]:
    """table.toml, as it was read."""
    text = resources.files(__package__).joinpath("table.toml").read_text(encoding="utf-8")
    return tomllib.loads(text)


def read_fields(dialect: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values as TOML gave them, checked against their types, with lists as tuples."""
    return {field: _read(dialect, field, value) for field, value in given.items()}


def build(name: str, values: Mapping[str, Any]) -> Dialect:
    """The dialect with these values, which have been through `read_fields`."""
    dialect = _assemble(name, values)
    names = dict.fromkeys([*dialect.also_reads, *built_in()["common_fallbacks"]])
    fallbacks = [_fallback(dialect, fallback) for fallback in names]
    if (respelt := _with_other_bars(values)) != values:
        fallbacks.append(_assemble(name, respelt))
    return dataclasses.replace(dialect, fallbacks=tuple(fallbacks))


def _assemble(name: str, values: Mapping[str, Any]) -> Dialect:
    def share_of(owner: type) -> dict[str, Any]:
        return {field: values[field] for field in _field_names(owner) if field in values}

    named = [FORMATS[format] for format in values.get("body", ())]
    implied = [format for format in FORMATS.values() if values.get(format.implied_by)]
    parts: list[Any] = [format(**share_of(format)) for format in dict.fromkeys(named + implied)]
    router = next((part for part in parts if isinstance(part, Router)), None)
    formats = tuple(part for part in parts if part is not router)
    dialect = Dialect(name, formats=formats, router=router, **share_of(Dialect))
    _check(dialect)
    return dialect


def _fallback(dialect: Dialect, fallback: str) -> Dialect:
    """The dialect with its calls in another wrapper, and the rest of its reply as before."""
    fallbacks = built_in()["fallbacks"]
    if fallback.lower() not in fallbacks:
        raise BadDialect(
            dialect.name, "also_reads", f"{fallback!r} is not one of {', '.join(fallbacks)}"
        )
    around_calls = {field: getattr(dialect, field) for field in _AROUND_CALLS}
    return _assemble(
        dialect.name, around_calls | read_fields(fallback, fallbacks[fallback.lower()])
    )


def _with_other_bars(values: Mapping[str, Any]) -> dict[str, Any]:
    """A model that spells out a token often doubles the bars in it, or takes other ones."""
    respelt = dict(values)
    for field, given in values.items():
        if isinstance(given, tuple) and field not in _AROUND_CALLS:
            slips = (_BETWEEN_BARS.sub(bars, marker) for marker in given for bars in _OTHER_BARS)
            respelt[field] = tuple(dict.fromkeys([*given, *slips]))
    return respelt


def fields_of(dialect: Dialect) -> dict[str, Any]:
    """The fields that make this dialect, as TOML would give them. Defaults are left out."""
    fields = {}
    for part in dialect.parts:
        for field in dataclasses.fields(part):
            value = getattr(part, field.name)
            if field.name in FIELDS and value != field.default:
                fields[field.name] = list(value) if isinstance(value, tuple) else value
    return fields


def idle_fields(dialect: Dialect, given: Iterable[str]) -> list[str]:
    """Those of the given fields that do nothing for this dialect's formats."""
    formats = dialect.formats if _has_opener(dialect) else ()
    owners = [owner for owner in (dialect, dialect.router, *formats) if owner]
    used = {field for owner in owners for field in _field_names(owner)}
    used |= {format.implied_by for format in FORMATS.values()}  # emptying one takes its format away
    if not any(format.takes_lists for format in formats):
        used.remove("call_list")
    if not dialect.section_open:
        used.remove("section_stems")
    has_bare_names = dialect.router or any(not format.first_character for format in formats)
    if not has_bare_names and dialect.ids != "numbered":
        used.remove("name_prefix")
    return [field for field in given if field in FIELDS and field not in used]


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _read(dialect: str, field: str, value: Any) -> Any:
    if field not in FIELDS:
        hint = suggestion(field, FIELDS)
        if isinstance(value, dict):
            hint = "; a dialect's name needs quotes if it has a dot"
        raise BadDialect(dialect, field, f"there is no such field{hint}")
    kind = FIELDS[field]
    if get_origin(kind) is not tuple:
        return _read_one(dialect, field, value, kind)
    values = value if isinstance(value, list) else [value]
    return tuple(_read_one(dialect, field, item, get_args(kind)[0]) for item in values)


def _read_one(dialect: str, field: str, value: Any, kind: Any) -> Any:
    if field == "body" or get_origin(kind) is Literal:
        choices = FORMATS if field == "body" else get_args(kind)
        if str(value).lower() not in choices:
            raise BadDialect(dialect, field, f"{value!r} is not one of {', '.join(choices)}")
        return value.lower()
    if not isinstance(value, kind):
        raise BadDialect(
            dialect, field, f"{value!r} is not {'true or false' if kind is bool else 'text'}"
        )
    if isinstance(value, str) and (not value or value[0].isspace()):
        raise BadDialect(dialect, field, "must not be empty or begin with blank space")
    return value


def _has_opener(dialect: Dialect) -> bool:
    """Whether a call can begin in the reply's text, rather than only in a header."""
    return bool(dialect.call_open or dialect.loose_open or dialect.bare != "never")


def _check(dialect: Dialect) -> None:
    if not dialect.body:
        raise BadDialect(dialect.name, "body", "is required, unless the dialect extends another")
    if not (_has_opener(dialect) or dialect.router):
        raise BadDialect(dialect.name, "call_open", "is required, unless calls are bare")
    if _has_opener(dialect) and not dialect.formats:
        raise BadDialect(
            dialect.name, "body", "must also name the format of calls that have no header"
        )
    values = {field: getattr(part, field) for part in dialect.parts for field in _field_names(part)}
    needs = [(field, needed) for field in _NEEDS if values[field] for needed in _NEEDS[field]]
    for format in dialect.parts[1:]:
        needs += [(f"a {format.name} body", needed) for needed in format.needs]
        needs += format.further_needs()
    for cause, needed in needs:
        if not values[needed]:
            raise BadDialect(dialect.name, needed, f"is required with {cause}")
    if set(dialect.think_open) & set(dialect.think_close):
        raise BadDialect(dialect.name, "think_close", "must differ from think_open")
