"""Codex takes its settings from flags, and what the model can do from a catalog of models.

Without a catalog it offers no tool for editing files. A catalog must bring the model's
instructions too, so `codex_instructions.md` stands in for Codex's own.
"""

from importlib.resources import files
from pathlib import Path

from proxy.cli.launch.agents.agent import (
    KEY_VARIABLE,
    PROVIDER,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
)

_CATALOG = "chatsieve-models.json"


class Codex(Agent):
    title = "Codex"
    install = "npm install -g @openai/codex"
    apis = ("responses",)
    first_request = 6400
    smallest_context = 16384

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        settings = _settings(target, str(folder / _CATALOG)).items()
        arguments = [word for key, value in settings for word in ("-c", f"{key}={as_json(value)}")]
        return Setup(arguments, files={folder / _CATALOG: _catalog(target)})

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        lines = [f"{key} = {as_json(value)}" for key, value in _settings(target, _CATALOG).items()]
        return {
            f"~/.codex/{_CATALOG}": _catalog(target),
            "~/.codex/config.toml, above any [section]": "\n".join(lines),
        }


def _settings(target: Target, catalog: str) -> dict[str, object]:
    provider = {"name": PROVIDER, "base_url": target.openai_url, "wire_api": "responses"}
    if target.key:
        provider["env_key"] = KEY_VARIABLE
    return {
        "model": target.model,
        **target.context_as("model_context_window"),
        "model_catalog_json": catalog,
        "model_provider": PROVIDER,
        **{f"model_providers.{PROVIDER}.{key}": value for key, value in provider.items()},
        "analytics.enabled": False,
    }


def _catalog(target: Target) -> str:
    instructions = files(__package__).joinpath("codex_instructions.md").read_text(encoding="utf-8")
    model = {
        "slug": target.model,
        "display_name": target.model,
        "visibility": "list",
        "priority": 0,
        "supported_in_api": True,
        "supported_reasoning_levels": [],
        "support_verbosity": False,
        **({} if target.sees_images is None else {"input_modalities": target.inputs}),
        **target.context_as("context_window"),
        **target.prompt_size_as("auto_compact_token_limit"),  # it has no limit for a reply
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "experimental_supported_tools": [],
        "truncation_policy": {"mode": "bytes", "limit": 10000},  # of a tool's output, as by default
        "base_instructions": instructions,
    }
    return as_json({"models": [model]})
