"""Rules for numbers within bounds, and for multiples.

A number is compared with each bound digit by digit, as it is written. The automaton remembers how
many digits it has seen, whether they were below, equal to or above the bound's, and the remainder.
Negative numbers are the mirror image, after a minus sign.

A model that may not end its number tends to go on with zeros. So no endless run of zeros may leave
a number unfinished, as it would after `0.` where 0 is too small, or after `1` in a multiple of 7.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, TypeGuard

from proxy.schema.budget import Budget, TooComplex
from proxy.schema.compiler.automaton import Automaton, character_rules
from proxy.schema.gbnf import NOTHING, Grammar, either, one_of
from proxy.schema.shape import Bound, Shape, exact, is_number

_DIGITS = '"-"? ("0" | [1-9] [0-9]*)'
_ANY_INTEGER = _DIGITS + ' ([eE] "+"? [0-9] [0-9]?)?'
_ANY_NUMBER = _DIGITS + r' ("." [0-9]+)? ([eE] [+\u002d]? [0-9]+)?'

_STEPS_FOR_A_NUMBER = 20_000
_MOST_DIGITS = 40  # on either side of a bound's point
_MOST_EXCLUDED = 8
_MOST_UNFINISHED = 17  # decimals in a row after which the number cannot end; a float has no more
_LARGEST_EXPONENT = 308


class Span(NamedTuple):
    """What a number must be like."""

    low: Bound | None = None
    high: Bound | None = None
    is_whole: bool = False
    divisor: float | None = None
    excluded: tuple[float, ...] = ()

    @classmethod
    def of(cls, shape: Shape) -> "Span":
        low, high = (
            b if b and _is_short(b.value) else None for b in (shape.minimum, shape.maximum)
        )
        divisor = max(filter(_is_short, shape.divisors), default=None)
        excluded = sorted(filter(_is_short, shape.excluded))[:_MOST_EXCLUDED]
        return cls(low, high, "number" not in shape.kinds, divisor, tuple(excluded))

    def mirrored(self) -> "Span":
        low, high = (b and Bound(-b.value, b.is_exclusive) for b in (self.high, self.low))
        return self._replace(low=low, high=high, excluded=tuple(-value for value in self.excluded))

    def first_whole_power(self) -> int | None:
        """The least power of ten, from 10**0 up, that is a multiple of the divisor."""
        powers = range(_MOST_DIGITS * 4)
        return next((n for n in powers if not 10**n % exact(self.divisor or 1)), None)

    def holds(self, number: Fraction) -> bool:
        low, high = self.low, self.high
        return not (
            (low and (number, not low.is_exclusive) <= (exact(low.value), False))
            or (high and (number, high.is_exclusive) > (exact(high.value), False))
            or (self.is_whole and number % 1)
            or (self.divisor and number % exact(self.divisor))
        )


def number_rule(grammar: Grammar, span: Span, budget: Budget) -> str:
    for attempt in dict.fromkeys([span, Span(span.low, span.high, span.is_whole)]):
        if attempt != Span(is_whole=span.is_whole):
            with suppress(TooComplex):
                if options := _signed(grammar, attempt, Budget(_STEPS_FOR_A_NUMBER, budget)):
                    return grammar.define(" | ".join(options))
    return grammar.define(_ANY_INTEGER if span.is_whole else _ANY_NUMBER)


def _signed(grammar: Grammar, span: Span, budget: Budget) -> list[str]:
    options = _unsigned(grammar, span, budget)
    if not span.low or span.low.value < 0:
        options += [f'"-" {rule}' for rule in _unsigned(grammar, span.mirrored(), budget)]
    return options


def _unsigned(grammar: Grammar, span: Span, budget: Budget) -> list[str]:
    if span.high and span.high.value < 0:
        return []
    if span.low and span.low.value < 0:
        span = span._replace(low=None)
    if not span.high and span.first_whole_power() is None:
        span = span._replace(divisor=None)
    plain = _plain(grammar, span, budget)
    return [*plain, *_scientific(grammar, span, budget)] if plain else []


def _plain(grammar: Grammar, span: Span, budget: Budget) -> list[str]:
    walk = _Walk(span)
    automaton = Automaton(walk.start, walk.moves, budget)
    if not (ends := automaton.ends(walk.is_end)):
        return []
    return [character_rules(grammar, automaton, ends, lambda ranges, _: [one_of(ranges)], NOTHING)]


def _scientific(grammar: Grammar, span: Span, budget: Budget) -> Iterator[str]:
    """Numbers like 2.5e-07. At the power of ten of a bound, they have at most one decimal."""
    if span.high and not span.high.value:
        return
    bounds = (bound.value if bound else 0 for bound in (span.low, span.high))
    first, last = (Decimal(str(value)).adjusted() if value else None for value in bounds)
    least = -_LARGEST_EXPONENT if first is None else first + 1
    most = _LARGEST_EXPONENT - 1 if last is None else last - 1
    if first is not None and span.holds(Fraction(10) ** first):
        least = first
    # A point would lead a model that wants 2.5 for an integer on to 2.5e1.
    has_point = not (span.is_whole or span.divisor)
    if not has_point:
        power = span.first_whole_power()
        least = most + 1 if power is None else max(least, power)
    if exponent := _exponents(grammar, least, most, budget):
        decimals = f'("." [0-9]{{1,{_MOST_UNFINISHED}}})?' * has_point
        yield f"[1-9] {decimals} {exponent}"
    mantissas = [*"123456789", *(f"{tenths / 10}" for tenths in range(10, 100) if has_point)]
    for power in dict.fromkeys([first, last]):
        if power is not None and not least <= power <= most:
            budget.spend(len(mantissas))
            fitting = [m for m in mantissas if span.holds(Fraction(m) * Fraction(10) ** power)]
            if fitting:
                exponent = _exponents(grammar, power, power, budget)
                yield f"{grammar.choice((m, '') for m in fitting)} {exponent}"


def _exponents(grammar: Grammar, least: int, most: int, budget: Budget) -> str:
    options = []
    for sign, low, high in (('"+"?', max(least, 0), most), ('"-"', max(-most, 1), -least)):
        if low <= high:
            digits = _plain(grammar, Span(Bound(low, False), Bound(high, False), True), budget)
            options.append(f'{sign} "0"? {digits[0]}')
    return grammar.define(f"[eE] {either(options)}") if options else ""


def _is_short(value: Any) -> TypeGuard[float]:
    return is_number(value) and max(map(len, _digits(value))) <= _MOST_DIGITS


def _digits(number: float) -> tuple[str, str]:
    """Those before the point, and those after it without trailing zeros."""
    whole, _, fraction = format(Decimal(str(number)), "f").lstrip("-").partition(".")
    return whole, fraction.rstrip("0")


def _compare(first: int, second: int) -> int:
    return (first > second) - (first < second)


class _Place(NamedTuple):
    is_fraction: bool  # past the point
    size: int  # digits on this side of the point, counted only as far as it matters
    orders: tuple[int, ...]  # how they compare with each bound's: -1, 0 or 1
    remainder: int
    is_zero: bool = False  # the whole part is a 0, which no digit may follow


class _Walk:
    def __init__(self, span: Span) -> None:
        self._is_whole = span.is_whole
        # Each bound, with the order that a number within it has. An excluded value has neither.
        self._sides = [(bound, side) for bound, side in ((span.low, 1), (span.high, -1)) if bound]
        self._sides += [(Bound(value, True), 0) for value in span.excluded if value >= 0]
        self._bounds = [_digits(bound.value) for bound, _ in self._sides]
        # A multiple of 0.25 has two decimals, and is a multiple of 25 without its point.
        self._decimals = len(_digits(span.divisor)[1]) if span.divisor else math.inf
        self._modulus = int(exact(span.divisor) * 10**self._decimals) if span.divisor else 1
        self._longest = [max((len(d[side]) for d in self._bounds), default=0) for side in (0, 1)]
        if span.divisor:
            self._longest[1] = max(self._longest[1], int(self._decimals))
        self.start = _Place(False, 0, (0,) * len(self._bounds), 0)

    def moves(self, place: _Place) -> Iterator[tuple[tuple[int, int], _Place]]:
        if place.size and not (place.is_fraction or self._is_whole):
            yield (ord("."), ord(".")), _Place(True, 0, self._orders(place), place.remainder)
        for digit in range(0 if place.is_zero else 10):
            if target := self._after(place, digit):
                yield (ord("0") + digit,) * 2, target

    def is_end(self, place: _Place) -> bool:
        written = place.size if place.is_fraction else 0
        missing = int(max(self._decimals - written, 0)) if self._modulus > 1 else 0
        if not place.size or place.remainder * 10**missing % self._modulus:
            return False
        orders = self._orders(place)
        for order, (_, fraction), (bound, side) in zip(
            orders, self._bounds, self._sides, strict=True
        ):
            if order == 0 and len(fraction) > written:
                order = -1
            if order == -side or (order == 0 and bound.is_exclusive):
                return False
        return True

    def _after(self, place: _Place, digit: int) -> _Place | None:
        remainder = (place.remainder * 10 + digit) % self._modulus
        if place.is_fraction and place.size >= self._decimals:
            if digit:
                return None
            remainder = place.remainder
        theirs = (digits[place.is_fraction][place.size :][:1] or "0" for digits in self._bounds)
        orders = tuple(
            order or _compare(digit, int(other))
            for order, other in zip(place.orders, theirs, strict=True)
        )
        size = min(place.size + 1, self._longest[place.is_fraction] + 1)
        is_zero = not (place.is_fraction or place.size or digit)
        target = _Place(place.is_fraction, size, orders, remainder, is_zero)
        if place.is_fraction and size > self._longest[1] and not self.is_end(target):
            is_stuck = place.size >= self._longest[1] + _MOST_UNFINISHED
            return None if is_stuck else target._replace(size=place.size + 1)
        return target

    def _orders(self, place: _Place) -> tuple[int, ...]:
        """If the whole part ends here. The longer of two whole parts is the greater."""
        if place.is_fraction:
            return place.orders
        pairs = zip(place.orders, self._bounds, strict=True)
        return tuple(_compare(place.size, len(whole)) or order for order, (whole, _) in pairs)
