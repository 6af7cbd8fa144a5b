"""The config file's [aliases] and [upstream_headers] sections. Errors name the key."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from proxy.settings import EFFORTS, Alias

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CHECKS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "max_tokens": ("a whole number above 0", lambda value: type(value) is int and value > 0),
    "temperature": ("a number from 0 up", lambda value: type(value) in (int, float) and value >= 0),
    "reasoning_effort": (f"one of {', '.join(EFFORTS)}", lambda value: value in EFFORTS),
    "chat_template_kwargs": ("a table", lambda value: isinstance(value, dict)),
}


def read_aliases(section: dict[str, Any]) -> dict[str, Alias]:
    aliases = {}
    for name, given in section.items():
        where = f"aliases.{name}"
        fields = _table(where, {"model": given} if isinstance(given, str) else given)
        _only(where, fields, ("model", "defaults", "caps"))
        if not fields.get("model") or not isinstance(fields["model"], str):
            raise ValueError(f"{where}.model: must name the engine's model")
        defaults, caps = (
            _table(f"{where}.{key}", fields.get(key, {})) for key in ("defaults", "caps")
        )
        _only(f"{where}.caps", caps, tuple(_CHECKS))
        for part, values in (("defaults", defaults), ("caps", caps)):
            for key, (wanted, holds) in _CHECKS.items():
                if key in values and not holds(values[key]):
                    raise ValueError(f"{where}.{part}.{key}: must be {wanted}")
            try:
                json.dumps(values, allow_nan=False)
            except (TypeError, ValueError):
                raise ValueError(
                    f"{where}.{part}: holds a date or number that JSON lacks"
                ) from None
        aliases[name] = Alias(fields["model"], defaults, caps)
    return aliases


def read_headers(section: dict[str, Any], read_file: Callable[[str], str]) -> dict[str, str]:
    headers = {}
    for name, given in section.items():
        where = f"upstream_headers.{name}"
        value = given if isinstance(given, str) else _secret(where, _table(where, given), read_file)
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{where}: is not a header's name")
        if not value.isprintable():
            raise ValueError(f"{where}: the value must be one line of text")
        headers[name] = value
    return headers


def _secret(where: str, source: dict[str, Any], read_file: Callable[[str], str]) -> str:
    _only(where, source, ("file", "env", "prefix"))
    if ("file" in source) == ("env" in source):
        raise ValueError(f"{where}: needs either file or env")
    name = os.path.expandvars(str(source.get("file", source.get("env"))))
    try:
        value = read_file(name) if "file" in source else os.environ.get(name, "")
    except ValueError as error:
        raise ValueError(f"{where}: {name}: {error}") from None
    if not value.strip():
        raise ValueError(f"{where}: {name} is empty or not set")
    return f"{source.get('prefix', '')}{value.strip()}"


def _table(where: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where}: must be a table")
    return value


def _only(where: str, table: dict[str, Any], keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            raise ValueError(f"{where}: there is no key {key!r}; it takes {', '.join(keys)}")
