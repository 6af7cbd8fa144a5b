"""Finds the markers around reasoning and around the answer, and those that end a turn.

The best evidence is a turn whose reasoning the template renders. Many templates leave reasoning out
of the history, and then the generation prompts tell: with reasoning on, one may end in the opener,
and with reasoning off, in an empty block. The last evidence is the template's own source.
"""

import re
from collections.abc import Iterable, Iterator

from proxy.formats.derivation import markers, messages, probes
from proxy.formats.derivation.turns import Turns
from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect

Pair = tuple[str, str]

# How templates take reasoning out of an earlier answer: they keep what follows its closer.
_KEEPS_THE_END = re.compile(r"""split\(\s*["']([^"'\n]{3,60})["']\s*\)\s*(?:\[-1\]|\|\s*last)""")
_MOST_ENDING_MARKERS = 3


def find(turns: Turns, known_dialects: Iterable[Dialect]) -> Json:
    if (fields := messages.find(turns)) and markers.are_short(fields):
        return fields | {"stops": _stops(turns, fields["content_close"])}
    known = [
        (opener, closer)
        for dialect in known_dialects
        if not (dialect.routes_by_header or dialect.message_start)  # their closers end any message
        for opener, closer in zip(dialect.think_open, dialect.think_close, strict=False)
    ]
    fields = {}
    if pair := next(filter(_could_be_markers, _reasoning_pairs(turns, known)), None):
        fields = {"think_open": [pair[0]], "think_close": [pair[1]]} | _start(turns, pair[0])
    fields |= _content(turns, list(pair or ()))
    return fields | {"stops": _stops(turns, fields.get("content_close", []))}


def _could_be_markers(pair: Pair) -> bool:
    return pair[0] != pair[1] and all(0 < len(marker) <= markers.LONGEST for marker in pair)


def _reasoning_pairs(turns: Turns, known: list[Pair]) -> Iterator[Pair]:
    """Guesses, the surest first."""
    yield _around_thought(turns, "reasoned_answer", probes.ANSWER, "answer")
    yield _around_thought(turns, "reasoned_call", probes.PLAIN.name, "one_call")
    on, off, history = turns["thinking_on"], turns["thinking_off"], _lead(turns, "answer")
    yield from (pair for pair in known if pair[0] in on or pair[1] in off + history)
    opened = _beyond(on, history) if history else ""
    if off and off != on:
        yield _around_nothing(on, off, opened)
    if markers.closer_for(markers.last(on)) in markers.split(_beyond(history, on)):
        yield markers.last(on), markers.closer_for(markers.last(on))
    empty_block = markers.split(_beyond(history, on))[:2]
    if empty_block[1:] == [markers.closer_for("".join(empty_block[:1]))]:
        yield empty_block[0], empty_block[1]
    for closer in _KEEPS_THE_END.findall(turns.source):
        yield opened or markers.opener_for(closer.strip()), closer.strip()
    if opened and markers.closer_for(opened) not in turns.source:
        yield opened, _next_in_source(opened, turns.source)
    yield opened, markers.closer_for(opened)
    # The system prompt may ask for reasoning, or the source may look for it.
    shown = turns.whole("thinking_on") + turns.source
    yield from (pair for pair in known if pair[0] in shown and pair[1] in shown)


def _next_in_source(opener: str, source: str) -> str:
    """A template that has a switch of its own for reasoning writes an empty block somewhere."""
    after_opener = re.findall(rf"{re.escape(opener)}(?:\\n|\s){{0,4}}([^\s'\"\\]{{3,60}})", source)
    return next(filter(markers.is_token, after_opener), "")


def _around_thought(turns: Turns, probe: str, sequel: str, plain_probe: str) -> Pair:
    before, thought, after = turns[probe].partition(probes.THOUGHT)
    if not thought or sequel not in after:
        return "", ""
    plain = turns[plain_probe].partition(sequel)[0]
    after = after.partition(sequel)[0]
    closer = after[: len(after) - markers.shared_end(after, plain)].strip() or markers.first(after)
    others = (plain, turns["prompt"], turns["thinking_on"])
    opener = min(filter(None, (_beyond(before, other) for other in others)), key=len, default="")
    if closer in plain and len(markers.split(opener)) != 1:  # every turn holds an empty block
        opener = markers.last(before)
    return opener, closer


def _around_nothing(on: str, off: str, opened: str) -> Pair:
    """From the prompts with reasoning on and off."""
    # The question itself may gain a word that turns reasoning off.
    off = off[max(off.find(markers.first(on)), 0) :]
    only_on, only_off = _beyond(on, off), markers.split(_beyond(off, on))
    if len(only_off) == 2 and not only_on:
        return only_off[0], only_off[1]
    if len(only_off) == 1:
        return only_on or opened or markers.last(on), only_off[0]
    return "", ""


def _start(turns: Turns, opener: str) -> Json:
    def opens(probe: str) -> bool:
        return turns[probe].rstrip().endswith(opener)

    fields: Json = {"starts_in": "think" if opens("prompt") else "content"}
    if opens("thinking_on") and not opens("thinking_off"):
        fields["think_switches"] = list(probes.THINK_SWITCHES)
    return fields


def _content(turns: Turns, reasoning: list[str]) -> Json:
    lead, answer, _ = turns.reply("answer").text.partition(probes.ANSWER)
    opener = markers.without_leading(lead, reasoning).strip()
    if not (answer and 0 < len(opener) <= markers.LONGEST):
        return {}
    # A marker is dropped wherever it stands, which an ordinary word must not be.
    if markers.looks_like_prose(opener) or not markers.tokens(opener):
        is_own_line = lead.lstrip() == f"{opener}\n"
        return {"content_lead": [f"{opener}\n"]} if is_own_line else {}
    closer = markers.first(turns.ending)
    is_closer = closer and closer != turns.eos_token
    return {"content_open": [opener], "content_close": [closer] if is_closer else []}


def _stops(turns: Turns, content_close: list[str]) -> list[str]:
    ending = markers.split(markers.without_leading(turns.ending, content_close))
    ending = [stop_in(marker) for marker in ending[:_MOST_ENDING_MARKERS]]
    # Closers may come before the stop token, which often ends the user's turn too.
    likely = (turns.eos_token, markers.first(turns["prompt"]))
    size = next((ending.index(stop) + 1 for stop in likely if stop and stop in ending), 1)
    return list(dict.fromkeys(filter(None, [*ending[:size], turns.eos_token])))


def stop_in(marker: str) -> str:
    """The token with which a marker would end a reply, without the role that may follow it."""
    tokens = markers.tokens(marker)
    if tokens and marker.startswith(tokens[0]) and not marker.endswith(tokens[-1]):
        return tokens[0]
    if len(tokens) > 1 and "user" in marker:  # the header of the next message
        return ""
    return (
        ""
        if markers.looks_like_prose(marker) or not 3 <= len(marker) <= markers.LONGEST
        else marker
    )


def _lead(turns: Turns, probe: str) -> str:
    lead, answer, _ = turns[probe].partition(probes.ANSWER)
    return lead if answer else ""


def _beyond(text: str, other: str) -> str:
    """What is left of `text` after the markers with which both begin."""
    return text[markers.shared_start(text, other) :].strip()
