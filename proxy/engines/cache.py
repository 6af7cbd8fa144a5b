"""A bounded cache of probes, in which concurrent requests share one that is under way."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
MAX_ENTRIES = 256


class ProbeCache(Generic[T]):
    def __init__(self, is_fresh: Callable[[T, float], bool]) -> None:
        """`is_fresh` is given a result and its age in seconds."""
        self._is_fresh = is_fresh
        self._results: dict[Hashable, tuple[T, float]] = {}
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, probe: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key in self._results:
            result, made = self._results[key]
            if self._is_fresh(result, time.monotonic() - made):
                return result
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key, probe))
        # A client that leaves must not cancel a probe that others wait for.
        return await asyncio.shield(self._running[key])

    def last(self, key: Hashable) -> T | None:
        return self._results[key][0] if key in self._results else None

    def clear(self) -> None:
        self._results.clear()

    async def _run(self, key: Hashable, probe: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            result = await probe()
        finally:
            del self._running[key]
        self._results.pop(key, None)
        self._results[key] = result, time.monotonic()
        if len(self._results) > MAX_ENTRIES:
            del self._results[next(iter(self._results))]
        return result
