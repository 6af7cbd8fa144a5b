"""What a chat request asks for.

A request stays the dictionary that its client sent, so that fields unknown to us reach the engine.
These functions read it without judging it: a field of the wrong type is the engine's to refuse.
"""

from typing import Any, NamedTuple

from proxy.jsonio import Json, as_object, objects_in, without

_LIMIT_KEYS = ("n_predict", "max_completion_tokens", "max_tokens")

# A field of ours, for an engine that takes a finished prompt: how that begins, and the text to put
# in its place. The two are a tuple, which no client's JSON can be.
PROMPT_START = "chatsieve_prompt_start"


def function_tool(name: str, description: str | None, parameters: Json | None) -> Json:
    schema = parameters or {"type": "object", "properties": {}}
    function = {"name": name, "description": description or "", "parameters": schema}
    return {"type": "function", "function": function}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def listed_tools(request: Json) -> dict[str, Any]:
    """The parameters of each tool in the request, by name."""
    functions = [as_object(tool.get("function")) for tool in objects_in(request.get("tools"))]
    return {
        function["name"]: function.get("parameters")
        for function in functions
        if function.get("name") and isinstance(function["name"], str)
    }


def strict_tools(request: Json) -> set[str]:
    functions = [as_object(tool.get("function")) for tool in objects_in(request.get("tools"))]
    return {str(function.get("name")) for function in functions if function.get("strict") is True}


def offered_tools(request: Json) -> dict[str, Any]:
    """Those of the listed tools that `tool_choice` lets the model call."""
    if request.get("tool_choice") == "none":
        return {}
    tools, chosen = listed_tools(request), chosen_names(request)
    return tools if chosen is None else {name: tools[name] for name in chosen if name in tools}


def chosen_names(request: Json) -> list[str] | None:
    """The tools that `tool_choice` names, alone or under `allowed_tools`. None if it names none."""
    choice = as_object(request.get("tool_choice"))
    if "allowed_tools" in choice:
        picks = objects_in(as_object(choice["allowed_tools"]).get("tools"))
    elif "function" in choice:
        picks = [choice]
    else:
        return None
    names = [as_object(pick.get("function")).get("name") for pick in picks]
    return [name for name in names if isinstance(name, str)]


def forced_tools(request: Json) -> list[str]:
    """The tools of which the model must call one; empty if it need not call."""
    choice = request.get("tool_choice")
    if choice == "required":
        return list(listed_tools(request))
    allowed = as_object(choice).get("allowed_tools")
    if allowed is not None and as_object(allowed).get("mode") != "required":
        return []
    return chosen_names(request) or []


def wants_one_call(request: Json) -> bool:
    names_one_tool = "function" in as_object(request.get("tool_choice"))
    return names_one_tool or request.get("parallel_tool_calls") is False


def answer_schema(request: Json) -> Json | None:
    """The schema that the content must follow, if JSON is asked for.

    Beside OpenAI's spelling, llama-server takes a `schema` straight inside `response_format`, and
    a `json_schema` at the top level. An empty schema means any object.
    """
    wanted, top_level = as_object(request.get("response_format")), request.get("json_schema")
    if wanted.get("type") == "json_object":
        schema = wanted.get("schema", top_level)
    elif wanted.get("type") == "json_schema":
        schema = as_object(wanted.get("json_schema", wanted)).get("schema")
    elif isinstance(top_level, dict):
        schema = top_level
    else:
        return None
    return as_object(schema) or {"type": "object"}


class Prefill(NamedTuple):
    """A last message of the assistant's, which the model is to go on with."""

    reasoning: str
    content: str
    continues_reasoning: bool

    @property
    def text(self) -> str:
        """What stands last in the prompt."""
        return self.reasoning if self.continues_reasoning else self.content


def prefill_of(request: Json) -> Prefill | None:
    last = last_message(request)
    if last.get("role") != "assistant" or last.get("tool_calls"):
        return None
    reasoning, content = text_of(last.get("reasoning_content")), text_of(last.get("content"))
    part = request.get("continue_final_message")
    is_unfinished = part != "content" and bool(reasoning) and not content
    return Prefill(reasoning, content, part == "reasoning_content" or is_unfinished)


def earlier_call_ids(request: Json) -> list[str]:
    return [
        call["id"]
        for message in objects_in(request.get("messages"))
        for call in objects_in(message.get("tool_calls"))
        if isinstance(call.get("id"), str)
    ]


def template_arguments(request: Json) -> Json:
    return as_object(request.get("chat_template_kwargs"))


def last_message(request: Json) -> Json:
    messages = request.get("messages")
    return as_object(messages[-1]) if messages and isinstance(messages, list) else {}


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(str(part["text"]) for part in objects_in(content) if "text" in part)


def is_legacy(request: Json) -> bool:
    return bool(request.get("functions")) and not request.get("tools")


def from_legacy(request: Json) -> Json:
    """`functions` and `function_call`, in the request and its history, as tools and tool calls."""
    modern = dict(request)
    if is_legacy(request):
        functions = objects_in(modern.pop("functions"))
        modern["tools"] = [{"type": "function", "function": item} for item in functions]
        modern["parallel_tool_calls"] = False
        if choice := modern.pop("function_call", None):
            named = isinstance(choice, dict)
            modern["tool_choice"] = {"type": "function", "function": choice} if named else choice
    history = objects_in(request.get("messages"))
    if not any(item.get("function_call") or item.get("role") == "function" for item in history):
        return modern
    modern["messages"] = []
    call_id = "call00000"
    for position, message in enumerate(history):
        if function := message.get("function_call"):
            call_id = f"call{position:05d}"
            message = without(message, "function_call")
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
        elif message.get("role") == "function":
            message = message | {"role": "tool", "tool_call_id": call_id}
        modern["messages"].append(message)
    return modern


def token_limit(request: Json) -> int | None:
    limit = next((request[key] for key in _LIMIT_KEYS if request.get(key) is not None), None)
    return limit if isinstance(limit, int) and limit >= 0 else None


def with_token_limit(request: Json, limit: int) -> Json:
    return request | {key: limit for key in _LIMIT_KEYS if request.get(key) is not None}


def choice_count(request: Json) -> int:
    count = request.get("n_cmpl") or request.get("n")
    return count if isinstance(count, int) else 1


def streamed(request: Json) -> Json:
    """An unstreamed reply has its usage, so a stream that stands in for one must have it too."""
    if request.get("stream"):
        return request
    return request | {"stream": True, "stream_options": {"include_usage": True}}


def has_own_grammar(request: Json) -> bool:
    return any(request.get(key) for key in ("grammar", "structured_outputs", "structural_tag"))
