"""vLLM's /v1/completions, by which a turn goes on from its text so far."""

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.deltas import Chunk, Delta
from proxy.engines.generation import Constraint, Generation
from proxy.engines.link import Link
from proxy.engines.vllm.chat_route import UNSTREAMED_ONLY, RawTextRoute, first_bytes
from proxy.jsonio import Json, as_object, without
from proxy.profile import Profile
from proxy.wire.chat_request import token_limit

# These went into the prompt, or mean something else to /v1/completions.
_CHAT_ONLY = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
    *("reasoning_effort", "add_generation_prompt", "continue_final_message", "return_prompt_text"),
    *("max_completion_tokens", "logprobs", "top_logprobs", *UNSTREAMED_ONLY),
)


class CompletionRoute(RawTextRoute):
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
        return Generation(response, _CompletionDecoder(link.info), await first_bytes(response))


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
