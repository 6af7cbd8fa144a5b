"""The two things that pass between a run and an engine: a constraint in, a generation out.

A generation is an engine's reply under way. It is iterated for its deltas, and hides the connection
that they come by.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal, get_args

import aiohttp

from proxy import workers
from proxy.engines.client import BROKEN_BODY, head_of, read_reply, unread
from proxy.engines.deltas import Decoder, Delta
from proxy.jsonio import Json
from proxy.wire.errors import broke_off
from proxy.wire.sse import EventTooLarge

# A call that `tool_choice` demands or forbids; an answer in JSON; or a call by free choice.
Purpose = Literal["forced call", "no call", "answer", "free call"]
EVERY_PURPOSE: tuple[Purpose, ...] = get_args(Purpose)
_TIME_TO_STOP = 5  # seconds


@dataclass(frozen=True)
class Constraint:
    """What the model may write. Grammars are GBNF, and hold from the reply's first token."""

    purpose: Purpose
    # For the whole reply. Where `schema` is given, only for the replies that are calls, if any.
    grammar: str
    # For a route that compiles schemas itself: the answer's, and a grammar for what comes before.
    schema: Json | None = None
    before_answer: str = ""


class Generation:
    def __init__(
        self, response: aiohttp.ClientResponse, decoder: Decoder, start: bytes = b""
    ) -> None:
        """`start` is as much of the reply as the route has read already."""
        self.head = head_of(response)
        if "Content-Encoding" in self.head.headers:  # it is read unpacked
            self.head = self.head.of_new_body()
        self.is_streamed = self.head.is_stream
        self.is_long = False  # whether the last deltas were large enough for a worker thread
        self._response = response
        self._decoder = decoder
        self._start = start

    async def __aiter__(self) -> AsyncIterator[list[Delta]]:
        """One list for each read of the socket. Raises ApiError if the reply breaks off."""
        decoder, data, read = self._decoder, self._start, self._response.content.readany
        if not self.is_streamed:
            data += await read_reply(self._response)
            self.is_long = len(data) > workers.LONG_TEXT
            yield [await workers.call(self.is_long, decoder.whole, data)]
            return
        pending = 0  # no more bytes than this wait for the end of their event
        try:
            while True:
                size = len(data)
                self.is_long = size > workers.LONG_READ or pending > workers.LONG_TEXT
                if self.is_long:
                    deltas = await workers.call(True, decoder.feed, data)
                else:
                    deltas = decoder.feed(data)
                pending = size if deltas else pending + size
                yield deltas
                if not (data := await read()):
                    break
        except EventTooLarge as error:
            raise broke_off(str(error)) from None
        except BROKEN_BODY:
            yield decoder.feed(unread(self._response)) + decoder.close()
            raise broke_off("the connection closed") from None
        yield decoder.close()

    def check_ending(self, text: str) -> None:
        """`text` is the last piece of a choice that the model ended itself."""

    async def stop(self) -> None:
        """Hangs up, and waits until the engine has too. By then it has freed the slot that holds
        this reply. A request that came sooner would get another slot, and no cache."""
        connection = self._response.connection
        transport = connection.transport if connection else None
        with contextlib.suppress(TimeoutError, *BROKEN_BODY):
            if transport and not transport.is_closing() and transport.can_write_eof():
                transport.write_eof()
                async with asyncio.timeout(_TIME_TO_STOP):
                    while await self._response.content.readany():
                        pass
        if transport:
            transport.close()  # so that it is not used again, even if the reply ended cleanly
        self.close()

    def close(self) -> None:
        """Stops the engine, if it is still going."""
        self._response.close()
