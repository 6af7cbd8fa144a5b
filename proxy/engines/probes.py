"""What an engine can tell about its model's template. A failed probe gives None."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from proxy.engines.cache import ProbeCache
from proxy.engines.client import Client
from proxy.engines.survey import LOADING_PATIENCE, Backend, Credentials
from proxy.formats import detection
from proxy.formats.rows import fields_of
from proxy.formats.table import Table
from proxy.jsonio import Json, dumps
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import last_message, template_arguments
from proxy.wire.errors import ApiError, from_upstream

T = TypeVar("T")

_PATIENCE = 5.0
_FRESH = 300.0
_FRESH_AFTER_FAILURE = 2.0
_TAIL = 512
# The request fields that a template's generation prompt can depend on.
_TEMPLATE_FIELDS = ("chat_template_kwargs", "reasoning_effort", "add_generation_prompt")
_LAST_TURNS: dict[Any, list[Json]] = {
    "tool": detection.CONVERSATION,
    "assistant": [detection.QUESTION, {"role": "assistant", "content": "It"}],
    "system": [detection.QUESTION, {"role": "system", "content": "Go on."}],
}


def new_cache() -> ProbeCache[Any]:
    return ProbeCache(lambda found, age: age < (_FRESH_AFTER_FAILURE if found is None else _FRESH))


class Probes:
    """For one request: its backend and its client's key, over the shared cache."""

    def __init__(
        self, client: Client, cache: ProbeCache[Any], backend: Backend, credentials: Credentials
    ) -> None:
        self._client = client
        self._cache = cache
        self._backend = backend
        self._credentials = credentials
        self._is_llama = backend.engine == "llama-server"

    async def fitting_rows(self, table: Table) -> list[Dialect] | None:
        async def probe() -> list[Dialect]:
            prompt = await self._render(
                {"messages": detection.CONVERSATION, "tools": detection.TOOLS}
            )
            source = self._backend.template + self._backend.eos_token
            return detection.rows_that_fit(table.rows.values(), prompt, source)

        return await self._cached("rows", probe)

    async def prompt_tail(self, request: Json) -> str | None:
        """How the request's prompt ends, from a stand-in that is quick to render."""
        role = str(last_message(request).get("role"))
        stand_in = {key: request[key] for key in _TEMPLATE_FIELDS if key in request}
        stand_in["messages"] = _LAST_TURNS.get(role, [detection.QUESTION])
        if request.get("tools"):
            stand_in["tools"] = detection.TOOLS

        async def probe() -> str:
            return (await self._render(stand_in))[-_TAIL:]

        return await self._cached(hash(dumps(stand_in)), probe)

    async def refuses_user_after_result(self) -> bool | None:
        async def probe() -> bool:
            request = {"messages": detection.CONVERSATION, "tools": detection.TOOLS}
            await self._render(request)
            try:
                await self._render(
                    request | {"messages": [*detection.CONVERSATION, detection.QUESTION]}
                )
            except ApiError as error:
                if error.status in (400, 500):
                    return True
                raise
            return False

        return await self._cached("alternates", probe)

    async def parses_itself(self) -> bool | None:
        """Whether llama-server runs without --skip-chat-parsing: only then does it read schemas."""

        async def probe() -> bool:
            schema = {"schema": {"type": "no such type"}}
            wanted = {"type": "json_schema", "json_schema": schema}
            try:
                await self._render({"messages": [detection.QUESTION], "response_format": wanted})
            except ApiError as error:
                if "no such type" in error.message:
                    return True
                raise
            return False

        return await self._cached("parses", probe) if self._is_llama else None

    async def knows_reasoning(self, row: Dialect) -> bool | None:
        """Whether the model has the row's reasoning markers, in its template or as tokens."""
        if any(marker in self._backend.template for marker in row.think_close):
            return True

        async def probe() -> bool:
            for marker in row.think_close:
                body = {"content": marker} if self._is_llama else {"prompt": marker}
                said = await self._post("/tokenize", body | {"add_special_tokens": False})
                if len(said["tokens"]) == 1:
                    return True
            return False

        return await self._cached(("reasons", row), probe)

    async def has_control_markers(self, row: Dialect) -> bool | None:
        """Whether llama-server would hide some of the row's markers without --special."""

        async def probe() -> bool:
            as_tokens, as_text = await asyncio.gather(
                *(
                    self._post("/tokenize", {"content": _openers(row), "parse_special": special})
                    for special in (True, False)
                )
            )
            return bool(as_tokens["tokens"] != as_text["tokens"])

        return await self._cached(("control", row), probe) if self._is_llama else None

    async def prints_markers(self, row: Dialect) -> bool:
        """Makes llama-server generate the row's markers. This takes a slot, so it is not cached."""
        tokens = (await self._post("/tokenize", {"content": _openers(row)}))["tokens"]
        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
        body = {"prompt": "Say it.", "grammar": grammar, "n_predict": len(tokens)}
        said = await self._post("/completion", body, LOADING_PATIENCE)
        return _openers(row) in str(said.get("content"))

    async def count_tokens(self, request: Json) -> int:
        """Raises ApiError where the upstream refuses the request, or gives no count."""
        try:
            return await self._count_tokens(request)
        except (TimeoutError, KeyError, TypeError):
            raise ApiError(502, "the upstream's tokenizer gave no valid reply") from None

    async def _count_tokens(self, request: Json) -> int:
        if not self._is_llama:
            return len(await self._vllm_tokens(request, LOADING_PATIENCE))
        prompt = await self._render(request, LOADING_PATIENCE)
        body = {"content": prompt, "add_special": True}
        return len((await self._post("/tokenize", body, LOADING_PATIENCE))["tokens"])

    async def _render(self, request: Json, patience: float = _PATIENCE) -> str:
        if self._is_llama:
            return str((await self._post("/apply-template", request, patience))["prompt"])
        tokens = await self._vllm_tokens(request, patience)
        return str((await self._post("/detokenize", {"tokens": tokens}))["prompt"])

    async def _vllm_tokens(self, request: Json, patience: float) -> list[int]:
        # Unlike a chat request, /tokenize reads neither reasoning_effort nor reasoning_content.
        arguments = template_arguments(request)
        if effort := request.get("reasoning_effort"):
            arguments = {
                "reasoning_effort": effort,
                "enable_thinking": effort != "none",
            } | arguments
        kept = ("tools", "add_generation_prompt", "continue_final_message")
        body = {key: request[key] for key in kept if key in request}
        body["chat_template_kwargs"] = arguments
        body["messages"] = [
            {"reasoning": message["reasoning_content"]} | message
            if "reasoning_content" in message
            else message
            for message in request["messages"]
        ]
        return list((await self._post("/tokenize", body, patience))["tokens"])

    async def _post(self, path: str, body: Json, patience: float = _PATIENCE) -> Json:
        backend = self._backend
        # A sleeping llama-server reloads its model before it answers.
        patience = LOADING_PATIENCE if backend.is_asleep else patience
        body = body | {"model": backend.model}
        answer = await self._client.ask(backend.prefix + path, self._credentials, body, patience)
        if answer.status != 200:
            raise from_upstream(answer.status, dumps(answer.body))
        return answer.body

    async def _cached(self, question: Hashable, probe: Callable[[], Awaitable[T]]) -> T | None:
        backend = self._backend
        if backend.engine == "unknown":
            return None
        key = (backend.identity, backend.prefix, backend.model, question)

        async def guarded() -> T | None:
            try:
                return await probe()
            except TimeoutError:  # a busy server still has the same template
                last: T | None = self._cache.last(key)
                return last
            except (ApiError, KeyError, TypeError):
                return None

        found: T | None = await self._cache.get(key, guarded)
        return found


def _openers(row: Dialect) -> str:
    fields = fields_of(row)
    names = ("think_open", "section_open", "call_open", "args_open", "key_open", "raw_quote")
    return " ".join(fields[name][0].strip() for name in names if name in fields)
