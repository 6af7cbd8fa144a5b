"""For models whose reply is a series of messages, each with the same start:

    <from>assistant<plan>Look first.<over><from>assistant<say>One moment.<over>

Such a model may also begin a call's message with the tool's name, which the call then repeats.
"""

import re

from proxy.formats.derivation import markers, probes
from proxy.formats.derivation.turns import Turns
from proxy.jsonio import Json

# An engine may not pass reasoning under the key that a template reads. Its source still shows it.
_WRITES_REASONING = re.compile(
    r"""["']([^"'\n]{3,80})["']\s?[+~]\s?\w{1,20}(?:\.|\[["'])reasoning\w{0,20}(?:["']\])?
    \s?[+~]\s?["']([^"'\n]{3,60})["']""",
    re.VERBOSE,
)


def find(turns: Turns) -> Json:
    """The fields for reasoning and content, or none if a reply is one message."""
    role = markers.last(turns["prompt"])
    before, thought, after = turns["reasoned_answer"].partition(probes.THOUGHT)
    if not thought:
        if not (written := _WRITES_REASONING.search(turns.source)):
            return {}
        before, after = written[1], written[2] + role
    closer = markers.first(after)
    following = after.lstrip().removeprefix(closer).lstrip()
    lead = turns["answer"].partition(probes.ANSWER)[0]
    for start in (role, markers.first(following)):
        if markers.tokens(start) and following.startswith(start) and start in before:
            opener = before.rpartition(start)[2].strip()
            if opener and opener != closer and start in lead:
                return {
                    "message_start": [start],
                    "think_open": [opener],
                    "think_close": [closer],
                    "content_open": list(filter(None, [lead.rpartition(start)[2].strip()])),
                    "content_close": [closer],
                }
    return {}


def without_announcement(head: str, between: str, tail: str, found: Json) -> tuple[Json, str, str]:
    """The fields for the name that announces a call, and the text before a call and between two,
    as it would be with one message and no such name."""
    fields: Json = {}
    opener, name, rest = head.partition(probes.PLAIN.name)
    if name:
        closer = markers.first(rest)
        closer = closer if any(item.endswith(closer) for item in found["content_open"]) else ""
        fields = {"announces_calls": True, "announce_open": [opener], "announce_close": [closer]}
        head = rest.removeprefix(closer).strip()
        between = between.replace(opener + probes.NESTED.name + closer, "")
    ends, start, begins = between.partition(found["message_start"][0])
    message_close = found["content_close"][0]
    if start and not tail.lstrip().startswith(ends.strip()):
        ends = ends.strip().removesuffix(message_close)
    return fields, head, f"{ends}\n{begins.strip()}".strip()
