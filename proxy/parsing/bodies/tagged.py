"""A name, then keys and raw values between tags. A raw value has no escapes, so what follows a
closing tag decides whether it really closes the value."""

import re
from functools import partial
from json.encoder import encode_basestring
from typing import NamedTuple

from proxy.parsing.attempt import Attempt
from proxy.parsing.bodies import name_json
from proxy.parsing.buffer import Reading
from proxy.parsing.raw_value import RawValue
from proxy.parsing.values import MAX_KEY, Malformed
from proxy.schema.tool_schema import KINDS, ToolSchema

_QUOTED = re.compile(r"""\s*(["'])(.*?)\1(.*)""")
_MOST_CLOSERS = 3  # a call's, its section's, and one doubled


class _Key(NamedTuple):
    name: str
    attributes: str
    repairs: list[str]
    opened: bool


def read(attempt: Attempt) -> Reading[None]:
    buffer = attempt.buffer
    yield from _read_header(attempt)
    if not attempt.self_closed:
        start = buffer.position
        yield from buffer.space()
        is_json = (yield from buffer.peek()) == "{"
        if is_json or (yield from buffer.sees(attempt.marks.args_open)):
            if is_json:
                attempt.repair("the arguments are written as JSON")
            yield from name_json.read_arguments(attempt)
        else:
            buffer.seek(start)
            yield from _Pairs(attempt).read()
    attempt.end_call()


def _read_header(attempt: Attempt) -> Reading[None]:
    buffer, row = attempt.buffer, attempt.row
    yield from buffer.space()
    if (yield from buffer.peek()) in ('"', "'") and row.name_close:
        text, closer = yield from buffer.near(attempt.marks.attributes_end, MAX_KEY)
        name, attributes = _split_tag(attempt, text)
        if closer not in row.name_close or not attempt.name_chars.fullmatch(name):
            raise Malformed("the call's opening tag is malformed")
        buffer.skip(closer)
        attempt.set_name(name)
        attempt.self_closed = attributes.endswith("/")
    else:
        yield from attempt.read_name()
        if not (yield from buffer.take_after_space(attempt.marks.name_close)):
            return
    attempt.header_end = buffer.position


def _split_tag(attempt: Attempt, text: str) -> tuple[str, str]:
    """The name in a tag, and the attributes after it."""
    quoted = _QUOTED.fullmatch(text) if attempt.row.name_close else None
    name, attributes = (quoted[2], quoted[3]) if quoted else (text.strip(), "")
    if attempt.row.attribute_entities:
        name = name.replace("&quot;", '"').replace("&amp;", "&")
    return name, attributes


class _Pairs:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._row = attempt.row
        self._marks = attempt.marks
        self._schema = ToolSchema(attempt.tools.get(attempt.call.name))
        self._awaited = set(self._schema.properties)

    def read(self) -> Reading[None]:
        key = yield from self._key()
        if key:
            self._attempt.begin_arguments()
        comma = ""
        while key:
            for reason in key.repairs:
                self._attempt.repair(reason)
            self._awaited.discard(key.name)
            self._attempt.write(f"{comma}{encode_basestring(key.name)}: ")
            value = self._new_value(key)
            try:
                key = yield from self._value(value, key.opened)
            except Malformed:
                value.settle_as_text()
                raise
            value.close()
            comma = ", "

    def _key(self) -> Reading[_Key | None]:
        """Reads everything up to the next value, or nothing."""
        buffer, row, marks = self._buffer, self._row, self._marks
        start = buffer.position
        repairs = []
        opener = yield from buffer.take_after_space(marks.key_open)
        if not opener and not (row.value_open and self._awaited):
            return None
        if (yield from buffer.take(marks.key_open)):
            repairs.append("a key's opener is doubled")
        yield from buffer.space()
        text, closer = yield from buffer.near(marks.key_ends, MAX_KEY)
        name, attributes = _split_tag(self._attempt, text)
        closed = yield from buffer.take_after_space(marks.key_close)
        if not opener:
            repairs.append("a key's opener is missing")
        if not closed:
            repairs.append("a key's closer is missing")
        elif row.value_open and (yield from buffer.take_after_space(marks.key_close)):
            repairs.append("a key's closer is doubled")
        opened = closer and (yield from buffer.take_after_space(marks.value_open))
        if not (name and (closed or opened) and (opener or (opened and name in self._awaited))):
            buffer.seek(start)
            return None
        if row.value_open and not opened:
            repairs.append("a value's opener is missing")
        return _Key(name, attributes, repairs, bool(opened or not row.value_open))

    def _new_value(self, key: _Key) -> RawValue:
        row, write = self._row, self._attempt.write
        framed = row.value_newline or not key.opened
        written = re.search(rf"""\b{re.escape(row.type_attribute)}=["']?(\w+)""", key.attributes)
        if row.type_attribute and written:
            kinds = {"string"} if written[1] == row.string_type else set(KINDS)
            return RawValue(write, kinds, lambda kind, text: True, framed)
        allows = partial(self._schema.allows, key.name)
        return RawValue(write, self._schema.kinds(key.name), allows, framed)

    def _value(self, value: RawValue, opened: bool) -> Reading[_Key | None]:
        """Reads a value, and returns the key after it; None leaves the call's closer unread."""
        buffer, row = self._buffer, self._row
        if not opened and (yield from self._key()):
            raise Malformed("a key has no value")
        while marker := (yield from buffer.until(self._marks.value_ends, value.add)):
            start = buffer.position
            tag = marker.removeprefix("\n")
            if tag in row.value_close:
                buffer.skip(marker)
                if (yield from self._call_ends()):
                    return None
                if key := (yield from self._key()):
                    return key
            elif not opened:
                raise Malformed("a value has neither of its tags")
            else:
                key = (yield from self._key()) if tag in row.key_open else None
                if key.name in self._awaited if key else (yield from self._last_closer()):
                    self._attempt.repair("a value's closer is missing")
                    return key
            buffer.seek(start + len(marker))
            value.add(marker)
        raise Malformed("a value runs to the end of the reply")

    def _call_ends(self) -> Reading[bool]:
        start = self._buffer.position
        closed = yield from self._buffer.take_after_space(self._marks.closers)
        self._buffer.seek(start)
        return bool(closed) or (yield from self._call_or_end_follows())

    def _last_closer(self) -> Reading[bool]:
        """Whether closers stand here that only another call or the end follows."""
        start = self._buffer.position
        closers = 0
        while closers < _MOST_CLOSERS and (
            yield from self._buffer.take_after_space(self._marks.closers)
        ):
            closers += 1
        found = closers > 0 and (yield from self._call_or_end_follows())
        self._buffer.seek(start)
        return found

    def _call_or_end_follows(self) -> Reading[bool]:
        buffer, start = self._buffer, self._buffer.position
        yield from buffer.take_after_space(self._marks.section_open)
        name = ""
        if (yield from buffer.take_after_space(self._marks.call_open)):
            yield from buffer.space()
            yield from buffer.accept('"')
            name = yield from buffer.word(self._attempt.name_chars)
        buffer.seek(start)
        return name.strip() in self._attempt.tools or (yield from self._attempt.stops_naturally())
