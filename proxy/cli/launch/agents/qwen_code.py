"""Qwen Code has a layer of settings below the user's and one above, and variables name both."""

import sys
from pathlib import Path

from proxy.cli.launch.agents.agent import (
    KEY_VARIABLE,
    NO_KEY,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
    check_unmanaged,
)
from proxy.jsonio import Json

_SYSTEM_FOLDER = {
    "darwin": "/Library/Application Support/QwenCode",
    "win32": "C:/ProgramData/qwen-code",
}.get(sys.platform, "/etc/qwen-code")
_LAYERS = {
    "QWEN_CODE_SYSTEM_DEFAULTS_PATH": "system-defaults.json",
    "QWEN_CODE_SYSTEM_SETTINGS_PATH": "settings.json",
}
# Its own choices each cost a long request on the side, which the next turn has to wait for.
_DEFAULTS = {
    "tools": {"approvalMode": "default"},  # in the auto mode, the model judges each command
    "memory": dict.fromkeys(
        ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
    ),
    "ui": {"enableFollowupSuggestions": False},
}
_SIDE_MODELS = ("fastModel", "advisorModel", "visionModel", "compactionModel", "modelFallbacks")


class QwenCode(Agent):
    title = "Qwen Code"
    install = "npm install -g @qwen-code/qwen-code"
    first_request = 15000
    smallest_context = 65536

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        for variable, name in _LAYERS.items():
            check_unmanaged(self, Path(user.variables.get(variable) or Path(_SYSTEM_FOLDER, name)))
        below, above = (folder / name for name in _LAYERS.values())
        variables = {variable: str(folder / name) for variable, name in _LAYERS.items()}
        files = {below: as_json(_DEFAULTS), above: as_json(_settings(target))}
        return Setup(["--auth-type", "openai", "--model", target.model], variables, files)

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        return {"~/.qwen/settings.json": as_json({"$version": 4} | _settings(target) | _DEFAULTS)}


def _settings(target: Target) -> Json:
    generation = {
        **target.context_as("contextWindowSize"),
        "samplingParams": {"max_tokens": target.reply_size},
        "modalities": {"image": bool(target.sees_images)},
        "timeout": 0,
        "streamIdleTimeoutMs": 0,
    }
    model = {
        "id": target.model,
        "baseUrl": target.openai_url,
        "envKey": KEY_VARIABLE,
        "generationConfig": generation,
    }
    return {
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": target.model},
        "modelProviders": {"openai": [model]},
        **dict.fromkeys(_SIDE_MODELS, ""),  # empty stands for the main model
        "env": {"QWEN_STREAM_MAX_LIFETIME_MS": "0"}
        | ({} if target.key else {KEY_VARIABLE: NO_KEY}),
        "privacy": {"usageStatisticsEnabled": False},
    }
