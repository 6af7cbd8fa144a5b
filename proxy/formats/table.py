"""Loading, checking and looking up rows: the built-in ones and the user's."""

import dataclasses
import difflib
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from importlib import resources
from typing import Any, Literal, get_args, get_origin, get_type_hints

from proxy.formats import names
from proxy.parsing.dialect import Dialect, Region

_FIELDS = {name: kind for name, kind in get_type_hints(Dialect).items() if name != "name"}
# Which models a row is for says nothing about a row that extends it.
_NOT_INHERITED: dict[str, Any] = {"models": (), "think_models": (), "content_models": ()}
_NEEDS = {
    "think_open": ("think_close",),
    "section_open": ("section_close", "call_open"),
    "section_close": ("section_open",),
    "type_attribute": ("string_type",),
    "header_close": ("message_open", "channel_open", "recipient_open", "content_close"),
}


class BadRow(ValueError):
    def __init__(self, row: str, field: str, problem: str) -> None:
        super().__init__(f"dialect {row!r}, field {field!r}: {problem}")


class Table:
    def __init__(
        self, own_rows: Mapping[str, Any] | None = None, model_map: Mapping[str, Any] | None = None
    ) -> None:
        text = resources.files(__package__).joinpath("table.toml").read_text(encoding="utf-8")
        self.rows: dict[str, Dialect] = {}
        self._own = {name.lower() for name in own_rows or ()}
        for source in (tomllib.loads(text)["dialects"], own_rows or {}):
            waiting = {name.lower(): fields for name, fields in source.items()}
            while waiting:
                self._add(next(iter(waiting)), waiting, ())
        self.for_model = lru_cache(maxsize=256)(self._for_model)
        self._map = {
            pattern.lower(): self._mapped_row(pattern, name)
            for pattern, name in (model_map or {}).items()
        }

    def named(self, name: str) -> Dialect:
        if name.lower() not in self.rows:
            hint = suggestion(name, self.rows) or "; `chatsieve dialects` lists them"
            raise ValueError(f"there is no dialect {name!r}{hint}")
        return self.rows[name.lower()]

    def mapped(self, model: str) -> Dialect | None:
        """The row that the user's map gives this model; the longest key wins."""
        keys = [key for key in self._map if key in model.lower()]
        return self._map[max(keys, key=len)] if keys else None

    def _for_model(self, model: str) -> Dialect | None:
        fits = [
            (row.name not in self._own, fit, row.name)
            for row in self.rows.values()
            if (fit := names.fit(row.models, model))
        ]
        return self.rows[min(fits)[2]] if fits else None

    def _mapped_row(self, pattern: str, name: Any) -> Dialect:
        if not isinstance(name, str):
            raise ValueError(f"models.{pattern}: must name a dialect (put a dotted key in quotes)")
        try:
            return self.named(name)
        except ValueError as error:
            raise ValueError(f"models.{pattern}: {error}") from None

    def _add(self, name: str, waiting: dict[str, Any], children: tuple[str, ...]) -> None:
        given = waiting.pop(name)
        if not isinstance(given, dict) or name == "auto":
            raise ValueError(f"dialect {name!r}: must be a table, with a name other than 'auto'")
        # A row with the name of a built-in one changes that row.
        base = str(given.get("extends", name)).lower()
        if base in children:
            raise BadRow(name, "extends", f"{base!r} extends this row in turn")
        if base in waiting:
            self._add(base, waiting, (*children, name))
        fields = {key: _read(name, key, value) for key, value in given.items() if key != "extends"}
        if base in self.rows:
            reset = _NOT_INHERITED if base != name else {}
            row = dataclasses.replace(self.rows[base], name=name, **reset | fields)
        elif "extends" in given:
            raise BadRow(name, "extends", f"there is no dialect {base!r}")
        else:
            row = dataclasses.replace(Dialect(name, ()), **fields)
        _check(row)
        self.rows[name] = row


def default_start(row: Dialect, model: str, template_arguments: Mapping[str, Any]) -> Region:
    """The table's guess at the start region, for when the prompt cannot be seen."""
    if names.fit(row.content_models, model):
        return "content"
    for switch in row.think_switches:
        if isinstance(template_arguments.get(switch), bool):
            return "think" if template_arguments[switch] else "content"
    return "think" if names.fit(row.think_models, model) else row.starts_in


def suggestion(word: str, known: Mapping[str, Any]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _read(row: str, field: str, value: Any) -> Any:
    if field not in _FIELDS:
        hint = suggestion(field, _FIELDS)
        if isinstance(value, dict):
            hint = "; a row's name needs quotes if it has a dot"
        raise BadRow(row, field, f"there is no such field{hint}")
    kind = _FIELDS[field]
    if get_origin(kind) is not tuple:
        return _read_one(row, field, value, kind)
    values = value if isinstance(value, list) else [value]
    return tuple(_read_one(row, field, item, get_args(kind)[0]) for item in values)


def _read_one(row: str, field: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        if str(value).lower() not in get_args(kind):
            raise BadRow(row, field, f"{value!r} is not one of {', '.join(get_args(kind))}")
        return value.lower()
    if not isinstance(value, kind):
        raise BadRow(row, field, f"{value!r} is not {'true or false' if kind is bool else 'text'}")
    if isinstance(value, str) and (not value or value[0].isspace()):
        raise BadRow(row, field, "must not be empty or begin with blank space")
    return value


def _check(row: Dialect) -> None:
    if not row.body:
        raise BadRow(row.name, "body", "is required, unless the row extends another")
    if not (row.call_open or row.loose_open or row.header_close or row.bare != "never"):
        raise BadRow(row.name, "call_open", "is required, unless calls are bare")
    needs = [(field, needed) for field in _NEEDS if getattr(row, field) for needed in _NEEDS[field]]
    if "tagged" in row.body:
        tags = ("call_close", "key_open", "key_close", "value_close")
        needs += [("a tagged body", needed) for needed in tags]
    if "json-object" in row.body:
        needs += [("a json-object body", needed) for needed in ("name_keys", "args_keys")]
    for cause, needed in needs:
        if not getattr(row, needed):
            raise BadRow(row.name, needed, f"is required with {cause}")
    if set(row.think_open) & set(row.think_close):
        raise BadRow(row.name, "think_close", "must differ from think_open")
