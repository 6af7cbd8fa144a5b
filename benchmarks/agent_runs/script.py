"""What the model does in each agent's run, and how the agent is started."""

import json
import random

from proxy.wire.chat_request import listed_tools, text_of

CONTEXT, PAGES = 49152, 30
TASKS = ("Read the first pages of the report.", "Now read the rest of the report.")
ERRAND = "Read the two appendices, and say what is in them."
ANSWER = "\n\nThe pages tell how the river runs to the sea."
SUMMARY = "\n\n<summary>The pages of the report are being read, one by one.</summary>"
COMMANDS = {
    "claude": (
        ["claude", "--allowedTools", "Bash", "--permission-mode", "default", "-p"],
        ["claude", "--allowedTools", "Bash", "--permission-mode", "default", "--continue", "-p"],
    ),
    "codex": (
        ["codex", "exec", "-c", "features.multi_agent_v2=true"],
        ["codex", "exec", "-c", "features.multi_agent_v2=true", "resume", "--last"],
    ),
    "opencode": (["opencode", "run", "--pure"], ["opencode", "run", "--pure", "--continue"]),
}
_WORDS = "the river runs past an old mill and then down to open sea where boats wait for wind"
_CLAUDES_COMPACTION = "a <summary> block"  # the other agents ask for a summary with no tools


def call(tool, **arguments):
    texts = {key: it if isinstance(it, str) else json.dumps(it) for key, it in arguments.items()}
    values = (f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return f"\n\n<tool_call>\n<function={tool}>\n{''.join(values)}</function>\n</tool_call>"


def read(agent, page):
    command = f"cat page{page}.txt"
    return {
        "claude": call("Bash", command=command),
        "codex": call("exec_command", cmd=command),
        "opencode": call("bash", command=command),
    }[agent]


LOAD = call("ToolSearch", query="select:WebFetch", max_results=1)
_ERRAND = {"description": "Read the appendices", "prompt": ERRAND}
DELEGATE = {
    "claude": [call("Agent", **_ERRAND, subagent_type="general-purpose", run_in_background=False)],
    "codex": [
        call("collaboration__spawn_agent", task_name="reader", message=ERRAND, fork_turns="none"),
        call("collaboration__wait_agent"),
    ],
    "opencode": [call("task", **_ERRAND, subagent_type="general")],
}
ACTIONS = [
    *(ANSWER, SUMMARY, LOAD),
    *(action for actions in DELEGATE.values() for action in actions),
    *(read(agent, page) for agent in COMMANDS for page in range(PAGES + 2)),
]


def write_pages(folder):
    """Each has about 2,000 tokens. The last two are the appendices."""
    for page in range(PAGES + 2):
        choose = random.Random(page).choices
        lines = (" ".join(choose(_WORDS.split(), k=15)) + ".\n" for _ in range(120))
        (folder / f"page{page}.txt").write_text("".join(lines))


class Script:
    """A tool loop with a subagent in it, and then a second task that reads on past a compaction."""

    def __init__(self, agent, loads_a_tool):
        first = [read(agent, page) for page in range(6)]
        self._steps = [*first[:3], *[LOAD] * loads_a_tool, *DELEGATE[agent], *first[3:], ANSWER]
        self._errand = [read(agent, PAGES), read(agent, PAGES + 1), ANSWER]
        self._pages = [read(agent, page) for page in range(6, PAGES)]
        self._last_steps = None

    @property
    def is_complete(self):
        return self._steps == self._errand == self._last_steps == []

    def next_action(self, request):
        """Returns the kind of this chat request too."""
        messages = request["messages"]
        first = next(text_of(each["content"]) for each in messages if each["role"] == "user")
        has_tools = bool(listed_tools(request))
        if self._steps and not has_tools:
            return "title", ANSWER
        if not has_tools or _CLAUDES_COMPACTION in text_of(messages[-1]["content"]):
            self._last_steps = [*self._pages[:2], ANSWER]
            return "compaction", SUMMARY
        if ERRAND in first and TASKS[0] not in first:
            kind, steps = "subagent", self._errand
        elif self._steps:
            kind, steps = "task 1", self._steps
        elif self._last_steps is None:
            kind, steps = "task 2", self._pages
        else:
            kind, steps = "compacted", self._last_steps
        return (kind, steps.pop(0)) if steps else ("unscripted", ANSWER)
