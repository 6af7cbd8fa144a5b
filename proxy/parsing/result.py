"""A whole reply put together from its events, for callers that do not stream.

`assemble` gives what the client gets. `regions_of` shows what became of each part of the raw text.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from proxy.parsing.events import Arguments, CallEnd, CallStart, Event, Note, Text


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str = ""


@dataclass
class Result:
    reasoning: str | None = None
    content: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def assemble(events: Iterable[Event]) -> Result:
    result = Result()
    regions: dict[str, list[str]] = {"think": [], "content": []}
    arguments: list[str] = []
    for event in events:
        if isinstance(event, Text):
            regions[event.region].append(event.text)
        elif isinstance(event, CallStart):
            result.calls.append(ToolCall(event.id, event.name))
        elif isinstance(event, Arguments):
            arguments.append(event.text)
        elif isinstance(event, CallEnd):
            result.calls[-1].arguments, arguments = "".join(arguments), []
        else:
            result.notes.append(event)
    if arguments:  # a call that is still being streamed
        result.calls[-1].arguments = "".join(arguments)
    result.reasoning = "".join(regions["think"]) or None
    result.content = "".join(regions["content"]) or None
    return result


def regions_of(raw: str, events: Iterable[Event]) -> list[tuple[str, str]]:
    """`raw` cut into stretches of think, content, call and markup (what was dropped)."""
    spans: list[tuple[int, int, str]] = []
    for event in events:
        if isinstance(event, Text) and event.start >= 0:
            spans.append((event.start, event.start + len(event.text), event.region))
        elif isinstance(event, CallEnd):
            spans.append((event.start, event.end, "call"))
    cuts: list[tuple[str, int]] = []  # each stretch's kind and start
    position = 0
    for start, end, kind in [*sorted(spans), (len(raw), len(raw), "markup")]:
        for label, stop in (("markup", start), (kind, end)):
            if stop > position:
                if not cuts or cuts[-1][0] != label:
                    cuts.append((label, position))
                position = stop
    ends = [start for _, start in cuts[1:]] + [len(raw)]
    return [(kind, raw[start:end]) for (kind, start), end in zip(cuts, ends, strict=False)]
