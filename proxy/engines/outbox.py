"""Bounds the memory of requests that are on their way to the engine.

Each has its own encoded copy of the history and the grammar. So only so many are encoded ahead of
their connection, and a copy is let go once it is written, however long the engine takes to answer.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import aiohttp
from aiohttp.abc import AbstractStreamWriter

MOST_UNSENT = 128


class Outbox:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(MOST_UNSENT)

    @contextlib.asynccontextmanager
    async def body(self, encode: Callable[[], bytes]) -> AsyncIterator[aiohttp.Payload]:
        """A body for the block to send. Its place is free once it is written or the block ends."""
        async with contextlib.AsyncExitStack() as place:
            await place.enter_async_context(self._places)
            yield _WrittenOnce(encode(), place)


class _WrittenOnce(aiohttp.Payload):
    def __init__(self, data: bytes, place: contextlib.AsyncExitStack) -> None:
        super().__init__(None)
        self._data, self._length, self._place = data, len(data), place

    @property
    def size(self) -> int:
        return self._length

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._data.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        data, self._data = self._data, b""
        await self._place.aclose()
        await writer.write(data)
