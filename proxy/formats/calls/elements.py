"""A call whose arguments are nested XML elements, each named after its key:

    "edit">@<path>a.py@</path>@<lines>@<item>3@</item>@<item>4@</item>@</lines>

Every tag stands behind a prefix, here `@`, which is one token of the model's. So text needs no
escapes: it runs to the next tag that has the prefix. Nothing is typed or quoted, and an empty list
looks like an empty string, so the tool's schema decides what each element means.
"""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from proxy.formats.calls.base import BaseFormat, any_tool, as_raw
from proxy.jsonio import Json
from proxy.parsing import conversion, strays
from proxy.parsing.attempt import Attempt
from proxy.parsing.buffer import Markers, Reading, any_of
from proxy.parsing.dialect import Dialect, Spellings
from proxy.parsing.format import BLANK
from proxy.parsing.raw_value import RawValue
from proxy.parsing.tools import Tools
from proxy.parsing.values import MAX_DEPTH, MAX_KEY, Malformed
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.compiler.objects import Layout
from proxy.schema.compiler.syntax import BareKey, Quoting, Syntax
from proxy.schema.document import ANYTHING, Document, Shapes
from proxy.schema.gbnf import NOTHING, any_text, repeated, text
from proxy.schema.kinds import ALL_KINDS
from proxy.schema.reading import Schema
from proxy.schema.shape import Shape

_QUOTES = Markers("\"'")
_TAG_ENDS = Markers("<>\n")
_TAG_NAME = re.compile(r"""/?[^"'=/][^"'=]*""")
_EMPTY = {"array": "[]", "object": "{}", "null": "null"}
_MOST_PLACES = 64
_WORDS = ALL_KINDS - {"string", "array", "object"}
_ANY_NAME = r"""[^<>\n"'=/]{1,64}"""


@dataclass(frozen=True)
class Elements(BaseFormat):
    name = "elements"
    needs = ("call_close", "name_close", "tag_prefix")
    ends_with_bracket = False

    name_close: Spellings = ()  # > in "edit">
    quoted_names: bool = False  # "edit" rather than edit
    tag_prefix: Spellings = ()  # @ in @<path>
    item_tag: str = "item"  # the name of a list's elements

    def read(self, attempt: Attempt) -> Reading[None]:
        buffer = attempt.buffer
        yield from buffer.take_after_space(_QUOTES)
        yield from attempt.read_name()
        yield from buffer.take_after_space(_QUOTES)
        if not (yield from buffer.take_after_space(any_of(self.name_close))):
            raise Malformed("the call's opening tag is malformed")
        attempt.header_end = buffer.position
        yield from buffer.space()
        if (yield from buffer.peek()) == "{":
            attempt.repair("the arguments are written as JSON")
            yield from attempt.read_json_arguments()
        else:
            yield from _Reader(self, attempt).arguments()
        attempt.end_call()

    def write(self, dialect: Dialect, name: str, arguments: Json, position: int) -> str:
        return self._written(name) + self.name_close[0] + self._elements(arguments)

    def _elements(self, value: Any) -> str:
        if not isinstance(value, dict | list):
            return as_raw(value)
        pairs = value.items() if isinstance(value, dict) else [(self.item_tag, v) for v in value]
        tag = f"{self.tag_prefix[0]}<"
        return "".join(f"{tag}{key}>{self._elements(item)}{tag}/{key}>" for key, item in pairs)

    def grammar(self, grammar: SchemaGrammar, dialect: Dialect, tools: Tools) -> str:
        rules = _Rules(self, grammar)
        after_name = f"{any_text(self.name_close)} ws"
        return any_tool(
            grammar, tools, self._written, lambda each: f"{after_name} {rules.arguments(each)}"
        )

    def starts(self, dialect: Dialect, name: str) -> Iterable[str]:
        return [self._written(name) + self.name_close[0] + BLANK + self.tag_prefix[0][0]]

    def _written(self, name: str) -> str:
        return f'"{name}"' if self.quoted_names else name


class _Tag(NamedTuple):
    name: str
    closes: bool
    is_marker: bool  # it is spelt like one of the dialect's markers around a call
    start: int


