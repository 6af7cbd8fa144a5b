"""Writes the parser's events as a Responses reply.

A reply is a list of output items: reasoning, messages and calls, in the order that the model wrote
them. One item is open at a time. A stream tells of a function call, for example, like this:

    output_item.added, function_call_arguments.delta (once for each piece),
    function_call_arguments.done, output_item.done

The other kinds of call hold their arguments in another form than the model's JSON, so they are
sent when the call is whole. Closed items are kept, so the same composer also gives the reply to a
request that did not stream.
"""

import time
from itertools import count
from typing import Any, ClassVar

from proxy.apis.chat.custom_tools import custom_input
from proxy.apis.responses.builtin_tools import BUILTIN_TOOLS, call_item
from proxy.apis.responses.tools import Toolbox
from proxy.apis.translated import Outcome
from proxy.generation.turn import new_id
from proxy.jsonio import Json, dumps
from proxy.parsing.events import Arguments, CallEnd, CallStart, Event, Text
from proxy.wire import sse
from proxy.wire.errors import ApiError

_ECHOED: Json = {
    "model": "",
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# A text part's type gives: the item's list that holds it, and the stems of its events.
_PARTS = {
    "output_text": ("content", "content_part", "output_text"),
    "reasoning_text": ("content", "content_part", "reasoning_text"),
    "summary_text": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
}


class ResponsesComposer:
    call_prefix: ClassVar[str] = "call"

    def __init__(self, request: Json, toolbox: Toolbox, summarises: bool) -> None:
        self._toolbox = toolbox
        # Codex shows only the summary, so a client that asks for one gets the text there too.
        summary = ["summary_text"] if summarises else []
        self._parts = {"message": ["output_text"], "reasoning": ["reasoning_text", *summary]}
        self._response: Json = {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "previous_response_id": None,
            "store": False,
            "usage": None,
        } | {
            key: usual if request.get(key) is None else request[key]
            for key, usual in _ECHOED.items()
        }
        self._items: list[Json] = []
        self._open: Json | None = None
        self._pieces: list[str] = []
        self._formats: list[bytes] | None = None  # of the open item's deltas
        self._numbers = count()

    def begin(self) -> list[Json]:
        return [self._state("created"), self._state("in_progress")]

    def write(self, event: Event) -> list[Json]:
        if isinstance(event, Text):
            kind = "reasoning" if event.region == "think" else "message"
            is_open = self._open and self._open["type"] == kind
            return ([] if is_open else self._start_text(kind)) + self._delta(event.text)
        if isinstance(event, CallStart):
            return self._start_call(event)
        if isinstance(event, Arguments):
            return self._delta(event.text)
        if isinstance(event, CallEnd):
            return self._stop("completed" if event.complete else "incomplete")
        return []

    def more(self, text: str) -> bytes:
        if self._formats is None:
            events = self._delta(text)
            slots = {"sequence_number": sse.SLOT, "delta": sse.SLOT}
            self._formats = [sse.named_format(event | slots) for event in events]
            return b"".join(map(sse.named_event, events))
        self._pieces.append(text)
        output, encoded = b"", dumps(text)
        for form in self._formats:
            output += form % (b"%d" % next(self._numbers), encoded)
        return output

    def start_over(self) -> None:
        self._items, self._open, self._pieces = [], None, []

    def keep_alive(self) -> list[Json]:
        """Codex does not count comments as signs of life."""
        return [self._state("in_progress")]

    def end(self, outcome: Outcome) -> list[Json]:
        reason = _INCOMPLETE.get(outcome.finish_reason)
        status = "incomplete" if reason else "completed"
        events = self._stop(status)
        self._response |= {
            "status": status,
            "incomplete_details": {"reason": reason} if reason else None,
            "usage": {
                "input_tokens": outcome.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": outcome.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": outcome.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": outcome.prompt_tokens + outcome.completion_tokens,
            },
        }
        return [*events, self._state(status)]

    def fail(self, error: ApiError) -> list[Json]:
        events = self._stop("incomplete")
        code = error.code if error.is_overflow else "server_error"
        self._response |= {"status": "failed", "error": {"code": code, "message": error.message}}
        return [*events, self._state("failed")]

    def whole(self) -> Json:
        return self._response | {"output": list(self._items)}

    def _start_text(self, kind: str) -> list[Json]:
        if kind == "message":
            events = self._start({"id": new_id("msg"), "role": "assistant", "content": []}, kind)
        else:
            events = self._start({"id": new_id("rs"), "summary": [], "content": []}, kind)
        return events + [
            self._part_event(part, f"{_PARTS[part][1]}.added", part=_part(part, ""))
            for part in self._parts[kind]
        ]

    def _start_call(self, call: CallStart) -> list[Json]:
        origin = self._toolbox.origin(call.name)
        item = {"call_id": call.id or new_id(self.call_prefix), "name": origin.name}
        if origin.namespace:
            item["namespace"] = origin.namespace
        if origin.kind in BUILTIN_TOOLS:
            # Even its first event needs the arguments, so it is only announced when it stops.
            events = self._stop("completed")
            self._open, self._formats = item | {"type": origin.kind}, None
            return events
        if origin.kind == "custom":
            return self._start({"id": new_id("ctc"), **item, "input": ""}, "custom_tool_call")
        return self._start({"id": new_id("fc"), **item, "arguments": ""}, "function_call")

    def _start(self, item: Json, kind: str) -> list[Json]:
        events = self._stop("completed")
        self._open = item | {"type": kind, "status": "in_progress"}
        self._formats = None
        return [*events, self._item_event("added", self._open)]

    def _delta(self, text: str) -> list[Json]:
        assert self._open
        self._pieces.append(text)
        kind = self._open["type"]
        if kind == "function_call":
            return [self._inner("function_call_arguments.delta", delta=text)]
        return [
            self._part_event(part, f"{_PARTS[part][2]}.delta", delta=text)
            for part in self._parts.get(kind, ())
        ]

    def _stop(self, status: str) -> list[Json]:
        if not self._open:
            return []
        if self._open["type"] in BUILTIN_TOOLS:
            return self._stop_builtin_call(self._open, status)
        item, text = self._open | {"status": status}, "".join(self._pieces)
        events = []
        if item["type"] == "function_call":
            item["arguments"] = text
            events = [
                self._inner("function_call_arguments.done", name=item["name"], arguments=text)
            ]
        elif item["type"] == "custom_tool_call":
            item["input"] = text = custom_input(text) if status == "completed" else ""
            events = [
                self._inner("custom_tool_call_input.delta", delta=text),
                self._inner("custom_tool_call_input.done", input=text),
            ]
        for part in self._parts.get(item["type"], ()):
            holder, part_stem, text_stem = _PARTS[part]
            item[holder] = [_part(part, text)]
            events.append(self._part_event(part, f"{text_stem}.done", text=text))
            events.append(self._part_event(part, f"{part_stem}.done", part=_part(part, text)))
        return [*events, self._close(item)]

    def _stop_builtin_call(self, held: Json, status: str) -> list[Json]:
        arguments = "".join(self._pieces)
        self._open, self._pieces = None, []
        item = call_item(held["type"], held["call_id"], arguments)
        if item is None or status != "completed":
            # The tool's own item cannot hold this. As a function call, the client still sees it.
            events = self._start(held | {"id": new_id("fc"), "arguments": ""}, "function_call")
            return events + self._delta(arguments) + self._stop(status)
        is_shell = item["type"] == "shell_call"
        empty = {"action": item["action"] | {"commands": []}} if is_shell else {}
        events = self._start(item | empty, item["type"])
        for index, command in enumerate(item["action"]["commands"] if is_shell else ()):
            place = {"output_index": len(self._items), "command_index": index}
            events += [
                self._event("shell_call_command.added", **place, command=""),
                self._event("shell_call_command.delta", **place, delta=command),
                self._event("shell_call_command.done", **place, command=command),
            ]
        return [*events, self._close(item | {"status": status})]

    def _close(self, item: Json) -> Json:
        event = self._item_event("done", item)
        self._items.append(item)
        self._open, self._pieces = None, []
        return event

    def _part_event(self, kind: str, name: str, /, **fields: Any) -> Json:
        if name.startswith("output_text"):
            fields["logprobs"] = []
        return self._inner(name, **fields, **{f"{_PARTS[kind][0]}_index": 0})

    def _inner(self, name: str, /, **fields: Any) -> Json:
        assert self._open
        return self._event(name, item_id=self._open["id"], output_index=len(self._items), **fields)

    def _item_event(self, step: str, item: Json) -> Json:
        return self._event(f"output_item.{step}", output_index=len(self._items), item=item)

    def _state(self, name: str) -> Json:
        return self._event(name, response=self.whole())

    def _event(self, name: str, /, **fields: Any) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}


def _part(kind: str, text: str) -> Json:
    return {"type": kind, "text": text} | ({"annotations": []} if kind == "output_text" else {})
