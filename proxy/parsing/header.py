"""The header of a routed message: a channel and a recipient, in either order."""

from typing import NamedTuple

from proxy.dialects.row import Dialect, Region
from proxy.parsing.buffer import Buffer, Reading
from proxy.parsing.lexicon import lexicon

_MAX_HEADER = 512


class Header(NamedTuple):
    region: Region
    recipient: str


def read_header(buffer: Buffer, row: Dialect) -> Reading[Header | None]:
    """Reads through the header's closer; None if it has none."""
    marks = lexicon(row)
    text, closer = yield from buffer.near(marks.header_ends, _MAX_HEADER)
    if closer not in row.header_close:
        return None
    buffer.skip(closer)
    region: Region = "content"
    recipient = ""
    for word in marks.header_words.whole.sub(" ", text).split():
        if word in (row.think_channel, row.content_channel, row.call_channel):
            region = "think" if word == row.think_channel else "content"
        for opener in row.recipient_open:
            # A message that the model addresses to its own role is an ordinary one.
            if word.startswith(opener) and not row.message_open[0].endswith(word[len(opener) :]):
                recipient = word[len(opener) :]
    return Header(region, recipient)
