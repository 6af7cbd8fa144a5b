"""A recurrent model with Qwen3.5's tokenizer and chat template, which says what it is told to.

It reasons, and then takes one action. Each action is one token, and a request's bias picks it.
"""

import gguf
import numpy as np

from tests.support import tiny_model

THOUGHT = "I will go on with the next step of the task.\n"
_STRONG, _WEAK, BIAS = 200, 100, 50  # logits
_REFUSAL = "raise_exception('System message must be at the beginning.')"
_LATE_SYSTEM = r"'<|im_start|>system\n' + content + '<|im_end|>\n'"


def write(path, llama_cpp, actions):
    """Returns the token of each action.

    The template refuses the late system messages of Claude Code and Codex. For llama-server alone,
    one that takes them is written beside the model.
    """
    fields = gguf.GGUFReader(llama_cpp / "models/ggml-vocab-qwen35.gguf").fields
    tokens, kinds, merges, pre = (
        fields[f"tokenizer.ggml.{name}"].contents()
        for name in ("tokens", "token_type", "merges", "pre")
    )
    ours = [text for text in (THOUGHT, "</think>", *actions) if text not in tokens]
    ids = {text: at for at, text in enumerate([*tokens, *ours])}
    thought, closer, end = ids[THOUGHT], ids["</think>"], ids["<|im_end|>"]
    acts = [ids[action] for action in actions]

    def weights(name, shape):
        values = np.zeros(shape, np.float32)
        if name == "token_embd":
            values[:, 0] = 1
            for state, places in enumerate((thought, closer, acts), 1):
                values[places] = np.eye(shape[1])[state]
        elif name == "output":
            values[[thought, closer, end], [0, 1, 3]] = _STRONG
            values[acts, 2] = _WEAK
            values /= np.sqrt(shape[1])
        return values

    template = (llama_cpp / "models/templates/Qwen3.5-4B.jinja").read_text()
    path.with_suffix(".jinja").write_text(template.replace(_REFUSAL, _LATE_SYSTEM))
    vocabulary = tiny_model.Vocabulary(tokens, kinds, merges, pre, end, end)
    words = dict.fromkeys(ours, tiny_model.USER_DEFINED)
    tiny_model.write_gguf(path, words, template, vocabulary, weights, recurrent=True)
    return dict(zip(actions, acts, strict=True))
