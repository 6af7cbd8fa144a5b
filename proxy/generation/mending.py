"""Mends a request where this model's template would refuse it, or lose part of it.

Agents write histories that their vendors' APIs accept, and a template that refuses one ends the
run, as every later turn holds the same messages. All three client APIs come through here. Nothing
is changed for a template that copes.
"""

from proxy.formats.detection import QUESTION, TOOLS
from proxy.generation.quirks import QUIRKS, TOOL_LOOP, History, Quirk
from proxy.generation.template import Template
from proxy.jsonio import Json, objects_in, without
from proxy.settings import EFFORTS
from proxy.wire.chat_request import template_arguments, text_of

_EFFORT = "reasoning_effort"


async def mend(request: Json, template: Template, changes: list[str]) -> Json:
    """Each change that is made is described in `changes`."""
    messages = request.get("messages")
    if not (messages and messages == objects_in(messages)):
        return request
    history = History.of(messages)
    for quirk in QUIRKS:
        if quirk.occurs(history) and await _has(template, quirk):
            history = History.of(quirk.mend(history.messages))
            changes.append(quirk.change)
    if history.messages is not messages:
        request = request | {"messages": history.messages}
    return await _with_known_effort(request, template, changes)


async def _has(template: Template, quirk: Quirk) -> bool:
    async def keeps_all(messages: list[Json]) -> bool:
        tools = {"tools": TOOLS} if _has_tool_use(messages) else {}
        prompt = await template.render({"messages": messages} | tools)
        lines = (line for each in messages for line in text_of(each["content"]).splitlines())
        return prompt is not None and all(line in prompt for line in lines)

    async def probe() -> bool:
        # A template that knows no tools fails each sample with a call, whatever else is in it.
        knows_tools = await keeps_all(TOOL_LOOP)
        samples = [each for each in quirk.samples if knows_tools or not _has_tool_use(each)]
        return not all([await keeps_all(sample) for sample in samples])

    return bool(await template.learn("what its template refuses", probe, quirk.change))


def _has_tool_use(messages: list[Json]) -> bool:
    return any(message["role"] == "tool" or "tool_calls" in message for message in messages)


async def _with_known_effort(request: Json, template: Template, changes: list[str]) -> Json:
    """Agents always send an effort, and some templates refuse the levels that they lack."""
    asked = template_arguments(request).get(_EFFORT) or request.get(_EFFORT)
    if not isinstance(asked, str):
        return request
    spelling = {_EFFORT: asked} if _EFFORT in request else {}
    arguments = {_EFFORT: asked} if _EFFORT in template_arguments(request) else {}
    short = {"messages": [QUESTION], "chat_template_kwargs": arguments} | spelling

    async def probe() -> str:
        for level in [asked, *_nearest(asked)]:
            if await template.render(_with_effort(short, level)) is not None:
                return level
        return ""

    about = (asked[:100], bool(spelling), bool(arguments))
    level = await template.learn("its effort levels", probe, about)
    if level is None or level == asked:
        return request
    changes.append(f"the effort is {level or 'left out'}, as the template lacks the one asked for")
    return _with_effort(request, level)


def _nearest(asked: str) -> list[str]:
    """The other levels of reasoning, closest first. No level stands in for none at all."""
    if asked not in EFFORTS[1:]:
        return []
    others = [level for level in EFFORTS[1:] if level != asked]
    return sorted(others, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(asked)))


def _with_effort(request: Json, level: str) -> Json:
    """In each place where the request gives one. An empty level leaves it out."""

    def replaced(fields: Json) -> Json:
        return (
            fields | {_EFFORT: level} if level and _EFFORT in fields else without(fields, _EFFORT)
        )

    arguments = template_arguments(request)
    return replaced(request) | ({"chat_template_kwargs": replaced(arguments)} if arguments else {})
