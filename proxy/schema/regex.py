"""A schema's `pattern` as an automaton, which takes one step for each character.

Python's own parser reads the pattern. Its matcher is not used, as a pattern like `(a+)+$` would
keep it busy for hours, and because a grammar needs the states themselves. As in JSON Schema, a
match may be anywhere in the text. Validators disagree on whether "é" is a word character, so it
fits both `\\w` and `\\W`.

What an automaton cannot do, such as looking ahead or referring back, is loosened. `is_exact` is
then false, and the automaton accepts more than the pattern does.
"""

import re
import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from proxy.schema.budget import Budget, TooComplex
from proxy.schema.characters import EVERYTHING, Ranges, complement, merged, spans

State = frozenset[int]
# From each of these code points up to the next, the state that a character leads to.
Moves = tuple[list[int], list[State]]

_LONGEST_PATTERN = 20_000
_MOST_REPEATS = 300
_CATEGORIES = {
    "DIGIT": spans("09"),
    "WORD": spans("09", "AZ", "__", "az"),
    "SPACE": spans(
        *("\t\r", "  ", "\xa0\xa0", "\u1680\u1680", "\u2000\u200a", "\u2028\u2029"),
        *("\u202f\u202f", "\u205f\u205f", "\u3000\u3000", "\ufeff\ufeff"),
    ),
}
# The blocks beyond ASCII that hold mostly letters. An exact list would have hundreds of ranges.
_OTHER_LETTERS = spans(
    *("\xaa\xaa", "\xb5\xb5", "\xba\xba", "\xc0\xd6", "\xd8\xf6", "\xf8\u1fff", "\u2c00\u2dff"),
    *("\u3005\u3007", "\u3041\ud7ff", "\uf900\ufdff", "\ufe70\ufefc", "\uff10\uff19"),
    *("\uff21\uff3a", "\uff41\uff5a", "\uff66\uffdc", "\U00010000\U0001efff"),
    "\U00020000\U0003ffff",
)
_LETTERS = "".join(f"{chr(low)}-{chr(high)}" for low, high in _OTHER_LETTERS)
_POSIX_CLASSES = {
    "alpha": f"a-zA-Z{_LETTERS}", "alnum": f"a-zA-Z0-9{_LETTERS}", "word": r"\w", "digit": "0-9",
    "lower": f"a-z{_LETTERS}", "upper": f"A-Z{_LETTERS}", "xdigit": "0-9a-fA-F", "space": r"\s",
    "blank": r" \t", "punct": r"!-/:-@\[-`{-~", "cntrl": r"\x00-\x1f\x7f", "ascii": r"\x00-\x7f",
    "graph": "!-~\xa1-\U0010ffff", "print": " -~\xa0-\U0010ffff",
}  # fmt: skip
_POSIX_CLASS = re.compile(rf"(?<=[^\\])\[:({'|'.join(_POSIX_CLASSES)}):\]")
# Other dialects' operations on classes, which Python's parser would misread as characters.
_CLASS_OPERATION = re.compile(r"&&\[|--\[|\[:\^[a-z]+:\]")
# JavaScript's spellings that Python's parser refuses: a named group, and a dash after a class.
_NAMED_GROUP = re.compile(r"(?<!\\)\(\?<(?=\w)")
_DASH_AFTER_CLASS = re.compile(r"(?<!\\)(\\[dswDSW])-")
_HALF_A_CHARACTER = re.compile(r"\\u[dD][89abAB]|[\ud800-\udfff]")  # JavaScript counts in UTF-16
_FIRST, _LAST = 0, 1


