"""The header of a routed message: a channel and a recipient, in either order."""

from typing import NamedTuple

from proxy.parsing.buffer import Buffer, Reading
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.lexicon import lexicon

_MAX_HEADER = 512


class Header(NamedTuple):
    region: Region
    recipient: str


def read_header(buffer: Buffer, row: Dialect) -> Reading[Header | None]:
    """Reads through the header's closer, or to the reply's end. None if it is no header."""
    marks = lexicon(row)
    text, closer = yield from buffer.near(marks.header_ends, _MAX_HEADER)
    region: Region = "content"
    recipient = ""
    other_words = 0
    for word in marks.header_words.whole.sub(" ", text).split():
        if word in (row.think_channel, row.content_channel, row.call_channel):
            region = "think" if word == row.think_channel else "content"
        elif opener := next(filter(word.startswith, row.recipient_open), ""):
            # A message that the model addresses to its own role is an ordinary one.
            if not row.message_open[0].endswith(word[len(opener) :]):
                recipient = word[len(opener) :]
        else:
            other_words += 1
    if closer in row.header_close:
        buffer.skip(closer)
        return Header(region, recipient)
    # The token limit may cut a header anywhere; a model may stop after one that says nothing.
    is_cut = buffer.ending == "length" and other_words <= 1
    is_idle = buffer.ending == "stop" and not (other_words or recipient)
    return Header(region, "") if (is_cut or is_idle) and buffer.position == buffer.size else None
