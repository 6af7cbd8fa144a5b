"""Decodes a `/completion` reply into the chunks that llama-server's chat route would have sent.

    {"index":0,"content":" the","tokens":[279],"stop":false,"id_slot":-1,...}

becomes a token in a chat envelope, and the last event, which has `"stop":true`, becomes the finish
reason, the usage and the timings. A client cannot tell the result from the chat route's.
"""

import secrets
import string
import time
from typing import Any

import orjson

from proxy.engines.deltas import Chunk, Delta, End, Other, Token
from proxy.engines.model_info import ModelInfo
from proxy.jsonio import Json, as_object, load_object, loads, number_at, objects_in
from proxy.wire import sse
from proxy.wire.chat_request import choice_count
from proxy.wire.errors import from_engine

# All that we read of the last event. Without this list, it would hold the whole prompt.
FIELDS = (
    *("index", "content", "stop", "stop_type", "stopping_word", "completion_probabilities"),
    *("tokens_predicted", "tokens_evaluated", "timings"),
)
_BEYOND_TEXT = frozenset(("timings", "prompt_progress", "completion_probabilities", "error"))
_ID_ALPHABET = string.ascii_letters + string.digits


class CompletionDecoder:
    def __init__(self, info: ModelInfo, request: Json, head_start: Json) -> None:
        """`head_start` is the timings of a request that processed the start of the prompt."""
        self._events = sse.EventReader()
        self._head_start = head_start
        self._sends_usage = bool(as_object(request.get("stream_options")).get("include_usage"))
        stops = request.get("stop")
        self._clients_stops = stops if isinstance(stops, list) else [stops]
        self._unfinished = choice_count(request)
        self._envelope = {
            "created": int(time.time()),
            "id": "chatcmpl-" + "".join(_ID_ALPHABET[b % 62] for b in secrets.token_bytes(32)),
            "model": info.model,
            "system_fingerprint": info.build,
            "object": "chat.completion.chunk",
        }
        self._plain: dict[Any, Chunk] = {}  # for each choice that has begun, a chunk of only text

    def feed(self, data: bytes) -> list[Delta]:
        # Most reads are exactly one token's event.
        if not self._events.pending and data.endswith(b"}\n\n") and (token := self._token(data)):
            return [token]
        return [delta for event in self._events.feed(data) for delta in self._event(event)]

    def close(self) -> list[Delta]:
        deltas = self._event(bytes(self._events.pending))
        return [delta for delta in deltas if not isinstance(delta, Other)]

    def whole(self, body: bytes) -> Delta:
        try:
            given = loads(body)
        except ValueError:
            return Other(body)
        results = objects_in(given if isinstance(given, list) else [given])
        if not results:
            return Other(body)
        choices = []
        for result in results:
            text = str(result.get("content") or "")
            choice = self._choice(result, self._finish(result))
            choice["message"] = {"role": "assistant", "content": text}
            if entries := objects_in(result.get("completion_probabilities")):
                choice["logprobs"] = {"content": entries}
            choices.append(choice)
        totals = {"usage": self._usage(results), "timings": self._timings(results[0])}
        chunk = self._chunk(choices, object="chat.completion", **totals)
        for said, result in zip(chunk.choices, results, strict=True):
            said.stop_word = self._stop_word(result)
        return chunk

    def _token(self, event: bytes) -> Token | None:
        try:
            result = orjson.loads(event[5:])
            if result["stop"] is False and _BEYOND_TEXT.isdisjoint(result) and result["content"]:
                return Token(result["content"], self._plain[result.get("index", 0)])
        except (orjson.JSONDecodeError, LookupError, TypeError):
            pass
        return None

    def _event(self, event: bytes) -> list[Delta]:
        if token := self._token(event):
            return [token]
        data, _ = sse.split_event(event)
        result = load_object(data)
        if result is None:
            return [Other(event)]
        if result.get("error"):
            return [End(event, from_engine(200, data))]
        return self._last(result) if result.get("stop") else self._partial(result)

    def _partial(self, result: Json) -> list[Delta]:
        index, text = result.get("index", 0), str(result.get("content") or "")
        extras = {"timings": self._timings(result)} if "timings" in result else {}
        role = self._choice(result, None, delta={"role": "assistant", "content": None})
        if "prompt_progress" in result:
            return [self._chunk([role], **extras, prompt_progress=result["prompt_progress"])]
        deltas: list[Delta] = []
        if index not in self._plain:
            self._plain[index] = self._chunk([self._choice(result, None, delta={"content": " "})])
            deltas.append(self._chunk([role]))
        if text:
            choice = self._choice(result, None, delta={"content": text})
            if entries := result.get("completion_probabilities"):
                choice["logprobs"] = {"content": entries}
            deltas.append(self._chunk([choice], **extras))
        return deltas

    def _last(self, result: Json) -> list[Delta]:
        deltas = self._partial({"index": result.get("index", 0), "content": result.get("content")})
        timings = {"timings": self._timings(result)}
        last = self._choice(result, self._finish(result), delta={})
        finish = self._chunk([last], **{} if self._sends_usage else timings)
        finish.choices[0].stop_word = self._stop_word(result)
        closing = [finish]
        if self._sends_usage:
            closing.append(self._chunk([], usage=self._usage([result]), **timings))
        self._unfinished -= 1
        done = [] if self._unfinished else [End(sse.DONE_EVENT)]
        return [*deltas, *closing, *done]

    def _chunk(self, choices: list[Json], **fields: Any) -> Chunk:
        envelope = {"choices": choices} | self._envelope | fields
        return Chunk.of(envelope)

    def _choice(self, result: Json, finish: str | None, **fields: Any) -> Json:
        return {"finish_reason": finish, "index": result.get("index", 0), **fields}

    def _finish(self, result: Json) -> str:
        return "stop" if result.get("stop_type") in ("eos", "word") else "length"

    def _stop_word(self, result: Json) -> str | None:
        word = result.get("stopping_word")
        return str(word) if word and word in self._clients_stops else None

    def _usage(self, results: list[Json]) -> Json:
        prompt = number_at(results[0], "tokens_evaluated")
        written = sum(number_at(result, "tokens_predicted") for result in results)
        return {
            "completion_tokens": written,
            "prompt_tokens": prompt,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": self._timings(results[0]).get("cache_n", 0)},
        }

    def _timings(self, result: Json) -> Json:
        timings = dict(as_object(result.get("timings")))
        head_start = self._head_start
        if not (timings and head_start):
            return timings
        cached = number_at(timings, "cache_n")
        timings["cache_n"] = min(cached, number_at(head_start, "cache_n"))
        timings["prompt_n"] = number_at(timings, "prompt_n") + cached - timings["cache_n"]
        timings["prompt_ms"] = number_at(timings, "prompt_ms") + number_at(head_start, "prompt_ms")
        if timings["prompt_n"] and timings["prompt_ms"]:
            timings["prompt_per_token_ms"] = timings["prompt_ms"] / timings["prompt_n"]
            timings["prompt_per_second"] = 1000 / timings["prompt_per_token_ms"]
        return timings
