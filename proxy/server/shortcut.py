"""Rewrites a token inside the upstream socket's own callback, and writes it straight out.

Waking the handler's task for each token costs more than parsing the token. The shortcut is taken
only while that task is waiting for data and the client is keeping up. At any other time the data
is buffered as usual, so order and backpressure stay aiohttp's.
"""

import contextlib
from collections.abc import Callable, Iterator

from aiohttp import StreamReader

# Given the upstream's bytes, says whether it has dealt with them.
Handler = Callable[[bytes], bool]

_handlers: dict[StreamReader, Handler] = {}


class _OfferingReader(StreamReader):
    __slots__ = ()

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        try:
            if _handlers[self](data):
                return False
        except Exception as error:  # raised in the handler's task, where it can be dealt with
            self.set_exception(error)
            return False
        return super().feed_data(data, size)


@contextlib.contextmanager
def offering(content: StreamReader, handler: Handler) -> Iterator[None]:
    """aiohttp has no hook for arriving data, so the reader's class is exchanged for a while."""
    if type(content) is not StreamReader:  # the shared reader of all empty bodies
        yield
        return
    _handlers[content] = handler
    content.__class__ = _OfferingReader
    try:
        yield
    finally:
        content.__class__ = StreamReader
        del _handlers[content]
