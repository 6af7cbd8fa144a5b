"""Call ids, in the form that a dialect's template needs when the call comes back in the history.

Most templates take any id. Some refuse all but nine letters or digits. Others print the id where
the tool's name belongs, so it must be PREFIX.NAME:N, with a number that the history does not hold.
"""

import hashlib
import re
import secrets
import string
from collections.abc import Iterable

from proxy.parsing.dialect import Dialect

_ALPHABET = string.ascii_letters + string.digits
_NINE = re.compile(r"[A-Za-z0-9]{9}")
NUMBERED = re.compile(r"(.+):([0-9]{1,9})")


class CallIds:
    def __init__(self, dialect: Dialect, used: Iterable[str] = ()) -> None:
        self._style = dialect.ids
        self._prefix = dialect.usual_prefix
        self._used: set[str] = set()
        self._numbers: set[int] = set()
        self._searched_to: dict[int, int] = {}  # so that many repeats of one id stay linear
        for call_id in used:
            self.reserve(call_id)

    def new(self, name: str, number: int | None = None) -> str:
        if self._style == "free":
            return f"call_{secrets.token_hex(12)}"
        if self._style == "nine":
            return _nine(secrets.token_bytes(9))
        if number is None or f"{self._prefix}{name}:{number}" in self._used:
            wanted = number or 0
            number = self._searched_to.get(wanted, wanted)
            while number in self._numbers:
                number += 1
            self._searched_to[wanted] = number
        return self.reserve(f"{self._prefix}{name}:{number}")

    def acceptable(self, call_id: str, name: str) -> str:
        """`call_id`, or if the template would refuse it, the same replacement on every turn."""
        if self._style == "nine" and not _NINE.fullmatch(call_id):
            return _nine(hashlib.sha256(call_id.encode(errors="replace")).digest())
        if self._style == "numbered":
            return self.reserve(call_id) if NUMBERED.fullmatch(call_id) else self.new(name)
        return call_id

    def reserve(self, call_id: str) -> str:
        self._used.add(call_id)
        if numbered := NUMBERED.fullmatch(call_id):
            self._numbers.add(int(numbered[2]))
        return call_id


def _nine(entropy: bytes) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in entropy[:9])
