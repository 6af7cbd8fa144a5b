"""On Windows, npm installs a program as a batch file, called a shim, that starts the real one.

cmd.exe reads a batch file's arguments again by its own rules: it would expand `%PATH%` in a prompt,
cut it at a line break, and run what follows an `&`. So we start what the shim would have started.
"""

import re
import shutil
from pathlib import Path

import click

# npm's shim ends with: "%_prog%"  "%dp0%\node_modules\x\cli.js" %*
# For a native program, the interpreter is left out.
_NPM_SHIM = re.compile(
    r'(?:^|& )(?P<interpreter>"%_prog%")? *"%dp0%\\(?P<target>[^"%]+)" +%\*\s*\Z', re.MULTILINE
)


def command_line(program: str, arguments: list[str]) -> list[str] | str:
    """What to give `subprocess`, so that the program gets its arguments unchanged."""
    path = Path(program)
    if path.suffix.lower() not in (".cmd", ".bat"):
        return [program, *arguments]
    text = path.read_text(encoding="utf-8", errors="replace")
    if shim := _NPM_SHIM.search(text):
        target = str(path.parent.joinpath(*shim["target"].split("\\")))
        if not shim["interpreter"]:
            return [target, *arguments]
        if 'SET "_prog=node"' in text:
            beside = path.with_name("node.exe")
            if node := str(beside) if beside.exists() else shutil.which("node.exe"):
                return [node, target, *arguments]
    if any(re.search(r"[%\r\n]", word) for word in arguments):
        raise click.UsageError(
            f"{program} is a batch file, which would change an argument that holds % or a line"
            " break; install the agent with npm, or type that text in the agent"
        )
    return " ".join(map(_quoted, [program, *arguments]))


def _quoted(word: str) -> str:
    """A doubled quote, unlike an escaped one, keeps cmd.exe inside the quotation."""
    if re.fullmatch(r"[\w./:-]+", word):
        return word
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
