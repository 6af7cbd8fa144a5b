"""The results of probes, which are the small questions that we ask an engine about itself.

Requests that need the same answer share one probe. A request waits for it only so long, but the
probe runs on, so a slow answer still serves the next request. A failure is never stored: the last
good result stays, and the next request asks again.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import LRUCache

T = TypeVar("T")
MAX_ENTRIES = 256
_STEPS = 20


class ProbeFailed(Exception):
    """Its message is the cause, for the log."""


class _Running(NamedTuple):
    task: asyncio.Task[Any]
    is_second_try: bool
    waits: dict[float, asyncio.Task[None]]  # by their length in seconds; requests share them too


class ProbeCache(Generic[T]):
    def __init__(self) -> None:
        self._results: LRUCache[Hashable, tuple[T, float]] = LRUCache(MAX_ENTRIES)
        self._running: dict[Hashable, _Running] = {}

    async def get(
        self,
        key: Hashable,
        is_fresh: Callable[[T, float], bool],
        probe: Callable[[], Coroutine[Any, Any, T]],
        seconds: float,
        insists: bool = False,
    ) -> T:
        """Raises ProbeFailed, also when the probe is not done after a wait of `seconds`.

        `is_fresh` is given a result and its age. With `insists`, a first try that hangs is given
        up for a second one.
        """
        if key in self._results:
            result, made = self._results[key]
            if is_fresh(result, time.monotonic() - made):
                return result
        running = self.start(key, probe, insists)
        if seconds not in running.waits:
            running.waits[seconds] = asyncio.create_task(_wait(running.task, seconds))
        await asyncio.shield(running.waits[seconds])  # one client may leave, others stay
        if not running.task.done():
            raise ProbeFailed(f"no answer in {seconds:g} s")
        answer: T = running.task.result()
        return answer

    def start(
        self, key: Hashable, probe: Callable[[], Coroutine[Any, Any, T]], insists: bool = False
    ) -> _Running:
        """Has the probe run, unless it does already."""
        running = self._running.get(key)
        if running is None or (insists and not running.is_second_try):
            task = asyncio.create_task(probe())
            task.add_done_callback(lambda done: self._keep(key, done))
            running = self._running[key] = _Running(task, insists, {})
        return running

    def last(self, key: Hashable) -> T | None:
        return self._results[key][0] if key in self._results else None

    def put(self, key: Hashable, result: T) -> None:
        self._results[key] = result, time.monotonic()

    def _keep(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if key in self._running and self._running[key].task is task:
            del self._running[key]
        if not task.cancelled() and task.exception() is None:
            self.put(key, task.result())


async def _wait(probe: asyncio.Task[Any], seconds: float) -> None:
    """In steps, as a burst of requests may keep us from reading an answer that came at once."""
    for _ in range(_STEPS):
        if not probe.done():
            await asyncio.wait([probe], timeout=seconds / _STEPS)
