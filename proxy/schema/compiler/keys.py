"""Which key may come next in an object of one shape, and whether the object may end.

In an answer, the declared keys come in the schema's order, and a position in that list is all
there is to remember. In a call they come in any order, so the set of keys seen must be remembered,
and n keys have 2**n sets. That is done for a few keys. With more required keys than that, they
are only counted: every order is still allowed and none can be left out, unless another is written
twice.
"""

from typing import NamedTuple

from proxy.schema.shape import Shape

_MOST_IN_ORDER = 120  # llama-server refuses rules that are chained 256 deep
_MOST_OPTIONAL_REMEMBERED = 4  # which only keeps them from being repeated
_MOST_COUNTED = 32  # for minProperties and maxProperties


class Role(NamedTuple):
    """What a key means for progress. Keys with equal roles can share their rules."""

    position: int | None = None
    remembered: str | None = None
    is_counted: bool = False


class Progress(NamedTuple):
    position: int = 0
    seen: frozenset[str] = frozenset()
    counted: int = 0
    total: int = 0


class Keys:
    def __init__(self, shape: Shape, in_order: bool, most_remembered: int, is_call: bool) -> None:
        """At the top of a call, an empty `properties` declares that there are no arguments."""
        self.shape = shape
        self.names = shape.keys | shape.required
        declaring = [part for part in shape.parts if not part.is_condition]
        declared = list({key: None for part in declaring for key in part.properties})
        declares = declared or (is_call and any("properties" in p.keywords for p in declaring))
        least, most = shape.count("Properties")
        self.is_open = not declares or shape.invites_other_keys or least > len(self.names)
        self._least = min(least, _MOST_COUNTED)
        self._most = most if most is not None and most <= _MOST_COUNTED else None

        ordered = declared if in_order and len(declared) <= _MOST_IN_ORDER else []
        self._roles = {key: Role(position=at) for at, key in enumerate(ordered)}
        self._length = len(ordered)
        # From each position, how far one may skip: up to the next required key.
        self._furthest = [self._length] * (self._length + 1)
        for at in reversed(range(self._length)):
            self._furthest[at] = at if ordered[at] in shape.required else self._furthest[at + 1]

        floating = [key for key in self.names if key not in self._roles]
        required = [key for key in floating if key in shape.required]
        self._awaited = frozenset(required if len(required) <= most_remembered else ())
        self._to_count = len(required) - len(self._awaited)
        is_small = len(floating) <= min(most_remembered, _MOST_OPTIONAL_REMEMBERED)
        for key in floating:
            is_remembered = is_small or key in self._awaited
            role = Role(remembered=key) if is_remembered else Role(is_counted=key in shape.required)
            self._roles[key] = role

    def role(self, key: str | None) -> Role | None:
        """None for a key that is not allowed. The key None stands for those with no name here."""
        if key is not None and key in self._roles:
            return self._roles[key]
        return Role() if self.is_open else None

    def after(self, progress: Progress, role: Role) -> Progress | None:
        position, seen, counted, total = progress
        if total == self._most or role.remembered in seen:
            return None
        if role.is_counted and counted == self._to_count:
            return None
        if role.position is not None:
            if not position <= role.position <= self._furthest[position]:
                return None
            position = role.position + 1
        if role.remembered is not None:
            seen |= {role.remembered}
        total = min(total + 1, self._most or self._least)
        return Progress(position, seen, counted + role.is_counted, total)

    def may_end(self, progress: Progress) -> bool:
        return (
            self._furthest[progress.position] == self._length
            and self._awaited <= progress.seen
            and progress.counted == self._to_count
            and progress.total >= self._least
        )
