"""A grammar, from a row's markers, that lets the model reason and then forces a call or JSON."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from proxy.parsing.dialect import Dialect
from proxy.schema.gbnf import Grammar, any_text, either, text
from proxy.schema.tool_schema import ToolSchema

# The prompt has opened reasoning, leaves that to the model, or has closed it.
Reasoning = Literal["open", "optional", "closed"]


class ReplyGrammar:
    def __init__(self, row: Dialect, reasoning: Reasoning) -> None:
        self._row = row
        self._reasoning = reasoning
        self._grammar = Grammar()
        self._after_opener = ""  # the rest of the calls, once a call's opener is written

    def forcing(self, tools: Mapping[str, Any], one_call: bool, json_root: str | None) -> str:
        """Reasoning, then a call to one of `tools`, or else a JSON value of the given kind."""
        answers = [self._calls(tools, one_call)] if tools else []
        if json_root:
            answers.append(f"{self._content_opener()} {json_root}")
        return self._grammar.finish(self._after_reasoning(either(answers)))

    def up_to_content(self) -> str:
        """Only what comes before the content, for an engine that can follow it with a schema."""
        return self._grammar.finish(self._after_reasoning(self._content_opener()))

    def _after_reasoning(self, answer: str) -> str:
        row, grammar = self._row, self._grammar
        if row.header_close:
            answer = grammar.define(answer)
            sequel = f"{text(row.message_open[0])} {answer}"
            thought = grammar.through(dict.fromkeys(row.content_close, sequel))
            return f"{self._header(row.think_channel)} {thought} | {answer}"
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

    def _header(self, channel: str) -> str:
        return text(self._row.channel_open[0] + channel + self._row.header_close[0])

    def _content_opener(self) -> str:
        row = self._row
        if row.header_close:
            return self._header(row.content_channel)
        return f"({any_text(row.content_open)} gap)?" if row.content_open else '""'

    def _calls(self, tools: Mapping[str, Any], one_call: bool) -> str:
        row, grammar = self._row, self._grammar
        if row.header_close:
            return self._addressed_call(tools)
        write = {
            "json-object": self._json_object,
            "name-json": self._name_json,
            "tagged": self._tagged,
            "literal": self._literal,
        }[row.body[0]]
        body = grammar.define(either(write(name, ToolSchema(tools[name])) for name in tools))

        def repeated(item: str, between: str) -> str:
            return item if one_call else f"{item} ({between} {item})*"

        if row.call_list:
            body = grammar.define(f'"[" ws {repeated(body, _COMMA)} ws "]"')
        # A closer that ends generation is left to the model: no grammar can hold such a token.
        closers = [closer for closer in row.call_close if closer not in row.stops]
        rest = grammar.define(f"gap {body}" + (f" gap {any_text(closers)}" if closers else ""))
        opener = any_text(row.call_open or row.loose_open)
        call = f"{opener} {rest}"
        if row.bare != "never" and (row.call_list or row.body[0] == "json-object"):
            return either([call, body])
        if not row.section_open:
            self._after_opener = rest if one_call else f"{rest} (gap {call})*"
            return f"{opener} {rest if row.call_list else self._after_opener}"
        inside = call if row.section_holds_one_call else repeated(call, "gap")
        section = grammar.define(
            f"{any_text(row.section_open)} gap {inside} gap {any_text(row.section_close)}"
        )
        if row.content_open and row.content_close:  # an empty answer comes first
            empty = f"({any_text(row.content_open)}? {text(row.content_close[0])})?"
            return f"{empty} {section}"
        return repeated(section, "gap") if row.section_holds_one_call else section

    def _addressed_call(self, tools: Mapping[str, Any]) -> str:
        row = self._row
        recipient = f" {row.recipient_open[0]}{row.usual_prefix}"
        head = text(row.channel_open[0] + row.call_channel + recipient)
        content_type = f'(" "? {any_text(row.format_open)}? "json")?'
        return f"{head} {any_text(tools)} {content_type} {text(row.header_close[0])} object"

    def _json_object(self, name: str, schema: ToolSchema) -> str:
        row = self._row
        if row.name_is_key:
            head = f'{_quoted(name)} ":" gap'
        else:
            head = f'{_quoted(row.name_keys[0])} ":" gap {_quoted(name)} "," gap'
            head += f' {_quoted(row.args_keys[0])} ":" gap'
        return f'"{{" gap {head} object gap "}}"'

    def _name_json(self, name: str, schema: ToolSchema) -> str:
        row = self._row
        head = text(row.usual_prefix + name)
        if row.ids == "numbered":
            head += ' ":" [0-9]{1,6}'
        if row.name_tail:
            head += f" ({any_text(row.name_tail)} [a-zA-Z0-9]{{9}})?"
        closer = any_text(row.args_close[:1])
        opener = any_text(row.args_open[:1])
        return f"{head} {any_text(row.name_close[:1])} gap {opener} gap object {_gap_then(closer)}"

    def _tagged(self, name: str, schema: ToolSchema) -> str:
        row = self._row
        head = self._tag_name(name)
        if row.type_attribute:
            head += ' (" " [a-z]{1,12} "=\\"" [0-9]{1,4} "\\"")?'
        head += f" {any_text(row.name_close)}"
        keys = list(map(self._tag_name, schema.properties))
        if schema.invites_other_keys:
            keys.append(rf'"\"" {_ANY_KEY} "\""' if row.quoted_names else _ANY_KEY)
        if not keys:
            return head
        key = either(keys)
        if row.type_attribute:
            attribute = text(f' {row.type_attribute}="')
            key += f' {attribute} [a-z]{{1,12}} "\\""'
        opener = f"gap {any_text(row.value_open)}" if row.value_open else ""
        tag = f"{any_text(row.key_open)} {key} {any_text(row.key_close)} {opener}"
        pair = self._grammar.define(f"gap {tag} {self._raw_value(row.value_close)}")
        if schema.invites_other_keys or len(keys) >= _MOST_COUNTED:
            return f"{head} {pair}*"
        return f"{head} {pair}{{0,{len(keys)}}}"

    def _tag_name(self, name: str) -> str:
        if self._row.attribute_entities:
            name = name.replace("&", "&amp;").replace('"', "&quot;")
        return text(f'"{name}"' if self._row.quoted_names else name)

    def _literal(self, name: str, schema: ToolSchema) -> str:
        row = self._row
        head = text(row.usual_prefix + name + row.brackets[0])
        keys = [*map(text, schema.properties), *([_ANY_KEY] if schema.invites_other_keys else [])]
        if not keys:
            return f"{head} {text(row.brackets[1])}"
        assign = '"="' if row.brackets == "()" else '":"'
        pair = f"{either(keys)} {assign} {self._literal_value()}"
        pair = self._grammar.define(pair)
        return f"{head} ({pair} ({_COMMA} {pair})*)? {text(row.brackets[1])}"

    def _raw_value(self, closers: tuple[str, ...]) -> str:
        if not self._grammar.has("raw"):
            self._grammar.define(self._grammar.through(dict.fromkeys(closers, "")), "raw")
        return "raw"

    def _literal_value(self) -> str:
        quotes = self._row.raw_quote
        quoted = f"{any_text(quotes)} {self._raw_value(quotes)}" if quotes else _SINGLE_QUOTED
        self._grammar.define(f"string | {quoted}", "quoted")
        self._grammar.define(
            '(quoted | [a-zA-Z0-9_] [a-zA-Z0-9_ .\\u002d]{0,63}) ":" gap literal', "entry"
        )
        return self._grammar.define(_LITERAL, "literal")


_MOST_COUNTED = 64  # llama-server refuses large counted repetitions
_ANY_KEY = r"[a-zA-Z0-9_] [a-zA-Z0-9_.\u002d]{0,63}"
_COMMA = '"," gap'
_SINGLE_QUOTED = r""""'" ([^'\\\n] | "\\" [^\n])* "'" """.strip()
_LITERAL = (
    'quoted | number | "true" | "false" | "null" | "True" | "False" | "None"'
    f' | "[" (literal ({_COMMA} literal)*)? "]" | "{{" (entry ({_COMMA} entry)*)? "}}"'
)


def _quoted(value: str) -> str:
    return text(json.dumps(value, ensure_ascii=False))


def _gap_then(marker: str) -> str:
    return "" if marker == '""' else f"gap {marker}"
