"""python -m benchmarks.agent_runs LLAMA_CPP RELEASED [--only WORD]. Exits 1 on a missed target."""

import argparse
import contextlib
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.agent_runs import model, script
from benchmarks.agent_runs.director import Director
from benchmarks.harness import ALL_APIS
from tests.support.agents import Desk
from tests.support.llama import required
from tests.support.processes import CHATSIEVE, ROOT, Process, free_port, listens
from tests.support.stand_in import StandIn
from tests.support.web import fetch

TARGET, PAUSE = 1.2, 10
SETTINGS = {
    "claude": ("claude-code.json", ".claude/settings.json"),
    "codex": ("codex.toml", ".codex/config.toml"),
    "opencode": ("opencode.json", ".config/opencode/opencode.json"),
}


def serve(stack, *argv):
    port = free_port()
    server = Process(*argv, "--port", port)
    stack.callback(server.stop)
    url = f"http://127.0.0.1:{port}"
    server.wait_for(lambda: listens(port) and fetch(f"{url}/health").status == 200, 120)
    return url, server


def play(agent, loads_a_tool, proxy_command, model_file, tokens):
    """Returns the count of each request, and whether the agent got through its script."""
    with contextlib.ExitStack() as stack:
        flags = ("-m", model_file, "-a", "local", "-t", 1, "--metrics", "-c", 2 * script.CONTEXT)
        flags += ("--override-kv", f"mamba.context_length=int:{2 * script.CONTEXT}")
        flags += () if proxy_command else ("--chat-template-file", model_file.with_suffix(".jinja"))
        url = engine = serve(stack, required("llama-server"), *flags)[0]
        if proxy_command:
            url, _ = serve(stack, *proxy_command, "--upstream", engine, *ALL_APIS)
        steps = script.Script(agent, loads_a_tool)
        director, front = Director(engine, url, steps, tokens), StandIn()
        stack.callback(front.stop)
        front.chat = front.other = director.relay
        desk = Desk(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        script.write_pages(desk.work)
        example, place = SETTINGS[agent]
        text = (ROOT / "examples/agents" / example).read_text()
        text = re.sub("16384", "4096", text.replace("65536", str(script.CONTEXT)))
        desk.save(place, text.replace("http://127.0.0.1:8080", front.url))
        variables = {"ENABLE_TOOL_SEARCH": "true"} if loads_a_tool else {}
        variables["CLAUDE_CODE_MAX_RETRIES"] = "0"
        for command, task in zip(script.COMMANDS[agent], script.TASKS, strict=True):
            time.sleep(PAUSE * bool(director.counts))
            desk.run(*command, task, check=False, **variables)
        return director.counts, steps.is_complete


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="a checkout of llama.cpp")
    parser.add_argument("released", help="the chatsieve command of the last release")
    parser.add_argument("--only", default="", help="a pattern for the runs' names")
    parser.add_argument("--verbose", action="store_true", help="show each request")
    arguments = parser.parse_args()
    sides = {"alone": (), "released": (arguments.released,), "now": (CHATSIEVE,)}
    runs = [(agent, False, side) for agent in script.COMMANDS for side in sides]
    sides["append-only"] = (CHATSIEVE, "--append-only")
    runs += [("claude", True, side) for side in sides]
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        tokens = model.write(path := Path(folder, "m.gguf"), arguments.llama_cpp, script.ACTIONS)
        print(f"{'run':36} requests   waited      new  ratio")
        for agent, loads_a_tool, side in runs:
            name = f"{agent}{' loading a tool' * loads_a_tool}, {side}"
            if not re.search(arguments.only, name):
                continue
            counts, is_complete = play(agent, loads_a_tool, sides[side], path, tokens)
            waited, new = sum(it.waited for it in counts), sum(it.new for it in counts)
            figures = f"{len(counts):8} {waited:8,} {new:8,} {waited / max(new, 1):6.2f}"
            print(f"{name:36} {figures}{'' if is_complete else '  did not finish'}", flush=True)
            for count in counts if arguments.verbose else ():
                print(f"  {count.kind:38} {count.status:4} {count.waited:8,} {count.new:8,}")
            has_target = side == ("append-only" if loads_a_tool else "now")
            missed += [name] * (has_target and not (is_complete and waited <= TARGET * new))
    print(f"Target: at most {TARGET} times the new tokens. Missed: {'; '.join(missed) or 'none'}")
    return bool(missed)


sys.exit(main())
