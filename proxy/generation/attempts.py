"""Sends a request until the engine takes it, and knows from its plan how the reply is to be read.

A request is sent again only where that cannot cost a reply:

- the engine was down or still loading;
- it refused our grammar, or something that the engine's own module knows how to avoid;
- the plan was a guess, because a probe failed. Once the engine has answered it is known to be up,
  so we ask again before any text is passed on. Parsing is then never off for want of a probe.

Once the reply is under way, the engine may also be asked to go on with a turn that has halted.
"""

import logging
import re
from dataclasses import replace
from typing import NamedTuple

from proxy import workers
from proxy.engines.client import Refusal
from proxy.engines.deltas import Chunk
from proxy.engines.generation import Generation
from proxy.engines.link import Origin
from proxy.engines.model_info import ModelInfo
from proxy.generation.joining import Tally
from proxy.generation.planner import Plan, Planner
from proxy.generation.profiler import EXTRACTS_REASONING, with_extraction, with_reported_prompt
from proxy.generation.repeats import repeats_a_call
from proxy.generation.turn import Turn
from proxy.generation.visit import Visit
from proxy.jsonio import Json, dumps
from proxy.parsing.events import Note
from proxy.parsing.options import Options
from proxy.profile import Profile
from proxy.wire import chat_request as chat

log = logging.getLogger("chatsieve")

_ABOUT_A_GRAMMAR = re.compile(r"grammar|sampler|structur(al|ed).(tag|output)|ebnf", re.IGNORECASE)


class Sequel(NamedTuple):
    generation: Generation
    # Tokens of the reply in its prompt. Counted only after a cut, which leaves no other count.
    carried: int


