"""Cost per event at a 1 MB argument over that at 100 KB; events in, events out (target 1.3x)"""

import time
from statistics import median

from benchmarks import harness
from benchmarks.servers import event
from proxy.parsing.options import Options
from tests.support.formats import flat, write_call
from tests.support.parse import TABLE
from tests.support.replies import as_chat

SMALL, LARGE = 100_000, 1_000_000
ROWS = {"json-object": "hermes", "name-json": "kimi-k2", "tagged": "glm", "literal": "gemma4"}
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
    return [seconds / events * 1e6 for events, seconds in totals]


def run():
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
