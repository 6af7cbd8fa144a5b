"""Frozen values that every layer may read. docs/options.md explains each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
GRADIO_ROLES = ("message", "history", "system", "max_tokens", "temperature", "effort")


@dataclass(frozen=True)
class Alias:
    model: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    caps: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class GradioSettings:
    """What is left empty is found from the app's own description."""

    endpoint: str = ""
    roles: Mapping[str, str] = field(default_factory=dict)  # an input's name, or "" for no input
    output: str = ""
    # Values by the name of their input: for every model, and for each. They may hold a key.
    fixed: Mapping[str, Any] = field(default_factory=dict, repr=False)
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8080
    upstream: str = "http://127.0.0.1:8081"
    engine: str = "auto"
    model_id: tuple[str, ...] = ()
    dialect: str = "auto"
    starts_in: Literal["auto", "think", "content"] = "auto"
    stream_arguments: bool = False
    reasoning_field: Literal["reasoning_content", "reasoning", "both"] = "reasoning_content"
    route: Literal["auto", "chat", "raw"] = "auto"
    constrain: Literal["shape", "always", "strict", "forced"] = "shape"
    rescue: bool = True
    restore_reasoning: bool = True
    show_schema: bool = True
    preload: bool = True
    save_prompts: int = 0
    append_only: bool = False
    prompted_tools: tuple[str, ...] = ()
    api: tuple[str, ...] = ()
    admin_port: int | None = None
    verbose: bool = False

    retries: int = 4
    keep_alive: float = 15
    stall_timeout: float = 600
    shutdown_timeout: float = 30
    reuse_port: bool = False

    cors_origin: tuple[str, ...] = ()
    upstream_ca: str | None = None
    upstream_socket: str | None = None
    upstream_proxy: str | None = field(default=None, repr=False)
    upstream_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    gradio: GradioSettings = GradioSettings()

    def passes_filter(self, model: str) -> bool:
        return not self.model_id or _names(self.model_id, model)

    def prompts_tools(self, model: str) -> bool:
        return _names(self.prompted_tools, model)


def _names(parts: tuple[str, ...], model: str) -> bool:
    return any(part.casefold() in model.casefold() for part in parts)
