"""One request's run: it has the request sent, reads the reply, and yields what that says.

    async for events in run:  # one list for each read of the engine's socket
        ...
    run.close()
    events = await run.end(error)

Each choice of the reply is a `Turn`. Whether the reply is ours at all may be known only at its
first chunk, which names the model. One that is not passes as it came.

A turn that halts has not finished. The run then holds back the reply's usage and end, and has the
engine go on with each such turn in a further generation, which the client sees as the same reply.
"""

import logging
from collections.abc import AsyncIterator

from proxy import workers
from proxy.engines.deltas import Chunk, Delta, End, Other, Token
from proxy.engines.generation import Generation
from proxy.generation.attempts import Attempts
from proxy.generation.cache_miss import CacheMiss
from proxy.generation.events import Began, Ended, Noted, Opened, RunEvent, Untouched, Update
from proxy.generation.joining import Disguise, Tally
from proxy.generation.turn import Turn
from proxy.parsing.events import Note
from proxy.wire import sse
from proxy.wire.errors import ApiError

log = logging.getLogger("chatsieve")


class Run:
    def __init__(self, attempts: Attempts) -> None:
        self.attempts = attempts
        self.turns: dict[str, Turn] = {}  # by the index of their choice
        self.untouched_because = ""
        self.has_begun = False  # the engine has taken the request
        self.cache_miss: CacheMiss | None = None  # known once the run is closed
        self.progress = 0  # counts what the engine has said; its pings do not count
        self.is_long = False  # whether the last events were large enough for a worker thread
        self._generation: Generation | None = None
        self.tally = Tally()
        self._last = Chunk.of({})  # the latest chunk that had a choice
        self._finished: list[Turn] = []  # those that have not been learnt from yet
        self._has_halted = False  # any turn, at any time
        self._counts: Chunk | None = None  # the chunk of usage that is held back meanwhile
        self._writing: list[Turn] = []  # the turns of this generation
        self._is_asked_again = False  # so the next chunk begins a turn that replaces the first

    @property
    def is_ours(self) -> bool:
        """False also while that is not sure."""
        return not self.untouched_because and (bool(self.turns) or self.attempts.will_parse)

    async def __aiter__(self) -> AsyncIterator[list[RunEvent]]:
        """Raises Refusal with the engine's own answer, or another ApiError."""
        generation = self._generation = await self.attempts.start()
        self.has_begun = True
        is_assembled = generation.is_streamed and self.attempts.is_assembled
        head = generation.head.of_json() if is_assembled else generation.head
        yield [Began(head, generation.is_streamed and not is_assembled, is_assembled)]
        is_all_long, disguise = self.attempts.has_large_schema, None
        while True:
            is_cut = False
            async for deltas in generation:
                deltas = list(map(disguise.of, deltas)) if disguise else deltas
                self.is_long = is_long = is_all_long or generation.is_long or self._holds_much()
                events = (
                    await workers.call(True, self.read, deltas) if is_long else self.read(deltas)
                )
                while self._finished:
                    self.attempts.learn(self._finished.pop())
                if events:
                    yield events
                if is_cut := self._has_halted and self._is_in_vain():
                    await generation.stop()
                    break
            if not self._has_halted:
                return
            self._close_generation()
            self.tally.end_generation(self._writing, is_cut)
            for turn in [turn for turn in self.turns.values() if turn.halt]:
                if sequel := await self.attempts.go_on(turn):
                    generation = self._generation = sequel.generation
                    self.tally.begin_generation(turn, sequel.carried)
                    self._is_asked_again = not self.attempts.goes_on
                    self._writing = [] if self._is_asked_again else [turn]
                    note, said = turn.rescue, turn.go_on(self._bare_chunk())
                    disguise = Disguise(said.chunk, said.choice.index)
                    yield [*_noted(turn, note), said]
                    break
                said = turn.give_up(self._bare_chunk())
                yield [Update(said.chunk, [said])]
            else:
                yield self._held_back()
                return

    async def end(self, error: ApiError | None) -> list[RunEvent]:
        """After `close`: the last events, which give back any text that was still held."""
        self.is_long = self._holds_much()
        return await workers.call(self.is_long, self.last_events, error)

    def close(self) -> None:
        """Stops the engine if it is still going, and tells the conversation how the run went."""
        self._close_generation()
        if visit := self.attempts.visit:
            self.cache_miss = visit.end(self.tally, list(self.turns.values()))

    def read(self, deltas: list[Delta]) -> list[RunEvent]:
        events: list[RunEvent] = []
        for delta in deltas:
            if type(delta) is Token and not self.untouched_because:  # as nearly all are
                # It is like an earlier chunk, so its turn has begun.
                turn = self.turns[str(delta.like.choices[0].index)]
                events.append(turn.read_token(delta))
                self.progress += 1
                self._has_halted = self._has_halted or turn.halt is not None
                continue
            self.progress += not isinstance(delta, Other) or delta.is_work
            if isinstance(delta, Chunk):
                self._read_chunk(delta, events)
            elif isinstance(delta, Other) and not self.untouched_because:
                events.append(delta)
            elif isinstance(delta, End) and self._has_halted and not delta.error:
                pass  # the reply is not over
            elif isinstance(delta, End) and not self.untouched_because:
                self._has_halted = False
                events += [*self._break_off(), delta]
            if self.untouched_because:
                events.append(Untouched(delta.event))
        return events

    def last_events(self, error: ApiError | None) -> list[RunEvent]:
        return [*self._break_off(), Ended(self.tally.usage, error, self._is_complete)]

    def _close_generation(self) -> None:
        generation, self._generation = self._generation, None
        if generation:
            generation.close()
            for turn in self.turns.values():
                if turn.finish_reason == "stop":
                    generation.check_ending(turn.last_text)

    @property
    def _is_complete(self) -> bool:
        return bool(self.turns) and all(turn.finish_reason for turn in self.turns.values())

    def _read_chunk(self, chunk: Chunk, events: list[RunEvent]) -> None:
        if chunk.has_counts:
            self.tally.add(chunk)
            if self._has_halted or self.attempts.is_assembled:
                chunk = self.tally.in_all(chunk)
            if self._has_halted and not chunk.choices:
                self._counts = chunk
                return
        said = []
        for position, choice in enumerate(chunk.choices):
            turn = self._turn(chunk, position if choice.is_whole else choice.index, events)
            if turn is None:
                return
            was_open, self._last = not turn.ending, chunk
            said.append(turn.read(chunk, choice))
            self._has_halted = self._has_halted or turn.halt is not None
            if was_open and turn.ending:
                self._finished.append(turn)
        if not self.untouched_because:
            events.append(Update(chunk, said))

    def _turn(self, chunk: Chunk, index: object, events: list[RunEvent]) -> Turn | None:
        """None if the reply is not ours."""
        key = str(index)
        is_second, self._is_asked_again = self._is_asked_again, False
        if is_second or (key not in self.turns and not self.untouched_because):
            turn, self._last = self.attempts.new_turn(key, chunk, is_second), chunk
            if isinstance(turn, str):
                self.untouched_because = turn
            else:
                events.append(Opened(turn))
                events += [] if self.turns else _noted(turn, self.attempts.note)
                self.turns[key] = turn
                self._writing.append(turn)
        return self.turns.get(key)

    def _is_in_vain(self) -> bool:
        """Whether all that the engine still writes is for turns that were cut short."""
        turns = self.turns.values()
        is_over = all(turn.ending or turn.halt for turn in turns)
        is_cut = any(turn.reasoning_ending for turn in self._writing)
        return is_cut and is_over and len(turns) >= self.attempts.choice_count

    def _held_back(self) -> list[RunEvent]:
        counts = [Update(self.tally.in_all(self._counts), [])] if self._counts else []
        return [*counts, End(sse.DONE_EVENT)] if self._is_complete else []

    def _break_off(self) -> list[RunEvent]:
        said = [
            turn.break_off(self._bare_chunk()) for turn in self.turns.values() if not turn.ending
        ]
        said = [each for each in said if each.events]
        return [Update(said[0].chunk, said)] if said else []

    def _bare_chunk(self) -> Chunk:
        return Chunk.of(self._last.bare_envelope)

    def _holds_much(self) -> bool:
        """Whether the next text may complete something large, and so set off long work."""
        held = 0
        for turn in self.turns.values():
            held += turn.reader.held
        return held > workers.LONG_TEXT


def _noted(turn: Turn, note: Note | None) -> list[RunEvent]:
    if note is None:
        return []
    log.warning("model=%.200r: %s", turn.profile.model, note.reason)
    return [Noted(turn, note)]
