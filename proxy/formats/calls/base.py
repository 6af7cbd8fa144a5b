"""The base of every format, which is one way to write the inside of a call.

To add one, put a module in this package with a frozen dataclass that derives from `BaseFormat`. Its
fields become fields of the table's dialects, and a dialect chooses it with `body = NAME`. It needs
the methods `read`, `write` and `grammar`, which proxy/parsing/format.py describes.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.tools import Tools
from proxy.schema.gbnf import Grammar


@dataclass(frozen=True)
class BaseFormat:
    name: ClassVar[str]  # as a dialect's `body` spells it
    # A dialect that gives this field has the format too, whatever its `body` says.
    implied_by: ClassVar[str] = ""
    # Fields that must not be empty, be they the format's own or the dialect's.
    needs: ClassVar[tuple[str, ...]] = ()

    first_character: ClassVar[str] = ""
    takes_lists: ClassVar[bool] = False
    ends_with_bracket: ClassVar[bool] = True

    @property
    def closers(self) -> tuple[str, ...]:
        return ()

    def further_needs(self) -> Iterator[tuple[str, str]]:
        """Pairs of a field that is set, and a field that must not be empty because of it."""
        return iter(())

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        return [dialect.usual_prefix + name]

    def begins_here(self, attempt: Attempt) -> Reading[bool]:
        first = self.first_character
        return bool(first) and (yield from attempt.buffer.peek()) == first


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_raw(value: Any) -> str:
    """Between tags, text stands with no quotes."""
    return value if isinstance(value, str) else as_json(value)


def any_tool(
    grammar: Grammar, tools: Tools, spell: Callable[[str], str], sequel: Callable[[Any], str]
) -> str:
    """A tool's name as `spell` writes it, and then the `sequel` for its parameters.

    A slip in the name that the reader repairs is let through. Otherwise the model could be steered
    to another tool whose name begins alike.
    """
    rules = {name: grammar.define(sequel(parameters)) for name, parameters in tools.items()}
    return grammar.choice(
        (spell(written), rule) for name, rule in rules.items() for written in tools.spellings(name)
    )
