"""What an engine says about itself and its model, before any template is rendered."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from proxy.engines.client import Answer
from proxy.jsonio import Json, as_object, dumps, objects_in

Credentials = Mapping[str, str]  # the headers that carry a client's key
Ask = Callable[[str], Awaitable[Answer]]  # a GET of one of the engine's paths


@dataclass(frozen=True, slots=True)
class ModelInfo:
    engine: str = "openai"
    # A router starts a server for each model, and the rest describes the one for this request.
    router: Literal["llama-server", "llama-swap"] | None = None
    prefix: str = ""  # of that server's own paths

    models: tuple[str, ...] = ()  # all that are listed
    sources: Mapping[str, str] = field(default_factory=dict)  # a model's file or repo
    context_sizes: Mapping[str, int] = field(default_factory=dict)  # tokens for one request
    model: str = ""  # the one that will serve the request
    requested: str = ""

    template: str = ""
    eos_token: str = ""
    build: str = ""
    sees_images: bool = True
    is_asleep: bool = False
    slots: int = 0  # how many requests it serves at once, if it tells

    identity: str = ""  # changes when the model does
    run: str = ""  # changes when the engine is seen to restart, perhaps with other flags
    shows_restarts: bool = False  # whether `run` is sure to change at one
    status: int = 200  # of the question that found nothing, such as 401
    is_guess: bool = False  # the engine did not answer, so this is what was known before
    # The probe's connection, if it was left open. It closes early when the engine exits.
    probe_connection: asyncio.BaseTransport | None = None

    @property
    def names(self) -> list[str]:
        """What the model is called, best first."""
        chosen = self.requested if self.router else ""
        return [name for name in (self.model, chosen, self.sources.get(self.model)) if name]

    @property
    def context_size(self) -> int | None:
        return self.context_sizes.get(self.model)


def from_listing(listing: Answer) -> ModelInfo:
    """What the reply to `/v1/models` tells."""
    entries = {
        str(entry["id"]): entry for entry in objects_in(listing.body.get("data")) if entry.get("id")
    }
    sources = {name: str(entry.get("root") or "") for name, entry in entries.items()}
    sizes = {name: entry.get("max_model_len") for name, entry in entries.items()}
    return ModelInfo(
        models=tuple(entries),
        sources=sources,
        context_sizes={name: size for name, size in sizes.items() if isinstance(size, int)},
        model=next(iter(entries)) if len(entries) == 1 else "",
        identity=digest(sources),
        status=listing.status,
        probe_connection=listing.connection,
    )


def context_size_in(props: Json) -> int | None:
    """What the reply to `/props` tells, from llama-server or an engine that imitates it."""
    size = as_object(props.get("default_generation_settings")).get("n_ctx")
    return size if isinstance(size, int) else None


def owners(listing: Answer) -> list[object]:
    """Engines name themselves as the owners of their models."""
    return [entry.get("owned_by") for entry in objects_in(listing.body.get("data"))]


def digest(value: object) -> str:
    return hashlib.sha256(dumps(value)).hexdigest()
