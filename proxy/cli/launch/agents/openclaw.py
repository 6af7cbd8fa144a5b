"""OpenClaw runs as a profile of its own, with a config that a variable names.

The user's usual profile cannot be borrowed. Its agents and sessions each keep a model of their own,
which may be a cloud's, and OpenClaw would write our provider into its files.
"""

from pathlib import Path

from proxy.cli.launch.agents.agent import (
    PATIENCE,
    PROVIDER,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
)
from proxy.jsonio import Json

_GATEWAY_PORT = 19789  # not the usual one, where the user's own gateway would take our prompts


class OpenClaw(Agent):
    title = "OpenClaw"
    install = "npm install -g openclaw"
    first_request = 8700
    smallest_context = 32768
    # It turns on any provider for which it finds a key.
    provider_variables = ("OPENCLAW_*", "*_API_KEY")
    harmless_variables = ("OPENCLAW_LOG_LEVEL", "OPENCLAW_THEME")

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        config: Json = _config(target) | {
            "gateway": {"mode": "local", "port": _GATEWAY_PORT},
            "memory": {"search": {"provider": "none"}},
            # The user's own rules for commands do not reach this profile, so it must ask.
            "tools": {"exec": {"mode": "ask"}},
        }
        config["models"]["mode"] = "replace"
        config["agents"]["defaults"] |= {
            "modelPolicy": {"allow": [f"{PROVIDER}/{target.model}"]},
            "workspace": str(Path.cwd()),
            "skipBootstrap": True,  # or it would write its own files into the project
        }
        variables = {
            "OPENCLAW_CONFIG_PATH": str(folder / "openclaw.json"),
            "OPENCLAW_PROFILE": PROVIDER,
            "OPENCLAW_STATE_DIR": str(Path.home() / f".openclaw-{PROVIDER}"),
        }
        files = {folder / "openclaw.json": as_json(config)}
        return Setup([] if user.arguments else ["chat"], variables, files)

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        return {"~/.openclaw/openclaw.json": as_json(_config(target))}


def _config(target: Target) -> Json:
    model = {
        "id": target.model,
        "name": target.model,
        "input": target.inputs,
        **target.context_as("contextWindow"),
        "maxTokens": target.reply_size,
    }
    provider = {
        "baseUrl": target.openai_url,
        "api": "openai-completions",
        "apiKey": target.key_as("${KEY}"),
        "timeoutSeconds": PATIENCE,
        "models": [model],
    }
    compaction = {
        "keepRecentTokens": target.recent_size,
        "midTurnPrecheck": {"enabled": True},
        "timeoutSeconds": PATIENCE,
    }
    return {
        "models": {"providers": {PROVIDER: provider}},
        "agents": {"defaults": {"model": f"{PROVIDER}/{target.model}", "compaction": compaction}},
    }
