"""A grammar for a whole reply. The engine samples only tokens that the grammar allows.

The rules for the inside of a call come from the dialect's format and the tool's schema. This file
puts the dialect's markers around them. Where a call or a JSON answer is forced, only reasoning
comes first:

    root ::= (any text up to the reasoning closer) call-opener (read_file... | grep...) call-closer

Where the model is free to call or not, prose.py supplies the text between the calls. A dialect that
routes messages by their headers has a layout of its own, which comes from its router.
"""

from collections.abc import Collection
from typing import Any

from proxy.formats.prose import Calls, Prose
from proxy.parsing.buffer import any_of
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import Format, Parameters, ReplyLayout
from proxy.parsing.format import Reasoning as Reasoning
from proxy.parsing.format import Start as Start
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser
from proxy.parsing.tools import Tools
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import NOTHING, any_text, either, text

_NO_TOOLS = Tools({})


def start_after(dialect: Dialect, reasoning: Reasoning, written: str = "") -> Start:
    """All that a grammar needs to know of a reply's text so far, which holds no answer or call."""
    if dialect.router:
        return dialect.router.start_after(dialect, written)
    if not written.strip():
        return Start(reasoning)
    parser = Parser(dialect, Options("think" if reasoning == "open" else "content"))
    parser.feed(f"{written}?\n")  # the parser waits for more text before it acts on some markers
    if parser.is_in_reasoning:
        return Start("open", any_of(dialect.think_close).begun_at_end(written))
    return Start("closed")


class ReplyGrammar:
    """Makes one grammar. `is_precomputed` is explained in proxy/schema/gbnf.py.

    `written` is the reply so far, or the `Start` that it comes to. The grammar is for the rest.
    `excluded` names the tools that the request lists but forbids, so that no misspelt name is one.
    """

    def __init__(
        self,
        dialect: Dialect,
        reasoning: Reasoning,
        is_precomputed: bool = False,
        written: str | Start = "",
        excluded: Collection[str] = (),
    ) -> None:
        start = written if isinstance(written, Start) else start_after(dialect, reasoning, written)
        self._excluded = excluded
        self._grammar = grammar = SchemaGrammar(is_precomputed)
        self._layout: ReplyLayout = (
            dialect.router.layout(grammar, dialect, start)
            if dialect.router
            else _Layout(grammar, dialect, start)
        )

    def forcing(self, tools: Parameters, one_call: bool, answer: Any = None) -> str:
        """Reasoning, then a call to one of `tools`, or else JSON that fits the schema `answer`."""
        value = None if answer is None else self._grammar.answer(answer)
        rule = self._layout.forcing(Tools(tools, self._excluded), one_call, value)
        return self._grammar.finish(rule)

    def free(
        self,
        tools: Parameters,
        one_call: bool,
        must_answer: bool = False,
        withheld: Parameters = _NO_TOOLS,
    ) -> str:
        """Any reply, so long as each call in it is to one of `tools` and fits.

        With `must_answer`, the reply cannot end before it has content or a call. With `withheld`
        in the place of `tools`, the model knows those tools and cannot open a call.
        """
        rule = self._layout.free(
            Tools(tools, self._excluded), one_call, must_answer, Tools(withheld)
        )
        return self._grammar.finish(rule)

    def up_to_content(self) -> str:
        """Only what comes before the content, for an engine that can follow it with a schema."""
        return self._grammar.finish(self._layout.up_to_content())


