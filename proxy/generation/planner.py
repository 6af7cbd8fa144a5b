"""Decides, for one chat request, what the engine is sent and how its reply is read.

The steps, each of which may use what the ones before it found:

1. discovery says which engine and model will serve the request;
2. the profiler finds the model's row;
3. the request is adapted to the model: its history is mended, and its tools perhaps become text;
4. the engine chooses a route, which may render the real prompt;
5. the profile gains where the reply begins, and the constraint is written from it.
"""

from collections.abc import Awaitable
from dataclasses import dataclass

from proxy.engines.cache import ProbeCache
from proxy.engines.client import Client, under_way
from proxy.engines.discovery import ENGINES, Discovery
from proxy.engines.generation import Constraint
from proxy.engines.link import Learnt, Link, Origin
from proxy.engines.model_info import Credentials, ModelInfo
from proxy.engines.openai import Engine, Route
from proxy.engines.turns import Ticket
from proxy.formats.detection import calls_as_text
from proxy.formats.table import Table
from proxy.generation import aliases, history, mending, prompted
from proxy.generation.constraints import Constraints
from proxy.generation.profiler import Profiler
from proxy.generation.reasoning_memory import ReasoningMemory
from proxy.generation.template import Template
from proxy.jsonio import Json, objects_in
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire import chat_request as chat
from proxy.wire.errors import ApiError, bad_field


@dataclass(frozen=True)
class Plan:
    engine: Engine
    asked: Json  # what the client wants, with its alias resolved and in today's terms
    route: Route
    profile: Profile
    constraint: Constraint | None
    changes: list[str]  # to the history, in words

    @property
    def is_guess(self) -> bool:
        """A probe failed, so asking again may give a better plan."""
        return self.engine.info.is_guess or self.engine.link.has_guessed

    @property
    def body(self) -> Json:
        return self.route.body(self.profile, self.constraint)


class Planner:
    def __init__(self, settings: Settings, table: Table, client: Client) -> None:
        self.settings = settings
        self.client = client
        self.profiler = Profiler(settings, table)
        self.memory = ReasoningMemory() if settings.restore_reasoning else None
        self._discovery = Discovery(settings, client)
        self._constraints = Constraints()
        self._probe_results: ProbeCache[Learnt] = ProbeCache()

    async def look_ahead(self, credentials: Credentials) -> Awaitable[ModelInfo]:
        """Begins the part of `describe` that needs nothing from the request's body."""
        return await under_way(self._discovery.upstream(credentials))

    async def describe(
        self,
        request: Json,
        credentials: Credentials,
        ahead: Awaitable[ModelInfo] | None = None,
        insists: bool = False,
        ticket: Ticket | None = None,
    ) -> ModelInfo:
        model = aliases.model_of(request, self.settings.aliases)
        upstream = await ahead if ahead else None
        return await self._discovery.describe(model, credentials, upstream, insists, ticket)

    async def plan(
        self, request: Json, info: ModelInfo, origin: Origin, insists: bool = False
    ) -> Plan:
        """With `insists`, the engine is known to be up, so probes are waited for longer."""
        engine = self._engine(info, origin, insists)
        profile = await self.profiler.profile(engine)
        asked = sent = aliases.resolve(request, self.settings.aliases)
        changes: list[str] = []
        if self.may_adapt(info) or origin.is_translated:
            asked = chat.from_legacy(asked) if profile.row else asked
            sent = await self._adapted(asked, profile, engine, changes)
        route = await engine.route(sent, profile)
        profile = await self.profiler.for_request(profile, engine, route)
        constraint = await self._constraints.of(asked, profile, route)
        return Plan(engine, asked, route, profile, constraint, changes)

    def may_adapt(self, info: ModelInfo) -> bool:
        """Whether we know enough of this model to change a chat request for it."""
        is_known = ENGINES[info.engine].can_render or self.profiler.has_row_by_name(info)
        return is_known and self.profiler.passes_filter(info)

    async def count_tokens(self, request: Json, info: ModelInfo, origin: Origin) -> int | None:
        """Of the prompt that a translated request would have. None if the engine cannot count."""
        engine = self._engine(info, origin)
        if not engine.can_render:
            return None
        profile = await self.profiler.profile(engine)
        asked = aliases.resolve(request, self.settings.aliases)
        sent = await self._adapted(asked, profile, engine, [])
        try:
            return await engine.count_tokens(sent)
        except (TimeoutError, KeyError, TypeError):
            raise ApiError(502, "the upstream's tokenizer gave no valid reply") from None

    def _engine(self, info: ModelInfo, origin: Origin, insists: bool = False) -> Engine:
        link = Link(self.settings, self.client, self._probe_results, info, origin, insists)
        return ENGINES[info.engine](link)

    async def _adapted(
        self, request: Json, profile: Profile, engine: Engine, changes: list[str]
    ) -> Json:
        row, origin = profile.row, engine.link.origin
        if row and not set(chat.forced_tools(request)) <= chat.listed_tools(request).keys():
            raise bad_field("tool_choice", "names a tool that is not in tools")
        if origin.is_translated:
            request = engine.in_own_terms(_as_our_own(request, profile, engine.info))
        messages = request.get("messages")
        if not (messages and messages == objects_in(messages)):
            return request  # it is the engine's to refuse
        if self.memory:
            restored = self.memory.restored(origin.credentials, messages)
            changes += ["dropped reasoning is put back"] * (restored is not messages)
            messages = restored
        if row and profile.as_text == "tools and calls":
            changes.append("the tools, calls and results are written as text")
            request = prompted.as_text(request | {"messages": messages}, row)
        else:
            mended = history.mend(messages, row, engine.reads_any_history)
            changes += ["earlier calls are made acceptable"] * (mended != messages)
            if row and profile.as_text == "calls":
                changes.append("earlier calls are written as text")
                mended = calls_as_text(mended, row, keep_results=profile.shows_results)
            request = request | {"messages": mended}
        return await mending.mend(request, Template(engine), changes)


def _as_our_own(request: Json, profile: Profile, info: ModelInfo) -> Json:
    """Completes a chat request that was written from another API's."""
    request = request | {"stream": True, "stream_options": {"include_usage": True}}
    arguments = chat.template_arguments(request)
    if profile.row and "enable_thinking" in arguments:
        switches = dict.fromkeys(profile.row.think_switches, arguments["enable_thinking"])
        request["chat_template_kwargs"] = switches | arguments
    if not info.sees_images:
        request["messages"] = [history.without_images(message) for message in request["messages"]]
    return request
