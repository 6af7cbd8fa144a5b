"""Long work gives way to other streams.

One thread runs every stream, so a second spent on one request would be a second of silence for
all. Work on a large input therefore moves to a worker thread, between whose steps Python lets the
streams run. Small work stays where it is, as the move costs about as much as ten tokens.
"""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

LONG_TEXT = 2**15  # characters for the parser, which may spend a microsecond or two on each
LONG_READ = 2**13  # bytes of a stream at once, which may hold a hundred calls
LARGE_REQUEST = 2**20  # bytes
MANY_VALUES = 2000  # of a schema, or objects of a request; each may take tens of microseconds


async def call(is_long: bool, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if not is_long:
        return work(*args, **kwargs)
    running = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        # A thread cannot be stopped, and the caller's clean-up must not run beside it.
        await asyncio.wait([running])
        raise
