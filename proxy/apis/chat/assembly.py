"""Puts one unstreamed reply together from the chunks that its run has read.

The engine may have been asked for a stream, so that a loop could be seen. And a turn that it was
asked to go on with comes in several parts. The engine's own fields are kept, whatever they are.
"""

from proxy.engines.deltas import Choice, Chunk
from proxy.generation.turn import Said, Turn
from proxy.jsonio import Json, without
from proxy.parsing.events import Event


class _Gathered:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.fields: Json = {}
        self.message: Json = {"role": "assistant"}
        self.texts: list[str] = []
        self.events: list[Event] = []


class Assembly:
    def __init__(self) -> None:
        self._envelope: Json = {}
        self._choices: dict[str, _Gathered] = {}

    def open(self, turn: Turn) -> None:
        """A second turn with the same index takes the place of the first."""
        self._choices[turn.index] = _Gathered(turn)

    def add_token(self, said: Said) -> None:
        gathered = self._choices[said.turn.index]
        gathered.texts.append(said.text)
        gathered.events += said.events

    def add(self, chunk: Chunk, said: list[Said]) -> None:
        given = without(chunk.envelope, "prompt_progress").items()
        self._envelope |= {k: v for k, v in given if v is not None or k not in self._envelope}
        for each in said:
            self.add_token(each)
            gathered = self._choices[each.turn.index]
            _merge(gathered.fields, without(each.choice.fields, "delta", "message"))
            gathered.message |= {key: value for key, value in each.choice.part.items() if value}

    def whole(self) -> tuple[Json, list[Said]]:
        """The envelope, and for each choice all that it said. Only the events hold that whole."""
        chunk = Chunk.of(self._envelope | {"object": "chat.completion", "choices": []})
        said = []
        for _, it in sorted(self._choices.items(), key=lambda item: (len(item[0]), item[0])):
            choice = Choice.of(it.fields | {"message": it.message})
            said.append(Said(it.turn, "".join(it.texts), it.events, it.events, chunk, choice))
        return chunk.envelope, said


def _merge(fields: Json, more: Json) -> None:
    """Lists, such as logprobs and token ids, grow with each chunk. Other values are replaced."""
    for key, value in more.items():
        old = fields.get(key)
        if isinstance(value, dict):
            fields[key] = old if isinstance(old, dict) else {}
            _merge(fields[key], value)
        elif isinstance(value, list):
            fields[key] = old if isinstance(old, list) else []
            fields[key] += value
        elif value is not None or key not in fields:
            fields[key] = value
