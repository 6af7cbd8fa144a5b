"""The coding agents that `launch` knows. To add one, write its file and list it here."""

from proxy.cli.launch.agents.agent import Agent
from proxy.cli.launch.agents.claude_code import ClaudeCode
from proxy.cli.launch.agents.cline import Cline
from proxy.cli.launch.agents.codex import Codex
from proxy.cli.launch.agents.copilot import Copilot
from proxy.cli.launch.agents.hermes import Hermes
from proxy.cli.launch.agents.openclaw import OpenClaw
from proxy.cli.launch.agents.opencode import Opencode
from proxy.cli.launch.agents.pi import Pi
from proxy.cli.launch.agents.qwen_code import QwenCode

# By the name of the agent's program.
AGENTS: dict[str, Agent] = {
    "pi": Pi(),
    "cline": Cline(),
    "codex": Codex(),
    "opencode": Opencode(),
    "claude": ClaudeCode(),
    "copilot": Copilot(),
    "hermes": Hermes(),
    "qwen": QwenCode(),
    "openclaw": OpenClaw(),
}
