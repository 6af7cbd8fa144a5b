"""JSON keeps what orjson alone would lose, and its values are counted before it is decoded."""

import pytest

from proxy.jsonio import MAX_VALUES, dumps, has_too_many_values, loads


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**40 + 1])
def test_a_long_integer_survives_at_every_offset(number):
    for padding in [*range(20), 9000]:
        text = b'["%b",%d]' % (b"1x" * padding + b"x" * (padding % 2), number)
        assert dumps(loads(text)) == text
        assert loads(b" " * padding + b"%d" % number) == number


@pytest.mark.parametrize("item", [0, "", 'a, [b], {"c"}\\'])
def test_the_limit_on_values_is_exact_whatever_the_strings_hold(item):
    assert not has_too_many_values(dumps([item] * MAX_VALUES))
    assert has_too_many_values(dumps([item] * (MAX_VALUES + 1)))


def test_strings_with_no_commas_between_them_count_too():
    assert has_too_many_values(dumps("," * 2 * MAX_VALUES) + b'""' * 3 * MAX_VALUES)
