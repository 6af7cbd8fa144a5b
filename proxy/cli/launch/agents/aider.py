"""aider takes a model's limits from one file, and what to send with each request from another."""

from pathlib import Path

from proxy.cli.launch.agents.agent import (
    KEY_PLACEHOLDER,
    NO_KEY,
    PATIENCE,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
)

_METADATA = ".aider.model.metadata.json"
_SETTINGS = ".aider.model.settings.yml"


class Aider(Agent):
    title = "aider"
    install = "uv tool install --python 3.12 aider-chat"
    first_request = 700
    smallest_context = 8192

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        files = {
            folder / _METADATA: _metadata(target),
            folder / _SETTINGS: _settings(target, target.key or NO_KEY),
        }
        arguments = [f"--{name}={value}" for name, value in _options(target).items()]
        arguments += ["--model-metadata-file", str(folder / _METADATA)]
        arguments += ["--model-settings-file", str(folder / _SETTINGS)]
        return Setup([*arguments, "--no-analytics", "--no-show-model-warnings"], files=files)

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        options = _options(target) | {"show-model-warnings": False}
        lines = [f"{name}: {as_json(value)}" for name, value in options.items()]
        return {
            "~/.aider.conf.yml": "\n".join(lines),
            f"~/{_METADATA}": _metadata(target),
            f"~/{_SETTINGS}": _settings(target, KEY_PLACEHOLDER if target.key else NO_KEY),
        }


def _options(target: Target) -> dict[str, object]:
    return dict.fromkeys(("model", "weak-model", "editor-model"), f"openai/{target.model}")


def _metadata(target: Target) -> str:
    metadata = {
        "litellm_provider": "openai",
        "mode": "chat",
        "max_output_tokens": target.reply_size,
        "supports_vision": bool(target.sees_images),
        **target.prompt_size_as("max_input_tokens"),
    }
    return as_json({f"openai/{target.model}": metadata})


def _settings(target: Target, key: str) -> str:
    """The address is here and not in a variable, as aider lets any `.env` file overrule those."""
    request = {
        "api_base": target.openai_url,
        "api_key": key,
        "max_tokens": target.reply_size,
        "timeout": PATIENCE,
    }
    return as_json([{"name": "aider/extra_params", "extra_params": request}])
