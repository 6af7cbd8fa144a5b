"""llama-server's slots, and what we know to be in them since the server started.

The server gives a request the free slot that shares most of its prompt, and cuts the rest off. It
uses its cache of prompts in RAM only if that loses over half of the slot. So two conversations with
one long system prompt overwrite each other. Three small requests get around that:

- an empty prompt makes the server copy a slot to RAM, and leaves the slot as it is;
- a prompt of one token also empties the slot, so the next request is looked up in RAM;
- a prompt that ends in an invalid token is looked up there, and then refused.
"""

import asyncio
import contextlib
import random
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from cachetools import LRUCache

from proxy.engines.client import Refusal
from proxy.engines.link import Link
from proxy.engines.llama_server.progress import complete
from proxy.engines.progress import PromptProgress
from proxy.engines.prompt_cache import FAULTS
from proxy.jsonio import Json, objects_in

Keeps = Literal["nothing", "slots", "slots and RAM"]

_TOPIC = "its slots"
_NO_TOKEN = 2**30
_FEW = 64  # tokens, which are not worth keeping
# A slot may be taken just after we looked, and a request for it then waits for a whole reply.
_TIMEOUT = 2.0


class Slot(NamedTuple):
    id: int
    is_busy: bool
    tokens: int | None  # builds before December 2026 do not tell
    last_task: int

    @property
    def is_spare(self) -> bool:
        return not self.is_busy and self.tokens is not None and self.tokens < _FEW

    def holds(self, tokens: int) -> bool:
        """The reply's last token is not in the slot."""
        return not self.is_busy and self.tokens is not None and abs(self.tokens - tokens) <= 1


class Served(NamedTuple):
    number: int  # of the request, counted from the server's start
    tokens: int = 0  # that it left in its slot
    is_lasting: bool = False
    system: bytes = b""


@dataclass
class Known:
    was_empty: bool | None = None  # when we first looked
    keeps: Keeps | None = None
    misses: int = 0  # how often in a row RAM has not given a conversation back
    requests: int = 0
    served: LRUCache[bytes, Served] = field(default_factory=lambda: LRUCache(256))
    systems: LRUCache[bytes, int] = field(default_factory=lambda: LRUCache(256))  # their tokens
    # For a few system prompts, the last prompt of a conversation that is likely to go on.
    prompts: LRUCache[bytes, str] = field(default_factory=lambda: LRUCache(4))
    ahead: LRUCache[int, None] = field(default_factory=lambda: LRUCache(256))  # hashes of tokens
    # The requests that are under way, and whether we have prepared a slot for each.
    active: dict[object, bool] = field(default_factory=dict)
    restored: set[int | None] = field(default_factory=set)  # slots whose request has yet to arrive
    line: asyncio.Lock = field(default_factory=asyncio.Lock)
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)
    freed: asyncio.Event = field(default_factory=asyncio.Event)


class Slots:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._marks: list[int] = []
        # A server that slept has lost its cache, though it has not restarted.
        known: Known | None = None if link.info.is_asleep else link.recall(_TOPIC)
        self.known = known or Known()
        link.remember(_TOPIC, self.known)

    async def take(self, request: object, is_prepared: bool) -> None:
        """What is prepared in a slot must not be overwritten by a request from the server's queue.

        So while that could happen, requests wait here for a free slot, instead of there.
        """
        known, total = self.known, self._link.info.slots
        if total and (is_prepared or known.line.locked() or any(known.active.values())):
            async with known.line:
                while len(known.active) >= total and not await self._has_come_free():
                    pass
        known.active[request] = is_prepared
        known.requests += 1

    def give_back(self, request: object) -> None:
        self.known.active.pop(request, None)
        self.known.freed.set()

    async def look(self) -> list[Slot]:
        """Empty if the server does not show them."""
        try:
            listed = objects_in(await self._link.get("/slots", _TIMEOUT))
        except Refusal:
            return []
        return [
            Slot(
                each["id"],
                bool(each.get("is_processing")),
                each.get("n_prompt_tokens") if "id_task" in each else 0,
                each.get("id_task", -1),
            )
            for each in listed
        ]

    async def process(
        self, tokens: list[int], fields: Json, progress: PromptProgress | None = None
    ) -> Json:
        """Has the start of a prompt processed, perhaps less a token or two.

        Builds before December 2026 abort if a recurrent model is sent just what a slot holds. So
        the same tokens are not sent again until a request has gone on from them.
        """
        while (mark := hash(tuple(tokens))) in self.known.ahead and tokens:
            tokens = tokens[:-1]
        self.known.ahead[mark] = None
        self._marks.append(mark)
        return await process_prompt(self._link, tokens, fields, progress)

    def has_gone_on(self) -> None:
        while self._marks:
            self.known.ahead.pop(self._marks.pop(), None)

    async def copy_to_ram(self, slot: int) -> None:
        async with asyncio.timeout(_TIMEOUT):
            await process_prompt(self._link, [[]], {"id_slot": slot})

    async def move_to_ram(self, slot: int) -> None:
        async with asyncio.timeout(_TIMEOUT):
            await process_prompt(self._link, [0], {"id_slot": slot})

    async def copy_from_ram(self, tokens: list[int], slot: int) -> None:
        """Puts what RAM has of this prompt in the slot. If it has nothing, nothing is processed."""
        await self.move_to_ram(slot)
        with contextlib.suppress(Refusal):
            async with asyncio.timeout(_TIMEOUT):
                await process_prompt(self._link, [*tokens, _NO_TOKEN], {"id_slot": slot})
        await self.copy_to_ram(slot)  # the server has taken it out of there

    async def probe(self) -> Keeps:
        """No route tells `--no-cache-prompt` or `--cache-ram 0`, so a tiny prompt is tried."""
        sample = [random.randrange(40, 120) for _ in range(14)]
        send = partial(process_prompt, self._link, fields={})
        await self.move_to_ram((await send(sample[:12]))["id_slot"])
        if (await send(sample[:13]))["timings"]["cache_n"]:
            return "slots and RAM"
        return "slots" if (await send(sample))["timings"]["cache_n"] else "nothing"

    async def _has_come_free(self) -> bool:
        """Waits a while. A request may be over for the server while its client is still reading."""
        self.known.freed.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.known.freed.wait(), _TIMEOUT)
            return False
        try:
            slots = await self.look()
        except FAULTS as fault:
            return not isinstance(fault, TimeoutError)  # a long batch keeps it from answering
        return not (slots and all(slot.is_busy for slot in slots))


def same_slot_and_weights(request: Json) -> Json:
    return {key: request[key] for key in ("id_slot", "lora", "cache_prompt") if key in request}


async def process_prompt(
    link: Link, prompt: object, fields: Json, progress: PromptProgress | None = None
) -> Json:
    """Has a prompt processed, with no reply to it."""
    body = fields | {"prompt": prompt, "n_predict": 0}
    # The server samples one token all the same, and half a character would be a 500.
    body["logit_bias"] = [["a", 100]]
    body["response_fields"] = ["timings", "tokens_evaluated", "id_slot"]
    if progress:
        return await complete(link, body, progress)
    return await link.post("/completion", body)
