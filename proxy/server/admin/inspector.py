"""The latest requests, in bounded memory.

Entries that have ended are kept in one queue for each sort of trouble, and one for those with none.
So neither a run of good replies nor an agent's retries against a dead engine can push a bad call
out. An entry that the user has picked is kept as well, whichever queue it has left.
"""

import threading
import time
from collections import defaultdict, deque
from contextlib import nullcontext
from itertools import count, islice

from aiohttp import web

from proxy.engines.progress import PromptProgress
from proxy.generation.events import Began, Noted, Opened, RunEvent, said_in
from proxy.generation.turn import Turn
from proxy.jsonio import Json
from proxy.server.admin.cases import Case
from proxy.server.admin.delivery import Delivery
from proxy.server.admin.entry import Entry
from proxy.server.exchange import Exchange, Observer

MAX_REPLIES = 50  # with no trouble
MAX_TROUBLED = 25  # of each sort
MAX_PICKED = 5
MAX_UNDER_WAY = 100  # any more get an entry with no text, and are listed when their turn comes
MAX_CHARACTERS = 2**18  # of one reply's raw text, of what its client got, and of its tools


class Inspector(Observer):
    def __init__(self) -> None:
        self._started = time.time()  # numbers begin anew with each process
        self._lock = threading.Lock()
        self._numbers = count(1)
        self._under_way: dict[int, Entry] = {}
        self._of_exchange: dict[Exchange, list[Entry]] = {}
        self._of_turn: dict[Turn, Entry] = {}
        self._ended: defaultdict[str | None, deque[Entry]] = defaultdict(deque)
        self._picked: deque[Entry] = deque(maxlen=MAX_PICKED)
        self._ends = 0
        self._troubled_ends = 0

    def listing(self, query: str = "") -> Json:
        """With a query this can take long, and may be called from a worker thread."""
        with self._lock:
            ended = [entry for entry in self._kept().values() if entry.is_over]
            under_way = list(islice(self._under_way.values(), MAX_UNDER_WAY))
            troubled = sum(bool(entry.summary()["trouble"]) for entry in ended)
            counts = {
                "held": len(ended) + len(under_way),
                "dropped": self._ends - len(ended),
                "dropped_troubled": self._troubled_ends - troubled,
                "unlisted": len(self._under_way) - len(under_way),
            }
        replies = []
        for entry in sorted(ended + under_way, key=lambda entry: -entry.number):
            # The streams wait for the lock, and an entry that has ended no longer changes.
            with nullcontext() if entry in ended else self._lock:
                if not query or entry.matches(query):
                    replies.append(entry.summary())
        return {"replies": replies, **counts, "started": self._started}

    def detail(self, number: int) -> tuple[Json, Case | None] | None:
        with self._lock:
            entry = self._find(number)
            return (entry.detail() | {"started": self._started}, entry.case()) if entry else None

    def pick(self, number: int) -> bool:
        """Keeps the entry until several others have been picked. False if it is gone."""
        with self._lock:
            entry = self._find(number)
            if entry is None:
                return False
            if entry in self._picked:
                self._picked.remove(entry)
            self._picked.append(entry)
            return True

    def arrived(self, exchange: Exchange) -> None:
        exchange.prompt_progress = PromptProgress()
        with self._lock:
            self._of_exchange[exchange] = []
            self._add(exchange, Delivery(exchange.api, self._room()))

    def heard(self, exchange: Exchange, events: list[RunEvent]) -> None:
        with self._lock:
            for event in events:
                if isinstance(event, Began):
                    delivery = self._of_exchange[exchange][0].delivery
                    delivery.is_from_stream = event.is_streamed or event.is_assembled
                elif isinstance(event, Opened):
                    self._open(exchange, event.turn)
                elif isinstance(event, Noted):
                    self._of_turn[event.turn].noted(event.note)
                for said in said_in([event]):
                    self._of_turn[said.turn].heard(said)

    def wrote(self, exchange: Exchange, response: web.StreamResponse, data: bytes) -> None:
        with self._lock:
            entry = self._of_exchange[exchange][0]
            entry.delivery.feed(response, data)
            entry.wrote()

    def ended(self, exchange: Exchange) -> None:
        with self._lock:
            entries = self._of_exchange.pop(exchange)
            entries[0].delivery.close()
            for entry in entries:
                del self._under_way[entry.number]
                if entry.turn:
                    del self._of_turn[entry.turn]
                entry.end()
                self._keep(entry)

    def _open(self, exchange: Exchange, turn: Turn) -> None:
        """A turn takes the place of an earlier one of its choice."""
        entries = self._of_exchange[exchange]
        fitting = (each for each in entries if not each.turn or each.turn.index == turn.index)
        entry = next(fitting, None) or self._add(exchange, entries[0].delivery)
        if entry.turn:
            del self._of_turn[entry.turn]
        entry.follow(turn)
        self._of_turn[turn] = entry

    def _room(self) -> int:
        return MAX_CHARACTERS if len(self._under_way) < MAX_UNDER_WAY else 0

    def _add(self, exchange: Exchange, delivery: Delivery) -> Entry:
        entry = Entry(next(self._numbers), exchange, delivery, self._room())
        self._under_way[entry.number] = entry
        self._of_exchange[exchange].append(entry)
        return entry

    def _keep(self, entry: Entry) -> None:
        trouble = entry.summary()["trouble"]
        self._ends += 1
        self._troubled_ends += bool(trouble)
        queue = self._ended[trouble]
        queue.append(entry)
        if len(queue) > (MAX_TROUBLED if trouble else MAX_REPLIES):
            queue.popleft()

    def _kept(self) -> dict[int, Entry]:
        queues = (*self._ended.values(), self._picked)
        return {entry.number: entry for queue in queues for entry in queue}

    def _find(self, number: int) -> Entry | None:
        return self._under_way.get(number) or self._kept().get(number)
