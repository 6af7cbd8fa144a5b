"""vLLM, with its parsers or without.

Without them it returns the model's text as it is, once it is told to keep special tokens. It then
refuses every `tool_choice` that would need a parser, so calls are held with a structural tag, which
is vLLM's wrapper for a grammar. The same request serves where it has parsers, given two things:

- under `tool_choice: null`, a tool parser drops the calls of an unstreamed reply. So we ask for a
  stream, and put the reply together;
- with a reasoning parser, a grammar binds only once the reasoning has ended. So we must know of
  that parser before the first grammar is written.
"""

from dataclasses import replace

import aiohttp

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.client import BROKEN_BODY, Refusal, head_of
from proxy.engines.deltas import Chunk, Delta, End
from proxy.engines.generation import EVERY_PURPOSE, Constraint, Generation
from proxy.engines.link import Link
from proxy.engines.model_info import Ask, ModelInfo, from_listing, owners
from proxy.engines.openai import Engine, Finding, Route
from proxy.engines.prompt_cache import Outline, PromptCache
from proxy.jsonio import Json, as_object, dumps, objects_in, without
from proxy.profile import Profile
from proxy.wire import sse
from proxy.wire.chat_request import last_message, template_arguments, token_limit
from proxy.wire.errors import ApiError, broke_off

_HARMONY_FLAGS = "--enable-auto-tool-choice --tool-call-parser openai"
_IS_MISTRAL = "that it has Mistral's tokenizer"
_SHORT_REQUEST = {"messages": [{"role": "user", "content": "What is 17 * 23?"}], "max_tokens": 4}
_UNSTREAMED_ONLY = ("prompt_logprobs", "kv_transfer_params", "use_beam_search", "echo")
# These went into the prompt, or mean something else to /v1/completions.
_CHAT_ONLY = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
    *("reasoning_effort", "add_generation_prompt", "continue_final_message", "return_prompt_text"),
    *("max_completion_tokens", "logprobs", "top_logprobs", *_UNSTREAMED_ONLY),
)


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
        if not (profile.row and profile.reads_calls):
            return Route(self.link, request, profile)
        return _RawTextRoute(self.link, request, profile)

    def can_go_on(self, route: Route) -> bool:
        return isinstance(route, _RawTextRoute) and not _has_media(route.request)

    async def route_after(self, route: Route, request: Json, profile: Profile, text: str) -> Route:
        tokens = await self._prompt_tokens(request) + (await self.tokenize(text) if text else [])
        return _CompletionRoute(self.link, request, profile, tokens)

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
    return bool(profile.row and profile.row.routes_by_header)


class _HarmonyRoute(Route):
    fix_for_lost_calls = f"restart vLLM with {_HARMONY_FLAGS}"


class _RawTextRoute(Route):
    compiles_schemas = True
    precomputes_grammars = True
    names_stop_word = True

    def __init__(self, link: Link, request: Json, profile: Profile) -> None:
        super().__init__(link, request, profile)
        self.enforces = EVERY_PURPOSE

    @property
    def can_be_streamed(self) -> bool:
        return not any(self.request.get(key) for key in _UNSTREAMED_ONLY)

    @property
    def must_be_streamed(self) -> bool:
        return bool(self.request.get("tools")) and self.request.get("tool_choice") != "none"

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        # We leave reasoning out ourselves. If vLLM did, its text would seem never to have had any.
        body = without(super().body(profile, constraint), "include_reasoning")
        body |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if profile.start_source != "option" and profile.row and profile.row.think_close:
            body["return_prompt_text"] = True
        if not body.get("tools"):
            body = without(body, "tools", "tool_choice")
        elif body.get("tool_choice") != "none":
            body["tool_choice"] = None
        if constraint:
            body = without(body, "response_format", "json_schema")
            body["structured_outputs"] = {"structural_tag": _structural_tag(constraint)}
        return body

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        response = await self._send(self.body(profile, constraint))
        decoder = _PromptDecoder(self.link.info, bool(self.request.get("return_prompt_text")))
        try:
            is_streamed = head_of(response).is_stream
            start = await _first_bytes(response) if constraint and is_streamed else b""
        except BaseException:
            response.close()
            raise
        return Generation(response, decoder, start)

    async def _send(self, body: Json) -> aiohttp.ClientResponse:
        if self.must_be_streamed and not body.get("stream"):
            # Only "auto" keeps a tool parser's calls here. Without one, it is refused at once.
            try:
                return await self.link.send(body | {"tool_choice": "auto"})
            except Refusal as refusal:
                if "--tool-call-parser" not in refusal.message:
                    raise
        return await self.link.send(body)


