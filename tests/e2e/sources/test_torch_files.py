"""PyTorch checkpoints, as torch.save writes them, against transformers."""

import argparse
import json
import os
import shutil
import zipfile

import meta_files
import numpy as np
import pytest
import safetensors.torch
import torch
import vocabularies
from conftest import REPOSITORY
from tiny_models import assert_logits_of, build, edited, load, logits_of, train_tokenizer

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2471677246\n"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return build("llama", tmp_path_factory.mktemp("plain") / "llama", rope_scaling=None, tie_word_embeddings=False)


def copy_tokenizer(source, folder):
    folder.mkdir(exist_ok=True)
    for path in source.glob("tokenizer*"):
        shutil.copy(path, folder)


def as_meta(source, folder, adjacent_pairs=True, wrap=lambda state: state, **params):
    weights, config = meta_files.read(source)
    copy_tokenizer(source, folder)
    state = wrap(meta_files.state_of(weights, config, adjacent_pairs))
    return meta_files.write(folder, state, meta_files.params_of(config, adjacent_pairs) | params)


def test_smollm2_has_the_same_logits(smollm2, our_logits, tmp_path):
    np.testing.assert_allclose(our_logits(as_meta(smollm2, tmp_path / "meta")), our_logits(smollm2), rtol=0, atol=1e-3)


@pytest.mark.parametrize("adjacent_pairs", [True, False])
def test_like_finds_the_rotary_order(adjacent_pairs, smollm2, our_logits, tmp_path):
    file = meta_files.write(tmp_path / "alone", meta_files.state_of(*meta_files.read(smollm2), adjacent_pairs))
    np.testing.assert_allclose(our_logits(file, "--like", smollm2), our_logits(smollm2), rtol=0, atol=1e-3)


@pytest.mark.parametrize("adjacent_pairs", [True, False])
def test_the_wrong_rotary_order_in_params_is_noticed(adjacent_pairs, hexcast, smollm2, sample_text, tmp_path):
    file = as_meta(smollm2, tmp_path / "meta", adjacent_pairs, use_hf_rope=adjacent_pairs)
    result = hexcast("eval", file, "--reference", smollm2, "--text", sample_text, "--tokens", 50, "--max-kl", 1e-6)
    assert "the other order is used" in result.stderr


def test_the_wrong_number_of_heads_is_noticed(hexcast, smollm2, sample_text, tmp_path):
    options = ("--text", sample_text, "--tokens", 2)
    assert "warning" not in hexcast("eval", as_meta(smollm2, tmp_path / "right"), *options).stderr
    file = as_meta(smollm2, tmp_path / "wrong", n_heads=72, n_kv_heads=24, head_dim=8)
    assert "check that its params" in hexcast("eval", file, *options).stderr


def test_a_checkpoint_that_executorch_compiled(hexcast, smollm2, sample_text, tmp_path):
    file = REPOSITORY.parent / "shared" / "data" / "tiny-llama" / "consolidated.00.pth"
    if not file.exists():
        pytest.skip("../shared/data/tiny-llama is not beside the repository")
    bundle = tmp_path / "out"
    hexcast("compile", file, "--tokenizer", smollm2 / "tokenizer.json", "--context", 128, "-o", bundle)
    options = ("--reference", file, "--tokenizer", smollm2, "--text", sample_text, "--tokens", 100)
    assert hexcast.json("eval", bundle, *options)["kl"] < 0.01


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
@pytest.mark.parametrize("adjacent_pairs", [True, False])
def test_executorchs_conversions(family, adjacent_pairs, tiny_model, our_logits, tmp_path):
    assert_logits_of(tiny_model(family), our_logits(as_meta(tiny_model(family), tmp_path / "meta", adjacent_pairs)))


def views_of_one_storage(state):
    flat = torch.cat([torch.zeros(3), *(values.flatten() for values in state.values())])
    parts = flat[3:].split([values.numel() for values in state.values()])
    return {name: part.view(values.shape) for (name, values), part in zip(state.items(), parts, strict=True)}


