"""python -m benchmarks [NAME...]. Exits 1 if a target is missed."""

import sys

from benchmarks import (
    cached_turn,
    constrained,
    first_token,
    gaps,
    growth,
    healthy_turn,
    load,
    peers,
    tokens,
    tool_loop,
)

BENCHMARKS = {
    "tokens": tokens,
    "first-token": first_token,
    "cached-turn": cached_turn,
    "healthy-turn": healthy_turn,
    "constrained": constrained,
    "gaps": gaps,
    "load": load,
    "growth": growth,
    "peers": peers,
    "tool-loop": tool_loop,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"no benchmark is called {unknown.pop()}; there are: {', '.join(BENCHMARKS)}")
missed = []
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}: {BENCHMARKS[name].__doc__}", flush=True)
    if not BENCHMARKS[name].run():
        missed.append(name)
print(f"\nTargets missed: {', '.join(missed) or 'none'}")
sys.exit(bool(missed))
