"""Writes the rules for the values that fit a schema.

    grammar = Grammar()
    value = Compiler(grammar, JSON, in_order=True).value(schema)
    gbnf = grammar.finish(value)

No valid value is shut out, with two exceptions: an object that declares properties and is silent
on others gets only those, and with `in_order` its keys come in the schema's order. What a grammar
cannot say (such as `uniqueItems`), or what is too much work, is loosened. Rules are written from
the top down, so when the budget runs out it is the deepest values that keep only their type.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from proxy.jsonio import Json
from proxy.schema.budget import Budget, TooComplex
from proxy.schema.compiler.arrays import Arrays
from proxy.schema.compiler.keys import Keys
from proxy.schema.compiler.objects import Layout, Members
from proxy.schema.compiler.scalars import Scalars
from proxy.schema.compiler.strings import Strings, Text
from proxy.schema.compiler.syntax import Quoting, Syntax
from proxy.schema.document import ANYTHING, Document, Shapes
from proxy.schema.gbnf import NOTHING, Grammar, either
from proxy.schema.kinds import ALL_KINDS, kind_of_value
from proxy.schema.reading import read_schema
from proxy.schema.shape import Part, Shape
from proxy.schema.validation import Validator

# Blank space may hold two empty lines. If it were unbounded, a model could fill its reply with it.
_NEW_LINE = r'"\r"? "\n" [ \t]{0,64}'

_STEPS = 200_000  # for all the schemas of one grammar
_STEPS_FOR_A_VALUE = 40_000
_STEPS_FOR_ANY_TOOL = 1500  # which it gets even if the tools before it have used up the rest
_RESERVE = 600_000  # for all such tools
_REMEMBERED_KEYS = (6, 0)  # at first, and if that is too much work
_FEWER_REMEMBERED_KEYS = (3, 0)


class Compiler:
    def __init__(self, grammar: Grammar, syntax: Syntax, in_order: bool) -> None:
        self._grammar = grammar
        self._in_order = in_order
        self._budget = Budget(_STEPS)
        self._reserve = _RESERVE
        self._strings = Strings(grammar, self._budget)
        self._scalars = Scalars(grammar, syntax, self._strings, self._budget)
        self._names: dict[tuple[Shape, ...], str] = {}
        self._loose: dict[frozenset[str], str] = {}
        self._waiting: deque[tuple[str, Document, Shapes]] = deque()
        self.blank = grammar.define(rf"[ \t]{{0,20}} {grammar.define(_NEW_LINE)}{{0,3}}")
        self.colon = f'{self.blank} ":" {self.blank}'
        self.comma = f'"," {self.blank}'
        self._arrays = Arrays(grammar, self.blank, syntax.is_lenient, self.rule, self._budget)
        self._layout = Layout(syntax.keys, self._after_key, self.comma, None, syntax.is_lenient)

    def value(self, given: Any) -> str:
        """The rule for a whole value."""
        schema = read_schema(given, self._budget)
        name = self.rule(schema.document, schema.shapes)
        self.write_waiting()
        return name

    def arguments(self, parameters: Any, layout: Layout | None = None) -> str:
        """The rule for a call's arguments, without brackets. `layout` is for the top level."""
        lent = min(max(_STEPS_FOR_ANY_TOOL - self._budget.left, 0), self._reserve)
        self._reserve -= lent
        self._budget.left += lent
        schema, layout = read_schema(parameters, self._budget), layout or self._layout
        shapes = self.containers(schema.document, schema.shapes, "object")
        rule = self.members(schema.document, shapes, layout, is_call=True)
        self.write_waiting()
        return rule or self._any_members(schema.document, layout)

    def call_object(self, parameters: Any) -> str:
        """A call's arguments, in braces."""
        return self._braced(self.arguments(parameters))

    def string(self, wanted: Text, quoting: Quoting) -> str:
        """The rule for a string with quotes of the caller's own. For use in a Layout."""
        return self._strings.rule(wanted, quoting)

    def rule(self, document: Document, shapes: Shapes) -> str:
        """The name of a rule that is written later. For use in a Layout."""
        if ANYTHING in shapes:
            return self.any_of_kinds(ALL_KINDS)
        if tuple(shapes) not in self._names:
            self._names[tuple(shapes)] = self._grammar.name()
            self._waiting.append((self._names[tuple(shapes)], document, shapes))
        return self._names[tuple(shapes)]

    def any_of_kinds(self, kinds: frozenset[str]) -> str:
        if kinds not in self._loose:
            self._loose[kinds] = self._grammar.name()
            anything = self.any_of_kinds(ALL_KINDS) if kinds & {"array", "object"} else ""
            options = list(self._scalars.options(kinds, [], []))
            if "array" in kinds:
                options.append(self._arrays.bracketed([], anything, 0, None))
            if "object" in kinds:
                options.append(self._braced(self._any_members(Document({}), self._layout)))
            self._grammar.define(" | ".join(options), self._loose[kinds])
        return self._loose[kinds]

    def listed(self, document: Document, shapes: Shapes) -> list[Any]:
        """The members of enums that also meet the rest of their schema. Raises TooComplex."""
        validator = Validator(document, Budget(_STEPS_FOR_A_VALUE, self._budget))
        listed = [(s, member) for s in shapes for member in (s.members or {}).values()]
        self._budget.spend(sum(len(repr(member)) for _, member in listed) // 4)
        return [member for shape, member in listed if validator.fits_shape(shape, member)]

    def write_waiting(self) -> None:
        while self._waiting:
            name, document, shapes = self._waiting.popleft()
            options = []
            with suppress(TooComplex, RecursionError):
                self._budget.spend(8 + len(shapes))
                options = list(self._options(document, shapes))
            kinds = frozenset().union(*(shape.kinds for shape in shapes))
            self._grammar.define(" | ".join(options) or self.any_of_kinds(kinds or ALL_KINDS), name)

    def _options(self, document: Document, shapes: Shapes) -> Iterator[str]:
        scalars = [m for m in self.listed(document, shapes) if not isinstance(m, dict | list)]
        unlisted = [shape for shape in shapes if shape.members is None]
        kinds = frozenset().union(*(shape.kinds for shape in unlisted))
        yield from self._scalars.options(kinds, unlisted, scalars)
        yield from self._arrays.options(document, self.containers(document, shapes, "array"))
        objects = self.containers(document, shapes, "object")
        if members := self.members(document, objects, self._layout, is_call=False):
            yield self._braced(members)

    def containers(self, document: Document, shapes: Shapes, kind: str) -> Shapes:
        """The shapes of this kind. A member of an enum becomes a shape that only it fits."""
        found = [shape for shape in shapes if kind in shape.kinds]
        with suppress(TooComplex, RecursionError):
            members = [m for m in self.listed(document, found) if kind_of_value(m) == kind]
            spelt_out = [Shape((Part(_spelt_out(member)),)) for member in members]
            return [shape for shape in found if shape.members is None] + spelt_out
        return [ANYTHING]

    def members(
        self, document: Document, shapes: Shapes, layout: Layout, is_call: bool = False
    ) -> str | None:
        """The rule for an object's members, without brackets. None if no object fits."""
        if not shapes:
            return None
        is_short = self._budget.left < _STEPS_FOR_A_VALUE
        for most_remembered in _FEWER_REMEMBERED_KEYS if is_short else _REMEMBERED_KEYS:
            budget = Budget(_STEPS_FOR_A_VALUE, self._budget)
            with suppress(TooComplex):
                budget.spend(sum(part.size for shape in shapes for part in shape.parts))
                possible = [shape for shape in shapes if _is_possible(document, shape, budget)]
                keys = [Keys(shape, self._in_order, most_remembered, is_call) for shape in possible]
                return Members(self._grammar, self._strings, layout, document, keys, budget).rule()
        return self._any_members(document, layout)

    def _any_members(self, document: Document, layout: Layout) -> str:
        key = either(self._strings.any_key(quoting) for quoting in layout.keys)
        member = self._grammar.define(f"{key} {layout.after_key(None, document, [ANYTHING])}")
        trailing = f"({layout.separator})?" * layout.separator_may_trail
        members = f"{member} ({layout.separator} {member})* {trailing}"
        return self._grammar.define(f"{members} | {NOTHING}")

    def _after_key(self, document: Document, shapes: Shapes) -> str:
        return f"{self.colon} {self.rule(document, shapes)} {self.blank}"

    def _braced(self, members: str) -> str:
        return f'"{{" {self.blank} {members} "}}"'


def _is_possible(document: Document, shape: Shape, budget: Budget, depth: int = 2) -> bool:
    """False for an object that needs a key for which no value will do."""
    budget.spend(len(shape.required))
    return all(
        any(
            value.kinds != {"object"}
            or not depth
            or _is_possible(document, value, budget, depth - 1)
            for value in document.of_property(shape, key)
        )
        for key in shape.required
    )


def _spelt_out(member: Json | list[Any]) -> Json:
    if isinstance(member, list):
        items = [{"const": item} for item in member]
        return {"type": "array", "prefixItems": items, "items": False, "minItems": len(items)}
    properties = {key: {"const": item} for key, item in member.items()}
    closed = {"required": list(member), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed
