"""Writes one choice's events as Chat Completions deltas, or as one message."""

from dataclasses import dataclass

from proxy.apis.chat.logprobs import ContentLogprobs
from proxy.generation.reading import REASONING_KEYS, ChoiceReader, upstream_reasoning
from proxy.jsonio import Json, as_object, objects_in
from proxy.parsing.events import Arguments, CallStart, Event, Text
from proxy.parsing.result import assemble
from proxy.wire.chat_request import tool_call


@dataclass(frozen=True)
class Style:
    """What this client wants of a reply's shape."""

    reasoning_keys: tuple[str, ...] = ("reasoning_content",)  # empty: it wants no reasoning
    legacy: bool = False
    wants_logprobs: bool = False
    hides_prompt: bool = False


class ChoiceWriter:
    def __init__(self, reader: ChoiceReader, style: Style) -> None:
        self.reader = reader
        self._style = style
        self._logprobs = ContentLogprobs() if style.wants_logprobs else None
        self._indexes: dict[object, int] = {}  # ours and the upstream's calls share one count
        self._open_call = 0

    def whole(self, choice: Json) -> Json:
        given = as_object(choice.get("message"))
        choice, events = self._read(choice, given, choice.get("finish_reason") or "stop")
        result = assemble(events)
        message = self._without_text(given) | {"content": result.content}
        if reasoning := upstream_reasoning(given) + (result.reasoning or ""):
            message |= self._reasoning(given, reasoning)
        calls = objects_in(message.get("tool_calls")) + [
            tool_call(call.id, call.name, call.arguments) for call in result.calls
        ]
        if calls:
            message = self._in_kind(message | {"tool_calls": calls})
        return choice | {"message": message}

    def streamed(self, choice: Json) -> list[Json]:
        """The choices to send for this one, each in a chunk of its own. There may be none."""
        delta = as_object(choice.get("delta"))
        choice, events = self._read(choice, delta, choice.get("finish_reason"))
        kept = self._without_text(delta)
        if reasoning := upstream_reasoning(delta):
            kept |= self._reasoning(delta, reasoning)
        if calls := objects_in(delta.get("tool_calls")):
            kept["tool_calls"] = [
                call | {"index": self._index(str(call.get("index", 0)))} for call in calls
            ]
            kept = self._in_kind(kept)
        deltas = self.deltas(events)
        if deltas and not (reasoning or calls):
            deltas[0] = kept | deltas[0]
        elif any(kept.values()) or not delta.get("content"):
            deltas.insert(0, kept)
        if not deltas and any(value for key, value in choice.items() if key not in _POSITION):
            deltas = [{}]
        early = {"index": choice.get("index", 0), "finish_reason": None}
        return [early | {"delta": item} for item in deltas[:-1]] + [
            choice | {"delta": item} for item in deltas[-1:]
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
            call = tool_call(kind.id, kind.name, text)
        return self._in_kind({"tool_calls": [{"index": self._open_call} | call]})

    def _read(self, choice: Json, part: Json, reason: object) -> tuple[Json, list[Event]]:
        events = self.reader.read(part)
        if reason:
            events = events + self.reader.finish(reason)
        if choice.get("finish_reason") and self.reader.finish_reason == "tool_calls":
            finish = "function_call" if self._style.legacy else "tool_calls"
            choice = choice | {"finish_reason": finish}
        given = as_object(choice.get("logprobs"))
        if given and not self._logprobs:
            self._logprobs = ContentLogprobs()
        if self._logprobs:
            text = part.get("content")
            entries = self._logprobs.sift(
                text if isinstance(text, str) else "", objects_in(given.get("content")), events
            )
            if entries or given:
                shown = entries or "message" in choice
                choice = choice | {"logprobs": given | {"content": entries} if shown else None}
        return choice, events

    def _reasoning(self, given: Json, text: str) -> Json:
        """Under the client's field, and also under the one in which the upstream sent it."""
        keys = self._style.reasoning_keys
        own = [key for key in REASONING_KEYS if keys and given.get(key)]
        return dict.fromkeys([*keys, *own], text)

    def _without_text(self, part: Json) -> Json:
        return {
            key: value
            for key, value in part.items()
            if key not in ("content", *REASONING_KEYS) or not (value and isinstance(value, str))
        }

    def _index(self, call: object) -> int:
        return self._indexes.setdefault(call, len(self._indexes))

    def _in_kind(self, part: Json) -> Json:
        if self._style.legacy:
            first = part.pop("tool_calls")[0]
            if not first.get("index"):
                part["function_call"] = first.get("function")
        return part


_POSITION = ("index", "delta")
