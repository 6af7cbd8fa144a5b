"""The request's tools as the parser needs them: their schemas, and which one a name means.

Models misspell names in three ways that have one reading. They put blank space around them, change
the letter case, and add or leave out a namespace: `Read_File` and `fs.read_file` both mean
`read_file`, unless another of the request's tools fits as well.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from proxy.schema.reading import Schema, read_schema

_NAME_PUNCTUATION = ".:/@+$#-"
_NEVER_IN_A_NAME = "<>[]{}()\"'`\r\n"
# A single underscore or hyphen joins the words of one name: `delete_file` is not `file`.
_ENDS_A_NAMESPACE = (".", ":", "/", "__")
_NAMESPACE_END = re.compile("|".join(map(re.escape, _ENDS_A_NAMESPACE)))
_USUAL_NAMESPACES = ("functions.", "tools.", "default_api.", "default_api:")


class Tools(Mapping[str, Any]):
    """The parameters of each tool that may be called, by its exact name."""

    def __init__(self, offered: Mapping[str, Any], excluded: Collection[str] = ()) -> None:
        self._offered = offered
        self._excluded = dict.fromkeys(excluded)
        self._schemas: dict[str, Schema] = {}

    def __getitem__(self, name: str) -> Any:
        return self._offered[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._offered)

    def __len__(self) -> int:
        return len(self._offered)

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
        if name != name.strip():
            return self.meant_by(name.strip())
        lower = name.lower()
        alike = self._by_last_part.get(_last_part(name), [])
        one_slip = [
            known for known in alike if known.lower() == lower or _differ_by_namespace(known, name)
        ]
        fitting = one_slip or [each for each in alike if _differ_by_namespace(each.lower(), lower)]
        return fitting[0] if len(fitting) == 1 else None

    def spellings(self, name: str) -> set[str]:
        """A tool's name, and the likely slips that are repaired to it."""
        return {each for each in _likely_spellings(name) if self.meant_by(each) == name}

    @cached_property
    def _listed(self) -> list[str]:
        return list(dict.fromkeys([*self._offered, *self._excluded]))

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self._listed:
            groups.setdefault(_last_part(name), []).append(name)
        return groups


def _last_part(name: str) -> str:
    """Names that differ only in letter case or by a namespace have this in common."""
    return _NAMESPACE_END.split(name)[-1].lower().lstrip("_")


def _likely_spellings(name: str) -> Iterator[str]:
    yield name
    for short in (name, *(name[found.end() :] for found in _NAMESPACE_END.finditer(name))):
        yield from filter(None, (short, short.lower(), short.capitalize(), short.title()))
    yield from (name.upper(), f" {name}", f"{name} ")
    yield from (namespace + name for namespace in _USUAL_NAMESPACES)


def _differ_by_namespace(first: str, second: str) -> bool:
    short, long = (first, second) if len(first) < len(second) else (second, first)
    return long.endswith(short) and long.endswith(_ENDS_A_NAMESPACE, 0, len(long) - len(short))
