"""Mends a request where this model's template would refuse it, or lose part of it.

Agents write histories that their vendors' APIs accept, and a template that refuses one ends the
run, as every later turn holds the same messages. All three client APIs come through here. Nothing
is changed for a template that copes.
"""

from proxy.formats.detection import QUESTION
from proxy.generation.adaptation import quirks
from proxy.generation.adaptation.quirks import QUIRKS, TOOL_LOOP, History, Quirk, has_tool_use
from proxy.generation.adaptation.template import Template
from proxy.jsonio import Json, loads, without
from proxy.settings import EFFORTS
from proxy.wire.chat_request import template_arguments, text_of

_EFFORT = "reasoning_effort"


async def mend(request: Json, template: Template, changes: list[str]) -> Json:
    """Each change that is made is described in `changes`."""
    history = History.of(request["messages"])
    for quirk in QUIRKS:
        if quirk.occurs(history) and await _has(template, quirk):
            history = History.of(quirk.mend(history.messages))
            changes.append(quirk.change)
    return await _with_known_effort(request | {"messages": history.messages}, template, changes)


async def _has(template: Template, quirk: Quirk) -> bool:
    async def keeps(messages: list[Json], with_calls: bool) -> bool:
        tools = {"tools": quirks.TOOLS} if has_tool_use(messages) else {}
        prompt = await template.render({"messages": messages} | tools)
        texts = [line for each in messages for line in text_of(each["content"]).splitlines()]
        if with_calls:
            calls = (call for each in messages for call in each.get("tool_calls", ()))
            texts += [loads(call["function"]["arguments"].encode())["query"] for call in calls]
        return prompt is not None and all(text in prompt for text in texts)

    async def probe() -> bool:
        if not await keeps(TOOL_LOOP[:1], with_calls=False):
            return False  # it shows not even a question, so no mend would help
        # What a template loses of the plainest tool loop, it loses of every other sample too.
        shows_calls = await keeps(TOOL_LOOP, with_calls=True)
        knows_tools = shows_calls or await keeps(TOOL_LOOP, with_calls=False)
        if quirk.is_about_lost_calls:
            return knows_tools and not shows_calls
        for sample in quirk.samples:
            counts = knows_tools or sample is TOOL_LOOP or not has_tool_use(sample)
            if counts and not await keeps(sample, shows_calls):
                return not (quirk.unless and await keeps(quirk.unless, shows_calls))
        return False

    return bool(await template.learn("what its template refuses", probe, quirk.change))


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
    """The other levels of reasoning, closest first. "none" is never replaced by one of them."""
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
