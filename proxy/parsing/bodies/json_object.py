"""One JSON object that holds both the name and the arguments."""

import json

from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Reading
from proxy.parsing.values import JsonReader, Malformed
from proxy.schema.tool_schema import ToolSchema

_MAX_NESTING = 3
_ENVELOPE_KEYS = ("type", "id")


def read(attempt: Attempt, nesting: int = 0) -> Reading[None]:
    if nesting > _MAX_NESTING or not (yield from attempt.buffer.accept("{")):
        raise Malformed("no JSON object follows the opener")
    reader = _Members(attempt, nesting)
    yield from JsonReader(attempt.buffer, len).items("}", reader.member)
    if not reader.held_calls:
        reader.settle()
        attempt.end_call()


class _Members:
    def __init__(self, attempt: Attempt, nesting: int) -> None:
        self.held_calls = False
        self._attempt = attempt
        self._nesting = nesting
        self._has_arguments = False
        self._name_key = ""
        self._others: dict[str, str] = {}  # values as JSON text

    def member(self) -> Reading[None]:
        attempt, buffer, row = self._attempt, self._attempt.buffer, self._attempt.row
        if (yield from buffer.peek()) != '"':
            raise Malformed("a key is not a JSON string")
        key: str = json.loads((yield from attempt.read_json()))
        yield from buffer.space()
        if not (yield from buffer.accept(":")):
            raise Malformed("a key has no value")
        yield from buffer.space()
        first = yield from buffer.peek()
        named = bool(attempt.call.name)
        if row.name_is_key and not named:
            attempt.set_name(key)
        if self._has_arguments and (row.name_is_key or key in row.args_keys):
            raise Malformed("the arguments are given twice")
        if row.name_is_key or (first == "{" and self._holds_arguments(key)):
            self._has_arguments = True
            yield from attempt.read_json_arguments()
        elif key in row.nest_keys and first in ("{", "[") and not named:
            self.held_calls = True
            if (yield from buffer.accept("[")):
                yield from JsonReader(buffer, len).items("]", self._nested)
            else:
                yield from self._nested()
        else:
            known = key in row.name_keys + row.args_keys + _ENVELOPE_KEYS
            if attempt.ambiguous and not (known or row.flat_arguments):
                raise Malformed("the object has keys that no call has")
            self._others[key] = yield from attempt.read_json()
            if key in row.name_keys and first == '"' and not named:
                # With flat arguments, an unknown name may be an argument that is called "name".
                self._try_name(key, only_offered=row.flat_arguments)

    def settle(self) -> None:
        """Use the members that could not be placed until the object was whole."""
        attempt, row = self._attempt, self._attempt.row
        for key in row.name_keys:
            if not attempt.call.name and self._others.get(key, "").startswith('"'):
                self._try_name(key, only_offered=False)
        if not attempt.call.name:
            raise Malformed("the call has no name")
        if self._has_arguments:
            return
        rest = {key: text for key, text in self._others.items() if key != self._name_key}
        declared = ToolSchema(attempt.tools.get(attempt.call.name)).properties
        for key in rest:
            if self._holds_arguments(key):
                attempt.write_json_arguments(rest[key])
                return
        if rest.get("type") == '"function"' and "type" not in declared:
            rest = {key: rest[key] for key in rest if key not in _ENVELOPE_KEYS}
        if not row.flat_arguments and not rest.keys() <= set(_ENVELOPE_KEYS):
            raise Malformed("the call has no arguments key")
        if row.flat_arguments:
            pairs = (f"{json.dumps(key, ensure_ascii=False)}: {rest[key]}" for key in rest)
            attempt.write(", ".join(pairs))

    def _holds_arguments(self, key: str) -> bool:
        attempt, row = self._attempt, self._attempt.row
        if key not in row.args_keys:
            return False
        if not row.flat_arguments or key == row.args_keys[0]:
            return True
        # In a flat call, "input" may be one of the tool's own parameters.
        schema = ToolSchema(attempt.tools.get(attempt.call.name))
        if key not in schema.properties:
            return True
        return key not in self._others and "object" not in schema.kinds(key)

    def _try_name(self, key: str, only_offered: bool) -> None:
        name = json.loads(self._others[key])
        if name in self._attempt.tools or not only_offered:
            self._attempt.set_name(name)
            self._name_key = key

    def _nested(self) -> Reading[None]:
        return read(self._attempt, self._nesting + 1)
