"""Judges a dialect by running the real parser on the turns that the template wrote."""

from typing import NamedTuple

from proxy.formats.derivation import markers, probes, regions
from proxy.formats.derivation.turns import Reply, Turns
from proxy.jsonio import Json, load_object
from proxy.parsing.dialect import Dialect
from proxy.parsing.events import CallEnd, Event, Text
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.result import assemble


class Fit(NamedTuple):
    """How well a dialect reads turns that it reads exactly. Greater is better."""

    needs_no_repair: bool
    reads_empty_call: bool
    markup_read: int


class _Reading(NamedTuple):
    needs_no_repair: bool
    markup_read: int
    rest: str  # what follows the last call


def fit(dialect: Dialect, turns: Turns) -> Fit | None:
    """None unless every call and thought comes back as it went in, with no markup left over."""
    replies = turns.replies_with_calls()
    empty = replies.pop("empty_call", None)
    readings = []
    for reply in replies.values():
        if not (reading := _read_calls(dialect, reply, turns)):
            return None
        readings.append(reading)
    if not readings:
        return None
    return Fit(
        all(reading.needs_no_repair for reading in readings),
        not empty or bool(_read_calls(dialect, empty, turns)),
        readings[0].markup_read,
    )


def stop_after_calls(dialect: Dialect, turns: Turns) -> str:
    """The token with which the template ends a turn of calls, or ""."""
    reading = _read_calls(dialect, turns.reply("one_call"), turns)
    rest = markers.without_leading(reading.rest, list(dialect.content_close)) if reading else ""
    return (
        ""
        if rest.startswith(dialect.stops + dialect.dropped)
        else regions.stop_in(markers.first(rest))
    )


def reads_answers(dialect: Dialect, turns: Turns) -> bool:
    for probe in ("answer", "reasoned_answer"):
        reply = turns.reply(probe)
        before, answer, _ = reply.text.partition(probes.ANSWER)
        result = assemble(_events(dialect, reply._replace(text=before + answer)))
        if answer and (result.reasoning, result.content) != (_thought_in(reply), answer):
            return False
    return True


def _read_calls(dialect: Dialect, reply: Reply, turns: Turns) -> _Reading | None:
    events = _events(dialect, reply)
    ends = [event for event in events if isinstance(event, CallEnd)]
    if not ends:
        return None
    # The text goes on into the next message, which the model would not have written.
    end = ends[-1].end
    result = assemble(
        item for item in events if not isinstance(item, Text) or 0 <= item.start < end
    )
    # A template may write a thought as plain text, with no marker.
    said = result.reasoning, result.content
    if said != (_thought_in(reply), None) and (said != (None, _thought_in(reply))):
        return None
    calls = [(call.name, load_object(call.arguments) or {}) for call in result.calls]
    if [name for name, _ in calls] != [call.name for call in reply.calls]:
        return None
    for (_, arguments), call in zip(calls, reply.calls, strict=True):
        has_values = _as_written(call.arguments, reply, turns).items() <= arguments.items()
        if not has_values or arguments.keys() != call.arguments.keys():
            return None
    rest = markers.without_leading(reply.text[end:], list(dialect.section_close))
    needs_no_repair = all(note.kind != "repair" for note in result.notes)
    return _Reading(needs_no_repair, len(reply.text) - len(rest) - ends[0].start, rest)


def _events(dialect: Dialect, reply: Reply) -> list[Event]:
    # A prompt may open reasoning that the history leaves out, closer and all.
    is_closed = any(closer in reply.text for closer in dialect.think_close)
    start = dialect.region_after(reply.prompt) if is_closed else "content"
    parser = Parser(dialect, Options(starts_in=start, tools=probes.PARAMETERS))
    return parser.feed(reply.text) + parser.finish("stop")


def _thought_in(reply: Reply) -> str | None:
    return probes.THOUGHT if probes.THOUGHT in reply.text else None


def _as_written(arguments: Json, reply: Reply, turns: Turns) -> Json:
    """No dialect can read what the template has lost: the edges of a value, or all nested ones."""
    if probes.NUMBER_KEY in arguments and probes.LEAF not in reply.text:
        return {probes.NUMBER_KEY: probes.NUMBER}
    text = turns["one_call"]
    before_first = text.partition(probes.FIRST_KEY)[2].partition(probes.EDGE)[0]
    before_second = text.partition(probes.SECOND_KEY)[2].partition(probes.WORD)[0]
    if probes.FIRST_KEY in arguments and before_first == before_second:
        return arguments | {probes.FIRST_KEY: probes.EDGE}
    return arguments