class _Layout:
    """The usual reply: reasoning, content and calls stand between markers of their own."""

    def __init__(self, grammar: SchemaGrammar, dialect: Dialect, start: Start) -> None:
        self._grammar = grammar
        self._dialect = dialect
        self._start = start if dialect.think_close else Start("closed")
        self._formats: dict[Format, str] = {}  # the rule for one call in each

    def forcing(self, tools: Tools, one_call: bool, answer: str | None) -> str:
        options = [self._calls(tools, one_call)] if tools else []
        if answer is not None:
            options.append(f"{self._content_opener()} {answer} {self._ending()}")
        return self._after_reasoning(either(options), tools, one_call)

    def up_to_content(self) -> str:
        return self._after_reasoning(self._content_opener(), _NO_TOOLS, False)

    def free(self, tools: Tools, one_call: bool, must_answer: bool, withheld: Tools) -> str:
        calls = self._free_calls(tools, one_call) if tools else Calls(tools, {})
        ending = self._ending() if one_call else None
        prose = Prose(self._grammar, self._dialect, calls, ending, must_answer, withheld)
        return prose.rule(self._start)

    def _after_reasoning(self, answer: str, tools: Tools, one_call: bool) -> str:
        dialect, grammar, (reasoning, begun) = self._dialect, self._grammar, self._start
        answer = grammar.define(f"{self._pause()} {answer}")
        if reasoning == "closed" or (reasoning == "optional" and not dialect.think_open):
            return answer
        # A call inside reasoning may end the reply too.
        calls = self._free_calls(tools, one_call) if tools else Calls(tools, {})
        more = [f"{text(each)} {rule}" for each, rule in calls.after_opener.items() if not one_call]
        closer = f"(ws {any_text(dialect.think_close)})?" * dialect.call_ends_reasoning
        ending = f"(ws {either(more)})* " * bool(more) + f"{closer} {self._ending()}"
        thought = Prose(grammar, dialect, calls, ending, True, _NO_TOOLS).thought(begun, answer)
        if reasoning == "open":
            return thought
        return f"{self._pause()} {any_text(dialect.think_open)} {thought} | {answer}"

    def _content_opener(self) -> str:
        dialect = self._dialect
        openers = [
            f"({any_text(each)} gap)?"
            for each in (dialect.content_open, dialect.content_lead)
            if each
        ]
        return " ".join(openers) or NOTHING

    def _ending(self) -> str:
        """What a model may want to write before it stops, though it is no end token."""
        dialect = self._dialect
        markers = dialect.content_close + dialect.drop + dialect.spelt_stops
        if not markers:
            return "gap"
        return self._grammar.define(f"gap {any_text(markers)}") + "{0,2} gap"

    def _calls(self, tools: Tools, one_call: bool) -> str:
        dialect, format = self._dialect, self._dialect.formats[0]
        inside = self._inside(format, tools, one_call)
        rest = self._closed(inside)
        opener = any_text(dialect.call_open or dialect.loose_open)
        call = f"{opener} {rest}"
        if dialect.bare != "never" and (self._is_list(format) or format.first_character):
            return f"{either([call, inside])} {self._ending()}"
        if dialect.has_bare_names:
            more = "" if one_call or opener == NOTHING else f"(gap {call})*"
            return f"{rest} {more} {self._ending()}"
        if dialect.announces_calls:
            return f"{self._announced(call, tools, one_call)} {self._ending()}"
        if dialect.section_open:
            return f"{self._sections(call, one_call)} {self._ending()}"
        more = "" if one_call or self._is_list(format) else f"({self._pause()} {call})*"
        return f"{call} {more} {self._ending()}"

    def _free_calls(self, tools: Tools, one_call: bool) -> Calls:
        dialect, grammar = self._dialect, self._grammar
        # Unforced, a model writes the format that it knows, which need not be the dialect's first.
        insides = (
            self._inside(format, tools, one_call, is_free=True) for format in dialect.formats
        )
        inside = grammar.define(either(insides))
        rest = self._closed(inside)
        calls = dict.fromkeys(dialect.call_open, rest)
        if dialect.section_open:
            section = self._in_section(f"{any_text(dialect.call_open)} {rest}", one_call)
            calls |= dict.fromkeys(dialect.section_open, grammar.define(section))
        if dialect.bare == "start":
            return Calls(tools, calls, inside)
        if dialect.loose_open and not dialect.call_open:
            return Calls(
                tools, calls, f"{text(dialect.loose_open[0])} {rest}", dialect.loose_open[0]
            )
        return Calls(tools, calls)

    def _pause(self) -> str:
        """Blank space, and any token that the model writes between the parts of its reply."""
        tokens = self._dialect.drop + self._dialect.message_start[:1]
        return f"gap ({any_text(tokens)} gap)?" if tokens else "gap"

    def _is_list(self, format: Format) -> bool:
        return self._dialect.call_list and format.takes_lists

    def _inside(self, format: Format, tools: Tools, one_call: bool, is_free: bool = False) -> str:
        """What stands between a call's opener and its closer."""
        dialect, grammar = self._dialect, self._grammar
        if format not in self._formats:
            self._formats[format] = grammar.define(format.grammar(grammar, dialect, tools))
        inside = self._formats[format]
        if not format.takes_lists:
            return inside
        calls = _repeated(inside, 'ws "," ws', one_call)
        in_a_list = f'"[" ws {calls} ws "]"'
        # Only markers around them show that several calls in a row belong together.
        is_wrapped = dialect.call_close and dialect.bare != "whole"
        in_a_row = _repeated(inside, "[,;]? ws", one_call or not is_wrapped)
        if is_free:
            return grammar.define(f"{in_a_list} | {in_a_row}")
        return grammar.define(in_a_list if dialect.call_list else in_a_row)

    def _closed(self, inside: str) -> str:
        dialect = self._dialect
        # No grammar can demand a token that ends generation, so such a closer may be left out.
        may_be_left_out = "?" * any(closer in dialect.stops for closer in dialect.call_close)
        closer = (
            f"(ws {any_text(dialect.call_close)}){may_be_left_out}" if dialect.call_close else ""
        )
        return self._grammar.define(f"ws {inside} {closer}")

    def _announced(self, call: str, tools: Tools, one_call: bool) -> str:
        """Each call is a message of its own, which may begin with its tool's name."""
        dialect, grammar = self._dialect, self._grammar
        if dialect.section_open:
            call = f"{any_text(dialect.section_open)} {self._in_section(call, one_call=True)}"
        name = grammar.choice((name, "") for name in tools)
        announcement = (
            f"{any_text(dialect.announce_open)} {name} {any_text(dialect.announce_close)}"
        )
        message = grammar.define(f"({announcement} gap)? {call}")
        closer = f"{any_text(dialect.content_close)}?" if dialect.content_close else ""
        # Some templates write an empty answer before the calls.
        empty = f"({self._content_opener()} {any_text(dialect.content_close)} {self._pause()})?"
        return f"{empty} {_repeated(message, f'{closer} {self._pause()}', one_call)}"

    def _in_section(self, call: str, one_call: bool) -> str:
        dialect = self._dialect
        calls = _repeated(call, "ws", one_call or dialect.section_holds_one_call)
        return f"ws {calls} ws {any_text(dialect.section_close)}"

    def _sections(self, call: str, one_call: bool) -> str:
        dialect = self._dialect
        inside = self._in_section(call, one_call)
        section = self._grammar.define(f"{any_text(dialect.section_open)} {inside}")
        if dialect.content_open and dialect.content_close:  # an empty answer comes first
            empty = f"({any_text(dialect.content_open)}? {text(dialect.content_close[0])})?"
            return f"{empty} {section}"
        return _repeated(section, "gap", one_call or not dialect.section_holds_one_call)


def _repeated(item: str, between: str, only_once: bool) -> str:
    return item if only_once else f"{item} ({between} {item})*"
