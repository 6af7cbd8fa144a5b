"""Reading one choice of an upstream's reply into parser events. Every API starts from here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from proxy.jsonio import Json
from proxy.parsing.dialect import Dialect, Region
from proxy.parsing.events import Ending, Event, Text
from proxy.parsing.options import Options
from proxy.parsing.parser import Parser

REASONING_KEYS = ("reasoning_content", "reasoning")
_ENDINGS: dict[Any, Ending] = {
    "stop": "stop",
    "tool_calls": "stop",
    "function_call": "stop",
    "length": "length",
}

Tap = Callable[[str, list[Event]], None]


@dataclass(frozen=True)
class Recipe:
    """How to read a reply. With no row, its text is content as it stands."""

    model: str
    row: Dialect | None
    why: str
    options: Options
    trusts_prompt_text: bool = False
    prefill: int = 0  # how many of the prompt's last characters the client wrote
    # The upstream parses, and has not yet shown whether it takes reasoning out of the text.
    may_be_split: bool = False

    @property
    def dialect(self) -> str:
        return self.row.name if self.row else "none"


class ChoiceReader:
    def __init__(self, recipe: Recipe, tap: Tap | None = None) -> None:
        self.recipe = recipe
        self.starts_in: Region = recipe.options.starts_in
        self.upstream_splits: bool | None = None  # what this choice has shown of that
        self.upstream_called = False
        self.last_text = ""
        self.ending: Ending | None = None
        self.finish_reason: str | None = None  # as the upstream gave it, or "tool_calls"
        self.tap = tap
        self._parser: Parser | None = None
        self._undecided: list[str] | None = [] if recipe.may_be_split else None

    @property
    def calls(self) -> int:
        return self._parser.calls if self._parser else 0

    @property
    def outcome(self) -> str:
        """For the operator, once the exchange is over."""
        return self.finish_reason or ("error" if self.ending else "cancelled")

    def see_prompt(self, prompt: Any) -> None:
        recipe = self.recipe
        if recipe.row and recipe.trusts_prompt_text and isinstance(prompt, str):
            self.starts_in = recipe.row.region_after(prompt, recipe.prefill)

    def read(self, part: Json) -> list[Event]:
        """A delta or a whole message. What the upstream parsed itself is the caller's to send."""
        if upstream_reasoning(part):
            self.upstream_splits = True
            self.starts_in = "content"
        self.upstream_called |= bool(part.get("tool_calls"))
        text = part.get("content")
        return self.feed(text) if text and isinstance(text, str) and not self.ending else []

    def feed(self, text: str) -> list[Event]:
        self.last_text = text
        if self._undecided is not None:
            self._undecided.append(text)
            return self._decide(self._undecided)
        parser = self.parser()
        events: list[Event] = parser.feed(text) if parser else [Text("content", text, -1)]
        if self.tap:
            self.tap(text, events)
        return events

    def parser(self) -> Parser | None:
        """Made at the first text, as the chunks before it can still change the start region."""
        if self._parser is None and self._undecided is None and self.recipe.row:
            options = replace(self.recipe.options, starts_in=self.starts_in)
            self._parser = Parser(self.recipe.row, options)
        return self._parser

    def plain_path(self) -> Callable[[str], Region | None]:
        """`Parser.pass_plain`, unless an observer has to see every token."""
        parser = None if self.tap else self.parser()
        return parser.pass_plain if parser else lambda text: None

    def finish(self, reason: Any) -> list[Event]:
        """With no reason, the upstream failed: held text comes back, and no call is made of it."""
        if self.ending:
            return []
        self.finish_reason = reason if isinstance(reason, str) else None
        self.ending = _ENDINGS.get(self.finish_reason, "error")
        held = self._decide(self._undecided) if self._undecided else []
        events = self._parser.finish(self.ending) if self._parser else []
        if self.ending == "stop" and (self.calls or self.upstream_called):
            self.finish_reason = "tool_calls"
        if self.tap:
            self.tap("", events)
        return held + events

    def _decide(self, held: list[str]) -> list[Event]:
        """Text with no reasoning before it is either reasoning that was left in, which has a
        closer, or the answer to empty reasoning, which has none."""
        closers = self.recipe.row.think_close if self.recipe.row else ()
        recent = "".join(held[-max(map(len, closers), default=1) :])
        if self.upstream_splits is None and any(closer in recent for closer in closers):
            self.upstream_splits = False
        elif self.ending == "stop":
            self.starts_in = "content"
        elif self.upstream_splits is None and not self.ending:
            return []
        self._undecided = None
        return self.feed("".join(held))


def upstream_reasoning(part: Json) -> str:
    for key in REASONING_KEYS:
        if part.get(key) and isinstance(part[key], str):
            return str(part[key])
    return ""
