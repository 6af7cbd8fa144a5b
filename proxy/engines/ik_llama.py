"""ik_llama.cpp, a fork of llama.cpp for very large models.

Its server has llama-server's raw route, in an older shape. It makes checkpoints by itself, and
often has one slot that took minutes to fill. So it is asked nothing that would take a slot.
"""

from dataclasses import replace

from proxy.engines.client import Refusal
from proxy.engines.llama_server import raw_route
from proxy.engines.llama_server.chat_route import ChatRoute
from proxy.engines.llama_server.completion_decoder import CompletionDecoder
from proxy.engines.llama_server.engine import LlamaServer, from_props, is_ik_llama
from proxy.engines.llama_server.prompt import render, render_with_prefill
from proxy.engines.llama_server.raw_route import RawRoute
from proxy.engines.model_info import Ask, ModelInfo
from proxy.engines.openai import Finding, Route
from proxy.engines.prompt_cache import Outline, PromptCache
from proxy.formats.detection import QUESTION, TOOLS
from proxy.jsonio import Json, as_object
from proxy.profile import Profile
from proxy.wire.chat_request import prefill_of

_LOST = "its own --reasoning-budget; put a budget in the request, or pass --route chat"


class IkLlama(LlamaServer):
    name = "ik-llama"
    title = "ik_llama.cpp"

    @classmethod
    async def describe(cls, ask: Ask) -> ModelInfo | None:
        answer = await ask("/props")
        return replace(from_props(answer), engine=cls.name) if is_ik_llama(answer.body) else None

    async def parses(self) -> bool:
        """Nothing shows its --skip-chat-parsing, and the raw route serves with it as well."""
        return True

    async def route(self, request: Json, profile: Profile) -> Route:
        if (
            await self._prefers_raw_route(request, profile)
            and self._has_raw_route(request)
            and not raw_route.needs_servers_parser(request, profile)
            and (prompt := await raw_route.unless_refused(self._prompt(request, profile)))
        ):
            return _IkRawRoute(self.link, request, profile, prompt)
        return ChatRoute(self.link, request, profile)

    def can_go_on(self, route: Route) -> bool:
        return self.link.settings.route != "chat" and self._has_raw_route(route.request)

    async def route_after(self, route: Route, request: Json, profile: Profile, text: str) -> Route:
        prompt = route.prompt or await self.render(request)
        return _IkRawRoute(self.link, request, profile, prompt + text)

    async def before_asking_again(self, request: Json) -> None:
        """Only old builds of llama-server itself are known to need anything."""

    def prompt_cache(self, request: Json, outline: Outline) -> PromptCache:
        return PromptCache(self.link, request, outline)

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        try:
            await self.render({"messages": [QUESTION], "tools": TOOLS})
        except Refusal as refusal:
            if "--jinja" in refusal.message:
                return [Finding("tools", "are refused", "restart ik_llama.cpp with --jinja")]
        found = await self._route_findings(profile, route)
        return [found[0], Finding("gives up", _LOST)] if route.name == "raw" else found

    def _has_raw_route(self, request: Json) -> bool:
        """Its /completion gives logprobs in a shape that lacks the chosen token's."""
        return raw_route.serves(self.link, request) and not request.get("logprobs")

    async def _prompt(self, request: Json, profile: Profile) -> str:
        try:
            return await render(self.link, request)
        except Refusal as refusal:
            # It refuses to continue a message while thinking is on.
            if not (prefill_of(request) and "prefill" in refusal.message):
                raise
        return await render_with_prefill(self.link, request, profile.dialect)


class _IkDecoder(CompletionDecoder):
    def _finish(self, result: Json) -> str:
        return "stop" if result.get("stopped_eos") or result.get("stopped_word") else "length"

    def _timings(self, result: Json) -> Json:
        timings = as_object(result.get("timings"))
        total, processed = result.get("tokens_evaluated"), timings.get("prompt_n")
        if isinstance(total, int) and isinstance(processed, int):
            return timings | {"cache_n": max(total - processed, 0)}
        return timings


class _IkRawRoute(RawRoute):
    decoder = _IkDecoder
