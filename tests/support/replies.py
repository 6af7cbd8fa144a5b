"""Rewriting an engine's bytes in one process, with no sockets."""

from proxy.apis.chat.choice import Style
from proxy.apis.chat.reply import ChatReply
from proxy.apis.rewriter import Rewriter
from proxy.apis.translated import TranslatedReply
from proxy.engines.chat_decoder import ChatDecoder
from proxy.engines.model_info import ModelInfo
from proxy.generation.reading import ChoiceReader
from proxy.profile import Profile


class Rewriting(Rewriter):
    def __init__(self, reply):
        super().__init__(ChatDecoder(ModelInfo()), reply)
        self.keep_alive = reply.keep_alive
        self.close = lambda: reply.close(self.decoder.close(), None)


def reader(row, options):
    return ChoiceReader(Profile("m", row, starts_in=options.starts_in), options)


def as_chat(row, options, style=None):
    return Rewriting(ChatReply(lambda model: reader(row, options), style or Style()))


def as_translated(row, options, writer, is_streamed=True):
    reply = TranslatedReply(writer, is_streamed)
    reply.read_with(reader(row, options))
    return Rewriting(reply)
