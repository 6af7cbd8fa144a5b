"""A grammar for a whole reply, which lets the model reason and then forces a call or JSON.

The engine samples only tokens that the grammar allows. The grammar for the inside of a call comes
from the row's format. This file puts the row's markers around it, and the reasoning before it:

    root ::= (any text up to the reasoning closer) call-opener (read_file... | grep...) call-closer

A row that routes messages by their headers has a layout of its own, which comes from its router.
"""

from collections.abc import Mapping
from typing import Any, Literal

from proxy.formats.rules import COMMA
from proxy.parsing.dialect import Dialect
from proxy.parsing.format import ReplyLayout
from proxy.schema.gbnf import Grammar, any_text, either, text

# The prompt has opened reasoning, leaves that to the model, or has closed it.
Reasoning = Literal["open", "optional", "closed"]


class ReplyGrammar:
    def __init__(self, row: Dialect, reasoning: Reasoning) -> None:
        self._grammar = grammar = Grammar()
        self._layout: ReplyLayout = (
            row.router.layout(grammar, row) if row.router else _Layout(grammar, row, reasoning)
        )

    def forcing(self, tools: Mapping[str, Any], one_call: bool, json_root: str | None) -> str:
        """Reasoning, then a call to one of `tools`, or else a JSON value of the given kind."""
        answers = [self._layout.calls(tools, one_call)] if tools else []
        if json_root:
            answers.append(f"{self._layout.content_opener()} {json_root}")
        return self._grammar.finish(self._layout.after_reasoning(either(answers)))

    def up_to_content(self) -> str:
        """Only what comes before the content, for an engine that can follow it with a schema."""
        return self._grammar.finish(self._layout.after_reasoning(self._layout.content_opener()))


class _Layout:
    """The usual reply: reasoning, content and calls stand between markers of their own."""

    def __init__(self, grammar: Grammar, row: Dialect, reasoning: Reasoning) -> None:
        self._grammar = grammar
        self._row = row
        self._reasoning = reasoning
        self._after_opener = ""  # the rest of the calls, once a call's opener is written

    def after_reasoning(self, answer: str) -> str:
        row, grammar = self._row, self._grammar
        answer = grammar.define(f"gap {answer}")
        can_open = self._reasoning == "optional" and row.think_open
        if not (row.think_close and (self._reasoning == "open" or can_open)):
            return answer
        sequels = dict.fromkeys(row.think_close, answer)
        if row.call_ends_reasoning and self._after_opener:
            sequels |= dict.fromkeys(row.call_open, self._after_opener)
        thought = grammar.through(sequels)
        if self._reasoning == "open":
            return thought
        return f"gap {any_text(row.think_open)} {thought} | {answer}"

    def content_opener(self) -> str:
        row = self._row
        return f"({any_text(row.content_open)} gap)?" if row.content_open else '""'

    def calls(self, tools: Mapping[str, Any], one_call: bool) -> str:
        row, grammar, format = self._row, self._grammar, self._row.formats[0]
        is_list = row.call_list and row.takes_lists
        body = grammar.define(either(format.grammar(grammar, row, *tool) for tool in tools.items()))
        if is_list:
            body = grammar.define(f'"[" ws {_repeated(body, COMMA, one_call)} ws "]"')
        # A closer that ends generation is left to the model: no grammar can hold such a token.
        closers = [closer for closer in row.call_close if closer not in row.stops]
        rest = grammar.define(f"gap {body}" + (f" gap {any_text(closers)}" if closers else ""))
        opener = any_text(row.call_open or row.loose_open)
        call = f"{opener} {rest}"
        if row.bare != "never" and (is_list or format.first_character):
            return either([call, body])
        if row.section_open:
            return self._sections(call, one_call)
        self._after_opener = rest if one_call else f"{rest} (gap {call})*"
        return f"{opener} {rest if is_list else self._after_opener}"

    def _sections(self, call: str, one_call: bool) -> str:
        row = self._row
        inside = _repeated(call, "gap", one_call or row.section_holds_one_call)
        section = self._grammar.define(
            f"{any_text(row.section_open)} gap {inside} gap {any_text(row.section_close)}"
        )
        if row.content_open and row.content_close:  # an empty answer comes first
            empty = f"({any_text(row.content_open)}? {text(row.content_close[0])})?"
            return f"{empty} {section}"
        return _repeated(section, "gap", one_call or not row.section_holds_one_call)


def _repeated(item: str, between: str, only_once: bool) -> str:
    return item if only_once else f"{item} ({between} {item})*"
