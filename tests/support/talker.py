"""A model that wants to say given texts, a few characters at a time, and uses no grammar for it.

`tiny_model.write_talker` holds each text as one token. Here a text is cut into pieces that all
differ, each piece is a token, and the weights say only which piece follows which. So a text comes
out only if the grammar in force allows every step of it, and control tokens stay control tokens.
"""

import numpy as np

from tests.support import tiny_model
from tests.support.tiny_model import CONTROL, EOS_ID, USER_DEFINED

# A reply's leading space is trimmed, so one such token can pick among several texts.
SELECTORS = [" " * size for size in range(2, 10)]
_SHORTEST = 3
_WANTED_FIRST, _WANTED_NEXT = 50, 1000  # logits; a request's bias of 100 lies between them


def token_id(model, piece):
    """Of one of the model's markers, or of an ASCII character."""
    if piece not in model.markers:
        return ord(piece)
    return tiny_model.FIRST_MARKER_ID + len(SELECTORS) + model.markers.index(piece)


def pick(number):
    """The request fields that make the model say the text with this number."""
    return {"logit_bias": [[tiny_model.FIRST_MARKER_ID + number, 100]]}


def write_model(path, model, texts=(), recurrent=False, other_words=()):
    """With no texts, the weights are random. `other_words` only enlarge the vocabulary."""
    chain = _Chain(model)
    firsts = [chain.add(text) for text in texts]
    follows = chain.follows | dict(zip(SELECTORS, firsts, strict=False))
    pieces = list(dict.fromkeys([*SELECTORS, *model.markers, *chain.follows, *other_words]))
    ids = {piece: at for at, piece in enumerate(pieces, tiny_model.FIRST_MARKER_ID)}
    width = 32 * (len(follows) // 32 + 1)
    random = np.random.default_rng(0)

    def weights(name, shape):
        if not texts:
            return random.normal(0, 0.02, shape)
        values = np.zeros(shape)
        if name == "token_embd":
            values[:, 0] = 1  # any other token is the end of a prompt
            for state, piece in enumerate(follows, 1):
                values[ids[piece]] = np.eye(width)[state]
        elif name == "output":
            values[ids[firsts[0] if len(texts) == 1 else SELECTORS[0]], 0] = _WANTED_FIRST
            for state, following in enumerate(follows.values(), 1):
                values[ids.get(following, EOS_ID), state] = _WANTED_NEXT
            values /= np.sqrt(width)  # which the norm multiplies by
        return values

    spelling, kind = tiny_model.byte_tokens(), CONTROL if model.control else USER_DEFINED
    tokens = dict(
        (piece, kind)
        if piece in model.markers
        else ("".join(spelling[byte] for byte in piece.encode()), tiny_model.NORMAL)
        for piece in pieces
    )
    tiny_model.write_gguf(path, tokens, model.template, model.eos, weights, recurrent, width)


class _Chain:
    """A token has one successor. So a marker is a token at first, and is spelt out later."""

    def __init__(self, model):
        self.follows = {}  # None is the end of the reply
        self._taken = {*SELECTORS, *model.markers, model.eos}
        # Not the others, which can end a prompt.
        self._markers = [each for each in model.markers if model.control and each in model.call]
        self._starts = {"": None}

    def add(self, text):
        """Returns the text's first piece."""
        if text not in self._starts:
            piece = self._starts[text] = self._first_piece(text)
            self._taken.add(piece)
            self.follows[piece] = None
            self.follows[piece] = self.add(text[len(piece) :])
        return self._starts[text]

    def _first_piece(self, text):
        unused = {text.find(each): each for each in self._markers if each not in self.follows}
        if 0 in unused:
            return unused[0]
        known = [len(text) - len(rest) for rest in self._starts if text.endswith(rest)]
        end = min(at for at in [*unused, *known] if at > 1)
        sizes = [*range(_SHORTEST, end - 2 * _SHORTEST), *range(end, len(text) + 1)]
        return next(text[:size] for size in sizes if text[:size] not in self._taken)
