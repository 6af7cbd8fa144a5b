"""The changes that an engine needs in a request. docs/upstreams.md lists each, with its reason."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.engines.survey import Backend
from proxy.formats.grammar import Reasoning, ReplyGrammar
from proxy.jsonio import Json, dumps, objects_in, without
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import (
    answer_schema,
    forced_tools,
    last_message,
    offered_tools,
    template_arguments,
    text_of,
)
from proxy.wire.errors import ApiError, bad_field

_OWN_GRAMMARS = ("grammar", "json_schema", "structured_outputs", "structural_tag")


@dataclass(frozen=True)
class Situation:
    row: Dialect
    reasoning: Reasoning
    parses_itself: bool
    warn_once: Callable[[str], None]


def for_llama_server(request: Json, situation: Situation) -> Json:
    warn, schema = situation.warn_once, answer_schema(request)
    forced = _forced(request)
    if last_message(request).get("role") == "assistant" and not situation.parses_itself:
        warn("llama-server drops an assistant prefill when it runs with --skip-chat-parsing")
    if not forced and (not schema or situation.parses_itself):
        return request
    # llama-server takes a grammar beside tools only this way. It still shows the model the tools.
    changed = request | ({"tool_choice": "none"} if request.get("tools") else {})
    if _has_own_grammar(request, situation):
        return changed
    if forced:
        changed.pop("response_format", None)
    elif schema and schema.keys() - {"type"}:
        warn(
            "on llama-server, a json_schema is enforced only as valid JSON, not against the schema"
        )
    kind = str(schema.get("type")) if schema else None
    root = None if forced else kind if kind in ("object", "array") else "value"
    grammar = ReplyGrammar(situation.row, situation.reasoning)
    tools = forced or offered_tools(request)
    return changed | {"grammar": grammar.forcing(tools, _one_call(request), root)}


def for_vllm(request: Json, situation: Situation, wants_prompt: bool) -> Json:
    changed = request | {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    if wants_prompt:
        changed["return_prompt_text"] = True
    if not request.get("tools"):
        changed.pop("tools", None)
        changed.pop("tool_choice", None)
    elif request.get("tool_choice") != "none":
        changed["tool_choice"] = None
    row, schema, forced = situation.row, answer_schema(request), _forced(request)
    # A reasoning parser of vLLM's own holds any constraint back until reasoning has ended.
    reasoning = "closed" if situation.parses_itself else situation.reasoning
    tools = forced or offered_tools(request)
    answers_at_once = not row.routes_by_header and (reasoning == "closed" or not row.think_close)
    if not (forced or (schema and (tools or not answers_at_once))):
        return changed
    if _has_own_grammar(request, situation):
        return changed
    formats: list[Json] = []
    if tools:
        formats.append(
            _grammar(ReplyGrammar(row, reasoning).forcing(tools, _one_call(request), None))
        )
    if not forced:
        lead = _grammar(ReplyGrammar(row, reasoning).up_to_content())
        answer = {"type": "json_schema", "json_schema": schema}
        formats.append({"type": "sequence", "elements": [lead, answer]})
    chosen = formats[0] if len(formats) == 1 else {"type": "or", "elements": formats}
    tag = dumps({"type": "structural_tag", "format": chosen}).decode()
    changed.pop("response_format", None)
    return changed | {"structured_outputs": {"structural_tag": tag}}


def for_translation(request: Json, backend: Backend, row: Dialect | None) -> Json:
    """A request that was written here is written in the engine's own terms."""
    request = request | {"stream": True, "stream_options": {"include_usage": True}}
    arguments = template_arguments(request)
    if row and "enable_thinking" in arguments:
        arguments = dict.fromkeys(row.think_switches, arguments["enable_thinking"]) | arguments
    if backend.engine == "llama-server" and "reasoning_effort" in request:
        arguments = {"reasoning_effort": request["reasoning_effort"]} | arguments
    if arguments:
        request["chat_template_kwargs"] = arguments
    if backend.engine == "vllm":
        request["model"] = backend.model
        if last_message(request).get("role") == "assistant":
            request |= {"continue_final_message": True, "add_generation_prompt": False}
    if not backend.sees_images:
        request["messages"] = [_without_images(message) for message in request["messages"]]
    return request


def after_refusal(request: Json, backend: Backend, refusal: ApiError) -> Json | None:
    """What a translated request can be tried as once more, if anything."""
    is_too_long = refusal.is_overflow or "max_model_len" in refusal.message
    if is_too_long and backend.engine == "vllm" and "max_tokens" in request:
        # vLLM counts the output limit against the context. Without one, it uses what is left.
        return without(request, "max_tokens")
    return None


def without_effort(request: Json) -> Json:
    arguments = without(template_arguments(request), "reasoning_effort")
    return without(request, "reasoning_effort") | {"chat_template_kwargs": arguments}


def _without_images(message: Json) -> Json:
    """An image in the history would make a text-only server refuse every later turn."""
    if not isinstance(message["content"], list):
        return message
    note = {"text": "[An image was left out, because this model cannot see.]"}
    parts = [part if "text" in part else note for part in objects_in(message["content"])]
    return message | {"content": text_of(parts)}


def _forced(request: Json) -> Json:
    names = forced_tools(request)
    tools = offered_tools(request) if names else {}
    if not set(names) <= tools.keys():
        raise bad_field("tool_choice", "names a tool that is not in tools")
    return {name: tools[name] for name in names}


def _one_call(request: Json) -> bool:
    return request.get("parallel_tool_calls") is False or request.get("tool_choice") not in (
        None,
        "auto",
        "required",
    )


def _has_own_grammar(request: Json, situation: Situation) -> bool:
    found = any(request.get(key) for key in _OWN_GRAMMARS)
    if found:
        situation.warn_once(
            "a request has a grammar of its own, so its tool_choice and response_format "
            "are not enforced"
        )
    return found


def _grammar(text: str) -> Json:
    return {"type": "grammar", "grammar": text}
