"""pi reads models only from its own folder, so for one run an extension registers the model."""

from pathlib import Path

from proxy.cli.launch.agents.agent import PROVIDER, Agent, Invocation, Setup, Target, as_json
from proxy.jsonio import Json

_SAFETY_MARGIN = 4096  # tokens of the context that pi never lets a reply use
# No flag or variable sets when pi compacts, and its defaults need a context of 40,000 tokens.
_EXTENSION = """\
import { SettingsManager } from "@earendil-works/pi-coding-agent";

const [name, provider, limits] = %s;
const usual = SettingsManager.prototype.getCompactionSettings;
SettingsManager.prototype.getCompactionSettings = function (model) {
  const settings = usual.call(this, model);
  for (const key in limits) settings[key] = Math.min(settings[key], limits[key]);
  return settings;
};

export default (pi) => pi.registerProvider(name, provider);
"""


class Pi(Agent):
    title = "pi"
    install = "npm install -g @earendil-works/pi-coding-agent"
    first_request = 1500
    smallest_context = 16384

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        extension = folder / "chatsieve.js"
        text = _EXTENSION % as_json([PROVIDER, _provider(target), _compaction(target)])
        arguments = ["--extension", str(extension), "--provider", PROVIDER, "--model", target.model]
        return Setup(arguments, {"PI_TELEMETRY": "0"}, {extension: text})

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        settings = {
            "defaultProvider": PROVIDER,
            "defaultModel": target.model,
            "compaction": {"modelOverrides": {f"{PROVIDER}/{target.model}": _compaction(target)}},
        }
        return {
            "~/.pi/agent/models.json": as_json({"providers": {PROVIDER: _provider(target)}}),
            "~/.pi/agent/settings.json": as_json(settings),
        }


def _provider(target: Target) -> Json:
    model = {
        "id": target.model,
        "name": target.model,
        "input": target.inputs,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
        **target.context_as("contextWindow"),
        "maxTokens": target.reply_size,
    }
    return {
        "baseUrl": target.openai_url,
        "api": "openai-completions",
        "apiKey": target.key_as("$KEY"),
        "models": [model],
    }


def _compaction(target: Target) -> dict[str, int]:
    """pi's defaults, or less where the context is small."""
    if not target.context_size:
        return {}
    return {
        "reserveTokens": min(16384, target.reply_size + _SAFETY_MARGIN),
        "keepRecentTokens": target.recent_size,
    }
