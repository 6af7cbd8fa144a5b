"""JSON's types, here called kinds, and JSON's idea of equal values.

A whole number has the kind `integer` however it is written, and any other number has the kind
`number`. So a schema whose type is `number` allows both kinds.
"""

from collections.abc import Hashable
from typing import Any

KINDS = ("string", "integer", "number", "boolean", "null", "object", "array")
ALL_KINDS = frozenset(KINDS)

# Tools in the wild name types as their own language does.
_SYNONYMS = {
    "str": "string", "text": "string", "int": "integer", "float": "number", "double": "number",
    "bool": "boolean", "dict": "object", "list": "array",
}  # fmt: skip
_KIND_BY_FIRST = {
    '"': "string", "t": "boolean", "f": "boolean", "n": "null", "{": "object", "[": "array",
}  # fmt: skip
_KIND_BY_CLASS = {str: "string", int: "integer", bool: "boolean", dict: "object", list: "array"}


def kind_of(text: str) -> str:
    """The kind of a value that is written as valid JSON."""
    if text[0] in _KIND_BY_FIRST:
        return _KIND_BY_FIRST[text[0]]
    return "integer" if text.lstrip("-").isdigit() or float(text).is_integer() else "number"


def kind_of_value(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _KIND_BY_CLASS.get(type(value), "null")


def kinds_named(given: Any) -> frozenset[str]:
    """What a schema's `type` allows. One that names nothing known allows everything."""
    words = [str(word).lower() for word in (given if isinstance(given, list) else [given])]
    named = ALL_KINDS.intersection(_SYNONYMS.get(word, word) for word in words)
    if not named or "any" in words:
        return ALL_KINDS
    return named | {"integer"} if "number" in named else named


def identity(value: Any) -> Hashable:
    """A key that equal values share: 1 equals 1.0 but not true, and key order does not count."""
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("array", *map(identity, value))
    if isinstance(value, bool):
        return ("boolean", value)
    scalar: Hashable = value
    return scalar
