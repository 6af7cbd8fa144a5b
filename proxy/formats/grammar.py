"""A grammar for a whole reply. The engine samples only tokens that the grammar allows.

The rules for the inside of a call come from the row's format and the tool's schema. This file puts
the row's markers around them. Where a call or a JSON answer is forced, only reasoning comes first:

    root ::= (any text up to the reasoning closer) call-opener (read_file... | grep...) call-closer

Where the model is free to call or not, prose.py supplies the text between the calls. A row that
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


def start_after(row: Dialect, reasoning: Reasoning, written: str = "") -> Start:
    """All that a grammar needs to know of a reply's text so far, which holds no answer or call."""
    if row.router:
        return row.router.start_after(row, written)
    if not written.strip():
        return Start(reasoning)
    parser = Parser(row, Options("think" if reasoning == "open" else "content"))
    parser.feed(f"{written}?\n")  # the parser waits for more text before it acts on some markers
    if parser.is_in_reasoning:
        return Start("open", any_of(row.think_close).begun_at_end(written))
    return Start("closed")


class ReplyGrammar:
    """Makes one grammar. `is_precomputed` is explained in proxy/schema/gbnf.py.

    `written` is the reply so far, or the `Start` that it comes to. The grammar is for the rest.
    `excluded` names the tools that the request lists but forbids, so that no misspelt name is one.
    """

    def __init__(
        self,
        row: Dialect,
        reasoning: Reasoning,
        is_precomputed: bool = False,
        written: str | Start = "",
        excluded: Collection[str] = (),
    ) -> None:
        start = written if isinstance(written, Start) else start_after(row, reasoning, written)
        self._excluded = excluded
        self._grammar = grammar = SchemaGrammar(is_precomputed)
        self._layout: ReplyLayout = (
            row.router.layout(grammar, row, start) if row.router else _Layout(grammar, row, start)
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

    def __init__(self, grammar: SchemaGrammar, row: Dialect, start: Start) -> None:
        self._grammar = grammar
        self._row = row
        self._start = start if row.think_close else Start("closed")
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
        prose = Prose(self._grammar, self._row, calls, ending, must_answer, withheld)
        return prose.rule(self._start)

    def _after_reasoning(self, answer: str, tools: Tools, one_call: bool) -> str:
        row, grammar, (reasoning, begun) = self._row, self._grammar, self._start
        answer = grammar.define(f"{self._pause()} {answer}")
        if reasoning == "closed" or (reasoning == "optional" and not row.think_open):
            return answer
        # A call inside reasoning may end the reply too.
        calls = self._free_calls(tools, one_call) if tools else Calls(tools, {})
        more = [f"{text(each)} {rule}" for each, rule in calls.after_opener.items() if not one_call]
        closer = f"(ws {any_text(row.think_close)})?" * row.call_ends_reasoning
        ending = f"(ws {either(more)})* " * bool(more) + f"{closer} {self._ending()}"
        thought = Prose(grammar, row, calls, ending, True, _NO_TOOLS).thought(begun, answer)
        if reasoning == "open":
            return thought
        return f"{self._pause()} {any_text(row.think_open)} {thought} | {answer}"

    def _content_opener(self) -> str:
        row = self._row
        openers = [
            f"({any_text(each)} gap)?" for each in (row.content_open, row.content_lead) if each
        ]
        return " ".join(openers) or NOTHING

    def _ending(self) -> str:
        """What a model may want to write before it stops, though it is no end token."""
        row = self._row
        markers = row.content_close + row.drop + row.spelt_stops
        if not markers:
            return "gap"
        return self._grammar.define(f"gap {any_text(markers)}") + "{0,2} gap"

    def _calls(self, tools: Tools, one_call: bool) -> str:
        row, format = self._row, self._row.formats[0]
        body = self._body(format, tools, one_call)
        rest = self._closed(body)
        opener = any_text(row.call_open or row.loose_open)
        call = f"{opener} {rest}"
        if row.bare != "never" and (self._is_list(format) or format.first_character):
            return f"{either([call, body])} {self._ending()}"
        if row.has_bare_names:
            more = "" if one_call or opener == NOTHING else f"(gap {call})*"
            return f"{rest} {more} {self._ending()}"
        if row.announces_calls:
            return f"{self._announced(call, tools, one_call)} {self._ending()}"
        if row.section_open:
            return f"{self._sections(call, one_call)} {self._ending()}"
        more = "" if one_call or self._is_list(format) else f"({self._pause()} {call})*"
        return f"{call} {more} {self._ending()}"

    def _free_calls(self, tools: Tools, one_call: bool) -> Calls:
        row, grammar = self._row, self._grammar
        # Unforced, a model writes the format that it knows, which need not be the row's first.
        bodies = (self._body(format, tools, one_call, is_free=True) for format in row.formats)
        body = grammar.define(either(bodies))
        rest = self._closed(body)
        calls = dict.fromkeys(row.call_open, rest)
        if row.section_open:
            inside = self._in_section(f"{any_text(row.call_open)} {rest}", one_call)
            calls |= dict.fromkeys(row.section_open, grammar.define(inside))
        if row.bare == "start":
            return Calls(tools, calls, body)
        if row.loose_open and not row.call_open:
            return Calls(tools, calls, f"{text(row.loose_open[0])} {rest}", row.loose_open[0])
        return Calls(tools, calls)

    def _pause(self) -> str:
        """Blank space, and any token that the model writes between the parts of its reply."""
        tokens = self._row.drop + self._row.message_start[:1]
        return f"gap ({any_text(tokens)} gap)?" if tokens else "gap"

    def _is_list(self, format: Format) -> bool:
        return self._row.call_list and format.takes_lists

    def _body(self, format: Format, tools: Tools, one_call: bool, is_free: bool = False) -> str:
        """What stands between a call's opener and its closer."""
        row, grammar = self._row, self._grammar
        if format not in self._formats:
            self._formats[format] = grammar.define(format.grammar(grammar, row, tools))
        body = self._formats[format]
        if not format.takes_lists:
            return body
        calls = _repeated(body, 'ws "," ws', one_call)
        in_a_list = f'"[" ws {calls} ws "]"'
        # Only markers around them show that several calls in a row belong together.
        is_wrapped = row.call_close and row.bare != "whole"
        in_a_row = _repeated(body, "[,;]? ws", one_call or not is_wrapped)
        if is_free:
            return grammar.define(f"{in_a_list} | {in_a_row}")
        return grammar.define(in_a_list if row.call_list else in_a_row)

    def _closed(self, body: str) -> str:
        row = self._row
        # No grammar can demand a token that ends generation, so such a closer may be left out.
        may_be_left_out = "?" * any(closer in row.stops for closer in row.call_close)
        closer = f"(ws {any_text(row.call_close)}){may_be_left_out}" if row.call_close else ""
        return self._grammar.define(f"ws {body} {closer}")

    def _announced(self, call: str, tools: Tools, one_call: bool) -> str:
        """Each call is a message of its own, which may begin with its tool's name."""
        row, grammar = self._row, self._grammar
        if row.section_open:
            call = f"{any_text(row.section_open)} {self._in_section(call, one_call=True)}"
        name = grammar.choice((name, "") for name in tools)
        announcement = f"{any_text(row.announce_open)} {name} {any_text(row.announce_close)}"
        message = grammar.define(f"({announcement} gap)? {call}")
        closer = f"{any_text(row.content_close)}?" if row.content_close else ""
        # Some templates write an empty answer before the calls.
        empty = f"({self._content_opener()} {any_text(row.content_close)} {self._pause()})?"
        return f"{empty} {_repeated(message, f'{closer} {self._pause()}', one_call)}"

    def _in_section(self, call: str, one_call: bool) -> str:
        row = self._row
        calls = _repeated(call, "ws", one_call or row.section_holds_one_call)
        return f"ws {calls} ws {any_text(row.section_close)}"

    def _sections(self, call: str, one_call: bool) -> str:
        row = self._row
        inside = self._in_section(call, one_call)
        section = self._grammar.define(f"{any_text(row.section_open)} {inside}")
        if row.content_open and row.content_close:  # an empty answer comes first
            empty = f"({any_text(row.content_open)}? {text(row.content_close[0])})?"
            return f"{empty} {section}"
        return _repeated(section, "gap", one_call or not row.section_holds_one_call)


def _repeated(item: str, between: str, only_once: bool) -> str:
    return item if only_once else f"{item} ({between} {item})*"
