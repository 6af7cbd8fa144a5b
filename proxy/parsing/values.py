"""Reads one JSON value from the buffer, and writes it out again as valid JSON.

Nothing is decoded on the way, so numbers keep every digit and a long string streams. A reader that
is given a `repair` function mends the slips that have one reading, and reports each to it:

    {'path': "a\\d", "n": "3",}   becomes   {"path": "a\\\\d", "n": 3}

The last change there needs a schema. The reader walks down it beside the value; None stands for a
schema that allows anything. literals.py extends the reader to Python's spellings.
"""

import io
import json
import re
from collections.abc import Callable
from functools import partial
from json.encoder import encode_basestring

from proxy.parsing import conversion, runs
from proxy.parsing.backslashes import is_in_doubt
from proxy.parsing.buffer import Buffer, Reading, Sink
from proxy.schema.reading import Schema

MAX_DEPTH = 128
MAX_KEY = 256
TRAILING_COMMA = "a comma stands before a closing bracket"
# Takes the reason for a repair, and the offset at which it is made.
Repair = Callable[[str, int], object]

NUMBER = re.compile(runs.NUMBER)
WORD = re.compile(r"[\w.+-]*")
JSON_WORDS = ("true", "false", "null")
PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPE = re.compile(runs.ESCAPE)
_ESCAPE_IN_SINGLE_QUOTES = re.compile(rf"{runs.ESCAPE}|\\'")
# What may be copied as it is, inside each sort of quotes.
_TEXT = {quote: re.compile(rf'(?:[^"{quote}\\\x00-\x1f]++|{runs.ESCAPE})*+') for quote in "\"'"}
_FEW_ITEMS = 32  # up to here an array or object is read item by item
_DEPTH_OF_A_STRING = 16  # what a value inside a string counts for, as its text is read again


class Malformed(Exception):
    """The text is not what the reader expected. The message never quotes that text."""

    def __init__(self, reason: str, at: int | None = None) -> None:
        super().__init__(reason)
        self.at = at  # the offset of the fault, if that is not where reading stopped


def escape(text: str) -> str:
    return encode_basestring(text)[1:-1]


