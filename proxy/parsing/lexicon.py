"""A dialect's markers, grouped by where the parser looks for them.

Each group is a `Markers`, which finds the first of its spellings in one search. A dialect's groups
are made once and shared by all its replies. A format groups its own markers itself.
"""

from functools import lru_cache

from proxy.parsing.buffer import Markers
from proxy.parsing.dialect import Dialect

CODE_QUOTES = ("`", "~~~")


def _openers(dialect: Dialect) -> tuple[str, ...]:
    return dialect.section_open + dialect.call_open + dialect.loose_open


class Lexicon:
    def __init__(self, dialect: Dialect) -> None:
        openers = _openers(dialect)
        closers = dialect.call_close + dialect.section_close
        regions = (
            dialect.think_open + dialect.think_close + dialect.content_open + dialect.content_close
        )
        tokens = dialect.stops + dialect.dropped
        headers = dialect.router.message_starts if dialect.router else ()
        fallback_openers = [item for fallback in dialect.fallbacks for item in _openers(fallback)]
        inner = [item for format in dialect.formats for item in format.closers]

        self.opener_spellings = openers
        self.stems = dialect.section_stems if dialect.section_open else ()
        # All that may begin a call, in the dialect's own wrapper or in one of its fallbacks.
        self.beginning_spellings = frozenset([*openers, *self.stems, *fallback_openers])
        self.beginnings = Markers(self.beginning_spellings)
        # Closers that are dropped if a call follows them.
        self.early_closers = {item for item in closers if "<" in item[:2]} - {*regions, *tokens}
        # Openers that show call markup to be there, whatever follows.
        self.sure_openers = set(_unless_fences(dialect.section_open + dialect.call_open))

        in_text = (*regions, *tokens, *CODE_QUOTES)
        self.in_text = Markers(in_text)
        self.in_text_with_openers = Markers(in_text, self.sure_openers)
        self.in_text_with_calls = Markers(in_text, self.beginning_spellings, self.early_closers)
        self.trailing = Markers(tokens, dialect.content_close)
        self.reasoning_ends = Markers(dialect.think_close, dialect.content_open)

        self.openers = Markers(openers)
        self.section_open = Markers(dialect.section_open)
        self.call_open = Markers(dialect.call_open)
        self.call_close = Markers(dialect.call_close)
        self.name_prefix = Markers(dialect.name_prefix)
        self.closers = Markers(closers)
        self.inner_closers = Markers(set(_unless_fences(inner)) - set(closers))
        self.spare_closers = Markers(_unless_fences([*closers, *inner]))
        self.in_section = Markers(openers, closers, regions, fallback_openers)
        self.structure_or_header = Markers(openers, closers, regions, headers)
        self.meaningful = Markers(openers, closers, regions, headers, tokens, inner)

    def is_own(self, beginning: str) -> bool:
        """Whether it is one of the dialect's own openers, or could be a misspelt one."""
        return beginning in self.opener_spellings or beginning.startswith(self.stems)


def _unless_fences(markers: tuple[str, ...] | list[str]) -> list[str]:
    """A fence is as likely to open the next block of code as to be a marker."""
    return [marker for marker in markers if not marker.startswith(CODE_QUOTES)]


@lru_cache(maxsize=256)
def lexicon(dialect: Dialect) -> Lexicon:
    return Lexicon(dialect)
