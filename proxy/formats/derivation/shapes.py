"""Tells which format a rendered call has, where its inside stands, and what its fields are.

Each finder looks at the turn that holds the plain call. Its name, keys and values are known, so the
fields are the text between them.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from proxy.formats.derivation import markers
from proxy.formats.derivation.probes import (
    EDGE,
    FIRST_ITEM,
    FIRST_KEY,
    NESTED,
    NUMBER,
    NUMBER_KEY,
    PLAIN,
    SECOND_KEY,
    WORD,
)
from proxy.jsonio import Json

_CLOSING = {"{": "}", "(": ")"}
_KEY = r"""["']([^"'\n]{1,60})["']\s*:\s*"""
_OPENS_JSON = rf"""\{{\s*["']{FIRST_KEY}["']"""
_ATTRIBUTES = re.compile(r"""(?:\s+[\w-]+=(?:"[^"]*"|'[^']*'))*""")
_TYPE = re.compile(r"""\s+([\w-]+)=["']?(\w+)["']?""")


class Shape(NamedTuple):
    fields: Json
    start: int
    end: int


def find(text: str, nested_text: str) -> Iterator[Shape]:
    """The formats that the call in `text` may have. `nested_text` holds the nested call."""
    if PLAIN.name in text and FIRST_KEY in text:
        finders: list[Callable[[str], Shape | None]] = [_json_object, _name_json, _literal]
        shapes = [finder(text) for finder in finders]
        shapes.append(_elements(text, nested_text) or _tagged(text, nested_text))
        yield from filter(None, shapes)


def _json_object(text: str) -> Shape | None:
    arguments_at = text.find(FIRST_KEY)
    name = re.search(rf"""(?:{_KEY})?["']{PLAIN.name}["'](\s*:)?""", text)
    if not name or not (name[1] or name[2]) or (start := _enclosing(text, name.start())) < 0:
        return None
    fields: Json = {"body": ["json-object"]}
    holder = re.search(_KEY + _OPENS_JSON, text)
    if name[2]:
        fields["name_is_key"] = True
    elif holder:
        fields |= {"name_keys": [name[1]], "args_keys": _args_keys(holder[1])}
    else:
        fields |= {"name_keys": [name[1]], "flat_arguments": True}
    while (outer := _enclosing(text, start)) >= 0 and (
        nest := re.search(rf"{_KEY}(?:\[\s*)?$", text[outer:start])
    ):
        fields["nest_keys"] = [*fields.get("nest_keys", []), nest[1]]
        start = outer
    end = closing(text, start)
    return Shape(fields, start, end) if end > arguments_at else None


def _args_keys(key: str) -> list[str]:
    """Models slip into the usual keys, whatever their template writes."""
    return list(dict.fromkeys([key, "arguments", "parameters"]))


def _name_json(text: str) -> Shape | None:
    arguments = re.search(_OPENS_JSON, text)
    start = text.rfind(PLAIN.name, 0, arguments.start()) if arguments else -1
    if not arguments or start < 0:
        return None
    fields: Json = {"body": ["name-json"]}
    between = text[start + len(PLAIN.name) : arguments.start()]
    _, has_id_first, id_close = text[:start].rpartition(PLAIN.id)
    if has_id_first and len(markers.split(id_close)) == 1:
        fields["id_close"], start = [id_close.strip()], start - len(PLAIN.id + id_close)
    if number := re.match(r":\d+", between):
        fields["ids"], between = "numbered", between[number.end() :]
    if PLAIN.id in between:
        tail, _, between = between.partition(PLAIN.id)
        fields["name_tail"] = [tail.strip()]
    if len(parts := markers.split(between)) > 1 and "name_tail" not in fields:
        fields["name_close"], between = parts[:1], markers.without_leading(between, parts[:1])
    fields["args_open"] = [between.strip()]
    return Shape(fields, start, closing(text, arguments.start()))


def _literal(text: str) -> Shape | None:
    call = re.search(rf"{PLAIN.name}\s*([({{])\s*{FIRST_KEY}\s*[=:]", text)
    if not call:
        return None
    fields: Json = {"body": ["literal"], "brackets": call[1] + _CLOSING[call[1]]}
    quote = _between(text, SECOND_KEY, WORD).strip()[1:].strip()
    if quote not in ('"', "'"):
        fields["raw_quote"] = [quote]
    return Shape(fields, call.start(), closing(text, call.start(1)))


def _elements(text: str, nested_text: str) -> Shape | None:
    prefix, closer, _ = text.partition(WORD)[2].partition(f"</{SECOND_KEY}>")
    before, opener, _ = text.partition(f"{prefix}<{FIRST_KEY}>")
    start = before.rfind(PLAIN.name)
    if not (prefix.strip() and closer and opener) or start < 0:
        return None
    name_close = before[start + len(PLAIN.name) :].strip()
    is_quoted = name_close.startswith('"')
    fields: Json = {
        "body": ["elements"],
        "name_close": [name_close.removeprefix('"')],
        "quoted_names": is_quoted,
        "tag_prefix": [prefix],
    }
    if item := re.search(rf"<([^<>]{{1,40}})>{FIRST_ITEM}", nested_text):
        fields["item_tag"] = item[1]
    return Shape(fields, start - is_quoted, text.find(closer) + len(closer))


def _tagged(text: str, nested_text: str) -> Shape | None:
    start = text.rfind(PLAIN.name, 0, text.find(FIRST_KEY))
    if start < 0 or WORD not in text:
        return None
    after_name = _between(text[start:], PLAIN.name, FIRST_KEY)
    after_key = _between(text, SECOND_KEY, WORD)
    after_value = text.partition(WORD)[2]
    fields: Json = {"body": ["tagged"]}
    fields["value_newline"] = after_key.endswith("\n") and after_value.startswith("\n")
    between_pairs = _between(text, EDGE, SECOND_KEY).strip()
    # The first value has line breaks, for which a template may quote it.
    before_edge = _between(text, FIRST_KEY, EDGE)
    if before_edge.startswith(after_key) and (quote := before_edge.removeprefix(after_key).strip()):
        unquote = between_pairs.partition(markers.first(after_value) or "<")[0]
        fields |= {"verbatim_open": [quote], "verbatim_close": [unquote]}
        between_pairs = between_pairs.removeprefix(unquote)
    key_open, value_close = markers.around_items(after_name, between_pairs, after_value.lstrip())
    name_close = after_name.rstrip().removesuffix(key_open)
    if all(item.startswith('"') for item in (name_close, after_key)):
        fields["quoted_names"], start = True, start - 1
        key_open, after_key = key_open.removesuffix('"'), after_key[1:]
        name_close = _ATTRIBUTES.sub("", name_close[1:], count=1)
        after_number_key = _between(nested_text, NUMBER_KEY, str(NUMBER))[1:]
        if (kind := _TYPE.match(after_key)) and after_number_key != after_key:
            fields |= {"type_attribute": kind[1], "string_type": kind[2]}
        after_key = _ATTRIBUTES.sub("", after_key, count=1)
    key_close = markers.first(after_key)
    if not markers.is_token(key_close) and not markers.tokens(after_key):
        key_close = after_key.strip()
    fields |= {
        # A call without arguments may lack whatever else stands before the first key.
        "name_close": [name_close.strip(), markers.first(name_close)],
        "key_open": [key_open],
        "key_close": [key_close],
        "value_open": [after_key.strip().removeprefix(key_close).strip()],
        "value_close": [value_close],
    }
    end = text.find(value_close, text.find(WORD)) + len(value_close)
    return Shape(fields, start, end)


def second_start(shape: Shape, text: str) -> int:
    """Where the second call's inside begins in the turn with two calls."""
    name_at = text.rfind(NESTED.name, 0, text.find(NUMBER_KEY))
    if "id_close" in shape.fields:
        return text.rfind(NESTED.id, 0, name_at)
    if shape.fields["body"] != ["json-object"]:
        return name_at - bool(shape.fields.get("quoted_names"))
    return text.find("{", shape.end)


def closing(text: str, start: int) -> int:
    """The end of the bracket that opens at `start`. No probe has a bracket inside a string."""
    opener, depth = text[start], 0
    for position in range(start, len(text)):
        depth += (text[position] == opener) - (text[position] == _CLOSING[opener])
        if not depth:
            return position + 1
    return len(text)


def _enclosing(text: str, position: int) -> int:
    """Where the brace that is still open at `position` stands, or -1."""
    depth = 0
    for at in reversed(range(position)):
        depth += (text[at] == "}") - (text[at] == "{")
        if depth < 0:
            return at
    return -1


def _between(text: str, start: str, end: str) -> str:
    return text.partition(start)[2].partition(end)[0]
