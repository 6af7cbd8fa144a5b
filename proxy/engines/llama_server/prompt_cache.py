"""Has llama-server ready for a request, so that it processes only what is new.

Before a request is sent, and only where one of these is needed:

1. a saved prompt is read back, if the server has restarted since (`saved_prompts.py`);
2. conversations are moved to the server's RAM, so that none overwrites another (`slots.py`);
3. the start of the prompt is sent ahead, to make checkpoints (`checkpoints.py`).

The next step of a tool loop needs none of them, and costs no extra request.
"""

import contextlib
from itertools import pairwise

from proxy.engines.deltas import Usage
from proxy.engines.link import Link
from proxy.engines.llama_server import checkpoints
from proxy.engines.llama_server.prompt import render
from proxy.engines.llama_server.saved_prompts import SavedPrompts
from proxy.engines.llama_server.slots import Served, Slot, Slots, same_slot_and_weights
from proxy.engines.prompt_cache import FAULTS, WORTH_KEEPING, Outline, PromptCache
from proxy.jsonio import Json, as_object

_WORTH_A_COPY = 256  # tokens of a conversation, beyond its system prompt
_MOST_MISSES = 2


class LlamaCache(PromptCache):
    can_preload = True
    first_step = 16

    def __init__(self, link: Link, request: Json, outline: Outline) -> None:
        super().__init__(link, request, outline)
        self._slots = Slots(link)
        self._known = self._slots.known
        self._fields = same_slot_and_weights(request)
        self._before = self._known.served.get(outline.previous)
        self._number = 0
        self._prompt: str | None = None
        self._restored: int | None = None  # the slot that a file was read into
        self._is_from_ram = False
        self._has_preloaded = False

    async def prepare(self, prompt: str | None, makes_checkpoints: bool) -> Json:
        known, outline, before = self._known, self.outline, self._before
        is_next = before and before.number == known.requests and not outline.has_new_system
        is_needed = not is_next or (outline.has_new_question and not makes_checkpoints)
        is_needed &= outline.is_large and self._is_cached
        await self._slots.take(self, is_needed)
        self._number, self._prompt = known.requests, prompt
        timings: Json = {}
        if is_needed:
            with contextlib.suppress(*FAULTS):
                if not (before and before.number == self._number - 1):
                    await self._arrange()
            with contextlib.suppress(*FAULTS):
                if self._is_cached and not makes_checkpoints:
                    await self._send_ahead(prompt, timings)
        known.served.pop(outline.previous, None)
        known.served[outline.name] = Served(self._number)
        return timings

    def finish(self, usage: Usage, is_lasting: bool) -> None:
        known, outline, cached = self._known, self.outline, usage.cached_tokens
        self._slots.give_back(self)
        known.restored.discard(self._restored)
        if not usage.prompt_tokens or cached is None:
            return
        self._slots.has_gone_on()
        tokens = usage.prompt_tokens + (usage.completion_tokens or 0)
        system = known.systems.get(outline.system, 0)
        is_lasting &= tokens - system > _WORTH_A_COPY
        if outline.name in known.served:
            known.served[outline.name] = Served(self._number, tokens, is_lasting, outline.system)
        if is_lasting and self._prompt:
            known.prompts[outline.system] = self._prompt
        if cached and known.keeps == "nothing" and "cache_prompt" not in self._fields:
            known.keeps = None  # another client came between the steps of the probe
        if self._is_from_ram:
            known.misses = 0 if cached or outline.has_new_system else known.misses + 1
        if cached < system / 2:
            del known.systems[outline.system]

    async def is_idle(self) -> bool:
        if not (self._is_cached and await super().is_idle()):
            return False
        props, info = as_object(await self.link.get("/props", 2)), self.link.info
        if props.get("is_sleeping") or props.get("media_marker", info.run) != info.run:
            return False
        return not any(slot.is_busy for slot in await self._slots.look())

    async def tokens_of(self, prompt: str) -> list[int]:
        if checkpoints.MEDIA_MARKER in prompt:
            return []
        body = {"content": prompt, "add_special": True}
        return list((await self.link.post("/tokenize", body))["tokens"])

    async def preload(self, tokens: list[int]) -> bool:
        known, name = self._known, self.outline.name
        if known.requests != self._number and self._uses_ram:
            await self._fetch(await self._slots.look(), known.served.get(name))
        elif known.requests != self._number and self.link.info.slots == 1:
            return False  # it might overwrite a later conversation, of which there is no copy
        self._number = known.requests = known.requests + 1
        result = await self._slots.process(tokens, self._fields)
        known.served[name] = Served(
            self._number, result["tokens_evaluated"], True, self.outline.system
        )
        is_first, self._has_preloaded = not self._has_preloaded, True
        return is_first or bool(result["timings"]["cache_n"])

    @property
    def can_save(self) -> bool:
        is_wanted = self.link.settings.save_prompts > 0 and self.outline.is_large
        return is_wanted and "lora" not in self._fields

    async def save(self) -> None:
        served = self._known.served.get(self.outline.name)
        if not served or served.number != self._known.requests:
            return  # another request may have taken its slot
        slot = max(await self._slots.look(), key=lambda slot: slot.last_task)
        if slot.tokens is None or slot.holds(served.tokens):
            await SavedPrompts(self.link, self.outline).save(slot.id)

    @property
    def _is_cached(self) -> bool:
        return self._known.keeps != "nothing" and self._fields.get("cache_prompt") is not False

    @property
    def _uses_ram(self) -> bool:
        """A cache that is too small for the conversations would only lose their system prompt."""
        known = self._known
        is_reliable = known.keeps == "slots and RAM" and known.misses < _MOST_MISSES
        return is_reliable and "id_slot" not in self._fields

    async def _arrange(self) -> None:
        known, outline = self._known, self.outline
        is_plain = known.keeps and not (self._before or self.can_save or self._lasting())
        if is_plain:
            return
        slots = await self._slots.look()
        if known.was_empty is None:
            known.was_empty = bool(slots) and all(slot.is_spare for slot in slots)
        # With no slot to spare, the probe could cost the very prompt that this request needs.
        if not known.keeps and (any(slot.is_spare for slot in slots) or not outline.has_history):
            async with known.probing:
                known.keeps = known.keeps or await self._slots.probe()
            slots = await self._slots.look()
        if self._before:
            if self._uses_ram:
                await self._fetch(slots, self._before)
            return
        lasting = self._lasting()
        at_risk = [slot for slot in slots if any(map(slot.holds, lasting))]
        if at_risk and self._uses_ram:
            await self._slots.copy_to_ram(at_risk[0].id)  # the server then copies the others too
        if self._uses_ram and outline.system in known.prompts:
            await self._fetch_system(slots)
        if self.can_save and self._is_cached and "id_slot" not in self._fields:
            await self._restore(slots)

    def _lasting(self) -> list[int]:
        """The sizes of the conversations that are likely to go on."""
        return [served.tokens for served in self._known.served.values() if served.is_lasting]

    async def _fetch(self, slots: list[Slot], served: Served | None) -> None:
        """Makes the server look for this conversation in RAM, unless a slot surely has it."""
        if served is None:
            return
        # A slot shows only its size, which two conversations may share.
        sizes = [each.tokens for each in self._known.served.values()]
        if any(slot.holds(served.tokens) and sum(map(slot.holds, sizes)) == 1 for slot in slots):
            return
        for slot in slots:
            if not (slot.is_busy or slot.is_spare):
                self._is_from_ram = True
                await self._slots.move_to_ram(slot.id)

    async def _fetch_system(self, slots: list[Slot]) -> None:
        """For a new conversation, whose system prompt is only in RAM, as the start of another.

        The server would pass over a long one there, and take a short one away from its owner.
        """
        known, system = self._known, self.outline.system
        sizes = [each.tokens for each in known.served.values() if each.system == system]
        free = [slot for slot in slots if not slot.is_busy]
        is_in_a_slot = any(slot.holds(size) for slot in free for size in sizes)
        if free and not is_in_a_slot and (tokens := await self.tokens_of(known.prompts[system])):
            await self._slots.copy_from_ram(tokens, min(free, key=lambda it: not it.is_spare).id)

    async def _restore(self, slots: list[Slot]) -> None:
        known, saved = self._known, SavedPrompts(self.link, self.outline)
        found = await saved.find(wants_system=self.outline.system not in known.systems)
        # A server that ran before we did may hold more of this conversation than the file does.
        free = [
            slot
            for slot in slots
            if (slot.is_spare or (known.was_empty and not slot.is_busy))
            and slot.id not in known.restored
        ]
        if found and free:
            self._restored = min(free, key=lambda slot: not slot.is_spare).id
            known.restored.add(self._restored)
            if await saved.restore(*found, self._restored):
                known.systems.setdefault(self.outline.system, 0)

    async def _send_ahead(self, prompt: str | None, timings: Json) -> None:
        """Adds the work that it does to `timings`."""
        known, outline, request = self._known, self.outline, self.request
        wants_system = self._lacks_system()
        if not (wants_system or outline.has_new_question):
            return
        prompt = prompt or await render(self.link, request)
        first, last = checkpoints.questions(request, prompt)
        places = {first} if wants_system else set()
        places |= {last} if outline.has_new_question or wants_system else set()
        text = prompt.partition(checkpoints.MEDIA_MARKER)[0]
        ends = sorted(place for place in places if WORTH_KEEPING <= place <= len(text))
        context = self.link.info.context_size or outline.most_tokens
        if ends and outline.most_tokens > context and len(await self.tokens_of(text)) >= context:
            return  # the server is about to refuse it
        for start, end in pairwise([*ends, len(prompt)]):
            for place in checkpoints.steps(start, min(end, len(text))):
                if progress := self.link.origin.prompt_progress:
                    progress.share = place / len(prompt)
                tokens = await self.tokens_of(text[:place])
                result = await self._slots.process(tokens, self._fields, progress)
                timings.setdefault("cache_n", result["timings"]["cache_n"])
                timings["prompt_ms"] = timings.get("prompt_ms", 0) + result["timings"]["prompt_ms"]
                if place == first:
                    known.systems[outline.system] = result["tokens_evaluated"]

    def _lacks_system(self) -> bool:
        """A short prompt cuts back a cache that holds more, so we must know that it does not."""
        known, outline = self._known, self.outline
        is_known = outline.system in known.systems
        if outline.has_history:
            is_unseen = outline.has_new_system or bool(known.was_empty and not self._before)
            return is_unseen and not is_known
        # The checkpoints of a long run push out the system prompt's, so an agent's is made anew.
        is_repeated = self._before and not outline.has_new_system
        return not is_repeated and (not is_known or bool(self.request.get("tools")))
