"""Finds the reply in what an app returns, which is its whole output so far, again and again."""

import re
import secrets
import time
from typing import Any

from proxy.engines.deltas import Chunk, Delta, End, Other
from proxy.engines.gradio.mapping import Component
from proxy.engines.gradio.request import Message
from proxy.engines.gradio.snapshots import Follower, is_placeholder
from proxy.engines.openai import Route
from proxy.jsonio import Json, as_object, dumps, load_object
from proxy.parsing.dialect import Dialect
from proxy.profile import Profile
from proxy.wire import sse
from proxy.wire.errors import ApiError, from_engine


class GradioDecoder:
    """Reads the app's events: any number of `process_generating`, then `process_completed`."""

    def __init__(
        self,
        call: Route,
        profile: Profile,
        output: Component,
        history: list[Message],
        is_streamed: bool,
    ) -> None:
        assert profile.dialect
        self.early_error: ApiError | None = None  # one that came before any text went out
        self.completion = b""  # the whole reply, for a client that wants no stream
        self._events = sse.EventReader()
        self._position = output.position
        self._history = history
        self._is_streamed = is_streamed
        stop = call.request.get("stop")
        stops = [each for each in (stop if isinstance(stop, list) else [stop]) if each]
        # A call is taken from the final output, so that no change to it can be missed.
        self._has_tools = call.link.origin.has_tools
        openers = profile.dialect.call_open + profile.dialect.loose_open if self._has_tools else ()
        self._thoughts = Follower()
        self._dialect = profile.dialect
        self._text = Follower((*profile.dialect.think_open, *openers), [*map(str, stops)])
        self._said = ("", "")  # the thoughts and the text of the latest output
        field = call.link.settings.reasoning_field
        self._reasoning_key = "reasoning_content" if field == "both" else field
        self._envelope = {
            "id": f"chatcmpl-{secrets.token_hex(16)}",
            "object": "chat.completion.chunk" if is_streamed else "chat.completion",
            "created": int(time.time()),
            "model": call.link.info.model,
        }
        self._deltas: list[Delta] = []
        self._has_begun = self._is_over = False

    @property
    def is_ready(self) -> bool:
        return self._has_begun or self._is_over

    def feed(self, data: bytes) -> list[Delta]:
        self.read(data)
        deltas, self._deltas = self._deltas, []
        return deltas

    def close(self) -> list[Delta]:
        return []

    def whole(self, body: bytes) -> Delta:
        return Other(body)

    def read(self, data: bytes) -> None:
        for event in self._events.feed(data):
            payload, _ = sse.split_event(event)
            if self._is_over or not payload:
                continue
            message = load_object(payload)
            if message is None:
                self._fail("it sent an event that is not JSON")
                continue
            kind, output = message.get("msg"), as_object(message.get("output"))
            if message.get("success") is False:
                self._fail(output.get("error") or message.get("message"))
            elif kind in ("process_generating", "process_completed"):
                self._see(output.get("data"), is_last=kind == "process_completed")

    def _see(self, outputs: Any, is_last: bool) -> None:
        is_given = isinstance(outputs, list) and self._position < len(outputs)
        output = outputs[self._position] if is_given else None
        if as_object(output).get("__type__") == "update":
            output = output.get("value")  # type: ignore[union-attr]
        before = self._said
        self._said = before if output is None else _reply_in(output, self._history, self._dialect)
        thoughts, text = self._said
        if is_last:
            self._finish(self._part(self._thoughts.finish(thoughts), self._text.finish(text)))
        elif self._is_streamed and self._said != before:
            is_done = bool(text) and thoughts == before[0]
            may_be_bare_call = self._has_tools and text.lstrip().startswith(("{", "["))
            settled = "" if may_be_bare_call else self._text.see(text)
            self._pass_on(self._part(self._thoughts.see(thoughts, is_done), settled))

    def _part(self, thoughts: str, text: str) -> Json:
        part = {self._reasoning_key: thoughts, "content": text}
        return {key: value for key, value in part.items() if value}

    def _pass_on(self, part: Json) -> None:
        if not (part or self._has_begun):
            return
        role = {} if self._has_begun else {"role": "assistant"}
        self._has_begun = True
        self._deltas.append(self._chunk(delta=role | part) if part else Other(b"", is_work=True))

    def _finish(self, part: Json) -> None:
        self._is_over = True
        ending: Json = {"finish_reason": "stop"}
        if self._text.stop_word:
            ending["stop_reason"] = self._text.stop_word
        if self._is_streamed:
            self._pass_on(part or {"content": ""})
            self._deltas += [self._chunk(delta={}, **ending), End(sse.DONE_EVENT)]
        else:
            message = {"role": "assistant", "content": ""} | part
            self.completion = dumps(self._chunk(message=message, **ending).envelope)

    def _fail(self, cause: object) -> None:
        self._is_over = True
        # An app tells only of the errors that it raises as gr.Error.
        message = f"the Gradio app failed: {cause or 'it gave no reason; see its log'}"
        error = from_engine(502, dumps({"error": message}))
        self.early_error = None if self._has_begun else error
        self._deltas.append(End(sse.data_event(error.openai()), error))

    def _chunk(self, **fields: Any) -> Chunk:
        return Chunk.of(
            self._envelope | {"choices": [{"index": 0, "finish_reason": None} | fields]}
        )


def _reply_in(output: Any, history: list[Message], dialect: Dialect) -> tuple[str, str]:
    """The thoughts and the text. An output is a text, a message, or a list that may be the chat."""
    messages = [each for item in _as_list(output) for each in _messages(item)]
    # The app may show the old turns before it adds the user's new one, or never add that.
    old = messages[: len(history)]
    is_old = [each.role for each in old] == [turn.role for turn in history]
    if history and is_old and old[-1].text.split() == history[-1].text.split():
        messages = messages[len(history) :]
    start = max((at + 1 for at, each in enumerate(messages) if each.role == "user"), default=0)
    texts: dict[str, list[str]] = {"thought": [], "assistant": []}
    for role, text in messages[start:]:
        if role == "assistant" and text.lstrip().startswith(dialect.think_open[:1]):
            # Some apps turn this into a thought once it is closed, and it must not go out twice.
            opened = text.lstrip().removeprefix(dialect.think_open[0])
            thought, is_closed, text = opened.partition(dialect.think_close[0])
            texts["thought"].append(thought if is_closed else re.sub(r"</?\w*$", "", thought))
        texts.setdefault(role, []).append(text)
    thoughts, said = (
        [text for text in texts[role] if not is_placeholder(text)]
        for role in ("thought", "assistant")
    )
    return "\n\n".join(thought.strip() for thought in thoughts), "\n\n".join(said)


def _messages(item: Any) -> list[Message]:
    if isinstance(item, list):  # one of Gradio 5's pairs
        return list(map(Message, ("user", "assistant"), map(_text, item)))
    role = str(as_object(item).get("role") or "assistant")
    is_thought = role != "user" and as_object(as_object(item).get("metadata")).get("title")
    return [Message("thought" if is_thought else role, _text(as_object(item).get("content", item)))]


def _text(content: Any) -> str:
    """Files and components are left out."""
    texts = (part.get("text") if isinstance(part, dict) else part for part in _as_list(content))
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
