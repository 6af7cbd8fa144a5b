"""Runs the agent as a child process, while this process goes on serving as its proxy.

The agent must get each signal once, and none may stop the proxy while the agent lives.

In a terminal, both are in one process group, so the shell sees one job, and Ctrl-Z works. The
terminal sends Ctrl-C to that whole group. Agents use it to cancel a reply, so here it is ignored.

With no terminal, a signal may be sent to this process or to its group, and there is no telling
which. So the agent gets a group of its own, and every signal is passed on.

Windows is always like the first case: Ctrl-C and Ctrl-Break go to every process on the console.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping

from proxy.cli.launch import windows

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_SIGNALS = [
    each for each in signal.Signals if each.name in (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP")
]


async def run_agent(program: str, arguments: list[str], environment: Mapping[str, str]) -> int:
    """Returns the agent's status as a shell would: 128 + N if signal N ended it."""
    is_windows = sys.platform == "win32"
    argv = windows.command_line(program, arguments) if is_windows else [program, *arguments]
    loop = asyncio.get_running_loop()
    has_terminal = is_windows or _has_terminal()
    agent: subprocess.Popen[bytes] | None = None

    def pass_on(number: int) -> None:
        if agent and not (has_terminal and signal.Signals(number).name in _FROM_THE_KEYBOARD):
            agent.send_signal(number)

    # The loop calls `pass_on` only once the agent has started, so an early signal is not lost.
    for each in _SIGNALS:
        if signal.getsignal(each) != signal.SIG_IGN:  # as under nohup, which the agent inherits
            signal.signal(each, lambda number, _: loop.call_soon_threadsafe(pass_on, number))
    try:
        group = None if has_terminal else 0
        # Not asyncio's own: it yields while the child starts, and uvloop's takes no process group.
        agent = subprocess.Popen(argv, env=environment, process_group=group)  # noqa: ASYNC220
        status = await asyncio.to_thread(agent.wait)
    finally:
        for each in _SIGNALS:  # all that is left is to clean up and report the status
            signal.signal(each, signal.SIG_IGN)
    return 128 - status if status < 0 else status


def _has_terminal() -> bool:
    """Whether there is a controlling terminal, even if the standard streams are redirected."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True
