"""Server-sent events, cut and written as bytes."""

import re

from proxy.jsonio import Json, dumps

MAX_EVENT = 64 * 2**20
DONE = b"[DONE]"
DONE_EVENT = b"data: [DONE]\n\n"
# Stands for the part of an event that differs from one token to the next.
SLOT = "\0slot\0"
ENCODED_SLOT = dumps(SLOT)

_BLANK_LINE = re.compile(rb"\n\n|\n\r\n|\r\r")


class EventTooLarge(Exception):
    pass


class EventReader:
    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The events that `data` completes, each with its blank line."""
        pending = self.pending
        resume = max(len(pending) - 2, 0)
        pending += data
        events = []
        start = 0
        for blank in _BLANK_LINE.finditer(pending, resume):
            events.append(bytes(pending[start : blank.end()]))
            start = blank.end()
        del pending[:start]
        if len(pending) > MAX_EVENT:
            raise EventTooLarge(f"it sent an event of over {MAX_EVENT >> 20} MiB")
        return events


def split_event(event: bytes) -> tuple[bytes, bytes]:
    """An event's data, and its other lines (name, id, comments) as they should be sent on."""
    data, others = [], []
    for line in event.removeprefix(b"\xef\xbb\xbf").splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif line:
            others.append(line + b"\n")
    return b"\n".join(data), b"".join(others)


def finished(event: bytes) -> bytes:
    """A stream's last event may lack its blank line."""
    return event if not event or event.endswith((b"\n\n", b"\n\r\n", b"\r\r")) else event + b"\n\n"


def data_event(value: Json) -> bytes:
    return b"".join((b"data: ", dumps(value), b"\n\n"))  # one copy, of what may be megabytes


def named_event(value: Json) -> bytes:
    return f"event: {value['type']}\n".encode() + data_event(value)


def named_format(value: Json) -> bytes:
    """The event as a format for `%`, which takes encoded JSON for each SLOT."""
    return named_event(value).replace(b"%", b"%%").replace(ENCODED_SLOT, b"%b")
