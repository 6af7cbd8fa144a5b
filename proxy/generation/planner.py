"""Decides, for one chat request, what the engine is sent and how its reply is read.

The steps, each of which may use what the ones before it found:

1. discovery says which engine and model will serve the request;
2. the profiler finds the model's dialect;
3. the request is adapted to the model: its history is mended, and its tools perhaps become text;
4. the engine chooses a route, which may render the real prompt;
5. the profile gains where the reply begins, and the constraint is written from it.

A sequel is a second plan, by which the engine goes on from the text of a turn that has halted.
"""

from dataclasses import dataclass, replace

from proxy.engines.cache import ProbeCache
from proxy.engines.client import Client
from proxy.engines.discovery import ENGINES, Discovery
from proxy.engines.generation import Constraint
from proxy.engines.link import Learnt, Link, Origin
from proxy.engines.model_info import Credentials, ModelInfo
from proxy.engines.model_queue import Ticket
from proxy.engines.openai import Engine, Route
from proxy.formats.table import Table
from proxy.generation import aliases
from proxy.generation.adaptation.adapter import Adapter
from proxy.generation.adaptation.memory import Conversation
from proxy.generation.constraints import Constraints
from proxy.generation.pause import Pause
from proxy.generation.profiler import Profiler
from proxy.generation.turn import Turn
from proxy.generation.watch import Care
from proxy.jsonio import Json, without
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire import chat_request as chat
from proxy.wire.errors import ApiError


@dataclass(frozen=True, slots=True)
class Plan:
    engine: Engine
    asked: Json  # what the client wants, with its alias resolved and in today's terms
    route: Route
    profile: Profile
    constraint: Constraint | None
    changes: list[str]  # to the history, in words
    care: Care | None = None  # for a turn that has no answer yet
    conversation: Conversation | None = None  # unless we know too little to change the request

    @property
    def is_guess(self) -> bool:
        """A probe failed, so asking again may give a better plan."""
        return self.engine.info.is_guess or self.engine.link.has_guessed

    @property
    def body(self) -> Json:
        return self.route.body(self.profile, self.constraint)

    @property
    def changed_fields(self) -> dict[str, str]:
        """Each field that the engine does not get as the client gave it, and what became of it."""
        given, sent = self.engine.link.origin.body or {}, self.body
        return {
            key: "added" if key not in given else "changed" if key in sent else "left out"
            for key in given | sent
            if given.get(key, ...) != sent.get(key, ...)
        }

    @property
    def is_rewritten(self) -> bool:
        """Whether the engine's bytes cannot go to the client, even for a model with no dialect."""
        origin = self.engine.link.origin
        return origin.is_translated or origin.has_custom_tools or not self.route.gives_chat_bytes

    @property
    def must_parse(self) -> bool:
        """The request was changed for this model, so its reply is read whatever model it names."""
        return self.is_rewritten or bool(self.profile.dialect and self.changed_fields)


