"""The beginnings by which a grammar knows that free text has become a call.

An opener alone proves nothing, because a model may only mention it. A call is known by what follows
the opener, and that is written here as a pattern: literal text, with two wildcards.

    <call> BLANK { BLANK "name" BLANK : BLANK " NAME      a call, whichever tool it names
    <call> BLANK read_file BLANK <                        a call, since it names an offered tool

Where calls are allowed, text that completes a pattern must go on as a call. So the rules of a call
must accept all that a pattern does. Where calls are withheld, no pattern may be completed.
"""

import re
from collections.abc import Iterable, Iterator
from string import ascii_letters

from proxy.parsing.dialect import Dialect
from proxy.parsing.format import BLANK, NAME, Format, Tools

Patterns = frozenset[str]
BLANKS = " \t\r\n"

_NAME_STARTS = ascii_letters + "_"
_TELLING_PART = re.compile(r"[<\[\]][A-Za-z]*[^A-Za-z]+[A-Za-z]")
_TWO_CHARACTERS = re.compile(f"(?:{BLANK}*[^{BLANK}]){{1,2}}")
_FENCES = ("```", "```json")


def advanced(patterns: Patterns, char: str) -> Patterns:
    """What is left of the patterns after `char`. An empty one has been completed."""
    left = set()
    for pattern in patterns:
        if pattern[0] == BLANK and char in BLANKS:
            left.add(pattern)
        rest = pattern.lstrip(BLANK)
        if char in (_NAME_STARTS if rest[0] == NAME else rest[0]):
            left.add(rest[1:])
    return frozenset(left)


def next_characters(patterns: Patterns) -> set[str]:
    firsts = {pattern.lstrip(BLANK)[0] for pattern in patterns}
    return set("".join(firsts).replace(NAME, _NAME_STARTS))


def after_opener(dialect: Dialect, opener: str, tools: Tools, begins_sentence: bool) -> Patterns:
    """What makes a call of `opener`. The less the markup proves, the more the name must."""
    if opener in dialect.section_open:
        heads = list(_heads(dialect))
        return frozenset(f"{BLANK}{call}{head}" for call in dialect.call_open for head in heads)
    if dialect.section_open:  # a call that lacks its section counts only if the tool is offered
        return _named(dialect, tools)
    heads = [head for head in _heads(dialect) if begins_sentence or _is_telling(head)]
    return _named(dialect, tools).union(heads)


def after_withheld_opener(dialect: Dialect, opener: str, tools: Tools) -> Patterns:
    """The same patterns, cut short so that little markup is written before the model is turned."""
    early = (_TWO_CHARACTERS.findall(each)[0] for each in after_opener(dialect, opener, {}, True))
    return after_opener(dialect, opener, tools, False).union(early)


def bare(dialect: Dialect, tools: Tools, lead: str = "") -> Patterns:
    """Calls in the model's own manner that have no opener, or only the loose one `lead`."""
    return frozenset(
        lead + f"[{BLANK}" * is_list + start
        for format in dialect.formats
        if (is_list := dialect.call_list and format.takes_lists)
        or format.first_character
        or dialect.has_bare_names
        for name in tools
        for start in format.starts(dialect, name)
    )


def objects(dialect: Dialect, tools: Tools) -> Patterns:
    """Calls that are JSON objects, which the reader takes in any wrapper."""
    formats = [format for format in dialect.formats if format.first_character]
    return frozenset(
        start for format in formats for name in tools for start in format.starts(dialect, name)
    )


def fenced(patterns: Patterns) -> Patterns:
    leads = [f"{fence}{BLANK}{bracket}" for fence in _FENCES for bracket in ("", f"[{BLANK}")]
    return frozenset(lead + pattern for lead in leads for pattern in patterns)


def telling_parts(markers: Iterable[str], others: Iterable[str]) -> Patterns:
    """How far each marker goes before it can be neither ordinary text nor one of `others`.

    A marker may be several tokens. A model that was stopped only at the last of them would leave
    the rest in its answer.
    """
    markers = set(markers)
    others = set(others) - markers
    parts = set()
    for marker in markers:
        found = _TELLING_PART.match(marker)
        sizes = range(found.end() if found else len(marker), len(marker) + 1)
        beginnings = (marker[:size] for size in sizes)
        parts.add(next((b for b in beginnings if not any(o.startswith(b) for o in others)), ""))
    return frozenset(parts - {""})


def _starts(dialect: Dialect, format: Format, name: str) -> Iterator[str]:
    for start in format.starts(dialect, name):
        yield start
        if format.takes_lists:
            yield f"[{BLANK}{start}"


def _heads(dialect: Dialect) -> Iterator[str]:
    """From the opener to the first letter of any name."""
    for format in dialect.formats:
        # Function syntax that is not the model's own may as well be words inside a tag.
        if format.first_character or format is dialect.formats[0]:
            for start in _starts(dialect, format, NAME):
                head = start.partition(NAME)[0] + NAME
                yield BLANK * _is_telling(head) + head


def _is_telling(head: str) -> bool:
    """Whether more than a quote or a bracket stands before the name."""
    return len(head.replace(BLANK, "").removesuffix(NAME)) > 1


def _named(dialect: Dialect, tools: Tools) -> Patterns:
    return frozenset(
        BLANK + start
        for format in dialect.formats
        if dialect.section_open or not _has_telling_head(dialect, format)
        for name in tools
        for start in _starts(dialect, format, name)
    )


def _has_telling_head(dialect: Dialect, format: Format) -> bool:
    return all(_is_telling(start.partition(NAME)[0]) for start in format.starts(dialect, NAME))
