"""Uses the pause after a reply, while the user reads it.

Many templates drop a turn's reasoning once the user speaks again, so the whole turn is processed
anew while the user waits. But we can render that next prompt already, up to the user's words, and
have the engine process it now. With `--save-prompts`, the prompt is then written to disk.

llama-server cannot stop inside a batch of tokens, which may take ten seconds. So the prompt is
sent in steps of under a second, and a real request waits only for the step that is under way.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from proxy.engines.prompt_cache import FAULTS, PromptCache
from proxy.generation.adaptation.memory import Conversation

log = logging.getLogger("chatsieve")

_QUIET = 0.5  # seconds; a client that has its next request ready sends it sooner
_QUIET_TO_SAVE = 2.0  # a save cannot be interrupted
_QUIET_IN_A_LOOP = 10.0  # most tools are done sooner, and a save for each would wear the disk
_STEP = 0.5
_PATIENCE = 1.5  # a step that takes longer is broken off, unless the request needs it anyway
_LEAST_STEP = 16  # tokens


@dataclass(eq=False)
class Work:
    conversation: Conversation
    cache: PromptCache
    # Gives the tokens to preload, and how many the engine has already. None inside a tool loop.
    next_prompt: Callable[[], Awaitable[tuple[list[int], int]]] | None
    tokens: list[int] | None = None
    done: int = 0


class Pause:
    def __init__(self) -> None:
        self._requests = 0
        self._work: Work | None = None
        self._task: asyncio.Task[None] | None = None
        self._step_of: Work | None = None  # whose step the engine is processing
        self._deadline: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        """There is no pause while a request is under way, even one that is only forwarded."""
        self._requests += 1
        if self._task and self._requests == 1:
            if self._step_of and self._step_of.cache.first_step:
                self._deadline = asyncio.get_running_loop().call_later(_PATIENCE, self._task.cancel)
            else:
                self._task.cancel()

    def __exit__(self, *_: object) -> None:
        self._requests -= 1
        if self._work and not self._requests:
            self._cancel()
            self._task = asyncio.create_task(self._use(self._work))

    async def give_way(self, conversation: Conversation) -> None:
        """While a step holds a conversation's slot, its request would get another, empty one."""
        work, task = self._step_of, self._task
        if conversation.answered or conversation.tools:  # anything but a title or the like
            self._work = None
        if work and task:
            if self._deadline and conversation.continued is work.conversation:
                self._deadline.cancel()
            await asyncio.wait([task])

    def offer(self, work: Work) -> None:
        if self._work is None or work.conversation.answered or work.conversation.tools:
            self._work = work

    def close(self) -> None:
        self._requests += 1  # so that no pause begins again
        self._cancel()

    def _cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _use(self, work: Work) -> None:
        try:
            await asyncio.sleep(_QUIET)
            if work.next_prompt and await _is_idle(work):
                if work.tokens is None:
                    work.tokens, work.done = await work.next_prompt()
                await self._preload(work, work.tokens)
            if work.cache.can_save and not self._requests:
                await asyncio.sleep(_QUIET_TO_SAVE if work.next_prompt else _QUIET_IN_A_LOOP)
                if await _is_idle(work):
                    await work.cache.save()
        except FAULTS as fault:
            log.debug("the pause could not be used: %s", type(fault).__name__)
        if self._work is work and not self._requests:
            self._work = None

    async def _preload(self, work: Work, tokens: list[int]) -> None:
        step = work.cache.first_step or len(tokens)
        while work.done < len(tokens):
            end, began = min(work.done + step, len(tokens)), time.monotonic()
            self._step_of = work
            try:
                is_kept = await work.cache.preload(tokens[:end])
            finally:
                self._step_of = None
            work.done = end
            fitting = int(step * _STEP / (time.monotonic() - began))
            step = max(min(fitting, 8 * step), _LEAST_STEP)
            if self._requests or not (is_kept and await _is_idle(work)):
                return


async def _is_idle(work: Work) -> bool:
    if not (is_idle := await work.cache.is_idle()):
        log.debug("the pause is not used, as the model is not idle")
    return is_idle
