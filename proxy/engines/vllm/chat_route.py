"""vLLM's chat route, with its parsers or without.

Without them it returns the model's text as it is, once it is told to keep special tokens. It then
refuses every `tool_choice` that would need a parser, so calls are held with a structural tag, which
is vLLM's wrapper for a grammar. The same request serves where it has parsers, given two things:

- under `tool_choice: null`, a tool parser drops the calls of an unstreamed reply. So we ask for a
  stream, and put the reply together;
- with a reasoning parser, a grammar binds only once the reasoning has ended. So we must know of
  that parser before the first grammar is written.
"""

import aiohttp

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.client import Refusal, head_of, reading
from proxy.engines.deltas import Chunk, Delta, End
from proxy.engines.generation import EVERY_PURPOSE, Constraint, Generation
from proxy.engines.link import Link
from proxy.engines.model_info import ModelInfo
from proxy.engines.openai import Route
from proxy.jsonio import Json, dumps, without
from proxy.profile import Profile
from proxy.wire import sse

UNSTREAMED_ONLY = ("prompt_logprobs", "kv_transfer_params", "use_beam_search", "echo")


class RawTextRoute(Route):
    compiles_schemas = True
    precomputes_grammars = True
    names_stop_word = True

    def __init__(self, link: Link, request: Json, profile: Profile) -> None:
        super().__init__(link, request, profile)
        self.enforces = EVERY_PURPOSE

    @property
    def can_be_streamed(self) -> bool:
        return not any(self.request.get(key) for key in UNSTREAMED_ONLY)

    @property
    def must_be_streamed(self) -> bool:
        return bool(self.request.get("tools")) and self.request.get("tool_choice") != "none"

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        # We leave reasoning out ourselves. If vLLM did, its text would seem never to have had any.
        body = without(super().body(profile, constraint), "include_reasoning")
        body |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if profile.start_source != "option" and profile.dialect and profile.dialect.think_close:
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
        start = await first_bytes(response) if constraint and head_of(response).is_stream else b""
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


async def first_bytes(response: aiohttp.ClientResponse) -> bytes:
    """vLLM refuses a grammar only in a stream's first event, after it has answered 200."""
    with reading(response):
        head = await response.content.readany()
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
