"""A call that is a name, and then keys and raw values between tags:

    read_file<key>path</key><value>a.py</value>
    "read_file"><arg name="path" type="text">a.py</arg>

A raw value has no quotes and no escapes. That raises two questions, which this file answers: where
a value ends (see `_Pairs._value`), and what type it has (see `_Pairs._new_value`).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from json.encoder import encode_basestring
from typing import Any

from proxy.formats.json_arguments import JsonArguments
from proxy.formats.rules import ANY_KEY, raw_text
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, any_of
from proxy.parsing.dialect import Dialect, Spellings
from proxy.parsing.raw_value import RawValue
from proxy.parsing.values import MAX_KEY, Malformed
from proxy.schema.gbnf import Grammar, any_text, either, text
from proxy.schema.tool_schema import KINDS, ToolSchema

_QUOTED = re.compile(r"""\s*(["'])(.*?)\1(.*)""")
_MOST_CLOSERS = 3  # a call's, its section's, and one doubled
_MOST_COUNTED = 64  # llama-server refuses large counted repetitions


@dataclass(frozen=True)
class Tagged(JsonArguments):
    name = "tagged"
    needs = ("call_close", "key_open", "key_close", "value_close")
    ends_with_bracket = False

    name_close: Spellings = ()  # > in "read_file">
    key_open: Spellings = ()  # <key>, or <arg name=
    key_close: Spellings = ()  # </key>, or >
    value_open: Spellings = ()  # <value>, or nothing
    value_close: Spellings = ()  # </value>, or </arg>
    value_newline: bool = False  # a value stands on lines of its own, between its tags
    quoted_names: bool = False  # "path" rather than path
    attribute_entities: bool = False  # &quot; and &amp; in a name stand for " and &
    type_attribute: str = ""  # type in type="text"
    string_type: str = ""  # text in the same

    def further_needs(self) -> Iterator[tuple[str, str]]:
        if self.type_attribute:
            yield "type_attribute", "string_type"

    def read(self, attempt: Attempt) -> Reading[None]:
        yield from self._read_name(attempt)
        if not attempt.self_closed:
            yield from self._read_pairs_or_json(attempt)
        attempt.end_call()

    def _read_name(self, attempt: Attempt) -> Reading[None]:
        buffer = attempt.buffer
        yield from buffer.space()
        if (yield from buffer.peek()) in ('"', "'") and self.name_close:
            tag_ends = any_of(self.name_close, attempt.markers.opener_spellings, ("\n",))
            written, closer = yield from buffer.near(tag_ends, MAX_KEY)
            name, attributes = self.split_tag(written)
            if closer not in self.name_close or not attempt.name_chars.fullmatch(name):
                raise Malformed("the call's opening tag is malformed")
            buffer.skip(closer)
            attempt.set_name(name)
            attempt.self_closed = attributes.endswith("/")
        else:
            yield from attempt.read_name()
            if not (yield from buffer.take_after_space(any_of(self.name_close))):
                return
        attempt.header_end = buffer.position

    def _read_pairs_or_json(self, attempt: Attempt) -> Reading[None]:
        buffer, start = attempt.buffer, attempt.buffer.position
        yield from buffer.space()
        if (yield from buffer.peek()) == "{":
            attempt.repair("the arguments are written as JSON")
        elif not (yield from buffer.sees(any_of(self.args_open))):
            buffer.seek(start)
            return (yield from _Pairs(self, attempt).read())
        return (yield from self.read_arguments(attempt))

    def split_tag(self, written: str) -> tuple[str, str]:
        """The name in a tag, and the attributes after it."""
        quoted = _QUOTED.fullmatch(written) if self.name_close else None
        name, attributes = (quoted[2], quoted[3]) if quoted else (written.strip(), "")
        if self.attribute_entities:
            name = name.replace("&quot;", '"').replace("&amp;", "&")
        return name, attributes

    def grammar(self, grammar: Grammar, row: Dialect, name: str, parameters: Any) -> str:
        schema = ToolSchema(parameters)
        head = self._name_grammar(name)
        if self.type_attribute:  # such a model numbers its calls too
            head += ' (" " [a-z]{1,12} "=\\"" [0-9]{1,4} "\\"")?'
        head += f" {any_text(self.name_close)}"
        keys = list(map(self._name_grammar, schema.properties))
        if schema.invites_other_keys:
            keys.append(rf'"\"" {ANY_KEY} "\""' if self.quoted_names else ANY_KEY)
        if not keys:
            return head
        pair = self._pair_grammar(grammar, either(keys))
        if schema.invites_other_keys or len(keys) >= _MOST_COUNTED:
            return f"{head} {pair}*"
        return f"{head} {pair}{{0,{len(keys)}}}"

    def _pair_grammar(self, grammar: Grammar, key: str) -> str:
        if self.type_attribute:
            attribute = text(f' {self.type_attribute}="')
            key += f' {attribute} [a-z]{{1,12}} "\\""'
        opener = f"gap {any_text(self.value_open)}" if self.value_open else ""
        tag = f"{any_text(self.key_open)} {key} {any_text(self.key_close)} {opener}"
        return grammar.define(f"gap {tag} {raw_text(grammar, self.value_close)}")

    def _name_grammar(self, name: str) -> str:
        if self.attribute_entities:
            name = name.replace("&", "&amp;").replace('"', "&quot;")
        return text(f'"{name}"' if self.quoted_names else name)


@dataclass
class _Key:
    """A key, and how often each of the tags around it was written."""

    name: str = ""
    attributes: str = ""
    openers: int = 0
    closers: int = 0
    opens_value: bool = False

    def repairs(self) -> Iterator[str]:
        for tag, count in (("opener", self.openers), ("closer", self.closers)):
            if count != 1:
                yield f"a key's {tag} is {'doubled' if count else 'missing'}"
        if not self.opens_value:
            yield "a value's opener is missing"


class _Pairs:
    """Reads the keys and values of one call."""

    def __init__(self, fields: Tagged, attempt: Attempt) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._markers = attempt.markers
        self._schema = ToolSchema(attempt.tools.get(attempt.call.name))
        self._awaited = set(self._schema.properties)  # declared, and not yet given

        closers = attempt.row.call_close + attempt.row.section_close
        tags = fields.key_close + fields.key_open + fields.value_open + fields.value_close
        self._key_ends = any_of(tags, closers, ("\n",))
        own_line = fields.key_open + closers + (fields.value_close if fields.value_newline else ())
        self._value_ends = any_of(fields.value_close, closers, tuple("\n" + t for t in own_line))

    def read(self) -> Reading[None]:
        key = yield from self._key()
        if key:
            self._attempt.begin_arguments()
        comma = ""
        while key:
            for reason in key.repairs():
                self._attempt.repair(reason)
            self._awaited.discard(key.name)
            self._attempt.write(f"{comma}{encode_basestring(key.name)}: ")
            value = self._new_value(key)
            try:
                key = yield from self._value(value, key.opens_value)
            except Malformed:
                value.settle_as_text()
                raise
            value.close()
            comma = ", "

    def _key(self) -> Reading[_Key | None]:
        """Reads everything up to the next value, or nothing."""
        start = self._buffer.position
        key = yield from self._key_tags()
        if not self._is_a_key(key):
            self._buffer.seek(start)
            return None
        key.opens_value |= not self._fields.value_open  # then the key's closer opens the value
        return key

    def _key_tags(self) -> Reading[_Key]:
        """Reads what may be a key with its tags, any of which may be missing or doubled."""
        buffer, fields, key = self._buffer, self._fields, _Key()
        key_open, key_close = any_of(fields.key_open), any_of(fields.key_close)
        if (yield from buffer.take_after_space(key_open)):
            key.openers = 2 if (yield from buffer.take(key_open)) else 1
        elif not (fields.value_open and self._awaited):
            return key
        yield from buffer.space()
        written, end = yield from buffer.near(self._key_ends, MAX_KEY)
        key.name, key.attributes = fields.split_tag(written)
        if (yield from buffer.take_after_space(key_close)):
            # Where values have no opener, a second closer would be the start of the value.
            is_doubled = fields.value_open and (yield from buffer.take_after_space(key_close))
            key.closers = 2 if is_doubled else 1
        if end:
            key.opens_value = bool((yield from buffer.take_after_space(any_of(fields.value_open))))
        return key

    def _is_a_key(self, key: _Key) -> bool:
        if key.openers:
            return bool(key.name and (key.closers or key.opens_value))
        return key.opens_value and key.name in self._awaited

    def _new_value(self, key: _Key) -> RawValue:
        """A type that is written in the key's tag decides. Otherwise the tool's schema does."""
        fields, write = self._fields, self._attempt.write
        framed = fields.value_newline or not key.opens_value
        pattern = rf"""\b{re.escape(fields.type_attribute)}=["']?(\w+)"""
        if fields.type_attribute and (written := re.search(pattern, key.attributes)):
            kinds = {"string"} if written[1] == fields.string_type else set(KINDS)
            return RawValue(write, kinds, lambda kind, text: True, framed)
        allows = partial(self._schema.allows, key.name)
        return RawValue(write, self._schema.kinds(key.name), allows, framed)

    def _value(self, value: RawValue, opened: bool) -> Reading[_Key | None]:
        """Reads a value, and returns the key after it; None leaves the call's closer unread.

        A value may hold any tag as data, so a tag ends it only where what follows makes sense.
        """
        buffer, fields = self._buffer, self._fields
        if not opened and (yield from self._key()):
            raise Malformed("a key has no value")
        while marker := (yield from buffer.until(self._value_ends, value.add)):
            start = buffer.position
            tag = marker.removeprefix("\n")
            if tag in fields.value_close:
                buffer.skip(marker)
                if (yield from self._call_ends()):
                    return None
                if key := (yield from self._key()):
                    return key
            elif not opened:
                raise Malformed("a value has neither of its tags")
            else:
                key = (yield from self._key()) if tag in fields.key_open else None
                if key.name in self._awaited if key else (yield from self._last_closer()):
                    self._attempt.repair("a value's closer is missing")
                    return key
            buffer.seek(start + len(marker))
            value.add(marker)
        raise Malformed("a value runs to the end of the reply")

    def _call_ends(self) -> Reading[bool]:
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
        buffer, start = self._buffer, self._buffer.position
        yield from buffer.take_after_space(self._markers.section_open)
        name = ""
        if (yield from buffer.take_after_space(self._markers.call_open)):
            yield from buffer.space()
            yield from buffer.accept('"')
            name = yield from buffer.word(self._attempt.name_chars)
        buffer.seek(start)
        return name.strip() in self._attempt.tools or (yield from self._attempt.stops_naturally())
