"""A call that is one JSON object, which holds both the name and the arguments:

    {"name": "read_file", "arguments": {"path": "a.py"}}

The keys may come in any order. In the usual order the arguments stream as they are read. A member
whose meaning depends on what follows is put aside until the object is whole.
"""

import json
from dataclasses import dataclass
from typing import Any

from proxy.formats.body import Body
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading, discard
from proxy.parsing.dialect import Dialect
from proxy.parsing.values import JsonReader, Malformed
from proxy.schema.gbnf import Grammar, text
from proxy.schema.tool_schema import ToolSchema

_MAX_NESTING = 3
_ENVELOPE_KEYS = ("type", "id")  # what a model copies from OpenAI's own form of a call


@dataclass(frozen=True)
class JsonObject(Body):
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

    def grammar(self, grammar: Grammar, row: Dialect, name: str, parameters: Any) -> str:
        if self.name_is_key:
            head = f'{_quoted(name)} ":" gap'
        else:
            head = f'{_quoted(self.name_keys[0])} ":" gap {_quoted(name)} "," gap'
            head += f' {_quoted(self.args_keys[0])} ":" gap'
        return f'"{{" gap {head} object gap "}}"'


def _quoted(value: str) -> str:
    return text(json.dumps(value, ensure_ascii=False))


class _CallObject:
    """Reads one object: a call, or a wrapper that holds calls under one of the `nest_keys`."""

    def __init__(self, fields: JsonObject, attempt: Attempt, nesting: int) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._nesting = nesting
        self._is_wrapper = False
        self._has_arguments = False
        self._name_key = ""
        self._put_aside: dict[str, str] = {}  # values as JSON text

    def read(self) -> Reading[None]:
        if self._nesting > _MAX_NESTING or not (yield from self._buffer.accept("{")):
            raise Malformed("no JSON object follows the opener")
        yield from JsonReader(self._buffer, discard).items("}", self._member)
        if not self._is_wrapper:
            self._settle_name()
            if not self._has_arguments:
                self._settle_arguments()
            self._attempt.end_call()

    def _member(self) -> Reading[None]:
        fields = self._fields
        key = yield from self._key()
        first = yield from self._buffer.peek()
        if self._has_arguments and (fields.name_is_key or key in fields.args_keys):
            raise Malformed("the arguments are given twice")
        if fields.name_is_key:
            self._attempt.set_name(key)
            yield from self._arguments()
        elif first == "{" and self._holds_arguments(key):
            yield from self._arguments()
        elif key in fields.nest_keys and first in ("{", "[") and not self._attempt.call.name:
            yield from self._nested_calls()
        else:
            yield from self._other_member(key)

    def _key(self) -> Reading[str]:
        """Reads a key and its colon, up to the value."""
        if (yield from self._buffer.peek()) != '"':
            raise Malformed("a key is not a JSON string")
        key: str = json.loads((yield from self._attempt.read_json()))
        yield from self._buffer.space()
        if not (yield from self._buffer.accept(":")):
            raise Malformed("a key has no value")
        yield from self._buffer.space()
        return key

    def _arguments(self) -> Reading[None]:
        self._has_arguments = True
        return self._attempt.read_json_arguments()

    def _nested_calls(self) -> Reading[None]:
        def nested() -> Reading[None]:
            return _CallObject(self._fields, self._attempt, self._nesting + 1).read()

        self._is_wrapper = True
        if (yield from self._buffer.accept("[")):
            yield from JsonReader(self._buffer, discard).items("]", nested)
        else:
            yield from nested()

    def _other_member(self, key: str) -> Reading[None]:
        attempt, fields = self._attempt, self._fields
        is_known = key in fields.name_keys + fields.args_keys + _ENVELOPE_KEYS
        if attempt.ambiguous and not (is_known or fields.flat_arguments):
            raise Malformed("the object has keys that no call has")
        self._put_aside[key] = yield from attempt.read_json()
        if key in fields.name_keys:
            # With flat arguments, an unknown name may be an argument that is called "name".
            self._try_name(key, only_offered=fields.flat_arguments)

    def _try_name(self, key: str, only_offered: bool) -> None:
        written = self._put_aside.get(key, "")
        if self._attempt.call.name or not written.startswith('"'):
            return
        name = json.loads(written)
        if name in self._attempt.tools or not only_offered:
            self._attempt.set_name(name)
            self._name_key = key

    def _settle_name(self) -> None:
        for key in self._fields.name_keys:
            self._try_name(key, only_offered=False)
        if not self._attempt.call.name:
            raise Malformed("the call has no name")

    def _settle_arguments(self) -> None:
        """No object stood under an arguments key, so they are among what was put aside."""
        attempt = self._attempt
        rest = {key: value for key, value in self._put_aside.items() if key != self._name_key}
        for key in rest:
            if self._holds_arguments(key):
                attempt.write_json_arguments(rest[key])
                return
        declared = ToolSchema(attempt.tools.get(attempt.call.name)).properties
        if rest.get("type") == '"function"' and "type" not in declared:
            rest = {key: rest[key] for key in rest if key not in _ENVELOPE_KEYS}
        if self._fields.flat_arguments:
            pairs = (f"{json.dumps(key, ensure_ascii=False)}: {rest[key]}" for key in rest)
            attempt.write(", ".join(pairs))
        elif not rest.keys() <= set(_ENVELOPE_KEYS):
            raise Malformed("the call has no arguments key")

    def _holds_arguments(self, key: str) -> bool:
        attempt, fields = self._attempt, self._fields
        if key not in fields.args_keys:
            return False
        if not fields.flat_arguments or key == fields.args_keys[0]:
            return True
        # In a flat call, "input" may be one of the tool's own parameters.
        schema = ToolSchema(attempt.tools.get(attempt.call.name))
        if key not in schema.properties:
            return True
        return key not in self._put_aside and "object" not in schema.kinds(key)
