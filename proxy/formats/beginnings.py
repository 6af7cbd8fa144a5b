"""The beginnings by which a grammar knows that free text has become a call.

An opener alone proves nothing, because a model may only mention it. A call is known by what follows
the opener, and that is written here as a pattern: literal text, with two wildcards.

    <call> BLANK { BLANK "name" BLANK : BLANK " NAME      a call, whichever tool it names
    <call> BLANK read_file BLANK <                        a call, since it names an offered tool

Where calls are allowed, text that completes a pattern must go on as a call. So the rules of a call
must accept all that a pattern does. Where calls are withheld, no pattern may be completed.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from string import ascii_letters, digits, punctuation
from typing import NamedTuple

from proxy.parsing.dialect import Dialect, first
from proxy.parsing.format import BLANK, NAME, Format

Patterns = frozenset[str]
BLANKS = " \t\r\n"
RARE_BLANKS = "".join(c for c in map(chr, range(0x3001)) if c.isspace() and c not in BLANKS)
_CONTROLS = "".join(c for c in map(chr, range(1, 0xA0)) if not c.isprintable() and c not in BLANKS)
_NAME_STARTS = ascii_letters + "_"
_MORE_OF_A_NAME = "\ufdd2"
_LOOPS = {BLANK: BLANKS, _MORE_OF_A_NAME: f"{_NAME_STARTS}{digits}.-"}
_TELLING_PART = re.compile(r"[<\[\]][A-Za-z]*[^A-Za-z]+[A-Za-z]")
_TWO_CHARACTERS = re.compile(f"(?:{BLANK}*[^{BLANK}]){{1,2}}")
_FENCES = ("```", "```json")


class Barred(NamedTuple):
    """The patterns that free text may not complete, by where they would begin."""

    at_start: Patterns = frozenset()  # of the content
    at_sentence: Patterns = frozenset()
    in_content: Patterns = frozenset()


def advance(patterns: Patterns) -> dict[str, Patterns]:
    """What is left of the patterns after each character that fits. An empty one is complete."""
    left: defaultdict[str, set[str]] = defaultdict(set)
    for pattern in patterns:
        while pattern[0] in _LOOPS:
            for char in _LOOPS[pattern[0]]:
                left[char].add(pattern)
            pattern = pattern[1:]
        first, rest = pattern[0], pattern[1:]
        for char in _NAME_STARTS if first == NAME else first:
            left[char].add(_MORE_OF_A_NAME + rest if first == NAME and rest else rest)
    return {char: frozenset(rests) for char, rests in left.items()}


def after_opener(
    dialect: Dialect, opener: str, names: Collection[str], begins_sentence: bool
) -> Patterns:
    """What makes a call of `opener`. The less the markup proves, the more the name must."""
    if opener in dialect.section_open:
        heads = list(_heads(dialect))
        return frozenset(f"{BLANK}{call}{head}" for call in dialect.call_open for head in heads)
    if dialect.section_open:  # a call that lacks its section counts only if the tool is offered
        return _named(dialect, names)
    heads = [head for head in _heads(dialect) if begins_sentence or _is_telling(head)]
    return _named(dialect, names).union(heads)


def after_opener_in_margin(dialect: Dialect, opener: str) -> Patterns:
    """At the start of a line, a call is known before its name. A model that is then refused a name
    must choose another, and cannot slip back into text."""
    heads = {head: "".join(head.removesuffix(NAME).partition('"')[:2]) for head in _heads(dialect)}
    if opener in dialect.section_open:
        calls = dialect.call_open
        return frozenset(f"{BLANK}{c}{h}".rstrip(BLANK) for c in calls for h in heads.values())
    is_sure = not dialect.section_open
    return frozenset(early for head, early in heads.items() if is_sure and _is_telling(head))


def after_leading_opener(dialect: Dialect, opener: str) -> Patterns:
    """The model's own opener is nearly always a call if it begins the content. It is a mention
    there only if a word follows it, after blank space or in another script."""
    if opener != first(dialect.section_open or dialect.call_open):
        return frozenset()
    # A fallback may go on from the same section opener, with tags of its own.
    sharing = [each for each in dialect.fallbacks if opener in each.section_open]
    spared = {call[0] for each in sharing for call in each.call_open}
    adjoining = set(ascii_letters + digits + punctuation + _CONTROLS) - spared
    return frozenset([*adjoining, *(BLANK + char for char in set('{[<"') - spared)])


def heeds_sentences(dialect: Dialect) -> bool:
    """Whether it matters to `after_opener` that an opener begins a sentence."""
    return not (dialect.section_open or all(map(_is_telling, _heads(dialect))))


def after_withheld_opener(dialect: Dialect, opener: str, names: Collection[str]) -> Patterns:
    """Like `after_opener`, but cut short, so that the model is turned before it writes markup."""
    is_section = opener in dialect.section_open
    sure = after_opener(dialect, opener, (), True) if is_section else _heads(dialect)
    early = (_TWO_CHARACTERS.findall(pattern)[0] for pattern in sure)
    return _named(dialect, () if dialect.section_open else names).union(early)


def bare(dialect: Dialect, names: Collection[str], lead: str = "") -> Patterns:
    """Calls in the model's own manner that have no opener, or only the loose one `lead`."""
    return frozenset(
        lead + f"[{BLANK}" * is_list + start
        for format in dialect.formats
        if (is_list := dialect.call_list and format.takes_lists)
        or format.first_character
        or dialect.has_bare_names
        for name in names
        for start in format.starts(dialect, name)
    )


