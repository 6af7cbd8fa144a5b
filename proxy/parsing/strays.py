"""Closers that close nothing: a surplus bracket, a doubled tag, or the closing tag of another
model's format. They carry no data, so beside a good call they are dropped.

Inside a call's wrapper any closing tag is stray. After the wrapper, one may belong to the answer,
as in `<details>CALL</details>`. There it is dropped only if no text came before the call, or if its
name has to do with calls.
"""

import re

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Buffer, Markers, Reading

STRAY = "a stray closer is dropped"

_BRACKETS = ("}", "]", ")")
_TAG_ENDS = Markers("<>\n")
_MAX_TAG = 64
_ABOUT_CALLS = re.compile("tool|call|func|invo|param|arg", re.IGNORECASE)
_SPACES = re.compile(r"[ \t\r]*")


def read_rest_of_tag(buffer: Buffer) -> Reading[str | None]:
    """Reads through the `>` of a tag that has begun, and returns what stood before it."""
    text, end = yield from buffer.near(_TAG_ENDS, _MAX_TAG)
    buffer.skip(end)
    return text if end == ">" else None


def take_closing_tag(attempt: Attempt) -> Reading[str]:
    """Reads blank space and one closing tag that is none of the dialect's markers, or nothing."""
    buffer, start = attempt.buffer, attempt.buffer.position
    yield from buffer.space()
    is_unknown = not (yield from buffer.sees(attempt.markers.meaningful))
    if is_unknown and (yield from buffer.accept("<")) and (yield from buffer.accept("/")):
        name = yield from read_rest_of_tag(buffer)
        if name:
            return name
    buffer.seek(start)
    return ""


def take_bracket(attempt: Attempt, brackets: tuple[str, ...] = _BRACKETS) -> Reading[bool]:
    """Reads blank space and one closing bracket that begins no marker, or nothing."""
    buffer, start = attempt.buffer, attempt.buffer.position
    yield from buffer.space()
    char = yield from buffer.peek()
    if char in brackets and not (yield from buffer.sees(attempt.markers.meaningful)):
        buffer.skip(char)
        return True
    buffer.seek(start)
    return False


def take_inside(attempt: Attempt) -> Reading[bool]:
    """Reads all stray closers that stand here, inside a wrapper. Says whether there were any."""
    buffer, start = attempt.buffer, attempt.buffer.position
    while (
        (yield from take_bracket(attempt))
        or (yield from take_closing_tag(attempt))
        or (yield from buffer.take_after_space(attempt.markers.inner_closers))
    ):
        pass
    return buffer.position > start


def take_after(attempt: Attempt) -> Reading[None]:
    """Drops the stray closers that follow a whole block of calls."""
    buffer, start = attempt.buffer, attempt.buffer.position
    while (yield from buffer.take_after_space(attempt.markers.spare_closers)) or (
        yield from _take_unknown_closer(attempt)
    ):
        attempt.repair_last_call(STRAY, start)


def _take_unknown_closer(attempt: Attempt) -> Reading[bool]:
    buffer, start = attempt.buffer, attempt.buffer.position
    if name := (yield from take_closing_tag(attempt)):
        is_stray = not attempt.follows_text or bool(_ABOUT_CALLS.search(name))
    elif is_stray := (yield from take_bracket(attempt)):
        # A bracket that was written apart from the call, with words after it, begins the answer.
        end = buffer.position
        if end > start + 1:
            yield from buffer.word(_SPACES)
            is_stray = not (yield from buffer.peek()).isalnum()
            buffer.seek(end)
    if not is_stray:
        buffer.seek(start)
    return is_stray
