"""Decides, for one chat request, what the engine is sent and how its reply is read.

The steps, each of which may use what the ones before it found:

1. discovery says which engine and model will serve the request;
2. the profiler finds the model's row;
3. the request is adapted to the model: its history is mended, and its tools perhaps become text;
4. the engine chooses a route, which may render the real prompt;
5. the profile gains where the reply begins, and the constraint is written from it.
"""

from dataclasses import dataclass
from functools import cached_property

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
from proxy.generation.constraints import Constraints
from proxy.generation.profiler import Profiler
from proxy.jsonio import Json
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire import chat_request as chat
from proxy.wire.errors import ApiError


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

    @cached_property
    def body(self) -> Json:
        return self.route.body(self.profile, self.constraint)

    @cached_property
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
        return self.is_rewritten or bool(self.profile.row and self.changed_fields)


class Planner:
    def __init__(self, settings: Settings, table: Table, client: Client) -> None:
        self.settings = settings
        self.client = client
        self.profiler = Profiler(settings, table)
        self.adapter = Adapter(settings)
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
        if self.may_adapt(info) or origin.is_translated:
            asked = chat.from_legacy(asked) if profile.row else asked
            sent, changes = await self.adapter.adapt(asked, profile, engine)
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
        sent, _ = await self.adapter.adapt(asked, profile, engine)
        try:
            return await engine.count_tokens(sent)
        except (TimeoutError, KeyError, TypeError):
            raise ApiError(502, "the upstream's tokenizer gave no valid reply") from None

    def _engine(self, info: ModelInfo, origin: Origin, insists: bool = False) -> Engine:
        link = Link(self.settings, self.client, self._probe_results, info, origin, insists)
        return ENGINES[info.engine](link)
