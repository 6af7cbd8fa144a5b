"""One request's run: send it until the engine takes it, and give each choice of the reply a reader.

A request is sent again only where that cannot cost a reply:

- the engine was down or still loading;
- it refused our grammar, or something that the engine's own module knows how to avoid;
- the plan was a guess, because a probe failed. Once the engine has answered it is known to be up,
  so we ask again before any text is passed on. Parsing is then never off for want of a probe.
"""

import logging
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from proxy import workers
from proxy.engines.client import Refusal
from proxy.engines.deltas import Usage
from proxy.engines.generation import Generation, Summary
from proxy.engines.link import Origin
from proxy.engines.model_info import ModelInfo
from proxy.engines.openai import Engine
from proxy.generation.adaptation.reasoning_memory import context_of
from proxy.generation.planner import Plan, Planner
from proxy.generation.profiler import EXTRACTS_REASONING, with_extraction
from proxy.generation.reading import ChoiceReader
from proxy.jsonio import Json, as_object, dumps, loads
from proxy.parsing.options import Options
from proxy.parsing.result import assemble
from proxy.profile import Profile
from proxy.wire import chat_request as chat

log = logging.getLogger("chatsieve")

_LARGEST_SHARED = 2**17  # bytes of tools' schemas
_ABOUT_A_GRAMMAR = re.compile(r"grammar|sampler|structur(al|ed).(tag|output)|ebnf", re.IGNORECASE)


class Sent(NamedTuple):
    """What stays of a plan once its request is sent. The request itself may be megabytes."""

    profile: Profile
    route: str
    constraint: str | None
    changes: list[str]  # to the request, in words
    options: Options
    prefill: chat.Prefill | None
    switches: Json  # the request's true-or-false fields, which may turn reasoning on and off
    # The request was changed for this model, so its reply is parsed whatever model it names.
    must_parse: bool
    is_rewritten: bool  # even for a model with no row


