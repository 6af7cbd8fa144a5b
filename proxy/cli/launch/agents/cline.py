"""Cline keeps its providers in a file that a variable can name, and their models beside it."""

from pathlib import Path

from proxy.cli.launch.agents.agent import (
    KEY_PLACEHOLDER,
    NO_KEY,
    PROVIDER,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
)


class Cline(Agent):
    title = "Cline"
    install = "npm install -g cline"
    first_request = 5700
    smallest_context = 32768

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        providers = folder / "providers.json"
        variables = {
            "CLINE_PROVIDER_SETTINGS_PATH": str(providers),
            # Otherwise a daemon, which has the user's own providers, may run the session.
            "CLINE_SESSION_BACKEND_MODE": "local",
            "CLINE_TELEMETRY_DISABLED": "1",
        }
        files = {
            providers: _providers(target, target.key or NO_KEY),
            folder / "models.json": _models(target),
        }
        return Setup(["--provider", PROVIDER, "--model", target.model], variables, files)

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        key = KEY_PLACEHOLDER if target.key else NO_KEY
        return {
            "~/.cline/data/settings/providers.json": _providers(target, key),
            "~/.cline/data/settings/models.json": _models(target),
        }


def _providers(target: Target, key: str) -> str:
    settings = {
        "provider": PROVIDER,
        "baseUrl": target.openai_url,
        "apiKey": key,
        "model": target.model,
    }
    entry = {"settings": settings, "updatedAt": "2026-01-01T00:00:00Z", "tokenSource": "manual"}
    return as_json({"version": 1, "lastUsedProvider": PROVIDER, "providers": {PROVIDER: entry}})


def _models(target: Target) -> str:
    model = {
        "id": target.model,
        **target.context_as("contextWindow"),
        **target.prompt_size_as("maxInputTokens"),
        "maxTokens": target.reply_size,
        "capabilities": ["streaming", "tools", *(["images"] if target.sees_images else [])],
    }
    provider = {"name": PROVIDER, "baseUrl": target.openai_url, "defaultModelId": target.model}
    entry = {"provider": provider, "models": {target.model: model}}
    return as_json({"version": 1, "providers": {PROVIDER: entry}})
