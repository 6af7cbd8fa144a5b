"""Keeps only the logprobs of tokens that reached the client whole, as content."""

import codecs
from collections import deque

from proxy.jsonio import Json
from proxy.parsing.events import Event, Text

# Entries and text disagree where the server trimmed space, hid a token or cut a stop word.
_SEARCH_AHEAD = 16


class ContentLogprobs:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._text = ""  # the raw text that no entry has been matched to yet
        self._offset = 0  # where that begins
        self._part_of_a_character: list[Json] = []
        self._unplaced: deque[tuple[str, list[Json]]] = deque()
        self._placed: deque[tuple[int, int, list[Json]]] = deque()
        self._content: deque[tuple[int, int]] = deque()

    def sift(self, text: str, entries: list[Json], events: list[Event]) -> list[Json]:
        """The entries, new or held from before, that `events` show to be content."""
        self._text += text
        for entry in entries:
            self._add(entry)
        self._place()
        for event in events:
            if isinstance(event, Text) and event.region == "content" and event.start >= 0:
                joins = self._content and self._content[-1][1] == event.start
                start = self._content.pop()[0] if joins else event.start
                self._content.append((start, event.start + len(event.text)))
        kept = []
        while self._placed and self._content and self._placed[0][1] <= self._content[-1][1]:
            start, end, group = self._placed.popleft()
            while self._content[0][1] < end:
                self._content.popleft()
            if self._content[0][0] <= start:
                kept += group
        return kept

    def _add(self, entry: Json) -> None:
        try:
            token = self._decode(bytes(list(entry["bytes"])))
        except (KeyError, TypeError, ValueError):
            token = str(entry.get("token") or "")
        if token or entry.get("bytes"):
            self._part_of_a_character.append(entry)
        if token:
            self._unplaced.append((token, self._part_of_a_character))
            self._part_of_a_character = []

    def _place(self) -> None:
        at = 0
        while self._unplaced:
            token, group = self._unplaced[0]
            if len(self._text) - at < len(token) and token.startswith(self._text[at:]):
                break  # its text has not all come
            self._unplaced.popleft()
            # llama-server gives a character of several tokens one entry, and some text none.
            found = self._text.find(token, at, at + len(token) + _SEARCH_AHEAD)
            if found == at or (found > at and at + self._offset > 0):
                at = found + len(token)
                self._placed.append((self._offset + found, self._offset + at, group))
            elif not at + self._offset and self._text.startswith(token.lstrip()):
                at = len(token.lstrip())  # the server trimmed the reply's start
        self._text, self._offset = self._text[at:], self._offset + at
