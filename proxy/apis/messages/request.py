"""Turns a Messages request into a chat request, and makes the composer for its reply.

This module reads the settings. `history.py` reads the messages, and `tools.py` the tools.
"""

from typing import Any

from proxy.apis.engine_fields import with_engine_fields
from proxy.apis.fields import Fields
from proxy.apis.messages.composer import MessagesComposer, PrewarmingComposer
from proxy.apis.messages.history import History
from proxy.apis.messages.tools import Toolbox
from proxy.apis.translated import Api, Composer
from proxy.jsonio import Json
from proxy.wire.errors import bad_field

# The API's own fields. Any other field is taken for the engine's.
_API_FIELDS = frozenset(
    (
        *("anthropic_beta", "anthropic_version", "betas", "billing_policy", "cache_control"),
        *("compaction", "container", "context_management", "diagnostics", "fallback_credit_token"),
        *("fallbacks", "inference_geo", "mcp_servers", "metadata", "output_config"),
        *("output_format", "resumption", "server_timeout_minutes", "service_tier", "speed"),
        *("stop_sequences", "system", "thinking", "thread", "user_profile_id", "workspace_id"),
    )
)


def translate(body: Any) -> tuple[Json, Composer]:
    request = Fields(body)
    model = request.need("model", str)
    toolbox = Toolbox(request)
    history = History(request, toolbox)
    chat = {"model": model, "messages": history.messages()}
    chat |= request.pick(max_tokens=int, temperature=float, top_p=float, top_k=int, stream=bool)
    if chat.get("max_tokens", 0) < 0:
        raise bad_field("max_tokens", "must not be negative")
    composer = MessagesComposer(model)
    if chat.get("max_tokens") == 0:
        # vLLM refuses a limit of 0, and Ollama takes it for no limit.
        chat["max_tokens"], composer = 1, PrewarmingComposer(model)
    if request.get("stop_sequences", list):
        chat["stop"] = request.strings("stop_sequences")
    output = request.child("output_config")
    if effort := history.effort or output.get("effort", str):
        chat["reasoning_effort"] = effort
    wanted = output.child("format") if "format" in output.value else request.child("output_format")
    if wanted.value:
        schema = {"name": "answer", "schema": wanted.need("schema", dict)}
        chat["response_format"] = {"type": "json_schema", "json_schema": schema}
    chat |= _thinking(request.child("thinking")) | toolbox.chat_fields()
    return with_engine_fields(chat, request, _API_FIELDS), composer


API = Api("messages", translate, needs_limit=True)


def _thinking(thinking: Fields) -> Json:
    if not thinking.value:
        return {}
    thinks = thinking.need("type", str) != "disabled"
    fields: Json = {"chat_template_kwargs": {"enable_thinking": thinks}}
    if thinks and (budget := thinking.get("budget_tokens", int)) is not None:
        fields["thinking_budget_tokens"] = budget
    return fields
