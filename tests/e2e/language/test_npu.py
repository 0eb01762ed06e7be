"""Tiny models on Qualcomm's real compiler and emulator, against transformers."""

import json
import shutil

import numpy as np
import pytest
from tiny_models import FAMILIES, KL_BOUND, reference_logits, token_ids

GENERATIONS = ["QCS6490", "SA8295", "SM8475", "SM8550", "SC8380XP", "SM8650", "SM8750", "SM8850"]
LONG = ("--context", 1024, "--soc", "SA8255")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_on_every_device(family, tiny_bundle, kl_of):
    bundle = tiny_bundle(family, "--soc", "SA8255")
    kl = {device: kl_of(family, bundle, "--device", device) for device in ("cpu", "sim", "htp")}
    assert max(kl.values()) < KL_BOUND
    assert 1 / 1.5 < kl["sim"] / kl["htp"] < 1.5


def test_hybrid_is_no_less_accurate_than_the_npu(tiny_bundle, kl_of):
    bundles = {family: tiny_bundle(family, "--soc", "SA8255") for family in FAMILIES}
    hybrid, npu = (
        np.array([kl_of(family, bundle, "--device", device) for family, bundle in bundles.items()])
        for device in ("hybrid", "htp")
    )
    # Both errors are mostly those of the weights and the cache, so on one short text either can be a little ahead.
    assert (hybrid < 1.05 * npu).all()
    assert hybrid.sum() < npu.sum()


def test_hybrid_is_not_timed_without_a_chip(hexcast, tiny_bundle):
    assert "--device cpu" in hexcast.error("bench", tiny_bundle("llama", "--soc", "SA8255"), "--device", "hybrid")


@pytest.mark.parametrize("family", FAMILIES)
def test_stored_binaries_run(family, tiny_bundle, kl_of, hexcast):
    bundle = tiny_bundle(family, "--soc", "SA8255", "--no-share")
    assert not hexcast.json("inspect", bundle)["targets"][0]["shared_weights"]
    assert kl_of(family, bundle, "--device", "htp") < KL_BOUND


@pytest.mark.parametrize("soc", GENERATIONS)
def test_every_generation_in_two_shards(soc, tiny_bundle, kl_of, hexcast):
    bundle = tiny_bundle("qwen3", "--shards", 2, *(word for name in GENERATIONS for word in ("--soc", name)))
    target = hexcast.json("inspect", bundle)["targets"][GENERATIONS.index(soc)]
    assert {"ar32_cl128_1_of_2", "ar32_cl128_2_of_2"} <= {graph["name"] for graph in target["graphs"]}
    assert target["soc"] == soc
    assert target["shared_weights"] == (target["arch"] >= 73)
    assert target["forms_from"] == ("SA8797" if target["arch"] >= 79 else "SA8255")
    assert all(graph["cycles"] is None for graph in target["graphs"])
    assert kl_of("qwen3", bundle, "--device", "htp", "--soc", soc) < KL_BOUND


@pytest.mark.parametrize("device", ["htp", "hybrid"])
@pytest.mark.parametrize("guessing", [(), ("--no-guess",)])
def test_decoding_follows_the_float_model(guessing, device, hexcast, tiny_bundle, tiny_model):
    prompt = "The ferry leaves the harbour. The ferry leaves the harbour at"
    bundle = tiny_bundle("qwen2", "--soc", "SA8255")
    result = hexcast.json("run", bundle, "--device", device, "--raw", "-p", prompt, "--temperature", 0, *guessing)
    assert (result["device"], result["emulated"], result["ending"]) == (device, True, "context")
    ids = token_ids(tiny_model("qwen2"), prompt)
    assert len(ids) + len(result["tokens"]) == 129

    logits = reference_logits(tiny_model("qwen2"), ids + result["tokens"][:-1])[len(ids) - 1 :]
    regret = logits.max(axis=1) - logits[np.arange(len(logits)), result["tokens"]]
    assert regret.max() < 0.35, "only a near tie may go the other way"
    assert (regret == 0).mean() > 0.8


def test_the_cache_moves_up_through_the_context_lengths(hexcast, tiny_bundle, kl_of):
    bundle = tiny_bundle("llama", *LONG)
    names = {graph["name"] for graph in hexcast.json("inspect", bundle)["targets"][0]["graphs"]}
    assert {"ar128_cl512_1_of_1", "ar128_cl1024_1_of_1", "ar8_cl512_1_of_1", "ar16_cl1024_1_of_1", "head_ar16"} <= names
    assert kl_of("llama", bundle, "--device", "htp", tokens=600) < KL_BOUND


def test_bench_adds_up_the_estimates(hexcast, tiny_bundle):
    bundle = tiny_bundle("llama", *LONG)
    cycles = {graph["name"]: graph["cycles"] for graph in hexcast.json("inspect", bundle)["targets"][0]["graphs"]}
    result = hexcast.json("bench", bundle, "--device", "htp", "-p", 1024, "-n", 100)
    assert result["estimated"]
    large = cycles["ar512_cl544_1_of_1"] + cycles["ar512_cl1024_1_of_1"]
    usual = 4 * (cycles["ar128_cl512_1_of_1"] + cycles["ar128_cl1024_1_of_1"])
    assert 0.9 * min(large, usual) < result["prefill_cycles"] <= min(large, usual) + cycles["head_ar16"]
    shortest = min(cycles[f"ar{tokens}_cl512_1_of_1"] for tokens in (8, 16))
    assert result["decode_cycles_per_token"] == shortest + cycles["head_ar16"]
    short_prompt = hexcast.json("bench", bundle, "--device", "htp", "-p", 100, "-n", 1)
    assert short_prompt["prefill_cycles"] == cycles["ar128_cl512_1_of_1"] + cycles["head_ar16"]
    assert "estimate" in hexcast("bench", bundle, "--device", "htp").stdout


