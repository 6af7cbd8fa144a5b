"""The raw route: `/apply-template` gives the prompt, and `/completion` gives the model's own text.

The prompt is byte for byte the chat route's, and the two share the server's cache. But everything
else that the chat route does for a request is ours to do here: stop words, logprobs, media, the
reasoning budget, and having control tokens printed. `completion_decoder.py` does the way back.
"""

import re
from collections.abc import Awaitable

from proxy.engines.client import Refusal
from proxy.engines.generation import EVERY_PURPOSE, Constraint, Generation
from proxy.engines.link import Link
from proxy.engines.llama_server import budget, control_tokens, progress
from proxy.engines.llama_server.chat_route import (
    UnparsedChatRoute,
    with_grammar,
    with_text_stops,
    without_resuming,
)
from proxy.engines.llama_server.completion_decoder import FIELDS, CompletionDecoder
from proxy.engines.llama_server.prompt import drops_prefill, render, render_with_prefill
from proxy.engines.llama_server.slots import process_prompt, same_slot_and_weights
from proxy.engines.openai import Route
from proxy.jsonio import Json, as_object, objects_in, without
from proxy.profile import Profile
from proxy.wire.chat_request import answer_schema, forced_tools, has_own_grammar, prefill_of

_CHAT_PATH = re.compile(r"(?:/v1)?/chat/completions(?:\?.*)?")
_ADDRESS = ("http", "file://")  # as the server itself tells an address from data
_MEDIA_KEYS = {
    "image_url": "url",
    "input_audio": "data",
    "input_video": "data",
    "video_url": "data",
}
_DEFAULT_TOP_LOGPROBS = 20
# These went into the prompt, or mean something else to /completion.
_CHAT_ONLY = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs"),
    *("response_format", "logprobs", "top_logprobs", "stream_options"),
    *("grammar_lazy", "grammar_triggers", "preserved_tokens"),
)


async def open_route(link: Link, request: Json, profile: Profile) -> Route | None:
    """None leaves the request to the chat route, which then also gives any error."""
    if not serves(link, request):
        return None
    if profile.engine_parses and needs_servers_parser(request, profile):
        return None
    if (prompt := await unless_refused(_prompt(link, request, profile))) is None:
        return None
    if profile.dialect and profile.dialect.region_after(prompt) == "think":
        if budget.requested(request) is not None:
            # We count only reasoning that we read as such, and can end in spite of a grammar.
            if has_own_grammar(request) or request.get("reasoning_format") == "none":
                return None
        elif await budget.server_has_budget(link):
            is_plain = not profile.engine_parses or request.get("reasoning_format") == "none"
            return None if is_plain else UnparsedChatRoute(link, request, profile, prompt)
    return RawRoute(link, request, profile, prompt)


async def unless_refused(rendering: Awaitable[str]) -> str | None:
    try:
        return await rendering
    except (Refusal, KeyError, TimeoutError) as error:
        if isinstance(error, Refusal) and error.status == 503:
            raise
        return None


def serves(link: Link, request: Json) -> bool:
    is_fetched = any(item.startswith(_ADDRESS) for item in _media(request))
    return bool(_CHAT_PATH.fullmatch(link.origin.target)) and not is_fetched


async def route_after(route: Route, request: Json, profile: Profile, text: str) -> Route:
    link = route.link
    prompt = route.prompt or await _prompt(link, request, profile)
    await step_back(link, request, prompt + text)
    return RawRoute(link, request, profile, prompt + text)


async def step_back(link: Link, request: Json, prompt: str | None = None) -> None:
    """With a recurrent model, an old build aborts on a prompt that is exactly what its slot holds,
    as that of an ended turn is. So it is first sent all but the prompt's end."""
    if request.get("cache_prompt") is not False and await _is_old_build(link):
        shorter = (prompt or await render(link, request))[:-1]
        await process_prompt(link, _with_media(shorter, request), same_slot_and_weights(request))


async def _is_old_build(link: Link) -> bool:
    """From before December 2026. A build's number may not say, but this route came with it."""

    async def probe() -> bool:
        try:
            await link.post("/v1/chat/completions/input_tokens", {})
        except Refusal as refusal:
            return refusal.status == 404
        return False

    return await link.learn("its age", probe) is not False