class _CompletionRoute(_RawTextRoute):
    """Goes on from tokens, with no template. Only a stream is asked of it."""

    def __init__(self, link: Link, request: Json, profile: Profile, tokens: list[int]) -> None:
        super().__init__(link, request, profile)
        self._tokens = tokens

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        link, request = self.link, self.request
        body = without(self.body(profile, constraint), *_CHAT_ONLY)
        # With a reasoning parser, vLLM holds no grammar inside reasoning, so `min_tokens` must do.
        body |= {"prompt": self._tokens, "max_tokens": token_limit(request), "min_tokens": 1}
        if request.get("logprobs"):
            body["logprobs"] = request.get("top_logprobs") or 0
        response = await link.send(body, f"{link.info.prefix}/v1/completions")
        try:
            start = await _first_bytes(response)
        except BaseException:
            response.close()
            raise
        return Generation(response, _CompletionDecoder(link.info), start)


class _CompletionDecoder(ChatDecoder):
    def _decode(self, data: bytes, event: bytes, other_lines: bytes) -> Delta:
        delta = super()._decode(data, event, other_lines)
        if not isinstance(delta, Chunk):
            return delta
        choices = [_as_chat_choice(choice.fields) for choice in delta.choices]
        return Chunk.of(delta.envelope | {"choices": choices})


def _as_chat_choice(fields: Json) -> Json:
    choice = without(fields, "text") | {"delta": {"content": fields.get("text")}}
    if given := as_object(fields.get("logprobs")):
        columns = (given.get(key) or () for key in ("tokens", "token_logprobs", "top_logprobs"))
        entries = [
            _logprob(token, logprob)
            | {"top_logprobs": [_logprob(*other) for other in as_object(top).items()]}
            for token, logprob, top in zip(*columns, strict=False)
        ]
        choice["logprobs"] = {"content": entries}
    return choice


def _logprob(token: str, logprob: float) -> Json:
    return {"token": token, "logprob": logprob, "bytes": list(token.encode(errors="replace"))}


async def _first_bytes(response: aiohttp.ClientResponse) -> bytes:
    """vLLM refuses a grammar only in a stream's first event, after it has answered 200."""
    try:
        head = await response.content.readany()
    except BROKEN_BODY:
        raise broke_off("the connection closed") from None
    for first in ChatDecoder(ModelInfo()).feed(head)[:1]:
        if isinstance(first, End) and first.error:
            raise Refusal(200, sse.split_event(first.event)[0])
    return head


def _structural_tag(constraint: Constraint) -> str:
    formats: list[Json] = []
    if constraint.grammar:
        formats.append({"type": "grammar", "grammar": constraint.grammar})
    if constraint.schema is not None:
        lead = {"type": "grammar", "grammar": constraint.before_answer}
        answer = {"type": "json_schema", "json_schema": constraint.schema}
        formats.append({"type": "sequence", "elements": [lead, answer]})
    chosen = formats[0] if len(formats) == 1 else {"type": "or", "elements": formats}
    return dumps({"type": "structural_tag", "format": chosen}).decode()


class _PromptDecoder(ChatDecoder):
    """vLLM returns the prompt that we asked for in the first chunk of each choice."""

    def __init__(self, info: ModelInfo, keeps_prompt: bool) -> None:
        super().__init__(info)
        self._keeps_prompt = keeps_prompt

    def _decode(self, data: bytes, event: bytes, other_lines: bytes) -> Delta:
        delta = super()._decode(data, event, other_lines)
        if isinstance(delta, Chunk):
            take = delta.envelope.get if self._keeps_prompt else delta.envelope.pop
            prompt = take("prompt_text", None)
            delta.prompt = prompt if isinstance(prompt, str) else None
        return delta
