"""Ollama, which parses every reply itself, and shows neither its prompts nor its raw text.

So little can be added here. What matters is that nothing is lost: its chat route has its own words
for reasoning, and treats a request otherwise than its Messages route would.
"""

import re
from dataclasses import replace

from proxy.engines.client import Client
from proxy.engines.generation import Constraint
from proxy.engines.link import LOADING_TIMEOUT, SECOND_TIMEOUT
from proxy.engines.model_info import Ask, Credentials, ModelInfo, from_listing
from proxy.engines.openai import Engine, Finding, Route
from proxy.jsonio import Json, objects_in, without
from proxy.profile import Profile
from proxy.wire.chat_request import template_arguments
from proxy.wire.errors import ApiError

_EFFORTS = {"minimal": "low", "xhigh": "high"}  # the levels that it lacks
_SAMPLING = {"temperature": 0.8, "top_p": 0.9}  # for a model that sets none
_PARAMETER = re.compile(r"^(temperature|top_p) +(\d+\.?\d*)$", re.MULTILINE)
_LOST = "Ollama parses and constrains replies itself, so calls are not forced, held or repaired"


class Ollama(Engine):
    name = "ollama"
    title = "Ollama"

    @classmethod
    async def describe(cls, ask: Ask) -> ModelInfo | None:
        listing = await ask("/v1/models")
        entries = objects_in(listing.body.get("data"))
        if not (entries and all(map(_is_owned_by_its_namespace, entries))):
            return None
        return replace(from_listing(listing), engine=cls.name)

    @classmethod
    async def context_size(cls, client: Client, info: ModelInfo, key: Credentials) -> int | None:
        """Ollama chooses the size as it loads a model, which a request with no prompt has it do."""
        try:
            await client.ask(
                f"{info.prefix}/api/generate", key, {"model": info.model}, LOADING_TIMEOUT
            )
            loaded = await client.ask(f"{info.prefix}/api/ps", key, None, SECOND_TIMEOUT)
        except (ApiError, TimeoutError):
            return None
        for model in objects_in(loaded.body.get("models")):
            if model.get("name") in (info.model, f"{info.model}:latest"):
                return size if isinstance(size := model.get("context_length"), int) else None
        return None

    async def parses(self) -> bool:
        return True

    async def route(self, request: Json, profile: Profile) -> Route:
        if self.link.origin.is_translated:
            shown = await self.link.learn("its model's settings", self._show) or {}
            request = _with_own_effort(_sampling(shown) | request, shown)
        return _OllamaRoute(self.link, request, profile)

    async def _show(self) -> Json:
        shown = await self.link.post("/api/show", {})
        return {key: shown.get(key) for key in ("parameters", "capabilities")}

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        return [Finding("gives up", _LOST)]


class _OllamaRoute(Route):
    fix_for_lost_calls = "choose a model for which `ollama show` lists tools"

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        body = super().body(profile, constraint)
        messages = objects_in(body.get("messages"))
        if messages != body.get("messages") or not (
            profile.dialect or self.link.origin.is_translated
        ):
            return body
        return body | {"messages": list(map(_with_own_reasoning_key, messages))}


def _sampling(shown: Json) -> Json:
    """The model's own settings, which Ollama's Messages route goes by. Its chat route takes 1."""
    found = _PARAMETER.findall(str(shown.get("parameters")))
    return _SAMPLING | {name: float(value) for name, value in found}


def _with_own_effort(request: Json, shown: Json) -> Json:
    """It reads no template arguments, and refuses an effort for a model that cannot think."""
    effort = request.get("reasoning_effort")
    if template_arguments(request).get("enable_thinking") is False:
        effort = "none"
    if not effort or "thinking" not in (shown.get("capabilities") or ["thinking"]):
        return without(request, "reasoning_effort")
    return request | {"reasoning_effort": _EFFORTS.get(str(effort), effort)}


def _with_own_reasoning_key(message: Json) -> Json:
    reasoning = message.get("reasoning_content")
    return message | {"reasoning": reasoning} if reasoning else message


def _is_owned_by_its_namespace(entry: Json) -> bool:
    """Ollama lists "qwen3:8b" as owned by "library", and "hf.co/acme/big:Q4" by "acme"."""
    name, has_tag, _ = str(entry.get("id")).rpartition(":")
    return bool(has_tag) and entry.get("owned_by") == ["library", *name.split("/")][-2]
