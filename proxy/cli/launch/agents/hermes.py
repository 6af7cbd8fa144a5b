"""Hermes Agent lays the config in a managed folder over the user's, and a variable can name it."""

from pathlib import Path

from proxy.cli.launch.agents.agent import (
    PATIENCE,
    Agent,
    Invocation,
    Setup,
    Target,
    as_json,
    check_unmanaged,
)

_FOLDER_VARIABLE = "HERMES_MANAGED_DIR"
# Left to itself, each of these falls back on any cloud for which it finds a key.
_SIDE_TASKS = (
    "approval", "background_review", "compression", "curator", "goal_judge", "kanban_decomposer",
    "mcp", "memory_query_rewrite", "monitor", "profile_describer", "skills_hub", "title_generation",
    "triage_specifier", "tts_audio_tags", "vision", "web_extract",
)  # fmt: skip


class Hermes(Agent):
    title = "Hermes Agent"
    install = "uv tool install hermes-agent"
    first_request = 14200
    smallest_context = 64000
    provider_variables = ("HERMES_INFERENCE_*", "CUSTOM_BASE_URL")

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        check_unmanaged(self, Path(user.variables.get(_FOLDER_VARIABLE) or "/etc/hermes"))
        files = {folder / "config.yaml": _config(target)}
        return Setup(variables={_FOLDER_VARIABLE: str(folder)}, files=files)

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        return {"~/.hermes/config.yaml": _config(target)}


def _config(target: Target) -> str:
    endpoint = {
        "provider": "custom",
        "base_url": target.openai_url,
        "api_key": target.key_as("${KEY}"),
        "api_mode": "chat_completions",
    }
    model = {
        "default": target.model,
        **target.context_as("context_length"),
        "max_tokens": target.reply_size,
        "supports_vision": bool(target.sees_images),
    }
    side_task = endpoint | {"model": target.model, "timeout": PATIENCE, "fallback_chain": []}
    return as_json(
        {
            "model": endpoint | model,
            "agent": {"local_stream_stale_timeout": PATIENCE},
            "fallback_providers": [],
            "fallback_model": [],
            "delegation": {"provider": "", "model": "", "base_url": ""},
            "auxiliary": dict.fromkeys(_SIDE_TASKS, side_task),
        }
    )
