"""A grammar for a whole reply. The engine samples only tokens that the grammar allows.

The rules for the inside of a call come from the row's format and the tool's schema. This file puts
the row's markers around them. Where a call or a JSON answer is forced, only reasoning comes first:

    root ::= (any text up to the reasoning closer) call-opener (read_file... | grep...) call-closer

Where the model is free to call or not, prose.py supplies the text between the calls. A row that
routes messages by their headers has a layout of its own, which comes from its router.
"""

from collections.abc import Iterator
from typing import Any, Literal

from proxy.formats.prose import Prose
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import Format, ReplyLayout, Tools
from proxy.schema.compiler.grammar import SchemaGrammar
from proxy.schema.gbnf import NOTHING, any_text, either, text

# The prompt has opened reasoning, leaves that to the model, or has closed it.
Reasoning = Literal["open", "optional", "closed"]


class ReplyGrammar:
    """Makes one grammar. `is_precomputed` is explained in proxy/schema/gbnf.py."""

    def __init__(self, row: Dialect, reasoning: Reasoning, is_precomputed: bool = False) -> None:
        self._grammar = grammar = SchemaGrammar(is_precomputed)
        self._layout: ReplyLayout = (
            row.router.layout(grammar, row) if row.router else _Layout(grammar, row, reasoning)
        )

    def forcing(self, tools: Tools, one_call: bool, answer: Any = None) -> str:
        """Reasoning, then a call to one of `tools`, or else JSON that fits the schema `answer`."""
        layout = self._layout
        options = [layout.calls(tools, one_call)] if tools else []
        if answer is not None:
            value = self._grammar.answer(answer)
            options.append(f"{layout.content_opener()} {value} {layout.ending()}")
        return self._grammar.finish(layout.after_reasoning(either(options)))

    def free(self, tools: Tools, one_call: bool) -> str:
        """Any reply, so long as each call in it is to one of `tools` and fits."""
        return self._grammar.finish(self._layout.free(tools, one_call))

    def up_to_content(self) -> str:
        """Only what comes before the content, for an engine that can follow it with a schema."""
        return self._grammar.finish(self._layout.after_reasoning(self._layout.content_opener()))


