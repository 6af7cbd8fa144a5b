"""How a value breaks its schema: the path to it, the keyword, and what that keyword asks.

    the arguments do not fit the tool's schema: per_page must be at most 100 (maximum)

The sentence goes into logs, so it never holds the value itself.
"""

import json
from itertools import chain, islice
from typing import Any, NamedTuple

from proxy.schema.kinds import KINDS

_LONGEST_SHOWN = 200
_MOST_MEMBERS_SHOWN = 20
_EXPECTED = {
    "type": "must be of type {}",
    "enum": "must be one of {}",
    "not": "has a value that is ruled out",
    "required": "must be given",
    "format": "must have the format {}",
    "pattern": "must match {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be more than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minItems": "must have {} or more items",
    "maxItems": "must have {} or fewer items",
    "uniqueItems": "must not repeat an item",
    "contains": "must have an item that fits {}",
    "minProperties": "must have {} or more keys",
    "maxProperties": "must have {} or fewer keys",
}


class Misfit(NamedTuple):
    keyword: str  # or "", where the schema allows no value at all
    limit: Any = None
    path: tuple[str | int, ...] = ()
    is_of_key: bool = False  # the path's last key breaks `propertyNames`

    def under(self, step: str | int) -> "Misfit":
        return self._replace(path=(step, *self.path))

    @staticmethod
    def nearest(misfits: list["Misfit"]) -> "Misfit":
        """Of the misfits with each alternative, the one that says most about what was meant."""
        if not misfits:
            return Misfit("")
        best = max(misfits, key=lambda misfit: misfit._nearness)
        alike = [m.limit for m in misfits if (m.keyword, m.path) == (best.keyword, best.path)]
        if len(alike) > 1 and best.keyword in ("type", "enum"):
            shown = (islice(limits, _MOST_MEMBERS_SHOWN + 1) for limits in alike)
            return best._replace(limit=list(chain.from_iterable(shown)))
        return best

    @property
    def sentence(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{_key(step)}" for step in self.path)
        place = _short("".join(steps).removeprefix(".")) or "the object"
        subject = f"the key {place}" if self.is_of_key else place
        expected = "is not allowed"
        if self.keyword:
            expected = f"{_EXPECTED[self.keyword].format(self._shown_limit)} ({self.keyword})"
        return f"the arguments do not fit the tool's schema: {subject} {expected}"

    @property
    def _nearness(self) -> tuple[int, int]:
        """A wrong type or constant suggests that another alternative was meant."""
        if self.keyword == "type" and not self.path:
            return 0, 0
        return {"not": 1, "enum": 2}.get(self.keyword, 3), len(self.path)

    @property
    def _shown_limit(self) -> str:
        if self.keyword == "type":
            kinds = set(self.limit) - ({"integer"} if "number" in self.limit else set())
            return " or ".join(kind for kind in KINDS if kind in kinds)
        if self.keyword == "enum":
            members = [_json(member) for member in islice(self.limit, _MOST_MEMBERS_SHOWN + 1)]
            if len(members) > _MOST_MEMBERS_SHOWN:
                members[-1] = "..."
            return _short(", ".join(dict.fromkeys(members)))
        return _short(_json(self.limit))


def _key(key: str) -> str:
    return key if key.isidentifier() else _json(key)


def _json(value: Any) -> str:
    # Half of a surrogate pair could not be encoded for a log or a page.
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