class Attempts:
    def __init__(self, planner: Planner, request: Json, info: ModelInfo, origin: Origin) -> None:
        self.plan: Plan | None = None  # of the latest attempt
        self.visit: Visit | None = None
        self._planner = planner
        self._request = request
        self._first_info: ModelInfo | None = info
        self._origin = origin

    @property
    def will_parse(self) -> bool:
        """Whether the reply is sure to be ours, before its first chunk names its model."""
        plan = self.plan
        if plan is None:
            return self._origin.is_translated
        return plan.must_parse or bool(plan.profile.dialect and plan.engine.can_render)

    @property
    def is_assembled(self) -> bool:
        """Whether we ask for a stream where the client has not."""
        return bool(self.plan and self.plan.profile.is_watched)

    @property
    def goes_on(self) -> bool:
        return bool(self.plan and self.plan.care and self.plan.care.goes_on)

    @property
    def choice_count(self) -> int:
        return chat.choice_count(self.plan.asked if self.plan else {})

    @property
    def has_large_schema(self) -> bool:
        """Whether reading even a short call could be long work."""
        tools = chat.offered_tools(self.plan.asked) if self.plan else {}
        return any(dumps(schema).count(b",") > workers.MANY_VALUES for schema in tools.values())

    async def start(self) -> Generation:
        """Raises Refusal with the engine's own answer, or another ApiError."""
        generation = await self._planner.client.retrying(self._attempt, True)
        self._origin.raw = b""  # a reply may take minutes, and a request may be megabytes
        return generation

    def new_turn(self, index: str, chunk: Chunk, is_second: bool = False) -> Turn | str:
        """The turn that begins with `chunk`, or the reason to leave the reply untouched.

        A second turn is that of an engine that was asked once more, and is not rescued again.
        """
        plan, origin = self.plan, self._origin
        assert plan
        profile = self._profile_for(plan, "" if origin.is_translated else chunk.model)
        if profile.dialect is None and not (plan.is_rewritten or is_second):
            return profile.why
        profile = with_reported_prompt(profile, chunk.prompt, plan.route.request)
        care = None if is_second else plan.care
        return Turn(index, profile, self._options(plan, profile), origin.id_prefix, care)

    @property
    def note(self) -> Note | None:
        """What the operator should know of the request itself."""
        if not (self.plan and repeats_a_call(self.plan.asked)):
            return None
        return Note("repeat", "the same call has had the same result four times running", -1, -1)

    async def go_on(self, turn: Turn) -> Sequel | None:
        """The next part of a halted turn. None if the engine will not give one."""
        assert self.plan
        try:
            if (plan := await self._planner.plan_sequel(self.plan, turn)) is None:
                return None
            ending = turn.reasoning_ending
            carried = await plan.engine.tokenize(turn.written + ending) if ending else ()
            return Sequel((await self._generate(plan))[1], len(carried))
        except (Refusal, TimeoutError, KeyError) as error:
            status = error.status if isinstance(error, Refusal) else "nothing valid"
            if status == 503:  # the engine has restarted, and the client should ask again
                raise
            log.warning("the engine answered %s when asked to go on with a turn", status)
            return None

    def learn(self, turn: Turn) -> None:
        """Keeps what a finished turn shows, for later requests."""
        assert self.plan
        if (extracts := turn.reader.extracts_reasoning) is not None:
            self.plan.engine.link.remember(EXTRACTS_REASONING, extracts, turn.profile.model)
        if self.visit and (result := turn.result):
            self._planner.adapter.learn(self.visit.conversation, result)

    async def _attempt(self) -> Generation:
        # Planned anew each time, as an engine that was down could answer no probe.
        plan = self.plan = await self._plan()
        if self.visit:  # of an attempt that the engine never took
            self.visit.end(Tally(), [])
        self.visit = Visit(self._planner, plan, plan.conversation) if plan.conversation else None
        if self.visit:
            await self.visit.begin()
        try:
            generation = await self._send(plan)
        except Refusal as refusal:
            if refusal.status == 503 or not plan.is_guess:
                raise
            better = await self._plan(insists=True)
            if better.body == plan.body and better.route.name == plan.route.name:
                raise
            return await self._send(better)
        if plan.is_guess:
            return await self._replan_after_failed_probe(plan, generation)
        return generation

    async def _replan_after_failed_probe(self, guess: Plan, generation: Generation) -> Generation:
        """The engine is up after all, so probe again before any text is sent on."""
        try:
            better = await self._plan(insists=guess.profile.dialect is None)
            is_binding = better.constraint and better.constraint.purpose != "free call"
            is_same = better.route.name == guess.route.name and better.changes == guess.changes
            if better.is_guess or (is_same and (guess.constraint or not is_binding)):
                if better.route.name == guess.route.name:
                    self.plan = better
                return generation
        except BaseException:
            generation.close()
            raise
        generation.close()
        log.info("the engine has now described its model, so the request is sent again")
        return await self._send(better)

    async def _plan(self, insists: bool = False) -> Plan:
        planner, origin = self._planner, self._origin
        info, self._first_info = self._first_info, None
        info = info or await planner.describe(self._request, origin.credentials, insists=insists)
        return await planner.plan(self._request, info, origin, insists)

    async def _send(self, plan: Plan) -> Generation:
        self.plan = plan
        try:
            self.plan, generation = await self._generate(plan)
            return generation
        except Refusal as refusal:
            is_ours = self._origin.is_translated
            request = plan.engine.after_refusal(plan.route.request, refusal) if is_ours else None
            if request is None:
                raise
        return await self._send(replace(plan, route=await plan.engine.route(request, plan.profile)))

    async def _generate(self, plan: Plan) -> tuple[Plan, Generation]:
        """The plan comes back without its grammar, if the engine has refused that."""
        try:
            return plan, await plan.route.generate(plan.profile, plan.constraint)
        except Refusal as refusal:
            is_about_grammar = refusal.status != 503 and _ABOUT_A_GRAMMAR.search(refusal.message)
            if not (plan.constraint and is_about_grammar):
                raise
            log.warning(
                "the engine refused our grammar for a %s, so the request is sent without it",
                plan.constraint.purpose,
            )
        changes = [*plan.changes, "the engine refused our grammar, so it is left out"]
        return await self._generate(replace(plan, constraint=None, changes=changes))

    def _options(self, plan: Plan, profile: Profile) -> Options:
        asked, dialect, settings = plan.asked, profile.dialect, self._planner.settings
        offered = chat.offered_tools(asked)
        has_numbered_ids = dialect and dialect.ids == "numbered"
        return Options(
            tools=offered if profile.reads_calls else {},
            excluded_tools=tuple(chat.listed_tools(asked).keys() - offered.keys()),
            used_ids=tuple(chat.earlier_call_ids(plan.body)) if has_numbered_ids else (),
            one_call=asked.get("parallel_tool_calls") is False,
            json_mode=chat.answer_schema(asked) is not None,
            stream_arguments=settings.stream_arguments
            and self._origin.wants_stream
            and not self._origin.has_custom_tools,
            notes_markup=settings.admin_port is not None,
        )

    def _profile_for(self, plan: Plan, reply_model: str) -> Profile:
        """If the engine could not be probed, or --model-id is set, the reply's model decides."""
        model = reply_model or plan.profile.model
        planned = (
            plan.profile if model == plan.profile.model else plan.profile._replace(model=model)
        )
        if plan.must_parse:
            return planned
        if not self._planner.settings.passes_filter(model):
            return Profile(model, None, "the model fails the filter")
        if (planned.dialect and plan.engine.can_render) or planned.engine_parses:
            return planned
        return with_extraction(self._planner.profiler.by_reply(model, plan.body), plan.engine)
