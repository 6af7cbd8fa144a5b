"""The grammar of a reply in which the model may call a tool, or not.

Reasoning and content are free. The grammar only follows where the text stands, much as the parser
does. At an opener it follows two readings, a call and more text, and drops the second once the text
can be nothing but a call, as beginnings.py decides:

    <call>{"name": "r        the call's rules take over, and free text follows them
    Write a <call> tag.      text, whatever follows the opener short of a call
    `<call>{"name": "r       text, as is everything in a code span, a code fence or reasoning

A call that is held by mistake would be invented, while one that is missed is merely not checked.
So wherever this machine is simpler than the parser, it errs towards free text.

The same machine keeps a reply from ending before it has an answer, and keeps a model from calling
tools that are withheld. It turns such a model at the opener itself if that begins a sentence, since
its second choice there is an answer. In mid-sentence the opener is taken for a mention.
"""

from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple

from proxy.formats import beginnings
from proxy.formats.beginnings import BLANKS, RARE_BLANKS, Barred, Patterns
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import Start
from proxy.parsing.tools import Tools
from proxy.schema.gbnf import NOTHING, Grammar, any_text
from proxy.schema.scanning import Moves, Scanner, Watch

_SHORTEST_FENCE = 3
_LONGEST_FENCE = 5  # a longer one counts as this long
_MOST_BLANKS = 4  # before an answer that is owed, or the model could fill its reply with them
_SENTENCE_ENDS = ".:!?。：！？"
_OTHER = "\0"  # stands for every character that has no move of its own
_NONE: Patterns = frozenset()

_Place = Literal[
    "start",  # only blank space so far, in the content or since a call
    "after a call",
    "margin",  # only blank space so far on this line
    "sentence",  # only blank space since a sentence ended
    "line",
    "leading opener",  # the content so far is an opener, and the reply cannot end with that
    "run",  # of backticks or tildes, which may open a span or a fence
    "span",
    "span end",
    "thought span",  # a span in reasoning that quotes no marker, so that the closer counts in it
    "fenced",
    "fenced margin",
]


class Calls(NamedTuple):
    """The rules for calls to `tools`."""

    tools: Tools
    after_opener: Mapping[str, str]
    bare: str = ""  # for a call that begins the content and has no sure opener
    lead: str = ""  # the loose opener that `bare` begins with


class _State(NamedTuple):
    is_reasoning: bool
    place: _Place  # while a marker has begun, the place where it did
    begun: str = ""  # a marker's beginning; in a run, or in a fence's margin, the run so far
    fence: str = ""  # the run that opened it; in a run, its character if it could open one
    blanks: int | None = None  # counted while an answer is owed and only markers have come
    barred: Patterns = _NONE  # what the text may not go on with


_Step = _State | str | None


