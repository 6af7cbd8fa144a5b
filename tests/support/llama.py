"""A real llama-server, with a 110 kB random-weight model that a grammar makes say exact texts."""

import os
import re
import shutil

import gguf
import numpy as np
import pytest

from tests.support.processes import ROOT, Process, free_port, listens
from tests.support.web import fetch

# Token ids: 0-255 are the bytes, then BOS, EOS and one merge (BPE needs it), then the markers.
EOS_ID, FIRST_MARKER_ID = 257, 259
WIDTH = 32
# The server trims a reply's leading space, so one such token can pick among several texts.
SELECTORS = (32, 9, 10, 13)


def required(program):
    """The program's path. Without it a test is skipped, except in CI."""
    path = shutil.which(program) or shutil.which(program, path=ROOT / ".tools/conda/bin")
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"{program} is not on PATH"
        )
    return path


def write_model(path, model):
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = iter(range(256, 512))
    as_gpt2_spells_them = [chr(byte if byte in visible else next(spare)) for byte in range(256)]
    tokens = [*as_gpt2_spells_them, "<s>", model.eos, "ÿÿ", *model.markers]
    kinds = gguf.TokenType
    marker_kind = kinds.CONTROL if model.control else kinds.USER_DEFINED
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.NORMAL] * 256
        + [kinds.CONTROL, kinds.CONTROL, kinds.NORMAL]
        + [marker_kind] * len(model.markers)
    )
    writer.add_token_merges(["ÿ ÿ"])
    writer.add_bos_token_id(EOS_ID - 1)
    writer.add_eos_token_id(EOS_ID)
    writer.add_add_bos_token(False)
    writer.add_chat_template(model.template)
    shapes = dict.fromkeys(("token_embd", "output"), (len(tokens), WIDTH))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (WIDTH, WIDTH)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.02, shape).astype(np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def token_id(model, piece):
    return FIRST_MARKER_ID + model.markers.index(piece) if piece in model.markers else ord(piece)


def grammar_for(model, texts):
    """One token for each marker and each other character."""
    pattern = "|".join([*map(re.escape, sorted(model.markers, key=len, reverse=True)), "."])

    def item(piece):
        # A token literal for part of a UTF-8 character aborts the server.
        is_token = piece in model.markers or piece.isascii()
        return f"<[{token_id(model, piece)}]>" if is_token else f'"\\U{ord(piece):08x}"'

    options = [" ".join(map(item, re.findall(pattern, text, re.DOTALL))) for text in texts]
    if len(options) > 1:
        options = [f"<[{SELECTORS[at]}]> {option}" for at, option in enumerate(options)]
    return "root ::= " + " | ".join(options)


def pick(number):
    """The request fields that make the server say the text with this number."""
    return {"logit_bias": [[SELECTORS[number], 100]]}


class LlamaServer(Process):
    def __init__(self, folder, model, texts=(), *flags, port=None, parses=False, router=False):
        program = required("llama-server")
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        write_model(folder / "first.gguf", model)
        argv = ["--port", self.port, "--threads", 1, *flags]
        argv += ["--models-dir", folder] if router else ["-m", folder / "first.gguf", "-a", "local"]
        argv += [] if parses else ["--skip-chat-parsing"]
        if texts:
            (folder / "grammar.txt").write_text(grammar_for(model, texts))
            argv += ["--grammar-file", folder / "grammar.txt"]
        super().__init__(program, *argv, env={"LLAMA_CACHE": str(folder / "cache")})
        self.wait_for(lambda: listens(self.port) and fetch(f"{self.url}/health").status == 200)
