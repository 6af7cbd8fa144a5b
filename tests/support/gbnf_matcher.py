"""Tells whether a GBNF grammar allows a text, by keeping a stack for each way to read it.

That is how llama-server does it, so `most_stacks` shows what a grammar costs there.
"""

import math
from functools import cache, cached_property

from tests.support.gbnf_sampler import read_rules

_END = ()


class Matcher:
    def __init__(self, grammar):
        self._nodes = []
        self._lines = {line.split(" ", 1)[0]: line for line in grammar.strip().split("\n")}
        self._rule = cache(lambda name: self._add(read_rules(self._lines[name])[name]))
        self.most_stacks = 0

    def allows(self, text):
        return _END in self._after(text)

    def allows_start(self, text):
        """Whether the text can be the beginning of one that is allowed."""
        return bool(self._after(text))

    def allows_any_start_of(self, text):
        return any(_END in stacks for stacks in self._walk(text))

    def distances_to_the_end(self, text):
        """For each beginning of the text, the fewest further characters that make it allowed."""
        return [min(map(self._distance, stacks), default=math.inf) for stacks in self._walk(text)]

    def dead_ends(self):
        """The rules that can never be finished, once they are begun."""
        return [name for name in self._lines if self._shortest[self._rule(name)] == math.inf]

    def _distance(self, stack):
        total = 0
        while stack != _END:
            number, at, stack = stack
            total += self._length(number, at, self._shortest)
        return total

    @cached_property
    def _shortest(self):
        for name in self._lines:  # a rule is read only when it is first needed
            self._rule(name)
        lengths, before = [math.inf] * len(self._nodes), None
        while lengths != before:
            before = list(lengths)
            for number in range(len(lengths)):
                lengths[number] = self._length(number, 0, lengths)
        return lengths

    def _length(self, number, at, lengths):
        kind, content, *bounds = self._nodes[number]
        if kind == "rule":
            return lengths[self._rule(content)]
        if kind == "either":
            return min(lengths[option] for option in content)
        if kind == "all":
            return sum(lengths[item] for item in content[at:])
        if kind == "repeat":
            return (bounds[0] - at) * lengths[content] if at < bounds[0] else 0
        return 1 if content or kind == "outside" else math.inf

    def _add(self, node):
        kind, content, *bounds = node
        if kind == "text":
            return self._add(("all", [("within", [(ord(c), ord(c))]) for c in content]))
        if kind in ("all", "either"):
            content = [self._add(item) for item in content]
        elif kind == "repeat":
            content = self._add(content)
        self._nodes.append((kind, content, *bounds))
        return len(self._nodes) - 1

    def _after(self, text):
        *_, last = self._walk(text)
        return last

    def _walk(self, text):
        # A stack is (node, how far into it, the stack below).
        stacks = self._settle([(self._rule("root"), 0, _END)])
        for code in map(ord, text):
            yield stacks
            stacks = self._settle([stack[2] for stack in stacks if self._takes(stack, code)])
            self.most_stacks = max(self.most_stacks, len(stacks))
        yield stacks

    def _takes(self, stack, code):
        if stack == _END:
            return False
        kind, ranges = self._nodes[stack[0]]
        return any(low <= code <= high for low, high in ranges) == (kind == "within")

    def _settle(self, waiting):
        """Expands each stack until a character is on top."""
        seen, settled = set(), []
        while waiting:
            stack = waiting.pop()
            if stack in seen:
                continue
            seen.add(stack)
            if stack == _END or self._nodes[stack[0]][0] in ("within", "outside"):
                settled.append(stack)
            else:
                waiting += self._expand(*stack)
        return settled

    def _expand(self, number, at, below):
        kind, content, *bounds = self._nodes[number]
        if kind == "rule":
            return [(self._rule(content), 0, below)]
        if kind == "either":
            return [(option, 0, below) for option in content]
        if kind == "all":
            rest = (number, at + 1, below) if at + 1 < len(content) else below
            return [(content[at], 0, rest)] if content else [below]
        least, most = bounds
        count = min(at + 1, least) if most == float("inf") else at + 1
        return [below] * (at >= least) + [(content, 0, (number, count, below))] * (at < most)
