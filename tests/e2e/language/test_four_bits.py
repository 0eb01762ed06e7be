"""--quant 16a4w on the tiny models and on real weights, held against transformers."""

import functools
import json
import shutil

import numpy as np
import pytest
import tiny_models
from safetensors import safe_open

CONTEXT = 128
TOKENS = 96
# Random weights have no structure to spare them, so even two layers lose this much at four bits.
KL_BOUND = 0.16


def compile_to(hexcast, model, bundle, *options):
    return hexcast.json("compile", model, "--quant", "16a4w", "--context", CONTEXT, "-o", bundle, *options)


@pytest.fixture(scope="module")
def four_bits(hexcast, tiny_model, tmp_path_factory):
    @functools.cache
    def compiled(family):
        bundle = tmp_path_factory.mktemp("four-bits") / f"{family}.hexcast"
        return bundle, compile_to(hexcast, tiny_model(family), bundle, "--soc", "SM8650")

    return compiled


def logits_of(hexcast, bundle, text, folder, device="cpu"):
    hexcast("eval", bundle, "--text", text, "--tokens", TOKENS, "--device", device, "--logits", folder / "logits.npy")
    return np.load(folder / "logits.npy")


def reference_of(model):
    return tiny_models.reference_logits(model, tiny_models.token_ids(model)[:TOKENS])


def layer_weights(bundle, dtype):
    """The sizes in bytes of the layers' tensors of one type, by name. Four-bit pairs are stored as U8."""
    with safe_open(bundle / "weights.safetensors", "numpy") as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names if ".layers." in name}
    return {name: tensor.size for name, tensor in tensors.items() if tensor.dtype == dtype}


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_stays_near_the_float_model(hexcast, tiny_model, four_bits, sample_text, tmp_path, family):
    bundle, _ = four_bits(family)
    cpu = logits_of(hexcast, bundle, sample_text, tmp_path)
    assert tiny_models.mean_kl(reference_of(tiny_model(family)), cpu) < KL_BOUND
    assert tiny_models.mean_kl(cpu, logits_of(hexcast, bundle, sample_text, tmp_path, "sim")) < tiny_models.KL_BOUND


def test_hybrid_is_no_less_accurate_than_the_npu(hexcast, tiny_model, four_bits, sample_text, tmp_path):
    bundle, expected = four_bits("llama")[0], reference_of(tiny_model("llama"))
    hybrid, npu = (logits_of(hexcast, bundle, sample_text, tmp_path, device) for device in ("hybrid", "htp"))
    assert tiny_models.mean_kl(expected, hybrid) < 1.02 * tiny_models.mean_kl(expected, npu)


def test_a_stored_opener_is_as_exact_as_at_8_bits(hexcast, tiny_model, four_bits, sample_text, tmp_path):
    logits = logits_of(hexcast, four_bits("llama")[0], sample_text, tmp_path)
    assert tiny_models.mean_kl(reference_of(tiny_model("llama"))[:1], logits[:1]) < tiny_models.KL_BOUND


def test_any_other_opener_is_more_exact_than_the_rest(hexcast, tiny_model, four_bits, sample_text, tmp_path):
    expected = reference_of(tiny_model("qwen2"))
    logits = logits_of(hexcast, four_bits("qwen2")[0], sample_text, tmp_path)
    assert tiny_models.mean_kl(expected[:1], logits[:1]) < tiny_models.mean_kl(expected[1:], logits[1:])


def test_the_manifest_lists_the_few_weights_that_keep_8_bits(four_bits):
    bundle, report = four_bits("qwen3")
    wide, narrow = layer_weights(bundle, np.int8), layer_weights(bundle, np.uint8)
    assert sorted(report["widened"]) == sorted(wide)
    assert 0 < sum(wide.values()) <= 0.12 * (sum(wide.values()) + 2 * sum(narrow.values()))


def test_a_short_calibration_text_and_an_odd_width_will_do(hexcast, sample_text, tmp_path):
    model = tiny_models.build("llama", tmp_path / "model", intermediate_size=77)
    (tmp_path / "calibration.txt").write_text("0123456789 " * 8)
    bundle = tmp_path / "odd.hexcast"
    report = compile_to(hexcast, model, bundle, "--calib", tmp_path / "calibration.txt")
    assert sum("down_proj" in name for name in report["widened"]) == 2
    assert tiny_models.mean_kl(reference_of(model), logits_of(hexcast, bundle, sample_text, tmp_path)) < 2 * KL_BOUND


def test_the_weights_do_not_depend_on_the_threads(hexcast, tiny_model, four_bits, tmp_path):
    again = tmp_path / "again.hexcast"
    compile_to(hexcast, tiny_model("llama"), again, "--threads", 1)
    first, second = (
        json.loads((each / "manifest.json").read_text())["files"] for each in (four_bits("llama")[0], again)
    )
    assert first["weights.safetensors"] == second["weights.safetensors"]


def test_real_layers_lose_far_less_than_by_rounding_to_nearest(hexcast, smollm2, eval_text, tmp_path):
    """SmolLM2's first three layers, which take a fifteenth of the whole model's time. Their KL is 0.018."""
    folder, bundle, text = tmp_path / "model", tmp_path / "b", eval_text.read_text("utf-8")
    model = tiny_models.load(smollm2)
    model.model.layers, model.config.num_hidden_layers = model.model.layers[:3], 3
    model.save_pretrained(folder)
    shutil.copy(smollm2 / "tokenizer.json", folder)
    # Cut short, the model cannot write calibration text of its own.
    measured, calibration = text[:6000], tmp_path / "calibration.txt"
    calibration.write_text(text[6000:], "utf-8")
    hexcast("compile", folder, "--quant", "16a4w", "--context", 512, "--calib", calibration, "-o", bundle)
    wide, narrow = (sum(layer_weights(bundle, dtype).values()) for dtype in (np.int8, np.uint8))
    assert wide <= 0.12 * (wide + 2 * narrow)

    hexcast("eval", bundle, "--text", eval_text, "--tokens", 512, "--logits", tmp_path / "logits.npy")
    ids = tiny_models.token_ids(folder, measured)[:512]
    expected = tiny_models.logits_of(model, ids)
    kl = tiny_models.mean_kl(expected, np.load(tmp_path / "logits.npy"))
    assert kl < 0.022

    for weights in model.model.layers.parameters():
        if weights.dim() == 2:
            step = weights.data.abs().amax(1, keepdim=True) / 7
            weights.data = (weights.data / step).round() * step
    assert 5 * kl < tiny_models.mean_kl(expected, tiny_models.logits_of(model, ids))
