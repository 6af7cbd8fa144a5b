"""One request's run: it has the request sent, reads the reply, and yields what that says.

    async for events in run:  # one list for each read of the engine's socket
        ...
    events = await run.end(error)

Each choice of the reply is a `Turn`. Whether the reply is ours at all may be known only at its
first chunk, which names the model. One that is not passes as it came.
"""

from collections.abc import AsyncIterator

from proxy import workers
from proxy.engines.deltas import Chunk, Delta, End, Other, Token, Usage
from proxy.engines.generation import Generation, Summary
from proxy.generation.attempts import Attempts
from proxy.generation.events import Began, Ended, Opened, RunEvent, Untouched, Update
from proxy.generation.turn import Turn
from proxy.jsonio import Json
from proxy.wire.errors import ApiError


class Run:
    def __init__(self, attempts: Attempts) -> None:
        self.attempts = attempts
        self.turns: dict[str, Turn] = {}  # by the index of their choice
        self.untouched_because = ""
        self.usage = Usage()
        self.timings: Json = {}
        self.progress = 0  # counts what the engine has said; its pings do not count
        self.is_long = False  # whether the last events were large enough for a worker thread
        self._generation: Generation | None = None
        self._last = Chunk.of({})  # the latest chunk that had a choice
        self._finished: list[Turn] = []  # those that have not been learnt from yet

    @property
    def has_begun(self) -> bool:
        return self._generation is not None

    @property
    def is_ours(self) -> bool:
        """False also while that is not sure."""
        return not self.untouched_because and (bool(self.turns) or self.attempts.will_parse)

    async def __aiter__(self) -> AsyncIterator[list[RunEvent]]:
        """Raises Refusal with the engine's own answer, or another ApiError."""
        generation = self._generation = await self.attempts.start()
        yield [Began(generation.head, generation.is_streamed)]
        is_all_long = self.attempts.has_large_schema
        async for deltas in generation:
            self.is_long = is_all_long or generation.is_long or self._holds_much()
            events = (
                await workers.call(True, self.read, deltas) if self.is_long else self.read(deltas)
            )
            while self._finished:
                self.attempts.learn(self._finished.pop())
            if events:
                yield events

    async def end(self, error: ApiError | None) -> list[RunEvent]:
        """The last events, which give back any text that was still held."""
        self.close()
        self.is_long = self._holds_much()
        return await workers.call(self.is_long, self.last_events, error)

    def close(self) -> None:
        """Stops the engine, if it is still going."""
        if self._generation:
            self._generation.close()
            turns = self.turns.values()
            endings = [turn.last_text for turn in turns if turn.finish_reason == "stop"]
            for review in self._generation.reviews:
                review(Summary(self.usage, endings))
            self._generation.reviews = ()

    def read(self, deltas: list[Delta]) -> list[RunEvent]:
        events: list[RunEvent] = []
        for delta in deltas:
            self.progress += not isinstance(delta, Other) or delta.is_work
            if type(delta) is Token and not self.untouched_because:  # as nearly all are
                if turn := self._turn(delta.like, delta.like.choices[0].index, events):
                    events.append(turn.read_token(delta))
            elif isinstance(delta, Chunk):
                self._read_chunk(delta, events)
            elif isinstance(delta, End | Other) and not self.untouched_because:
                events += [*self._break_off(), delta] if isinstance(delta, End) else [delta]
            if self.untouched_because:
                events.append(Untouched(delta.event))
        return events

    def last_events(self, error: ApiError | None) -> list[RunEvent]:
        is_complete = bool(self.turns) and all(turn.finish_reason for turn in self.turns.values())
        return [*self._break_off(), Ended(self.usage, error, is_complete)]

    def _read_chunk(self, chunk: Chunk, events: list[RunEvent]) -> None:
        if chunk.has_counts:
            self.usage = self.usage.updated(chunk.usage)
            self.timings = chunk.timings or self.timings
        said = []
        for position, choice in enumerate(chunk.choices):
            turn = self._turn(chunk, position if choice.is_whole else choice.index, events)
            if turn is None:
                return
            was_open, self._last = not turn.ending, chunk
            said.append(turn.read(chunk, choice))
            if was_open and turn.ending:
                self._finished.append(turn)
        if not self.untouched_because:
            events.append(Update(chunk, said))

    def _turn(self, chunk: Chunk, index: object, events: list[RunEvent]) -> Turn | None:
        """None if the reply is not ours."""
        key = str(index)
        if key not in self.turns and not self.untouched_because:
            turn, self._last = self.attempts.new_turn(key, chunk), chunk
            if isinstance(turn, str):
                self.untouched_because = turn
            else:
                self.turns[key] = turn
                events.append(Opened(turn))
        return self.turns.get(key)

    def _break_off(self) -> list[RunEvent]:
        bare = Chunk.of(self._last.bare_envelope)
        said = [turn.break_off(bare) for turn in self.turns.values()]
        said = [each for each in said if each.events]
        return [Update(bare, said)] if said else []

    def _holds_much(self) -> bool:
        """Whether the next text may complete something large, and so set off long work."""
        held = 0
        for turn in self.turns.values():
            held += turn.reader.held
        return held > workers.LONG_TEXT
