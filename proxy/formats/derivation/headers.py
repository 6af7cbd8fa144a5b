"""Finds the fields for a model that puts a header before each message, as Harmony does.

    <from>assistant<on>final<says>The answer.<over>
    <from>assistant to=tools.read_file<on>work json<says>{"path": "a.py"}<run>

The answer's header gives the markers, and the call's header gives the way to address a tool.
"""

import re
from collections.abc import Iterator

from proxy.formats.derivation import markers, probes, regions, shapes
from proxy.formats.derivation.turns import Turns
from proxy.jsonio import Json

_RECIPIENT = re.compile(rf"(\w{{1,40}}[=:])(\w{{1,40}}\.)?{probes.PLAIN.name}")


def find(turns: Turns) -> Iterator[Json]:
    answer, call = turns.reply("answer"), turns.reply("one_call").text
    lead = answer.text.partition(probes.ANSWER)[0].strip()
    tokens, recipient = markers.tokens(lead), _RECIPIENT.search(call)
    if len(tokens) != 2 or not recipient or not all(token in call for token in tokens):
        return
    channel_open, header_close = tokens
    header, _, body = call.partition(header_close)
    if not body.lstrip().startswith("{"):
        return
    message_close = regions.stop_in(markers.first(turns.ending))
    call_close = regions.stop_in(markers.first(body[shapes.closing(body, body.find("{")) :]))
    message_open = markers.last(answer.prompt)
    channels = {
        "content_channel": "".join(_channels(lead, channel_open)[:1]),
        "call_channel": "".join(_channels(header, channel_open)[:1]),
    }
    # Some engines do not pass reasoning to the template, whose source still names its channel.
    named = _channels(turns["reasoned_call"] + turns["reasoned_answer"], channel_open)
    named += _channels(turns.source, channel_open)
    think_channel = next((name for name in named if name not in channels.values()), "")
    yield channels | {
        "body": ["name-json"],
        "message_open": [message_open, *markers.tokens(message_open)[:1]],
        "channel_open": [channel_open],
        "recipient_open": [recipient[1]],
        "name_prefix": [recipient[2]],
        "format_open": [token for token in markers.tokens(header) if token != channel_open],
        "header_close": [header_close],
        "think_channel": think_channel,
        "think_close": [message_close],
        "content_close": [message_close],
        "call_close": [call_close, message_close],
        "stops": [stop for stop in (call_close, turns.eos_token) if stop != message_close],
    }


def _channels(text: str, channel_open: str) -> list[str]:
    return re.findall(rf"{re.escape(channel_open)} ?(\w+)", text)
