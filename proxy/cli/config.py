"""Flags, variables and the config file become settings and a table, in that order of precedence."""

import sys
import tomllib
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from proxy.cli import gateway
from proxy.cli.gradio_section import read_gradio
from proxy.cli.options import OPTIONS
from proxy.formats.table import Table, suggestion
from proxy.settings import Settings

_SECTIONS = ("dialects", "models", "aliases", "upstream_headers", "gradio")
_KEYS = dict.fromkeys([*(name for name in OPTIONS if name != "config"), *_SECTIONS])
_PATHS = ("upstream_ca", "upstream_socket")
_NOT_ON_WINDOWS = ("upstream_socket", "reuse_port")


def load(context: click.Context) -> tuple[Settings, Table]:
    # Options count before a subcommand's name as well as after it.
    contexts = [context.parent, context] if context.parent else [context]
    variables, flags = (
        {
            name: value
            for each in contexts
            for name, value in each.params.items()
            if name in OPTIONS and each.get_parameter_source(name) is source
        }
        for source in (ParameterSource.ENVIRONMENT, ParameterSource.COMMANDLINE)
    )
    path = (variables | flags).get("config")
    try:
        file = _read_file(Path(path), context) if path else {}
        table = Table(file.pop("dialects", None), file.pop("models", None))
    except ValueError as error:
        raise click.UsageError(f"{path}: {error}") from None
    values = _spelled_out(file) | _spelled_out(variables) | _spelled_out(flags)
    for name in _NOT_ON_WINDOWS:
        if sys.platform == "win32" and values.get(name):
            raise click.UsageError(f"{OPTIONS[name].opts[0]} does not work on Windows")
    if values.get("upstream_socket") and values.get("upstream_proxy"):
        raise click.UsageError("--upstream-socket and --upstream-proxy cannot be used together")
    if "gradio" in values and values.get("engine", "auto") == "auto":
        raise click.UsageError(f'{path}: [gradio] needs --engine gradio, or engine = "gradio"')
    dialect = values.get("dialect", "auto").lower()
    try:
        values["dialect"] = dialect if dialect == "auto" else table.named(dialect).name
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return Settings(**values), table


def read_text(path: Path) -> str:
    """Raises ValueError, with the cause in words."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text; save it as UTF-8") from None


def _spelled_out(given: dict[str, Any]) -> dict[str, Any]:
    values = {name: value for name, value in given.items() if name != "config"}
    if (
        values.pop("content_first", False)
        and values.setdefault("starts_in", "content") != "content"
    ):
        raise click.UsageError("--content-first contradicts --starts-in")
    return values


def _read_file(path: Path, context: click.Context) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, value in tomllib.loads(read_text(path)).items():
        key = written.lower().replace("-", "_")
        if key not in _KEYS:
            raise ValueError(f"there is no key {written!r}{suggestion(key, _KEYS)}")
        if key in values:
            raise ValueError(f"{written} is given twice")
        if key in _SECTIONS and not isinstance(value, dict):
            raise ValueError(f"{written} must be a table, written [{key}]")
        if key in _PATHS and isinstance(value, str):
            value = str(path.parent / value)
        values[key] = value if key in _SECTIONS else _convert(key, value, context)
    if "aliases" in values:
        values["aliases"] = gateway.read_aliases(values["aliases"])
    if "gradio" in values:
        values["gradio"] = read_gradio(values["gradio"])
    if "upstream_headers" in values:
        values["upstream_headers"] = gateway.read_headers(
            values["upstream_headers"], lambda name: read_text(path.parent / name)
        )
    return values


def _convert(key: str, value: Any, context: click.Context) -> Any:
    option = OPTIONS[key]
    items = value if option.multiple and isinstance(value, list) else [value]
    is_text = option.type is click.STRING
    if any(
        isinstance(item, list | dict) or (is_text and not isinstance(item, str)) for item in items
    ):
        raise ValueError(f"{key}: must be {'text' if is_text else 'a single value'}")
    try:
        converted = tuple(option.type.convert(str(item), None, context) for item in items)
    except click.BadParameter as error:
        raise ValueError(f"{key}: {error.message}") from None
    return converted if option.multiple else converted[0]
