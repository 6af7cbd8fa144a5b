"""The request's tools as the parser needs them: their schemas, and which one a name means.

Models misspell names in two ways that have one reading. They change the letter case, and they add
or leave out a namespace: `Read_File` and `fs.read_file` both mean `read_file`, unless another of
the request's tools fits as well.
"""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from proxy.schema.reading import Schema, read_schema

_NAME_PUNCTUATION = ".:/@+$#-"
_NEVER_IN_A_NAME = "<>[]{}()\"'`\r\n"
# A single underscore or hyphen joins the words of one name: `delete_file` is not `file`.
_ENDS_A_NAMESPACE = (".", ":", "/", "__")


class Tools:
    """`name in tools` says whether a tool of exactly that name may be called."""

    def __init__(self, offered: Mapping[str, Any], excluded: Collection[str] = ()) -> None:
        self._offered = offered
        self._excluded = dict.fromkeys(excluded)
        self._schemas: dict[str, Schema] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._offered

    def is_excluded(self, name: str) -> bool:
        return name in self._excluded and name not in self._offered

    @cached_property
    def name_chars(self) -> re.Pattern[str]:
        """Matches a run of the characters that a name may hold."""
        unusual = set(re.sub(r"\w", "", "".join(self._listed))) - set(_NEVER_IN_A_NAME)
        return re.compile(rf"[\w{re.escape(''.join(sorted(unusual.union(_NAME_PUNCTUATION))))}]*")

    def schema(self, name: str) -> Schema | None:
        """The tool's parameters, read once for the whole reply."""
        if name not in self._schemas and (parameters := self._offered.get(name)) is not None:
            self._schemas[name] = read_schema(parameters)
        return self._schemas.get(name)

    def declared_keys(self, name: str) -> Collection[str]:
        schema = self.schema(name)
        return schema.keys if schema else ()

    def meant_by(self, name: str) -> str | None:
        """The one tool of the request, offered or excluded, that `name` stands for."""
        if name in self._offered or name in self._excluded:
            return name
        lower = name.lower()
        one_slip = [
            known
            for known, known_lower in self._listed.items()
            if known_lower == lower or _differ_by_namespace(known, name)
        ]
        fitting = one_slip or [
            known
            for known, known_lower in self._listed.items()
            if _differ_by_namespace(known_lower, lower)
        ]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _listed(self) -> dict[str, str]:
        return {name: name.lower() for name in (*self._offered, *self._excluded)}


def _differ_by_namespace(first: str, second: str) -> bool:
    short, long = (first, second) if len(first) < len(second) else (second, first)
    return long.endswith(short) and long.endswith(_ENDS_A_NAMESPACE, 0, len(long) - len(short))
