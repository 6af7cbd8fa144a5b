"""The latest replies, raw and parsed, in bounded memory."""

import io
import time
from dataclasses import asdict
from itertools import count

from aiohttp import web

from proxy.generation.reading import ChoiceReader
from proxy.jsonio import Json, dumps, load_object
from proxy.parsing.events import Arguments, Event, Note, Text
from proxy.parsing.result import assemble, regions_of
from proxy.server.exchange import Exchange
from proxy.wire.chat_request import function_tool

MAX_REPLIES = 50
MAX_CHARACTERS = 2**18  # of one reply's raw text, and of its tools
_MAX_EVENTS = 4096
_MERGED = 4096  # characters to which neighbouring pieces are joined


class _Entry:
    def __init__(self, number: int, exchange: Exchange, reader: ChoiceReader) -> None:
        profile = reader.profile
        tools = [function_tool(name, None, schema) for name, schema in reader.options.tools.items()]
        self.summary: Json = {
            "id": number,
            "version": 0,
            "at": time.time(),
            "api": exchange.api,
            "model": profile.model[:200],
            "dialect": profile.dialect,
            "why": profile.why,
            "starts_in": reader.starts_in,
            "first_token": None,
            "seconds": 0,
            "finish": None,
            "calls": 0,
            "notes": 0,
            "is_cut": False,
        }
        self._request: Json = {}
        if reader.options.json_mode:
            self._request["response_format"] = {"type": "json_object"}
        if reader.options.one_call:
            self._request["parallel_tool_calls"] = False
        self._tools = dumps({"tools": tools})
        if len(self._tools) > MAX_CHARACTERS:
            self._tools, self.summary["is_cut"] = b"{}", True
        self._raw = io.StringIO()
        self._is_full = False
        self._events: list[Event] = []

    def add(self, text: str, events: list[Event]) -> None:
        self.summary["notes"] += sum(isinstance(event, Note) for event in events)
        if self._is_full:
            return
        room = MAX_CHARACTERS - self._raw.tell()
        self._raw.write(text[:room])
        if len(text) > room or len(self._events) + len(events) > _MAX_EVENTS:
            self._is_full = self.summary["is_cut"] = True
            return
        for event in events:
            joined = _join(self._events[-1], event) if self._events else None
            self._events[len(self._events) - bool(joined) :] = [joined or event]

    def detail(self) -> Json:
        raw, result = self._raw.getvalue(), assemble(self._events)
        summary = self.summary
        calls = [(call.name, load_object(call.arguments)) for call in result.calls]
        case = {
            "id": f"{summary['dialect']}/reply-{summary['id']}",
            "dialect": summary["dialect"],
            "starts_in": summary["starts_in"],
            **(load_object(self._tools) or {}),
            "request": self._request,
            "raw": raw,
            "finish": "stop" if summary["finish"] in ("stop", "tool_calls") else "length",
            "expected": {
                "reasoning": result.reasoning,
                "content": result.content,
                "tool_calls": [
                    {"name": name, "arguments": value} for name, value in calls if value is not None
                ],
            },
        }
        # The case is sent as text, because JavaScript would round its long integers.
        shown = {"regions": regions_of(raw, self._events), "case": dumps(case).decode()}
        parsed = asdict(result) | {"notes": [note._asdict() for note in result.notes]}
        return summary | shown | {"parsed": parsed}


def _join(last: Event, event: Event) -> Event | None:
    if isinstance(last, Text) and isinstance(event, Text) and len(last.text) < _MERGED:
        follows = event.start == last.start + len(last.text) or event.start == last.start == -1
        if last.region == event.region and follows:
            return Text(last.region, last.text + event.text, last.start)
    if isinstance(last, Arguments) and isinstance(event, Arguments) and len(last.text) < _MERGED:
        return Arguments(last.text + event.text)
    return None


class Inspector:
    def __init__(self) -> None:
        self._numbers = count(1)
        self._entries: dict[int, _Entry] = {}
        self._live: dict[ChoiceReader, int] = {}

    def summaries(self) -> list[Json]:
        return [entry.summary for entry in reversed(self._entries.values())]

    def detail(self, number: int) -> Json | None:
        return self._entries[number].detail() if number in self._entries else None

    def arrived(self, exchange: Exchange) -> None:
        pass

    def began(self, exchange: Exchange, reader: ChoiceReader) -> None:
        self._live[reader] = number = next(self._numbers)
        self._entries[number] = _Entry(number, exchange, reader)
        self._entries.pop(number - MAX_REPLIES, None)

    def saw(self, exchange: Exchange, reader: ChoiceReader, text: str, events: list[Event]) -> None:
        if entry := self._update(exchange, reader):
            if text and entry.summary["first_token"] is None:
                entry.summary["first_token"] = entry.summary["seconds"]
            entry.add(text, events)

    def wrote(self, exchange: Exchange, response: web.StreamResponse, data: bytes) -> None:
        pass

    def ended(self, exchange: Exchange) -> None:
        for reader in exchange.readers:
            if entry := self._update(exchange, reader):
                entry.summary["finish"] = reader.outcome[:40]
            del self._live[reader]

    def _update(self, exchange: Exchange, reader: ChoiceReader) -> _Entry | None:
        entry = self._entries.get(self._live[reader])
        if entry:
            entry.summary |= {
                "version": entry.summary["version"] + 1,
                "seconds": time.monotonic() - exchange.started,
                "starts_in": reader.starts_in,
                "calls": reader.calls,
            }
        return entry
