"""A Chat Completions reply, rewritten in place: only the text of its choices changes."""

from collections.abc import Callable

from proxy.apis.chat.choice import ChoiceWriter, Style
from proxy.apis.chat.token_writer import TokenWriter
from proxy.apis.token_shape import TokenShape
from proxy.generation.reading import ChoiceReader, Recipe
from proxy.jsonio import Json, as_object, dumps, load_object, objects_in
from proxy.wire import sse
from proxy.wire.errors import ApiError, broke_off

# A chunk with no more than these says nothing once its text is held back.
_ENVELOPE = frozenset(("choices", "created", "id", "model", "object", "system_fingerprint"))


class ChatReply:
    """`choose` gets the reply's `model` and gives the recipe; None leaves the reply untouched."""

    def __init__(
        self,
        choose: Callable[[str], Recipe | None],
        new_reader: Callable[[Recipe], ChoiceReader],
        style: Style,
    ) -> None:
        self.untouched = False
        self.is_expected = False  # known to be ours before its first chunk says so
        self.failed = False
        self._choose = choose
        self._new_reader = new_reader
        self._style = style
        self._recipe: Recipe | None = None
        self._choices: dict[str, ChoiceWriter] = {}
        self._events = sse.EventReader()
        self._envelope: Json = {}
        self._tokens: TokenWriter | None = None
        self._is_over = False

    def whole(self, body: bytes) -> bytes:
        reply = load_object(body)
        if reply is None or not self._is_ours(reply):
            return body
        prompt = self._take_prompt(reply)
        reply["choices"] = [
            self._writer(position, prompt).whole(choice)
            if isinstance(as_object(choice).get("message"), dict)
            else choice
            for position, choice in enumerate(reply["choices"])
        ]
        return dumps(reply)

    def feed(self, data: bytes) -> bytes:
        # Most reads are exactly one token's event.
        if self._tokens and not self._events.pending:
            rewritten = self._tokens.rewrite(data)
            if rewritten is not None:
                return rewritten
        if self.untouched:
            return data
        output = b"".join([self._event(event) for event in self._events.feed(data)])
        return output + self._events.pending if self.untouched else output

    def keep_alive(self) -> bytes:
        is_ours = self._recipe or (self.is_expected and not self.untouched)
        return b": keep-alive\n\n" if is_ours and not self._is_over else b""

    def close(self, error: ApiError | None) -> bytes:
        """The upstream's stream has ended, with `error` if it did not end cleanly."""
        if self.untouched:
            return b""
        rest = bytes(self._events.pending)
        data, _ = sse.split_event(rest)
        if not error and not self._recipe and load_object(data) is None:
            return rest  # it was never a stream of chunks
        output = self._event(rest + b"\n\n") if data == sse.DONE or load_object(data) else b""
        all_finished = self._choices and all(each.reader.ending for each in self._choices.values())
        if self._is_over or all_finished or self.untouched:
            return output
        self.failed = True
        error = error or broke_off("it ended with no finish_reason")
        return output + self._release() + sse.data_event(error.openai())

    def _event(self, event: bytes) -> bytes:
        if self.untouched:
            return event
        if self._tokens and (rewritten := self._tokens.rewrite(event)) is not None:
            return rewritten
        self._tokens = None
        data, other_lines = sse.split_event(event)
        chunk = load_object(data) or {}
        if data == sse.DONE or chunk.get("error") or other_lines.startswith(b"error:"):
            self._is_over = True
            self.failed |= data != sse.DONE
            return self._release() + event
        if not self._is_ours(chunk):
            return event
        output = self._chunk(chunk)
        return other_lines + (output or b"\n") if other_lines else output

    def _chunk(self, chunk: Json) -> bytes:
        prompt = self._take_prompt(chunk)
        self._envelope = {key: value for key, value in chunk.items() if key in _ENVELOPE}
        has_more = any(value is not None for key, value in chunk.items() if key not in _ENVELOPE)
        given = objects_in(chunk["choices"])
        choices = []
        for choice in given:
            writer = self._writer(choice.get("index", 0), prompt)
            choices += writer.streamed(choice)
        may_repeat = not (has_more or self._style.wants_logprobs or writer.reader.ending)
        if may_repeat and (shape := TokenShape.of(chunk)):
            self._tokens = TokenWriter(shape, chunk, writer, self._chunks)
        if has_more and not choices:
            choices = [given[-1] | {"delta": {}, "logprobs": None}]
        return self._chunks(chunk, choices)

    def _chunks(self, chunk: Json, choices: list[Json]) -> bytes:
        """Usage, timings and unknown fields go out once, with the last choice."""
        early = [self._envelope | {"choices": [choice]} for choice in choices[:-1]]
        last = [chunk | {"choices": [choice]} for choice in choices[-1:]]
        return b"".join(map(sse.data_event, early + last))

    def _release(self) -> bytes:
        choices = [
            {"index": int(index) if index.isdecimal() else 0, "delta": delta, "finish_reason": None}
            for index, writer in self._choices.items()
            for delta in writer.deltas(writer.reader.finish(None))
        ]
        return self._chunks(self._envelope, choices)

    def _is_ours(self, reply: Json) -> bool:
        if not objects_in(reply.get("choices")):
            return False
        if self._recipe is None:
            self._recipe = self._choose(str(reply.get("model") or ""))
            self.untouched = self._recipe is None
        return not self.untouched

    def _take_prompt(self, reply: Json) -> object:
        take = reply.pop if self._style.hides_prompt else reply.get
        return take("prompt_text", None)

    def _writer(self, index: object, prompt: object) -> ChoiceWriter:
        assert self._recipe
        if str(index) not in self._choices:
            reader = self._new_reader(self._recipe)
            reader.see_prompt(prompt)
            self._choices[str(index)] = ChoiceWriter(reader, self._style)
        return self._choices[str(index)]
