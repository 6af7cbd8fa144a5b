"""The client's side of a reply: a run's events in, the bytes of the client's API out.

A writer does no I/O and reads no model's text. There is one for chat, which keeps the engine's own
fields, and one for the APIs that are translated.
"""

from typing import Protocol

from proxy.engines.deltas import Head
from proxy.generation.events import RunEvent
from proxy.wire.errors import ApiError


class Writer(Protocol):
    head: Head | None  # the status and headers to answer with, if they are the engine's
    is_streamed: bool
    error: ApiError | None  # that the reply ended in

    def write(self, events: list[RunEvent]) -> bytes:
        """What to send now. A reply that is not streamed is written whole, at its end.

        One that fails before its first byte writes nothing, so that `error` can be its status.
        """

    def keep_alive(self) -> bytes: ...
