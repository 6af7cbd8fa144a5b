"""One request's part in its conversation, as far as the engine's prompt cache goes.

Before the request, the engine is told where it stands, and gets ready. After it, we look at how
much was processed again, and leave work for the pause that may follow.
"""

import hashlib
import logging

from proxy.engines.deltas import Usage
from proxy.engines.prompt_cache import WORTH_KEEPING, Outline
from proxy.generation import cache_miss
from proxy.generation.adaptation.kept_reasoning import last_user
from proxy.generation.adaptation.memory import Conversation, reasoning_of
from proxy.generation.adaptation.mends import leading_systems, roles_of
from proxy.generation.joining import Tally
from proxy.generation.pause import Work
from proxy.generation.planner import Plan, Planner
from proxy.generation.turn import Turn
from proxy.jsonio import Json, dumps
from proxy.parsing.result import Result
from proxy.wire.chat_request import last_message

log = logging.getLogger("chatsieve")

_HEADER = 64  # characters at a prompt's end, which open the reply and may be rewritten with it
_FAR = 400  # characters that are worth one more request to the engine
_NEXT_WORDS = "Zq7 is what the user says next."


class Visit:
    def __init__(self, planner: Planner, plan: Plan, conversation: Conversation) -> None:
        self.conversation = conversation
        self._planner = planner
        self._plan = plan
        self._previous = conversation.previous
        self._is_continued = conversation.continued is not None
        self._is_rewritten = _is_rewritten(conversation, plan.route.prompt)
        self._cache = plan.engine.prompt_cache(plan.route.request, self._outline())

    async def begin(self) -> None:
        conversation, route = self.conversation, self._plan.route
        await self._planner.pause.give_way(conversation)
        if route.prompt is not None:
            conversation.prompt_start = _start_of(route.prompt[:-_HEADER])
        self._planner.adapter.memory.keep(conversation)
        route.head_start = await self._cache.prepare(route.prompt, not route.needs_checkpoints)

    def end(self, tally: Tally, turns: list[Turn]) -> cache_miss.CacheMiss | None:
        conversation, previous = self.conversation, self._previous
        usage, timings = tally.usage, tally.timings
        counts = [timings.get(key) for key in ("prompt_n", "cache_n", "predicted_n")]
        if usage.prompt_tokens is None and all(isinstance(count, int) for count in counts):
            usage = Usage(timings["prompt_n"] + timings["cache_n"], *counts[1:])
        conversation.prompt_tokens, self._previous = usage.prompt_tokens or 0, None
        has_called = any(turn.calls for turn in turns)
        self._cache.finish(usage, has_called or (self._is_continued and conversation.answered > 0))
        if (
            len(turns) == 1
            and turns[0].ending in ("stop", "length")
            and self._cache.outline.is_large
        ):
            self._leave_work(turns[0])
        if previous is None:
            return None
        miss = cache_miss.find(previous, conversation, usage, self._is_rewritten)
        if miss:
            log.info(
                "conversation=%s reprocessed=%d: %s", conversation.id, miss.tokens, miss.reason
            )
        return miss

    def _leave_work(self, turn: Turn) -> None:
        cache, reply = self._cache, turn.result
        is_prefilled = last_message(self._plan.asked).get("role") == "assistant"
        is_final = cache.can_preload and not (turn.calls or is_prefilled)
        if is_final and reply and self._planner.settings.preload:
            work = Work(self.conversation, cache, lambda: self._next_prompt(reply))
            self._planner.pause.offer(work)
        elif cache.can_save:
            self._planner.pause.offer(Work(self.conversation, cache, None))

    async def _next_prompt(self, reply: Result) -> tuple[list[int], int]:
        """The next prompt's tokens up to the user's words, and how many the engine has of them."""
        plan, cache, conversation = self._plan, self._cache, self.conversation
        answer = {"role": "assistant", "content": reply.content or ""}
        if reply.reasoning and _returns_reasoning(plan.asked["messages"]):
            answer["reasoning_content"] = reply.reasoning
        messages = [*plan.asked["messages"], answer, {"role": "user", "content": _NEXT_WORDS}]
        request = plan.asked | {"messages": messages}
        adapted = await self._planner.adapter.adapt(request, plan.profile, plan.engine)
        following = (await plan.engine.render(adapted.sent)).rpartition(_NEXT_WORDS)[0]
        last = plan.route.prompt or await plan.engine.render(plan.route.request)
        same = cache_miss.common_start(last, following)
        is_whole = (reply.reasoning or "").strip() in following[len(same) :]
        is_cached = (same == last and is_whole) or len(following) - len(same) < _FAR
        if is_cached and not cache.can_save:  # a save needs the conversation in a slot
            return [], 0
        # llama-swap's filters may have made another prompt of the request than we can render.
        is_filtered = plan.engine.info.router == "llama-swap" and plan.route.prompt is None
        if is_filtered and len(await cache.tokens_of(last)) != conversation.prompt_tokens:
            return [], 0
        tokens = (await cache.tokens_of(following))[:-1]  # the last may merge with the next word
        if tokens:
            conversation.prompt_start, conversation.is_preloaded = _start_of(following), True
        done = len(tokens) if is_cached else len(await cache.tokens_of(same))
        return tokens, min(done, len(tokens) - 1)

    def _outline(self) -> Outline:
        conversation, previous = self.conversation, self._previous
        messages = conversation.messages
        count = leading_systems(roles_of(messages))
        start = conversation.chain[count - 1] if count else conversation.owner
        fields = dumps([conversation.listed_tools, conversation.template_arguments])
        system = conversation.system = hashlib.sha256(start + fields).digest()
        has_new_system = bool(previous and previous.system != system)
        return Outline(
            system,
            conversation.chain,
            previous.system + previous.chain[-1] if previous else b"",
            has_history=conversation.answered > 0,
            has_new_system=has_new_system,
            has_new_question=self._has_new_question(count),
            is_large=conversation.text_size >= WORTH_KEEPING,
            most_tokens=conversation.most_tokens,
        )

    def _has_new_question(self, systems: int) -> bool:
        conversation, previous = self.conversation, self._previous
        place = last_user(conversation.messages)
        if place <= systems or place < conversation.shared:
            return False
        if previous is None:  # the engine may know it, and hold what follows
            return place > conversation.answered
        if not self._is_continued:  # an edit of the question finds the first one's checkpoint
            return place > conversation.shared
        if self._is_rewritten:
            return True
        return not previous.is_preloaded and conversation.ends[place - 1] - previous.ends[-1] > _FAR


def _start_of(text: str) -> tuple[int, int]:
    return len(text), hash(text)


def _is_rewritten(conversation: Conversation, prompt: str | None) -> bool:
    """Whether the prompt differs from the last one. Unseen, it does when a turn has ended."""
    previous = conversation.previous
    if previous is None:
        return False
    if prompt is not None and previous.prompt_start:
        return _start_of(prompt[: previous.prompt_start[0]]) != previous.prompt_start
    added = roles_of(conversation.messages[conversation.shared :])
    has_reasoning = any(map(reasoning_of, conversation.messages))
    return "user" in added and has_reasoning and not previous.is_preloaded


def _returns_reasoning(messages: list[Json]) -> bool:
    """Whether the client has sent its last final answer back with reasoning, if it had one."""
    answers = [it for it in messages if it.get("role") == "assistant" and not it.get("tool_calls")]
    return not answers or bool(reasoning_of(answers[-1]))
