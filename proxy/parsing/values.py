"""Reads one value, written as JSON or as a Python-like literal, and writes it out as JSON.

Nothing is decoded on the way, so numbers keep every digit and a long string streams.
"""

import re
from collections.abc import Callable
from json.encoder import encode_basestring

from proxy.parsing.buffer import Buffer, Markers, Reading, Sink

MAX_DEPTH = 128
MAX_KEY = 256

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_WORD = re.compile(r"[\w.+-]*")
_JSON_WORDS = ("true", "false", "null")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_JSON_ESCAPE = re.compile(r'\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}')
_JSON_TEXT = re.compile(rf'(?:[^"\\\x00-\x1f]+|{_JSON_ESCAPE.pattern})*')


class Malformed(Exception):
    """The text is not what the reader expected. The message never quotes that text."""


def escape(text: str) -> str:
    return encode_basestring(text)[1:-1]


class JsonReader:
    """With no `repair` to tell, it reads strict JSON and writes it back to the byte."""

    _trailing_comma = False

    def __init__(self, buffer: Buffer, write: Sink, repair: Sink | None = None) -> None:
        self._buffer = buffer
        self._write = write
        self._repair = repair
        self._depth = 0

    def value(self) -> Reading[None]:
        first = yield from self._buffer.peek()
        if first in ("{", "["):
            closer = "}" if first == "{" else "]"
            self._buffer.skip(first)
            self._write(first)
            yield from (self.members() if first == "{" else self.items(closer, self.value))
            self._write(closer)
        else:
            yield from self._scalar(first)

    def members(self, closer: str = "}") -> Reading[None]:
        """The inside of an object whose opener is read. Its closer is read but not written."""
        return self.items(closer, self._member)

    def items(self, closer: str, item: Callable[[], Reading[None]]) -> Reading[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Malformed(f"the value is nested more than {MAX_DEPTH} deep")
        comma = ""
        while True:
            space = yield from self._buffer.space()
            if (not comma or self._trailing_comma) and (yield from self._buffer.accept(closer)):
                break
            self._write(comma + space)
            yield from item()
            space = yield from self._buffer.space()
            if (yield from self._buffer.accept(closer)):
                break
            if not (yield from self._buffer.accept(",")):
                raise Malformed("a comma or a closing bracket is missing")
            comma = space + ","
        self._write(space)
        self._depth -= 1

    def _member(self) -> Reading[None]:
        yield from self.string()
        space = yield from self._buffer.space()
        if not (yield from self._buffer.accept(":")):
            raise Malformed("a key has no value")
        self._write(space + ":" + (yield from self._buffer.space()))
        yield from self.value()

    def _scalar(self, first: str) -> Reading[None]:
        if first == '"':
            return (yield from self.string())
        word = yield from self._buffer.word(_WORD)
        if self._repair:
            word = _PYTHON_WORDS.get(word, word)
        if word not in _JSON_WORDS and not _NUMBER.fullmatch(word):
            raise Malformed("a value is not JSON")
        self._write(word)
        return None

    def string(self) -> Reading[None]:
        buffer = self._buffer
        if not (yield from buffer.accept('"')):
            raise Malformed("a string was expected")
        self._write('"')
        while True:
            yield from buffer.run(_JSON_TEXT, self._write)
            text = yield from buffer.peek()
            if text == "\\":  # an escape that arrived in pieces, or a bad one
                text = yield from buffer.peek(6 if (yield from buffer.peek(2)) == "\\u" else 2)
                if not _JSON_ESCAPE.fullmatch(text):
                    raise Malformed("a string has an escape that JSON lacks")
                self._write(text)
            elif text == '"':
                self._write(text)
                return buffer.skip(text)
            elif text and self._repair:
                self._repair("a JSON string holds raw control characters")
                self._write(escape(text))
            else:
                raise Malformed("a string never closes")
            buffer.skip(text)


_QUOTES = {quote: Markers([quote, "\\"]) for quote in ('"', "'", '"""', "'''")}
_ANY_QUOTE = Markers(_QUOTES)
_BARE_KEY_ENDS = Markers(":=,\n(){}[]")
_LOOSE_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?([eE][-+]?[0-9]+)?")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "a": "\a", "v": "\v", "\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_HEX = re.compile(r"(?:000[0-9a-fA-F]|0010)?[0-9a-fA-F]{4}|[0-9a-fA-F]{2}")
_OCTAL = re.compile(r"[0-7]{1,3}")


class LiteralReader(JsonReader):
    """Adds either quote, a row's raw quote, bare keys, `=`, tuples and trailing commas."""

    _trailing_comma = True

    def __init__(self, buffer: Buffer, write: Sink, raw_quote: Markers | None = None) -> None:
        super().__init__(buffer, write)
        self._raw_quote = raw_quote or Markers()

    def _member(self) -> Reading[None]:
        if not (yield from self._quoted()):
            key, _ = yield from self._buffer.near(_BARE_KEY_ENDS, MAX_KEY)
            if not key.strip() or self._raw_quote.whole.search(key):
                raise Malformed("a key is missing")
            self._write(encode_basestring(key.strip()))
        yield from self._buffer.space()
        if not ((yield from self._buffer.accept(":")) or (yield from self._buffer.accept("="))):
            raise Malformed("an argument has no name, or a key has no value")
        self._write(":" + (yield from self._buffer.space()))
        yield from self.value()

    def _scalar(self, first: str) -> Reading[None]:
        if (yield from self._quoted()):
            return
        if (yield from self._buffer.accept("(")):
            self._write("[")
            yield from self.items(")", self.value)
            self._write("]")
            return
        word = yield from self._buffer.word(_WORD)
        word = _PYTHON_WORDS.get(word, word)
        if number := _LOOSE_NUMBER.fullmatch(word):
            sign, whole, fraction, exponent = number.groups("")
            word = sign + (whole or "0") + (f".{fraction or 0}" if "." in word else "") + exponent
        if word not in _JSON_WORDS and not _NUMBER.fullmatch(word):
            raise Malformed("a value is not a literal")
        self._write(word)

    def _quoted(self) -> Reading[bool]:
        buffer = self._buffer
        if (yield from buffer.take(self._raw_quote)):
            ends = self._raw_quote
        elif quote := (yield from buffer.take(_ANY_QUOTE)):
            ends = _QUOTES[quote]
        else:
            return False
        self._write('"')
        while marker := (yield from buffer.until(ends, self._text)):
            buffer.skip(marker)
            if marker != "\\":
                self._write('"')
                return True
            yield from self._escape()
        raise Malformed("a string never closes")

    def _text(self, text: str) -> None:
        self._write(escape(text))

    def _escape(self) -> Reading[None]:
        """As in Python, an escape that means nothing keeps its backslash."""
        buffer = self._buffer
        read = yield from buffer.peek()
        if read in _ESCAPED or read in ("\\", "'", '"'):
            self._text(_ESCAPED.get(read, read))
        elif read in _HEX_DIGITS and _HEX.fullmatch(
            digits := (yield from buffer.peek(1 + _HEX_DIGITS[read]))[1:]
        ):
            # \u is left to the JSON decoder, which joins surrogate pairs.
            self._write(f"\\u{digits}" if read == "u" else escape(chr(int(digits, 16))))
            read += digits
        elif octal := _OCTAL.match((yield from buffer.peek(3))):
            read = octal[0]
            self._text(chr(int(read, 8)))
        else:
            read = ""
            self._text("\\")
        buffer.skip(read)


def read_whole(text: str, reader: Callable[[Buffer, Sink], JsonReader]) -> str | None:
    """`text` as JSON, if it is exactly one value."""
    buffer = Buffer(text.strip(), "stop")
    pieces: list[str] = []
    try:
        next(reader(buffer, pieces.append).value(), None)
    except Malformed:
        return None
    return "".join(pieces) if buffer.position == buffer.size else None