WRAPPINGS = {
    "a training run": lambda state: {
        "model": {f"_orig_mod.{name}": values for name, values in state.items()},
        "optimizer": {"state": {0: {"step": torch.tensor(7.0)}}},
        "config": argparse.Namespace(rate=np.float64(0.1)),
        "best_val_loss": torch.tensor(1.5),
    },
    "parameters": lambda state: {f"module.{name}": torch.nn.Parameter(values) for name, values in state.items()},
    "transposed storage": lambda state: {name: values.t().contiguous().t() for name, values in state.items()},
    "one storage": views_of_one_storage,
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_ways_of_saving(wrapping, llama, our_logits, tmp_path):
    assert_logits_of(llama, our_logits(as_meta(llama, tmp_path / "meta", wrap=WRAPPINGS[wrapping])))


def test_a_zip64_archive(llama, our_logits, tmp_path, monkeypatch):
    file = as_meta(llama, tmp_path / "meta")
    with zipfile.ZipFile(file) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in records.items():
            archive.writestr(name, content)
    assert_logits_of(llama, our_logits(file))


@pytest.mark.parametrize("embedding_axis", [0, 1])
def test_model_parallel_parts(embedding_axis, llama, our_logits, tmp_path):
    file = as_meta(llama, tmp_path / "meta")
    state = torch.load(file)

    def part_of(name, part):
        axis = embedding_axis if "tok_" in name else int(".wo." in name or ".w2." in name)
        return state[name] if state[name].ndim == 1 else state[name].chunk(2, axis)[part].clone()

    for part in range(2):
        torch.save({name: part_of(name, part) for name in state}, file.with_name(f"consolidated.0{part}.pth"))
    assert_logits_of(llama, our_logits(file.parent))


@pytest.mark.parametrize("shards", [1, 3])
def test_hugging_faces_bin_files(shards, tiny_model, our_logits, tmp_path):
    """As transformers 4 saves them."""
    folder, state = edited(tiny_model("llama"), tmp_path / "model"), load(tiny_model("llama")).state_dict()
    (folder / "model.safetensors").unlink()
    if shards == 1:
        torch.save(state, folder / "pytorch_model.bin")
    else:
        files = {name: f"pytorch_model-{1 + at % shards:05}-of-{shards:05}.bin" for at, name in enumerate(state)}
        for file in set(files.values()):
            torch.save({name: state[name] for name in state if files[name] == file}, folder / file)
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    for model in (folder, min(folder.glob("*.bin"))):
        assert_logits_of(tiny_model("llama"), our_logits(model))


def test_what_llama_3s_files_leave_out(hexcast, our_logits, sample_text, tmp_path):
    """The rope's factor, the MLP's width, the special tokens and the template."""
    scaling = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
    sizes = {"vocab_size": 128256, "hidden_size": 64, "intermediate_size": 256, "max_position_embeddings": 131072}
    source = build("llama", tmp_path / "hf", **sizes, rope_scaling=scaling | {"original_max_position_embeddings": 8192})
    params = {"dim": 64, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 128256, "norm_eps": 1e-5}
    params |= {"ffn_dim_multiplier": 1.3, "multiple_of": 64, "rope_theta": 10000.0, "use_scaled_rope": True}
    file = meta_files.write(tmp_path / "meta", meta_files.state_of(*meta_files.read(source)), params)
    vocabularies.write_llama3_tokenizer(file.parent)

    ids = hexcast.json("tokenize", file, "--text", sample_text)["tokens"][:100]
    assert ids[0] == 128000
    np.testing.assert_allclose(our_logits(file), logits_of(load(source), ids), rtol=0, atol=3e-4)
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "Hi"}]))
    assert "Hi<|eot_id|>" in hexcast.json("tokenize", file, "--messages", tmp_path / "chat.json")["text"]


