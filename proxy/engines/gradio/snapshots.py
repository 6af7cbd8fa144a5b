"""Turns snapshots of a growing text into deltas, for an engine that sends all of it each time.

Such a text is made for a screen, where it can be changed. A client's stream cannot be. So a piece
is passed on only when two snapshots in a row agree on it:

    snapshot     passed on
    "…"
    "It▌"
    "It adds▌"   "It"
    "It adds."   " adds"
    the end      "."

If the text changes in a place that was already passed on, nothing more goes out until the end.
Then we find where the client's copy stops in the final text, and send what follows that place.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence

from proxy.warnings import warn_once

_CURSORS = "▌▍▎▏▊▋█▮"
# What is often drawn after the text so far. U+FFFD is half of a character.
_UNSETTLED = f" \t\r\n.…\ufffd{_CURSORS}"
_NO_TEXT = re.compile(rf"[\s.…⋯⏳{_CURSORS}]*")
_STATUS = re.compile(
    r"\W*(thinking|loading|generating|processing|working|typing|please wait)\W*", re.IGNORECASE
)
_LETTER = re.compile(r"[^\W_]")
_ANCHOR = 16  # how many of the last letters sent must be found again


class Follower:
    def __init__(self, holds: Sequence[str] = (), stops: Sequence[str] = ()) -> None:
        """The text from any of `holds` on is taken from the last snapshot alone. It ends before
        any of `stops`."""
        self.stop_word: str | None = None
        self._holds = holds
        self._stops = stops
        self._last = ""
        self._sent = ""

    def see(self, snapshot: str, is_done: bool = False) -> str:
        """What can be passed on now. `is_done` says that the engine has moved on to other text."""
        before, self._last = self._last, snapshot.lstrip()
        text = self._last[: _shared(before, self._last)]
        markers = (*self._holds, *self._stops)
        text = _without_begun(text[: _first(markers, text)[0]], markers)
        text = text.rstrip(_CURSORS if is_done else _UNSETTLED)
        if len(text) <= len(self._sent) or not text.startswith(self._sent):
            return ""
        if _STATUS.fullmatch(text):
            return ""
        new, self._sent = text[len(self._sent) :], text
        return new

    def finish(self, snapshot: str) -> str:
        """All that is still to be passed on."""
        text = "" if is_placeholder(snapshot) else snapshot.rstrip(_CURSORS)
        end, self.stop_word = _first(self._stops, text)
        text = text[:end].lstrip()
        if text.startswith(self._sent):
            return text[len(self._sent) :]
        warn_once(
            "the engine changed text that it had already sent, so a streamed reply may differ "
            "from its final one; a request without `stream` gets the final one"
        )
        held, _ = _first(self._holds, text)
        return _after(self._sent, text[:held]) + text[held:]


def is_placeholder(text: str) -> bool:
    return bool(_NO_TEXT.fullmatch(text))


def _after(sent: str, text: str) -> str:
    """The part of `text` that a client still lacks, who was sent an earlier version's start."""
    if text.strip() in sent:
        return text[len(text.rstrip()) :]
    # Only letters and digits are compared, as most changes are to spacing and markup.
    places = [letter.end() for letter in _LETTER.finditer(text)]
    letters, theirs = "".join(_LETTER.findall(text)), "".join(_LETTER.findall(sent))
    anchor = theirs[-_ANCHOR:]
    found = (letters.rfind(anchor, 0, len(theirs)), letters.find(anchor, len(theirs) - len(anchor)))
    if ends := [at + len(anchor) for at in found if at >= 0 and anchor]:
        end = min(ends, key=lambda end: abs(end - len(theirs)))
        punctuation = sent[sent.rindex(anchor[-1]) + 1 :]
        return text[places[end - 1] :].removeprefix(punctuation)
    # It is another text. So that no word is spliced, it goes on in a new paragraph.
    shared = _shared(sent, text)
    return "\n\n" + text[max(text.rfind(space, 0, shared) for space in " \n") + 1 :]


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    if other.startswith(one):
        return len(one)
    return bisect_left(range(1, len(one) + 1), True, key=lambda n: not other.startswith(one[:n]))


def _first(markers: Sequence[str], text: str) -> tuple[int, str | None]:
    found = [(at, marker) for marker in markers if (at := text.find(marker)) >= 0]
    return min(found) if found else (len(text), None)


def _without_begun(text: str, markers: Sequence[str]) -> str:
    """The text, less an ending that may grow into one of the markers."""
    sizes = (n for each in markers for n in range(1, len(each)) if text.endswith(each[:n]))
    return text[: len(text) - max(sizes, default=0)]
