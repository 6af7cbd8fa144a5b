"""What each coding agent must be told, so that it uses a local model through chatsieve.

An agent can be told in two ways. For one run, `launch` uses flags and environment variables, which
leave no file behind. For a lasting set-up, `launch --print` shows the same settings as the agent's
own config file. To support another agent, add a class here and put it in `AGENTS`.

The engine's key only ever travels in a variable, as other users can read a command line.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from proxy.jsonio import Json, as_object, load_object, without

KEY_VARIABLE = "CHATSIEVE_API_KEY"
_NO_KEY = "none"  # for the agents that refuse to start without one
_LONGEST_REPLY = 32000  # what Claude Code and opencode ask for by default


@dataclass(frozen=True)
class Target:
    """What the agent talks to."""

    url: str
    model: str
    context_size: int | None
    needs_key: bool = False

    @property
    def reply_size(self) -> int:
        """Agents keep this much of the context free for a reply, so it must not be most of it."""
        return min(_LONGEST_REPLY, self.context_size // 4) if self.context_size else _LONGEST_REPLY


class Agent(Protocol):
    title: str
    package: str  # on npm
    apis: tuple[str, ...]  # what `--api` must turn on
    smallest_context: int  # in tokens; docs/clients.md says how it was measured

    def arguments(self, target: Target) -> list[str]:
        """They go before the user's own."""

    def environment(self, target: Target, inherited: Mapping[str, str]) -> dict[str, str]:
        """All of the agent's variables. `inherited` holds any key under KEY_VARIABLE."""

    def config_file(self, target: Target) -> tuple[str, str]:
        """Where the lasting settings go, and their text."""


class _ClaudeCode:
    title = "Claude Code"
    package = "@anthropic-ai/claude-code"
    apis: tuple[str, ...] = ("messages",)
    smallest_context = 32768
    _overhead = 24576  # about 12,000 tokens of instructions, and 13,000 that it keeps free

    def arguments(self, target: Target) -> list[str]:
        return []

    def environment(self, target: Target, inherited: Mapping[str, str]) -> dict[str, str]:
        # These would send the user's Anthropic key to the engine, or the requests to a cloud.
        clouds = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
        unwanted = ("ANTHROPIC_API_KEY", *(f"CLAUDE_CODE_USE_{cloud}" for cloud in clouds))
        return {
            **without(dict(inherited), *unwanted),
            **self._variables(target),
            "ANTHROPIC_AUTH_TOKEN": inherited[KEY_VARIABLE] if target.needs_key else _NO_KEY,
            # Otherwise an address or key in the user's settings.json would overrule these.
            "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        }

    def config_file(self, target: Target) -> tuple[str, str]:
        settings: Json = {"env": self._variables(target)}
        if target.needs_key:
            settings["apiKeyHelper"] = f"printenv {KEY_VARIABLE}"
        else:
            settings["env"]["ANTHROPIC_AUTH_TOKEN"] = _NO_KEY
        return "~/.claude/settings.json", json.dumps(settings, indent=2)

    def _variables(self, target: Target) -> dict[str, str]:
        # Subagents and background jobs ask for a model by its tier.
        tiers = ("FABLE", "OPUS", "SONNET", "HAIKU")
        variables = {
            "ANTHROPIC_BASE_URL": target.url,
            "ANTHROPIC_MODEL": target.model,
            **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": target.model for tier in tiers},
            "CLAUDE_CODE_SUBAGENT_MODEL": target.model,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        if target.context_size:
            # The history and the reply share what is left, or it would compact on every turn.
            reply_size = min(target.reply_size, (target.context_size - self._overhead) // 2)
            variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(target.context_size)
            variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(reply_size)
        return variables


class _Codex:
    title = "Codex"
    package = "@openai/codex"
    apis: tuple[str, ...] = ("responses",)
    smallest_context = 16384

    def arguments(self, target: Target) -> list[str]:
        settings = self._settings(target).items()
        return [word for key, value in settings for word in ("-c", f"{key}={_toml(value)}")]

    def environment(self, target: Target, inherited: Mapping[str, str]) -> dict[str, str]:
        return dict(inherited)

    def config_file(self, target: Target) -> tuple[str, str]:
        lines = [f"{key} = {_toml(value)}" for key, value in self._settings(target).items()]
        return "~/.codex/config.toml, above any [section]", "\n".join(lines)

    def _settings(self, target: Target) -> dict[str, str | int]:
        provider = {"name": "chatsieve", "base_url": f"{target.url}/v1", "wire_api": "responses"}
        if target.needs_key:
            provider["env_key"] = KEY_VARIABLE
        return {
            "model": target.model,
            **({"model_context_window": target.context_size} if target.context_size else {}),
            "model_provider": "chatsieve",
            **{f"model_providers.chatsieve.{key}": value for key, value in provider.items()},
            "analytics.enabled": False,
        }


class _Opencode:
    title = "opencode"
    package = "opencode-ai"
    apis: tuple[str, ...] = ()
    smallest_context = 16384

    def arguments(self, target: Target) -> list[str]:
        return []

    def environment(self, target: Target, inherited: Mapping[str, str]) -> dict[str, str]:
        variable = "OPENCODE_CONFIG_CONTENT"
        theirs, ours = load_object(inherited.get(variable, "")) or {}, self._settings(target)
        providers = as_object(theirs.get("provider")) | ours["provider"]
        return {**inherited, variable: json.dumps(theirs | ours | {"provider": providers})}

    def config_file(self, target: Target) -> tuple[str, str]:
        return "~/.config/opencode/opencode.json", json.dumps(self._settings(target), indent=2)

    def _settings(self, target: Target) -> Json:
        limit = {"context": target.context_size, "output": target.reply_size}
        key = f"{{env:{KEY_VARIABLE}}}" if target.needs_key else _NO_KEY
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{target.url}/v1", "apiKey": key},
            "models": {target.model: {"limit": limit} if target.context_size else {}},
        }
        model = f"chatsieve/{target.model}"
        return {"model": model, "small_model": model, "provider": {"chatsieve": provider}}


# By the name of the agent's program.
AGENTS: dict[str, Agent] = {"claude": _ClaudeCode(), "codex": _Codex(), "opencode": _Opencode()}


def _toml(value: str | int) -> str:
    """JSON's strings are TOML's too, unless a character is escaped as a surrogate pair."""
    return json.dumps(value, ensure_ascii=False)
