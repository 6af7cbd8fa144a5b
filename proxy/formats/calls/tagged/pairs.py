"""Reads the keys and raw values of one tagged call.

A raw value has no escapes, so it may hold any tag as data. A tag therefore ends a value only where
what follows it makes sense: the next key, the call's closer, another call, or the reply's end. In

    <key>text</key><value>Values end at </value> as a rule.</value><key>path</key>...

the first closer is followed by prose, so it is part of the value. Of two closers in a row, the
first is data if the value opened that tag itself. Otherwise the model has doubled it.
"""

import re
from functools import partial
from json.encoder import encode_basestring
from typing import TYPE_CHECKING

from proxy.formats.calls.tagged.keys import Key, Keys, tags_of
from proxy.parsing import conversion, strays
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading
from proxy.parsing.raw_value import RawValue
from proxy.parsing.values import MAX_KEY, Malformed

if TYPE_CHECKING:
    from proxy.formats.calls.tagged import Tagged

_MOST_CLOSERS = 3  # a call's, its section's, and one doubled
_MOST_PLACES = 64
_TAG_ENDS = Markers([">", "/>", "<", "\n"])


class Pairs:
    def __init__(self, fields: "Tagged", attempt: Attempt) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._markers = attempt.markers
        self._tags = tags_of(fields, attempt.dialect)
        self._keys = Keys(fields, attempt)
        self._next_key: Key | None = None  # found while looking for a value's end
        self._no_doubles_before = 0  # so that a long row of closers is looked through only once

    def read(self) -> Reading[None]:
        attempt = self._attempt
        key = yield from self._keys.read()
        if key:
            attempt.begin_arguments()
        comma = ""
        while key:
            attempt.write(f"{comma}{encode_basestring(key.name)}: ")
            yield from self._pair(key)
            key, comma = self._next_key, ", "
        if not comma:
            yield from self._check_nothing_was_meant()

    def _pair(self, key: Key) -> Reading[None]:
        attempt = self._attempt
        for reason in key.repairs():
            attempt.repair(reason, key.start)
        self._keys.mark_as_given(key.name)
        if len(attempt.call.places) < _MOST_PLACES:
            attempt.call.places[key.name] = self._buffer.position
        is_verbatim = bool((yield from self._buffer.take_after_space(self._tags.verbatim_open)))
        value = self._new_value(key, is_verbatim)
        try:
            yield from self._verbatim(value) if is_verbatim else self._value(value, key.opens_value)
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

    def _new_value(self, key: Key, is_verbatim: bool) -> RawValue:
        attempt, fields = self._attempt, self._fields
        schema = conversion.of_key(attempt.schema, key.name)
        # A model may also quote a list verbatim, because there is a `<` somewhere in it.
        is_text = True if is_verbatim and (not schema or "string" in schema.kinds) else None
        if fields.type_attribute:
            pattern = rf"""\b{re.escape(fields.type_attribute)}=["']?(\w+)"""
            written = re.search(pattern, key.attributes)
            is_text = written[1] == fields.string_type if written else None
        repair = partial(attempt.repair, at=self._buffer.position)
        framed = (fields.value_newline or not key.opens_value) and not is_verbatim
        return RawValue(attempt.write, schema, repair, framed, is_text)

    def _value(self, value: RawValue, opened: bool) -> Reading[None]:
        """Reads a value, and on through the key after it. The call's closer is left unread."""
        buffer, fields = self._buffer, self._fields
        if not opened and (yield from self._keys.read()):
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

    def _verbatim(self, value: RawValue) -> Reading[None]:
        """Like `_value`, for text that is quoted, and so may hold a whole call as data."""
        attempt, buffer, tags = self._attempt, self._buffer, self._tags
        while marker := (yield from buffer.until(tags.in_verbatim, value.add)):
            buffer.skip(marker)
            end = buffer.position
            if marker in self._fields.value_close:
                if (yield from self._last_closer(may_call_follow=False)):
                    self._next_key = None
                    return attempt.repair("a quoted value's closer is missing", end - len(marker))
            elif (yield from buffer.take(tags.verbatim_open)):
                continue  # XML writes the closer itself by dividing it between two quotes
            elif closer := (yield from buffer.take_after_space(tags.value_close)):
                if (yield from self._ends_at_closer(closer, is_nested=False)):
                    return None
            elif (yield from self._pair_ends()):
                return attempt.repair("a value's closer is missing", end)
            buffer.seek(end)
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
        key = (yield from self._keys.read()) if tag in self._fields.key_open else None
        if not (self._keys.is_awaited(key.name) if key else (yield from self._last_closer())):
            return False
        self._attempt.repair("a value's closer is missing", start)
        self._next_key = key
        return True

    def _pair_ends(self) -> Reading[bool]:
        """Whether the next key follows, which is then read, or else the call's end."""
        self._next_key = yield from self._keys.read()
        if self._next_key:
            return True
        start = self._buffer.position
        closed = yield from self._buffer.take_after_space(self._markers.closers)
        self._buffer.seek(start)
        return bool(closed) or (yield from self._call_or_end_follows())

    def _last_closer(self, may_call_follow: bool = True) -> Reading[bool]:
        """Whether closers stand here that only another call or the end follows."""
        start = self._buffer.position
        closers = 0
        while closers < _MOST_CLOSERS and (
            yield from self._buffer.take_after_space(self._markers.closers)
        ):
            closers += 1
        follows = self._call_or_end_follows if may_call_follow else self._attempt.stops_naturally
        found = closers > 0 and (yield from follows())
        self._buffer.seek(start)
        return found

    def _call_or_end_follows(self) -> Reading[bool]:
        attempt, buffer, start = self._attempt, self._buffer, self._buffer.position
        yield from buffer.take_after_space(self._markers.section_open)
        name = ""
        if (yield from buffer.take_after_space(self._markers.call_open)):
            yield from buffer.space()
            yield from buffer.accept('"')
            yield from buffer.space()
            name = (yield from buffer.word(attempt.name_chars)).strip()
        buffer.seek(start)
        return bool(name and attempt.tools.meant_by(name)) or (yield from attempt.stops_naturally())
