"""JSON at orjson's speed, without its losses: long integers and lone surrogates survive."""

import json
import re
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import orjson

Json = dict[str, Any]

MAX_VALUES = 500_000  # an agent's longest request has about a twentieth of this

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_DIGITS = re.compile(rb"[0-9]{19}")  # what an integer over 64 bits has at least
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STRETCH = re.compile(rb'(?:[^"]{1,1024}|%b){1,256}' % _STRING.pattern, re.DOTALL)  # whole strings
_SLICE = 2**18
_STRIDE = 6
_MOST_SUSPECTS = 200


def _has_long_digits(data: bytes) -> bool:
    """Looks at every sixth byte first, as nineteen digits cover three of those in a row."""
    sample = data[::_STRIDE].translate(_DIGITS_TO_ZERO)
    at = -1
    for _ in range(_MOST_SUSPECTS):
        if (at := sample.find(b"000", at + 1)) < 0:
            return False
        if _LONG_DIGITS.search(data, max(at - 1, 0) * _STRIDE, (at + 4) * _STRIDE):
            return True
    return b"0" * 19 in data.translate(_DIGITS_TO_ZERO)


def has_too_many_values(data: bytes) -> bool:
    """Decoded, an empty list takes thirty times its three bytes, so a size limit is not enough.

    It counts in short steps, because other threads can run only between two calls.
    """
    slices = (data[at : at + _SLICE] for at in range(0, len(data), _SLICE))
    if len(data) <= MAX_VALUES or not _add_up_past_limit(map(_most_values, slices)):
        return False
    return _add_up_past_limit(_values_in(stretch[0]) for stretch in _STRETCH.finditer(data))


def _add_up_past_limit(counts: Iterable[int]) -> bool:
    return any(total > MAX_VALUES for total in accumulate(counts))


def _most_values(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _values_in(stretch: bytes) -> int:
    outside, strings = _STRING.subn(b"", stretch)
    return max(_most_values(outside), strings // 2)  # strings count even with no commas between


def loads(data: bytes) -> Any:
    """Raises ValueError for what is not JSON, and RecursionError at about 1,000 levels deep."""
    if not _has_long_digits(data):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return json.loads(data)


def load_object(data: bytes | str) -> Json | None:
    try:
        value = loads(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def as_object(value: Any) -> Json:
    """For reading a field that a peer may have left out or given another type."""
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def number_at(fields: Json, key: str) -> float:
    """0 if the field is absent, or is no number."""
    value = fields.get(key)
    return value if isinstance(value, int | float) else 0