class _Layout:
    """The usual reply: reasoning, content and calls stand between markers of their own."""

    def __init__(self, grammar: SchemaGrammar, row: Dialect, reasoning: Reasoning) -> None:
        self._grammar = grammar
        self._row = row
        self._reasoning = reasoning
        self._after_opener = ""  # the rest of the calls, once a call's opener is written

    def after_reasoning(self, answer: str) -> str:
        row, grammar = self._row, self._grammar
        answer = grammar.define(f"{self._pause()} {answer}")
        can_open = self._reasoning == "optional" and row.think_open
        if not (row.think_close and (self._reasoning == "open" or can_open)):
            return answer
        sequels = dict.fromkeys(row.think_close, answer)
        if row.call_ends_reasoning and self._after_opener:
            sequels |= dict.fromkeys(row.call_open, self._after_opener)
        thought = grammar.through(sequels)
        if self._reasoning == "open":
            return thought
        return f"{self._pause()} {any_text(row.think_open)} {thought} | {answer}"

    def content_opener(self) -> str:
        row = self._row
        openers = [
            f"({any_text(each)} gap)?" for each in (row.content_open, row.content_lead) if each
        ]
        return " ".join(openers) or NOTHING

    def ending(self) -> str:
        """What a model may want to write before it stops, though it is no end token."""
        row = self._row
        markers = row.content_close + row.drop + row.spelt_stops
        if not markers:
            return "gap"
        return self._grammar.define(f"gap {any_text(markers)}") + "{0,2} gap"

    def calls(self, tools: Tools, one_call: bool) -> str:
        row, format = self._row, self._row.formats[0]
        body = self._body(format, tools, one_call)
        rest = self._closed(body)
        opener = any_text(row.call_open or row.loose_open)
        call = f"{opener} {rest}"
        if row.bare != "never" and (self._is_list(format) or format.first_character):
            return f"{either([call, body])} {self.ending()}"
        if row.has_bare_names:
            more = "" if one_call or opener == NOTHING else f"(gap {call})*"
            return f"{rest} {more} {self.ending()}"
        if row.announces_calls:
            return f"{self._announced(call, tools, one_call)} {self.ending()}"
        if row.section_open:
            return f"{self._sections(call, one_call)} {self.ending()}"
        more = "" if one_call or self._is_list(format) else f"({self._pause()} {call})*"
        self._after_opener = f"{rest} {more} {self.ending()}"
        return f"{opener} {self._after_opener}"

    def free(self, tools: Tools, one_call: bool) -> str:
        row, grammar = self._row, self._grammar
        prose = Prose(grammar, row)
        then = self.ending() if one_call else prose.after_call
        # Unforced, a model writes the format that it knows, which need not be the row's first.
        bodies = (self._body(format, tools, one_call, is_free=True) for format in row.formats)
        body = grammar.define(either(bodies))
        rest = self._closed(body)
        calls = dict.fromkeys(row.call_open, grammar.define(f"{rest} {then}"))
        if row.section_open:
            inside = self._in_section(f"{any_text(row.call_open)} {rest}", one_call)
            calls |= dict.fromkeys(row.section_open, grammar.define(f"{inside} {then}"))
        # A call with no sure opener is known only once it has named a tool.
        lead = "" if row.bare == "start" or row.call_open else "".join(row.loose_open[:1])
        starts = self._bare_starts(lead, tools) if lead or row.bare == "start" else iter(())
        bare = f"{text(lead)} {rest if lead else body} {then}"
        return prose.rule(self._reasoning == "open" and bool(row.think_close), calls, starts, bare)

    def _pause(self) -> str:
        """Blank space, and any token that the model writes between the parts of its reply."""
        tokens = self._row.drop + self._row.message_start[:1]
        return f"gap ({any_text(tokens)} gap)?" if tokens else "gap"

    def _is_list(self, format: Format) -> bool:
        return self._row.call_list and format.takes_lists

    def _body(self, format: Format, tools: Tools, one_call: bool, is_free: bool = False) -> str:
        """What stands between a call's opener and its closer."""
        row, grammar = self._row, self._grammar
        body = grammar.define(format.grammar(grammar, row, tools))
        if not format.takes_lists:
            return body
        calls = _repeated(body, 'ws "," ws', one_call)
        in_a_list = f'"[" ws {calls} ws "]"'
        # Only markers around them show that several calls in a row belong together.
        is_wrapped = row.call_close and row.bare != "whole"
        in_a_row = _repeated(body, "[,;]? gap", one_call or not is_wrapped)
        if is_free:
            return grammar.define(f"{in_a_list} | {in_a_row}")
        return grammar.define(in_a_list if row.call_list else in_a_row)

    def _closed(self, body: str) -> str:
        row = self._row
        # No grammar can demand a token that ends generation, so such a closer may be left out.
        may_be_left_out = "?" * any(closer in row.stops for closer in row.call_close)
        closer = f"(gap {any_text(row.call_close)}){may_be_left_out}" if row.call_close else ""
        return self._grammar.define(f"gap {body} {closer}")

    def _bare_starts(self, lead: str, tools: Tools) -> Iterator[str]:
        for format in self._row.formats:
            if self._is_list(format) or format.first_character or self._row.has_bare_names:
                bracket = "[" * self._is_list(format)
                for name in tools:
                    yield from (lead + bracket + start for start in format.starts(self._row, name))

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
        empty = f"({self.content_opener()} {any_text(row.content_close)} {self._pause()})?"
        return f"{empty} {_repeated(message, f'{closer} {self._pause()}', one_call)}"

    def _in_section(self, call: str, one_call: bool) -> str:
        row = self._row
        calls = _repeated(call, "gap", one_call or row.section_holds_one_call)
        return f"gap {calls} gap {any_text(row.section_close)}"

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
