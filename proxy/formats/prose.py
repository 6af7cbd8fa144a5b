"""The grammar of a reply in which the model may call a tool, or not.

Reasoning and content are free, and the reply may end anywhere in them. The grammar only follows
where the text stands, much as the parser does, to know whether an opener begins a real call:

    <call>                   in content: the call's rules take over, and free text follows them
    `<call>`                 text, as is everything in a code span, a code fence or reasoning
    Write a <call> tag.      text: in mid-line, an opener before a word or a stop is only mentioned

A call that is held by mistake would be invented, while one that is missed is merely not checked.
So wherever this machine is simpler than the parser, it errs towards free text.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from proxy.parsing.dialect import Dialect
from proxy.schema.gbnf import NOTHING, Grammar
from proxy.schema.scanning import Moves, Scanner, Watch, unless_begun

_SHORTEST_FENCE = 3
_LONGEST_FENCE = 5  # a longer one counts as this long
_BLANKS = " \t\n"
_AFTER_A_MENTION = r"""(" " [a-z] | [.,;:)!?] | ["'*] [ .,;:)!?*])"""

_Place = Literal[
    "start",  # only blank space so far, in the content or since a call
    "after a call",
    "margin",  # only blank space so far on this line
    "line",
    "run",  # of backticks or tildes, which may open a span or a fence
    "span",
    "span end",
    "fenced",
    "fenced margin",
]


class _State(NamedTuple):
    is_reasoning: bool
    place: _Place
    begun: str = ""  # a marker's beginning; in a run, or in a fence's margin, the run so far
    fence: str = ""  # the run that opened it; in a run, its character if it could open one
    is_in_margin: bool = False  # said of the marker that has begun


_CONTENT = _State(False, "start")
_AFTER_A_CALL = _State(False, "after a call")


class Prose:
    """Give `after_call` to the calls' rules, and then their rules to `rule`."""

    def __init__(self, grammar: Grammar, row: Dialect) -> None:
        self._grammar = grammar
        self._row = row
        self._scanner = Scanner(grammar, self._moves)
        self._calls: Mapping[str, str] = {}
        self._bare: dict[str, str] = {}
        self._bare_call: list[str] = []
        self._watches: dict[bool, Watch] = {}  # in reasoning, and not
        self.after_call = self._scanner.name(_AFTER_A_CALL)

    def rule(
        self, in_reasoning: bool, calls: Mapping[str, str], bare_starts: Iterable[str], bare: str
    ) -> str:
        """`calls` has what follows each opener. `bare` is for calls that need none: content that
        begins with one of the `bare_starts` must be such a call."""
        row, grammar = self._row, self._grammar
        self._calls = calls
        regions = row.think_close + row.content_open
        self._watches = {
            True: Watch([*regions, *(calls if row.call_ends_reasoning else ())]),
            False: Watch([*row.think_open, *row.content_open, *calls]),
        }
        by_first: dict[str, list[str]] = {}
        for start in bare_starts:
            by_first.setdefault(start[0], []).append(start[1:])
        line = self._scanner.name(_State(False, "line"))
        for first in sorted(by_first.keys() - self._watches[False].continuing("")):
            self._bare[first] = unless_begun(grammar, by_first[first], line)
        self._bare_call = [bare] if self._bare else []
        return self._scanner.write(_State(True, "margin") if in_reasoning else _CONTENT)

    def _moves(self, state: _State) -> Moves[_State]:
        if state == _AFTER_A_CALL:  # calls with no opener may have a separator between them
            usual = self._moves(_CONTENT)
            return usual._replace(by_character={**usual.by_character, ";": _CONTENT, ",": _CONTENT})
        characters = {*_BLANKS, "`", "~", *(self._bare if state == _CONTENT else ())}
        if not state.place.startswith("fenced"):
            characters |= self._watches[state.is_reasoning].characters(state.begun)
        elif state.place == "fenced":
            characters |= self._watches[False].continuing(state.begun)
        steps = {char: self._after(state, char) for char in characters}
        exits = [NOTHING, *(self._bare_call if state == _CONTENT else ())]
        return Moves(steps, self._after(state, "\0"), exits)

    def _after(self, state: _State, char: str) -> _State | str:
        if state.place.startswith("fenced"):
            return self._in_fence(state, char)
        if state.place == "run":
            return self._in_run(state, char)
        if state.place == "span" and char != "\n":
            return state._replace(place="span end") if char == "`" else state
        if state.place == "span end" and char == "`":
            return state
        if state == _CONTENT and char in self._bare:
            return self._bare[char]
        return self._in_text(state, char)

    def _in_text(self, state: _State, char: str) -> _State | str:
        is_reasoning, in_margin = state.is_reasoning, state.place in ("start", "margin")
        if char == "`" or (char == "~" and in_margin and not is_reasoning):
            return _State(is_reasoning, "run", char, char * (in_margin and not is_reasoning))
        marker, begun = self._watches[is_reasoning].after(state.begun + char)
        was_in_margin = in_margin or (
            state.is_in_margin and state.begun + char == (marker or begun)
        )
        if marker in self._calls:
            return self._after_opener(marker, is_reasoning, was_in_margin)
        if marker in self._row.think_open and not is_reasoning:
            return _State(True, "margin") if was_in_margin else _State(False, "line")
        if marker:
            return _CONTENT
        if not begun and char in _BLANKS and (in_margin or char == "\n"):
            return state if in_margin else _State(is_reasoning, "margin")
        return _State(is_reasoning, "line", begun, is_in_margin=bool(begun) and was_in_margin)

    def _after_opener(self, opener: str, is_reasoning: bool, in_margin: bool) -> str:
        row, line = self._row, self._scanner.name(_State(is_reasoning, "line"))
        options = [self._calls[opener]]
        if not in_margin:
            options.append(f"{_AFTER_A_MENTION} {line}")
        # A further spelling, such as <action>, may be an ordinary tag with words in it.
        if opener in row.call_open[1:] and row.formats[0].first_character:
            options.append(f"gap [a-zA-Z] {line}")
        return self._grammar.define(" | ".join(options))

    def _in_run(self, state: _State, char: str) -> _State | str:
        run = state.begun
        if char == run[0]:
            return state._replace(begun=(run + char)[:_LONGEST_FENCE]) if state.fence else state
        if state.fence and len(run) >= _SHORTEST_FENCE:
            # An opener may itself be a fence, as ```call is.
            return self._in_fence(_State(False, "fenced", run, run), char)
        return self._after(_State(state.is_reasoning, "span" if run[0] == "`" else "line"), char)

    def _in_fence(self, state: _State, char: str) -> _State | str:
        fence, written = state.fence, state.begun + char
        inside = _State(False, "fenced", fence=fence)
        if state.place == "fenced":
            if state.begun and written in self._calls:
                return self._calls[written]
            if state.begun and char in self._watches[False].continuing(state.begun):
                return inside._replace(begun=written)
        elif state.begun == fence and char in _BLANKS:
            return _State(False, "margin" if char == "\n" else "line")
        elif char == fence[0]:
            return state._replace(begun=written[: len(fence)])
        elif char in _BLANKS and not state.begun:
            return state
        return inside._replace(place="fenced margin") if char == "\n" else inside
