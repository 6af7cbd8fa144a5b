"""A row's markers, grouped by where each reader looks for them, and compiled once."""

from functools import cache

from proxy.parsing.buffer import Markers
from proxy.parsing.dialect import Dialect

CODE_QUOTES = ("`", "~~~")


class Lexicon:
    def __init__(self, row: Dialect) -> None:
        openers = row.section_open + row.call_open + row.loose_open
        closers = row.call_close + row.section_close
        regions = row.think_open + row.think_close + row.content_open + row.content_close
        self.opener_spellings = frozenset(openers)
        self.openers = Markers(openers)
        self.in_text = Markers(regions, row.stops, row.drop, CODE_QUOTES)
        self.in_text_with_calls = Markers(regions, row.stops, row.drop, CODE_QUOTES, openers)
        self.trailing = Markers(row.stops, row.drop, row.content_close)
        self.reasoning_ends = Markers(row.think_close, row.content_open)
        self.header_starts = Markers(row.message_open, row.channel_open, row.recipient_open)
        self.header_words = Markers(row.message_open, row.channel_open, row.format_open)
        self.header_ends = Markers(row.header_close, row.content_close)

        self.section_open = Markers(row.section_open)
        self.call_open = Markers(row.call_open)
        self.call_close = Markers(row.call_close)
        self.closers = Markers(closers)
        # A fence after a call opens the next block of code: it is no doubled closer.
        self.spare_closers = Markers(item for item in closers if not item.startswith(CODE_QUOTES))
        self.structure = Markers(openers, closers, regions)
        self.structure_or_header = Markers(
            openers, closers, regions, row.message_open, row.channel_open
        )

        self.name_prefix = Markers(row.name_prefix)
        self.name_close = Markers(row.name_close)
        self.name_tail = Markers(row.name_tail)
        self.attributes_end = Markers(row.name_close, openers, ["\n"])
        self.args_open = Markers(row.args_open)
        self.args_close = Markers(row.args_close)
        self.raw_quote = Markers(row.raw_quote)

        self.key_open = Markers(row.key_open)
        self.key_close = Markers(row.key_close)
        self.key_ends = Markers(
            row.key_close, row.key_open, row.value_open, row.value_close, closers, ["\n"]
        )
        self.value_open = Markers(row.value_open)
        on_own_line = row.key_open + closers + (row.value_close if row.value_newline else ())
        self.value_ends = Markers(row.value_close, closers, ("\n" + item for item in on_own_line))


@cache
def lexicon(row: Dialect) -> Lexicon:
    return Lexicon(row)
