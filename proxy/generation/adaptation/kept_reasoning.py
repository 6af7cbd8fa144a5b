"""Keeps reasoning in the prompt that the template would drop because the user has spoken since.

Many templates show reasoning only after the last user message. So a message that arrives inside a
tool loop rewrites the whole turn, and all of it is processed again. There are two ways around that:

- the template's own switch, such as `preserve_thinking`;
- writing the reasoning into the message's content, just as the template wrote it before.

Sample conversations show which of them leaves a template's prompt as it was, if either does.
`spliced_prompt.py` is for the other templates.
"""

import re
from typing import NamedTuple

from proxy.generation.adaptation.memory import reasoning_of
from proxy.generation.adaptation.quirks import TOOLS
from proxy.generation.adaptation.template import Template
from proxy.jsonio import Json, dumps, without
from proxy.parsing.dialect import Dialect
from proxy.wire.chat_request import template_arguments, text_of, tool_call

_SWITCHES = {
    **dict.fromkeys(("preserve_reasoning", "preserve_thinking", "preserved_thinking"), True),
    **dict.fromkeys(("clear_thinking", "truncate_history_thinking", "drop_thinking"), False),
}
_THOUGHT, _RESULT = "Thought one.", "Result one."
_USER = {"role": "user", "content": "Question one."}
_ANSWER = {"role": "assistant", "content": "Answer one.", "reasoning_content": "Thought two."}
_SHAPES = [(True, True), (True, False), (False, True), (False, False)]


class _Way(NamedTuple):
    switches: Json
    # What goes before a message's content, by whether it has reasoning and whether it has content.
    leads: dict[tuple[bool, bool], str]


def turn_start(messages: list[Json]) -> int:
    """The place of the last user message that did not arrive inside a tool loop."""
    start, is_in_loop = 0, False
    for at, message in enumerate(messages):
        if message.get("role") == "assistant":
            is_in_loop = bool(message.get("tool_calls"))
        elif message.get("role") == "user" and not is_in_loop:
            start = at
    return start


def last_user(messages: list[Json]) -> int:
    return max((at for at, each in enumerate(messages) if each.get("role") == "user"), default=0)


async def keep(request: Json, start: int, template: Template, dialect: Dialect) -> Json | None:
    """The request with the reasoning kept from `start` on; the same one if it needs no change.

    None if neither way works for this template.
    """
    messages, arguments = request["messages"], template_arguments(request)
    places = _replies(messages, start)
    if not places or arguments.keys() & _SWITCHES.keys():  # a client's own switch is its choice
        return request
    has_earlier = any(each.get("role") == "assistant" for each in messages[:start])
    has_answers = not all(messages[at].get("tool_calls") for at in places)
    sample = _Sample(template, arguments, has_earlier, has_answers)
    about = hash(dumps(arguments)), has_earlier, has_answers
    way = await template.learn("how it keeps reasoning", lambda: sample.way(dialect), about)
    if way is None:
        return request
    return _applied(way, request, start) if way.switches or way.leads else None


def turn_ends(messages: list[Json], start: int) -> list[int]:
    """From `start` on, the place of each reply or result that the user has spoken after."""
    ends, end = [], None
    for at, message in enumerate(messages[start:], start):
        if message.get("role") in ("assistant", "tool"):
            end = at
        elif message.get("role") == "user" and end is not None:
            ends.append(end)
            end = None
    return ends


def _replies(messages: list[Json], start: int) -> list[int]:
    return [
        at for at in range(start, last_user(messages)) if messages[at].get("role") == "assistant"
    ]


def _applied(way: _Way, request: Json, start: int) -> Json:
    messages = list(request["messages"])
    if way.switches:  # which would bring back the reasoning of finished turns too
        messages[:start] = [
            without(each, "reasoning_content", "reasoning") for each in messages[:start]
        ]
        arguments = way.switches | template_arguments(request)
        return request | {"messages": messages, "chat_template_kwargs": arguments}
    for at in _replies(messages, start):
        reasoning, content = reasoning_of(messages[at]), text_of(messages[at].get("content"))
        if lead := way.leads.get((bool(reasoning), bool(content.strip()))):
            # Given no reasoning at all, a template looks for it in the content and drops it there.
            written = {"content": lead.replace(_THOUGHT, reasoning) + content.lstrip()}
            messages[at] = (
                without(messages[at], "reasoning") | written | {"reasoning_content": "\n"}
            )
    return request | {"messages": messages}


class _Sample:
    """A tool loop that the user interrupts, in a conversation that is like the request's."""

    def __init__(
        self, template: Template, arguments: Json, has_earlier: bool, has_answers: bool
    ) -> None:
        self._template = template
        self._fields = {"tools": TOOLS, "chat_template_kwargs": arguments}
        self._earlier = [_USER, _ANSWER | {"reasoning_content": "Hm."}] if has_earlier else []
        self._ending = [_ANSWER, _USER] if has_answers else [_USER]

    async def way(self, dialect: Dialect) -> _Way | None:
        """None if the template needs no help, and an empty way if neither works."""
        whole = _SHAPES[0]
        before = await self._before(whole)
        if _THOUGHT not in before or await self._holds(_Way({}, {}), whole, before):
            return None
        if await self._holds(switched := _Way(_SWITCHES, {}), whole, before):
            return switched
        leads: dict[tuple[bool, bool], str] = {}
        for shape in _SHAPES:
            before = await self._before(shape)
            for lead in _leads(before, shape, dialect):
                if await self._holds(_Way({}, leads | {shape: lead}), shape, before):
                    leads[shape] = lead
                    break
            if not leads:
                break
        return _Way({}, leads)

    def _loop(self, shape: tuple[bool, bool]) -> list[Json]:
        call = tool_call("sampleone", "look_up", '{"query": "Query one."}')
        said = {"role": "assistant", "content": "Text one." * shape[1], "tool_calls": [call]}
        said |= {"reasoning_content": _THOUGHT} if shape[0] else {}
        result = {"role": "tool", "content": _RESULT, "tool_call_id": call["id"], "name": "look_up"}
        return [*self._earlier, _USER, said, result]

    async def _before(self, shape: tuple[bool, bool]) -> str:
        """The prompt up to the call's result, before the user has spoken."""
        prompt = await self._template.render(self._fields | {"messages": self._loop(shape)})
        return (prompt or "").partition(_RESULT)[0]

    async def _holds(self, way: _Way, shape: tuple[bool, bool], before: str) -> bool:
        request = self._fields | {"messages": self._loop(shape) + self._ending}
        prompt = await self._template.render(_applied(way, request, len(self._earlier))) or ""
        shows_answers = len(self._ending) == 1 or _ANSWER["reasoning_content"] in prompt
        return prompt.startswith(before) and shows_answers


def _leads(prompt: str, shape: tuple[bool, bool], dialect: Dialect) -> list[str]:
    """The reasoning as the prompt has it. The template may add some of the last blanks itself."""
    if not dialect.reasoning_tags:
        return []
    opener, closer = (re.escape(tag.strip()) for tag in dialect.reasoning_tags)
    inside = re.escape(_THOUGHT) * shape[0]
    turn = prompt.rpartition(_USER["content"])[2]
    found = re.search(rf"({opener}\s*{inside}\s*{closer})(\s*)", turn)
    return [found[1] + found[2][:size] for size in range(len(found[2]), -1, -1)] if found else []