class JsonReader:
    """With no `repair` to tell, it reads strict JSON and writes it back to the byte."""

    _keeps_escapes = True  # it writes them as they were written

    def __init__(self, buffer: Buffer, write: Sink, repair: Repair | None = None) -> None:
        self.places: dict[str, int] = {}  # where the outermost object's first values begin
        self._buffer = buffer
        self._write = write
        self._repair = repair
        self._depth = 0

    def value(self, schema: Schema | None = None) -> Reading[None]:
        first = yield from self._buffer.peek()
        if first in ("{", "["):
            closer = "}" if first == "{" else "]"
            self._buffer.skip(first)
            self._write(first)
            yield from self._items(closer, schema, in_object=first == "{")
            self._write(closer)
        elif schema is not None and conversion.may_convert(schema):
            yield from self._scalar_that_may_convert(first, schema)
        else:
            yield from self._scalar(first, schema)

    def members(self, closer: str = "}", schema: Schema | None = None) -> Reading[None]:
        """The inside of an object whose opener is read. Its closer is read but not written."""
        return self._items(closer, schema, in_object=True)

    def _items(self, closer: str, schema: Schema | None, in_object: bool) -> Reading[None]:
        buffer = self._buffer
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Malformed(f"the value is nested more than {MAX_DEPTH} deep")
        count, comma = 0, ""
        while True:
            space = yield from buffer.space()
            if (not comma or self._repair) and (yield from buffer.accept(closer)):
                if comma:
                    self._trailing_comma(buffer.position - len(space) - 2)
                break
            self._write(comma + space)
            if in_object:
                yield from self._member(schema, is_placed=self._depth == 1 and count < _FEW_ITEMS)
            else:
                yield from self.value(conversion.of_item(schema, count))
            count += 1
            if count >= _FEW_ITEMS:
                self._copy_run(schema, in_object, count)
            space = yield from buffer.space()
            if (yield from buffer.accept(closer)):
                break
            if not (yield from buffer.accept(",")):
                if (yield from self._closes_otherwise()):
                    break
                raise Malformed("a comma or a closing bracket is missing")
            comma = space + ","
        self._write(space)
        self._depth -= 1

    def _closes_otherwise(self) -> Reading[bool]:
        """Reads what stands for the closing bracket, in a spelling that has any such thing."""
        yield from ()
        return False

    def _copy_run(self, schema: Schema | None, in_object: bool, index: int) -> None:
        """Copies the plain items that have already arrived, in one step."""
        if self._depth + runs.DEPTH > MAX_DEPTH:
            return
        if schema is not None and not in_object:
            if schema.item(index) is not schema.item(index + 1):
                return  # each place has a schema of its own, so the items must be counted
            schema = conversion.of_item(schema, index)
        may_convert = schema is not None and not schema.kinds <= {"string"}
        pattern = runs.run_of_items(in_object, self._keeps_escapes, may_convert)
        self._write(self._buffer.take_arrived(pattern))

    def _trailing_comma(self, at: int) -> None:
        self._report(TRAILING_COMMA, at)

    def _report(self, reason: str, at: int) -> None:
        if self._repair:
            self._repair(reason, at)

    def _member(self, schema: Schema | None, is_placed: bool) -> Reading[None]:
        if schema is None:
            yield from self._key()
            yield from self._colon()
            return (yield from self.value())
        written, write = io.StringIO(), self._write
        self._write = written.write
        try:
            yield from self._key()
        finally:
            self._write = write
            write(written.getvalue())
        key = json.loads(written.getvalue())
        yield from self._colon()
        if is_placed:
            self.places[key] = self._buffer.position
        return (yield from self.value(conversion.of_key(schema, key)))

    def _key(self) -> Reading[None]:
        return self._string()

    def _colon(self) -> Reading[None]:
        space = yield from self._buffer.space()
        if not (yield from self._buffer.accept(":")):
            raise Malformed("a key has no value")
        self._write(space + ":" + (yield from self._buffer.space()))

    def _scalar_that_may_convert(self, first: str, schema: Schema) -> Reading[None]:
        start, write = self._buffer.position, self._write
        held = conversion.HeldString(write, schema)
        self._write = held.add
        try:
            yield from self._scalar(first, schema)
        except Malformed:
            held.release()
            raise
        finally:
            self._write = write

        def reader(buffer: Buffer, write: Sink) -> JsonReader:
            inner = JsonReader(buffer, write)
            inner._depth = self._depth + _DEPTH_OF_A_STRING
            return inner

        if held.close(lambda text: read_whole(text, reader, schema)):
            self._report(conversion.CONVERTED, start)

    def _scalar(self, first: str, schema: Schema | None) -> Reading[None]:
        if first in ('"', "'"):
            return (yield from self._string())
        word = yield from self._buffer.word(WORD)
        if self._repair:
            word = PYTHON_WORDS.get(word, word)
        if word not in JSON_WORDS and not NUMBER.fullmatch(word):
            raise Malformed("a value is not JSON")
        self._write(word)
        return None

    def _string(self) -> Reading[None]:
        buffer, start = self._buffer, self._buffer.position
        quote = yield from buffer.peek()
        if quote == "'" and self._repair:
            self._repair("a JSON string is in single quotes", start)
        elif quote != '"':
            raise Malformed("a string was expected")
        buffer.skip(quote)
        self._write('"')
        has_stray_backslash = False
        while True:
            yield from buffer.run(_TEXT[quote], self._write)
            char = yield from buffer.peek()
            if char == quote:
                break
            if char == "\\":
                has_stray_backslash |= not (yield from self._escape(quote))
            elif char and self._repair:
                if char != '"':
                    self._repair("a JSON string holds raw control characters", buffer.position)
                self._write(escape(char))
                buffer.skip(char)
            else:
                raise Malformed("a string never closes")
        if has_stray_backslash:
            self._check_backslashes(start, _ESCAPE if quote == '"' else _ESCAPE_IN_SINGLE_QUOTES)
        buffer.skip(quote)
        self._write('"')

    def _escape(self, quote: str) -> Reading[bool]:
        """Reads an escape that arrived in pieces, or else a stray backslash. Says which."""
        buffer = self._buffer
        written = yield from buffer.peek(6 if (yield from buffer.peek(2)) == "\\u" else 2)
        if _ESCAPE.fullmatch(written) or written == "\\" + quote:
            self._write("'" if written == "\\'" else written)
            buffer.skip(written)
            return True
        if not self._repair:
            raise Malformed("a string has an escape that JSON lacks")
        self._repair("a backslash starts no escape", buffer.position)
        self._write("\\\\")
        buffer.skip("\\")
        return False

    def _check_backslashes(self, start: int, valid_escape: re.Pattern[str]) -> None:
        if is_in_doubt(self._buffer.slice(start, self._buffer.position), valid_escape):
            raise Malformed("a backslash could be an escape or part of the text", start)


def read_whole(
    text: str, reader: Callable[[Buffer, Sink], JsonReader], schema: Schema | None = None
) -> str | None:
    """`text` as JSON, if it is exactly one value."""
    buffer = Buffer(text.strip(), "stop")
    written = io.StringIO()
    try:
        next(reader(buffer, written.write).value(schema), None)
    except Malformed:
        return None
    return written.getvalue() if buffer.position == buffer.size else None


def read_mended(text: str, schema: Schema | None) -> tuple[str | None, list[str]]:
    """Like `read_whole` for JSON with slips in it. Also gives the reasons for its repairs."""
    reasons: dict[str, int] = {}
    value = read_whole(text, partial(JsonReader, repair=reasons.setdefault), schema)
    return value, list(reasons)
