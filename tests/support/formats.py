"""Writes a call the way a row's model would."""

import json
from dataclasses import fields
from types import SimpleNamespace

from proxy.formats.fields import FORMATS


def flat(row):
    """Every field of every format as an attribute, with the row's value or else its default."""
    defaults = {f.name: f.default for body in FORMATS.values() for f in fields(body)}
    own = {f.name: getattr(part, f.name) for part in row.parts for f in fields(part)}
    return SimpleNamespace(**defaults | own)


def first(spellings):
    return spellings[0] if spellings else ""


def write_call(row, name, arguments):
    is_list, row = row.call_list and row.takes_lists, flat(row)
    body = BODIES[row.body[0]](row, name, arguments)
    if row.header_close:
        return (
            f"{row.channel_open[0]}{row.call_channel} {row.recipient_open[0]}"
            f"{row.name_prefix[0]}{name}{row.header_close[0]}{as_json(arguments)}"
        )
    if is_list:
        body = f"[{body}]"
    is_bare = row.bare == "start" and not row.call_open
    call = (
        ("" if is_bare else first(row.call_open or row.loose_open)) + body + first(row.call_close)
    )
    return first(row.section_open) + call + first(row.section_close)


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def json_object(row, name, arguments):
    if row.name_is_key:
        return as_json({name: arguments})
    return as_json({row.name_keys[0]: name, row.args_keys[0]: arguments})


def name_json(row, name, arguments):
    number = ":0" if row.ids == "numbered" else ""
    head = "a1b2c3d4e" * bool(row.id_close) + first(row.id_close)
    head += first(row.name_prefix) + name + number + first(row.name_close)
    head += "\n" * (row.bare == "start")
    return head + first(row.args_open) + as_json(arguments) + first(row.args_close)


def tagged(row, name, arguments):
    quote = '"' if row.quoted_names else ""
    frame = "\n" if row.value_newline else ""
    text = f"{quote}{name}{quote}{first(row.name_close)}"
    for key, value in arguments.items():
        is_text = isinstance(value, str)
        kind = row.string_type if is_text else "other"
        attribute = f' {row.type_attribute}="{kind}"' if row.type_attribute else ""
        text += f"{row.key_open[0]}{quote}{key}{quote}{attribute}{row.key_close[0]}"
        text += f"{first(row.value_open)}{frame}{value if is_text else as_json(value)}{frame}"
        text += row.value_close[0]
    return text


def literal(row, name, arguments):
    def raw(value):
        if isinstance(value, str):
            return row.raw_quote[0] + value + row.raw_quote[0]
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{raw(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(raw, value)) + "]"
        return as_json(value)

    if row.raw_quote:
        return first(row.name_prefix) + name + raw(arguments)
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def elements(row, name, arguments):
    def inside(value):
        if not isinstance(value, dict | list):
            return value if isinstance(value, str) else as_json(value)
        pairs = value.items() if isinstance(value, dict) else [(row.item_tag, v) for v in value]
        return "".join(f"{tag}{key}>{inside(item)}{tag}/{key}>" for key, item in pairs)

    tag = row.tag_prefix[0] + "<"
    return f'"{name}"{row.name_close[0]}{inside(arguments)}'


BODIES = {
    "json-object": json_object,
    "name-json": name_json,
    "tagged": tagged,
    "literal": literal,
    "elements": elements,
}


def markers_of(row):
    return sorted(row.markers)
