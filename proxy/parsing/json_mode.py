"""Under a JSON response format, content that begins with a JSON value is cut to that value.

The client will decode the content, so a code fence around the value or a remark after it would
break it. The value streams as it is read. Content that turns out not to be JSON is left as it is.
"""

import re

from proxy.parsing.buffer import Buffer, Markers, Reading
from proxy.parsing.output import Output
from proxy.parsing.values import JsonReader, Malformed

_FENCE = Markers(["```", "~~~"])
_FENCE_INFO = re.compile(r"[`~\w]*")
# Until this much has been valid JSON, the text can still come back whole, fence and all.
_GLANCE = 32


def read_json_answer(buffer: Buffer, output: Output) -> Reading[None]:
    """Leaves the buffer at the first character that the client has not been given."""
    resume = buffer.position
    if (yield from buffer.take(_FENCE)):
        yield from buffer.word(_FENCE_INFO)
        yield from buffer.space()
    start = sent = buffer.position
    held = ""

    def write(text: str) -> None:
        nonlocal held, sent, resume
        held += text
        if sent > start or len(held) >= _GLANCE:
            output.text("content", held, sent)
            resume = sent = sent + len(held)
            held = ""

    try:
        if (yield from buffer.peek()) in ("{", "["):
            yield from JsonReader(buffer, write).value()
            output.text("content", held, sent)
            output.content_is_over = True
            return
    except Malformed:
        pass
    buffer.seek(resume)