class RawRoute(Route):
    name = "raw"
    gives_chat_bytes = False
    names_stop_word = True
    decoder = CompletionDecoder

    def __init__(self, link: Link, request: Json, profile: Profile, prompt: str) -> None:
        super().__init__(link, request, profile)
        self.parses = False
        self.prompt: str = prompt
        self.enforces = EVERY_PURPOSE
        self.leaves_reasoning_in_content = request.get("reasoning_format") == "none"
        self.needs_checkpoints = True
        query = link.origin.target.partition("?")[2]
        self._target = f"{link.info.prefix}/completion{query and '?'}{query}"

    @property
    def can_be_streamed(self) -> bool:
        return True

    def budget_to_count(self, profile: Profile) -> int | None:
        tokens = budget.requested(self.request) if profile.starts_in == "think" else None
        return tokens if isinstance(tokens, int) and tokens >= 0 else None

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        body = budget.with_tags(super().body(profile, constraint), profile)
        body = with_text_stops(body, profile.dialect) if profile.dialect else body
        return with_grammar(body, constraint) if constraint else body

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        link, request = self.link, self.request
        chat_body = self.body(profile, constraint)
        body = without(chat_body, *_CHAT_ONLY)
        if profile.prefill:
            body.pop("json_schema", None)  # it would begin anew, after the prefill
        body |= {"prompt": _with_media(self.prompt, request), "response_fields": FIELDS}
        if isinstance(body.get("stop"), str):
            body["stop"] = [body["stop"]]  # older builds read only a list here
        if request.get("logprobs"):
            count = request.get("top_logprobs")
            body["n_probs"] = _DEFAULT_TOP_LOGPROBS if count is None else count
        if profile.dialect:
            body["preserved_tokens"] = await control_tokens.of_dialect(link, profile.dialect)
        body, decoder = progress.with_reports(
            link, body, self.decoder(link.info, chat_body, self.head_start)
        )
        response = await link.send(body, self._target, without_resuming(link))
        return Generation(response, decoder)


async def _prompt(link: Link, request: Json, profile: Profile) -> str:
    if not profile.engine_parses and await drops_prefill(link, request):
        return await render_with_prefill(link, request, profile.dialect)
    try:
        return await render(link, request)
    except Refusal as refusal:
        if refusal.status == 503 or answer_schema(request) is None:
            raise
    # The server refuses schemas that we can enforce. Few templates show the schema to the model.
    return await render(link, without(request, "response_format", "json_schema"))


def needs_servers_parser(request: Json, profile: Profile) -> bool:
    """These features are tied to the chat route: its reply's id, or its parser's own view."""
    if any(request.get(key) for key in ("reasoning_control", "verbose", "echo")):
        return True
    choice = request.get("tool_choice")
    if isinstance(choice, str) and choice not in ("auto", "none", "required"):
        return True  # to refuse it
    reasoning_format = request.get("reasoning_format")
    if reasoning_format not in (None, "auto", "deepseek", "none"):
        return True
    if reasoning_format == "none" and profile.dialect and profile.dialect.routes_by_header:
        return True
    # Only the server can move a grammar past text that is already in the prompt.
    prefill = prefill_of(request)
    return bool(prefill and prefill.text and (forced_tools(request) or answer_schema(request)))


def _with_media(prompt: str, request: Json) -> Json | str:
    media = _media(request)
    return {"prompt_string": prompt, "multimodal_data": media} if media else prompt


def _media(request: Json) -> list[str]:
    """Each image, sound and video, in the order of their markers: base64 data, or an address."""
    found = []
    for message in objects_in(request.get("messages")):
        for part in objects_in(message.get("content")):
            kind = part.get("type")
            if isinstance(kind, str) and kind in _MEDIA_KEYS:
                holder = as_object(part.get(kind))
                given = str(holder.get(_MEDIA_KEYS[kind]) or holder.get("url") or "")
                found.append(given.partition(",")[2] if given.startswith("data:") else given)
    return found
