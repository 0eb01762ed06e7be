"""Saves a model's layers in the formats of quantized checkpoints, by their specifications, beside a float twin."""

import json
import re
import shutil

import numpy as np
import torch
from safetensors.torch import load_file, save_file


def packed(codes, bits):
    """Fills int32 words along the last axis, from their low bits up."""
    each_bit = (codes.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    stream = np.packbits(each_bit.reshape(len(codes), -1), axis=1, bitorder="little")
    return np.ascontiguousarray(stream).view(np.int32)


def on_grid(weight, bits, group, symmetric=False, order=None):
    """Unsigned codes, scales and zero points by [row, group], each column's group, and the values that they give."""
    groups = np.arange(weight.shape[1]) // (group or weight.shape[1])
    groups = groups if order is None else order.permutation(groups)
    parts = [weight[:, groups == each] for each in range(groups.max() + 1)]
    low, high = (np.stack([end(part, axis=1, initial=0) for part in parts], 1) for end in (np.min, np.max))
    if symmetric:
        high = np.maximum(-low, high)
        low = -high
    scales = ((high - low) / (2**bits - 1)).astype(np.float16).astype(np.float32)
    zeros = np.full_like(scales, 2 ** (bits - 1)) if symmetric else np.round(-low / scales).clip(1, 2**bits - 1)
    codes = (np.round(weight / scales[:, groups]) + zeros[:, groups]).clip(0, 2**bits - 1)
    return (
        codes,
        scales.astype(np.float16),
        zeros,
        groups.astype(np.int32),
        (codes - zeros[:, groups]) * scales[:, groups],
    )


def gptq(bits, group, v2=False, act_order=False, symmetric=False):
    def encode(weight):
        order = np.random.default_rng(0) if act_order else None
        codes, scales, zeros, groups, values = on_grid(weight, bits, group, symmetric, order)
        saved = {"qweight": packed(codes, bits).T, "qzeros": packed(zeros.T - (not v2), bits), "scales": scales.T}
        return saved | {"g_idx": groups, "bias": np.zeros(len(weight), np.float16)}, values

    config = {"quant_method": "gptq", "bits": bits, "group_size": group or -1, "desc_act": act_order}
    return config | {"checkpoint_format": "GPTQ_V2" if v2 else "gptq"}, encode


def awq(group):
    def pack(codes):
        return packed(codes.reshape(len(codes), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].reshape(codes.shape), 4)

    def encode(weight):
        codes, scales, zeros, _, values = on_grid(weight, 4, group)
        return {"qweight": pack(codes.T), "qzeros": pack(zeros.T), "scales": scales.T}, values

    return {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM", "zero_point": True}, encode


def compressed(bits, group, symmetric=True, packs=True):
    def encode(weight):
        codes, scales, zeros, _, values = on_grid(weight, bits, group, symmetric)
        if not packs:
            return {
                "weight": (codes - 128).astype(np.int8),
                "weight_scale": scales,
                "input_scale": np.ones(1, "f"),
            }, values
        saved = {"weight_packed": packed(codes, bits), "weight_scale": scales, "weight_shape": np.array(weight.shape)}
        return saved | ({} if symmetric else {"weight_zero_point": packed(zeros.T, bits).T}), values

    weights = {"num_bits": bits, "type": "int", "symmetric": symmetric, "group_size": group}
    weights["strategy"] = "group" if group else "channel"
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized" if packs else "int-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }, encode


def fp8(block):
    def encode(weight):
        rows, columns = (np.arange(length) // (block or length) for length in weight.shape)
        scales = np.zeros((rows[-1] + 1, columns[-1] + 1), np.float32)
        np.maximum.at(scales, np.ix_(rows, columns), np.abs(weight) / 448)
        codes = torch.from_numpy(weight / scales[rows][:, columns]).to(torch.float8_e4m3fn)
        saved = {"weight_scale_inv": scales} if block else {"weight_scale": scales.reshape(())}
        return saved | {"weight": codes}, codes.float().numpy() * scales[rows][:, columns]

    return {"quant_method": "fp8", "weight_block_size": block and [block, block]}, encode


def save(source, folder, config, encode):
    """Returns the quantized folder and its twin."""
    quantized, twin = (shutil.copytree(source, folder / name) for name in ("quantized", "twin"))
    ours, floats = (load_file(source / "model.safetensors") for _ in range(2))
    for name in [name for name in floats if name.endswith("_proj.weight")]:
        parts, values = encode(ours.pop(name).float().numpy())
        floats[name] = torch.from_numpy(values).float().contiguous()
        for part, array in parts.items():
            ours.setdefault(name.removesuffix("weight") + part, torch.as_tensor(array).contiguous())
    for place, tensors in ((quantized, ours), (twin, floats)):
        save_file(tensors, place / "model.safetensors", {"format": "pt"})
    settings = json.loads((source / "config.json").read_text())
    (quantized / "config.json").write_text(json.dumps(settings | {"quantization_config": config}))
    return quantized, twin


# The first pattern that matches wins, though it would be the later one if they were sorted.
GEMMA_BITS = {
    r"layers\.\d\.mlp\.(up|down)": 2,
    r"layers\.\d\.mlp": 4,
    r"layers\.1\.self_attn": 8,
    r"embed_tokens$|^lm_head$": 2,
    r"per_layer_(input_gate|projection)$": 8,
}


def save_gemma(source, folder):
    """A mobile checkpoint, whose activations' scales of 0 make transformers leave them in float."""
    shutil.copytree(source, folder)
    tensors = load_file(source / "model.safetensors")
    tensors.setdefault("lm_head.weight", tensors["model.embed_tokens.weight"])
    for name in [name for name in tensors if tensors[name].dim() == 2 and "model_projection" not in name]:
        module, weight = name.removesuffix(".weight"), tensors.pop(name).numpy()
        bits = next((bits for pattern, bits in GEMMA_BITS.items() if re.search(pattern, module)), 4)
        codes, scales, *_ = on_grid(weight, bits, 64 if "tokens_per_layer" in name else None, symmetric=True)
        codes = (codes - 128).astype(np.int8) if bits == 8 else packed(codes, bits).view(np.uint8)
        parts = {"embedding_quantized": codes, "embedding_scale": scales.astype("f")}
        if "embed_tokens" not in name:
            parts = {"weight": codes, "weight_scale": scales.astype("f")}
            parts |= {f"{side}_activation_scale": np.zeros((), "f") for side in ("input", "output")}
        tensors |= {f"{module}.{part}": torch.from_numpy(array) for part, array in parts.items()}
    tensors["model.layers.0.self_attn.k_cache_scale"] = torch.ones(())
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text()) | {"tie_word_embeddings": False}
    config["quantization_config"] = {
        "quant_method": "gemma",
        "quantize_embeddings": True,
        "module_quant_configs": {pattern: {"num_bits": bits} for pattern, bits in GEMMA_BITS.items()},
        "modules_to_not_convert": ["per_layer_model_projection"],
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
