"""Writes calls as a dialect's model would, for templates that leave them out of the history.

Without this, such a model sees results for calls that it never made. Each message is rewritten from
itself alone, so earlier turns stay the same and the engine's prompt cache holds.
"""

import json
from typing import Any

from proxy.formats.fields import fields_of
from proxy.jsonio import Json, as_object, load_object, objects_in, without
from proxy.parsing.dialect import Dialect


def calls_as_text(messages: list[Json], dialect: Dialect, keep_results: bool = False) -> list[Json]:
    """Results become the user's words, unless `keep_results` says that the template shows them."""
    turns: list[list[Json]] = []
    after_result = False
    for message in messages:
        if not isinstance(message, dict):  # that is the engine's to refuse
            turns.append([message])
            continue
        is_result = message.get("role") == "tool" and not keep_results
        if calls := objects_in(message.get("tool_calls")):
            content = _joined(message.get("content"), write_calls(dialect, calls))
            message = without(message, "tool_calls") | {"content": content}
        elif is_result:
            message = {"role": "user", "content": message.get("content") or ""}
        # Such templates often insist that the roles alternate.
        follows_user = bool(turns) and as_object(turns[-1][0]).get("role") == "user"
        if (is_result or after_result) and follows_user and message.get("role") == "user":
            turns[-1].append(message)
        else:
            turns.append([message])
        after_result = is_result
    return [
        turn[0] | {"content": _joined(*(each.get("content") for each in turn))}
        if len(turn) > 1
        else turn[0]
        for turn in turns
    ]


def write_calls(dialect: Dialect, calls: list[Json]) -> str:
    bodies = [_body(dialect, as_object(call.get("function")), at) for at, call in enumerate(calls)]
    if dialect.call_list:
        bodies = [f"[{', '.join(bodies)}]"]
    opener = "" if dialect.bare != "never" and not dialect.call_close else _first(dialect.call_open)
    opener = opener or _first(dialect.loose_open)
    # Models put a lone JSON object on a line of its own.
    is_on_own_line = (
        dialect.body[0] == "json-object" and dialect.call_close and not dialect.call_list
    )
    gap = "\n" if is_on_own_line else ""
    texts = [gap.join([opener, body, _first(dialect.call_close)]) for body in bodies]
    if not dialect.section_open:
        return "\n".join(texts)
    groups = texts if dialect.section_holds_one_call else ["\n".join(texts)]
    return "\n".join(
        f"{dialect.section_open[0]}\n{text}\n{dialect.section_close[0]}" for text in groups
    )


def _body(dialect: Dialect, function: Json, position: int) -> str:
    name, given = str(function.get("name")), function.get("arguments")
    arguments = as_object(load_object(given) if isinstance(given, str) else given)
    fields = fields_of(dialect)
    if dialect.body[0] == "json-object":
        return _json_object(fields, name, arguments)
    if dialect.body[0] == "elements":
        quote = '"' if fields.get("quoted_names") else ""
        return f"{quote}{name}{quote}{_marker(fields, 'name_close')}{_elements(fields, arguments)}"
    if id_close := _marker(fields, "id_close"):
        name = f"call{position}{id_close}{name}"
    name = dialect.usual_prefix + name + (f":{position}" if dialect.ids == "numbered" else "")
    if dialect.body[0] == "literal":
        opener, closer = fields.get("brackets", "()")
        return f"{name}{opener}{_pairs(fields, arguments, '=' if opener == '(' else ':')}{closer}"
    if dialect.body[0] == "tagged":
        return _tagged(fields, name, arguments)
    head = name + _marker(fields, "name_close") + (_marker(fields, "args_open") or "\n")
    return head + _json(arguments) + _marker(fields, "args_close")


def _json_object(fields: Json, name: str, arguments: Json) -> str:
    if fields.get("name_is_key"):
        return _json({name: arguments})
    name_key, args_key = _marker(fields, "name_keys"), _marker(fields, "args_keys")
    return _json({name_key or "name": name, args_key or "arguments": arguments})


def _tagged(fields: Json, name: str, arguments: Json) -> str:
    quote = '"' if fields.get("quoted_names") else ""
    frame = "\n" if fields.get("value_newline") else ""
    lines = [f"{quote}{name}{quote}{_marker(fields, 'name_close')}"]
    for key, value in arguments.items():
        tag = f"{_marker(fields, 'key_open')}{quote}{key}{quote}"
        if attribute := fields.get("type_attribute"):
            kind = fields["string_type"] if isinstance(value, str) else "false"
            tag += f' {attribute}="{kind}"'
        tag += _marker(fields, "key_close") + _marker(fields, "value_open")
        text = value if isinstance(value, str) else _json(value)
        lines.append(f"{tag}{frame}{text}{frame}{_marker(fields, 'value_close')}")
    return "\n".join([*lines, ""])


def _elements(fields: Json, value: Any) -> str:
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else _json(value)
    prefix, item_tag = _marker(fields, "tag_prefix"), fields.get("item_tag", "item")
    children = value.items() if isinstance(value, dict) else [(item_tag, item) for item in value]
    return "".join(
        f"{prefix}<{key}>{_elements(fields, child)}{prefix}</{key}>" for key, child in children
    )


def _pairs(fields: Json, values: Json, assign: str) -> str:
    return ", ".join(f"{key}{assign}{_literal(fields, value)}" for key, value in values.items())


def _literal(fields: Json, value: Any) -> str:
    quote = _marker(fields, "raw_quote")
    if quote and isinstance(value, str):
        return f"{quote}{value}{quote}"
    if quote and isinstance(value, dict):
        return f"{{{_pairs(fields, value, ':')}}}"
    if quote and isinstance(value, list):
        return f"[{', '.join(_literal(fields, item) for item in value)}]"
    return _json(value)


def _joined(*contents: Any) -> Any:
    """Contents are text, or lists of parts, which may hold images."""
    given = [content for content in contents if content]
    if all(isinstance(content, str) for content in given):
        return "\n".join(given)
    as_parts = (
        [{"type": "text", "text": item}] if isinstance(item, str) else item for item in given
    )
    return [part for parts in as_parts for part in objects_in(parts)]


def _marker(fields: Json, field: str) -> str:
    return _first(fields.get(field, ()))


def _first(spellings: tuple[str, ...]) -> str:
    return spellings[0] if spellings else ""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
