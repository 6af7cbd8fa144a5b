"""opencode takes a whole config from one variable, and lays it over its files."""

import json
from pathlib import Path

from proxy.cli.launch.agents.agent import PROVIDER, Agent, Invocation, Setup, Target, as_json
from proxy.jsonio import Json, as_object, load_object

_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"


class Opencode(Agent):
    title = "opencode"
    install = "npm install -g opencode-ai"
    first_request = 7300
    smallest_context = 16384

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        theirs = load_object(user.variables.get(_CONFIG_VARIABLE, "")) or {}
        ours = _settings(target)
        providers = as_object(theirs.get("provider")) | ours["provider"]
        config = theirs | ours | {"provider": providers}
        return Setup(variables={_CONFIG_VARIABLE: json.dumps(config)})

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        settings = {"$schema": "https://opencode.ai/config.json"} | _settings(target)
        return {"~/.config/opencode/opencode.json": as_json(settings)}


def _settings(target: Target) -> Json:
    model: Json = {"modalities": {"input": target.inputs, "output": ["text"]}}
    if target.context_size:
        model["limit"] = {"context": target.context_size, "output": target.reply_size}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": target.openai_url, "apiKey": target.key_as("{env:KEY}")},
        "models": {target.model: model},
    }
    return {
        "model": f"{PROVIDER}/{target.model}",
        "small_model": f"{PROVIDER}/{target.model}",
        # One of the user's agents or commands may name a cloud's model.
        "enabled_providers": [PROVIDER],
        "share": "disabled",
        "provider": {PROVIDER: provider},
    }
