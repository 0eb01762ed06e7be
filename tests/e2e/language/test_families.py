"""Llama's relatives: windows, fused matrices, other ropes, multipliers and Gemma's norms, against transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import (
    CONFIGS,
    KL_BOUND,
    RELATIVES,
    TOKENS,
    assert_logits_of,
    build,
    edited,
    load,
    logits_of,
    mean_kl,
    reference_logits,
    their_logits,
    token_ids,
)

CHIPS = ("SA8295", "SM8650")
# Two shards, so that a graph may need a mask or a table that the one before it did not.
FOR_CHIPS = ("--context", 128, "--prefill", 32, "--shards", 2, "--soc", CHIPS[0], "--soc", CHIPS[1])
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}


@pytest.mark.parametrize("family", [family for family in CONFIGS if family != "gemma4_text"])
def test_configs_of_transformers_4_and_5_mean_the_same(family, tiny_model, our_logits, tmp_path):
    new = tiny_model(family)
    assert "rope_parameters" in json.loads((new / "config.json").read_text())
    for folder in (new, edited(new, tmp_path / "old")):
        assert_logits_of(new, our_logits(folder))


@pytest.mark.parametrize(
    ("family", "without", "changes"),
    [
        ("mistral", (), {"sliding_window": None}),
        ("mistral", (), {"layer_types": ["full_attention", "sliding_attention"]}),
        ("phi3", ("rope_scaling", "sliding_window", "partial_rotary_factor", "rms_norm_eps"), {}),
        (
            "phi3",
            ("partial_rotary_factor",),
            {"rope_scaling": {"type": "su", "short_factor": [1.5] * 16, "long_factor": [4] * 16}},
        ),
        ("smollm3", ("no_rope_layers", "layer_types", "rope_theta", "tie_word_embeddings"), {}),
        ("smollm3", ("layer_types",), {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 9}),
        ("smollm3", (), {"rope_scaling": YARN}),
        ("llama", (), {"rope_scaling": {**YARN, "truncate": False, "beta_fast": 8, "mscale": 2, "mscale_all_dim": 1}}),
        ("qwen2", ("layer_types",), {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
        ("granite", ("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"), {}),
        ("granitemoehybrid", (), {"position_embedding_type": "nope", "layer_types": ["attention"] * 2}),
        ("glm", (), {"partial_rotary_factor": 1.0}),
        ("glm", (), {"rope_scaling": YARN}),
        ("gemma3_text", ("layer_types",), {"sliding_window_pattern": 2}),
        ("gemma3_text", ("layer_types", "sliding_window_pattern", "query_pre_attn_scalar", "rope_local_base_freq"), {}),
        ("gemma3_text", (), {"layer_types": ["full_attention", "sliding_attention"]}),
    ],
)
def test_float_logits_match(family, without, changes, tiny_model, our_logits, tmp_path):
    folder = edited(tiny_model(family), tmp_path / "model", without, **changes)
    assert_logits_of(folder, our_logits(folder))


@pytest.mark.parametrize("module_names", [False, True])
def test_the_text_model_inside_a_gemma_that_takes_images(module_names, tiny_model, our_logits, tmp_path):
    text = load(tiny_model("gemma3_text"))
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text.config.to_dict(), vision_config=vision)
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    folder = shutil.copytree(tiny_model("gemma3_text"), tmp_path / "model")
    whole.save_pretrained(folder)
    assert "language_model.model.norm.weight" in load_file(folder / "model.safetensors")
    if module_names:
        save_file({name: value.detach() for name, value in whole.named_parameters()}, folder / "model.safetensors")
    expected = logits_of(whole.eval(), token_ids(folder)[:TOKENS])
    np.testing.assert_allclose(our_logits(folder), expected, rtol=0, atol=3e-4)


@pytest.mark.parametrize(
    ("family", "fault"),
    [
        ("mistral", {"sliding_window": 14}),
        ("phi3", {"sliding_window": 20}),
        ("phi3", {"rope_scaling": None}),
        ("smollm3", {"no_rope_layers": [1, 1]}),
        ("gemma3_text", {"sliding_window": 14}),
        ("gemma3_text", {"rope_local_base_freq": 1e6}),
    ],
)
def test_a_wrong_feature_would_be_over_the_bound(family, fault, tiny_model, tmp_path):
    wrong = edited(tiny_model(family), tmp_path / "model", **fault)
    assert mean_kl(their_logits(tiny_model(family)), their_logits(wrong)) > KL_BOUND


def test_minicpm_is_granite_with_other_factors(tiny_model, our_logits, tmp_path):
    granite = edited(tiny_model("granite"), tmp_path / "granite", attention_multiplier=32**-0.5)
    factors = {"scale_emb": 6, "scale_depth": 0.5 * 2**0.5, "dim_model_base": 128 / 0.8}
    own = ("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling")
    minicpm = edited(tiny_model("granite"), tmp_path / "minicpm", own, model_type="minicpm", **factors)
    assert_logits_of(granite, our_logits(minicpm))


def test_granites_mamba_layers_and_experts_are_refused(hexcast, tiny_model, tmp_path):
    for cause, change in {
        "Mamba": {"layer_types": ["mamba", "attention"]},
        "experts": {"num_local_experts": 4},
    }.items():
        folder = edited(tiny_model("granitemoehybrid"), tmp_path / cause[:3], **change)
        assert cause in hexcast.error("compile", folder, "-o", tmp_path / "b")


# Granite 4.0 has Granite's graph.
@pytest.mark.parametrize("family", [family for family in RELATIVES if family != "granitemoehybrid"])
def test_each_relative_on_every_device(family, hexcast, tiny_bundle, kl_of):
    bundle = tiny_bundle(family, *FOR_CHIPS)
    assert kl_of(family, bundle, "--device", "cpu") < KL_BOUND
    for chip in CHIPS:
        for device in ("sim", "htp"):
            assert kl_of(family, bundle, "--device", device, "--soc", chip) < KL_BOUND, (device, chip)


@pytest.mark.parametrize("device", ["cpu", "htp"])
def test_gemmas_gate_is_gelu(device, tiny_bundle, tiny_model, our_logits, tmp_path):
    """SiLU in its place would stay within the bound."""
    folder = tiny_model("gemma3_text")
    with_silu = edited(folder, tmp_path / "model", hidden_activation="silu")
    ours = our_logits(tiny_bundle("gemma3_text", *FOR_CHIPS), "--device", device)
    assert 2 * mean_kl(their_logits(folder), ours) < mean_kl(their_logits(with_silu), ours)


@pytest.mark.parametrize("device", ["cpu", "htp"])
def test_decoding_and_guessing_keep_to_the_window(device, hexcast, tiny_bundle, tiny_model):
    folder, prompt = tiny_model("gemma3_text"), "The ferry leaves the harbour. The ferry leaves the harbour at"
    options = ("--device", device, "--raw", "-p", prompt, "--temperature", 0, "-n", 60)
    written = hexcast.json("run", tiny_bundle("gemma3_text", *FOR_CHIPS), *options)["tokens"]
    assert len(written) == 60
    ids = token_ids(folder, prompt)
    logits = reference_logits(folder, ids + written[:-1])[len(ids) - 1 :]
    assert (logits.max(axis=1) - logits[np.arange(len(logits)), written]).max() < 0.35


def give_gemmas_outliers(folder):
    """From the first branch on, one channel of the stream lies near 1e5, a thousand times the others, and the norms'
    gains undo that."""
    channel, loudness = 7, 50
    model = load(folder)
    first = model.model.layers[0]
    with torch.no_grad():
        model.model.embed_tokens.weight *= loudness
        first.self_attn.o_proj.bias[channel] = 20
        for name, parameter in model.named_parameters():
            gains = parameter + 1
            if "post_" in name:
                gains *= loudness
                gains[channel] = 9000 if parameter is first.post_attention_layernorm.weight else 500
            elif "layernorm" in name and parameter is not first.input_layernorm.weight or name == "model.norm.weight":
                gains *= 100
                gains[channel] = 0.1
            else:
                continue
            parameter.copy_(gains - 1)
    model.save_pretrained(folder)
    with torch.no_grad():
        stream = model(torch.tensor([token_ids(folder)[:TOKENS]]), output_hidden_states=True).hidden_states[1]
    assert stream[..., channel].min() > 5e4 > 500 * stream.abs().median()


def test_gemma_with_outliers(hexcast, our_logits, tmp_path):
    folder = build("gemma3_text", tmp_path / "model", attention_bias=True, tie_word_embeddings=False)
    give_gemmas_outliers(folder)
    bundle = tmp_path / "model.hexcast"
    hexcast("compile", folder, *FOR_CHIPS, "-o", bundle)
    for options in (("--device", "cpu"), *(("--device", "htp", "--soc", chip) for chip in CHIPS)):
        assert mean_kl(their_logits(folder), our_logits(bundle, *options)) < KL_BOUND, options


def test_a_window_that_holds_the_context_is_dropped(hexcast, tiny_model, tmp_path):
    def windows(context):
        bundle = tmp_path / f"{context}.hexcast"
        hexcast("compile", tiny_model("phi3"), "--context", context, "-o", bundle)
        return {node["attributes"].get("window") for node in json.loads((bundle / "graph.json").read_text())["nodes"]}

    assert windows(21) == {None}
    assert windows(22) == {None, 21}


def test_longrope_ends_the_context_where_its_short_factors_do(hexcast, tiny_model, tmp_path):
    assert "--context 256" in hexcast.error("compile", tiny_model("phi3"), "--context", 257, "-o", tmp_path / "out")


def test_gemmas_image_token_needs_no_row(hexcast, tiny_model, our_logits, tmp_path):
    folder = shutil.copytree(tiny_model("gemma3_text"), tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert len(tokenizer) == RELATIVES["gemma3_text"]["vocab_size"] + 1
    bundle = tmp_path / "model.hexcast"
    hexcast("compile", folder, "--context", 128, "-o", bundle)
    assert mean_kl(their_logits(folder), our_logits(bundle)) < KL_BOUND
    assert "vocabulary" in hexcast.error("run", bundle, "--raw", "-p", "a <image_soft_token>")
