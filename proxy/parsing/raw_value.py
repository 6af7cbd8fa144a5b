"""Gives an unquoted, unescaped value its type, and writes it as JSON as early as that allows."""

import re
from collections.abc import Callable

from proxy.parsing.buffer import Sink, discard
from proxy.parsing.values import JsonReader, LiteralReader, escape, read_whole
from proxy.schema.tool_schema import KINDS, kind_of

# A value that may not be a string is held until this much of it shows that it is one.
_GLANCE = 32
_MAYBE_NOT_TEXT = re.compile(r'\s*(?:[\[{("]|[-+.\w]*\s*$)')
_PYTHON_WORDS = ("True", "False", "None")


class RawValue:
    def __init__(
        self, write: Sink, kinds: set[str], allows: Callable[[str, str], bool], framed: bool
    ) -> None:
        self._write = write
        self._untyped = len(kinds) == len(KINDS)
        self._allows = allows
        self._framed = framed
        self._held: list[str] | None = []
        self._size = 0
        if kinds <= {"string"}:
            self.settle_as_text()

    def add(self, text: str) -> None:
        if self._framed:
            self._framed = False
            text = text.removeprefix("\n")
        if self._held is None:
            self._write(escape(text))
            return
        self._held.append(text)
        self._size += len(text)
        if self._size - len(text) < _GLANCE <= self._size and not _MAYBE_NOT_TEXT.match(
            "".join(self._held)[:_GLANCE]
        ):
            self.settle_as_text()

    def settle_as_text(self) -> None:
        if self._held is not None:
            self._write('"' + escape("".join(self._held)))
            self._held = None

    def close(self) -> None:
        reading = None if self._held is None else self._reading("".join(self._held))
        if reading is None:
            self.settle_as_text()
        self._write(reading or '"')

    def _reading(self, text: str) -> str | None:
        reading = read_whole(text, JsonReader)
        if reading is None and text.strip() in _PYTHON_WORDS:
            reading = read_whole(text, LiteralReader)
        if self._untyped:
            return reading
        if reading is None and text.lstrip().startswith(("[", "{")):
            reading = read_whole(text, lambda buffer, write: JsonReader(buffer, write, discard))
            reading = reading or read_whole(text, LiteralReader)
        if reading is None or (kind := kind_of(reading)) == "string":
            return None
        return reading if self._allows(kind, reading) else None
