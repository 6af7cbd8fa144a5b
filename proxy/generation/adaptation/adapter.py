"""Turns what a client asked into what the engine is sent, and says what it changed."""

import contextlib
from typing import NamedTuple

from proxy import workers
from proxy.engines.openai import Engine
from proxy.engines.prompt_cache import FAULTS
from proxy.formats.detection import calls_as_text
from proxy.generation import prompted
from proxy.generation.adaptation import (
    answer_note,
    calls,
    dropped_reasoning,
    kept_reasoning,
    mending,
    mends,
    steady_tools,
)
from proxy.generation.adaptation.memory import Conversation, Memory, Note, conversation_of
from proxy.generation.adaptation.spliced_prompt import spliced
from proxy.generation.adaptation.template import Template
from proxy.jsonio import Json, dumps, objects_in, without
from proxy.parsing.result import Result
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire import chat_request as chat
from proxy.wire.errors import bad_field

_ANSWER = "the answer's schema"
_REPLY_SHARE = 16  # one part in so many of the context is left for the reply


class Adapted(NamedTuple):
    asked: Json  # with the conversation's tools, if it came without them
    sent: Json
    changes: list[str]
    conversation: Conversation | None = None


class Adapter:
    def __init__(self, settings: Settings) -> None:
        self.memory = Memory()
        self._settings = settings

    async def adapt(self, asked: Json, profile: Profile, engine: Engine) -> Adapted:
        request, origin = asked, engine.link.origin
        if profile.dialect and not set(chat.forced_tools(asked)) <= chat.listed_tools(asked).keys():
            raise bad_field("tool_choice", "names a tool that is not in tools")
        if origin.is_translated:
            request = engine.in_own_terms(_completed(request, profile, engine.info.sees_images))
        given = request.get("messages")
        if not (given and given == objects_in(given)):
            return Adapted(asked, request, [])  # the engine gives its own error
        is_large = len(origin.raw) > workers.LARGE_REQUEST or len(given) > workers.MANY_VALUES
        conversation = await workers.call(
            is_large, conversation_of, origin.credentials, engine.info.model, request
        )
        self.memory.recognise(conversation)
        changes: list[str] = []
        request = self._with_steady_tools(request, conversation, profile, engine, changes)
        request = self._with_additions(request, conversation, engine, changes)
        request = await _for_template(request, profile, engine, changes)
        sent = await self._with_kept_reasoning(request, conversation, profile, engine)
        has_tools_back = bool(conversation.tools and not asked.get("tools"))
        if (has_tools_back or sent is not request) and not await _fits(sent, conversation, engine):
            conversation.keeps_reasoning_from = kept_reasoning.last_user(request["messages"])
            if has_tools_back and not await _fits(request, conversation, engine):
                request, has_tools_back = without(request, "tools", "tool_choice"), False
                conversation.tools = conversation.listed_tools = []
            sent = request
        if has_tools_back:
            changes.append("the conversation's tools are put back, but cannot be called")
            asked = asked | {"tools": conversation.tools, "tool_choice": "none"}
        if sent is not request:
            changes.append("reasoning is kept that the template would drop")
        return Adapted(asked, sent, changes, conversation)

    def learn(self, conversation: Conversation, reply: Result) -> None:
        settings = self._settings
        if settings.restore_reasoning and (reply.calls or settings.append_only):
            dropped_reasoning.remember(self.memory, conversation, reply)

    def _with_steady_tools(
        self,
        request: Json,
        conversation: Conversation,
        profile: Profile,
        engine: Engine,
        changes: list[str],
    ) -> Json:
        given = request.get("tools") or []
        if given != objects_in(given):
            return request
        # Only where we can count the prompt, and the template shows tools that cannot be called.
        is_managed = bool(
            engine.can_render and profile.dialect and profile.as_text != "tools and calls"
        )
        tools = steady_tools.in_first_order(given, conversation)
        if list(chat.listed_tools({"tools": tools})) != list(chat.listed_tools(request)):
            changes.append("the tools are put in their first order")
        if not tools and is_managed and (tools := steady_tools.left_out(conversation)):
            request = request | {"tool_choice": "none"}
        conversation.tools = conversation.listed_tools = tools
        if tools and is_managed and self._settings.append_only:
            conversation.listed_tools = steady_tools.describe_changes(
                conversation, self.memory, _newest_place(conversation)
            )
        return request | {"tools": conversation.listed_tools} if tools else request

    def _with_additions(
        self, request: Json, conversation: Conversation, engine: Engine, changes: list[str]
    ) -> Json:
        """Adds dropped reasoning, and our notes."""
        messages = dropped_reasoning.restored(self.memory, conversation)
        changes += ["dropped reasoning is put back"] * (messages is not conversation.messages)
        if self._settings.show_schema:
            conversation.tell(_ANSWER, answer_note.note_for(request), _newest_place(conversation))
        notes = [note for note in conversation.notes if note.text]
        changes += [f"a note on {it.topic:.100} is added at message {it.place + 1}" for it in notes]
        conversation.template_arguments = chat.template_arguments(request) | {
            key: request[key] for key in ("reasoning_effort",) if key in request
        }
        added = sum(len(note.text) for note in conversation.notes) + sum(
            len(new["reasoning_content"])
            for old, new in zip(conversation.messages, messages, strict=True)
            if new.get("reasoning_content") is not old.get("reasoning_content")
        )
        tools = len(dumps(conversation.listed_tools))
        conversation.size = tools + conversation.ends[-1] + added
        if notes and notes[0][:2] == (0, _ANSWER) and not engine.can_render:
            # With no template to see, an opening note is a system message, as clients write it.
            system = {"role": "system", "content": notes[0].text}
            return request | {"messages": [system, *_with_notes(messages, notes[1:])]}
        return request | {"messages": _with_notes(messages, notes) if notes else messages}

    async def _with_kept_reasoning(
        self, request: Json, conversation: Conversation, profile: Profile, engine: Engine
    ) -> Json:
        if not (profile.dialect and profile.can_reason):
            return request
        start = 0 if self._settings.append_only else kept_reasoning.turn_start(request["messages"])
        start = max(start, conversation.keeps_reasoning_from)
        template = Template(engine)
        kept = await kept_reasoning.keep(request, start, template, profile.dialect)
        if kept or not engine.takes_prompts(profile):
            return kept or request
        ends = kept_reasoning.turn_ends(request["messages"], start)
        salt = conversation.owner + (engine.info.identity + engine.info.run).encode()
        with contextlib.suppress(*FAULTS):
            return await spliced(request, ends, template, self.memory, salt)
        return request