class Planner:
    def __init__(self, settings: Settings, table: Table, client: Client) -> None:
        self.settings = settings
        self.client = client
        self.profiler = Profiler(settings, table)
        self.adapter = Adapter(settings)
        self.pause = Pause()
        self._discovery = Discovery(settings, client)
        self._constraints = Constraints()
        self._probe_results: ProbeCache[Learnt] = ProbeCache()

    async def describe(
        self,
        request: Json,
        credentials: Credentials,
        insists: bool = False,
        ticket: Ticket | None = None,
    ) -> ModelInfo:
        model = aliases.model_of(request, self.settings.aliases)
        return await self._discovery.describe(model, credentials, None, insists, ticket)

    async def plan(
        self, request: Json, info: ModelInfo, origin: Origin, insists: bool = False
    ) -> Plan:
        """With `insists`, the engine is known to be up, so probes are waited for longer."""
        engine = self._engine(info, origin, insists)
        profile = await self.profiler.profile(engine)
        asked = sent = aliases.resolve(request, self.settings.aliases)
        changes: list[str] = []
        conversation = None
        if self.may_adapt(info) or origin.is_translated:
            asked = chat.from_legacy(asked) if profile.dialect else asked
            asked, sent, changes, conversation = await self.adapter.adapt(asked, profile, engine)
        route = await engine.route(sent, profile)
        has_unlisted = conversation and conversation.listed_tools is not conversation.tools
        if conversation and has_unlisted and "free call" not in route.enforces:
            # An engine that holds calls to the list by itself must find every tool there.
            conversation.listed_tools = conversation.tools
            route = await engine.route(sent | {"tools": conversation.tools}, profile)
        profile = await self.profiler.for_request(profile, engine, route)
        constraint = await self._constraints.of(asked, profile, route)
        care = self._care(asked, engine, route, profile)
        # Only a stream can be cut short, or show the inspector how it is coming on.
        is_followed = care and care.goes_on and (profile.may_reason or origin.prompt_progress)
        needs_stream = is_followed or route.must_be_streamed
        if needs_stream and not origin.wants_stream and route.can_be_streamed:
            profile = profile._replace(is_watched=True)
        return Plan(engine, asked, route, profile, constraint, changes, care, conversation)

    async def plan_sequel(self, plan: Plan, turn: Turn) -> Plan | None:
        """None if the turn has used up the request's tokens."""
        assert plan.care
        request, ending = plan.route.request, turn.reasoning_ending
        if (limit := chat.token_limit(request)) is not None:
            left = limit - turn.tokens - bool(ending)
            if left <= 0:
                return None
            request = chat.with_token_limit(request, left)
        if not plan.care.goes_on:
            await plan.engine.before_asking_again(request)
            return replace(plan, route=await plan.engine.route(request, plan.profile))
        written, profile = turn.written + ending, turn.profile
        request = without(chat.streamed(request), "n", "n_cmpl")
        route = await plan.engine.route_after(plan.route, request, profile, written)
        profile = profile._replace(engine_parses=route.parses)
        if turn.is_split_by_engine:
            profile = profile._replace(extracts_reasoning="yes")
        constraint = await self._constraints.of(plan.asked, profile, route, written)
        return replace(plan, route=route, profile=profile, constraint=constraint)

    def _care(self, asked: Json, engine: Engine, route: Route, profile: Profile) -> Care | None:
        prefill = chat.prefill_of(asked)
        is_answered = prefill and prefill.content and not prefill.continues_reasoning
        # A model with no known dialect is left to an engine that parses, so it is left alone here.
        is_unknown = not (profile.reads_calls or profile.may_reason)
        if is_answered or is_unknown or chat.has_own_grammar(asked):
            return None
        goes_on = bool(profile.dialect and profile.splits_reasoning and engine.can_go_on(route))
        rescues = self.settings.rescue and (goes_on or chat.choice_count(asked) == 1)
        budget = route.budget_to_count(profile) if goes_on else None
        limit = chat.token_limit(asked)
        if budget is not None and limit is not None and limit <= budget + 1:
            budget = None  # no token would be left for the answer
        if not rescues and budget is None:
            return None
        stop_tokens = asked.get("stop_token_ids")
        return Care(
            rescues,
            goes_on,
            budget,
            has_unnamed_stops=bool(asked.get("stop")) and not route.names_stop_word,
            stop_tokens=tuple(stop_tokens) if isinstance(stop_tokens, list) else (),
            is_streamed=route.link.origin.wants_stream,
        )

    def may_adapt(self, info: ModelInfo) -> bool:
        """Whether we know enough of this model to change a chat request for it."""
        is_known = ENGINES[info.engine].can_render or self.profiler.has_dialect_by_name(info)
        return is_known and self.profiler.passes_filter(info)

    async def count_tokens(self, request: Json, info: ModelInfo, origin: Origin) -> int | None:
        """Of the prompt that a translated request would have. None if the engine cannot count."""
        engine = self._engine(info, origin)
        if not engine.can_render:
            return None
        profile = await self.profiler.profile(engine)
        asked = aliases.resolve(request, self.settings.aliases)
        sent = (await self.adapter.adapt(asked, profile, engine)).sent
        try:
            return await engine.count_tokens(sent)
        except (TimeoutError, KeyError, TypeError):
            raise ApiError(502, "the engine's tokenizer gave no valid reply") from None

    def _engine(self, info: ModelInfo, origin: Origin, insists: bool = False) -> Engine:
        link = Link(self.settings, self.client, self._probe_results, info, origin, insists)
        return ENGINES[info.engine](link)
