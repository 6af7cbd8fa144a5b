"""Behind a router, requests for different models take turns.

A router may have room for one model only, and then swaps it whenever another is asked for. We ask
a newly loaded model some twenty questions before we send it a request. If the questions for two
models alternated, each would cost a load. So a request waits until those before it have been sent,
unless they are for the same model, or for one that the router is running beside its own.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass, field
from typing import Self

LOOK_AGAIN = 0.5  # seconds between two looks at what the router is running
_HANDOVER = 1.0  # seconds for a router to read a request, after which it keeps the model for it


@dataclass(eq=False)
class _Batch:
    model: str
    requests: int = 0
    # Requests may join until the first one leaves, so a busy model cannot keep its place for ever.
    is_open: bool = True
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Ticket:
    """One request's place in the queue, which it keeps no longer than its `with` block."""

    __slots__ = ("leave",)

    def __init__(self) -> None:
        self.leave: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back()

    def request_is_sent(self) -> None:
        """The reply is no signal to wait for: one that is not streamed may take minutes."""
        if self.leave:
            asyncio.get_running_loop().call_later(_HANDOVER, self._give_back)

    def _give_back(self) -> None:
        leave, self.leave = self.leave, None
        if leave:
            leave()


class ModelQueue:
    def __init__(self) -> None:
        self._queue: list[_Batch] = []

    async def wait(
        self, ticket: Ticket, model: str, running: Callable[[], Awaitable[Set[str]]]
    ) -> None:
        """`running` gives the models that the router has loaded or is loading."""
        batch = next(
            (batch for batch in self._queue if batch.model == model and batch.is_open), None
        )
        if batch is None:
            self._queue.append(batch := _Batch(model))
        batch.requests += 1
        ticket.leave = lambda: self._leave(batch)
        for earlier in self._queue[: self._queue.index(batch)]:
            while earlier.model != model and not earlier.over.is_set():
                if {model, earlier.model} <= await running():
                    return
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(earlier.over.wait(), LOOK_AGAIN)

    def _leave(self, batch: _Batch) -> None:
        batch.is_open = False
        batch.requests -= 1
        if not batch.requests:
            self._queue.remove(batch)
            batch.over.set()
