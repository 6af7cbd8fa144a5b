"""What an engine's context size and prompt speed mean for each agent, as `doctor` tells it."""

from proxy.cli.launch.agents import AGENTS
from proxy.cli.launch.model import how_to_enlarge
from proxy.engines.model_info import ModelInfo
from proxy.engines.openai import Finding

_ROOMY = 65536  # tokens; every agent fits this
_LONG_WAIT = 60  # seconds


def context_finding(info: ModelInfo, size: int | None) -> Finding:
    if size is None:
        return Finding("context", "the engine does not tell; give launch its --context-size")
    fitting = _fitting(size)
    if not fitting:
        fix = how_to_enlarge(info).format(size=_ROOMY)
        return Finding("context", f"{size:,} tokens, too few for any coding agent", fix)
    if len(fitting) == len(AGENTS):
        return Finding("context", f"{size:,} tokens, enough for every agent")
    others = ", ".join(
        f"{name} ({agent.smallest_context:,})"
        for name, agent in AGENTS.items()
        if name not in fitting
    )
    return Finding("context", f"{size:,} tokens, enough for {', '.join(fitting)}; not for {others}")


def first_waits(speed: float, size: int | None) -> tuple[str, bool]:
    """How long each agent's first request takes at this speed, and whether any takes long."""
    names = _fitting(size or _ROOMY) or AGENTS
    waits = sorted((AGENTS[name].first_request / speed, name) for name in names)
    if waits[-1][0] < 2:
        return "no agent waits long for its first request", False
    times = ", ".join(f"{name} {_duration(wait)}" for wait, name in waits)
    return f"a first request takes at least: {times}", waits[-1][0] > _LONG_WAIT


def _fitting(size: int) -> list[str]:
    return [name for name, agent in AGENTS.items() if agent.smallest_context <= size]


def _duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
