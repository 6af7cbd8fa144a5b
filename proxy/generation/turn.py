"""One choice of a reply: the assistant's turn, from its first token to its finish reason.

A turn has its text read by a `ChoiceReader`, and adds whatever the engine has parsed by itself. So
those who listen get reasoning, content and calls in one shape, whoever found them.
"""

import secrets
from dataclasses import dataclass
from typing import Any

from proxy.engines.deltas import Choice, Chunk, Token
from proxy.generation.reading import ChoiceReader
from proxy.jsonio import Json, as_object, dumps, load_object
from proxy.parsing.events import Arguments, CallEnd, CallStart, Ending, Event, Note, Text
from proxy.parsing.options import Options
from proxy.parsing.output import MISFIT, UNOFFERED
from proxy.parsing.result import Result, assemble
from proxy.parsing.tools import Tools
from proxy.profile import Profile
from proxy.schema.validation import fits

# Any other finish reason means that the engine failed.
_ENDINGS: dict[Any, Ending] = {
    "stop": "stop",
    "tool_calls": "stop",
    "function_call": "stop",
    "length": "length",
    "repetition": "length",  # vLLM cut off a model that was looping
}
_MOST_KEPT = 2**22  # characters of a turn that is kept for later requests


@dataclass(slots=True)
class Said:
    """The next piece of a turn."""

    turn: "Turn"
    text: str  # as the model wrote it
    events: list[Event]
    parsed: list[Event]  # the same, less what the engine had parsed by itself
    chunk: Chunk  # that it came in; for a token, an earlier one that is like it
    choice: Choice  # of that chunk


class Turn:
    def __init__(self, index: str, profile: Profile, options: Options, id_prefix: str = "") -> None:
        """With `id_prefix`, calls get ids of the client's API in place of the dialect's."""
        self.index = index
        self.profile = profile
        self.options = options
        self.reader = ChoiceReader(profile, options)
        self.ending: Ending | None = None
        self.finish_reason: str | None = None  # as the engine gave it, or "tool_calls"
        self.stop_word: str | None = None
        self.last_text = ""
        self._id_prefix = id_prefix
        self._engines_calls: dict[str, tuple[list[str], list[str], list[str]]] = {}
        self._size = 0
        # A list of strings would hold an object for each token.
        self._texts = {"think": bytearray(), "content": bytearray()}
        self._call_events: list[Event] = []

    @property
    def calls(self) -> int:
        return self.reader.calls + len(self._engines_calls)

    @property
    def outcome(self) -> str:
        """For the operator, once the exchange is over."""
        return self.finish_reason or ("error" if self.ending else "cancelled")

    @property
    def result(self) -> Result | None:
        """All that the client was sent, unless that was too much to keep."""
        if self._size > _MOST_KEPT:
            return None
        reasoning, content = (text.decode(errors="surrogatepass") for text in self._texts.values())
        return Result(reasoning or None, content or None, assemble(self._call_events).calls)

    def read_token(self, token: Token) -> Said:
        self.last_text, like = token.text, token.like
        events = [] if self.ending else self._keep(self.reader.feed(token.text))
        return Said(self, token.text, events, events, like, like.choices[0])

    def read(self, chunk: Chunk, choice: Choice) -> Said:
        if self.ending:
            return Said(self, "", [], [], chunk, choice)
        thought: list[Event] = []
        if choice.reasoning:
            self.reader.see_engines_reasoning()
            thought = self._keep([Text("think", choice.reasoning, -1)])
        for position, call in enumerate(choice.calls):
            self._collect(call, position)
        self.last_text = choice.text or self.last_text
        parsed = self._keep(self.reader.feed(choice.text)) if choice.text else []
        calls: list[Event] = []
        if finish := choice.finish or ("stop" if choice.is_whole else None):
            self.stop_word = choice.stop_word
            parsed += self._finish(finish)
            calls = self._keep(self._whole_engines_calls(), are_ours=False)
        return Said(self, choice.text, thought + parsed + calls, parsed, chunk, choice)

    def break_off(self, chunk: Chunk) -> Said:
        """The engine has failed: held text comes back, and no call is made of it."""
        events = [] if self.ending else self._finish(None)
        index = int(self.index) if self.index.isdecimal() else 0
        choice = Choice.of({"index": index, "delta": {}, "finish_reason": None})
        return Said(self, "", events, events, chunk, choice)

    def _finish(self, reason: Any) -> list[Event]:
        self.finish_reason = reason if isinstance(reason, str) else None
        self.ending = _ENDINGS.get(self.finish_reason, "error")
        events = self._keep(self.reader.finish(self.ending))
        if self.ending == "stop" and self.calls:
            self.finish_reason = "tool_calls"
        return events

    def _keep(self, events: list[Event], are_ours: bool = True) -> list[Event]:
        for position, event in enumerate(events):
            if isinstance(event, Text):
                self._size += len(event.text)
                if self._size <= _MOST_KEPT:
                    self._texts[event.region] += event.text.encode(errors="surrogatepass")
                continue
            if isinstance(event, CallStart) and self._id_prefix and (are_ours or not event.id):
                # Reasoning is remembered under the id that the client sees, so it is given here.
                event = events[position] = CallStart(new_id(self._id_prefix), event.name)
            self._size += len(event.text) if isinstance(event, Arguments) else 1
            if self._size <= _MOST_KEPT:
                self._call_events.append(event)
        return events

    def _collect(self, call: Json, position: int) -> None:
        key = str(call.get("index", position))
        call_id, name, arguments = self._engines_calls.setdefault(key, ([], [], []))
        function = as_object(call.get("function"))
        given = function.get("arguments") or ""
        call_id.append(str(call.get("id") or ""))
        name.append(str(function.get("name") or ""))
        arguments.append(given if isinstance(given, str) else dumps(given).decode())

    def _whole_engines_calls(self) -> list[Event]:
        """The engine's own calls are held to the end, as it may interleave them or cut them off."""
        events: list[Event] = []
        for pieces in self._engines_calls.values():
            call_id, name, arguments = map("".join, pieces)
            arguments = arguments or ("{}" if self.ending == "stop" else "")
            if (decoded := load_object(arguments)) is None:
                events.append(Text("content", name + arguments, -1))
            else:
                events += [CallStart(call_id, name), Arguments(arguments), CallEnd(True, 0, 0)]
                events += self._faults_of_engines_call(name, decoded)
        return events

    def _faults_of_engines_call(self, name: str, arguments: Json) -> list[Event]:
        """The raw text does not hold such a call, so these notes have no place in it."""
        if not self.profile.reads_calls:  # the options then leave out the request's tools
            return []
        if name not in self.options.tools:
            return [Note("unoffered", UNOFFERED, -1, -1)]
        schema = Tools(self.options.tools).schema(name)
        return [] if schema is None or fits(schema, arguments) else [Note("misfit", MISFIT, -1, -1)]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
