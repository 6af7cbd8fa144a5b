"""Claude Code takes its model from variables, and its permission mode from a flag."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from proxy.cli.launch.agents.agent import (
    KEY_VARIABLE,
    NO_KEY,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
)
from proxy.jsonio import Json, as_object, load_object

_OVERHEAD = 24576  # about 12,000 tokens of instructions, and 13,000 that it keeps free
# Told of less, it compacts every other turn, and then gives the task up. The difference from the
# smallest real context comes out of the 13,000 free tokens.
_LEAST_TOLD = 40000
# Its own choice, the auto mode, has the model judge each command in a prompt of 31,000 tokens, and
# refuses the command if that takes a minute.
_ASKING_MODE = "default"
_MODE_FLAGS = ("--permission-mode", "--dangerously-skip-permissions")
_MANAGED_FOLDER = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": "C:/Program Files/ClaudeCode",
}.get(sys.platform, "/etc/claude-code")


class ClaudeCode(Agent):
    title = "Claude Code"
    install = "npm install -g @anthropic-ai/claude-code"
    apis = ("messages",)
    first_request = 11900
    smallest_context = 32768
    provider_variables = ("ANTHROPIC_*", "CLAUDE_CODE_USE_*")
    harmless_variables = ("CLAUDE_CODE_USE_POWERSHELL_TOOL", "CLAUDE_CODE_USE_NATIVE_FILE_SEARCH")

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        variables = _variables(target) | {
            "ANTHROPIC_AUTH_TOKEN": target.key or NO_KEY,
            # Otherwise an address, key or cloud in the user's settings.json would overrule these.
            "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        }
        has_mode = user.has_flag(*_MODE_FLAGS) or any(map(_sets_mode, _all_settings(user)))
        return Setup([] if has_mode else ["--permission-mode", _ASKING_MODE], variables)

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        settings: Json = {"env": _variables(target)}
        if not target.key:
            settings["env"]["ANTHROPIC_AUTH_TOKEN"] = NO_KEY
        elif sys.platform == "win32":
            settings["apiKeyHelper"] = f"echo %{KEY_VARIABLE}%"
        else:
            settings["apiKeyHelper"] = f"printenv {KEY_VARIABLE}"
        theirs = as_object(_read(_user_settings(user)).get("permissions"))
        mode = user.value_of("--permission-mode") or theirs.get("defaultMode", _ASKING_MODE)
        settings["permissions"] = {"defaultMode": mode}
        return {"~/.claude/settings.json": as_json(settings)}


def _variables(target: Target) -> dict[str, str]:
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
        reply_size = min(target.reply_size, (target.context_size - _OVERHEAD) // 2)
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(max(target.context_size, _LEAST_TOLD))
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(reply_size)
    return variables


def _sets_mode(settings: Json) -> bool:
    return "defaultMode" in as_object(settings.get("permissions"))


def _all_settings(user: Invocation) -> Iterator[Json]:
    """Our flag would overrule a mode in any of these, even one that asks more."""
    if given := user.value_of("--settings"):
        yield load_object(given) or _read(Path(given))
    yield _read(_user_settings(user))
    yield _read(Path(".claude/settings.json"))
    for folder in (Path.cwd(), *Path.cwd().parents):  # it may be at the repository's root
        yield _read(folder / ".claude/settings.local.json")
    yield _read(Path(_MANAGED_FOLDER, "managed-settings.json"))
    yield from map(_read, Path(_MANAGED_FOLDER).glob("managed-settings.d/*.json"))


def _user_settings(user: Invocation) -> Path:
    return Path(user.variables.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")


def _read(path: Path) -> Json:
    with contextlib.suppress(OSError, ValueError):  # Claude Code reports a broken file itself
        return load_object(path.read_text(encoding="utf-8-sig")) or {}
    return {}
