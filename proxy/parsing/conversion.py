"""A string where the schema wants another type, such as `"3"` for an integer.

It is converted if the schema forbids it and its text is exactly a value of a type that the schema
allows. So such a string cannot be passed on as it is read. It is held, but only until its first
characters show that it is ordinary text.
"""

import io
import json
import re
from collections.abc import Callable

from proxy.parsing.buffer import Sink
from proxy.parsing.runs import HOLDS_A_VALUE
from proxy.schema.document import ANYTHING
from proxy.schema.kinds import KINDS, kind_of
from proxy.schema.reading import Schema
from proxy.schema.validation import fits

CONVERTED = "a string is converted to the type that its schema wants"
CONTAINERS = frozenset({"array", "object"})

_GLANCE = 32
_HOLDS_A_VALUE = re.compile(f'"(?:{HOLDS_A_VALUE})')
_BEGINS_A_NUMBER = re.compile(r'"[-+.0-9eE]*"?$')
_BEGINS_A_CONTAINER = re.compile(r'"(?: |\\[nrt])*(?:[\[{]|\\?$)')
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def of_key(schema: Schema | None, key: str) -> Schema | None:
    """The schema for a key's value, or None if it may be anything."""
    if schema is None or not (key in schema.keys or schema.invites_other_keys):
        return None
    if key not in schema.keys:  # a Schema remembers each key, and a model may invent millions
        schema = Schema(schema.document, schema.shapes)
    return _unless_anything(schema.property(key))


def of_item(schema: Schema | None, index: int) -> Schema | None:
    return None if schema is None else _unless_anything(schema.item(index))


def _unless_anything(schema: Schema) -> Schema | None:
    return None if schema.shapes == [ANYTHING] else schema


def may_convert(schema: Schema) -> bool:
    return len(schema.kinds) < len(KINDS) and not schema.kinds <= {"string"}


class HeldString:
    """Takes a JSON string in pieces, quotes included, and writes it or the value that it holds."""

    def __init__(self, write: Sink, schema: Schema) -> None:
        self._write = write
        self._schema = schema
        self._held: io.StringIO | None = io.StringIO()
        self._size = 0

    def add(self, piece: str) -> None:
        if self._held is None:
            self._write(piece)
            return
        self._size += self._held.write(piece)
        if self._size - len(piece) < _GLANCE <= self._size:
            start = self._held.getvalue()[:_GLANCE]
            may_be_container = self._schema.kinds & CONTAINERS and _BEGINS_A_CONTAINER.match(start)
            if not (may_be_container or _BEGINS_A_NUMBER.match(start)):
                self.release()

    def release(self) -> None:
        """The string stays a string."""
        if self._held is not None:
            self._write(self._held.getvalue())
            self._held = None

    def close(self, read_json: Callable[[str], str | None]) -> bool:
        """Whether the string was converted. `read_json` reads its text as one value, or fails."""
        written = "" if self._held is None else self._held.getvalue()
        if _HOLDS_A_VALUE.match(written):
            text = json.loads(written)
            if not fits(self._schema, text) and not _HALF_A_CHARACTER.search(text):
                value = read_json(text)
                if value and self._schema.allows(kind_of(value), value):
                    self._write(value)
                    return True
        self.release()
        return False
