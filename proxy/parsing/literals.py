"""Reads one value that is written like a Python literal, and writes it out as JSON.

    {path: 'a.py', lines=(1, 2,), exact: True}

becomes `{"path": "a.py", "lines":[1, 2], "exact": true}`. Those spellings are the format's own, and
no repairs. Three slips are mended as well: backticks for quotes, a raw quote that closes a string
which nothing opened, and the wrong bracket at a call's end.
"""

import re
from json.encoder import encode_basestring

from proxy.parsing.buffer import Buffer, Markers, Reading, Sink, any_of, discard
from proxy.parsing.values import (
    JSON_WORDS,
    MAX_KEY,
    NUMBER,
    PYTHON_WORDS,
    WORD,
    JsonReader,
    Malformed,
    Repair,
    escape,
)
from proxy.schema.reading import Schema

_QUOTES = {quote: Markers([quote, "\\"]) for quote in ('"', "'", '"""', "'''")}
_ANY_QUOTE = Markers(_QUOTES)
_BACKTICK = Markers("`")
_CALL_BRACKETS = Markers(")}")
_BARE_KEY_ENDS = Markers(":=,\n(){}[]")
_AFTER_A_VALUE = (",", ")", "]", "}")
_LOOSE_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?([eE][-+]?[0-9]+)?")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "a": "\a", "v": "\v", "\n": ""}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_HEX = re.compile(r"(?:000[0-9a-fA-F]|0010)?[0-9a-fA-F]{4}|[0-9a-fA-F]{2}")
_OCTAL = re.compile(r"[0-7]{1,3}")
_ESCAPE = re.compile(r"""\\[\\'"ntrbfav\n0-7]|\\x[0-9a-fA-F]{2}|\\[uU][0-9a-fA-F]{4}""")
_SAME_IN_JSON = re.compile(r"""(?:[^'"\\\x00-\x1f]++|\\[nrt\\])*+""")
# In text with no opening quote, a sign that the quote at its end belongs to a later value.
_ANOTHER_VALUE = re.compile(r",\s*+[\w-]++[:=]|[:=,\[]\s*+$")


class LiteralReader(JsonReader):
    """`raw_quote` is a quote with no escapes. No unquoted text runs past one of `call_ends`."""

    _keeps_escapes = False

    def __init__(
        self,
        buffer: Buffer,
        write: Sink,
        repair: Repair = lambda reason, at: None,
        raw_quote: tuple[str, ...] = (),
        call_ends: tuple[str, ...] = (),
    ) -> None:
        super().__init__(buffer, write, repair)
        self._raw_quotes = raw_quote
        self._raw_quote = any_of(raw_quote)
        self._call_ends = call_ends

    def _trailing_comma(self, at: int) -> None:
        """Python allows one."""

    def _closes_otherwise(self) -> Reading[bool]:
        """Arguments that open with one sort of bracket may close with the other."""
        buffer, start = self._buffer, self._buffer.position
        if self._depth > 1 or not (yield from buffer.take(_CALL_BRACKETS)):
            return False
        if (yield from buffer.sees(any_of(self._call_ends))):
            self._report("the arguments are in the wrong sort of brackets", start)
            return True
        buffer.seek(start)
        return False

    def _key(self) -> Reading[None]:
        if not (yield from self._quoted()):
            key, _ = yield from self._buffer.near(_BARE_KEY_ENDS, MAX_KEY)
            if not key.strip() or self._raw_quote.whole.search(key):
                raise Malformed("a key is missing")
            self._write(encode_basestring(key.strip()))

    def _colon(self) -> Reading[None]:
        yield from self._buffer.space()
        if not ((yield from self._buffer.accept(":")) or (yield from self._buffer.accept("="))):
            raise Malformed("an argument has no name, or a key has no value")
        self._write(":" + (yield from self._buffer.space()))

    def _scalar(self, first: str, schema: Schema | None) -> Reading[None]:
        buffer, start = self._buffer, self._buffer.position
        if (yield from self._quoted()):
            return
        if (yield from buffer.accept("(")):
            self._write("[")
            yield from self._items(")", schema, in_object=False)
            self._write("]")
            return
        word = _as_json((yield from buffer.word(WORD)))
        if word and (not self._raw_quotes or (yield from self._value_ends())):
            self._write(word)
        else:
            buffer.seek(start)
            yield from self._unopened_string()

    def _value_ends(self) -> Reading[bool]:
        start = self._buffer.position
        yield from self._buffer.space()
        follows = yield from self._buffer.peek()
        self._buffer.seek(start)
        return follows in _AFTER_A_VALUE

    def _unopened_string(self) -> Reading[None]:
        """Text whose closing raw quote shows that it is a string, and where it ends."""
        buffer, start = self._buffer, self._buffer.position
        if self._raw_quotes:
            end = yield from buffer.until(any_of(self._raw_quotes, self._call_ends), discard)
            text = buffer.slice(start, buffer.position)
            buffer.skip(end)
            is_closed = end in self._raw_quotes and (yield from self._value_ends())
            if is_closed and not _ANOTHER_VALUE.search(text):
                self._report("a string's opening quote is missing", start)
                self._write(encode_basestring(text))
                return
        raise Malformed("a value is not a literal", start)

    def _quoted(self) -> Reading[bool]:
        """Reads a string, if one begins here."""
        buffer, start = self._buffer, self._buffer.position
        if (yield from buffer.take(self._raw_quote)):
            ends = self._raw_quote
        elif quote := (yield from buffer.take(_ANY_QUOTE)):
            ends = _QUOTES[quote]
        elif (yield from buffer.take(_BACKTICK)):
            self._report("a string is in backticks", start)
            ends = _BACKTICK
        else:
            return False
        self._write('"')
        has_stray_backslash = False
        while (marker := (yield from buffer.until(ends, self._text))) == "\\":
            buffer.skip(marker)
            has_stray_backslash |= not (yield from self._python_escape())
            self._write(buffer.take_arrived(_SAME_IN_JSON))
        if not marker:
            raise Malformed("a string never closes")
        if has_stray_backslash:
            self._check_backslashes(start, _ESCAPE)
        buffer.skip(marker)
        self._write('"')
        return True

    def _text(self, text: str) -> None:
        self._write(escape(text))

    def _python_escape(self) -> Reading[bool]:
        """Reads what follows a backslash. As in Python, one that starts no escape is kept."""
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
            self._text("\\")
            return read == "/"  # JSON's own escape is no sign of a forgotten one
        buffer.skip(read)
        return True


def _as_json(word: str) -> str:
    """A number or a constant in JSON's spelling, or "" if the word is neither."""
    word = PYTHON_WORDS.get(word, word)
    if number := _LOOSE_NUMBER.fullmatch(word):
        sign, whole, fraction, exponent = number.groups("")
        word = sign + (whole or "0") + (f".{fraction or 0}" if "." in word else "") + exponent
    return word if word in JSON_WORDS or NUMBER.fullmatch(word) else ""
