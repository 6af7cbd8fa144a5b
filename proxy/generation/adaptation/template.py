"""What a model's chat template does, as learnt by having the engine render small conversations.

Every answer is cached for the model, so an ordinary request renders none of these.
"""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from proxy import workers
from proxy.engines.client import Refusal
from proxy.engines.openai import Engine
from proxy.formats import detection
from proxy.formats.detection import CONVERSATION, QUESTION, TOOLS, Detection
from proxy.formats.table import Table
from proxy.jsonio import Json, dumps, without
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import last_message

T = TypeVar("T")

_TAIL = 512
# The request fields that the end of a prompt can depend on, beside its tools and last role.
_TEMPLATE_FIELDS = ("chat_template_kwargs", "reasoning_effort", "add_generation_prompt")
_LAST_TURNS: dict[Any, list[Json]] = {
    "tool": CONVERSATION,
    "assistant": [QUESTION, {"role": "assistant", "content": "It"}],
    "system": [QUESTION, {"role": "system", "content": "Go on."}],
}


class Template:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def learn(
        self, topic: str, probe: Callable[[], Awaitable[T]], about: Hashable = None
    ) -> T | None:
        """The cached result of a probe that renders. None if the engine cannot tell."""
        if not self._engine.can_render:
            return None
        return await self._engine.link.learn(topic, probe, about)

    async def render(self, request: Json) -> str | None:
        """None if the template refuses the request. A fault of the engine's is raised.

        llama-server answers 500 in both cases. So a refusal counts only if the engine can render
        a plain question, and then refuses again.
        """
        try:
            return await self._engine.render(request)
        except Refusal as refusal:
            if refusal.status not in (400, 500):
                raise
        await self._engine.render({"messages": [QUESTION]})
        try:
            return await self._engine.render(request)
        except Refusal as refusal:
            if refusal.status not in (400, 500):
                raise
        return None

    async def detect(self, table: Table, named: Dialect | None) -> Detection | None:
        """`named` is the dialect that the model's name matches."""
        info = self._engine.info

        async def probe() -> Detection:
            renderings = {name: await self.render(each) for name, each in detection.PROBES.items()}
            return await workers.call(
                True, detection.detect, table, renderings, info.template, info.eos_token, named
            )

        return await self.learn("its chat template", probe, named and named.name)

    async def prompt_tail(self, request: Json) -> str | None:
        """How the request's prompt ends, from a short conversation that ends in the same way."""
        short = {key: request[key] for key in _TEMPLATE_FIELDS if key in request}
        short["messages"] = _LAST_TURNS.get(str(last_message(request).get("role")), [QUESTION])
        if request.get("tools"):
            short["tools"] = TOOLS

        async def probe() -> str | None:
            prompt = await self.render(short)
            return prompt and prompt[-_TAIL:]

        return await self.learn("the end of its prompt", probe, hash(dumps(short)))

    async def can_open_reasoning(self, dialect: Dialect, request: Json) -> bool:
        """Whether the request's prompt would open reasoning if that were switched on."""
        switches = dict.fromkeys(("enable_thinking", *dialect.think_switches), True)
        switched = without(request, "reasoning_effort") | {"chat_template_kwargs": switches}
        return dialect.region_after(await self.prompt_tail(switched) or "") == "think"

    async def shows_reasoning(self, dialect: Dialect) -> bool:
        """Whether the template has the dialect's reasoning markers. True if that is unknown."""
        if source := self._engine.info.template:
            return any(marker in source for marker in dialect.think_close)

        async def probe() -> bool:
            # With no source to read, a marker that is one token is the best sign.
            markers = dialect.think_close
            return any([len(await self._engine.tokenize(each)) == 1 for each in markers])

        return await self.learn("its reasoning tokens", probe, dialect) is not False
