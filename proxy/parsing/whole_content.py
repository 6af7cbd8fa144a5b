"""A JSON call in the wrong wrapper, or in none, that is the whole of the content.

A model whose calls are JSON objects often writes the right object bare, in a code fence, or in a
tag of its own invention:

    <request>{"name": "read_file", "arguments": {"path": "a.py"}}</request>

Inside an answer the same text would be an example. So it counts only if it names an offered tool
and nothing else is said. Reading stops at the first character that rules this out, which for an
ordinary answer is its first.
"""

import re
from dataclasses import replace
from functools import lru_cache

from proxy.parsing import strays
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Buffer, Markers, Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.frame import SEPARATORS, Frame, checked_calls
from proxy.parsing.lexicon import CODE_QUOTES
from proxy.parsing.output import Call
from proxy.parsing.values import Malformed

FIRST_CHARACTERS = ("{", "[", "<", "`", "~")

_FENCE = Markers(["```", "~~~"])
_FENCE_RUN = re.compile("[`~]*")
_LANGUAGE = re.compile(r"[\w-]*")
_CAPITALS = re.compile("[A-Z_/]*")
_MOST_WRAPPERS = 2  # a fence, and a tag inside it


@lru_cache(maxsize=256)
def with_objects_only(dialect: Dialect) -> Dialect | None:
    """The dialect with just its formats whose calls are JSON objects, if it has any."""
    formats = tuple(format for format in dialect.formats if format.first_character == "{")
    return replace(dialect, formats=formats) if formats else None


def read(attempt: Attempt) -> Reading[list[Call]]:
    """The calls that make up the rest of the reply. Raises Malformed if anything else is there."""
    attempt.ambiguous = attempt.is_foreign = True
    yield from _wrapped_calls(attempt)
    while not (yield from attempt.stops_naturally()):
        yield from _wrapped_calls(attempt)
    attempt.finished[-1].end = attempt.buffer.position
    return checked_calls(attempt)


def _wrapped_calls(attempt: Attempt) -> Reading[None]:
    buffer = attempt.buffer
    wrappers: list[str] = []
    while len(wrappers) < _MOST_WRAPPERS and (wrapper := (yield from _opener(attempt))):
        wrappers.append(wrapper)
    before = len(attempt.finished)
    while True:
        yield from Frame(attempt, lambda calls: None).read_call_or_list()
        yield from buffer.take_after_space(SEPARATORS)
        yield from buffer.space()
        if (yield from buffer.peek()) != "{":
            break
    if len(attempt.finished) == before:
        raise Malformed("the list holds no call")
    for wrapper in reversed(wrappers):
        yield from _stray_closers(attempt)
        if wrapper == "tag":
            yield from _other_closing_tag(attempt)
        elif (yield from buffer.take_after_space(_FENCE)):
            yield from buffer.word(_FENCE_RUN)
    yield from _stray_closers(attempt)


def _opener(attempt: Attempt) -> Reading[str]:
    """Reads the opener of a fence or of a tag, and says which; or reads only blank space."""
    buffer = attempt.buffer
    yield from buffer.space()
    if (yield from buffer.take(_FENCE)):
        yield from buffer.word(_FENCE_RUN)
        yield from buffer.word(_LANGUAGE)
        return "fence"
    if (yield from buffer.sees(attempt.markers.in_text_with_calls)) not in ("", *CODE_QUOTES):
        raise Malformed("the dialect's own markers are read by their own rules")
    return "tag" if (yield from _tag(buffer)) else ""


def _tag(buffer: Buffer) -> Reading[bool]:
    """Reads a tag such as <do>, <|do|> or [DO], or nothing."""
    start = buffer.position
    if (yield from buffer.accept("<")):
        first = yield from buffer.peek()
        is_begun = first.isalpha() or first == "|"
        found = is_begun and bool((yield from strays.read_rest_of_tag(buffer)))
    else:
        is_begun = (yield from buffer.accept("[")) and bool((yield from buffer.word(_CAPITALS)))
        found = is_begun and (yield from buffer.accept("]"))
    if not found:
        buffer.seek(start)
    return found


def _other_closing_tag(attempt: Attempt) -> Reading[None]:
    """Reads a closer that is not spelt as XML's are. A tag before a call opens that one instead."""
    buffer, start = attempt.buffer, attempt.buffer.position
    yield from buffer.space()
    if not (yield from buffer.sees(attempt.markers.meaningful)) and (yield from _tag(buffer)):
        end = buffer.position
        yield from buffer.space()
        start = start if (yield from buffer.peek()) == "{" else end
    buffer.seek(start)


def _stray_closers(attempt: Attempt) -> Reading[None]:
    yield from strays.take_inside(attempt)
    while (yield from attempt.buffer.take_after_space(attempt.markers.spare_closers)):
        yield from strays.take_inside(attempt)