class _Reader:
    def __init__(self, fields: Elements, attempt: Attempt) -> None:
        self._fields = fields
        self._attempt = attempt
        self._buffer = attempt.buffer
        self._prefix = any_of(fields.tag_prefix)
        self._open: list[str] = []  # the names of the elements around this place

    def arguments(self) -> Reading[None]:
        attempt, comma = self._attempt, ""
        declared = attempt.tools.declared_keys(attempt.call.name)
        while tag := (yield from self._tag()):
            if tag.is_marker and (tag.closes or tag.name not in declared):
                self._buffer.seek(tag.start)
                return
            if tag.closes:
                attempt.repair(strays.STRAY, tag.start)
                continue
            attempt.begin_arguments()
            attempt.write(f"{comma}{encode_basestring(tag.name)}: ")
            if len(attempt.call.places) < _MOST_PLACES:
                attempt.call.places[tag.name] = self._buffer.position
            yield from self._element(tag.name, conversion.of_key(attempt.schema, tag.name))
            comma = ", "

    def _tag(self) -> Reading[_Tag | None]:
        """Reads blank space and one tag with its prefix, or nothing."""
        buffer, start = self._buffer, self._buffer.position
        yield from buffer.space()
        at = buffer.position
        marker = yield from buffer.sees(self._attempt.markers.structure_or_header)
        if (yield from buffer.take(self._prefix)) and (yield from buffer.accept("<")):
            name, end = yield from buffer.near(_TAG_ENDS, MAX_KEY)
            if end == ">" and _TAG_NAME.fullmatch(name):
                buffer.skip(end)
                return _Tag(name.removeprefix("/"), name[0] == "/", bool(marker), at)
        buffer.seek(start)
        return None

    def _element(self, name: str, schema: Schema | None) -> Reading[None]:
        """Reads a value and its closer. Its opener is read."""
        if len(self._open) >= MAX_DEPTH:
            raise Malformed(f"the value is nested more than {MAX_DEPTH} deep")
        self._open.append(name)
        start = self._buffer.position
        first = yield from self._tag()
        kinds = schema.kinds if schema else ALL_KINDS
        empty = None if "string" in kinds else next((k for k in _EMPTY if k in kinds), None)
        if first and not first.closes:
            yield from self._children(first, schema)
        elif first and first.name == name and empty:
            self._attempt.write(_EMPTY[empty])
        else:
            self._buffer.seek(start)
            yield from self._text(schema)
        self._open.pop()

    def _children(self, first: _Tag, schema: Schema | None) -> Reading[None]:
        attempt = self._attempt
        allowed = (schema.kinds if schema else ALL_KINDS) & conversion.CONTAINERS
        is_list = "array" in allowed if len(allowed) == 1 else first.name == self._fields.item_tag
        attempt.write("[" if is_list else "{")
        tag: _Tag | None = first
        count, last = 0, ""
        while tag and not (tag.closes and tag.name == self._open[-1]):
            if tag.closes and tag.name == last:
                attempt.repair("a value's closer is doubled", tag.start)
            elif tag.closes and self._is_misspelt(tag):
                attempt.repair("a value's closer is misspelt", tag.start)
                break
            elif tag.closes:
                # What was read as its last children may have been meant to follow it.
                raise Malformed("a list or an object never closes", tag.start)
            elif is_list:
                attempt.write(", " * bool(count))
                yield from self._element(tag.name, conversion.of_item(schema, count))
            else:
                attempt.write(f"{', ' * bool(count)}{encode_basestring(tag.name)}: ")
                yield from self._element(tag.name, conversion.of_key(schema, tag.name))
            count, last = count + (not tag.closes), tag.name
            tag = yield from self._tag()
        if not tag:
            raise Malformed("a list or an object never closes")
        attempt.write("]" if is_list else "}")

    def _is_misspelt(self, closer: _Tag) -> bool:
        return not (closer.is_marker or closer.name in self._open)

    def _text(self, schema: Schema | None) -> Reading[None]:
        attempt = self._attempt
        value = RawValue(attempt.write, schema, partial(attempt.repair, at=self._buffer.position))
        try:
            yield from self._up_to_a_tag(value, schema is not None)
        except Malformed:
            value.break_off()
            raise
        value.close()

    def _up_to_a_tag(self, value: RawValue, is_declared: bool) -> Reading[None]:
        buffer, name = self._buffer, self._open[-1]
        # Each set of markers is compiled, and a model may invent any number of keys.
        opener, closer = own_tags = f"<{name}", f"</{name}>"
        sought = any_of(self._fields.tag_prefix, own_tags) if is_declared else self._prefix
        nested = 0  # tags like its own that the text has opened, and not yet closed
        while marker := (yield from buffer.until(sought, value.add)):
            start = buffer.position
            if marker == closer and not nested:
                buffer.skip(marker)
                if (yield from self._ends_at_a_tag()):
                    return self._attempt.repair("a value's closer lacks its prefix", start)
            elif marker not in own_tags and (yield from self._ends_at_a_tag()):
                return None
            buffer.seek(start + len(marker))
            nested += marker == opener and (yield from buffer.peek()) in (">", " ", "\n")
            nested -= marker == closer and nested > 0
            value.add(marker)
        raise Malformed("a value runs to the end of the reply")

    def _ends_at_a_tag(self) -> Reading[bool]:
        """Text has no children, so any tag ends it. One that belongs to another is left unread."""
        attempt, tag = self._attempt, (yield from self._tag())
        if tag is None:
            if (yield from self._buffer.sees(attempt.markers.openers)):
                raise Malformed("a value runs into the next call")
            return False
        if tag.closes and tag.name == self._open[-1]:
            return True
        if tag.closes and self._is_misspelt(tag):
            attempt.repair("a value's closer is misspelt", tag.start)
        else:
            attempt.repair("a value's closer is missing", tag.start)
            self._buffer.seek(tag.start)
        return True


