"""A Chat Completions reply, rewritten in place: only the text of its choices changes.

Whether a reply is ours may be known only at its first chunk, which names the model. One that is
not passes byte for byte.
"""

from collections.abc import Callable

from proxy.apis.chat.choice import ChoiceWriter, Style
from proxy.apis.chat.token_writer import TokenWriter
from proxy.engines.deltas import Choice, Chunk, Delta, End, Other, Token
from proxy.generation.reading import ChoiceReader
from proxy.jsonio import Json, dumps
from proxy.wire import sse
from proxy.wire.errors import ApiError, broke_off

# A chunk with no more than these says nothing once its text is held back.
_ENVELOPE = frozenset(("choices", "created", "id", "model", "object", "system_fingerprint"))


class ChatReply:
    def __init__(
        self,
        new_reader: Callable[[str], ChoiceReader | None],
        style: Style,
        is_expected: Callable[[], bool] = lambda: False,
    ) -> None:
        """`new_reader` is given the reply's model; None from it leaves the reply untouched.
        `is_expected` says whether the reply is sure to be ours before that."""
        self.untouched = False
        self.error: ApiError | None = None
        self._new_reader = new_reader
        self._style = style
        self._is_expected = is_expected
        self._model: str | None = None
        self._choices: dict[str, ChoiceWriter] = {}
        self._token_writers: dict[Chunk, TokenWriter] = {}  # at most one for each choice
        self._last: Json = {}  # the last chunk's envelope
        self._is_over = False

    def token(self, token: Token) -> bytes:
        writer = self._token_writers.get(token.like)
        if writer:
            return writer.write(token.text)
        if self.untouched:
            return token.event
        if writer := self._token_writer(token.like):
            return writer.write(token.text)
        return self._chunk(token.like.saying(token.text))

    def write(self, delta: Chunk | End | Other) -> bytes:
        if self.untouched or isinstance(delta, Other):
            return delta.event
        if isinstance(delta, End):
            self._is_over, self.error = True, self.error or delta.error
            return self._release() + delta.event
        if not (delta.choices and self._writer(delta, delta.choices[0].index)):
            return delta.event or sse.data_event(delta.envelope)
        output = self._chunk(delta)
        return delta.other_lines + (output or b"\n") if delta.other_lines else output

    def whole(self, delta: Delta) -> bytes:
        if not (isinstance(delta, Chunk) and delta.choices):
            return delta.event
        rewritten = {}
        for position, choice in enumerate(delta.choices):
            writer = self._writer(delta, position)
            if writer is None:
                return delta.event
            if isinstance(choice.fields.get("message"), dict):
                rewritten[id(choice.fields)] = writer.whole(choice)
        choices = [rewritten.get(id(fields), fields) for fields in delta.envelope["choices"]]
        return dumps(delta.envelope | {"choices": choices})

    def keep_alive(self) -> bytes:
        is_ours = not self.untouched and (self._choices or self._is_expected())
        return b": keep-alive\n\n" if is_ours and not self._is_over else b""

    def close(self, rest: list[Delta], error: ApiError | None) -> bytes:
        last = [delta for delta in rest if isinstance(delta, Chunk | End)]
        if self.untouched or not (error or last or self._choices):
            return b"".join(delta.event for delta in rest)  # it was never a stream of our chunks
        output = b"".join(map(self.write, last))
        if output and not (self.untouched or output.endswith(b"\n\n")):
            output += b"\n\n"
        all_finished = self._choices and all(each.reader.ending for each in self._choices.values())
        if self._is_over or all_finished or self.untouched:
            return output
        self.error = error or broke_off("it ended with no finish_reason")
        return output + self._release() + sse.data_event(self.error.openai())

    def _chunk(self, chunk: Chunk) -> bytes:
        self._last = chunk.envelope
        choices = [written for choice in chunk.choices for written in self._choice(chunk, choice)]
        if _has_more(chunk) and not choices:
            choices = [chunk.choices[-1].fields | {"delta": {}, "logprobs": None}]
        return self._events(chunk.envelope, choices)

    def _choice(self, chunk: Chunk, choice: Choice) -> list[Json]:
        writer = self._writer(chunk, choice.index)
        assert writer
        return writer.streamed(choice)

    def _events(self, envelope: Json, choices: list[Json]) -> bytes:
        """Usage, timings and unknown fields go out once, with the last choice."""
        early = [_bare(envelope) | {"choices": [choice]} for choice in choices[:-1]]
        last = [envelope | {"choices": [choice]} for choice in choices[-1:]]
        return b"".join(map(sse.data_event, early + last))

    def _release(self) -> bytes:
        self._token_writers.clear()
        choices = [
            {"index": int(index) if index.isdecimal() else 0, "delta": delta, "finish_reason": None}
            for index, writer in self._choices.items()
            for delta in writer.deltas(writer.reader.finish(None))
        ]
        return self._events(_bare(self._last), choices)

    def _writer(self, chunk: Chunk, index: object) -> ChoiceWriter | None:
        """None if the reply is not ours."""
        if str(index) not in self._choices:
            self._model = chunk.model if self._model is None else self._model
            reader = self._new_reader(self._model)
            if reader is None:
                self.untouched = True
                return None
            reader.index = str(index)
            reader.see_prompt(chunk.prompt)
            self._choices[str(index)] = ChoiceWriter(reader, self._style)
        return self._choices[str(index)]

    def _token_writer(self, like: Chunk) -> TokenWriter | None:
        """The fast path for the tokens that are like this chunk, if they can have one."""
        choice = self._writer(like, like.choices[0].index)
        if choice is None or _has_more(like) or choice.has_logprobs:
            return None
        others = self._token_writers.items()
        self._token_writers = {chunk: each for chunk, each in others if each.choice is not choice}
        self._last = like.envelope
        self._token_writers[like] = TokenWriter(like, choice)
        return self._token_writers[like]


def _bare(envelope: Json) -> Json:
    return {key: value for key, value in envelope.items() if key in _ENVELOPE}


def _has_more(chunk: Chunk) -> bool:
    return any(value is not None for key, value in chunk.envelope.items() if key not in _ENVELOPE)
