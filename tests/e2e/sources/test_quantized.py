"""Checkpoints that are already quantized, against transformers on the same weights in float."""

import json
import shutil

import numpy as np
import pytest
import quantized_models as formats
import torch
from safetensors.torch import load_file, save_file
from tiny_models import KL_BOUND, assert_logits_of, load, mean_kl, reference_logits, their_logits, token_ids

# The tiny Qwen2's widths, 96 and 224, are no multiples of 64.
FORMATS = {
    "gptq": formats.gptq(4, 32, symmetric=True),
    "gptq-act-order": formats.gptq(4, 64, act_order=True),
    "gptq-v2-8": formats.gptq(8, None, v2=True),
    "gptq-3": formats.gptq(3, 32),
    "gptq-2": formats.gptq(2, 32),
    "awq": formats.awq(32),
    "packed": formats.compressed(4, 32),
    "packed-asymmetric": formats.compressed(4, 64, symmetric=False),
    "int8": formats.compressed(8, None, packs=False),
    "fp8-blocks": formats.fp8(64),
    "fp8": formats.fp8(None),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_its_twins_logits(name, tiny_model, our_logits, tmp_path):
    quantized, twin = formats.save(tiny_model("qwen2"), tmp_path, *FORMATS[name])
    assert_logits_of(twin, our_logits(quantized))
    assert np.abs(their_logits(twin) - their_logits(tiny_model("qwen2"))).max() > 0.01


def assert_kept(bundle, name, bits, weight):
    """Smoothing may have scaled whole rows of some matrices, but not of those that write the stream."""
    kept = load_file(bundle / "weights.safetensors")
    codes = kept[name]
    if bits == 4:
        codes = torch.stack([codes << 4, codes], -1).view(torch.int8).flatten(1) >> 4
    torch.testing.assert_close(codes * kept[f"{name}.scales"][:, None], weight)


OPTIONS = ("--context", 128, "--prefill", 32, "--soc", "SA8255")


@pytest.mark.parametrize("bits", [4, 8])
def test_the_npus_own_grid_is_kept_exactly(bits, hexcast, tiny_model, our_logits, tmp_path):
    quantized, twin = formats.save(tiny_model("llama"), tmp_path, *formats.compressed(bits, None))
    bundle = tmp_path / "b.hexcast"
    assert hexcast.json("compile", quantized, *OPTIONS, "-o", bundle)["quant"] == f"16a{bits}w"
    name = "model.layers.1.mlp.down_proj.weight"
    assert_kept(bundle, name, bits, load_file(twin / "model.safetensors")[name])
    for device in ("cpu", "htp"):
        assert mean_kl(their_logits(twin), our_logits(bundle, "--device", device)) < KL_BOUND, device


def test_a_grid_of_8_bits_is_given_up_for_4(hexcast, tiny_model, tmp_path):
    quantized, _ = formats.save(tiny_model("llama"), tmp_path, *formats.gptq(8, None, symmetric=True))
    for quant, is_kept in (("16a8w", True), ("16a4w", False)):
        done = hexcast("compile", quantized, "--context", 64, "--quant", quant, "-o", tmp_path / quant)
        assert ("kept exactly" in done.stderr) == is_kept


def test_a_mobile_gemma_is_read_and_kept_exactly(hexcast, tiny_model, our_logits, tmp_path):
    mobile, bundle = formats.save_gemma(tiny_model("gemma4_text"), tmp_path / "mobile"), tmp_path / "b.hexcast"
    assert_logits_of(mobile, our_logits(mobile))
    assert hexcast.json("compile", mobile, *OPTIONS, "-o", bundle)["quant"] == "16a4w"
    theirs = load(mobile)
    kept = {"3.mlp.down_proj": 4, "0.self_attn.o_proj": 4, "1.self_attn.o_proj": 8, "2.per_layer_projection": 8}
    for part, bits in kept.items():
        module = f"model.layers.{part}"
        assert_kept(bundle, f"{module}.weight", bits, theirs.get_submodule(module)._dequantize_weights())
    for device in ("cpu", "htp"):
        assert mean_kl(their_logits(mobile), our_logits(bundle, "--device", device)) < KL_BOUND, device


@pytest.mark.parametrize(
    ("modules", "cause"),
    [
        ({"mlp": {"num_bits": 3}}, "num_bits"),
        ({"mlp": {"group_size": 32}}, "group_size"),
        ({"mlp(": {}}, "mlp("),
        ({}, "does not fit"),
    ],
)
def test_a_mobile_gemmas_wrong_config_is_refused(modules, cause, hexcast, tiny_model, tmp_path):
    mobile = formats.save_gemma(tiny_model("gemma4_text"), tmp_path / "mobile")
    config = json.loads((mobile / "config.json").read_text())
    config["quantization_config"]["module_quant_configs"] = modules
    (mobile / "config.json").write_text(json.dumps(config))
    assert cause in hexcast.error("compile", mobile, "-o", tmp_path / "b")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("gptq", {"checkpoint_format": "marlin"}, "marlin"),
        ("awq", {"version": "gemv"}, "gemv"),
        ("packed", {"format": "nvfp4-pack-quantized"}, "nvfp4"),
        ("packed", {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("awq", {"group_size": 16}, "scales"),
        ("packed", {"config_groups": {"g": {"weights": {"group_size": 32, "symmetric": False}}}}, "weight_zero_point"),
        ("packed", {"config_groups": {"g": {"weights": {"group_size": 32, "actorder": "group"}}}}, "weight_g_idx"),
        ("int8", {"config_groups": {"g": {"weights": {"group_size": 32}}}}, "weight_scale"),
        ("awq", {"quant_method": "gptq"}, "does not fit"),
        ("gptq", {"quant_method": "fp8"}, "is missing"),
    ],
)
def test_what_we_cannot_follow_is_refused(name, change, cause, hexcast, tiny_model, tmp_path):
    config, encode = FORMATS[name]
    quantized, _ = formats.save(tiny_model("qwen2"), tmp_path, config | change, encode)
    assert cause in hexcast.error("compile", quantized, "-o", tmp_path / "b")


@pytest.mark.parametrize("name", ["gptq-act-order", "awq", "packed-asymmetric", "fp8-blocks"])
def test_any_damaged_part_is_one_error(name, hexcast, tiny_model, tmp_path):
    quantized, _ = formats.save(tiny_model("qwen2"), tmp_path, *FORMATS[name])
    tensors = load_file(quantized / "model.safetensors")
    for part in [part for part in tensors if "layers.0.mlp.down_proj" in part and not part.endswith("bias")]:
        for damaged in (tensors[part][:1].repeat(3, *[1] * (tensors[part].dim() - 1)), tensors[part][:0]):
            if part.endswith("g_idx") and len(damaged) == 0:
                damaged = tensors[part] + 9
            save_file(tensors | {part: damaged.contiguous()}, quantized / "model.safetensors")
            assert "down_proj" in hexcast.error("compile", quantized, "-o", tmp_path / "b"), part


@pytest.mark.parametrize("name", ["gptq-act-order", "awq", "packed", "fp8-blocks"])
def test_the_real_model_in_each_format(name, smollm2, our_logits, tmp_path):
    quantized, twin = formats.save(smollm2, tmp_path, *FORMATS[name])
    np.testing.assert_allclose(
        our_logits(quantized, tokens=32), reference_logits(twin, token_ids(twin)[:32]), atol=2e-3
    )
    shutil.rmtree(tmp_path)
