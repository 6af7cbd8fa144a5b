"""An engine's bytes in, a client's bytes out: the one place where a reply is decoded.

The engine's decoder turns its bytes into deltas, and the client's API writes each delta in its own
shape. Neither knows the other.
"""

from typing import Protocol

from proxy.engines.deltas import Chunk, Decoder, Delta, End, Other, Token, Usage
from proxy.jsonio import Json
from proxy.wire.errors import ApiError


class Reply(Protocol):
    """The client's side of a reply. Each method returns the bytes to send, which may be none."""

    error: ApiError | None  # that the reply ended in

    def token(self, token: Token) -> bytes: ...
    def write(self, delta: Chunk | End | Other) -> bytes: ...
    def keep_alive(self) -> bytes: ...

    def whole(self, delta: Delta) -> bytes:
        """The engine did not stream, and this is all that it said."""

    def close(self, rest: list[Delta], error: ApiError | None) -> bytes:
        """The engine's stream has ended, with `error` if not cleanly. `rest` had no blank line."""


class Rewriter:
    def __init__(self, decoder: Decoder, reply: Reply) -> None:
        self.decoder = decoder
        self.progress = 0  # counts what the engine has said; its pings do not count
        self.usage = Usage()
        self.timings: Json = {}
        self._reply = reply

    def feed(self, data: bytes) -> bytes:
        deltas = self.decoder.feed(data)
        if len(deltas) == 1 and type(token := deltas[0]) is Token:  # as most reads are
            self.progress += 1
            return self._reply.token(token)
        return b"".join([self._write(delta) for delta in deltas])

    def whole(self, body: bytes) -> bytes:
        delta = self.decoder.whole(body)
        self._count(delta)
        return self._reply.whole(delta)

    def _write(self, delta: Delta) -> bytes:
        self._count(delta)
        return self._reply.token(delta) if isinstance(delta, Token) else self._reply.write(delta)

    def _count(self, delta: Delta) -> None:
        self.progress += not isinstance(delta, Other) or delta.is_work
        if isinstance(delta, Chunk) and delta.has_counts:
            self.usage = self.usage.updated(delta.usage)
            self.timings = delta.timings or self.timings
