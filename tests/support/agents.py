"""For tests with real coding agents: a new user's desk, and how each agent is given a task."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.processes import CHATSIEVE, ROOT, clean_environment, eventually

MODULES = ROOT / ".tools/agents/node_modules"
MORE = ROOT / ".tools/more-agents"
TIMEOUT = 600  # seconds
PROMPT = "Correct the note."
# One task with no questions asked, in which the agent may read and edit files.
ARGUMENTS = {
    "pi": ["-p", PROMPT],
    "cline": ["--act", "--auto-approve", "true", PROMPT],
    "codex": ["exec", "-s", "workspace-write", PROMPT],
    "opencode": ["run", "--pure", PROMPT],
    "claude": ["-p", PROMPT, "--allowedTools", "Edit"],
    "copilot": ["-p", PROMPT, "--allow-all-tools"],
    "hermes": ["chat", "--query", PROMPT],
    "qwen": ["--approval-mode", "auto-edit", PROMPT],
    "openclaw": ["agent", "exec", PROMPT],
}


class Desk:
    """A new user's home folder and project, with the agents on the PATH."""

    def __init__(self, folder):
        self.home, self.work, self.temp = folder / "home", folder / "work", folder / "temp"
        self.home.mkdir()
        self.temp.mkdir()
        subprocess.run(["git", "init", "--quiet", self.work], check=True)
        # npm may skip the install scripts that link these two programs into .bin.
        (claude,) = MODULES.glob("@anthropic-ai/claude-code-linux-*[46]")
        opencode = min(MODULES.glob("opencode-linux-*/bin"), key=lambda path: len(str(path)))
        path = [claude, opencode, MODULES / ".bin", MORE / "node_modules/.bin", MORE / "bin"]
        path += [MORE / "node/bin", Path(shutil.which("node")).parent]
        off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS")
        self.variables = {
            "HOME": str(self.home),
            "PATH": ":".join([*map(str, path), "/usr/bin", "/bin"]),
            "TMPDIR": str(self.temp),  # Codex cannot edit if its home is in there
            "LANG": "C.UTF-8",
            "PYTHONPATH": clean_environment().get("PYTHONPATH", ""),
            "NODE_COMPILE_CACHE": str(MORE / "compile-cache"),  # or each start compiles anew
            "DO_NOT_TRACK": "1",
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
        } | {f"OPENCODE_DISABLE_{name}": "1" for name in off}

    def save(self, place, text):
        path = self.home / place.removeprefix("~/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *argv, check=True, **variables):
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            status = subprocess.run(
                ["timeout", "--kill-after=10", str(TIMEOUT), *map(str, argv)],
                cwd=self.work,
                env=self.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ).returncode
            output.seek(0)
            text = output.read()
        assert not (check and status), text[-3000:]
        return text

    def launch(self, engine, agent, *arguments, flags=(), **options):
        argv = [CHATSIEVE, "launch", agent, "--upstream", engine.url, *flags, "--", *arguments]
        return self.run(*argv, CHATSIEVE_API_KEY="secret", **options)


class Terminal:
    """A program in tmux, with its screen and keyboard."""

    def __init__(self, desk, *argv):
        self._desk = desk
        self._tmux(
            "new-session", "-d", "-x", 150, "-y", 50, "timeout", "--foreground", TIMEOUT, *argv
        )

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p")

    def wait_for(self, *texts):
        """Returns the first of them that is on the screen."""
        try:
            return eventually(lambda: next(filter(self.screen.__contains__, texts), None), 90, 0.5)
        except AssertionError:
            raise AssertionError(f"{texts} never came:\n{self.screen}") from None

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def stop(self):
        self._tmux("kill-server")

    def _tmux(self, *words):
        return self._desk.run("tmux", "-u", "-S", self._desk.temp / "tmux", *words, check=False)
