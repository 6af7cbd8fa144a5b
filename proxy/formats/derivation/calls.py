"""Finds the markers around calls, by comparing a turn that has one call with a turn that has two.

What stands between two calls is the first one's closer and the second one's opener. What is left
before the first call and after the last is the section around them all:

    <calls><call>  ONE  </call><call>  TWO  </call></calls><bye>
"""

import re
from collections.abc import Iterator

from proxy.formats.derivation import markers, messages, regions, shapes
from proxy.formats.derivation.shapes import Shape
from proxy.formats.derivation.turns import Turns
from proxy.jsonio import Json

_REGION_FIELDS = ("think_open", "think_close", "content_open", "content_close", "message_start")
_NAME_PREFIX = re.compile(r"(?<=[^\w\s])\w+[.:]$")


def find(turns: Turns, found: Json) -> Iterator[Json]:
    """Guesses at the fields for calls. `found` has the fields that regions.py found."""
    empty_regions = [marker for field in _REGION_FIELDS for marker in found.get(field, ())]
    texts = {
        probe: markers.without_leading(reply.text, empty_regions)
        for probe, reply in turns.replies_with_calls().items()
    }
    one, two, nested = (texts.get(probe, "") for probe in ("one_call", "two_calls", "nested_call"))
    for shape in shapes.find(one, nested):
        head, tail = one[: shape.start].strip(), one[shape.end :]
        fields, between = dict(shape.fields), _between(shape, two)
        if "message_start" in found:
            announced, head, rest = messages.without_announcement(head, between or "", tail, found)
            fields, between = fields | announced, between and rest
        fields |= _frame(head, between, tail, found["stops"])
        if not head and between and turns["prompt"].rstrip().endswith(between):
            fields["loose_open"] = [between]  # the prompt has written the first call's opener
        if turns.was_refused("long_id") and not turns.was_refused("one_call"):
            fields["ids"] = "nine"
        yield _finished(fields)


def _between(shape: Shape, two: str) -> str | None:
    """The text between two calls, or None if the template writes no second call."""
    for first in shapes.find(two, two):
        if first.fields["body"] == shape.fields["body"]:
            return two[first.end : max(shapes.second_start(first, two), 0)].strip()
    return None


def _frame(head: str, between: str | None, tail: str, stops: list[str]) -> Json:
    fields: Json = {}
    tail = tail.strip()
    if head.endswith("[") and tail.startswith("]") and between in (None, ","):
        fields["call_list"] = True
        head, between, tail = head[:-1].strip(), None, tail[1:].strip()
    stop_at = min((at for stop in stops if (at := tail.find(stop)) >= 0), default=None)
    tail = tail[:stop_at].strip()
    if between in (None, "", ",", ";"):
        opener, closer = head, _closer(head, tail, is_ended=stop_at is not None)
    else:
        opener, closer = markers.around_items(head, between or "", tail)
    section_open, rest = head.removesuffix(opener).strip(), tail.removeprefix(closer)
    section_close = _closer(section_open, rest, is_ended=stop_at is not None)
    if section_open and section_close:
        fields |= {"section_open": [section_open], "section_close": [section_close]}
    rest = rest.strip().removeprefix(section_close)
    ends = markers.split(rest)[: None if stop_at is not None else 1]
    if stop_at is None and not between and closer != markers.closer_for(opener):
        ends.append(closer)  # nothing shows that the model goes on after it
    openers = [opener] if section_close else [head, opener]
    fields["stops"] = [*stops, *map(regions.stop_in, ends)]
    return fields | {"call_open": openers, "call_close": [closer]}


def _closer(opener: str, tail: str, is_ended: bool) -> str:
    """Where no known stop ends the tail, it runs on into the next message."""
    if not opener:
        return ""
    pieces = markers.split(tail)
    if is_ended or not pieces:
        return tail.strip()
    size = min(max(len(markers.tokens(opener)), 1), len(markers.split(opener)), len(pieces))
    end = 0
    for piece in pieces[:size]:
        end = tail.index(piece, end) + len(piece)
    return tail[:end].strip()


def _finished(fields: Json) -> Json:
    """Puts each part of the opener in the field with which the reader is most forgiving."""
    opener, closer = fields["call_open"][0], fields["call_close"][0]
    if not opener:
        return fields | {"bare": "start"}
    if len(set(fields["call_open"])) > 1:
        return fields
    if fields["body"][0] in ("name-json", "literal") and (prefix := _NAME_PREFIX.search(opener)):
        opener = opener[: prefix.start()]
        fields |= {"name_prefix": [prefix[0]], "call_open": [opener]}
    if "section_open" in fields:
        return fields | {"call_close": [closer, *_ends_without_arguments(fields, closer)]}
    wrapper = markers.first(opener), markers.last(closer)
    if all(map(markers.is_token, wrapper)) and wrapper[0] != opener and wrapper[1] != closer:
        return fields | {
            "section_open": [wrapper[0]],
            "section_close": [wrapper[1]],
            "section_holds_one_call": True,
            "call_open": [opener.removeprefix(wrapper[0]).strip()],
            "call_close": [closer.removesuffix(wrapper[1]).strip()],
        }
    if markers.looks_like_prose(opener) or opener.startswith("`"):
        return fields | {"call_open": [], "loose_open": [opener]}
    return fields


def _ends_without_arguments(fields: Json, closer: str) -> list[str]:
    """Where the pairs have a wrapper of their own, a call with none may lack it."""
    has_wrapper = fields["body"] == ["tagged"] and len(set(fields["name_close"])) > 1
    return [markers.last(closer)] if has_wrapper else []
