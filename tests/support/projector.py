"""Encoders with random weights, so that a tiny model can be given images or sounds."""

import base64
import io
import struct
import wave

import gguf
import numpy as np

_WIDTH, _IMAGE, _PATCH = 32, 32, 4
_MEL_BINS, _FRAMES, _STACKED, _SAMPLE_RATE = 80, 1500, 30, 16_000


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
    _write(writer, shapes, {})


def write_audio_projector(path, model_width=32):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_projector_type("ultravox")
    writer.add_clip_has_audio_encoder(True)
    writer.add_audio_embedding_length(_WIDTH)
    writer.add_audio_feed_forward_length(2 * _WIDTH)
    writer.add_audio_projection_dim(model_width)
    writer.add_audio_block_count(1)
    writer.add_audio_head_count(1)
    writer.add_audio_attention_layernorm_eps(1e-6)
    writer.add_audio_num_mel_bins(_MEL_BINS)
    writer.add_audio_stack_factor(_STACKED)
    weights = {
        "a.conv1d.1": (_WIDTH, _MEL_BINS, 3),
        "a.conv1d.2": (_WIDTH, _WIDTH, 3),
        "a.position_embd": (_FRAMES, _WIDTH),
        **{f"a.blk.0.attn_{name}": (_WIDTH, _WIDTH) for name in ("q", "k", "v", "out")},
        **{f"a.blk.0.{name}": (_WIDTH,) for name in ("ln1", "ln2")},
        "a.blk.0.ffn_up": (2 * _WIDTH, _WIDTH),
        "a.blk.0.ffn_down": (_WIDTH, 2 * _WIDTH),
        "mm.a.norm_pre": (_STACKED * _WIDTH,),
        "mm.a.mlp.1": (2 * _WIDTH, _STACKED * _WIDTH),
        "mm.a.norm_mid": (_WIDTH,),
        "mm.a.mlp.2": (model_width, _WIDTH),
    }
    biases = {
        **{f"a.conv1d.{layer}": (_WIDTH, 1) for layer in (1, 2)},
        **{f"a.blk.0.{name}": (_WIDTH,) for name in ("attn_q", "attn_v", "ln1", "ln2")},
    }
    _write(writer, weights, biases)


def _write(writer, weights, biases):
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        precision = np.float16 if "conv1d" in name else np.float32  # as ggml's convolution needs
        writer.add_tensor(f"{name}.weight", random.normal(0, 1, shape).astype(precision))
    for name, shape in biases.items():
        writer.add_tensor(f"{name}.bias", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def image(grey):
    """A data URL of a BMP file of one pixel."""
    head = struct.pack("<2sI4xI IiiHH24x", b"BM", 58, 54, 40, 1, 1, 1, 24)
    return "data:image/bmp;base64," + base64.b64encode(head + bytes([grey] * 4)).decode()


def sound(hertz):
    """A WAV file of one second of a tone, in base64."""
    tone = np.sin(2 * np.pi * hertz * np.arange(_SAMPLE_RATE) / _SAMPLE_RATE)
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, _SAMPLE_RATE, 0, "NONE", ""))
        wav.writeframes((tone * 20_000).astype("<i2").tobytes())
    return base64.b64encode(file.getvalue()).decode()
