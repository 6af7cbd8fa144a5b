r"""GBNF for what may follow a backslash, so that the escape stands for a character of a set.

The digits are held exactly. Under `[^/]`, `\u00e9` is allowed and `\u002f` is not.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from proxy.schema.characters import Ranges, contains, within, without
from proxy.schema.gbnf import either, one_of

# Each letter, and the character that it stands for.
JSON_LETTERS = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))
PYTHON_LETTERS = dict(zip("\"'\\abfnrtv", "\"'\\\a\b\f\n\r\t\v", strict=True))

_HIGH_SURROGATES, _LOW_SURROGATES, _SURROGATE_COUNT = 0xD800, 0xDC00, 0x400
_SURROGATES: Ranges = ((0xD800, 0xDFFF),)
_FIRST_PAIRED = 0x10000


def json_escapes(ranges: Ranges, letters: Mapping[str, str]) -> Iterator[str]:
    if allowed := "".join(letter for letter, char in letters.items() if contains(ranges, char)):
        yield _any_of(allowed)
    if single := without(within(ranges, 0, _FIRST_PAIRED), _SURROGATES):
        yield f'"u" {_hex(single, 4)}'
    for highs, lows in _surrogate_pairs(ranges):
        yield rf'"u" {_hex(highs, 4)} "\\u" {_hex(lows, 4)}'


def python_escapes(ranges: Ranges) -> Iterator[str]:
    yield from json_escapes(ranges, PYTHON_LETTERS)
    for letter, width in (("x", 2), ("U", 8)):
        if codes := without(within(ranges, 0, 16**width), _SURROGATES):
            yield f'"{letter}" {_hex(codes, width)}'


def _hex(numbers: Ranges, width: int) -> str:
    """One of these numbers, written with `width` hexadecimal digits."""
    if not width:
        return ""
    size = 16 ** (width - 1)
    digits: dict[Ranges, str] = {}
    for digit in range(16):
        if rest := within(numbers, digit * size, size):
            digits[rest] = digits.get(rest, "") + f"{digit:x}{digit:X}"
    options = [f"{_any_of(first)} {_hex(rest, width - 1)}" for rest, first in digits.items()]
    return either(options) if len(options) > 1 else options[0]


def _surrogate_pairs(ranges: Ranges) -> Iterator[tuple[Ranges, Ranges]]:
    """The first halves, grouped by the second halves that may follow them."""
    paired = within(ranges, _FIRST_PAIRED, _SURROGATE_COUNT**2)
    # The second halves can change only around a first half in which a range begins or ends.
    cuts = {code // _SURROGATE_COUNT + step for span in paired for code in span for step in (0, 1)}
    for first, end in pairwise(sorted(cuts)):
        if lows := within(paired, first * _SURROGATE_COUNT, _SURROGATE_COUNT):
            highs = ((_HIGH_SURROGATES + first, _HIGH_SURROGATES + end - 1),)
            yield highs, tuple((_LOW_SURROGATES + a, _LOW_SURROGATES + b) for a, b in lows)


def _any_of(characters: str) -> str:
    return one_of(tuple((ord(char), ord(char)) for char in characters))
