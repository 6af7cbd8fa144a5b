"""Reads the keys and raw values of one tagged call.

A raw value has no escapes, so it may hold any tag as data. A tag therefore ends a value only where
what follows it makes sense: the next key, the call's closer, another call, or the reply's end. In

    <key>text</key><value>Values end at </value> as a rule.</value><key>path</key>...

the first closer is followed by prose, so it is part of the value. Of two closers in a row, the
first is data if the value opened that tag itself. Otherwise the model has doubled it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from json.encoder import encode_basestring
from typing import TYPE_CHECKING

from proxy.parsing import conversion, strays
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.raw_value import RawValue
from proxy.parsing.values import MAX_KEY, Malformed

if TYPE_CHECKING:
    from proxy.formats.bodies.tagged import Tagged

_MOST_CLOSERS = 3  # a call's, its section's, and one doubled
_MOST_PLACES = 64
_AFTER_A_TAGS_NAME = re.compile(r"(\s\w+)?=$|>$")
_TAG_ENDS = Markers([">", "/>", "<", "\n"])


class _Tags:
    """The markers of a row and its format, grouped by where the reader looks for them."""

    def __init__(self, fields: "Tagged", row: Dialect) -> None:
        self.key_open = Markers(fields.key_open)
        self.key_close = Markers(fields.key_close)
        self.value_open = Markers(fields.value_open)
        self.value_close = Markers(fields.value_close)
        # What a model writes by mistake in the place of a key's opener.
        self.wrong_key_open = Markers(row.call_open, row.section_open, fields.value_open)
        closers = row.call_close + row.section_close
        tags = fields.key_close + fields.key_open + fields.value_open + fields.value_close
        self.key_ends = Markers(tags, closers, ["\n"])
        # How the tag that a value's closer closes begins, whatever its attributes: <arg
        opens = fields.value_open or fields.key_open
        self.stems = tuple(_AFTER_A_TAGS_NAME.sub("", tag) or tag for tag in opens)
        value_closers = fields.value_close + fields.loose_value_close
        own_line = fields.key_open + closers + (value_closers if fields.value_newline else ())
        self.in_value = Markers(value_closers, closers, self.stems, ["\n" + t for t in own_line])


_tags_of = lru_cache(maxsize=256)(_Tags)


@dataclass
class _Key:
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


class Pairs:
    def __init__(self, fields: "Tagged", attempt: Attempt) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._markers = attempt.markers
        self._tags = _tags_of(fields, attempt.row)
        self._declared = attempt.tools.declared_keys(attempt.call.name)
        self._given: set[str] = set()  # of the declared keys
        self._next_key: _Key | None = None  # found while looking for a value's end
        self._no_doubles_before = 0  # so that a long row of closers is looked through only once

    def read(self) -> Reading[None]:
        attempt = self._attempt
        key = yield from self._key()
        if key:
            attempt.begin_arguments()
        comma = ""
        while key:
            attempt.write(f"{comma}{encode_basestring(key.name)}: ")
            yield from self._pair(key)
            key, comma = self._next_key, ", "
        if not comma:
            yield from self._check_nothing_was_meant()

    def _pair(self, key: _Key) -> Reading[None]:
        attempt = self._attempt
        for reason in key.repairs():
            attempt.repair(reason, key.start)
        if key.name in self._declared:
            self._given.add(key.name)
        if len(attempt.call.places) < _MOST_PLACES:
            attempt.call.places[key.name] = self._buffer.position
        value = self._new_value(key)
        try:
            yield from self._value(value, key.opens_value)
        except Malformed:
            value.break_off()
            raise
        value.close()

    def _check_nothing_was_meant(self) -> Reading[None]:
        """An opener straight after the name, that begins no call, may be a garbled argument."""
        start = self._buffer.position
        opener = yield from self._buffer.take_after_space(self._markers.openers)
        self._buffer.seek(start)
        if opener and not (yield from self._call_or_end_follows()):
            raise Malformed("an opener stands where the arguments belong")

    def _is_awaited(self, name: str) -> bool:
        return name in self._declared and name not in self._given

    def _key(self) -> Reading[_Key | None]:
        """Reads everything up to the next value, or nothing."""
        start = self._buffer.position
        yield from self._buffer.space()
        key = _Key(self._buffer.position)
        if (yield from self._key_opener(key)):
            yield from self._key_name_and_closer(key)
        if not self._is_a_key(key):
            self._buffer.seek(start)
            return None
        key.opens_value |= not self._fields.value_open  # then the key's closer opens the value
        return key

    def _key_opener(self, key: _Key) -> Reading[bool]:
        """Reads any opener, and says whether a key could follow."""
        buffer, tags = self._buffer, self._tags
        if (yield from buffer.take(tags.key_open)):
            key.openers = 2 if (yield from buffer.take(tags.key_open)) else 1
            return True
        key.has_wrong_opener = bool((yield from buffer.take(tags.wrong_key_open)))
        is_any_awaited = len(self._given) < len(self._declared)
        return key.has_wrong_opener or bool(self._fields.value_open and is_any_awaited)

    def _key_name_and_closer(self, key: _Key) -> Reading[None]:
        buffer, tags = self._buffer, self._tags
        yield from buffer.space()
        written, end = yield from buffer.near(tags.key_ends, MAX_KEY)
        key.name, key.attributes = self._fields.split_tag(written)
        if (yield from buffer.take_after_space(tags.key_close)):
            # Where values have no opener, a second closer would be the start of the value.
            may_double = bool(self._fields.value_open)
            is_doubled = may_double and (yield from buffer.take_after_space(tags.key_close))
            key.closers = 2 if is_doubled else 1
        if end:
            key.opens_value = bool((yield from buffer.take_after_space(tags.value_open)))

    def _is_a_key(self, key: _Key) -> bool:
        """The fewer of its tags are right, the more the schema must vouch for it."""
        if key.openers:
            return bool(key.name and (key.closers or key.opens_value))
        if not key.has_wrong_opener:
            return key.opens_value and self._is_awaited(key.name)
        if key.closers and key.opens_value:
            return bool(key.name)
        could_be_a_call = key.name in self._attempt.tools
        return bool(key.closers) and self._is_awaited(key.name) and not could_be_a_call

    def _new_value(self, key: _Key) -> RawValue:
        attempt, fields = self._attempt, self._fields
        is_text = None
        if fields.type_attribute:
            pattern = rf"""\b{re.escape(fields.type_attribute)}=["']?(\w+)"""
            written = re.search(pattern, key.attributes)
            is_text = written[1] == fields.string_type if written else None
        schema = conversion.of_key(attempt.schema, key.name)
        repair = partial(attempt.repair, at=self._buffer.position)
        framed = fields.value_newline or not key.opens_value
        return RawValue(attempt.write, schema, repair, framed, is_text)

    def _value(self, value: RawValue, opened: bool) -> Reading[None]:
        """Reads a value, and on through the key after it. The call's closer is left unread."""
        buffer, fields = self._buffer, self._fields
        if not opened and (yield from self._key()):
            raise Malformed("a key has no value")
        nested = 0  # tags like the value's own that it has opened, and not yet closed
        while marker := (yield from buffer.until(self._tags.in_value, value.add)):
            start, tag = buffer.position, marker.removeprefix("\n")
            if tag in fields.value_close or tag in fields.loose_value_close:
                buffer.skip(marker)
                if (yield from self._ends_at_closer(tag, is_nested=nested > 0)):
                    return
                nested -= nested > 0 and tag in fields.value_close
            elif tag not in self._tags.stems and (yield from self._ends_unclosed(tag, opened)):
                return
            elif tag.startswith(self._tags.stems):
                buffer.seek(start + len(marker))
                nested += yield from self._opens_a_tag(tag)
            buffer.seek(start + len(marker))
            value.add(marker)
        raise Malformed("a value runs to the end of the reply")

    def _opens_a_tag(self, begun: str) -> Reading[bool]:
        """Whether the tag that has `begun` is the value's own sort, and awaits a closer."""
        following = yield from self._buffer.peek()
        if begun in self._tags.stems and (following.isalnum() or following in ("_", "-")):
            return False
        _, end = yield from self._buffer.near(_TAG_ENDS, MAX_KEY)
        return end != "/>"

    def _ends_at_closer(self, closer: str, is_nested: bool) -> Reading[bool]:
        """Whether the closer that was just read ends the value, alone or with stray ones."""
        attempt, buffer, end = self._attempt, self._buffer, self._buffer.position
        is_own = closer in self._fields.value_close
        if not (yield from self._pair_ends()):
            if is_nested or end < self._no_doubles_before:
                return False
            while is_own and (yield from buffer.take_after_space(self._tags.value_close)):
                pass
            is_doubled = buffer.position > end
            while (yield from strays.take_closing_tag(attempt)):
                pass
            if buffer.position == end or not (yield from self._pair_ends()):
                self._no_doubles_before = buffer.position
                return False
            attempt.repair("a value's closer is doubled" if is_doubled else strays.STRAY, end)
        if not is_own:
            attempt.repair("a value's closer is misspelt", end - len(closer))
        return True

    def _ends_unclosed(self, tag: str, opened: bool) -> Reading[bool]:
        """Whether the key opener or call closer that stands unread ends a value with no closer."""
        start = self._buffer.position
        if not opened:
            raise Malformed("a value has neither of its tags")
        key = (yield from self._key()) if tag in self._fields.key_open else None
        if not (self._is_awaited(key.name) if key else (yield from self._last_closer())):
            return False
        self._attempt.repair("a value's closer is missing", start)
        self._next_key = key
        return True

    def _pair_ends(self) -> Reading[bool]:
        """Whether the next key follows, which is then read, or else the call's end."""
        self._next_key = yield from self._key()
        if self._next_key:
            return True
        start = self._buffer.position
        closed = yield from self._buffer.take_after_space(self._markers.closers)
        self._buffer.seek(start)
        return bool(closed) or (yield from self._call_or_end_follows())

    def _last_closer(self) -> Reading[bool]:
        """Whether closers stand here that only another call or the end follows."""
        start = self._buffer.position
        closers = 0
        while closers < _MOST_CLOSERS and (
            yield from self._buffer.take_after_space(self._markers.closers)
        ):
            closers += 1
        found = closers > 0 and (yield from self._call_or_end_follows())
        self._buffer.seek(start)
        return found

    def _call_or_end_follows(self) -> Reading[bool]:
        attempt, buffer, start = self._attempt, self._buffer, self._buffer.position
        yield from buffer.take_after_space(self._markers.section_open)
        name = ""
        if (yield from buffer.take_after_space(self._markers.call_open)):
            yield from buffer.space()
            yield from buffer.accept('"')
            name = (yield from buffer.word(attempt.name_chars)).strip()
        buffer.seek(start)
        return bool(name and attempt.tools.meant_by(name)) or (yield from attempt.stops_naturally())
