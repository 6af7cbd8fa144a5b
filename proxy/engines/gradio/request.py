"""Turns a chat request into a value for each of an app's inputs. The tools are text by then."""

from itertools import groupby
from typing import Any, NamedTuple

from proxy.engines.gradio.mapping import Component, InputMapping
from proxy.jsonio import Json, as_object, dumps, objects_in
from proxy.settings import EFFORTS
from proxy.wire import chat_request as chat
from proxy.wire.errors import bad_field


class Message(NamedTuple):
    role: str
    text: str


def call_data(mapping: InputMapping, model: str, request: Json) -> tuple[list[Any], list[Message]]:
    """A value for each of the endpoint's inputs, and the turns that went in as its history."""
    fixed = mapping.fixed[model]
    roles = {role: each for role, each in mapping.roles.items() if each not in fixed}
    system, turns = _conversation(request)
    values: dict[str, Any] = {}
    if "system" in roles:
        values["system"] = system or roles["system"].described.get("parameter_default") or ""
        system = ""
    if "history" not in roles and len(turns) > 1:
        earlier = "\n\n".join(f"{role.capitalize()}: {text}" for role, text in turns[:-1])
        question = f"Now write only the assistant's reply to this:\n\nUser: {turns[-1].text}"
        turns = [Message("user", f"The conversation so far:\n\n{earlier}\n\n{question}")]
    if system:
        turns[0] = Message("user", f"{system}\n\n{turns[0].text}")
    if "message" in roles:
        text = turns.pop().text
        has_files = roles["message"].kind == "text and files"
        values["message"] = {"text": text, "files": []} if has_files else text
    if "history" in roles:
        values["history"] = _history(roles["history"], turns)
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    for role, number in (("max_tokens", limit), ("temperature", request.get("temperature"))):
        if role in roles and isinstance(number, int | float) and number >= 0:
            values[role] = roles[role].within_range(number)
    if "effort" in roles and (effort := _effort(roles["effort"], request)) is not None:
        values["effort"] = effort
    given = fixed | {roles[role]: value for role, value in values.items()}
    data = [None] * mapping.endpoint.width
    for each in mapping.endpoint.inputs:
        data[each.position] = given.get(each, each.described.get("parameter_default"))
    return data, turns


def _conversation(request: Json) -> tuple[str, list[Message]]:
    """The system text, and turns that alternate, from the user's to the user's."""
    messages = objects_in(request.get("messages"))
    if not messages or messages != request["messages"]:
        raise bad_field("messages", "must be a list of one or more messages")
    system: list[str] = []
    said: list[Message] = []
    for message in messages:
        role, content = message.get("role"), message.get("content")
        texts = [chat.text_of(content)]
        if any("text" not in part for part in objects_in(content)):
            texts.append("[An attachment was left out, because this model takes only text.]")
        if role in ("system", "developer") and not said:
            system += texts
        else:
            speaker = "assistant" if role == "assistant" else "user"
            said += [Message(speaker, text) for text in texts if text]
    if not said or said[0].role != "user":
        said.insert(0, Message("user", "Begin."))
    if said[-1].role != "user":
        said.append(Message("user", "Go on from where your reply stops, without repeating it."))
    if schema := chat.answer_schema(request):
        system.append(f"Answer with nothing but JSON that fits: {dumps(schema).decode()}")
    turns = [
        Message(role, "\n\n".join(turn.text for turn in group))
        for role, group in groupby(said, lambda turn: turn.role)
    ]
    return "\n\n".join(filter(None, system)), turns


def _history(component: Component, turns: list[Message]) -> list[Any]:
    if "prefixItems" in as_object(component.schema.get("items")):  # Gradio 5's pairs
        texts = [*(turn.text for turn in turns), None]
        return list(zip(texts[::2], texts[1::2], strict=False))
    has_parts = "TextMessage" in as_object(component.schema.get("$defs"))  # as from Gradio 6
    return [
        {"role": role, "content": [{"type": "text", "text": text}] if has_parts else text}
        for role, text in turns
    ]


def _effort(component: Component, request: Json) -> Any:
    """None leaves the app's default."""
    arguments = chat.template_arguments(request)
    asked = arguments.get("reasoning_effort") or request.get("reasoning_effort")
    if arguments.get("enable_thinking") is False:
        asked = "none"
    if component.kind == "switch":
        return asked != "none" if asked else arguments.get("enable_thinking")
    levels = component.levels
    if asked not in EFFORTS or not levels:
        return asked if asked in component.choices else None
    # Only a request for no reasoning gets none, if the app has any other level.
    rank = EFFORTS.index(asked)
    return levels[min(levels, key=lambda other: (bool(rank) and not other, abs(other - rank)))]
