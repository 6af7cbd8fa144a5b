"""A tiny reasoning model that takes its cue from the conversation, so that it runs on any engine.

It needs no grammar, bias or other field of the request. Its one layer of attention finds the cue
word, and its output weights rank what follows each token. Left alone it reasons and answers. If a
grammar forbids the answer it writes a call, and if that is forbidden too, JSON.
"""

import json
import struct
from itertools import pairwise

import numpy as np

from tests.support import tiny_model
from tests.support.models import HERMES, QWEN_XML
from tests.support.tiny_model import BOS_ID, CONTROL, EOS_ID, NORMAL, USER_DEFINED

THOUGHT, ANSWER, REPORT, JSON = "Look.", "It adds.", "Done.", '{"ok": true}'
DOUBT = "Wait, let me look at it once more. "  # with a bias of 12 for it, the model loops
# In rising order of strength: call the tool, end the turn inside reasoning, report on a result.
CALL, DIE, RESULT = CUES = "[call]", "[die]", "[result]"

_START, _END = "<|im_start|>", "<|im_end|>"
_WHOLE = ["<think>", "</think>", "<tool_call>", "</tool_call>", "\n\n", THOUGHT, DOUBT, *CUES]
_WIDTH = 64
_CALLS = {
    "hermes": (
        HERMES.call,
        '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n',
    ),
    "qwen-xml": (
        QWEN_XML.call,
        "{{ '<tool_call>\\n<function=' + f.name + '>\\n' }}{% for k, v in f.arguments.items() %}"
        "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n",
    ),
}
_TEMPLATE = """\
{% macro text(c) %}{% if c is string %}{{ c }}{% elif c %}{% for p in c %}{{ p.text }}{% endfor %}\
{% endif %}{% endmacro %}{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}\
{% if m.role == 'assistant' %}{{ '<think>\\n' + (m.reasoning_content or '') }}\
{{ '\\n</think>\\n\\n' }}{% endif %}\
{{ text(m.content) }}{% for c in m.tool_calls or [] %}{% set f = c.function %}\
CALL</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}\
{% if enable_thinking is defined and not enable_thinking %}{{ '\\n</think>\\n\\n' }}{% endif %}\
{% endif %}"""


class CuedModel:
    def __init__(self, dialect="qwen-xml"):
        call, written = _CALLS[dialect]
        self.template = _TEMPLATE.replace("CALL", written)
        inside = call.removeprefix("<tool_call>").removesuffix("</tool_call>")
        pieces = [inside[at : at + 16] for at in range(0, len(inside), 16)]
        opening = {ANSWER: 30, "<tool_call>": 26, JSON: 22, REPORT: 20}
        self._logits = {
            "\n": {THOUGHT: 60} | opening,
            THOUGHT: {"</think>": 60, _END: 56, DOUBT: 50},
            DOUBT: {DOUBT: 60},
            "</think>": {"\n\n": 60} | opening,
            "\n\n": opening,
            ANSWER: {_END: 60, "<tool_call>": 30},
            **{a: {b: 60} for a, b in pairwise(["<tool_call>", *pieces, "</tool_call>", _END])},
            **{last: {_END: 60} for last in (JSON, REPORT)},
            # A cue's logits are added to those of every later token.
            CALL: {"<tool_call>": 8},
            DIE: {_END: 8},
            RESULT: {REPORT: 16},
        }
        self._words = [*pieces, ANSWER, REPORT, JSON]
        self._tokens = [_START, *_WHOLE, *self._words]

    def token_id(self, token):
        return tiny_model.FIRST_MARKER_ID + self._tokens.index(token)

    def write_gguf(self, path):
        kinds = {_START: CONTROL} | dict.fromkeys(_WHOLE, USER_DEFINED)
        kinds |= dict.fromkeys(map(_spelt, self._words), NORMAL)
        tiny_model.write_gguf(path, kinds, self.template, _END, self._weights, width=_WIDTH)
        return path

    def write_folder(self, folder):
        """As Hugging Face's libraries save a model."""
        vocabulary = [*tiny_model.byte_tokens(), "<s>", _END, "ÿÿ", _START, *_WHOLE]
        vocabulary += map(_spelt, self._words)
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": vocabulary.index(each), "content": each, "special": each not in _WHOLE} | flags
            for each in ("<s>", _END, _START, *_WHOLE)
        ]
        bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        ids = {token: at for at, token in enumerate(vocabulary)}
        files = {
            "config.json": llama_config(len(vocabulary), BOS_ID, EOS_ID),
            "tokenizer.json": {
                "version": "1.0",
                "added_tokens": added,
                "pre_tokenizer": bytewise,
                "decoder": bytewise,
                "model": {"type": "BPE", "vocab": ids, "merges": ["ÿ ÿ"]},
            },
            "tokenizer_config.json": {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "eos_token": _END,
                "chat_template": self.template,
            },
        }
        for name, value in files.items():
            (folder / name).write_text(json.dumps(value))
        _write_safetensors(folder / "model.safetensors", self._tensors(len(vocabulary)))
        return folder

    def _tensors(self, size):
        layer, square = "model.layers.0.", (_WIDTH, _WIDTH)
        attention = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "o": "attn_output"}
        norms = ("model.norm", f"{layer}input_layernorm", f"{layer}post_attention_layernorm")
        return {
            "model.embed_tokens": self._weights("token_embd", (size, _WIDTH)),
            "lm_head": self._weights("output", (size, _WIDTH)),
            **{
                f"{layer}self_attn.{key}_proj": self._weights(f"blk.0.{name}", square)
                for key, name in attention.items()
            },
            **{f"{layer}mlp.{key}_proj": np.zeros(square) for key in ("gate", "up", "down")},
            **{name: np.ones(_WIDTH) for name in norms},
        }

    def _weights(self, name, shape):
        ids = {"\n": ord("\n"), _END: EOS_ID}
        ids |= {token: self.token_id(token) for token in self._tokens}
        states = {token: at for at, token in enumerate(self._logits, 1)}
        values, norm = np.zeros(shape), np.sqrt(_WIDTH)  # which a state is multiplied by
        if name == "token_embd":
            values[:, 0] = 1
            for token, state in states.items():
                values[ids[token]] = np.eye(_WIDTH)[state]
        elif name == "output":
            values[EOS_ID] = 10 / norm  # the last resort
            values[EOS_ID, [states[cue] for cue in CUES]] = 0
            for token, logits in self._logits.items():
                for following, logit in logits.items():
                    values[ids[following], states[token]] = logit / norm
        elif name == "blk.0.attn_q":
            values[-1] = 1  # positions hardly turn the last dimension
        for strength, state in enumerate((states[cue] for cue in CUES), 1):
            if name == "blk.0.attn_k":
                values[-1, state] = 2.5 * strength
            elif name in ("blk.0.attn_v", "blk.0.attn_output"):
                values[state, state] = norm**-0.5
        return values


def llama_config(vocabulary_size, bos_id, eos_id):
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        **dict.fromkeys(("hidden_size", "intermediate_size"), _WIDTH),
        **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1),
        "vocab_size": vocabulary_size,
        "bos_token_id": bos_id,
        "eos_token_id": eos_id,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
    }


def _spelt(text):
    spelling = tiny_model.byte_tokens()
    return "".join(spelling[byte] for byte in text.encode())


def _write_safetensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        start, data = len(data), data + values.astype("<f4").tobytes()
        place = {"shape": values.shape, "data_offsets": [start, len(data)]}
        header[f"{name}.weight"] = {"dtype": "F32"} | place
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    path.write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)
