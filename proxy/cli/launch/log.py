"""The agent draws on the whole terminal, so the proxy's log goes to a file while the agent runs.

The file is in the system's temporary folder, and only its owner can read it. It is removed at the
end, unless it has something to explain. Then its path is printed, after the agent has let go of
the screen.
"""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click


class LogFile(logging.FileHandler):
    is_wanted = False

    def emit(self, record: logging.LogRecord) -> None:
        self.is_wanted |= record.levelno >= logging.WARNING
        super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """By default, a full disk would put a traceback on the screen for each line."""


@contextlib.contextmanager
def logging_to_file(verbose: bool) -> Iterator[LogFile]:
    with tempfile.NamedTemporaryFile(prefix="chatsieve-", suffix=".log", delete=False) as file:
        log_file = LogFile(file.name, encoding="utf-8", errors="backslashreplace")
    log_file.is_wanted = verbose
    root = logging.getLogger()
    on_screen, root.handlers = root.handlers, [log_file]
    log_file.setFormatter(on_screen[0].formatter if on_screen else None)
    logging.getLogger("chatsieve").setLevel("DEBUG" if verbose else "INFO")
    logging.captureWarnings(True)
    try:
        yield log_file
    finally:
        root.handlers = on_screen
        log_file.close()
        if log_file.is_wanted:
            with contextlib.suppress(OSError):  # the terminal may have been closed
                click.echo(f"chatsieve: the proxy's log is in {file.name}", err=True)
        else:
            Path(file.name).unlink(missing_ok=True)