class Run:
    def __init__(self, planner: Planner, request: Json, info: ModelInfo, origin: Origin) -> None:
        self.readers: list[ChoiceReader] = []
        self.on_reader: Callable[[ChoiceReader], None] | None = None
        self.sent: Sent | None = None
        self.untouched_because = ""
        self._planner = planner
        self._request = request
        self._first_info: ModelInfo | None = info
        self._origin = origin
        self._engine: Engine | None = None
        self._generation: Generation | None = None
        self._context = b""

    @property
    def will_parse(self) -> bool:
        """Whether the reply is sure to be ours, before its first chunk names its model."""
        sent, engine = self.sent, self._engine
        return bool(sent and engine and sent.profile.row and (sent.must_parse or engine.can_render))

    @property
    def has_large_schema(self) -> bool:
        """Whether reading even a short call could be long work."""
        tools = self.sent.options.tools if self.sent else {}
        return any(dumps(schema).count(b",") > workers.MANY_VALUES for schema in tools.values())

    async def start(self) -> Generation:
        """Raises Refusal with the engine's own answer, or another ApiError."""
        try:
            self._generation = await self._planner.client.retrying(self._attempt, True)
            return self._generation
        finally:
            self._request, self._origin.body, self._origin.raw = {}, None, b""
            self._origin.headers.clear()

    def new_reader(self, reply_model: str) -> ChoiceReader | None:
        """None leaves the reply untouched."""
        sent = self.sent
        assert sent
        profile = self._profile_for(reply_model)
        if profile.row is None and not sent.is_rewritten:
            self.untouched_because = profile.why
            return None
        options = sent.options if profile.reads_calls else replace(sent.options, tools={})
        reader = ChoiceReader(profile, options, sent.prefill)
        if self._planner.adapter.memory and sent.options.tools:
            reader.reasoning = bytearray()
        reader.on_finish = self._learn
        self.readers.append(reader)
        if self.on_reader:
            self.on_reader(reader)
        return reader

    def end(self, usage: Usage) -> None:
        """Stops the engine, if it is still going."""
        if self._generation:
            self._generation.close()
            endings = [each.last_text for each in self.readers if each.finish_reason == "stop"]
            for review in self._generation.reviews:
                review(Summary(usage, endings))
        for reader in self.readers:
            reader.on_finish = reader.tap = None  # so that no cycle waits for the collector
        self.on_reader = None

    async def _attempt(self) -> Generation:
        # Planned anew each time, as an engine that was down could answer no probe.
        plan = await self._plan()
        try:
            generation = await self._send(plan)
        except Refusal as refusal:
            if refusal.status == 503 or not plan.is_guess:
                raise
            better = await self._plan(insists=True)
            if better.body == plan.body and better.route.name == plan.route.name:
                raise
            return await self._send(better)
        return await self._reconsider(plan, generation) if plan.is_guess else generation

    async def _reconsider(self, guess: Plan, generation: Generation) -> Generation:
        """The engine has answered, so its probes may too."""
        try:
            better = await self._plan(insists=guess.profile.row is None)
            is_binding = better.constraint and better.constraint.purpose != "free call"
            is_same = better.route.name == guess.route.name and better.changes == guess.changes
            if better.is_guess or (is_same and (guess.constraint or not is_binding)):
                if better.route.name == guess.route.name:
                    self._adopt(better)
                return generation
        except BaseException:
            generation.close()
            raise
        generation.close()
        log.info("the upstream has now described its model, so the request is sent again")
        return await self._send(better)

    async def _plan(self, insists: bool = False) -> Plan:
        planner, origin = self._planner, self._origin
        info, self._first_info = self._first_info, None
        info = info or await planner.describe(self._request, origin.credentials, insists=insists)
        return await planner.plan(self._request, info, origin, insists)

    async def _send(self, plan: Plan) -> Generation:
        self._adopt(plan)
        try:
            return await plan.route.generate(plan.profile, plan.constraint)
        except Refusal as refusal:
            if (
                plan.constraint
                and refusal.status != 503
                and _ABOUT_A_GRAMMAR.search(refusal.message)
            ):
                log.warning(
                    "the upstream refused our grammar for a %s, so the request is sent without it",
                    plan.constraint.purpose,
                )
                changes = [*plan.changes, "the engine refused our grammar, so it is left out"]
                return await self._send(replace(plan, constraint=None, changes=changes))
            is_ours = self._origin.is_translated
            request = plan.engine.after_refusal(plan.route.request, refusal) if is_ours else None
            if request is None:
                raise
        return await self._send(replace(plan, route=await plan.engine.route(request, plan.profile)))

    def _adopt(self, plan: Plan) -> None:
        asked, route, body = plan.asked, plan.route, plan.body
        row, origin = plan.profile.row, self._origin
        offered = chat.offered_tools(asked)
        options = Options(
            tools=_shared(offered),
            excluded_tools=tuple(chat.listed_tools(asked).keys() - offered.keys()),
            used_ids=tuple(chat.earlier_call_ids(body)) if row and row.ids == "numbered" else (),
            one_call=asked.get("parallel_tool_calls") is False,
            json_mode=chat.answer_schema(asked) is not None,
            stream_arguments=self._planner.settings.stream_arguments
            and bool(asked.get("stream"))
            and not origin.has_custom_tools,
        )
        given = origin.body or self._request
        fields = [key for key in given | body if given.get(key, ...) != body.get(key, ...)]
        is_rewritten = origin.is_translated or origin.has_custom_tools or not route.gives_chat_bytes
        switches = body | chat.template_arguments(body)
        self._engine = plan.engine
        self._context = context_of(chat.last_message(asked)) if options.tools else b""
        self.sent = Sent(
            plan.profile,
            route.name,
            plan.constraint.purpose if plan.constraint else None,
            plan.changes + _described(fields, given, body),
            options,
            chat.prefill_of(body) if body.get("continue_final_message") else None,
            {key: value for key, value in switches.items() if isinstance(value, bool)},
            must_parse=is_rewritten or bool(row and fields),
            is_rewritten=is_rewritten,
        )

    def _profile_for(self, reply_model: str) -> Profile:
        """An engine that we could not ask, or a filter, may have to go by the reply's own word."""
        sent, engine = self.sent, self._engine
        assert sent and engine
        model = reply_model or sent.profile.model
        planned = (
            sent.profile if model == sent.profile.model else replace(sent.profile, model=model)
        )
        if sent.must_parse:
            return planned
        if not self._planner.settings.passes_filter(model):
            return Profile(model, None, "the model fails the filter")
        if (sent.profile.row and engine.can_render) or sent.profile.engine_parses:
            return planned
        return with_extraction(self._planner.profiler.by_reply(model, sent.switches), engine)

    def _learn(self, reader: ChoiceReader) -> None:
        assert self._engine
        if reader.extracts_reasoning is not None:
            self._engine.link.remember(
                EXTRACTS_REASONING, reader.extracts_reasoning, reader.profile.model
            )
        memory = self._planner.adapter.memory
        if memory and reader.reasoning and (calls := assemble(reader.call_events).calls):
            text = reader.reasoning.decode(errors="surrogatepass")
            memory.remember(self._origin.credentials, self._context, calls[0], text)


def _described(fields: list[str], given: Json, sent: Json) -> list[str]:
    """One phrase for each kind of change. Changes to the messages have words of their own."""
    kinds: dict[str, list[str]] = {}
    for key in fields:
        if key != "messages":
            what = "added" if key not in given else "changed" if key in sent else "left out"
            kinds.setdefault(what, []).append(f"{key:.100}")
    return [sys.intern(f"{what}: {', '.join(keys)}") for what, keys in kinds.items()]


def _shared(tools: Json) -> Json:
    """An agent sends the same tools with every request, so its replies keep one copy of them."""
    encoded = dumps(tools)
    return _decoded_once(encoded) if len(encoded) <= _LARGEST_SHARED else tools


@lru_cache(maxsize=16)
def _decoded_once(encoded: bytes) -> Json:
    return as_object(loads(encoded))
