"""What a chat request asks for. A field of the wrong type is the upstream's to refuse."""

from typing import Any

from proxy.jsonio import Json, as_object, objects_in, without


def function_tool(name: str, description: str | None, parameters: Json | None) -> Json:
    schema = parameters or {"type": "object", "properties": {}}
    function = {"name": name, "description": description or "", "parameters": schema}
    return {"type": "function", "function": function}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def offered_tools(request: Json) -> dict[str, Any]:
    """The parameters of each tool that the model may call, by name."""
    if request.get("tool_choice") == "none":
        return {}
    functions = [as_object(tool.get("function")) for tool in objects_in(request.get("tools"))]
    return {
        function["name"]: function.get("parameters")
        for function in functions
        if function.get("name") and isinstance(function["name"], str)
    }


def forced_tools(request: Json) -> list[str]:
    """The tools of which the model must call one; empty if it need not call."""
    if request.get("tool_choice") == "required":
        return list(offered_tools(request))
    choice = as_object(request.get("tool_choice"))
    allowed = as_object(choice.get("allowed_tools"))
    picks = objects_in(allowed.get("tools")) if allowed.get("mode") == "required" else [choice]
    names = [as_object(pick.get("function")).get("name") for pick in picks]
    return [name for name in names if isinstance(name, str)]


def answer_schema(request: Json) -> Json | None:
    """The schema that the content must follow, if JSON is asked for."""
    wanted = as_object(request.get("response_format"))
    if wanted.get("type") == "json_object":
        return {"type": "object"}
    if wanted.get("type") == "json_schema":
        return as_object(as_object(wanted.get("json_schema")).get("schema")) or {"type": "object"}
    return None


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
