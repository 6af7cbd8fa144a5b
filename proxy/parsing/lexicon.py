"""A row's markers, grouped by where each reader looks for them, and compiled once."""

from functools import lru_cache

from proxy.parsing.buffer import Markers
from proxy.parsing.dialect import Dialect

CODE_QUOTES = ("`", "~~~")


class Lexicon:
    def __init__(self, row: Dialect) -> None:
        openers = row.section_open + row.call_open + row.loose_open
        closers = row.call_close + row.section_close
        regions = row.think_open + row.think_close + row.content_open + row.content_close
        self.opener_spellings = openers
        self.openers = Markers(openers)
        self.in_text = Markers(regions, row.stops, row.drop, CODE_QUOTES)
        self.in_text_with_calls = Markers(regions, row.stops, row.drop, CODE_QUOTES, openers)
        self.trailing = Markers(row.stops, row.drop, row.content_close)
        self.reasoning_ends = Markers(row.think_close, row.content_open)

        self.section_open = Markers(row.section_open)
        self.call_open = Markers(row.call_open)
        self.call_close = Markers(row.call_close)
        self.closers = Markers(closers)
        # A fence after a call opens the next block of code: it is no doubled closer.
        self.spare_closers = Markers(item for item in closers if not item.startswith(CODE_QUOTES))
        self.structure = Markers(openers, closers, regions)
        headers = row.router.message_starts if row.router else ()
        self.structure_or_header = Markers(openers, closers, regions, headers)
        self.name_prefix = Markers(row.name_prefix)


@lru_cache(maxsize=256)
def lexicon(row: Dialect) -> Lexicon:
    return Lexicon(row)
