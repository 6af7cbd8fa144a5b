"""CPU us per delta for one long call: the parser beside SGLang's (1.1x at 4 KB, then faster)"""

import json
import re
import time
from statistics import median

from llm_router_utils.sglang.srt.entrypoints.openai.protocol import Tool
from llm_router_utils.sglang.srt.function_call.function_call_parser import FunctionCallParser
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.growth import CODE, TOOLS
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble
from tests.support.formats import markers_of, write_call
from tests.support.parse import TABLE
from tests.support.processes import ROOT

SIZES = (4_000, 40_000, 400_000)
PEERS = {
    "laguna": "poolside_v1",
    "glm": "glm47",
    "hermes": "hermes",
    "qwen-xml": "qwen3_coder",
    "kimi-k2": "kimi_k2",
    "gemma4": "gemma4",
}
PLOT = ROOT / "build/cost.svg"
_MOST_SECONDS = 4


def deltas(row, text):
    """Four characters each, but with markers whole, as SGLang needs them."""
    markers = sorted((m for m in markers_of(row) if len(m) > 2), key=len, reverse=True)
    parts = re.split(
        f"({'|'.join(map(re.escape, markers))})", write_call(row, "write", {"text": text})
    )
    return [
        piece for part in parts for piece in ([part] if part in markers else harness.in_fours(part))
    ]


def ours(row, pieces, text):
    started = time.process_time()
    parser = Parser(row, Options("content", TOOLS, stream_arguments=True))
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish("stop")
    spent = time.process_time() - started
    assert json.loads(assemble(events).calls[0].arguments) == {"text": text}
    return spent / len(pieces) * 1e6


def theirs(name, pieces):
    """Also says whether it finished. Its cost only rises, so a cut-short figure is a floor."""
    tools = [Tool(type="function", function={"name": "write", "parameters": TOOLS["write"]})]
    parser = FunctionCallParser(tools, name)
    started = time.process_time()
    for count, piece in enumerate(pieces, 1):
        parser.parse_stream_chunk(piece)
        if count % 256 == 0 and time.process_time() - started > _MOST_SECONDS:
            break
    return (time.process_time() - started) / count * 1e6, count == len(pieces)


def plot(results):
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    sizes = [size // 1000 for size in SIZES]
    for number, (name, cells) in enumerate(results.items()):
        colour = f"C{number}"
        axes.loglog(sizes, [mine for mine, _, _ in cells], "o-", color=colour, label=name)
        axes.loglog(sizes, [peer for _, peer, _ in cells], "--", color=colour)
        for size, (_, peer, finished) in zip(sizes, cells, strict=True):
            axes.plot(size, peer, "o" if finished else "^", color=colour, fillstyle="none")
    axes.set_xticks(sizes, [f"{size} KB" for size in sizes])
    axes.set(xlabel="size of the argument", ylabel="CPU µs per delta")
    axes.set_title("Solid: chatsieve. Dashed: SGLang (△ stopped early, so at least this)", size=10)
    figure.legend(loc="outside right center", frameon=False)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, metadata={"Date": None})


def run():
    results = {}
    print(f"{'':10}" + "".join(f"{size // 1000:>9} KB  SGLang" for size in SIZES))
    for name, peer in PEERS.items():
        row, results[name] = TABLE.named(name), []
        for size in SIZES:
            text = (CODE * size)[:size]
            pieces, rounds = deltas(row, text), range(25 if size == SIZES[0] else 1)
            # In turns, so that the machine's moods fall on both alike.
            runs = [(ours(row, pieces, text), *theirs(peer, pieces)) for _ in rounds]
            mine, other, finished = zip(*runs, strict=True)
            results[name].append((median(mine), median(other), all(finished)))
        cells = (
            f"{a:12.1f}{('' if done else '>') + f'{b:.1f}':>8}" for a, b, done in results[name]
        )
        print(f"{name:10}" + "".join(cells), flush=True)
    plot(results)
    print(f"The plot is in {PLOT.relative_to(ROOT)}")
    return all(
        mine < peer * (1.1 if size == SIZES[0] else 1)
        for cells in results.values()
        for size, (mine, peer, _) in zip(SIZES, cells, strict=True)
    )
