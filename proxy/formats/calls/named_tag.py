"""A call whose opening tag names the tool in an attribute, with the arguments as JSON inside:

    <call id="7" name="read_file">{"path": "a.py"}</call>

The opener is the tag as far as its first attribute. The object inside may also be a whole call.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from proxy.formats.calls.base import BaseFormat, any_tool, as_json
from proxy.formats.calls.json_object import JsonObject
from proxy.jsonio import Json
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading
from proxy.parsing.dialect import Dialect
from proxy.parsing.tools import Tools
from proxy.parsing.values import MAX_KEY, Malformed
from proxy.schema.compiler.grammar import SchemaGrammar

_TAG_ENDS = Markers("<>")
_GLANCE = 64
_ATTRIBUTE = re.compile(r"""\s*(name|id|type|index)\s*=\s*("[^"]*"|'[^']*'|[^\s"'/]+)\s*""")
_WHOLE_CALL = re.compile(r'\{\s*"name":\s*"([^"]*)"\s*,\s*"(?:arguments|parameters)"')


@dataclass(frozen=True)
class NamedTag(BaseFormat):
    name = "named-tag"
    needs = ("call_close",)

    def read(self, attempt: Attempt) -> Reading[None]:
        buffer, start = attempt.buffer, attempt.buffer.position
        tag, end = yield from buffer.near(_TAG_ENDS, MAX_KEY)
        # An attribute of another name could be an argument, which must not be lost.
        if end != ">" or _ATTRIBUTE.sub("", tag) not in ("", "/"):
            raise Malformed("the call's opening tag is malformed")
        buffer.skip(end)
        name = dict(_ATTRIBUTE.findall(tag)).get("name", "").strip("\"'")
        if name:
            attempt.set_name(name, start)
        attempt.self_closed = bool(name) and tag.endswith("/")
        if not attempt.self_closed:
            yield from buffer.space()
            if not name or (yield from _sees_whole_call(attempt, name)):
                attempt.call.name = ""
                return (yield from JsonObject().read(attempt))
            if not (yield from buffer.sees(attempt.markers.call_close)):
                yield from attempt.read_json_arguments()
        attempt.end_call()

    def write(self, dialect: Dialect, name: str, arguments: Json, position: int) -> str:
        return _tag(name) + as_json(arguments)

    def grammar(self, grammar: SchemaGrammar, dialect: Dialect, tools: Tools) -> str:
        compiler = grammar.compiler()
        return any_tool(grammar, tools, _tag, lambda each: f"ws {compiler.call_object(each)}")

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        return [_tag(name)]


def _tag(name: str) -> str:
    return f'name="{name}">'


def _sees_whole_call(attempt: Attempt, name: str) -> Reading[bool]:
    found = _WHOLE_CALL.match((yield from attempt.buffer.peek(len(name) + _GLANCE)))
    return bool(found and found[1] == name)
