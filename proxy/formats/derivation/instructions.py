"""For templates that tell the model how to call a tool, and render no call in the history.

The instruction's example is made into a real call, by putting the probe's name and arguments in
place of its placeholders. That call is then treated like one that the template had rendered. So

    ... as follows: <do>{"tool": <tool-name>, "input": <json-object>}</do>

becomes `<do>{"tool": "probe0001", "input": {...}}</do>`.
"""

import json
import re
from collections.abc import Iterator

from proxy.formats.derivation import markers, probes, shapes
from proxy.formats.derivation.probes import EDGE, FIRST_KEY, PLAIN, SECOND_KEY, WORD
from proxy.formats.derivation.turns import Turns

_NEARBY = 300  # how far from its placeholders an example's markers are looked for
_MOST_EXAMPLES = 8

_NAME = r"[<{$]{0,2}\b(?:example|function|func|tool)[\w-]{0,20}name[\w-]{0,3}\b"
_PLACEHOLDER = re.compile(rf"(<(?=[\w-]+>))?{_NAME}(?(1)>|\}}{{0,2}})", re.IGNORECASE)
_JSON_EXAMPLE = re.compile(
    r"""\{\s{0,20}\\?["'](?P<name>\w{1,40})\\?["']\s?:(?P<value>[^{}\[\]\n]{1,80}?),\s{0,20}
    \\?["'](?P<arguments>\w{0,20}(?:arg|param|input)\w{0,20})\\?["']\s?:""",
    re.VERBOSE,
)
_JSON_IN_WORDS = re.compile(r"\s{1,3}followed by an? JSON (list|array|object)", re.IGNORECASE)
_KEY = re.compile(r"[{$]?\b[\w-]{0,20}(?:key|param|arg)[\w-]{0,20}1\b\}?", re.IGNORECASE)
_VALUE = re.compile(r"[{$]?\b[\w-]{0,20}val[\w-]{0,20}1\b\}?", re.IGNORECASE)
_ARGUMENTS = json.dumps(PLAIN.arguments)


def example_calls(turns: Turns) -> list[str]:
    """The plain call, as each example in the instruction would have it written."""
    text = turns.whole("prompt")
    finders = (_json_examples, _named_examples, _examples_in_words)
    examples = (example for finder in finders for example in finder(text))
    return [example for example, _ in zip(examples, range(_MOST_EXAMPLES), strict=False)]


def _json_examples(text: str) -> Iterator[str]:
    for found in _JSON_EXAMPLE.finditer(text):
        if any(name in found["value"] for name in probes.PARAMETERS) or found[1] == "description":
            continue  # a tool's definition
        before, after = _around(text, found.start(), found.start())
        after = after[shapes.closing(after, 0) :]
        call = json.dumps({found["name"]: PLAIN.name, found["arguments"]: PLAIN.arguments})
        yield _wrapped(before, call, after)


def _named_examples(text: str) -> Iterator[str]:
    """Those in which the name comes first."""
    for found in _PLACEHOLDER.finditer(text):
        before, after = _around(text, *found.span())
        if after.startswith("("):
            pairs = ", ".join(f"{key}={value!r}" for key, value in PLAIN.arguments.items())
            yield _wrapped(before, f"{PLAIN.name}({pairs})", after[shapes.closing(after, 0) :])
            continue
        opener = _opener_of_name(before)
        key, value = _KEY.search(after), _VALUE.search(after)
        brace = re.match(r"""[^{}]{0,80}(?=\{\s*["'.])""", after)
        if brace:
            closer = _closers(after[shapes.closing(after, brace.end()) :], opener)
            yield f"{opener}{PLAIN.name}{brace[0]}{_ARGUMENTS}{closer}"
        elif key and value and key.end() < value.start():
            yield opener + PLAIN.name + _tagged(after, key, value, opener)


def _tagged(after: str, key: re.Match[str], value: re.Match[str], opener: str) -> str:
    after_name, after_key = after[: key.start()], after[key.end() : value.start()]
    rest = after[value.end() :]
    value_close = rest[: rest.find(markers.first(rest))] + markers.first(rest)
    key_open = after_name[max(after_name.rfind("<"), 0) :]
    # The example's further pairs are skipped: the call's closers follow the last of them.
    closers = _closers(rest.rpartition(value_close.strip())[2].lstrip(". \n"), opener)
    first_pair = f"{FIRST_KEY}{after_key}\n{EDGE}\n{value_close}"
    return f"{after_name}{first_pair}{key_open}{SECOND_KEY}{after_key}{WORD}{value_close}{closers}"


def _examples_in_words(text: str) -> Iterator[str]:
    for found in _JSON_IN_WORDS.finditer(text):
        opener = markers.last(_around(text, *found.span())[0])
        call = json.dumps({"name": PLAIN.name, "arguments": PLAIN.arguments})
        if markers.is_token(opener):
            yield opener + (call if found[1].lower() == "object" else f"[{call}]")


def _wrapped(before: str, call: str, after: str) -> str:
    before = before.rstrip()
    if before.endswith("["):
        before, call, after = before[:-1], f"[{call}]", after.partition("]")[2]
    opener = markers.last(before)
    if not (markers.is_token(opener) or opener.startswith("`")):
        return call
    return f"{opener}\n{call}\n{_closers(after, opener)}"


def _opener_of_name(before: str) -> str:
    """The name's own tag, and a wrapper that stands alone on the line before it."""
    *earlier, line = before.split("\n")
    start = re.search(r"[<\[]", line)
    wrapper = earlier[-1].strip() if earlier and start and not start.start() else ""
    own_tag = line[start.start() :] if start else ""
    own_tag = own_tag[max(own_tag.rfind(": ") + 1, 0) :].lstrip()
    return f"{wrapper}\n{own_tag}" if markers.is_token(wrapper) else own_tag


def _closers(after: str, opener: str) -> str:
    """As many markers as the opener has, unless prose comes first."""
    closers = []
    for marker in markers.split(after)[: max(len(re.findall(r"[<\[]+", opener)), 1)]:
        if not (markers.is_token(marker) or marker.startswith("`")):
            break
        closers.append(marker)
    return "\n".join(closers)


def _around(text: str, start: int, end: int) -> tuple[str, str]:
    return text[max(start - _NEARBY, 0) : start], text[end : end + 2 * _NEARBY]