def test_tuning_keeps_the_quickest_trial(hexcast, tiny_bundle, tmp_path):
    options = ("--soc", "SA8255", "-o", tmp_path / "out", "-v", "--json")
    result = hexcast("compile", tiny_bundle("llama"), *options, env={"XDG_CACHE_HOME": tmp_path})
    graph = next(g for g in json.loads(result.stdout)["targets"][0]["graphs"] if g["name"] == "ar32_cl128_1_of_1")
    trials = {}
    for line in result.stderr.splitlines():
        if line.startswith("trial_ar32_cl128") and line.endswith("cycles"):
            trials[line[line.index("{") : line.index("}") + 1]] = int(line.split()[-2])
    assert len(set(trials.values())) > 4
    assert trials[json.dumps(graph["form"])] == min(trials.values()) == graph["cycles"]


def test_a_chip_is_added_without_the_checkpoint(hexcast, tiny_model, kl_of, tmp_path):
    checkpoint = shutil.copytree(tiny_model("qwen2"), tmp_path / "checkpoint")
    bundle = tmp_path / "model.hexcast"
    before = hexcast.json("compile", checkpoint, "--context", 128, "--soc", "SM8475", "-o", bundle)
    shutil.rmtree(checkpoint)

    after = hexcast.json("compile", bundle, "--soc", "8 gen 3")
    assert [target["soc"] for target in after["targets"]] == ["SM8475", "SM8650"]
    assert after["targets"][0] == before["targets"][0]
    assert 0 < after["targets"][1]["kl"] < KL_BOUND
    assert kl_of("qwen2", bundle, "--device", "htp", "--soc", "SM8650") < KL_BOUND
    assert "nearest chip" in hexcast("inspect", bundle).stdout
    bench = ("bench", bundle, "--device", "htp", "--soc", "SM8650")
    borrowed = hexcast.json(*bench)
    assert (borrowed["soc"], borrowed["estimated_for"]) == ("SM8650", after["targets"][1]["forms_from"])
    assert (
        borrowed["prefill_cycles"] > borrowed["decode_cycles_per_token"] > 0
        and "the nearest chip" in hexcast(*bench).stdout
    )
    assert "--soc SM8750" in hexcast.error("run", bundle, "-p", "x", "--device", "htp", "--soc", "SM8750")


@pytest.mark.parametrize("device", ["cpu", "sim", "htp"])
def test_layers_shows_where_error_enters(device, hexcast, tiny_bundle, tiny_model, sample_text, tmp_path):
    from safetensors.numpy import load_file, save_file

    def layers(reference):
        options = ("--text", sample_text, "--tokens", 70, "--reference", reference, "--device", device, "--layers")
        return hexcast.json("eval", tiny_bundle("llama", "--soc", "SA8255"), *options)["layers"]

    assert all(25 < layer["added_db"] < 60 for layer in layers(tiny_model("llama")))

    spoiled = shutil.copytree(tiny_model("llama"), tmp_path / "spoiled")
    weights = load_file(spoiled / "model.safetensors")
    weights["model.layers.1.mlp.down_proj.weight"] *= -1
    save_file(weights, spoiled / "model.safetensors")
    first, second = layers(spoiled)
    assert first["added_db"] > 25
    assert second["added_db"] < 10


def test_layers_with_a_prefill_that_does_not_divide_the_context(hexcast, tiny_bundle, tiny_model, sample_text):
    bundle = tiny_bundle("qwen2", "--context", 100, "--prefill", 33, "--soc", "SA8255")
    options = ("--text", sample_text, "--reference", tiny_model("qwen2"), "--device", "sim", "--layers")
    result = hexcast.json("eval", bundle, *options)
    assert result["tokens"] == 100
    assert result["kl"] < KL_BOUND
    assert min(layer["stream_db"] for layer in result["layers"]) > 25


def test_only_verbose_shows_qnns_noise(hexcast, tiny_bundle):
    command = ("run", tiny_bundle("llama", "--soc", "SA8255"), "-p", "Hello", "-n", 2, "--device", "htp", "--json")
    quiet, verbose = hexcast(*command), hexcast(*command, "-v")
    assert len(quiet.stderr.splitlines()) == 1
    assert "emulator" in quiet.stderr
    assert "LIBNATIVE" in verbose.stderr
    assert "QNN: " in verbose.stderr
    assert json.loads(verbose.stdout)["emulated"]


def test_speculation_changes_no_token_on_the_simulator(hexcast, tiny_bundle):
    ask = ("run", tiny_bundle("llama", *LONG), "--device", "sim", "--raw", "-p", "The ferry", "-n", 600)
    for sampling in (("--temperature", 0), ("--temperature", 0.3, "--seed", 2)):
        plain, speculative = hexcast.json(*ask, *sampling, "--no-guess"), hexcast.json(*ask, *sampling)
        assert speculative["tokens"] == plain["tokens"]
        assert 0 < speculative["guessed_right"] < speculative["guessed"]