def withheld(dialect: Dialect, names: Collection[str]) -> Barred:
    """Every way to begin a call to these tools, in the dialect's own wrapper or a fallback."""
    sure = [opener + name for opener in dialect.announce_open for name in names]
    for wrapper in (dialect, *dialect.fallbacks):
        sure += wrapper.section_open + wrapper.section_stems + wrapper.call_open
    loose = (bare(dialect, names, lead) for lead in dialect.loose_open)
    objects = _objects(dialect, names)
    leads = [f"{fence}{BLANK}{bracket}" for fence in _FENCES for bracket in ("", f"[{BLANK}")]
    at_start = frozenset(lead + pattern for lead in leads for pattern in objects)
    if dialect.bare != "never":
        at_start |= bare(dialect, names)
    return Barred(at_start, telling_parts(sure, dialect.markers).union(*loose), objects)


def withheld_openers(dialect: Dialect) -> dict[str, Dialect]:
    """Those that are watched for in mid-sentence, each with its wrapper.

    A fallback may have a hundred spellings, so only its first is watched for.
    """
    firsts = {
        opener: fallback
        for fallback in reversed(dialect.fallbacks)
        for opener in fallback.section_open[:1] + fallback.call_open[:1]
    }
    return firsts | dict.fromkeys(dialect.section_open + dialect.call_open, dialect)


def _objects(dialect: Dialect, names: Collection[str]) -> Patterns:
    """Calls that are JSON objects, which the reader takes in any wrapper."""
    patterns: set[str] = set()
    for format in dialect.formats:
        if format.first_character:
            # Where keys show an object to be a call, one pattern serves for all names.
            has_keys = any(char.isalpha() for each in format.starts(dialect, NAME) for char in each)
            for name in [NAME] if has_keys else names:
                patterns.update(format.starts(dialect, name))
    return frozenset(patterns)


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


def _named(dialect: Dialect, names: Collection[str]) -> Patterns:
    return frozenset(
        BLANK + start
        for format in dialect.formats
        if dialect.section_open or not _has_telling_head(dialect, format)
        for name in names
        for start in _starts(dialect, format, name)
    )


def _has_telling_head(dialect: Dialect, format: Format) -> bool:
    return all(_is_telling(start.partition(NAME)[0]) for start in format.starts(dialect, NAME))
