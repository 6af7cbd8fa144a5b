"""Cuts text into markers, without knowing how any model spells them.

Two renderings are compared to see what they share, but characters are the wrong unit for that:
`<one>` and `<other>` share `<o`. So text is cut only at blank space and around bracketed tokens.
A word that touches a token belongs with it, so `<begin>plan<sep><next>` is two markers.
"""

import re
from itertools import pairwise

from proxy.jsonio import Json

LONGEST = 200  # anything longer is an instruction, and searching for it would be slow

_TOKEN = re.compile(
    r"""<{1,3}[^<>\n]{1,80}>{1,3}
    | \[{1,2}[^\[\]{}<>()"'\n,]{1,80}\]{1,2}
    | [〈〈《⟨⟦«‹【〔「『◁][^\s<>]{1,80}?[〉〉》⟩⟧»›】〕」』▷]
    | (?P<edge>(?P<sign>[^\w\s"'`<>\[\]{}(),/])(?P=sign){0,3})/?\w[\w/ -]{0,80}(?P=edge)""",
    re.VERBOSE,
)
_BETWEEN_TAGS = re.compile(r">(?=<)")  # also of tags that a name or a key has cut in two
_SPACE = re.compile(r"\s+")
_PRINTED = re.compile(r"\S")
_WORD = re.compile(r"\w")


def are_short(fields: Json) -> bool:
    """Whether all that a guess takes for markers could be."""
    lists = (value for value in fields.values() if isinstance(value, list))
    return all(len(marker) <= LONGEST for spellings in lists for marker in spellings)


def is_token(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text))


def tokens(text: str) -> list[str]:
    return [found[0] for found in _TOKEN.finditer(text)]


def looks_like_prose(text: str) -> bool:
    return bool(_WORD.match(text))


def cuts(text: str) -> set[int]:
    """The places at which one marker can end and the next begin."""
    places = {0, len(text), *(found.end() for found in _BETWEEN_TAGS.finditer(text))}
    for space in _SPACE.finditer(text):
        places.update(range(space.start(), space.end() + 1))
    for token in _TOKEN.finditer(text):
        start, end = token.span()
        places.difference_update(range(start + 1, end))
        if not (start and _WORD.match(text, start - 1)):
            places.add(start)
        if not _WORD.match(text, end):
            places.add(end)
    return places


def split(text: str) -> list[str]:
    pieces = (text[start:end] for start, end in pairwise(sorted(cuts(text))))
    return [piece for piece in pieces if piece.strip()]


def first(text: str) -> str:
    return next(iter(split(text)), "")


def last(text: str) -> str:
    return next(reversed(split(text)), "")


def shared_start(one: str, other: str) -> int:
    """Where in `one` the markers end with which both texts begin. Blank space does not count."""
    places = [(0, 0)]
    for ours, theirs in zip(_PRINTED.finditer(one), _PRINTED.finditer(other), strict=False):
        if ours[0] != theirs[0]:
            break
        places.append((ours.end(), theirs.end()))
    else:
        return places[-1][0]
    our_cuts, their_cuts = cuts(one), cuts(other)

    def is_cut(at: int, there: int) -> bool:
        # A token that stands alone in one text is a marker, though a word touches it in the other.
        votes = (at in our_cuts) + (there in their_cuts)
        return votes == 2 or (votes == 1 and not _WORD.match(one, at - 1))

    return next(at for at, there in reversed(places) if is_cut(at, there))


def shared_end(one: str, other: str) -> int:
    """The length of the markers with which both texts end."""
    size = _same_length(one[::-1], other[::-1])
    if size == min(len(one), len(other)):
        return size
    sizes = {len(one) - place for place in cuts(one)} & {len(other) - at for at in cuts(other)}
    return max(length for length in sizes if length <= size)


def _same_length(one: str, other: str) -> int:
    size = min(len(one), len(other))
    return next((at for at in range(size) if one[at] != other[at]), size)


def around_items(before: str, between: str, after: str) -> tuple[str, str]:
    """An item's opener and closer, from the text before, between and after two items.

    With `<all><one>`, `</one><one>` and `</one></all>`, they are `<one>` and `</one>`.
    """
    closer_end = shared_start(between, after)
    opener_start = len(between) - shared_end(before, between)
    if opener_start < closer_end:
        # Either could own the overlap. Blank space settles it, and otherwise the first cut does.
        inside = sorted(at for at in cuts(between) if opener_start <= at <= closer_end)
        spaces = [at for at in inside if between[at : at + 1].isspace()]
        inner = [at for at in inside if 0 < at < len(between)]
        closer_end = opener_start = next(iter(spaces + inner), closer_end)
    return between[opener_start:].strip(), between[:closer_end].strip()


def closer_for(opener: str) -> str:
    """The closer that XML would give this opener, or ""."""
    return re.sub(r"^(\W+)", r"\1/", opener) if is_token(opener) and "/" not in opener else ""


def opener_for(closer: str) -> str:
    return closer.replace("/", "", 1) if is_token(closer) and "/" in closer else ""


def without_leading(text: str, unwanted: list[str]) -> str:
    """`text` from its first marker that is not one of these."""
    text = text.lstrip()
    while marker := max((item for item in unwanted if text.startswith(item)), key=len, default=""):
        text = text[len(marker) :].lstrip()
    return text
