"""Finds reasoning that goes round in an exact cycle.

    Wait, let me count again. There are four. Wait, let me count again. There are four. Wait, ...

At fixed steps, we look at a window of the latest text, so the time is linear. The text loops if its
end has repeated itself for a few thousand characters, and for more than three whole rounds. What
repeats must be prose, because the rows of a table and the items of an array may rightly be equal.
"""

import re

_STEP = 256  # characters between two looks
_LEAST_REPEATED = 2400
_LONGEST_CYCLE = 5000
_INTO_FOURTH_ROUND = 100
_WINDOW = 3 * _LONGEST_CYCLE + _INTO_FOURTH_ROUND

_CELL_BORDER = re.compile(r"[|│\t]|</t[dh]>")
_SENTENCE_END = re.compile(r"\w\W{0,3}?(?:[.!?…।؟۔]\s|[。！？][^\"”<])")
_DATA = re.compile(r"""["\[\]{}<>]|',|,\S|\S {2,}\S""")
# From Thai on, scripts put no space between words, so each of their letters counts as one.
_WORD = re.compile(r"(?=[\u0e00-\U0010ffff])[^\W\d_]|[^\W\d_]+")


class LoopDetector:
    def __init__(self, spares_data: bool = True) -> None:
        self._spares_data = spares_data
        self._window = ""
        self._unseen = ""
        self._is_in_array = False

    def feed(self, text: str) -> bool:
        """Whether the text so far ends in a loop."""
        self._unseen += text
        if len(self._unseen) < _STEP:
            return False
        text, self._unseen = self._unseen, ""
        opened, closed = text.rfind("["), text.rfind("]")
        if opened != closed:
            self._is_in_array = opened > closed
        self._window = (self._window + text)[-_WINDOW:]
        cycle = _cycle_at_end(self._window)
        if not self._spares_data:
            return bool(cycle)
        return any(_is_prose(line, self._is_in_array) for line in _whole_lines(cycle))


def _cycle_at_end(text: str) -> str:
    backwards = text[::-1]  # Python searches in linear time only from the left
    size = backwards.find(backwards[:_LEAST_REPEATED], 1)
    repeated = 2 * size + _INTO_FOURTH_ROUND
    is_cycle = size > 0 and backwards[:repeated] == backwards[size : size + repeated]
    return text[-size:] if is_cycle else ""


def _whole_lines(cycle: str) -> list[str]:
    """A cycle is found from any point inside it, so it is unrolled first."""
    lines = (cycle * 3).splitlines(keepends=True)
    return lines[1:-1] or lines


def _is_prose(line: str, is_in_array: bool) -> bool:
    words = _WORD.findall(line)
    if not words or len(_CELL_BORDER.findall(line)) > 1:
        return False
    if _SENTENCE_END.search(line):
        return True
    is_mostly_words = 2 * sum(map(len, words)) > len(line.strip())
    return len(set(words)) > 1 and is_mostly_words and not (is_in_array or _DATA.search(line))