class Regex:
    def __init__(self, pattern: str, budget: Budget) -> None:
        """Building it, and later each new state, is paid from `budget`."""
        self.is_exact = True
        self._budget = budget
        self._steps: dict[int, list[tuple[Ranges, int]]] = defaultdict(list)
        self._jumps: dict[int, list[tuple[str, int]]] = defaultdict(list)
        self._size = 2
        self._moves: dict[State, Moves] = {}
        self._accepting: dict[State, bool] = {}
        self._steps[_LAST].append((EVERYTHING, _LAST))
        try:
            self._jump(self._sequence(self._parse(pattern), self._jump(_FIRST)), _LAST)
        except (re.error, ValueError, OverflowError, RecursionError, TooComplex):
            self.is_exact = False
            self._jumps = defaultdict(list, {_FIRST: [("", _LAST)]})
        if self._closure([_FIRST]):  # a match can begin after the first character
            self._steps[_FIRST].append((EVERYTHING, _FIRST))
        self.start = self._closure([_FIRST], "^")
        self.accepts_empty = _LAST in self._closure([_FIRST], "^$")

    def accepts(self, state: State) -> bool:
        """Whether a text that is not empty may end here."""
        if state not in self._accepting:
            self._accepting[state] = _LAST in self._closure(state, "$")
        return self._accepting[state]

    def moves(self, state: State) -> Moves:
        if state not in self._moves:
            self._moves[state] = self._find_moves(state)
        return self._moves[state]

    def after(self, state: State, code: int) -> State:
        starts, states = self.moves(state)
        return states[bisect_right(starts, code) - 1]

    def search(self, text: str) -> bool:
        """Raises TooComplex if the budget runs out."""
        state = self.start
        for char in text:
            if _LAST in state:
                break
            state = self.after(state, ord(char))
        return self.accepts(state) if text else self.accepts_empty

    def _find_moves(self, state: State) -> Moves:
        steps = [step for node in state for step in self._steps[node]]
        edges = {edge for ranges, _ in steps for low, high in ranges for edge in (low, high + 1)}
        starts = sorted(edges | {0})
        reached: list[set[int]] = [set() for _ in starts]
        for ranges, node in steps:
            for low, high in ranges:
                places = range(bisect_right(starts, low) - 1, bisect_right(starts, high))
                self._budget.spend(len(places))
                for place in places:
                    reached[place].add(node)
        closures = {}
        for nodes in set(map(frozenset, reached)):
            closures[nodes] = self._closure(nodes)
            self._budget.spend()
        return starts, [closures[frozenset(nodes)] for nodes in reached]

    def _closure(self, nodes: Iterable[int], anchors: str = "") -> State:
        """These nodes, and all that they reach without a character where `anchors` hold."""
        waiting = list(nodes)
        found = set(waiting)
        while waiting:
            for anchor, node in self._jumps[waiting.pop()]:
                if anchor in anchors and node not in found:
                    found.add(node)
                    waiting.append(node)
        self._budget.left -= len(found)
        return frozenset([_LAST] if _LAST in found else filter(self._matters, found))

    def _matters(self, node: int) -> bool:
        """Leaving out the nodes that only lead on to others makes equal states look equal."""
        return bool(self._steps[node]) or any(anchor == "$" for anchor, _ in self._jumps[node])

    def _parse(self, pattern: str) -> Any:
        if len(pattern) > _LONGEST_PATTERN or _HALF_A_CHARACTER.search(pattern):
            raise TooComplex
        if _CLASS_OPERATION.search(pattern):
            raise TooComplex
        pattern = _POSIX_CLASS.sub(lambda found: _POSIX_CLASSES[found[1]], pattern)
        self._budget.spend(len(pattern))
        pattern = _DASH_AFTER_CLASS.sub(r"\1\\-", _NAMED_GROUP.sub("(?P<", pattern))
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(pattern)
        if parsed.state.flags & ~re.UNICODE:
            raise TooComplex
        return parsed

    def _node(self) -> int:
        self._budget.spend()
        self._size += 1
        return self._size - 1

    def _jump(self, source: int, target: int | None = None, anchor: str = "") -> int:
        target = self._node() if target is None else target
        self._jumps[source].append((anchor, target))
        return target

    def _sequence(self, items: Any, node: int) -> int:
        """Adds the items after `node`, and returns the node at which they end."""
        self._budget.spend()
        for operation, argument in items:
            node = self._item(operation.name, argument, node)
        return node

    def _item(self, operation: str, argument: Any, node: int) -> int:
        if operation in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
            end = self._node()
            self._steps[node].append((_characters(operation, argument), end))
            return end
        if operation == "BRANCH":
            end = self._node()
            for branch in argument[1]:
                self._jump(self._sequence(branch, self._jump(node)), end)
            return end
        if operation == "SUBPATTERN" and not argument[1]:  # a group that sets no flags
            return self._sequence(argument[3], node)
        if operation in ("MAX_REPEAT", "MIN_REPEAT"):
            return self._repeat(argument[2], argument[0], argument[1], node)
        if operation == "AT" and "BOUNDARY" not in argument.name:
            return self._jump(node, anchor="^" if "BEGINNING" in argument.name else "$")
        self.is_exact = False
        if operation in ("AT", "ASSERT", "ASSERT_NOT"):
            return node
        anything = self._jump(node)
        self._steps[anything].append((EVERYTHING, anything))
        return self._jump(anything)

    def _repeat(self, items: Any, least: int, most: int, node: int) -> int:
        for _ in range(min(least, _MOST_REPEATS)):
            node = self._sequence(items, node)
        if most > _MOST_REPEATS:
            self.is_exact &= most == _parser.MAXREPEAT and least <= _MOST_REPEATS
            loop = self._jump(node)
            self._jump(self._sequence(items, loop), loop)
            return self._jump(loop)
        end = self._node()
        for _ in range(most - least):
            self._jump(node, end)
            node = self._sequence(items, node)
        return self._jump(node, end)


def _characters(operation: str, argument: Any, is_negated: bool = False) -> Ranges:
    if operation == "ANY":
        return complement(spans("\n\n"))
    if operation == "RANGE":
        return (argument,)
    if operation == "CATEGORY":
        category, is_opposite = argument.name.rpartition("_")[2], "NOT" in argument.name
        ranges = _CATEGORIES[category]
        if category == "WORD" and is_opposite == is_negated:
            ranges += _OTHER_LETTERS
        return complement(ranges) if is_opposite else ranges
    if operation == "IN":
        members = [(inner.name, value) for inner, value in argument if inner.name != "NEGATE"]
        is_negated = len(members) < len(argument)
        ranges = tuple(span for member in members for span in _characters(*member, is_negated))
        return complement(ranges) if is_negated else merged(ranges)
    ranges = ((argument, argument),)
    return complement(ranges) if operation == "NOT_LITERAL" else ranges