def _with_notes(messages: list[Json], notes: list[Note]) -> list[Json]:
    noted, roles = list(messages), [*mends.roles_of(messages), "end"]
    own: dict[int, Json] = {}  # the user's messages that we add, by the place that they go before
    for place, _, text, is_from_user in notes:
        if is_from_user and roles[place] == "tool":
            after = next(at for at in range(place, len(roles)) if roles[at] != "tool")
            own[after] = mends.with_more_content(own.get(after, {"role": "user"}), text)
        else:
            noted[place] = mends.with_more_content(noted[place], text)
    for place in sorted(own, reverse=True):
        noted.insert(place, own[place])
    return noted


def _newest_place(conversation: Conversation) -> int:
    """Where a note costs the prompt cache nothing: in the user's message, unless that is cached."""
    messages = conversation.messages
    place = kept_reasoning.last_user(messages)
    is_cached = place < min(conversation.shared, conversation.answered)
    return len(messages) - 1 if is_cached and messages[-1].get("role") == "tool" else place


async def _for_template(
    request: Json, profile: Profile, engine: Engine, changes: list[str]
) -> Json:
    dialect, messages = profile.dialect, request["messages"]
    if dialect and profile.as_text == "tools and calls":
        changes.append("the tools, calls and results are written as text")
        request = prompted.as_text(request, dialect)
    else:
        mended = calls.mend(messages, dialect, engine.reads_any_history)
        changes += ["earlier calls are made acceptable"] * (mended != messages)
        if dialect and profile.as_text == "calls":
            changes.append("earlier calls are written as text")
            mended = calls_as_text(mended, dialect, keep_results=profile.shows_results)
        request = request | {"messages": mended}
    return await mending.mend(request, Template(engine), changes)


async def _fits(request: Json, conversation: Conversation, engine: Engine) -> bool:
    """Whether the context holds this prompt and a reply. It is counted only if it may not."""
    context = engine.info.context_size
    if context is None:
        return True
    room = context // _REPLY_SHARE
    limit = chat.token_limit(request)
    most = context - (room if limit is None else min(limit, room))
    if conversation.most_tokens <= most:
        return True
    try:
        return await engine.count_tokens(request) <= most
    except FAULTS:
        return False


def _completed(request: Json, profile: Profile, sees_images: bool) -> Json:
    """Completes a chat request that was translated from another API's."""
    request = request | {"stream": True, "stream_options": {"include_usage": True}}
    arguments = chat.template_arguments(request)
    if profile.dialect and "enable_thinking" in arguments:
        switches = dict.fromkeys(profile.dialect.think_switches, arguments["enable_thinking"])
        request["chat_template_kwargs"] = switches | arguments
    if not sees_images:
        request["messages"] = [mends.without_images(message) for message in request["messages"]]
    return request
