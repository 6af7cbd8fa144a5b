"""Looks for markup in a reply's content, where the parser has rightly seen only text.

That is a call whose opener is missing, or the markers of another dialect than the model's. Code and
quotations in backticks are left out, as a model may well write about markup.
"""

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from proxy.formats.table import Table
from proxy.parsing.dialect import Dialect
from proxy.profile import Profile

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", re.DOTALL)
_ONE_BLOCK = re.compile(r"\s*```\w*+([^`]*)```\s*")
_JSON_CALL = re.compile(
    r'\{\s*"name"\s*:\s*"([^"\n]{1,200})"\s*,\s*"(?:arguments|parameters)"\s*:\s*["{]'
)
# Ordinary XML could hold a tag that is one plain word.
_PLAIN_TAG = re.compile(r"</?[a-z]+>")


class Stray(NamedTuple):
    text: str
    lacks_opener: bool = False
    dialect: str = ""  # that the text is a marker of


def find_stray_markup(
    content: str, profile: Profile | None, tools: Collection[str]
) -> Stray | None:
    """`tools` are the names that a call with no marker at all is known by."""
    block = _ONE_BLOCK.fullmatch(content)
    prose = _CODE.sub(" ", content)
    own = profile.dialect if profile else None
    owners, pattern = _markers()
    known = set(own.markers if own else ())
    found = [marker for marker in dict.fromkeys(pattern.findall(prose)) if marker not in known]
    keeps_reasoning = not (own and profile and profile.splits_reasoning)
    for marker in found:
        dialect = owners[marker]
        if not (keeps_reasoning and marker in dialect.think_open + dialect.think_close):
            return Stray(marker, dialect=dialect.name)
    for call in _JSON_CALL.finditer(block[1] if block else prose):
        if call[1] in tools:
            return Stray(call[0], lacks_opener=True)
    if own and not any(opener in prose for opener in own.call_open + own.section_open):
        regions = own.think_open + own.think_close + own.content_open + own.content_close
        for marker in filter(_is_distinct, own.markers):
            if marker in prose and marker not in regions + own.stops + own.dropped:
                return Stray(marker, lacks_opener=True)
    return None


def _is_distinct(marker: str) -> bool:
    return len(marker) > 4 and marker[0] in "<[" and not _PLAIN_TAG.fullmatch(marker)


@cache
def _markers() -> tuple[dict[str, Dialect], re.Pattern[str]]:
    """The markers of reasoning and the openers of calls, each with its first dialect."""
    owners: dict[str, Dialect] = {}
    for dialect in Table().dialects.values():
        openers = filter(_is_distinct, dialect.section_open + dialect.call_open)
        tags = dialect.think_open[:1] + dialect.think_close[:1]
        reasoning = [tag for tag in tags if tag[0] in "<["]
        for marker in (*openers, *reasoning):
            owners.setdefault(marker, dialect)
    longest_first = sorted(owners, key=len, reverse=True)
    return owners, re.compile("|".join(map(re.escape, longest_first)))
