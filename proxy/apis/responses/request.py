"""Turns a Responses request into a chat request, and makes the composer for its reply.

This module reads the settings. `history.py` reads the input, and `tools.py` the tools. Nothing is
stored between requests, so a request must hold its whole conversation, as Codex's do.
"""

from typing import Any

from proxy.apis.engine_fields import with_engine_fields
from proxy.apis.fields import Fields
from proxy.apis.responses.composer import ResponsesComposer
from proxy.apis.responses.history import STATELESS, History
from proxy.apis.responses.tools import Toolbox
from proxy.apis.translated import Api, Composer
from proxy.jsonio import Json
from proxy.wire.errors import bad_field

_NEED_STORAGE = ("previous_response_id", "conversation", "prompt", "background")
# The API's own fields, and Codex's `client_metadata`. Any other field is taken for the engine's.
_API_FIELDS = frozenset(
    (
        *_NEED_STORAGE,
        *("access_programs", "background_options", "client_metadata", "context_management"),
        *("image", "include", "input", "instructions", "max_output_tokens", "max_tool_calls"),
        *("metadata", "moderation", "multi_agent", "parallel_tool_calls", "prompt_cache_key"),
        *("prompt_cache_options", "prompt_cache_retention", "reasoning", "safety_identifier"),
        *("service_tier", "storage_routing", "store", "text", "top_logprobs", "truncation", "user"),
    )
)


def translate(body: Any) -> tuple[Json, Composer]:
    request = Fields(body)
    for key in _NEED_STORAGE:
        if request.value.get(key):
            raise bad_field(key, STATELESS)
    toolbox = Toolbox()
    toolbox.add(request.each("tools"))
    history = History(request, toolbox)
    chat = request.pick(model=str, temperature=float, top_p=float, stream=bool)
    chat["messages"] = history.messages()
    if (limit := request.get("max_output_tokens", int)) is not None:
        chat["max_tokens"] = limit
    reasoning = request.child("reasoning")
    if effort := history.effort or reasoning.get("effort", str):
        chat["chat_template_kwargs"] = {"enable_thinking": effort != "none"}
        chat["reasoning_effort"] = effort
    chat |= _response_format(request.child("text").child("format")) | toolbox.chat_fields(request)
    summarises = reasoning.get("summary", str) not in (None, "none")
    composer = ResponsesComposer(request.value, toolbox, summarises)
    return with_engine_fields(chat, request, _API_FIELDS), composer


API = Api("responses", translate)


def _response_format(wanted: Fields) -> Json:
    kind = wanted.one_of("type", ("text", "json_object", "json_schema")) if wanted.value else "text"
    if kind == "text":
        return {}
    if kind == "json_object":
        return {"response_format": {"type": kind}}
    schema = {"name": wanted.get("name", str) or "answer", "schema": wanted.need("schema", dict)}
    return {"response_format": {"type": kind, "json_schema": schema}}
