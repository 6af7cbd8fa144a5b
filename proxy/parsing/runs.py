"""Patterns that pass over many plain items of an array or object in one step.

`JsonReader` takes several steps of Python for each value, which is slow for a megabyte of small
numbers. So after an item it tries one of these patterns on the text that has already arrived:

    [1, 2, {"a": [3]}, "four", 5
      ^^^^^^^^^^^^^^^^^^^^^^^^       the 5 is left, as more digits may come

A pattern matches only text that the reader would write back unchanged. So the result is the same
whether it matched much or nothing, and therefore the same however the reply was split.
"""

import re
from functools import cache

NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?"
ESCAPE = r'\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}'
_WORD = rf"(?:{NUMBER}|true|false|null)"
# What follows the opening quote of a JSON string whose text may be another JSON value.
HOLDS_A_VALUE = rf'(?: |\\[nrt])*+[\[{{]|{_WORD}"'

DEPTH = 3  # how deep the items of a run may nest
_SPACE = r"[ \t\r\n]*+"


@cache
def run_of_items(in_object: bool, with_escapes: bool, may_convert: bool) -> re.Pattern[str]:
    """With `may_convert`, a run stops before any string that a schema might want converted."""
    plain = r'[^"\\\x00-\x1f]'
    inside = rf"(?:{plain}++|{ESCAPE})*+" if with_escapes else rf"{plain}*+"
    key = rf'"{inside}":{_SPACE}'
    scalar = rf'"(?!{HOLDS_A_VALUE}){inside}"|{_WORD}' if may_convert else rf'"{inside}"|{_WORD}'
    value = scalar
    for _ in range(DEPTH):
        array = _bracketed(r"\[", f"(?>{value})", r"\]")
        value = scalar + "|" + array + "|" + _bracketed(r"\{", f"{key}(?>{value})", r"\}")
    item = f"{key if in_object else ''}(?>{value})"
    return re.compile(rf"(?:{_SPACE},{_SPACE}{item}(?={_SPACE},))*+")


def _bracketed(opener: str, item: str, closer: str) -> str:
    separator = rf"(?:,{_SPACE}(?!{closer})|(?={closer}))"
    return rf"{opener}{_SPACE}(?:{item}{_SPACE}{separator})*+{closer}"
