"""What we can do for an engine's cache of prompts. These are the defaults, which do nothing.

An engine sees only tokens. We see the messages, so we know which conversation a request belongs to
and how its next prompt will begin. An `Outline` passes that on.
"""

from typing import ClassVar, NamedTuple

from proxy.engines.deltas import Usage
from proxy.engines.link import Link
from proxy.jsonio import Json, objects_in
from proxy.wire.errors import ApiError

# Whatever fails here costs only time. The request itself follows, and reports any fault.
FAULTS = (ApiError, TimeoutError, LookupError, TypeError, ValueError, RuntimeError)
WORTH_KEEPING = 2000  # characters of a prompt


class Outline(NamedTuple):
    """Where a request stands in its conversation. Every digest covers the API key too."""

    system: bytes  # a digest of what its prompt begins with: the system message and the tools
    chain: list[bytes]  # a digest of each message, with all that came before it
    previous: bytes  # the `name` of the conversation's last request, if that is known
    has_history: bool  # the assistant has spoken
    has_new_system: bool  # `system` has changed since the last request
    has_new_question: bool  # the user has spoken, and much that is new comes before that
    is_large: bool  # enough to be worth any care
    most_tokens: int

    @property
    def name(self) -> bytes:
        return self.system + self.chain[-1]


class PromptCache:
    """One request's dealings with the cache, up to the end of the pause that follows it."""

    can_preload: ClassVar[bool] = False
    # The tokens to begin a preload with, on an engine that cannot stop at once. None is all.
    first_step: ClassVar[int | None] = None

    def __init__(self, link: Link, request: Json, outline: Outline) -> None:
        self.link = link
        self.request = request
        self.outline = outline

    async def prepare(self, prompt: str | None, makes_checkpoints: bool) -> Json:
        """Comes just before the request. Returns the timings of any work on its prompt.

        `makes_checkpoints` says whether the engine itself sees where the messages begin.
        """
        return {}

    def finish(self, usage: Usage, is_lasting: bool) -> None:
        """The request is over. `is_lasting` says whether its conversation is likely to go on."""

    async def is_idle(self) -> bool:
        """Whether the model is loaded, awake and free. Asking changes none of that."""
        link = self.link
        if link.info.router != "llama-swap":
            return True
        running = (await link.client.ask("/running", link.origin.credentials, None, 2)).body
        states = {each.get("model"): each.get("state") for each in objects_in(running["running"])}
        return states.get(link.info.requested) == "ready"

    async def tokens_of(self, prompt: str) -> list[int]:
        """Empty if such a prompt cannot be preloaded."""
        raise NotImplementedError

    async def preload(self, tokens: list[int]) -> bool:
        """Has the engine process the start of the next prompt. False if it keeps none of it."""
        raise NotImplementedError

    @property
    def can_save(self) -> bool:
        return False

    async def save(self) -> None:
        """Writes what the engine holds of this conversation to its disk."""