class _Rules:
    """The grammar of the arguments. A value's rule ends with the prefix of its closer."""

    def __init__(self, fields: Elements, grammar: SchemaGrammar) -> None:
        self._fields = fields
        self._grammar = grammar
        self._prefix = prefix = fields.tag_prefix[0]
        keys = (BareKey(f"{prefix}<", ">", ends=">\"'=/"),)
        self._compiler = grammar.compiler(Syntax((Quoting("", prefix),), keys))
        self._layout = Layout(keys, self._value, separator="", ending=self._closer)
        self._names: dict[tuple[Any, ...], str] = {}
        self._waiting: deque[tuple[str, Document, Shapes]] = deque()

    def arguments(self, parameters: Any) -> str:
        rule = self._compiler.arguments(parameters, self._layout)
        while self._waiting:
            name, document, shapes = self._waiting.popleft()
            self._grammar.define(" | ".join(self._options(document, shapes)), name)
        self._compiler.write_waiting()
        return rule

    def _closer(self, key: str | None) -> str:
        return f'"</" {_ANY_NAME if key is None else text(key)} ">" ws'

    def _value(self, document: Document, shapes: Shapes) -> str:
        """The name of a rule that is written later, as a schema may hold itself."""
        if tuple(shapes) not in self._names:
            self._names[tuple(shapes)] = self._grammar.name()
            self._waiting.append((self._names[tuple(shapes)], document, shapes))
        return self._names[tuple(shapes)]

    def _options(self, document: Document, shapes: Shapes) -> list[str]:
        def only(kinds: frozenset[str]) -> Shapes:
            return [document.narrowed(s, kinds, frozenset()) for s in shapes if s.kinds & kinds]

        compiler, end = self._compiler, text(self._prefix)
        options = []
        if strings := only(frozenset({"string"})):
            options.append(compiler.rule(document, strings))
        if words := only(_WORDS):
            options.append(f"{compiler.rule(document, words)} {end}")
        arrays = compiler.containers(document, shapes, "array")
        objects = compiler.containers(document, shapes, "object")
        if arrays and any(map(self._may_look_like_a_list, objects)):
            # With two readings of each item's tag, the engine's work would double at every level.
            arrays, objects = [], [ANYTHING]
        if arrays:
            options.append(f"ws {self._items(document, arrays)} {end}")
        if members := compiler.members(document, objects, self._layout):
            options.append(f"ws {members} {end}")
        return options or [end]

    def _may_look_like_a_list(self, shape: Shape) -> bool:
        return not shape.keys or shape.invites_other_keys or self._fields.item_tag in shape.keys

    def _items(self, document: Document, shapes: Shapes) -> str:
        """Alternatives are pooled: an item may be whatever any of them allows at its place."""
        lows, highs = zip(*(shape.count("Items") for shape in shapes), strict=True)
        least, most = min(lows), None if None in highs else max(highs)
        opener = text(f"{self._prefix}<{self._fields.item_tag}>")
        closer = self._closer(self._fields.item_tag)

        def item(index: int) -> str:
            fitting = [each for shape in shapes for each in document.of_item(shape, index)]
            value = self._value(document, list(dict.fromkeys(fitting)))
            return self._grammar.define(f"{opener} {value} {closer}") if fitting else NOTHING

        listed = max(shape.prefix_length for shape in shapes)
        listed = listed if most is None else min(listed, most)
        rest = item(listed)
        left = 0 if rest == NOTHING else most and most - listed
        rule = repeated(rest, max(least - listed, 0), left)
        for index in reversed(range(listed)):
            may_end = f" | {NOTHING}" * (index >= least)
            rule = self._grammar.define(f"{item(index)} {rule}{may_end}")
        return rule