def test_stories_continue_the_text(hexcast, tmp_path):
    source = build("llama", tmp_path / "hf", vocab_size=32000, intermediate_size=352, rope_scaling=None)
    params = {"dim": 128, "multiple_of": 32, "n_heads": 4, "n_kv_heads": 2, "n_layers": 2, "vocab_size": -1}
    file = meta_files.write(tmp_path, {"model": meta_files.state_of(*meta_files.read(source))}, params, "stories.pt")
    vocabularies.write_llama2_tokenizer(tmp_path)
    options = ("--context", 32, "--prompt", "Once upon a time", "-n", 1, "--temperature", 0)
    result = hexcast.json("compile", file, *options, cwd=tmp_path)
    logits = logits_of(load(source), [1, 9038, 2501, 263, 931])[-1]
    assert result["prompt_tokens"] == 5
    assert logits.max() - logits[result["tokens"][0]] < 0.1
    assert (tmp_path / "stories.hexcast").is_dir()


@pytest.fixture
def refusal(hexcast, tmp_path):
    return lambda model, *options: hexcast.error("compile", model, *options, "-o", tmp_path / "out", timeout=10)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_asks_for_code(protocol, llama, refusal, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    file = as_meta(llama, tmp_path / "meta")
    torch.save({**torch.load(file), "extra": MakesFolder()}, file, pickle_protocol=protocol)
    assert "asks for code, posix.mkdir" in refusal(file)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["consolidated.00.pth", "tokenizer.json", "params.json"])
def test_an_lfs_pointer(name, llama, refusal, tmp_path):
    file = as_meta(llama, tmp_path / "meta")
    file.with_name(name).write_text(LFS_POINTER)
    for model in (file, file.parent):
        assert f"{name} is a Git LFS pointer" in refusal(model)


@pytest.mark.parametrize(
    "change", [{"dim": 256}, {"n_layers": 1}, {"n_layers": 3}, {"n_kv_heads": 4}, {"vocab_size": 32000}]
)
def test_params_of_another_model(change, llama, refusal, tmp_path):
    assert "params.json" in refusal(as_meta(llama, tmp_path / "meta", **change))


def test_a_tokenizer_of_another_model(llama, refusal, tmp_path):
    larger = vocabularies.write_llama2_tokenizer(tmp_path / "larger")
    file = as_meta(llama, tmp_path / "meta")
    assert f"{larger} lacks <|im_end|>" in refusal(file, "--tokenizer", larger)
    file.with_name("tokenizer_config.json").unlink()
    assert f"{larger} has 32000 token ids" in refusal(file, "--tokenizer", larger)
    train_tokenizer(False).save_pretrained(tmp_path / "smaller")
    file = as_meta(build("llama", tmp_path / "hf", vocab_size=4000), tmp_path / "wide")
    assert "only 512 token ids" in refusal(file, "--tokenizer", tmp_path / "smaller" / "tokenizer.json")


@pytest.mark.parametrize(("missing", "advice"), [("params.json", "--params"), ("tokenizer.json", "--tokenizer")])
def test_a_missing_companion(missing, advice, llama, refusal, tmp_path):
    file = as_meta(llama, tmp_path / "meta")
    file.with_name(missing).unlink()
    assert advice in refusal(file)


def test_a_file_without_tensors(llama, refusal, tmp_path):
    file = as_meta(llama, tmp_path / "meta")
    file.unlink()
    safetensors.torch.save_file({}, file.with_name("model.safetensors"))
    assert "holds no tensors" in refusal(file.parent)


def test_like_gives_the_longest_context(llama, refusal, tmp_path):
    assert "own 1024" in refusal(as_meta(llama, tmp_path / "meta"), "--like", llama, "--context", 2048)


def test_damaged_and_old_files(llama, refusal, tmp_path):
    file = as_meta(llama, tmp_path / "meta")
    state, whole = torch.load(file), file.read_bytes()
    for size in (0, 3, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        assert file.name in refusal(file)
    torch.save(state, file, _use_new_zipfile_serialization=False)
    assert "before 1.6" in refusal(file)
