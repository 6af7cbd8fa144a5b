"""Any server with a Chat Completions route. Every other engine starts from this one.

An `Engine` answers questions about its model, and chooses a `Route` for each request. The route
puts the request in the engine's terms, sends it, and gives back the reply as deltas. No caller asks
which engine or route it has: each says what it can do, and these classes are the defaults.
"""

from dataclasses import replace
from typing import ClassVar, NamedTuple

from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.client import Client
from proxy.engines.generation import Constraint, Generation, Purpose
from proxy.engines.link import Link
from proxy.engines.model_info import Ask, Credentials, ModelInfo, from_listing, owners
from proxy.engines.prompt_cache import Outline, PromptCache
from proxy.jsonio import Json, without
from proxy.profile import Profile
from proxy.settings import Settings
from proxy.wire.chat_request import PROMPT_START, streamed
from proxy.wire.errors import ApiError


class WrongSetup(ApiError):
    """The settings do not fit the engine, so trying again will not help."""

    def __init__(self, message: str) -> None:
        super().__init__(502, message, "wrong_setup")


class Finding(NamedTuple):
    """One line of `chatsieve doctor`. With a fix, it is a problem."""

    check: str
    text: str
    fix: str = ""


class Route:
    """The request goes to the client's own path, as it is."""

    name: ClassVar[str] = "chat"
    compiles_schemas: ClassVar[bool] = False
    precomputes_grammars: ClassVar[bool] = False  # see `Grammar.is_precomputed`
    fix_for_lost_calls: ClassVar[str] = ""  # for `doctor`, where the route knows a likely cause
    gives_chat_bytes: ClassVar[bool] = True  # so that a chat client can be given them untouched
    names_stop_word: ClassVar[bool] = False  # whether a reply says that the client's stop ended it

    def __init__(self, link: Link, request: Json, profile: Profile) -> None:
        self.link = link
        self.request = without(request, PROMPT_START)
        self.parses = profile.engine_parses  # whether the engine's parser sees this reply
        self.prompt: str | None = None  # the real one, if it is known before sending
        self.enforces: tuple[Purpose, ...] = ()  # the constraints that this route wants from us
        self.leaves_reasoning_in_content = False  # as the request asks
        self.needs_checkpoints = False  # the engine cannot see where the messages begin
        self.head_start: Json = {}  # the timings of any work on the prompt that was sent ahead

    @property
    def can_be_streamed(self) -> bool:
        """Whether a stream would hold all that this request's unstreamed reply does."""
        return False

    @property
    def must_be_streamed(self) -> bool:
        """Whether an unstreamed reply would lack something, so that we put one together."""
        return False

    def budget_to_count(self, profile: Profile) -> int | None:
        """The request's reasoning budget, where the engine cannot count it itself."""
        return None

    async def generate(self, profile: Profile, constraint: Constraint | None) -> Generation:
        response = await self.link.send(self.body(profile, constraint))
        return Generation(response, ChatDecoder(self.link.info))

    def body(self, profile: Profile, constraint: Constraint | None) -> Json:
        """What is sent, in the chat API's terms."""
        return streamed(self.request) if profile.is_watched else self.request


class Engine:
    name: ClassVar[str] = "openai"
    title: ClassVar[str] = "not recognised, so the model's name alone decides the dialect"
    can_render: ClassVar[bool] = False  # whether `render` and `tokenize` work
    # Whether it copes with broken arguments in a history, and with either name for reasoning.
    reads_any_history: ClassVar[bool] = False
    # Without one, tools are prompted, and we answer all three APIs, as nothing can be forwarded.
    has_chat_api: ClassVar[bool] = True

    def __init__(self, link: Link) -> None:
        self.link = link
        self.info = link.info

    @classmethod
    def configured(cls, settings: Settings) -> ModelInfo | None:
        """For an engine that lists no models: what the settings say, in place of `describe`."""
        return None

    @classmethod
    async def check_setup(cls, settings: Settings, client: Client) -> None:
        """Runs at start. Raises WrongSetup, or another ApiError if it cannot tell yet."""

    @classmethod
    async def describe(cls, ask: Ask) -> ModelInfo | None:
        """None if the server is not this engine."""
        listing = await ask("/v1/models")
        if "llama-swap" in owners(listing):
            return replace(from_listing(listing), router="llama-swap", model="")
        return from_listing(listing)

    @classmethod
    async def context_size(cls, client: Client, info: ModelInfo, key: Credentials) -> int | None:
        """The tokens that one request may hold. To tell, the engine may have to load the model."""
        return info.context_size

    async def render(self, request: Json) -> str:
        """The prompt that the model's template makes of a chat request."""
        raise NotImplementedError

    async def tokenize(self, text: str) -> list[int]:
        raise NotImplementedError

    async def count_tokens(self, request: Json) -> int:
        raise NotImplementedError

    async def parses(self) -> bool | None:
        """Whether the engine runs a parser of its own. None if only its replies can show."""
        return None

    async def extracts_reasoning(self) -> bool | None:
        """Whether it takes reasoning out of its replies, if it can tell before the first one."""
        return None

    def in_own_terms(self, request: Json) -> Json:
        """A chat request that we wrote, from another API's, as this engine wants it."""
        return request

    def after_refusal(self, request: Json, refusal: ApiError) -> Json | None:
        """What a request that we wrote can be tried as once more, if anything."""
        return None

    async def route(self, request: Json, profile: Profile) -> Route:
        return Route(self.link, request, profile)

    def takes_prompts(self, profile: Profile) -> bool:
        """Whether it will be sent a finished prompt, so that `PROMPT_START` has an effect."""
        return False

    def can_go_on(self, route: Route) -> bool:
        """Whether `route_after` works for a reply that comes by this route."""
        return False

    async def route_after(self, route: Route, request: Json, profile: Profile, text: str) -> Route:
        """A route for the rest of a reply that has begun with `text`."""
        raise NotImplementedError

    async def before_asking_again(self, request: Json) -> None:
        """The request that has just been answered is about to be sent once more."""

    def prompt_cache(self, request: Json, outline: Outline) -> PromptCache:
        return PromptCache(self.link, request, outline)

    async def findings(self, profile: Profile, route: Route) -> list[Finding]:
        """What `chatsieve doctor` should say of this set-up."""
        return []
