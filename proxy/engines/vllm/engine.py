"""vLLM: how it is recognised and asked about its model, and the choice of a route."""

from dataclasses import replace

from proxy.engines.deltas import Chunk
from proxy.engines.model_info import Ask, ModelInfo, from_listing, owners
from proxy.engines.openai import Engine, Finding, Route
from proxy.engines.prompt_cache import Outline, PromptCache
from proxy.engines.vllm.chat_route import RawTextRoute
from proxy.engines.vllm.completion_route import CompletionRoute
from proxy.jsonio import Json, as_object, objects_in, without
from proxy.profile import Profile
from proxy.wire.chat_request import last_message, template_arguments
from proxy.wire.errors import ApiError

_HARMONY_FLAGS = "--enable-auto-tool-choice --tool-call-parser openai"
_IS_MISTRAL = "that it has Mistral's tokenizer"
_SHORT_REQUEST = {"messages": [{"role": "user", "content": "What is 17 * 23?"}], "max_tokens": 4}


class Vllm(Engine):
    name = "vllm"
    title = "vLLM"
    can_render = True
    reads_any_history = True

    @classmethod
    async def describe(cls, ask: Ask) -> ModelInfo | None:
        listing = await ask("/v1/models")
        return (
            replace(from_listing(listing), engine=cls.name) if "vllm" in owners(listing) else None
        )

    async def render(self, request: Json) -> str:
        tokens = await self._prompt_tokens(request)
        return str((await self.link.post("/detokenize", {"tokens": tokens}))["prompt"])

    async def tokenize(self, text: str) -> list[int]:
        said = await self.link.post("/tokenize", {"prompt": text, "add_special_tokens": False})
        return list(said["tokens"])

    async def count_tokens(self, request: Json) -> int:
        return len(await self._prompt_tokens(request))

    async def extracts_reasoning(self) -> bool | None:
        async def probe() -> bool | None:
            reply = await self.link.post("/v1/chat/completions", _SHORT_REQUEST)
            # It counts reasoning tokens only with the parser, whether or not the model reasons.
            counts = as_object(as_object(reply.get("usage")).get("completion_tokens_details"))
            has_reasoning = any(choice.reasoning for choice in Chunk.of(reply).choices)
            return has_reasoning or "reasoning_tokens" in counts or None

        return await self.link.learn("its reasoning parser", probe)

    def in_own_terms(self, request: Json) -> Json:
        # An agent asks for its vendor's model, which vLLM would refuse.
        request = request | {"model": self.info.model}
        if last_message(request).get("role") == "assistant":
            request = {"continue_final_message": True, "add_generation_prompt": False} | request
        return _for_mistral(request) if self.link.recall(_IS_MISTRAL) else request

    def after_refusal(self, request: Json, refusal: ApiError) -> Json | None:
        is_too_long = refusal.is_overflow or "max_model_len" in refusal.message
        if is_too_long and "max_tokens" in request:
            # vLLM counts the output limit against the context. Without one, it uses what is left.
            return without(request, "max_tokens")
        if "Mistral" in refusal.message and (mended := _for_mistral(request)) != request:
            self.link.remember(_IS_MISTRAL, True)
            return mended
        if "reasoning_effort" in refusal.message and "reasoning_effort" in request:
            return without(request, "reasoning_effort")
        return None

    async def route(self, request: Json, profile: Profile) -> Route:
        if _is_harmony(profile):
            return _HarmonyRoute(self.link, request, profile)
        if not (profile.dialect and profile.reads_calls):
            return Route(self.link, request, profile)
        return RawTextRoute(self.link, request, profile)

    def can_go_on(self, route: Route) -> bool:
        return isinstance(route, RawTextRoute) and not _has_media(route.request)

    async def route_after(self, route: Route, request: Json, profile: Profile, text: str) -> Route:
        tokens = await self._prompt_tokens(request) + (await self.tokenize(text) if text else [])
        return CompletionRoute(self.link, request, profile, tokens)

    def prompt_cache(self, request: Json, outline: Outline) -> PromptCache:
        return _VllmCache(self.link, request, outline)

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        if not _is_harmony(profile):
            return []
        text = f"vLLM always parses this model itself, and drops calls without {_HARMONY_FLAGS}"
        return [Finding("parsing", text)]

    async def _prompt_tokens(self, request: Json) -> list[int]:
        # Unlike a chat request, /tokenize reads neither reasoning_effort nor reasoning_content.
        arguments = template_arguments(request)
        if effort := request.get("reasoning_effort"):
            implied = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
            arguments = implied | arguments
        kept = ("tools", "add_generation_prompt", "continue_final_message")
        body = {key: request[key] for key in kept if key in request}
        body["chat_template_kwargs"] = arguments
        body["messages"] = [
            {"reasoning": message["reasoning_content"]} | message
            if "reasoning_content" in message
            else message
            for message in request["messages"]
        ]
        return list((await self.link.post("/tokenize", body))["tokens"])


class _VllmCache(PromptCache):
    """vLLM caches every prefix by itself, and stops a request as soon as it is dropped."""

    can_preload = True

    async def tokens_of(self, prompt: str) -> list[int]:
        return [] if _has_media(self.request) else await Vllm(self.link).tokenize(prompt)

    async def preload(self, tokens: list[int]) -> bool:
        salt = {key: self.request[key] for key in ("cache_salt",) if key in self.request}
        await self.link.post("/v1/completions", {"prompt": tokens, "max_tokens": 1} | salt)
        return True


def _has_media(request: Json) -> bool:
    """/v1/completions takes none."""
    messages = objects_in(request.get("messages"))
    return any("text" not in part for each in messages for part in objects_in(each.get("content")))


def _for_mistral(request: Json) -> Json:
    """Mistral's own tokenizer refuses template arguments, and has only two levels of effort."""
    thinks = template_arguments(request).get("enable_thinking")
    if thinks is None and "reasoning_effort" in request:
        thinks = request["reasoning_effort"] != "none"
    effort = {} if thinks is None else {"reasoning_effort": "high" if thinks else "none"}
    return without(request, "chat_template_kwargs") | effort


def _is_harmony(profile: Profile) -> bool:
    """vLLM never gives such a model's raw text, so its request is left to vLLM's own parser."""
    return bool(profile.dialect and profile.dialect.routes_by_header)


class _HarmonyRoute(Route):
    fix_for_lost_calls = f"restart vLLM with {_HARMONY_FLAGS}"
