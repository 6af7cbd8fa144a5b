"""A model with second choices, which shows what it writes when its first one is forbidden.

    {"": ["Hm."], "Hm.": [None, "</think>"], "</think>": ["Four."], "Four.": [None]}

Each text is one token, in a prompt too, and has a ranked list of what follows it. "" stands for any
token that is no key, such as the last one of a prompt, and None for the end of the turn.
"""

import numpy as np

from tests.support import tiny_model
from tests.support.tiny_model import EOS_ID, FIRST_MARKER_ID, USER_DEFINED

_BEST, _STEP = 60, 10  # logits, so far apart that any temperature gives the best allowed choice


class Chooser:
    def __init__(self, model, choices):
        self._model, self._choices = model, {"": []} | choices
        named = [text for key, nexts in choices.items() for text in (key, *nexts) if text]
        self._words = [text for text in dict.fromkeys([*model.markers, *named]) if len(text) > 1]
        self._ids = {text: ord(text) for text in named if len(text) == 1} | {None: EOS_ID}
        self._ids |= {word: at for at, word in enumerate(self._words, FIRST_MARKER_ID)}

    def begins(self, text):
        """The request fields that make it begin so, if "" has no list."""
        return {"logit_bias": [[self._ids[text], 25]]}

    def write(self, path, recurrent=False):
        width = 32 * (len(self._choices) // 32 + 1)

        def weights(name, shape):
            values = np.zeros(shape)
            if name == "token_embd":
                values[:, 0] = 1
            for state, (key, nexts) in enumerate(self._choices.items()):
                if name == "token_embd" and key:
                    values[self._ids[key]] = np.eye(width)[state]
                for rank, text in enumerate(nexts if name == "output" else ()):
                    values[self._ids[text], state] = (_BEST - _STEP * rank) / np.sqrt(width)
            return values

        model, tokens = self._model, dict.fromkeys(self._words, USER_DEFINED)
        tiny_model.write_gguf(path, tokens, model.template, model.eos, weights, recurrent, width)
