"""Writes random text that a GBNF grammar allows.

    Sampler('root ::= "a" [0-9]{2,3}').sample(random.Random(1))  # such as "a41"

Once a sample has used up its budget of steps, every choice takes the shortest way to an end, so
recursive rules are safe. `alphabet` is what a negated class or a dot draws from.
"""

import math
import re

ALPHABET = "abcXYZ019 _-.,:;/\\'\"{}[]()<>=\né漢😀"
_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_CHARACTER = re.compile(rf"{_ESCAPE}|.", re.S)
_TOKEN = re.compile(
    r'\s+|#[^\n]*|([\w-]+\s*::=|"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|\{[\d, ]+\}|[\w-]+|.)', re.S
)
_REPEATS = {"?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}
_GO_ON = 0.6  # the chance of one more round of a repetition


def _decode(written):
    if len(written) > 2:
        return chr(int(written[2:], 16))
    return {"\\n": "\n", "\\r": "\r", "\\t": "\t"}.get(written, written[-1])


def _character_class(inside):
    written = _CHARACTER.findall(inside.removeprefix("^"))
    ranges = []
    while written:
        low = high = _decode(written.pop(0))
        if len(written) > 1 and written[0] == "-":
            high, written = _decode(written[1]), written[2:]
        ranges.append((ord(low), ord(high)))
    return ("outside" if inside.startswith("^") else "within", ranges)


def _bounds(token):
    if token in _REPEATS:
        return _REPEATS[token]
    low, comma, high = token[1:-1].partition(",")
    return int(low), int(high) if high.strip() else math.inf if comma else int(low)


def _alternatives(tokens):
    """Reads from a reversed list of tokens, up to a closing bracket or the next rule."""
    options = [[]]
    while tokens and tokens[-1] != ")" and not tokens[-1].endswith("::="):
        token, items = tokens.pop(), options[-1]
        if token == "|":
            options.append([])
        elif token == "(":
            items.append(_alternatives(tokens))
            assert tokens.pop() == ")"
        elif token[0] in "?*+{":
            items.append(("repeat", items.pop(), *_bounds(token)))
        elif token[0] == '"':
            items.append(("text", "".join(map(_decode, _CHARACTER.findall(token[1:-1])))))
        elif token[0] == "[":
            items.append(_character_class(token[1:-1]))
        else:
            items.append(("outside", []) if token == "." else ("rule", token))
    return ("either", [("all", items) for items in options])


def read_rules(grammar):
    rules = {}
    tokens = [token for token in _TOKEN.findall(grammar) if token][::-1]
    while tokens:
        name = tokens.pop().removesuffix("::=").strip()
        rules[name] = _alternatives(tokens)
    return rules


class Sampler:
    def __init__(self, grammar, alphabet=ALPHABET):
        self._alphabet = alphabet
        self._rules = read_rules(grammar)
        self._least = dict.fromkeys(self._rules, math.inf)  # the fewest steps for each rule
        before = None
        while before != self._least:
            before = dict(self._least)
            for name, node in [*self._rules.items(), *reversed(self._rules.items())]:
                self._least[name] = self._steps(node)

    def sample(self, random, budget=400, start="root"):
        assert self._least[start] < math.inf, f"{start} never ends"
        written, stack = [], [("rule", start)]
        while stack:
            budget -= 1
            kind, content, *bounds = stack.pop()
            if kind == "text":
                written.append(content)
            elif kind in ("within", "outside"):
                written.append(self._character(random, kind, content))
            elif kind == "rule":
                stack.append(self._rules[content])
            elif kind == "all":
                stack += reversed(content)
            elif kind == "either":
                option = random.choice(content)
                is_free = budget > 0 and self._steps(option) < math.inf
                stack.append(option if is_free else min(content, key=self._steps))
            else:
                count, most = bounds
                may_go_on = budget > 0 and self._steps(content) < math.inf
                while may_go_on and count < most and random.random() < _GO_ON:
                    count += 1
                stack += [content] * count
        return "".join(written)

    def _character(self, random, kind, ranges):
        if kind == "within":
            code = random.randint(*random.choice(ranges))
            return chr(code if not 0xD800 <= code <= 0xDFFF else ranges[0][0])

        def is_allowed(char):
            return not any(low <= ord(char) <= high for low, high in ranges)

        allowed = list(filter(is_allowed, self._alphabet))
        return random.choice(allowed or [next(filter(is_allowed, map(chr, range(32, 0x110000))))])

    def _steps(self, node):
        """The fewest steps in which `node` can be written."""
        kind, content, *bounds = node
        if kind == "rule":
            return 1 + self._least[content]
        if kind == "all":
            return sum(map(self._steps, content))
        if kind == "either":
            return min(map(self._steps, content))
        if kind == "repeat":
            return bounds[0] and bounds[0] * self._steps(content)
        return 1 if content or kind != "within" else math.inf
