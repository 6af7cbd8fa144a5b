"""JSON keeps what orjson alone would lose."""

import pytest

from proxy.jsonio import dumps, loads


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**40 + 1])
def test_a_long_integer_survives_at_every_offset(number):
    for padding in [*range(20), 9000]:
        text = b'["%b",%d]' % (b"1x" * padding + b"x" * (padding % 2), number)
        assert dumps(loads(text)) == text
        assert loads(b" " * padding + b"%d" % number) == number
