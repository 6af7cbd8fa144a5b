"""Builds a chat history from the blocks of Messages or the items of Responses, fed in order.

Those APIs spread one turn over many entries, and allow system text anywhere. Chat templates want
one system message, first, and no role twice in a row. So neighbours are joined:

    system A, user B, system C, reasoning D, call E, result F, system G
    gives system A, user B+C, assistant (D, E), tool F+G

An entry is only ever joined to the one before it. A later turn therefore never changes how an
earlier one is written, and the engine's prompt cache holds.
"""

import re
from typing import Any

from proxy.apis.fields import Fields
from proxy.jsonio import Json
from proxy.wire.chat_request import function_tool, tool_call
from proxy.wire.errors import bad_field

Part = str | Json  # text, or an image_url part

_BILLING = "x-anthropic-billing-header:"
_BILLING_LINE = re.compile(rf"^{_BILLING}.*\n?", re.MULTILINE)


def image(url: str) -> Part:
    """The engine would fetch a web address, so only inline data is passed to it."""
    if url.startswith("data:"):
        return {"type": "image_url", "image_url": {"url": url}}
    return f"[An image was left out, because addresses are not fetched: {url}]"


def texts(parts: list[Part]) -> list[str]:
    """For the roles in which templates take no image."""
    return [part for part in parts if isinstance(part, str)]


def chat_function(tool: Fields, name: str, parameters: Json | None) -> Json:
    """Both APIs give a tool's `description` and `strict` beside its name."""
    function = function_tool(name, tool.get("description", str), parameters)
    if tool.get("strict", bool):
        function["function"]["strict"] = True
    return function


def tool_fields(tools: list[Json], any_given: bool, choice: str | Json | None) -> Json:
    """A chat request's `tools` and `tool_choice`."""
    if any_given and not tools:
        raise bad_field("tools", "holds only tools that the vendor runs, such as web search")
    if not tools:
        if choice not in (None, "auto", "none"):
            raise bad_field("tool_choice", "forces a call, but no tools are given")
        return {}
    names = [tool["function"]["name"] for tool in tools]
    if (
        isinstance(choice, dict)
        and "function" in choice
        and choice["function"]["name"] not in names
    ):
        raise bad_field("tool_choice", "names a tool that is not in tools")
    return {"tools": tools} | ({"tool_choice": choice} if choice else {})


class Conversation:
    def __init__(self) -> None:
        self._system: dict[str, None] = {}  # an ordered set
        self._turns: list[Json] = []
        # Only the last turn can still grow. Its content is joined when the next one begins.
        self._role = ""
        self._parts: list[Any] = []
        self._reasoning: list[str] = []
        self._open_calls: set[str] = set()
        # Nothing may stand between a call and its results, so these wait for the last result.
        self._waiting_notes: list[str] = []
        self._waiting_parts: list[Part] = []

    def system(self, text: str) -> None:
        if _BILLING in text:
            text = _BILLING_LINE.sub("", text)
        if not text.strip() or text in self._system:
            return
        if not self._turns:
            self._system[text] = None
        elif self._open_calls:
            self._waiting_notes.append(text)
        elif self._role == "tool":
            # As a user turn it would make templates drop this round's reasoning.
            self._parts.append(text)
        else:
            self.user([text])

    def user(self, parts: list[Part]) -> None:
        if self._open_calls:
            self._waiting_parts += parts
        elif parts:
            if self._role != "user":
                self._begin({"role": "user"})
            self._parts += parts

    def assistant(self, text: str = "", reasoning: str = "") -> None:
        self._assistant_turn()
        self._parts.append(text)
        if reasoning:
            self._reasoning.append(reasoning)

    def call(self, call_id: str, name: str, arguments: str) -> None:
        calls = self._assistant_turn().setdefault("tool_calls", [])
        calls.append(tool_call(call_id, name, arguments))
        self._open_calls.add(call_id)

    def result(self, call_id: str, parts: list[Part]) -> None:
        self._begin({"role": "tool", "tool_call_id": call_id})
        for part in parts:
            if type(part) is str:
                self._parts.append(part)
            else:  # templates take only text in a result, so its images follow as the user's
                self._parts.append("[The image follows.]")
                self._waiting_parts.append(part)
        self._open_calls.discard(call_id)
        if not self._open_calls:
            self._end_round()

    def restart(self, summary: str) -> None:
        """Replaces every turn so far with a summary of them. The leading system text stays."""
        self._end_round()
        self._end_turn()
        self._turns, self._role = [], ""
        self.user([summary])

    def messages(self) -> list[Json]:
        self._end_round()
        self._end_turn()
        system = [{"role": "system", "content": "\n\n".join(self._system)}] if self._system else []
        return system + self._turns

    def _assistant_turn(self) -> Json:
        if self._waiting_parts or self._role != "assistant":
            self._end_round()
            if self._role != "assistant":
                self._begin({"role": "assistant"})
        return self._turns[-1]

    def _end_round(self) -> None:
        self._open_calls.clear()
        if not (self._waiting_notes or self._waiting_parts):
            return
        notes, parts = self._waiting_notes, self._waiting_parts
        self._waiting_notes, self._waiting_parts = [], []
        for note in notes:
            self.system(note)
        self.user(parts)

    def _begin(self, turn: Json) -> None:
        self._end_turn()
        self._turns.append(turn)
        self._role, self._parts = turn["role"], []

    def _end_turn(self) -> None:
        if self._reasoning:
            self._turns[-1]["reasoning_content"] = "".join(self._reasoning)
            self._reasoning = []
        parts = self._parts
        if self._role == "user" and dict in map(type, parts):
            self._turns[-1]["content"] = [
                {"type": "text", "text": part} if type(part) is str else part for part in parts
            ]
        elif self._turns:
            self._turns[-1]["content"] = ("" if self._role == "assistant" else "\n\n").join(parts)
