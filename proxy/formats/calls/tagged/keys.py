"""Reads the key of a tagged argument, with the tags around it:

    <key>path</key><value>        or        <arg name="path" type="text">

Any of those tags may be missing, doubled or the wrong one. What is left must still show that this
is a key, and the less there is, the more it matters that the tool declares a key of that name.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.values import MAX_KEY

if TYPE_CHECKING:
    from proxy.formats.calls.tagged import Tagged

_AFTER_A_TAGS_NAME = re.compile(r"(\s\w+)?=$|>$")


class Tags:
    """The markers of a dialect and its format, grouped by where the reader looks for them."""

    def __init__(self, fields: "Tagged", dialect: Dialect) -> None:
        self.key_open = Markers(fields.key_open)
        self.key_close = Markers(fields.key_close)
        self.value_open = Markers(fields.value_open)
        self.value_close = Markers(fields.value_close)
        self.type_open = Markers(fields.type_open)
        self.type_close = Markers(fields.type_close)
        self.verbatim_open = Markers(fields.verbatim_open)
        self.in_verbatim = Markers(fields.verbatim_close, fields.value_close)
        # What a model writes by mistake in the place of a key's opener.
        self.wrong_key_open = Markers(dialect.call_open, dialect.section_open, fields.value_open)
        closers = dialect.call_close + dialect.section_close
        tags = fields.key_close + fields.key_open + fields.value_open + fields.value_close
        self.key_ends = Markers(tags, closers, ["\n"])
        # How the tag that a value's closer closes begins, whatever its attributes: <arg
        opens = fields.value_open or fields.key_open
        self.stems = tuple(_AFTER_A_TAGS_NAME.sub("", tag) or tag for tag in opens)
        value_closers = fields.value_close + fields.loose_value_close
        own_line = fields.key_open + closers + (value_closers if fields.value_newline else ())
        self.in_value = Markers(value_closers, closers, self.stems, ["\n" + t for t in own_line])


tags_of = lru_cache(maxsize=256)(Tags)


@dataclass
class Key:
    """A key, and how often each of the tags around it was written."""

    start: int
    name: str = ""
    attributes: str = ""
    openers: int = 0
    closers: int = 0
    has_wrong_opener: bool = False
    opens_value: bool = False

    def repairs(self) -> Iterator[str]:
        if self.has_wrong_opener:
            yield "another tag stands for a key's opener"
        elif self.openers != 1:
            yield f"a key's opener is {'doubled' if self.openers else 'missing'}"
        if self.closers != 1:
            yield f"a key's closer is {'doubled' if self.closers else 'missing'}"
        if not self.opens_value:
            yield "a value's opener is missing"


class Keys:
    """Reads the keys of one call, and remembers which have been given."""

    def __init__(self, fields: "Tagged", attempt: Attempt) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._tags = tags_of(fields, attempt.dialect)
        self._declared = attempt.tools.declared_keys(attempt.call.name)
        self._given: set[str] = set()  # of the declared keys

    def mark_as_given(self, name: str) -> None:
        if name in self._declared:
            self._given.add(name)

    def is_awaited(self, name: str) -> bool:
        return name in self._declared and name not in self._given

    def read(self) -> Reading[Key | None]:
        """Reads everything up to the next value, or nothing."""
        start = self._buffer.position
        yield from self._buffer.space()
        key = Key(self._buffer.position)
        if (yield from self._key_opener(key)):
            yield from self._key_name_and_closer(key)
        if not self._is_a_key(key):
            self._buffer.seek(start)
            return None
        key.opens_value |= not self._fields.value_open  # then the key's closer opens the value
        return key

    def _key_opener(self, key: Key) -> Reading[bool]:
        """Reads any opener, and says whether a key could follow."""
        buffer, tags = self._buffer, self._tags
        if (yield from buffer.take(tags.key_open)):
            key.openers = 2 if (yield from buffer.take(tags.key_open)) else 1
            return True
        key.has_wrong_opener = bool((yield from buffer.take(tags.wrong_key_open)))
        is_any_awaited = len(self._given) < len(self._declared)
        return key.has_wrong_opener or bool(self._fields.value_open and is_any_awaited)

    def _key_name_and_closer(self, key: Key) -> Reading[None]:
        buffer, tags = self._buffer, self._tags
        yield from buffer.space()
        written, end = yield from buffer.near(tags.key_ends, MAX_KEY)
        key.name, key.attributes = self._fields.split_tag(written)
        if (yield from buffer.take_after_space(tags.key_close)):
            # Where values have no opener, a second closer would be the start of the value.
            may_double = bool(self._fields.value_open)
            is_doubled = may_double and (yield from buffer.take_after_space(tags.key_close))
            key.closers = 2 if is_doubled else 1
        if end and (yield from buffer.take_after_space(tags.type_open)):
            _, closer = yield from buffer.near(tags.type_close, MAX_KEY)
            buffer.skip(closer)
        if end:
            key.opens_value = bool((yield from buffer.take_after_space(tags.value_open)))

    def _is_a_key(self, key: Key) -> bool:
        """The fewer of its tags are right, the more the schema must vouch for it."""
        if key.openers:
            return bool(key.name and (key.closers or key.opens_value))
        if not key.has_wrong_opener:
            return key.opens_value and self.is_awaited(key.name)
        if key.closers and key.opens_value:
            return bool(key.name)
        could_be_a_call = key.name in self._attempt.tools
        return bool(key.closers) and self.is_awaited(key.name) and not could_be_a_call