class Prose:
    """`ending` follows a call that must be the reply's last. With None, more text may follow."""

    def __init__(
        self,
        grammar: Grammar,
        dialect: Dialect,
        calls: Calls,
        ending: str | None,
        must_answer: bool,
        withheld: Tools,
    ) -> None:
        self._grammar = grammar
        self._dialect = dialect
        self._calls = calls
        self._must_answer = must_answer
        self._withheld = withheld
        self._scanner = Scanner(grammar, self._moves)
        self._after_call = ending or self._scanner.name(_State(False, "after a call"))
        self._start = _State(False, "start", blanks=0 if must_answer else None)
        self._content: _State | str = self._start  # what follows reasoning
        self._openers = dict.fromkeys(calls.after_opener, dialect)
        self._barred = Barred()
        if withheld:
            self._openers = beginnings.withheld_openers(dialect)
            self._barred = beginnings.withheld(dialect, withheld)
        elif calls.bare:
            self._barred = Barred(at_start=beginnings.bare(dialect, calls.tools, calls.lead))
        stops = set(dialect.stops) - set(dialect.dropped)
        self._stops = beginnings.telling_parts(stops, dialect.markers)
        self._advance = cache(lambda old, new: beginnings.advance(old | new))
        self._sentence_ends = _SENTENCE_ENDS * bool(withheld or beginnings.heeds_sentences(dialect))

        counts_calls = must_answer or withheld or dialect.call_ends_reasoning
        closers = dialect.think_close + dialect.content_open
        in_content = (*dialect.think_open, *dialect.content_open, *self._openers)
        self._in_reasoning = Watch([*closers, *(self._openers if counts_calls else ())])
        self._in_thought_span = Watch(closers)
        self._in_content = Watch(in_content)
        silent = dialect.content_close + dialect.content_lead + dialect.drop
        self._before_answer = Watch([*in_content, *closers, *silent, *dialect.message_start[:1]])

    def rule(self, start: Start) -> str:
        is_open = start.reasoning == "open"
        return self._scanner.write(_State(True, "margin", start.begun) if is_open else self._start)

    def thought(self, begun: str, answer: str) -> str:
        """Reasoning from the `begun` part of its closer on, and then the rule `answer`."""
        self._content = answer
        return self._scanner.write(_State(True, "margin", begun))

    def _moves(self, state: _State) -> Moves[_State]:
        if state.place == "after a call":  # calls with no opener may have a separator between them
            start = _State(False, "start")
            usual = self._moves(start)
            return usual._replace(by_character={**usual.by_character, ";": start, ",": start})
        barred = self._advance(state.barred, self._barred_from(state))
        characters = {*BLANKS, "`", "~", *self._sentence_ends, *barred}
        characters |= self._watch(state).characters(state.begun)
        steps = {char: self._step(state, barred.get(char, _NONE), char) for char in characters}
        if state.blanks is not None:
            steps |= dict.fromkeys(RARE_BLANKS)
        owes_answer = self._must_answer and (state.is_reasoning or state.blanks is not None)
        exits = [] if owes_answer or state.place == "leading opener" else [NOTHING]
        if self._calls.bare and state.place == "start" and not state.begun:
            exits.append(f"{self._calls.bare} {self._after_call}")
        return Moves(steps, self._step(state, _NONE, _OTHER), exits)

    def _barred_from(self, state: _State) -> Patterns:
        """The patterns that may not begin at this place."""
        if state.begun or state.place not in ("start", "margin", "sentence", "line"):
            return _NONE
        barred = _NONE if state.is_reasoning else self._barred.in_content
        if state.place != "line":
            barred |= self._barred.at_sentence
        if state.place == "start":
            barred |= self._barred.at_start
        return barred | self._stops if state.blanks is not None else barred

    def _watch(self, state: _State) -> Watch:
        if state.is_reasoning:
            return self._in_thought_span if state.place == "thought span" else self._in_reasoning
        return self._in_content if state.blanks is None else self._before_answer

    def _step(self, state: _State, barred: Patterns, char: str) -> _Step:
        return None if "" in barred else self._after(state._replace(barred=barred), char)

    def _after(self, state: _State, char: str) -> _Step:
        if state.place.startswith("fenced"):
            return self._in_fence(state, char)
        if state.place == "run":
            return self._in_run(state, char)
        if state.place in ("span", "thought span") and char != "\n":
            return self._in_span(state, char)
        if state.place == "span end" and char == "`":
            return state
        if state.place in ("span", "thought span", "span end"):
            state = state._replace(place="line", begun="")
        return self._in_text(state, char)

    def _in_span(self, state: _State, char: str) -> _Step:
        if char == "`":
            return state._replace(place="span end", begun="")
        if state.place == "span":
            return state
        marker, begun = self._in_thought_span.after(state.begun + char)
        return self._content if marker else state._replace(begun=begun)

    def _in_text(self, state: _State, char: str) -> _Step:
        dialect, is_reasoning = self._dialect, state.is_reasoning
        marker, begun = self._watch(state).after(state.begun + char)
        line = _State(is_reasoning, "line", barred=state.barred)
        if state.begun and state.begun + char != (marker or begun):
            state = line  # what had begun was ordinary text
        in_margin = state.place in ("start", "margin")
        if char == "`" or (char == "~" and in_margin and not is_reasoning):
            return line._replace(place="run", begun=char, fence=char * in_margin)
        if marker in self._openers:
            return self._after_opener(marker, state, line)
        if marker in dialect.think_open and not is_reasoning:
            return _State(True, "margin") if in_margin else line
        if marker:
            return self._content
        if begun:
            return state._replace(begun=begun, blanks=None if state.blanks is None else 0)
        if char in BLANKS and state.blanks is not None:
            return state._replace(blanks=state.blanks + 1) if state.blanks < _MOST_BLANKS else None
        if char in BLANKS and (in_margin or char != "\n" or state.place == "leading opener"):
            return state
        if char == "\n":
            return line._replace(place="margin")
        return line._replace(place="sentence") if char in self._sentence_ends else line

    def _after_opener(self, opener: str, state: _State, text: _State) -> _Step:
        """`state` is where the opener began, and `text` where it leads if it opens no call."""
        dialect, wrapper = self._dialect, self._openers[opener]
        # Following every name through free text would cost xgrammar many seconds.
        names = () if self._grammar.is_precomputed else self._withheld or self._calls.tools
        if self._withheld:
            barred = beginnings.after_withheld_opener(wrapper, opener, names)
            return text._replace(barred=text.barred | barred)
        if text.barred:  # it stands in a section, whose opener has started the call's rules
            return text
        call = f"{self._calls.after_opener[opener]} {self._after_call}"
        if state.is_reasoning and not dialect.call_ends_reasoning:
            # A draft is never held. But a whole call may end the reasoning, or the reply.
            closed = f"ws ({any_text(dialect.think_close)} {self._after_call})?"
            call = f"{self._calls.after_opener[opener]} {closed}"
        elif state.blanks is not None:  # a bare opener or an empty section would be no answer
            return call
        else:
            barred = beginnings.after_opener(dialect, opener, names, state.place != "line")
            if state.place in ("start", "margin", "fenced"):
                barred |= beginnings.after_opener_in_margin(dialect, opener)
            text = text._replace(barred=barred)
            if state.place == "start" and (
                more := beginnings.after_leading_opener(dialect, opener)
            ):
                text = text._replace(place="leading opener", barred=barred | more)
        return self._grammar.define(f"{call} | {self._scanner.name(text)}")

    def _in_run(self, state: _State, char: str) -> _Step:
        run, after = state.begun, state._replace(begun="", fence="")
        if char == run[0]:
            longest = _LONGEST_FENCE if state.fence else _SHORTEST_FENCE
            return state._replace(begun=(run + char)[:longest])
        if state.fence and len(run) >= _SHORTEST_FENCE and not state.is_reasoning:
            # An opener may itself be a fence, as ```call is.
            return self._in_fence(state._replace(place="fenced", fence=run), char)
        if run[0] != "`":
            return self._after(after._replace(place="line"), char)
        begins_marker = char in self._in_reasoning.continuing("")
        quotes_marker = begins_marker and len(run) < _SHORTEST_FENCE
        is_unsure = begins_marker and not (quotes_marker or state.fence)
        if is_unsure and state.is_reasoning and self._must_answer:
            return None  # whether the parser takes this marker for quoted depends on later text
        hides_markers = quotes_marker or not state.is_reasoning
        return self._after(after._replace(place="span" if hides_markers else "thought span"), char)

    def _in_fence(self, state: _State, char: str) -> _Step:
        fence, written = state.fence, state.begun + char
        inside = state._replace(place="fenced", begun="")
        if state.place == "fenced":
            if state.begun and written in self._openers:
                return self._after_opener(written, state, inside)
            if state.begun and char in self._in_content.continuing(state.begun):
                return inside._replace(begun=written)
        elif state.begun == fence and char in BLANKS:
            return _State(False, "margin" if char == "\n" else "line")
        elif char == fence[0]:
            return state._replace(begun=written[: len(fence)])
        elif char in BLANKS and not state.begun:
            return state
        return inside._replace(place="fenced margin") if char == "\n" else inside
