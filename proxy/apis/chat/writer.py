"""A Chat Completions reply, rewritten in place: only the text of its choices changes.

A reply that is not ours passes byte for byte.
"""

from proxy.apis.chat.assembly import Assembly
from proxy.apis.chat.choice import ChoiceWriter, Style
from proxy.engines.deltas import Chunk, End, Head, Other
from proxy.generation.events import Began, Ended, Opened, RunEvent, Untouched, Update
from proxy.generation.turn import Said, Turn
from proxy.jsonio import Json, dumps
from proxy.parsing.events import Text
from proxy.wire import sse
from proxy.wire.errors import ApiError, broke_off


class ChatWriter:
    def __init__(self, style: Style, is_streamed: bool) -> None:
        """`is_streamed` is the client's wish. The engine's reply may overrule it."""
        self.head: Head | None = None
        self.is_streamed = is_streamed
        self.error: ApiError | None = None
        self._style = style
        self._choices: dict[Turn, ChoiceWriter] = {}
        # For each turn: the chunk and region of its last token, and the bytes around that text.
        self._envelopes: dict[Turn, tuple[Chunk, str, list[bytes]]] = {}
        self._has_written = self._is_untouched = self._has_end = False
        self._unfinished_event = b""
        self._assembly: Assembly | None = None  # of an unstreamed reply that comes in parts

    def write(self, events: list[RunEvent]) -> bytes:
        if len(events) == 1 and type(only := events[0]) is Said and self.is_streamed:
            output = self._token(only)
        else:
            output = b"".join([self._write(event) for event in events])
        self._has_written = self._has_written or bool(output)
        return output

    def keep_alive(self) -> bytes:
        self._has_written = True
        return b"" if self._has_end else b": keep-alive\n\n"

    def _write(self, event: RunEvent) -> bytes:
        match event:
            case Said() if self.is_streamed:
                return self._token(event)
            case Said() if self._assembly:
                self._assembly.add_token(event)
            case Update(chunk, said) if self.is_streamed:
                return self._chunk(chunk, said)
            case Update(chunk, said):
                is_all = all(each.choice.is_whole and each.turn.ending for each in said)
                if is_all and not self._assembly:
                    return self._whole(chunk, said)
                self._gathering().add(chunk, said)
            case Opened(turn):
                self._choices[turn] = ChoiceWriter(self._style)
                if self._assembly:
                    self._assembly.open(turn)
            case Began(head, is_streamed, is_assembled):
                self._assembly = Assembly() if is_assembled else None
                if self._has_written and not is_streamed:
                    raise broke_off("it was not a stream")
                self.head, self.is_streamed = (
                    head.of_new_body() if is_streamed else head,
                    is_streamed,
                )
            case Untouched(data):
                self._is_untouched = True
                return data
            case End() if self.is_streamed:
                self._has_end, self.error = True, self.error or event.error
                return sse.finished(event.event)
            case Other() if self.is_streamed and event.event != sse.finished(event.event):
                self._unfinished_event = event.event
            case End(_, error) if self._assembly:
                self.error = self.error or error
            case End() | Other() if not self._assembly:
                return event.event
            case Ended():
                return self._end(event)
        return b""

    def _token(self, said: Said) -> bytes:
        """The fast path: a token's text goes into an envelope that was encoded once."""
        chunk, choice = said.chunk, self._choices[said.turn]
        if (choice.logprobs or chunk.has_more) and said.text:
            return self._chunk(chunk, [said])
        if len(said.events) != 1 or type(text := said.events[0]) is not Text:
            return b"".join(_with_delta(said, delta) for delta in choice.deltas(said.events))
        envelope = self._envelopes.get(said.turn)
        if not (envelope and envelope[0] is chunk and envelope[1] == text.region):
            around = _with_delta(said, choice.delta(text.region, sse.SLOT)).split(sse.ENCODED_SLOT)
            envelope = self._envelopes[said.turn] = chunk, text.region, around
        return dumps(text.text).join(envelope[2])

    def _chunk(self, chunk: Chunk, said: list[Said]) -> bytes:
        if not said:
            return sse.finished(chunk.event) or sse.data_event(chunk.envelope)
        choices = [choice for each in said for choice in self._choices[each.turn].streamed(each)]
        if chunk.has_more and not choices:
            choices = [said[-1].choice.fields | {"delta": {}, "logprobs": None}]
        # Usage, timings and unknown fields go out once, with the last choice.
        early = [chunk.bare_envelope | {"choices": [choice]} for choice in choices[:-1]]
        last = [chunk.envelope | {"choices": [choice]} for choice in choices[-1:]]
        output = b"".join(map(sse.data_event, early + last))
        return chunk.other_lines + (output or b"\n") if chunk.other_lines else output

    def _whole(self, chunk: Chunk, said: list[Said]) -> bytes:
        rewritten = {
            id(each.choice.fields): self._choices[each.turn].whole(each)
            for each in said
            if each.choice.is_whole
        }
        if not rewritten:
            return chunk.event
        self.head = self.head and self.head.of_new_body()
        choices = [rewritten.get(id(fields), fields) for fields in chunk.envelope["choices"]]
        return dumps(chunk.envelope | {"choices": choices})

    def _gathering(self) -> Assembly:
        if self._assembly is None:
            self._assembly = Assembly()
            for turn in self._choices:
                self._assembly.open(turn)
        return self._assembly

    def _assembled(self, assembly: Assembly) -> bytes:
        envelope, said = assembly.whole()
        choices = [ChoiceWriter(self._style, from_events=True).whole(each) for each in said]
        self.head = self.head and self.head.of_new_body()
        return dumps(envelope | {"choices": choices})

    def _end(self, ended: Ended) -> bytes:
        if self._assembly:
            self.error = self.error or ended.failure
            return b"" if self.error else self._assembled(self._assembly)
        if self._is_untouched or not (self.is_streamed and (self.head or self._has_written)):
            self.error = ended.error
            return b""
        if not (ended.error or self._choices):
            return self._unfinished_event  # it was never a stream of chunks
        if self._has_end or not ended.failure:
            return b""
        self.error = ended.failure
        return sse.data_event(self.error.openai())


def _with_delta(said: Said, delta: Json) -> bytes:
    choices = [said.choice.fields | {"delta": delta}]
    return sse.data_event(said.chunk.envelope | {"choices": choices}) if delta else b""
