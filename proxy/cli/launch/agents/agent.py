"""What a coding agent must be told, so that it uses a local model through chatsieve.

An agent can be told in two ways. For one run, `launch` uses flags, environment variables and files
in a private temporary folder, so the user's own settings stay as they are. For a lasting set-up,
`launch --print` shows the same settings as the agent's own config files.

The engine's key never goes on a command line, which other users can read, and is never printed.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import click

KEY_VARIABLE = "CHATSIEVE_API_KEY"
KEY_PLACEHOLDER = "YOUR_KEY"  # printed where an agent's config cannot name a variable
NO_KEY = "none"  # for the agents that refuse to start without one
PROVIDER = "chatsieve"  # our name among an agent's providers of models
PATIENCE = 3600  # seconds; a slow machine needs far longer for a reply than agents expect
_LONGEST_REPLY = 32000  # what Claude Code and opencode ask for by default
_MOST_KEPT = 20000  # what pi and OpenClaw keep by default


@dataclass(frozen=True)
class Target:
    """What the agent talks to."""

    url: str
    model: str
    context_size: int | None
    sees_images: bool | None  # None if the engine does not say
    key: str = field(default="", repr=False)

    @property
    def openai_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def reply_size(self) -> int:
        """Agents keep this much of the context free for a reply, so it must not be most of it."""
        return min(_LONGEST_REPLY, self.context_size // 4) if self.context_size else _LONGEST_REPLY

    @property
    def recent_size(self) -> int:
        """How much of the newest history to keep as it is, when the rest becomes a summary."""
        return min(_MOST_KEPT, self.context_size // 6) if self.context_size else _MOST_KEPT

    @property
    def inputs(self) -> list[str]:
        return ["text", "image"] if self.sees_images else ["text"]

    def context_as(self, name: str) -> dict[str, int]:
        """The context size under the agent's name for it, or nothing if it is unknown."""
        return {name: self.context_size} if self.context_size else {}

    def prompt_size_as(self, name: str) -> dict[str, int]:
        """Likewise, the part of the context that a reply leaves."""
        return {name: self.context_size - self.reply_size} if self.context_size else {}

    def key_as(self, reference: str) -> str:
        """`reference` is how the agent's config names a variable, with KEY for the variable."""
        return reference.replace("KEY", KEY_VARIABLE) if self.key else NO_KEY


@dataclass(frozen=True)
class Invocation:
    """What the user starts the agent with."""

    arguments: Sequence[str]
    variables: Mapping[str, str]

    def has_flag(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.arguments)

    def value_of(self, flag: str) -> str | None:
        """The last value that is given, as `--flag value` or `--flag=value`."""
        value = None
        for word, following in zip(self.arguments, [*self.arguments[1:], None], strict=False):
            if word == flag:
                value = following
            elif word.startswith(f"{flag}="):
                value = word.partition("=")[2]
        return value


@dataclass(frozen=True)
class Setup:
    """What `launch` adds to an invocation."""

    arguments: Sequence[str] = ()  # they go before the user's own
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)


class Agent(ABC):
    title: str
    install: str  # the command
    apis: tuple[str, ...] = ()  # what `--api` must turn on
    # Both are in tokens, and docs/clients.md says how they were measured.
    first_request: int
    smallest_context: int
    # Whole families of the variables that choose the agent's provider, so that one which a later
    # version adds is withheld too. The members that are known to do no harm are passed on.
    provider_variables: tuple[str, ...] = ()
    harmless_variables: tuple[str, ...] = ()

    @abstractmethod
    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        """Any files go in `folder`, which is removed when the agent ends."""

    @abstractmethod
    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        """The text of each config file, by where it goes."""

    def could_redirect(self, variable: str) -> bool:
        """Whether the variable could send prompts to a cloud, or a cloud's key to the engine."""
        name = variable.upper()
        is_in_family = any(fnmatchcase(name, family) for family in self.provider_variables)
        return is_in_family and name not in (KEY_VARIABLE, *self.harmless_variables)


def as_json(value: object) -> str:
    """It is also valid as YAML and as a TOML string, which escaped surrogate pairs would not be."""
    return json.dumps(value, indent=2, ensure_ascii=False)


def check_unmanaged(agent: Agent, managed: Path) -> None:
    """For an agent that we set up through its layer for administrators, which must be unused."""
    if managed.exists():
        raise click.ClickException(
            f"launch would hide the settings for {agent.title} in {managed}; use --print, and add"
            " what it shows to your own settings"
        )
