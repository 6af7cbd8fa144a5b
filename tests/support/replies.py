"""Rewriting an engine's bytes in one process, with no sockets."""

from types import SimpleNamespace

from multidict import CIMultiDict

from proxy.apis.chat.choice import Style
from proxy.apis.chat.writer import ChatWriter
from proxy.apis.translated import TranslatedWriter
from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.deltas import Head
from proxy.engines.model_info import ModelInfo
from proxy.generation.events import Began
from proxy.generation.run import Run
from proxy.generation.turn import Turn
from proxy.profile import Profile

HEAD = Head(200, "OK", CIMultiDict())


class Rewriting:
    """`feed`, `keep_alive` and `close` give the bytes of the client's stream."""

    def __init__(self, dialect, options, writer, id_prefix=""):
        profile = Profile("m", dialect, starts_in=options.starts_in)
        attempts = SimpleNamespace(
            note=None,
            is_assembled=False,
            new_turn=lambda at, *_: Turn(at, profile, options, id_prefix),
        )
        self._decoder, self._run, self._writer = ChatDecoder(ModelInfo()), Run(attempts), writer
        writer.write([Began(HEAD, True)])

    def feed(self, data):
        return self._write(self._run.read(self._decoder.feed(data)))

    def keep_alive(self):
        return self._streamed(self._writer.keep_alive())

    def close(self):
        return self._write(self._run.read(self._decoder.close()) + self._run.last_events(None))

    def whole(self, body):
        events = self._run.read([self._decoder.whole(body)])
        return self._writer.write([Began(HEAD, False), *events, *self._run.last_events(None)])

    def _write(self, events):
        return self._streamed(self._writer.write(events)) if events else b""

    def _streamed(self, data):
        return data if self._writer.is_streamed else b""


def as_chat(dialect, options, style=None):
    return Rewriting(dialect, options, ChatWriter(style or Style(), True))


def as_translated(dialect, options, composer, is_streamed=True):
    writer = TranslatedWriter(composer, is_streamed)
    return Rewriting(dialect, options, writer, composer.call_prefix)
