"""Writes one choice's events as Chat Completions deltas, or as one message."""

from collections.abc import Collection
from dataclasses import dataclass

from proxy.apis.chat.custom_tools import to_custom_call
from proxy.apis.chat.logprobs import ContentLogprobs
from proxy.engines.deltas import REASONING_KEYS, Choice
from proxy.generation.turn import Said
from proxy.jsonio import Json, as_object, objects_in, without
from proxy.parsing.events import Arguments, CallStart, Event, Text
from proxy.parsing.result import assemble
from proxy.wire.chat_request import is_legacy, tool_call


@dataclass(frozen=True, slots=True)
class Style:
    """What this client wants of a reply's shape."""

    reasoning_keys: tuple[str, ...] = ("reasoning_content",)  # empty: it wants no reasoning
    legacy: bool = False
    wants_logprobs: bool = False
    custom_tools: Collection[str] = ()

    @classmethod
    def of(cls, request: Json, reasoning_field: str, custom_tools: Collection[str]) -> "Style":
        keys = REASONING_KEYS if reasoning_field == "both" else (reasoning_field,)
        return cls(
            reasoning_keys=() if request.get("include_reasoning") is False else keys,
            legacy=is_legacy(request),
            wants_logprobs=bool(request.get("logprobs") or request.get("n_probs")),
            custom_tools=custom_tools,
        )


class ChoiceWriter:
    def __init__(self, style: Style, from_events: bool = False) -> None:
        self._style = style
        self.logprobs = ContentLogprobs() if style.wants_logprobs else None
        self._indexes: dict[object, int] = {}  # ours and the engine's calls share one count
        self._open_call = 0
        # What the engine parsed by itself passes as it is, unless a call may be a custom tool's,
        # which can be turned back only once it is whole.
        self._rewrites_all = from_events or bool(style.custom_tools)

    def whole(self, said: Said) -> Json:
        choice, (fields, events) = said.choice, self._read(said)
        result = assemble(events)
        message, reasoning, calls = self._engines_own(choice)
        message["content"] = result.content
        if reasoning := reasoning + (result.reasoning or ""):
            message |= self._reasoning(choice.part, reasoning)
        calls = calls + [self._call(call.id, call.name, call.arguments) for call in result.calls]
        if calls:
            message = self._in_kind(message | {"tool_calls": calls})
        return fields | {"message": message}

    def streamed(self, said: Said) -> list[Json]:
        """The choices to send for this one, each in a chunk of its own. There may be none."""
        choice, (fields, events) = said.choice, self._read(said)
        kept, reasoning, calls = self._engines_own(choice)
        if reasoning:
            kept |= self._reasoning(choice.part, reasoning)
        if calls:
            kept["tool_calls"] = [
                call | {"index": self._index(str(call.get("index", 0)))} for call in calls
            ]
            kept = self._in_kind(kept)
        deltas = self.deltas(events)
        if deltas and not (reasoning or calls):
            deltas[0] = kept | deltas[0]
        elif any(kept.values()) or not choice.part.get("content"):
            deltas.insert(0, kept)
        if not deltas and any(value for key, value in fields.items() if key not in _POSITION):
            deltas = [{}]
        early = {"index": choice.index, "finish_reason": None}
        return [early | {"delta": item} for item in deltas[:-1]] + [
            fields | {"delta": item} for item in deltas[-1:]
        ]

    def deltas(self, events: list[Event]) -> list[Json]:
        """One delta for each run of events of a kind, so that their order is kept."""
        runs: list[tuple[str | CallStart, list[str]]] = []
        for event in events:
            if isinstance(event, CallStart):
                runs.append((event, []))
            elif isinstance(event, Arguments):
                if not runs:
                    runs.append(("arguments", []))
                runs[-1][1].append(event.text)
            elif isinstance(event, Text):
                if not runs or runs[-1][0] != event.region:
                    runs.append((event.region, []))
                runs[-1][1].append(event.text)
        return [delta for kind, texts in runs if (delta := self.delta(kind, "".join(texts)))]

    def delta(self, kind: str | CallStart, text: str) -> Json:
        if kind == "content":
            return {"content": text}
        if kind == "think":
            return dict.fromkeys(self._style.reasoning_keys, text)
        call: Json = {"function": {"arguments": text}}
        if isinstance(kind, CallStart):
            self._open_call = self._index(kind)
            call = self._call(kind.id, kind.name, text)
        return self._in_kind({"tool_calls": [{"index": self._open_call} | call]})

    def _call(self, call_id: str, name: str, arguments: str) -> Json:
        call = tool_call(call_id, name, arguments)
        return to_custom_call(call) if name in self._style.custom_tools else call

    def _read(self, said: Said) -> tuple[Json, list[Event]]:
        """The choice's events, and its fields with the finish reason and logprobs that now hold."""
        fields, events = said.choice.fields, said.events if self._rewrites_all else said.parsed
        if said.choice.finish and said.turn.finish_reason == "tool_calls":
            reason = "function_call" if self._style.legacy else "tool_calls"
            fields = fields | {"finish_reason": reason}
        given = as_object(fields.get("logprobs"))
        if given and not self.logprobs:
            self.logprobs = ContentLogprobs()
        if self.logprobs:
            entries = self.logprobs.sift(said.text, objects_in(given.get("content")), events)
            if entries or given:
                shown = entries or "message" in fields
                fields = fields | {"logprobs": given | {"content": entries} if shown else None}
        return fields, events

    def _engines_own(self, choice: Choice) -> tuple[Json, str, list[Json]]:
        """What passes as the engine wrote it: all but the text, then its reasoning and calls."""
        texts = ("content", *REASONING_KEYS)
        rest = {
            key: value
            for key, value in choice.part.items()
            if key not in texts or not (value and isinstance(value, str))
        }
        if self._rewrites_all:
            return without(rest, "tool_calls"), "", []
        return rest, choice.reasoning, choice.calls

    def _reasoning(self, given: Json, text: str) -> Json:
        """Under the client's field, and also under the one in which the engine sent it."""
        keys = self._style.reasoning_keys
        own = [key for key in REASONING_KEYS if keys and given.get(key)]
        return dict.fromkeys([*keys, *own], text)

    def _index(self, call: object) -> int:
        return self._indexes.setdefault(call, len(self._indexes))

    def _in_kind(self, part: Json) -> Json:
        if self._style.legacy:
            first = part.pop("tool_calls")[0]
            if not first.get("index"):
                part["function_call"] = first.get("function")
        return part


_POSITION = ("index", "delta")
