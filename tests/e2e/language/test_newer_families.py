"""Gemma 4, Qwen3.5 and mixtures of experts, on tiny models against transformers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from devices.test_restarts import make_auto_choose_the_npu
from safetensors.torch import load_file, save_file
from servers import serving
from tiny_models import (
    NEWER,
    SAMPLE_TEXT,
    assert_logits_of,
    build,
    load,
    mean_kl,
    reference_logits,
    their_logits,
    token_ids,
)

from .test_lfm2 import REPEATING, tokens_alike

GEMMA, QWEN = "gemma4_text", "qwen3_5_text"
PROMPT = f"{REPEATING} at six. {REPEATING} at"


def bound(family):
    """A token whose experts nearly tie may get another one."""
    return 0.04 if "moe" in family else 0.02


def for_chip(family):
    return ("--context", 128, "--prefill", 32, "--soc", "SA8255", "--no-share", "--shards", 3 if family == GEMMA else 2)


@pytest.fixture
def bundle(family, tiny_bundle):
    return tiny_bundle(family, *for_chip(family))


def changed(folder, copy, without=(), **changes):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text()) | changes
    (copy / "config.json").write_text(json.dumps({key: value for key, value in config.items() if key not in without}))
    return copy


@pytest.mark.parametrize(
    ("family", "without", "changes"),
    [
        (GEMMA, (), {}),
        (GEMMA, ("per_layer_config", "rope_parameters"), {"global_head_dim": 64, "final_logit_softcapping": None}),
        (QWEN, ("layer_types",), {"full_attention_interval": 2}),
        (QWEN, (), {"rms_norm_eps": 1e-3}),
        ("qwen3_moe", ("num_local_experts",), {"num_experts": 6, "norm_topk_prob": True}),
        ("lfm2_moe", (), {"norm_topk_prob": False, "num_experts_per_tok": 3}),
    ],
)
def test_settings_are_read_as_transformers_reads_them(family, without, changes, tiny_model, our_logits, tmp_path):
    folder = changed(tiny_model(family), tmp_path / "model", without, **changes)
    assert_logits_of(folder, our_logits(folder))


@pytest.mark.parametrize(
    ("family", "config"),
    [
        (GEMMA, {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}),
        (QWEN, {"linear_num_key_heads": 4, "linear_value_head_dim": 20, "linear_conv_kernel_dim": 2}),
        ("qwen3_moe", {"mlp_only_layers": [0]}),
        ("lfm2_moe", {"use_expert_bias": False}),
    ],
)
def test_other_designs_match_in_float(family, config, our_logits, tmp_path):
    folder = build(family, tmp_path / "model", **config)
    assert_logits_of(folder, our_logits(folder))


@pytest.mark.parametrize("family", ["qwen3_moe", "granitemoe", "lfm2_moe"])
def test_experts_under_the_names_of_transformers_modules(family, tiny_model, our_logits, tmp_path):
    folder = shutil.copytree(tiny_model(family), tmp_path / "model")
    save_file({name: value.clone() for name, value in load(folder).state_dict().items()}, folder / "model.safetensors")
    assert_logits_of(tiny_model(family), our_logits(folder))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        (GEMMA, {"enable_moe_block": True}),
        (GEMMA, {"attention_k_eq_v": True}),
        (GEMMA, {"num_kv_shared_layers": 3}),
        (GEMMA, {"per_layer_config": {"1": {"head_dim": 64}}}),
        (GEMMA, {"vocab_size_per_layer_input": 100}),
        (QWEN, {"layer_types": ["linear_attention"] * 3}),
        (QWEN, {"layer_types": ["mamba", "full_attention", "linear_attention"]}),
        (QWEN, {"linear_num_value_heads": 3}),
        (QWEN, {"linear_conv_kernel_dim": 6}),
        ("qwen3_moe", {"num_experts_per_tok": 7}),
        ("lfm2_moe", {"moe_intermediate_size": 70}),
    ],
)
def test_what_cannot_be_followed_is_refused_by_its_key(family, changes, hexcast, tiny_model, tmp_path):
    folder = changed(tiny_model(family), tmp_path / "model", **changes)
    assert next(iter(changes)) in hexcast.error("compile", folder, "-o", tmp_path / "out")


def test_a_delta_net_needs_v73(hexcast, tiny_model, tmp_path):
    message = hexcast.error("compile", tiny_model(QWEN), "--soc", "SA8295", "-o", tmp_path / "out")
    assert "DeltaNet" in message and "v73" in message


@pytest.mark.parametrize("family", NEWER)
def test_every_device_is_close_to_transformers(family, bundle, hexcast, tiny_model, sample_text, tmp_path):
    for device in ("cpu", "sim", "htp", "hybrid"):
        saved = tmp_path / f"{device}.npy"
        result = hexcast.json(
            "eval", bundle, "--text", sample_text, "--tokens", 100, "--logits", saved, "--device", device
        )
        assert result.get("recomputed_tokens", 0) == 0, device
        assert mean_kl(their_logits(tiny_model(family)), np.load(saved)) < bound(family), device


def answer(run, bundle, device, *options, **faults):
    return run(
        "run",
        bundle,
        "--device",
        device,
        "--raw",
        "-p",
        PROMPT,
        "--temperature",
        0,
        "-n",
        36,
        *options,
        **faults,
    )


@pytest.mark.parametrize("device", ["cpu", "sim", "htp", "hybrid"])
@pytest.mark.parametrize("family", [GEMMA, QWEN, "qwen3_moe"])
def test_speculation_does_not_change_the_answer(family, device, hexcast, bundle, tiny_bundle, tiny_model):
    plain, accepted, rejected = (
        answer(hexcast.json, bundle, device, *options)
        for options in (["--no-guess"], ["--draft", bundle], ["--draft", tiny_bundle("mistral")])
    )
    assert accepted["guessed_right"] > 5 and rejected["guessed"] > rejected["guessed_right"]
    assert accepted["tokens"] == rejected["tokens"] == plain["tokens"]
    ids = token_ids(tiny_model(family), PROMPT)
    logits = reference_logits(tiny_model(family), ids + plain["tokens"][:-1])[len(ids) - 1 :]
    assert (logits.max(axis=1) - logits[np.arange(len(logits)), plain["tokens"]]).mean() < 0.05


@pytest.mark.parametrize("family", NEWER)
def test_restarts_of_the_npu_change_nothing(family, hexcast, bundle, chip):
    def run(*arguments, **faults):
        return chip(hexcast.json, *arguments, **faults)["tokens"]

    assert answer(run, bundle, "htp") == answer(run, bundle, "htp", FAULT_RESTART_EVERY=17)
    assert chip.seen("restart")


@pytest.mark.parametrize("family", [QWEN])
def test_the_cpu_takes_over_after_a_prompt_of_one_token(hexcast, bundle, chip):
    command = ("run", bundle, "--raw", "-p", "T", "-n", 6, "--temperature", 0, "--no-guess")
    make_auto_choose_the_npu(hexcast, chip, command)
    result = chip(hexcast.json, *command, FAULT_RESTART_FROM=1)
    assert result["device"] == "cpu" and result["tokens"] == hexcast.json(*command, "--device", "cpu")["tokens"]


@pytest.mark.parametrize("family", [GEMMA, QWEN])
@pytest.mark.parametrize(("device", "noise", "least"), [("cpu", 0, 80), ("sim", 0.15, 50), ("hybrid", 0.15, 50)])
def test_requests_get_together_what_they_get_alone(family, device, noise, least, hexcast, bundle):
    prompts = [SAMPLE_TEXT[:70], SAMPLE_TEXT[:60] + "at noon", "In winter", "T"]

    def ask(client, prompt):
        options = {"max_tokens": 20, "temperature": 0, "logprobs": 5, "logit_bias": {"2": -100}}
        return client.completions.create(model="any", prompt=prompt, **options)

    with serving(hexcast.path, bundle, "--device", device, "--parallel", 1, "--no-guess") as server:
        alone = [ask(server.client, prompt) for prompt in prompts]
    with serving(hexcast.path, bundle, "--device", device) as server, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda prompt: ask(server.client, prompt), prompts))
        again = ask(server.client, prompts[0])
    assert again.usage.prompt_tokens_details.cached_tokens >= 16
    pairs = zip([*together, again], [*alone, alone[0]], strict=True)
    assert sum(tokens_alike(ours.choices[0], own.choices[0], noise) for ours, own in pairs) >= least


@pytest.mark.parametrize("family", [GEMMA])
def test_a_prompt_skips_the_layers_that_borrow_a_cache(hexcast, bundle):
    shards = {}
    for graph in hexcast.json("inspect", bundle)["targets"][0]["graphs"]:
        shards.setdefault(graph["name"].split("_")[0], []).append(graph)
    assert (len(shards["ar32"]), len(shards["ar8"])) == (1, 3)


def give_outliers(family, folder):
    """Huge channels in the stream and inside the blocks, and a first token that is many times as large."""
    weights = load_file(folder / "model.safetensors")
    first = token_ids(folder)[0]
    for name, value in weights.items():
        if name.endswith("embed_tokens.weight"):
            value[:, 7] = 10 * value.std()
            value[first, 11] = 300 * value[:, 0].std()
        elif name.endswith("in_proj_qkv.weight"):
            value[-64:] *= 50
            value[140] *= 20
        elif name.endswith(("k_norm.weight", "k_layernorm.weight")):
            value[3] = 8
        elif name.endswith(("post_attention_layernorm.weight", "post_per_layer_input_norm.weight")) and family == GEMMA:
            value[7] = 15
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


@pytest.mark.parametrize("family", [GEMMA, QWEN, "granitemoe"])
def test_the_recipes_survive_outliers(family, hexcast, our_logits, tmp_path):
    folder = build(family, tmp_path / "model", tie_word_embeddings=False)
    give_outliers(family, folder)
    for recipe, device, most in (("16a8w", "htp", bound(family)), ("16a4w", "sim", 0.25)):
        bundle = tmp_path / f"{recipe}.hexcast"
        hexcast("compile", folder, "--quant", recipe, *for_chip(family), "-o", bundle)
        assert mean_kl(their_logits(folder), our_logits(bundle, "--device", device)) < most, recipe


def test_a_recurrent_state_does_not_drift(hexcast, tiny_model, tmp_path):
    text, bundle, saved = tmp_path / "long.txt", tmp_path / "long.hexcast", tmp_path / "logits.npy"
    words = SAMPLE_TEXT.split()
    text.write_text(" ".join(words[i] for i in torch.randint(len(words), (3000,), generator=torch.manual_seed(0))))
    ids = token_ids(tiny_model(QWEN), text.read_text())[:4000]
    assert len(ids) == 4000
    expected = reference_logits(tiny_model(QWEN), ids)
    # Calls of 16 tokens round the state as often as decoding does.
    hexcast("compile", tiny_model(QWEN), "--context", 4096, "--prefill", 16, "--soc", "SA8255", "-o", bundle)
    result = hexcast.json("eval", bundle, "--text", text, "--tokens", 4000, "--logits", saved, "--device", "sim")
    first, last = (mean_kl(expected[part], np.load(saved)[part]) for part in (slice(1000), slice(3000, None)))
    assert result.get("recomputed_tokens", 0) == 0 and first < 0.02 and last < 2 * first
