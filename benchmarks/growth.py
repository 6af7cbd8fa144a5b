"""Cost at ten times the size: per event (target 1.3x), and for heavy inputs (target 2x)"""

import time
import tracemalloc
from statistics import median

from benchmarks import harness
from benchmarks.servers import event
from proxy.parsing.options import Options
from proxy.parsing.output import MAX_HELD
from proxy.parsing.parser import Parser
from tests.support import templates
from tests.support.formats import flat, write_call
from tests.support.parse import TABLE
from tests.support.replies import as_chat

SMALL, LARGE = 100_000, 1_000_000
ROWS = {
    "json-object": "hermes",
    "name-json": "kimi-k2",
    "tagged": "glm",
    "literal": "gemma4",
    "elements": "minimax-m3",
}
TOOLS = {"write": {"properties": {"text": {"type": "string"}}}}
CODE = "if a < b:\n    say('<p>x</p>')\n"
_SLICE = 500  # events


def units(row):
    """What is repeated, and whether inside an argument or as the reply's own text."""
    opener = (row.section_open or row.call_open)[0]
    closers = "".join(flat(row).value_close[:1]) + " x " + row.call_close[0] + " y"
    unclosed = write_call(row, "write", {"text": "Ω"}).partition("Ω")[0]
    inside = {
        "code": CODE,
        "<": "<",
        "space": " \n",
        "`": "`",
        "openers": opener,
        "closers": closers,
    }
    for prefix in flat(row).tag_prefix:  # behind it, a tag is never part of a value
        inside = {name: unit.replace(prefix, prefix + " ") for name, unit in inside.items()}
    outside = {"<": "<", "space": " \n", "`": "`", "openers": opener + " no ", "unclosed": unclosed}
    return [(f"{name} in a value", unit, True) for name, unit in inside.items()] + [
        (f"{name} in text", unit, False) for name, unit in outside.items()
    ]


def steps(row, raw, stream_arguments):
    """Yields after each slice of events, with how many it held and the CPU seconds they took."""
    reply = as_chat(row, Options("content", TOOLS, stream_arguments=stream_arguments))
    pieces = harness.in_fours(raw)
    for at in range(0, len(pieces), _SLICE):
        events = [event({"content": piece}) for piece in pieces[at : at + _SLICE]]
        if at + _SLICE >= len(pieces):
            events.append(event({}, "stop"))
        started = time.process_time()
        for each in events:
            reply.feed(each)
        yield len(events), time.process_time() - started


def costs(row, unit, is_value, stream_arguments):
    """The sizes take turns slice by slice, so that the machine's moods fall on both alike."""

    def reply(size):
        text = "x" + unit * (size // len(unit)) + "x"
        raw = write_call(row, "write", {"text": text}) if is_value else text
        return steps(row, raw, stream_arguments)

    small_replies = (step for _ in range(LARGE // SMALL) for step in reply(SMALL))
    totals = [[0, 0.0], [0, 0.0]]
    running = [small_replies, reply(LARGE)]
    while any(done := [next(each, None) for each in running]):
        for total, step in zip(totals, done, strict=True):
            total[0], total[1] = (total[0] + step[0], total[1] + step[1]) if step else total
    return [spent / events * 1e6 for events, spent in totals]


def parse(name, raw, properties, **keywords):
    """As a reply arrives, with nothing kept of what goes out."""
    tools = {"write": {"properties": properties} | keywords}
    parser = Parser(TABLE.named(name), Options(tools=tools))
    for at in range(0, len(raw), 4096):
        parser.feed(raw[at : at + 4096])
    parser.finish("stop")


def references(count):
    properties = {f"k{n}": {"$ref": f"#/$defs/all/anyOf/{n}"} for n in range(count)}
    listed = {"$defs": {"all": {"anyOf": [{"type": "integer"} for _ in range(count)]}}}
    raw = write_call(TABLE.named("glm"), "write", dict.fromkeys(properties, 1))
    return lambda: parse("glm", raw, properties, **listed)


def enum(members):
    """The calls grow with the enum, so work for each pair of them would show."""
    raw = write_call(TABLE.named("glm"), "write", {"n": 5}) * members
    return lambda: parse("glm", raw, {"n": {"enum": list(range(members))}})


def empty_lists(size):
    raw = write_call(TABLE.named("hermes"), "write", {"all": [[]]})
    raw = raw.replace("[]", "[]," * (size // 3) + "[]")
    return lambda: parse("hermes", raw, {"all": {"type": "array"}})


def blank_space(size):
    """Markers divide it, so that no single run is over the limit."""
    raw = "x" + (" " * 10_000 + "</think>") * (size // 10_000)
    return lambda: parse("hermes", raw, {})


def derivation(size):
    """A template with this much text in its instructions, and again in every turn."""
    prose = 'Be <good>, [KIND] and {"name": "x"}. '
    prose = "{% raw %}" + prose * (size // len(prose)) + "{% endraw %}"
    source = templates.template(templates.CALLS["keys and values"], "switched", prose)
    source = source.replace("<bye>", "<bye>" + prose)
    return lambda: templates.detect(source)


# Each input, and the smaller of its two sizes.
HEAVY = {
    "$refs into a list": (references, 400),
    "an enum's members, and calls": (enum, 600),
    "characters of [], in an argument": (empty_lists, 1_600_000),
    "characters of held blank space": (blank_space, 6_400_000),
    "characters of a template": (derivation, 10_000),
}


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def peak_bytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def heavy_inputs():
    is_met = True
    for label, (make, size) in HEAVY.items():
        small, large = make(size), make(10 * size)
        small_time, large_time = (min(seconds(work) for _ in range(3)) for work in (small, large))
        ratio, peak = large_time / small_time / 10, peak_bytes(large)
        print(
            f"{10 * size:>10,} {label:33} {large_time:5.2f} s, {ratio:4.2f}x for each, "
            f"a peak of {peak / 2**20:3.0f} MB",
            flush=True,
        )
        is_met &= ratio <= 2 and peak <= 8 * MAX_HELD
    return is_met


def run():
    return all([cost_per_event(), heavy_inputs()])


def cost_per_event():
    ratios = []
    print(f"{'':34} held whole: us at 100 KB, at 1 MB | with --stream-arguments")
    for body, name in ROWS.items():
        row = TABLE.named(name)
        for label, unit, is_value in units(row):
            both = [costs(row, unit, is_value, streams) for streams in (False, True)]
            ratios += [large / small for small, large in both]
            cells = " | ".join(f"{a:6.1f} {b:6.1f} {b / a:5.2f}x" for a, b in both)
            print(f"{body:12} {label:21} {cells}", flush=True)
    print(f"median {median(ratios):.2f}x, worst {max(ratios):.2f}x of {len(ratios)}")
    return max(ratios) <= 1.3
