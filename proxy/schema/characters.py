"""Sets of characters, as ranges of code points with both ends included."""

from collections.abc import Iterable

Ranges = tuple[tuple[int, int], ...]

LAST_CODE = 0x10FFFF
EVERYTHING: Ranges = ((0, LAST_CODE),)


def spans(*pairs: str) -> Ranges:
    """`spans("09", "af")` is the set of lower-case hexadecimal digits."""
    return tuple((ord(pair[0]), ord(pair[1])) for pair in pairs)


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in sorted(ranges):
        if low > start:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    if start <= LAST_CODE:
        gaps.append((start, LAST_CODE))
    return tuple(gaps)


def merged(ranges: Ranges) -> Ranges:
    """The same set, in order and in as few ranges as can be."""
    return complement(complement(ranges))


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    return complement(complement(ranges) + removed)


def contains(ranges: Ranges, char: str) -> bool:
    return any(low <= ord(char) <= high for low, high in ranges)


def within(ranges: Ranges, start: int, size: int) -> Ranges:
    """The part of the set among the `size` codes from `start` on, counted from `start`."""
    clipped = ((max(low - start, 0), min(high - start, size - 1)) for low, high in ranges)
    return tuple((low, high) for low, high in clipped if low <= high)
