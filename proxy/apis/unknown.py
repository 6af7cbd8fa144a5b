"""Agents gain new kinds of items and blocks every month, and one must not end a run.

The model is shown whatever text an unknown entry holds. This one gives "The build is green.":

    {"type": "status_note", "id": "n1", "content": [{"type": "x", "text": "The build is green."}]}

An entry with no text is skipped, and its type is logged the first time that it is seen.
"""

import logging
from typing import Any

from proxy.apis.fields import Fields

log = logging.getLogger("chatsieve")

# Where the two APIs put text that is meant for the model. Ids, states and encrypted data are not.
_TEXT_KEYS = frozenset(
    ("text", "content", "output", "summary", "message", "transcript", "stdout", "stderr")
)
# The client chooses the types, so both their number and their length are bounded.
_MOST_LOGGED = 100
_LONGEST_TYPE = 64
_logged: set[str] = set()


def unknown_text(entry: Fields) -> str:
    texts = []
    pending: list[Any] = [entry.value]  # a stack, as a request may nest deeper than Python recurses
    while pending:
        value = pending.pop()
        if type(value) is str and value.strip():
            texts.append(value)
        elif type(value) is list:
            pending += reversed(value)
        elif type(value) is dict:
            pending += [value[key] for key in reversed(value) if key in _TEXT_KEYS]
    if not texts:
        log_skipped(entry)
    return "\n".join(texts)


def log_skipped(entry: Fields) -> None:
    kind = entry.need("type", str)[:_LONGEST_TYPE]
    if kind not in _logged and len(_logged) < _MOST_LOGGED:
        _logged.add(kind)
        log.info(
            "skipped %s, as the model cannot use the type %a; later ones are skipped silently",
            entry.path(),
            kind,
        )
