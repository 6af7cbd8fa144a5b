"""Gives a value that has no quotes and no escapes its type, and writes it as JSON.

The text `5` is the number 5 where the schema allows an integer, and otherwise the string "5". With
no schema, text that is valid JSON is taken as JSON. A value that can only be a string is written
as it arrives. Any other is held until its first characters show that it is text, or until it ends.
"""

import io
import re
from collections.abc import Callable
from functools import partial

from proxy.parsing.buffer import Sink
from proxy.parsing.conversion import CONTAINERS, CONVERTED, HeldString, may_convert
from proxy.parsing.literals import LiteralReader
from proxy.parsing.values import PYTHON_WORDS, JsonReader, escape, read_mended, read_whole
from proxy.schema.kinds import KINDS, kind_of
from proxy.schema.reading import Schema

_GLANCE = 32
_MOST_SURPLUS = 2
_MAYBE_NOT_TEXT = re.compile(r'\s*(?:[\[{("]|[-+.\w]*\s*$)')


class RawValue:
    """`is_text` is what the markup says of the value, if it says anything. With `framed`, a line
    break at the value's start is not part of it."""

    def __init__(
        self,
        write: Sink,
        schema: Schema | None,
        repair: Callable[[str], object],
        framed: bool = False,
        is_text: bool | None = None,
    ) -> None:
        self._write = write
        self._schema = schema
        self._repair = repair
        self._framed = framed
        self._takes_any_json = is_text is False or not schema or len(schema.kinds) == len(KINDS)
        self._held: io.StringIO | None = io.StringIO()
        self._size = 0
        self._string: HeldString | None = None
        if is_text and schema and may_convert(schema):
            self._string = HeldString(write, schema)
            self._write = self._string.add
        if is_text or (is_text is None and schema and schema.kinds <= {"string"}):
            self._settle_as_text()

    def add(self, text: str) -> None:
        if self._framed:
            self._framed = False
            text = text.removeprefix("\n")
        if self._held is None:
            self._write(escape(text))
            return
        self._size += self._held.write(text)
        has_just_shown_enough = self._size - len(text) < _GLANCE <= self._size
        if has_just_shown_enough and not _MAYBE_NOT_TEXT.match(self._held.getvalue()[:_GLANCE]):
            self._settle_as_text()

    def break_off(self) -> None:
        """The value never ends. What there is of it is written as an open string."""
        self._settle_as_text()
        if self._string:
            self._string.release()

    def close(self) -> None:
        value = None if self._held is None else self._as_json(self._held.getvalue())
        if value is None:
            self._settle_as_text()
        self._write(value or '"')
        if self._string and self._string.close(lambda t: read_whole(t, JsonReader, self._schema)):
            self._repair(CONVERTED)

    def _settle_as_text(self) -> None:
        if self._held is not None:
            self._write('"' + escape(self._held.getvalue()))
            self._held = None

    def _as_json(self, text: str) -> str | None:
        """The value's JSON, or None if it is a string as it stands."""
        schema, text = self._schema, text.strip()
        repairs: list[str] = []
        if schema and schema.kinds & CONTAINERS and text.startswith(("[", "{")):
            value, repairs = self._container_less_surplus(text, schema)
        else:
            value = read_whole(PYTHON_WORDS.get(text, text), JsonReader)
        if value and schema and not self._takes_any_json:
            kind = kind_of(value)
            if kind == "string" or not schema.allows(kind, value):
                return None
        for reason in repairs if value else ():
            self._repair(reason)
        return value

    def _container_less_surplus(self, text: str, schema: Schema) -> tuple[str | None, list[str]]:
        value, repairs = self._container(text, schema)
        for _ in range(0 if "string" in schema.kinds else _MOST_SURPLUS):
            if value or not text.endswith(("]", "}")):
                break
            text = text[:-1].rstrip()
            value, repairs = self._container(text, schema)
            repairs.append("a value has a closing bracket too many")
        return value, repairs

    def _container(self, text: str, schema: Schema) -> tuple[str | None, list[str]]:
        """An array or an object, in JSON's spelling or in Python's, and the repairs it needed."""
        if len(schema.kinds) == len(KINDS) and not read_whole(text, JsonReader):
            return None, []  # where any value will do, so will the text
        if "'" not in text.partition('"')[0]:  # the first quote shows whose spelling it is
            value, repairs = read_mended(text, schema)
            if value:
                return value, repairs
        reasons: dict[str, int] = {}
        value = read_whole(text, partial(LiteralReader, repair=reasons.setdefault), schema)
        return value, list(reasons)
