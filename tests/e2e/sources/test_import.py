"""Checkpoints in folders: the float path against transformers, and what a bad one is told."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import CONFIGS, FAMILIES, build, edited, reference_logits, token_ids

TOKENS = 96
UP = "model.layers.1.mlp.up_proj.weight"
INDEX = "model.safetensors.index.json"


@pytest.fixture
def assert_matches(hexcast, sample_text, tmp_path):
    """Holds our logits for `folder` against transformers' for `oracle`, and returns what was printed on stderr."""

    def check(folder, oracle=None, text=sample_text, tolerance=2e-4):
        oracle = oracle or folder
        saved = tmp_path / "logits.npy"
        result = hexcast("eval", folder, "--text", text, "--tokens", TOKENS, "--logits", saved, "--json")
        ids = token_ids(oracle, text.read_text(encoding="utf-8"))[:TOKENS]
        np.testing.assert_allclose(np.load(saved), reference_logits(oracle, ids), rtol=0, atol=tolerance)
        return result.stderr

    return check


@pytest.fixture
def refusal(hexcast, tmp_path):
    def compile_and_fail(model):
        output = tmp_path / "out.hexcast"
        message = hexcast.error("compile", model, "-o", output, env={"HF_HUB_OFFLINE": "1"}, cwd=tmp_path)
        assert not output.exists()
        return message

    return compile_and_fail


@pytest.fixture
def llama(tiny_model, tmp_path):
    """A copy to change."""
    return shutil.copytree(tiny_model("llama"), tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    return build("qwen2", tmp_path / "sharded", max_shard_size="300KB")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path, metadata={"format": "pt"})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "shard"), [("float32", "1GB"), ("float16", "1GB"), ("bfloat16", "150KB")])
def test_each_family_matches_transformers(assert_matches, tmp_path, family, dtype, shard):
    folder = build(family, tmp_path / "model", dtype, shard)
    assert (folder / INDEX).exists() == (shard != "1GB")
    assert_matches(folder)


def test_smollm2_matches_transformers(assert_matches, smollm2, eval_text):
    assert_matches(smollm2, text=eval_text, tolerance=2e-3)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"attention_bias": True, "head_dim": 16, "tie_word_embeddings": False}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}, "num_key_value_heads": 4}),
        ("qwen3", {"attention_bias": True, "tie_word_embeddings": True, "rms_norm_eps": 0.01}),
    ],
)
def test_options_match_transformers(assert_matches, tmp_path, family, options):
    assert_matches(build(family, tmp_path / "model", **options))


def test_absent_keys_have_transformers_defaults(assert_matches, tmp_path):
    folder = build("qwen3", tmp_path / "model", head_dim=128)
    optional = ["head_dim", "rope_theta", "rms_norm_eps", "tie_word_embeddings", "attention_bias", "hidden_act"]
    assert_matches(edited(folder, tmp_path / "bare", optional))


def test_rope_parameters_are_the_old_keys_respelled(assert_matches, llama, tmp_path):
    scaling = CONFIGS["llama"]["rope_scaling"]
    old = edited(llama, tmp_path / "old", rope_theta=500.0, rope_scaling=scaling)
    edit_json(llama / "config.json", rope_parameters={**scaling, "rope_theta": 500.0})
    assert_matches(llama, old)
    assert_matches(old, llama)


def test_files_saved_on_windows(assert_matches, llama, tiny_model):
    for path in [*llama.glob("*.json"), llama / "chat_template.jinja"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_matches(llama, tiny_model("llama"))


def test_a_tied_table_saved_as_the_head(assert_matches, llama, tiny_model):
    edit_weights(llama, lambda tensors: tensors.update({"lm_head.weight": tensors.pop("model.embed_tokens.weight")}))
    assert_matches(llama, tiny_model("llama"))


def test_an_unused_tensor_of_any_type_gets_a_notice(assert_matches, llama, tiny_model):
    extras = {"position_ids": torch.arange(3), "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16)}
    edit_weights(llama, lambda tensors: tensors.update(extras))
    assert f"1 of the tensors in {llama}, such as position_ids" in assert_matches(llama, tiny_model("llama"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2"}, ["gpt2", "llama, qwen2, qwen3"]),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, ["dynamic"]),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, ["bitsandbytes", "unquantized"]),
        ({"num_hidden_layers": 1_000_000}, ["model.layers.2.input_layernorm.weight is missing"]),
        ({"tie_word_embeddings": False}, ["lm_head.weight is missing"]),
        ({"vocab_size": 500}, ["tokenizer.json has 512 token ids", "500 rows"]),
    ],
)
def test_a_bad_config(refusal, llama, changes, words):
    edit_json(llama / "config.json", **changes)
    message = refusal(llama)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tensors: tensors.pop(UP), "is missing"),
        (
            lambda tensors: tensors.update({UP: tensors[UP].T.contiguous()}),
            "[128, 256], but the config calls for [256, 128]",
        ),
        (lambda tensors: tensors[UP][7, 5].fill_(float("nan")), "NaN or an infinity, at row 7, column 5"),
        (lambda tensors: tensors.update({UP: (tensors[UP] * 1e6).half()}), "NaN or an infinity"),
        (lambda tensors: tensors.update({UP: tensors[UP].to(torch.float8_e4m3fn)}), "is F8_E4M3"),
        (lambda tensors: tensors.update({UP: tensors[UP].to(torch.int8)}), "is I8"),
    ],
)
def test_a_bad_tensor_is_named(refusal, llama, change, words):
    edit_weights(llama, change)
    message = refusal(llama)
    assert UP in message
    assert words in message


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_off_or_missing_file_is_named(refusal, llama, name):
    path = llama / name
    path.write_bytes(path.read_bytes()[:-100])
    message = refusal(llama)
    assert name in message
    assert "cut off" in message
    path.unlink()
    assert name in refusal(llama)


def test_a_missing_shard_is_named(refusal, sharded):
    shard = max(sharded.glob("*.safetensors"))
    shard.unlink()
    assert f"has no {shard.name}" in refusal(sharded)


@pytest.mark.parametrize("absolute", [False, True])
def test_an_index_cannot_lead_out_of_the_folder(refusal, sharded, absolute):
    shard = max(sharded.glob("*.safetensors"))
    moved = shard.rename(sharded.parent / shard.name)
    index = sharded / INDEX
    index.write_text(index.read_text().replace(shard.name, str(moved) if absolute else f"../{shard.name}"))
    assert "outside the model's folder" in refusal(sharded)


def test_a_path_that_is_no_model_folder(refusal, llama, sample_text):
    assert f"give its folder instead: {llama}" in refusal(llama / "model.safetensors")
    assert "is a file, not a model folder" in refusal(sample_text)
    for missing in [llama / "nothing", "nothing", "./nothing", "models/nothing.safetensors"]:
        assert f"cannot find the model {missing}" in refusal(missing)
