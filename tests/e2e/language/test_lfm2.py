"""LFM2's short convolutions: its settings, and its state across calls, drafts, requests and overflows."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from servers import serving
from tiny_models import (
    KL_BOUND,
    SAMPLE_TEXT,
    assert_logits_of,
    build,
    edited,
    mean_kl,
    reference_logits,
    their_logits,
    token_ids,
)

from .test_families import CHIPS, FOR_CHIPS

LAYERS = ["conv", "full_attention", "conv"]
REPEATING = "The ferry leaves the harbour. The ferry leaves the harbour. The ferry leaves"


@pytest.fixture
def bundle(tiny_bundle):
    return tiny_bundle("lfm2", *FOR_CHIPS)


@pytest.mark.parametrize(
    ("without", "changes"),
    [
        (("layer_types",), {"full_attn_idxs": [1]}),
        (("conv_L_cache", "norm_eps", "rope_theta", "block_ffn_dim_multiplier", "block_auto_adjust_ff_dim"), {}),
        ((), {"block_ff_dim": 270, "intermediate_size": 7, "tie_embedding": True, "norm_eps": 0.01}),
        ((), {"intermediate_size": 192, "block_auto_adjust_ff_dim": False}),
        ((), {"intermediate_size": 130, "block_ffn_dim_multiplier": 2.0}),
    ],
)
def test_settings_are_read_as_transformers_reads_them(without, changes, tiny_model, our_logits, tmp_path):
    folder = edited(tiny_model("lfm2"), tmp_path / "model", without, **changes)
    assert_logits_of(folder, our_logits(folder))


def test_a_null_multiplier_leaves_the_width_unrounded(tiny_model, our_logits, tmp_path):
    """As in transformers 4. Version 5 refuses the config."""
    sizes = {"intermediate_size": 289, "block_ffn_dim_multiplier": None, "block_multiple_of": 256}
    assert_logits_of(tiny_model("lfm2"), our_logits(edited(tiny_model("lfm2"), tmp_path / "model", **sizes)))


def test_theta_is_read_in_each_spelling(our_logits, tmp_path):
    """Only transformers 4 knows the last."""
    new = build("lfm2", tmp_path / "new", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    for folder in (new, edited(new, tmp_path / "old"), edited(new, tmp_path / "first", rope_theta=7.0, theta=50.0)):
        assert_logits_of(new, our_logits(folder))


@pytest.mark.parametrize(
    "changes",
    [
        {"conv_bias": True},
        {"conv_L_cache": 1},
        {"conv_L_cache": 9},
        {"block_use_swiglu": False},
        {"block_ffn_dim_multiplier": 1e300},
        {"layer_types": ["conv"] * 3},
        {"layer_types": LAYERS[:2]},
        {"layer_types": ["conv", "sliding_attention", "conv"]},
        {"full_attn_idxs": "1", "layer_types": None},
    ],
)
def test_what_cannot_be_followed_is_refused_by_its_key(changes, hexcast, tiny_model, tmp_path):
    folder = edited(tiny_model("lfm2"), tmp_path / "model", **changes)
    assert next(iter(changes)) in hexcast.error("compile", folder, "-o", tmp_path / "out")


def test_a_lost_history_would_be_over_the_bound(tiny_model, tmp_path):
    """Even if only the oldest tap went wrong, in only the last layer."""
    folder = edited(tiny_model("lfm2"), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.2.conv.conv.weight"][..., 0] = 0
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    assert mean_kl(their_logits(tiny_model("lfm2")), their_logits(folder)) > 3 * KL_BOUND


@pytest.mark.parametrize("device", ["htp", "hybrid"])
def test_every_row_of_several_prefill_calls_is_right(device, hexcast, bundle, tiny_model, sample_text, tmp_path):
    """A mean would hide a fault in the first rows of each call."""
    options = ("--text", sample_text, "--tokens", 100, "--logits", tmp_path / "out.npy", "--device", device)
    assert hexcast.json("eval", bundle, *options).get("recomputed_tokens", 0) == 0
    rows = zip(their_logits(tiny_model("lfm2")), np.load(tmp_path / "out.npy"), strict=True)
    assert max(mean_kl(*pair) for pair in rows) < 0.02


@pytest.mark.parametrize("device", ["cpu", "sim", "htp", "hybrid"])
def test_speculation_does_not_change_the_answer(device, hexcast, bundle, tiny_bundle, tiny_model):
    def run(*options):
        common = ("--device", device, "--raw", "-p", REPEATING, "--temperature", 0, "-n", 30)
        return hexcast.json("run", bundle, *common, *options)

    plain, accepted, rejected = run("--no-guess"), run("--draft", bundle), run("--draft", tiny_bundle("mistral"))
    assert accepted["guessed_right"] > 5 and rejected["guessed"] > rejected["guessed_right"]
    assert accepted["tokens"] == rejected["tokens"] == plain["tokens"]
    ids = token_ids(tiny_model("lfm2"), REPEATING)
    logits = reference_logits(tiny_model("lfm2"), ids + plain["tokens"][:-1])[len(ids) - 1 :]
    assert (logits.max(axis=1) - logits[np.arange(len(logits)), plain["tokens"]]).max() < 0.35


def tokens_alike(ours, alone, noise):
    """Answers may part only where two tokens are within `noise` of each other. Gives how many came before that."""
    steps = zip(ours.logprobs.tokens, ours.logprobs.token_logprobs, strict=True)
    for step, (token, logprob) in enumerate(steps):
        assert logprob == pytest.approx(alone.logprobs.token_logprobs[step], abs=noise)
        if token != alone.logprobs.tokens[step]:
            assert logprob == pytest.approx(alone.logprobs.top_logprobs[step][token], abs=noise)
            return step
    return len(ours.logprobs.tokens)


# On the NPU, graphs of different sizes round differently.
@pytest.mark.parametrize(("device", "noise", "least"), [("cpu", 0, 64), ("sim", 0.03, 48), ("htp", 0.03, 48)])
def test_requests_get_together_what_they_get_alone(device, noise, least, hexcast, bundle):
    prompts = [SAMPLE_TEXT[:90] + ending for ending in ("a", "the", " and so")] + [REPEATING]
    options = {"max_tokens": 8, "logprobs": 3}
    alone = []
    for text in prompts:
        with serving(hexcast.path, bundle, "--device", device, "--no-guess") as server:
            alone += server.complete(text, **options).choices
    with serving(hexcast.path, bundle, "--device", device) as server, ThreadPoolExecutor(4) as clients:
        together = server.complete(prompts, **options)
        assert together.usage.prompt_tokens_details.cached_tokens >= 2 * 32
        apart = list(clients.map(lambda text: server.complete(text, **options).choices[0], prompts))
    assert sum(tokens_alike(*pair, noise) for pair in zip(together.choices + apart, alone * 2, strict=True)) >= least


def test_four_bits(hexcast, tiny_bundle, tiny_model, our_logits):
    bundle = tiny_bundle("lfm2", "--quant", "16a4w", "--soc", CHIPS[1], "--max-kl", 1)
    cpu, npu = (our_logits(bundle, "--device", device) for device in ("cpu", "htp"))
    assert mean_kl(their_logits(tiny_model("lfm2")), npu) < 0.15
    assert mean_kl(cpu, npu) < KL_BOUND
    widened = json.loads((bundle / "manifest.json").read_text())["widened"]
    assert sum(".conv." in name for name in widened) < 8


@pytest.mark.parametrize("taps", [2, 7])
def test_other_numbers_of_taps_and_uneven_channels(taps, hexcast, our_logits, tmp_path):
    """Smoothing must take the thousandfold spread out again, or the quiet channels would have no bits."""
    folder = build("lfm2", tmp_path / "model", conv_L_cache=taps)
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.0.conv.in_proj.weight"][:8] *= 1000
    weights["model.layers.0.conv.conv.weight"][:8] /= 1000
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    assert_logits_of(folder, our_logits(folder))
    hexcast("compile", folder, "--context", 128, "--prefill", 32, "--soc", CHIPS[1], "-o", tmp_path / "b")
    assert mean_kl(their_logits(folder), our_logits(tmp_path / "b", "--device", "htp")) < KL_BOUND


def test_a_state_that_overflows_is_recomputed_with_the_rows_that_read_it(hexcast, tmp_path):
    """Only one token wakes the first channel of the convolution, so calibration never sees its size."""
    folder = build("lfm2", tmp_path / "model", tie_word_embeddings=False)
    weights = load_file(folder / "model.safetensors")
    (token,) = token_ids(folder, "\x01")
    weights["model.embed_tokens.weight"][:, 0] = 0
    weights["model.embed_tokens.weight"][token, 0] = 8
    weights["lm_head.weight"][token] = 0
    for row in (0, 2 * 128):  # of B and of x
        weights["model.layers.0.conv.in_proj.weight"][row, 0] = 1.5
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    hexcast("compile", folder, "--context", 128, "--prefill", 32, "--soc", CHIPS[1], "-o", tmp_path / "b")
    text = SAMPLE_TEXT[:60] + "\x01" + SAMPLE_TEXT[60:150]
    (tmp_path / "text").write_text(text)
    options = ("--text", tmp_path / "text", "--logits", tmp_path / "out.npy", "--device", "htp")
    assert 3 <= hexcast.json("eval", tmp_path / "b", *options)["recomputed_tokens"] < 10
    rows = zip(reference_logits(folder, token_ids(folder, text)), np.load(tmp_path / "out.npy"), strict=True)
    assert max(mean_kl(*pair) for pair in rows) < 0.05
