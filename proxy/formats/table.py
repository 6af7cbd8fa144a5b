"""The table of dialects: the built-in ones from table.toml, and the user's on top of them.

A dialect may `extend` another, and then starts from that dialect's fields. A user's dialect with
the name of a built-in one changes that dialect. This file settles who inherits what, and finds the
dialect for a model's name; fields.py checks the fields and makes each `Dialect`.
"""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from proxy.formats import names
from proxy.formats.fields import (
    BadDialect,
    build,
    built_in,
    fields_of,
    idle_fields,
    read_fields,
    suggestion,
)
from proxy.parsing.dialect import Dialect, Region

__all__ = ["BadDialect", "Table", "default_start", "fields_of", "suggestion"]

# Which models a dialect is for says nothing about a dialect that extends it.
_NOT_INHERITED: dict[str, Any] = {"models": (), "think_models": (), "content_models": ()}
# Users may have stored a whole dialect of their own under any other name before it became built in.
# Such a dialect, which has a `body` and extends nothing, must not start to inherit from ours.
_ALWAYS_BUILT_IN = frozenset([
    "laguna", "glm", "hermes", "qwen-xml", "kimi-k2", "kimi-k3", "deepseek-v3.1", "deepseek-v3",
    "deepseek-dsml", "harmony", "llama3", "pythonic", "mistral", "gemma4", "minimax-m2", "seed-oss",
    "generic", "ernie", "trinity", "longcat", "granite", "granite-20b-fc", "jamba", "hunyuan-a13b",
    "phi4-mini", "xlam", "internlm", "cohere", "gigachat3", "gigachat3.5", "inkling", "apertus",
    "plamo3", "ling3", "iquest", "hunyuan-v4", "hunyuan-v3", "mimo", "nanbeige", "dots", "step3",
    "functiongemma",
])  # fmt: skip

log = logging.getLogger("chatsieve")


class Table:
    def __init__(
        self,
        own_dialects: Mapping[str, Any] | None = None,
        model_map: Mapping[str, Any] | None = None,
    ) -> None:
        self.dialects: dict[str, Dialect] = {}
        # Kept flat, as a dialect that changes `body` inherits fields that its parent had no use
        # for.
        self._values: dict[str, dict[str, Any]] = {}
        self._own = {name.lower() for name in own_dialects or ()}
        for source in (built_in()["dialects"], own_dialects or {}):
            waiting = {name.lower(): fields for name, fields in source.items()}
            while waiting:
                self._add(next(iter(waiting)), waiting, ())
        self.for_model = lru_cache(maxsize=256)(self._for_model)
        self._map = {
            pattern.lower(): self._mapped_dialect(pattern, name)
            for pattern, name in (model_map or {}).items()
        }

    def named(self, name: str) -> Dialect:
        if name.lower() not in self.dialects:
            hint = suggestion(name, self.dialects) or "; `chatsieve dialects` lists them"
            raise ValueError(f"there is no dialect {name!r}{hint}")
        return self.dialects[name.lower()]

    def mapped(self, model: str) -> Dialect | None:
        """The dialect that the user's map gives this model; the longest key wins."""
        keys = [key for key in self._map if key in model.lower()]
        return self._map[max(keys, key=len)] if keys else None

    def _for_model(self, model: str) -> Dialect | None:
        fits = [
            (dialect.name not in self._own, fit, dialect.name)
            for dialect in self.dialects.values()
            if (fit := names.fit(dialect.models, model))
        ]
        return self.dialects[min(fits)[2]] if fits else None

    def _mapped_dialect(self, pattern: str, name: Any) -> Dialect:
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
        base = _base(name, given)
        if base in children:
            raise BadDialect(name, "extends", f"{base!r} extends this row in turn")
        if base in waiting:
            self._add(base, waiting, (*children, name))
        self._values[name] = self._with_inherited(name, given)
        self.dialects[name] = dialect = build(name, self._values[name])
        for field in idle_fields(dialect, given):
            body = " or ".join(dialect.body)
            log.warning("dialect %r, field %r: does nothing in this %s dialect", name, field, body)

    def _with_inherited(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        own = read_fields(name, {key: given[key] for key in given if key != "extends"})
        base = _base(name, given)
        if "extends" in given and base not in self._values:
            raise BadDialect(name, "extends", f"there is no dialect {base!r}")
        if "body" in given and "extends" not in given and name not in _ALWAYS_BUILT_IN:
            return own
        return self._values.get(base, {}) | (_NOT_INHERITED if base != name else {}) | own


def _base(name: str, given: Mapping[str, Any]) -> str:
    return str(given.get("extends", name)).lower()


def default_start(dialect: Dialect, model: str, template_arguments: Mapping[str, Any]) -> Region:
    """The table's guess at the start region, for when the prompt cannot be seen."""
    if names.fit(dialect.content_models, model):
        return "content"
    for switch in dialect.think_switches:
        if isinstance(template_arguments.get(switch), bool):
            return "think" if template_arguments[switch] else "content"
    return "think" if names.fit(dialect.think_models, model) else dialect.starts_in
