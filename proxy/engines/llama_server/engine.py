"""llama-server, with `--skip-chat-parsing` or without, and the choice between its two routes.

A server with that flag returns raw text on its chat route. A server without it parses the text
itself there, so we take the raw route instead: we ask it for the prompt, and then for a plain
completion. Whatever the raw route cannot do as well as the server alone goes by the chat route.
"""

from dataclasses import replace
from functools import partial

from proxy.engines.client import Answer
from proxy.engines.llama_server import control_tokens, raw_route, saved_prompts
from proxy.engines.llama_server.chat_route import ChatRoute
from proxy.engines.llama_server.prompt import continues_messages, drops_prefill, render
from proxy.engines.llama_server.prompt_cache import LlamaCache
from proxy.engines.model_info import Ask, ModelInfo, context_size_in, digest, from_listing
from proxy.engines.openai import Engine, Finding, Route
from proxy.engines.prompt_cache import Outline, PromptCache
from proxy.jsonio import Json, as_object
from proxy.profile import Profile
from proxy.wire.chat_request import template_arguments

_LOST_WITH_THE_FLAG = (
    "with --skip-chat-parsing, llama-server leaves reasoning or turn markers out of some models' "
    "prompts (gpt-oss, Ministral, Gemma 4, LFM2.5)"
)
_WITHOUT_THE_FLAG = "start it without the flag to avoid that"
_LOST_ON_THE_CHAT_ROUTE = (
    "llama-server's own parser and grammar handle the calls, so slips in them are not repaired"
)
_BEHIND_LLAMA_SWAP = (
    "if you use none of llama-swap's filters, start llama-server with no flags, and chatsieve with "
    "--route raw"
)
_LOST_ON_THE_RAW_ROUTE = (
    "resuming a stream, and --reasoning-budget-message; on builds before December 2026, "
    "--reasoning-budget too"
)


class LlamaServer(Engine):
    name = "llama-server"
    title = "llama-server"
    can_render = True

    @classmethod
    async def describe(cls, ask: Ask) -> ModelInfo | None:
        answer = await ask("/props")
        props = answer.body
        if props.get("role") == "router":
            return replace(from_listing(await ask("/v1/models")), router="llama-server", model="")
        # TabbyAPI and KoboldCpp serve a /props too, with a template but neither of these.
        if not props.keys() & {"build_info", "model_alias"} or is_ik_llama(props):
            return None
        # The server draws this marker at random each time that it starts.
        run = str(props.get("media_marker") or "")
        return replace(from_props(answer), engine=cls.name, run=run, shows_restarts=True)

    async def render(self, request: Json) -> str:
        return await render(self.link, request)

    async def tokenize(self, text: str) -> list[int]:
        return list((await self.link.post("/tokenize", {"content": text}))["tokens"])

    async def count_tokens(self, request: Json) -> int:
        body = {"content": await self.render(request), "add_special": True}
        return len((await self.link.post("/tokenize", body))["tokens"])

    async def parses(self) -> bool | None:
        """No route states the flag. But under any template, only a server without it can continue
        a message. Should a later build do that with the flag too, the raw route serves it as well.
        """
        return await self.link.learn("its parsing flag", partial(continues_messages, self.link))

    def in_own_terms(self, request: Json) -> Json:
        if "reasoning_effort" not in request:
            return request
        # Older builds read the effort only from the template's arguments.
        arguments = {"reasoning_effort": request["reasoning_effort"]} | template_arguments(request)
        return request | {"chat_template_kwargs": arguments}

    async def route(self, request: Json, profile: Profile) -> Route:
        if await self._prefers_raw_route(request, profile) and (
            route := await raw_route.open_route(self.link, request, profile)
        ):
            return route
        return ChatRoute(self.link, request, profile)

    def takes_prompts(self, profile: Profile) -> bool:
        is_wanted = profile.engine_parses or self.link.settings.route == "raw"
        return bool(self._allows_raw_route and profile.dialect and is_wanted)

    def can_go_on(self, route: Route) -> bool:
        return self.link.settings.route != "chat" and raw_route.serves(self.link, route.request)

    async def route_after(self, route: Route, request: Json, profile: Profile, text: str) -> Route:
        return await raw_route.route_after(route, request, profile, text)

    async def before_asking_again(self, request: Json) -> None:
        await raw_route.step_back(self.link, request)

    def prompt_cache(self, request: Json, outline: Outline) -> PromptCache:
        return LlamaCache(self.link, request, outline)

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        return [*await self._route_findings(profile, route), await saved_prompts.finding(self.link)]

    async def _route_findings(self, profile: Profile, route: Route) -> list[Finding]:
        if route.name == "raw":
            found = [Finding("route", "raw: /apply-template, then /completion")]
            with_flag = f"{_LOST_WITH_THE_FLAG}; {_WITHOUT_THE_FLAG}"
            lost = _LOST_ON_THE_RAW_ROUTE if await self.parses() else with_flag
            return [*found, Finding("gives up", lost)]
        advice = f"; {_BEHIND_LLAMA_SWAP}" if self.info.router == "llama-swap" else ""
        if profile.engine_parses:
            found = [Finding("route", "chat, on a server that parses for itself")]
            return [*found, Finding("gives up", _LOST_ON_THE_CHAT_ROUTE + advice)]
        found = [Finding("route", "chat, on a server with --skip-chat-parsing")]
        found.append(
            Finding("gives up", _LOST_WITH_THE_FLAG + (advice or f"; {_WITHOUT_THE_FLAG}"))
        )
        if profile.dialect:
            found.append(await control_tokens.finding(self.link, profile.dialect))
        return found

    @property
    def _allows_raw_route(self) -> bool:
        chosen = self.link.settings.route
        # llama-swap applies its filters to a request only on the chat route.
        return chosen == "raw" or (chosen == "auto" and self.info.router != "llama-swap")

    async def _prefers_raw_route(self, request: Json, profile: Profile) -> bool:
        if self.takes_prompts(profile) or not self._allows_raw_route:
            return self._allows_raw_route
        return profile.engine_parses is False and await drops_prefill(self.link, request)


def is_ik_llama(props: Json) -> bool:
    return {"system_prompt", "model_path"} <= props.keys() and "build_info" not in props


def from_props(answer: Answer) -> ModelInfo:
    props = answer.body
    path = str(props.get("model_path") or "")
    model = str(props.get("model_alias") or path.rpartition("/")[2])
    template, size = str(props.get("chat_template") or ""), context_size_in(props)
    return ModelInfo(
        models=(model,),
        sources={model: path},
        context_sizes={model: size} if size else {},
        model=model,
        template=template,
        eos_token=str(props.get("eos_token") or ""),
        build=str(props.get("build_info") or ""),
        sees_images=as_object(props.get("modalities")).get("vision") is not False,
        is_asleep=props.get("is_sleeping") is True,
        slots=slots if isinstance(slots := props.get("total_slots"), int) else 0,
        identity=digest([model, path, template]),
        probe_connection=answer.connection,
    )
