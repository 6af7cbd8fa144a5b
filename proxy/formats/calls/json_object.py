"""A call that is one JSON object, which holds both the name and the arguments:

    {"name": "read_file", "arguments": {"path": "a.py"}}

The keys may come in any order. In the usual order the arguments stream as they are read. A member
whose meaning depends on what follows is put aside until the object is whole.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from proxy.formats.calls.base import BaseFormat, any_tool, as_json
from proxy.jsonio import Json
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import BLANK
from proxy.parsing.tools import Tools
from proxy.parsing.values import TRAILING_COMMA, Malformed
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import any_text, text

_MAX_NESTING = 3
_MOST_PUT_ASIDE = 10_000
_QUOTES = ('"', "'")
_ENDS_A_WRAPPER = Markers(["]", "</", "```"])
_API_ENVELOPE = "function"
_ENVELOPE_KEYS = ("type", "id", "tool_call_id")  # what a model copies from an API's form of a call
_ID = r'"\"" [a-zA-Z0-9_\u002d]{1,32} "\""'


@dataclass(frozen=True)
class JsonObject(BaseFormat):
    name = "json-object"
    needs = ("name_keys", "args_keys")
    first_character = "{"
    takes_lists = True

    name_keys: tuple[str, ...] = ("name",)  # "tool" in {"tool": "f", "input": {}}
    args_keys: tuple[str, ...] = ("arguments", "parameters")  # "input" in the same
    nest_keys: tuple[str, ...] = ()  # "function" in {"function": {"name": "f"}}
    flat_arguments: bool = False  # {"name": "f", "path": "a.py"}
    name_is_key: bool = False  # {"f": {"path": "a.py"}}

    def read(self, attempt: Attempt) -> Reading[None]:
        return _CallObject(self, attempt, nesting=0).read()

    def write(self, dialect: Dialect, name: str, arguments: Json, position: int) -> str:
        if self.name_is_key:
            return as_json({name: arguments})
        return as_json({self.name_keys[0]: name, self.args_keys[0]: arguments})

    def grammar(self, grammar: SchemaGrammar, dialect: Dialect, tools: Tools) -> str:
        compiler = grammar.compiler()
        blank, comma = compiler.blank, f"{compiler.blank} {compiler.comma}"

        def key(*names: str) -> str:
            return f"{any_text(map(as_json, names))} {compiler.colon}"

        between = compiler.colon if self.name_is_key else f"{comma} {key(*self.args_keys)}"
        between = grammar.define(between)
        call = any_tool(
            grammar, tools, as_json, lambda each: f"{between} {compiler.call_object(each)}"
        )
        if self.name_is_key:
            return f'"{{" {blank} {call} {blank} "}}"'
        # Some templates write a call's type or id before its name, or the id after its arguments.
        first = f"{key('type')} {text(as_json('function'))} | {key('tool_call_id')} {_ID}"
        members = f"(({first}) {comma})? {key(*self.name_keys)} {call} ({comma} {key('id')} {_ID})?"
        return f'"{{" {blank} {members} {blank} "}}"'

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        if self.name_is_key:
            return [BLANK.join(["{", as_json(name), ":"])]
        return [
            BLANK.join(["{", *kind, as_json(name_key), ":", as_json(name), ",", as_json(args_key)])
            for kind in ([], ['"type"', ":", '"function"', ","])
            for name_key in self.name_keys
            for args_key in self.args_keys
        ]


class _CallObject:
    """Reads one object: a call, or a wrapper that holds calls under one of the `nest_keys`."""

    def __init__(self, fields: JsonObject, attempt: Attempt, nesting: int) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._nesting = nesting
        self._is_wrapper = False
        self._has_arguments = False
        self._early_arguments: tuple[str, int] | None = None
        self._name_key = ""
        self._put_aside: dict[str, str] = {}  # values as JSON text
        self._places: dict[str, int] = {}  # where each of those began

    def read(self) -> Reading[None]:
        attempt, buffer = self._attempt, self._buffer
        if self._nesting > _MAX_NESTING or not (yield from buffer.accept("{")):
            raise Malformed("no JSON object follows the opener")
        yield from self._members()
        if self._is_wrapper:
            return
        self._settle_name()
        if not self._has_arguments:
            self._settle_arguments()
        elif not all(map(self._is_known, self._put_aside)) and (yield from buffer.peek()) == "}":
            # That brace is not surplus. An earlier one was, and it cut the arguments short.
            raise Malformed("the arguments close too early")
        attempt.end_call()

    def _members(self) -> Reading[None]:
        buffer = self._buffer
        comma_at = None
        while True:
            yield from buffer.space()
            if (yield from buffer.accept("}")):
                return self._repair(TRAILING_COMMA, comma_at) if comma_at else None
            yield from self._member()
            yield from buffer.space()
            comma_at = buffer.position
            if not (yield from buffer.accept(",")):
                break
        if (yield from buffer.accept("}")):
            return None
        if not (self._arguments_are_closed and (yield from self._call_ends())):
            raise Malformed("a comma or a closing bracket is missing")
        return self._repair("the call's outer brace is missing", buffer.position)

    @property
    def _arguments_are_closed(self) -> bool:
        if self._has_arguments or self._is_wrapper:
            return True
        return any(self._holds_arguments(key) for key in self._put_aside)

    def _call_ends(self) -> Reading[bool]:
        """Whether the model has ended the call, its list or its reply here. Reads nothing."""
        attempt, buffer = self._attempt, self._buffer
        return bool(
            (yield from buffer.sees(attempt.markers.structure_or_header))
            or (yield from buffer.sees(_ENDS_A_WRAPPER))
            or (yield from attempt.stops_naturally())
        )

    def _repair(self, reason: str, at: int) -> None:
        (self._attempt.repair_last_call if self._is_wrapper else self._attempt.repair)(reason, at)

    def _member(self) -> Reading[None]:
        fields, start = self._fields, self._buffer.position
        key = yield from self._key()
        first = yield from self._buffer.peek()
        if self._has_arguments and (fields.name_is_key or key in fields.args_keys):
            raise Malformed("the arguments are given twice", start)
        if fields.name_is_key:
            self._attempt.set_name(key, start)
            yield from self._arguments()
        elif first == "{" and self._holds_arguments(key):
            yield from self._arguments()
        elif key in fields.nest_keys and first in ("{", "[") and not self._attempt.call.name:
            yield from self._nested_calls()
        elif key == _API_ENVELOPE and first == "{" and not self._attempt.call.name:
            self._attempt.ambiguous = True  # a tool's definition has the same envelope
            self._attempt.repair("the call is in the API's envelope", start)
            yield from self._nested_calls()
        else:
            yield from self._other_member(key, first)

    def _key(self) -> Reading[str]:
        """Reads a key and its colon, up to the value."""
        if (yield from self._buffer.peek()) not in _QUOTES:
            raise Malformed("a key is not a JSON string")
        key: str = json.loads((yield from self._attempt.read_json()))
        yield from self._buffer.space()
        if not (yield from self._buffer.accept(":")):
            raise Malformed("a key has no value")
        yield from self._buffer.space()
        return key

    def _arguments(self) -> Reading[None]:
        self._has_arguments = True
        if self._attempt.call.name:
            yield from self._attempt.read_json_arguments()
        else:  # their types depend on the tool, which is not known yet
            start = self._buffer.position
            self._early_arguments = (yield from self._attempt.read_json()), start

    def _nested_calls(self) -> Reading[None]:
        buffer, self._is_wrapper = self._buffer, True
        is_list = yield from buffer.accept("[")
        while True:
            yield from buffer.space()
            if is_list and (yield from buffer.accept("]")):
                return
            yield from _CallObject(self._fields, self._attempt, self._nesting + 1).read()
            if not is_list:
                return
            yield from buffer.space()
            if not (yield from buffer.accept(",")) and (yield from buffer.peek()) != "]":
                raise Malformed("a comma or a closing bracket is missing")

    def _is_known(self, key: str) -> bool:
        return key in self._fields.name_keys + self._fields.args_keys + _ENVELOPE_KEYS

    def _other_member(self, key: str, first: str) -> Reading[None]:
        attempt, fields = self._attempt, self._fields
        # An answer in JSON is let go at the first member that no call would have.
        could_be_a_call = self._is_known(key) and first not in ("{", "[")
        if attempt.ambiguous and not (could_be_a_call or fields.flat_arguments):
            raise Malformed("the object has keys that no call has")
        if len(self._put_aside) >= _MOST_PUT_ASIDE:
            raise Malformed(f"the call has more than {_MOST_PUT_ASIDE} keys")
        self._places[key] = self._buffer.position
        self._put_aside[key] = yield from attempt.read_json()
        if key in fields.name_keys:
            # With flat arguments, an unknown name may be an argument that is called "name".
            self._try_name(key, only_offered=fields.flat_arguments)

    def _try_name(self, key: str, only_offered: bool) -> None:
        written = self._put_aside.get(key, "")
        if self._attempt.call.name or not written.startswith('"'):
            return
        name = json.loads(written)
        if name.strip() in self._attempt.tools or not only_offered:
            self._attempt.set_name(name, self._places[key])
            self._name_key = key

    def _settle_name(self) -> None:
        for key in self._fields.name_keys:
            self._try_name(key, only_offered=False)
        if not self._attempt.call.name:
            raise Malformed("the call has no name")
        if self._early_arguments:
            self._attempt.write_json_arguments(*self._early_arguments)

    def _settle_arguments(self) -> None:
        """No object stood under an arguments key, so they are among what was put aside."""
        attempt = self._attempt
        rest = {key: value for key, value in self._put_aside.items() if key != self._name_key}
        for key in rest:
            if self._holds_arguments(key):
                attempt.write_json_arguments(rest[key], self._places[key])
                return
        declared = attempt.tools.declared_keys(attempt.call.name)
        if rest.get("type") == '"function"' and "type" not in declared:
            rest = {key: rest[key] for key in rest if key not in _ENVELOPE_KEYS}
        if attempt.is_foreign and declared and not (rest and self._fields.flat_arguments):
            raise Malformed("the object only mentions a tool")
        if self._fields.flat_arguments:
            pairs = (f"{as_json(key)}: {rest[key]}" for key in rest)
            attempt.write_json_arguments("{" + ", ".join(pairs) + "}", attempt.call.start)
        elif not rest.keys() <= set(_ENVELOPE_KEYS):
            raise Malformed("the call has no arguments key")

    def _holds_arguments(self, key: str) -> bool:
        fields, schema = self._fields, self._attempt.schema
        if key not in fields.args_keys:
            return False
        if not fields.flat_arguments or key == fields.args_keys[0]:
            return True
        # In a flat call, "input" may be one of the tool's own parameters.
        if schema is None or key not in schema.keys:
            return True
        return key not in self._put_aside and "object" not in schema.property(key).kinds
