"""A vision encoder with random weights, so that a tiny model can be shown images."""

import base64
import struct

import gguf
import numpy as np

_WIDTH, _IMAGE, _PATCH = 32, 32, 4


def write_projector(path, model_width=32):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_projector_type("gemma3")
    writer.add_clip_has_vision_encoder(True)
    writer.add_vision_image_size(_IMAGE)
    writer.add_vision_patch_size(_PATCH)
    writer.add_vision_embedding_length(_WIDTH)
    writer.add_vision_feed_forward_length(2 * _WIDTH)
    writer.add_vision_projection_dim(model_width)
    writer.add_vision_block_count(1)
    writer.add_vision_head_count(1)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    shapes = {
        "v.patch_embd": (_WIDTH, 3, _PATCH, _PATCH),
        "v.position_embd": ((_IMAGE // _PATCH) ** 2, _WIDTH),
        **{f"v.blk.0.attn_{name}": (_WIDTH, _WIDTH) for name in ("q", "k", "v", "out")},
        **{f"v.blk.0.{name}": (_WIDTH,) for name in ("ln1", "ln2")},
        "v.blk.0.ffn_up": (2 * _WIDTH, _WIDTH),
        "v.blk.0.ffn_down": (_WIDTH, 2 * _WIDTH),
        "mm.soft_emb_norm": (_WIDTH,),
        "mm.input_projection": (_WIDTH, model_width),
    }
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def image(grey):
    """A data URL of a BMP file of one pixel."""
    head = struct.pack("<2sI4xI IiiHH24x", b"BM", 58, 54, 40, 1, 1, 1, 24)
    return "data:image/bmp;base64," + base64.b64encode(head + bytes([grey] * 4)).decode()
