"""tool-eval-bench on a trained model, with llama-server alone and through chatsieve.

A side takes long, so each scenario runs on its own and its result is kept in a file. The file is
used again while the model, llama-server's build, the options and chatsieve's source are the same.
"""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import click

from benchmarks.harness import proxy
from tests.support.model_file import serve
from tests.support.processes import ROOT
from tests.support.web import fetch

PROGRAM = ROOT / ".tools/tool-eval-bench/bin/tool-eval-bench"
SIDES = ("alone", "chatsieve")
FULL_POINTS = 2
# The benchmark leaves these out of its own score too, as they say nothing of the replies.
NOT_SCORED = ("timeout", "connection_error")


def tool_eval_bench(url, *options):
    """Without a URL the program would scan local ports, and it reads settings from its folder."""
    command = [PROGRAM, "run", "--base-url", url, "--model", "local", "--json", *options]
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": os.environ["PATH"]}
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"tool-eval-bench failed:\n{done.stderr[-2000:]}{done.stdout}")
    return json.loads(done.stdout)


def run_scenario(url, scenario, options):
    fixed = ("--seed", "42", "--timeout", "1800", "--no-warmup", "--no-preflight")
    report = tool_eval_bench(url, "--scenarios", scenario, "--no-probe-engine", *fixed, *options)
    return report["scores"]["scenario_results"][0]


def source_digest():
    files = sorted(path for path in ROOT.glob("proxy/**/*") if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]


def run_side(side, model, scenarios, options, minutes, results):
    """Each side has a new llama-server, so that neither finds the other's prompts in the cache."""
    found = {}
    with contextlib.ExitStack() as stack:
        front = engine = serve(model, "--ctx-size", 16384, "--parallel", 1)
        stack.callback(engine.stop)
        build = fetch(f"{engine.url}/props").json()["build_info"]
        folder = results / re.sub(r"\W+", "-", " ".join([model.stem, build, *options])).strip("-")
        if side == "chatsieve":
            front = stack.enter_context(proxy(engine))
        folder /= side if front is engine else f"{side}-{source_digest()}"
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{side}: results and transcripts are in {folder}", flush=True)
        started = time.monotonic()
        for scenario in scenarios or all_scenarios(front.url):
            if not (file := folder / f"{scenario}.json").exists():
                if minutes is not None and time.monotonic() - started > 60 * minutes:
                    continue
                result = run_scenario(front.url, scenario, options)
                print(f"  {scenario} {result['status']}: {result['summary']}", flush=True)
                if result.get("failure_kind") in NOT_SCORED:
                    continue
                file.write_text(json.dumps(result, indent=2))
            found[scenario] = json.loads(file.read_text())
    return found


def all_scenarios(url):
    return [each["id"] for each in tool_eval_bench(url, "--dry-run")["scenarios"]]


def print_comparison(sides):
    shared = sorted(set.intersection(*map(set, sides.values())))
    if not shared:
        raise click.ClickException("no scenario was finished on every side")
    print(f"\n{len(shared)} scenarios")
    possible = FULL_POINTS * len(shared)
    for side, found in sides.items():
        points = sum(found[scenario]["points"] for scenario in shared)
        print(f"{side:10} scores {round(100 * points / possible)} ({points} of {possible} points)")
    for scenario in shared:
        if len({found[scenario]["points"] for found in sides.values()}) > 1:
            print(f"\n{scenario} differs")
            for side, found in sides.items():
                print(f"  {side:10} {found[scenario]['status']:8} {found[scenario]['summary']}")


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--side", "sides", type=click.Choice(SIDES), multiple=True, default=SIDES)
@click.option("--scenario", "scenarios", multiple=True, help="Such as TC-07. The default is all.")
@click.option("--minutes", type=float, help="A side begins no scenario after this long.")
@click.option("--no-think", is_flag=True, help="Ask for replies without reasoning.")
@click.option("--max-tokens", type=int, help="Of one reply, for a model that may write on and on.")
@click.option("--results", type=click.Path(path_type=Path), default=ROOT / "build/whole-runs")
def main(model, sides, scenarios, minutes, no_think, max_tokens, results):
    options = ["--no-think"] * no_think
    if max_tokens:
        options += ["--backend-kwargs", json.dumps({"max_tokens": max_tokens})]
    found = {}
    for side in sides:
        found[side] = run_side(side, model, scenarios, options, minutes, results)
        # The next side need not run what this one had no time for.
        scenarios = list(found[side]) or scenarios
    print_comparison(found)


if __name__ == "__main__":
    main()
