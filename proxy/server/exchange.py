"""The record of one rewritten reply: its log line, and what the admin port is told."""

import logging
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from proxy.generation.reading import ChoiceReader, Recipe
from proxy.parsing.events import CallStart, Event, Note, Text

log = logging.getLogger("chatsieve")


class Observer(Protocol):
    def began(self, exchange: "Exchange", reader: ChoiceReader) -> None: ...
    def saw(
        self, exchange: "Exchange", reader: ChoiceReader, text: str, events: list[Event]
    ) -> None: ...
    def ended(self, exchange: "Exchange") -> None: ...


@dataclass(eq=False)
class Exchange:
    api: str
    observers: list[Observer]
    started: float = field(default_factory=time.monotonic)
    readers: list[ChoiceReader] = field(default_factory=list)
    upstream_error: str | None = None  # one of a few fixed words

    def new_reader(self, recipe: Recipe) -> ChoiceReader:
        reader = ChoiceReader(recipe)
        self.readers.append(reader)
        if self.observers:
            reader.tap = partial(self._tell, reader)
        for observer in self.observers:
            observer.began(self, reader)
        return reader

    def end(self) -> None:
        for observer in self.observers:
            observer.ended(self)
        if self.readers:
            recipe = self.readers[0].recipe
            log.info(
                "api=%s model=%.200r dialect=%s calls=%d finish=%.100s time=%.2fs",
                self.api,
                recipe.model,
                recipe.dialect,
                sum(reader.calls for reader in self.readers),
                ",".join(repr(reader.outcome)[1:-1] for reader in self.readers),
                time.monotonic() - self.started,
            )

    def _tell(self, reader: ChoiceReader, text: str, events: list[Event]) -> None:
        for observer in self.observers:
            observer.saw(self, reader, text, events)


class Verbose:
    """Logs why a dialect was chosen, and each change of region. Never the text."""

    def __init__(self) -> None:
        self._regions: dict[ChoiceReader, str] = {}

    def began(self, exchange: Exchange, reader: ChoiceReader) -> None:
        recipe = reader.recipe
        log.debug("model %.200r: dialect %s, because %s", recipe.model, recipe.dialect, recipe.why)

    def saw(self, exchange: Exchange, reader: ChoiceReader, text: str, events: list[Event]) -> None:
        if reader not in self._regions:
            self._regions[reader] = reader.starts_in
            log.debug("the reply starts in %s", reader.starts_in)
        for event in events:
            if isinstance(event, Note):
                log.debug("%s at character %d: %s", event.kind, event.start, event.reason)
            elif isinstance(event, Text | CallStart):
                region = event.region if isinstance(event, Text) else "tool_call"
                if region != self._regions[reader]:
                    log.debug("region %s -> %s", self._regions[reader], region)
                    self._regions[reader] = region

    def ended(self, exchange: Exchange) -> None:
        for reader in exchange.readers:
            self._regions.pop(reader, None)
