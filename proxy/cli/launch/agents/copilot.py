"""Copilot CLI takes another provider from variables, and then needs no GitHub account."""

import shlex
import sys
from pathlib import Path

from proxy.cli.launch.agents.agent import KEY_PLACEHOLDER, Agent, Invocation, Setup, Target

_KEY = "COPILOT_PROVIDER_API_KEY"


class Copilot(Agent):
    title = "Copilot CLI"
    install = "npm install -g @github/copilot"
    first_request = 11100
    smallest_context = 32768
    provider_variables = ("COPILOT_PROVIDER*",)

    def for_one_run(self, target: Target, user: Invocation, folder: Path) -> Setup:
        return Setup(variables=_variables(target) | ({_KEY: target.key} if target.key else {}))

    def lasting(self, target: Target, user: Invocation) -> dict[str, str]:
        variables = _variables(target) | ({_KEY: KEY_PLACEHOLDER} if target.key else {})
        if sys.platform == "win32":
            lines = [f'setx {name} "{text}"' for name, text in variables.items()]
            return {"a terminal, once": "\n".join(lines)}
        lines = [f"export {name}={shlex.quote(text)}" for name, text in variables.items()]
        return {"~/.profile, or wherever you set variables": "\n".join(lines)}


def _variables(target: Target) -> dict[str, str]:
    variables = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": target.openai_url,
        "COPILOT_MODEL": target.model,
        "COPILOT_PROVIDER_MAX_OUTPUT_TOKENS": str(target.reply_size),
    }
    if target.context_size:
        prompt_size = target.context_size - target.reply_size
        variables["COPILOT_PROVIDER_MAX_PROMPT_TOKENS"] = str(prompt_size)
    return variables
