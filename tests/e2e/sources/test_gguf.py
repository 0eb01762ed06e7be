"""GGUF files, as llama.cpp's converter and the gguf package write them."""

import json
import shutil
import subprocess
import sys

import gguf
import llama_cpp
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from mock_hub import MODEL, MockHub
from safetensors.torch import load_file, save_file
from tiny_models import CONFIGS, KL_BOUND, assert_logits_of, build

# The converter drops these settings, so a file can only mean the published models' values.
UNRECORDED = {
    "mistral": {"sliding_window": None},
    "gemma3_text": {"query_pre_attn_scalar": 64, "sliding_window_pattern": 6, "num_hidden_layers": 6},
    "qwen3_moe": {"norm_topk_prob": True},
    "lfm2_moe": {"routed_scaling_factor": 1.0},
}
# Where each type's blocks keep their F16 scales.
SCALES = {
    **dict.fromkeys([Type.Q8_0, Type.Q4_0, Type.Q5_0], [0]),
    **dict.fromkeys([Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K], [0, 2]),
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.Q6_K: [208],
}


def add_second_token_layer(folder):
    """Qwen3.5 is published with one, which the converter appends to the model's own."""
    tensors = load_file(folder / "model.safetensors")
    layer = {
        name.replace("model.layers.1", "mtp.layers.0"): each.clone() for name, each in tensors.items() if ".1." in name
    }
    save_file(tensors | layer, folder / "model.safetensors", {"format": "pt"})


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Each family's tiny model, and a "wide" one whose rows hold whole blocks of every type."""
    scratch = tmp_path_factory.mktemp("gguf")
    folders = [build(family, scratch / family, **UNRECORDED.get(family, {})) for family in CONFIGS]
    folders.append(build("llama", scratch / "wide", hidden_size=256, intermediate_size=512, num_hidden_layers=1))
    # The converter knows only the published name of these layers.
    config = scratch / "granitemoehybrid/config.json"
    config.write_text(config.read_text().replace("full_attention", "attention"))
    add_second_token_layer(scratch / "qwen3_5_text")
    folders.append(shutil.copytree(scratch / "qwen3_5_text", scratch / "qwen3_5_text-other"))
    subprocess.run([sys.executable, llama_cpp.__file__, *folders], check=True)
    return lambda name: scratch / f"{name}.gguf"


def rewrite(source, target, change=lambda values: (values, None), metadata=None, **options):
    """`change` gives a matrix's new content and type."""
    reader = gguf.GGUFReader(source)
    metadata = {name: field.contents() for name, field in reader.fields.items()} | (metadata or {})
    writer = gguf.GGUFWriter(target, metadata.pop("general.architecture"), **options)
    for name, value in metadata.items():
        if not name.startswith("GGUF."):
            types = reader.fields[name].types if name in reader.fields else [gguf.GGUFValueType.get_type(value)]
            writer.add_key_value(name, value, *types)
    for tensor in reader.tensors:
        values, kind = change(tensor.data) if tensor.data.ndim >= 2 else (tensor.data, None)
        writer.add_tensor(tensor.name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def random_blocks(values, kind):
    """Random bits reach every field of a block, and the package cannot write the K types."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    chance = np.random.default_rng(values.size)
    blocks = chance.integers(0, 256, (values.size // block_values, block_bytes), np.uint8)
    scales = chance.uniform(0.5, 1, (len(blocks), 2))
    for _ in range(2):
        for column, offset in enumerate(SCALES.get(kind, [])):
            blocks[:, offset : offset + 2] = scales[:, column, None].astype(np.float16).view(np.uint8)
        if kind in SCALES:
            scales *= values.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(values), -1)


def test_smollm2_has_the_same_logits_and_chat(hexcast, smollm2, our_logits, tmp_path):
    file = llama_cpp.convert(smollm2, tmp_path / "smollm2.gguf", "--outtype", "f16")
    np.testing.assert_allclose(our_logits(file), our_logits(smollm2), rtol=0, atol=1e-3)
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "Is 12,345 odd?  你好啊"}]', "utf-8")
    ours, original = (
        hexcast.json("tokenize", model, "--messages", tmp_path / "chat.json") for model in (file, smollm2)
    )
    assert ours == original


@pytest.mark.parametrize("family", [*CONFIGS, "qwen3_5_text-other"])
def test_each_family(family, hexcast, converted, our_logits):
    assert hexcast.json("inspect", converted(family))["obstacle"] is None
    assert_logits_of(converted(family).with_suffix(""), our_logits(converted(family)))


@pytest.mark.parametrize("family", ["qwen3_5_text", "granitemoe"])
def test_reordered_heads_and_stacked_experts_in_blocks(family, converted, our_logits, tmp_path):
    def packed(values):
        return (gguf.quantize(values, Type.Q8_0), Type.Q8_0) if values.shape[-1] % 32 == 0 else (values, Type.F32)

    narrow = rewrite(converted(family), tmp_path / "narrow.gguf", packed)
    wide = rewrite(converted(family), tmp_path / "f32.gguf", lambda values: (gguf.dequantize(*packed(values)), None))
    np.testing.assert_array_equal(our_logits(narrow), our_logits(wide))


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [("qwen3_moe", "qwen3moe.expert_weights_norm", False), ("lfm2_moe", "lfm2moe.expert_weights_scale", 0.75)],
)
def test_the_experts_shares_follow_the_file(family, key, value, converted, tiny_model, our_logits, tmp_path):
    told = rewrite(converted(family), tmp_path / "told.gguf", metadata={key: value})
    assert_logits_of(tiny_model(family), our_logits(told))


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("gemma4_text", "gemma4.expert_count", 8),
        ("gemma4_text", "gemma4.attention.shared_kv_layers", 3),
        ("gemma4_text", "gemma4.feed_forward_length", [192, 384, 384, 384]),
        ("gemma4_text", "gemma4.rope.dimension_count_swa", 16),
        ("gemma3_text", "gemma3.final_logit_softcapping", 30.0),
        ("qwen3_5_text", "qwen35.nextn_predict_layers", 4),
        ("qwen3_5_text", "qwen35.ssm.time_step_rank", 3),
        ("qwen3_5_text", "prism.hadamard.version", 1),
        ("qwen3_moe", "qwen3moe.expert_used_count", 7),
        ("granitemoe", "granitemoe.expert_shared_feed_forward_length", 64),
        ("lfm2_moe", "lfm2moe.expert_gating_func", 3),
    ],
)
def test_a_key_that_we_cannot_follow_is_named(family, key, value, hexcast, converted, tmp_path):
    file = rewrite(converted(family), tmp_path / "model.gguf", metadata={key: value})
    assert key in hexcast.error("compile", file, "-o", tmp_path / "out")


@pytest.mark.parametrize("kind", [Type.F16, Type.BF16, *SCALES], ids=lambda kind: kind.name)
def test_each_type_has_the_packages_values(kind, converted, our_logits, tmp_path):
    def packed(values):
        return random_blocks(values, kind) if kind in SCALES else gguf.quantize(values, kind).view(np.uint8)

    narrow = rewrite(converted("wide"), tmp_path / "narrow.gguf", lambda values: (packed(values), kind))
    wide = rewrite(
        converted("wide"), tmp_path / "f32.gguf", lambda values: (gguf.dequantize(packed(values), kind), None)
    )
    np.testing.assert_array_equal(our_logits(narrow), our_logits(wide))


def test_a_quantized_file_compiles(hexcast, converted, sample_text, tmp_path):
    file = rewrite(converted("wide"), tmp_path / "q.gguf", lambda values: (gguf.quantize(values, Type.Q4_0), Type.Q4_0))
    hexcast("compile", file, "--soc", "SM8650", "--context", 64, cwd=tmp_path)
    options = ("--reference", file, "--device", "htp", "--text", sample_text)
    assert hexcast.json("eval", tmp_path / "q.hexcast", *options)["kl"] < KL_BOUND
    facts = hexcast.json("inspect", file)
    assert (facts["types"]["Q4_0"], facts["layers"], facts["obstacle"]) == (8, 1, None)


def test_a_model_in_parts(hexcast, converted, tiny_model, our_logits, tmp_path):
    rewrite(converted("qwen3"), tmp_path / "model.gguf", split_max_tensors=10)
    parts = sorted(tmp_path.glob("*.gguf"))
    assert len(parts) == 3
    for model in (parts[0], parts[2], tmp_path):
        assert_logits_of(tiny_model("qwen3"), our_logits(model))
    parts[1].unlink()
    assert f"{parts[1]} is missing" in hexcast.error("compile", parts[0], "-o", tmp_path / "out")


def test_refusals(hexcast, converted, tmp_path):
    def refusal(model):
        return hexcast.error("compile", model, "-o", tmp_path / "out", timeout=10)

    file, source = tmp_path / "model.gguf", converted("wide")
    assert "is IQ4_XS" in refusal(
        rewrite(source, file, lambda values: (random_blocks(values, Type.IQ4_XS), Type.IQ4_XS))
    )
    assert "mamba" in refusal(rewrite(source, file, metadata={"general.architecture": "mamba"}))
    assert "holds no weights" in refusal(llama_cpp.source() / "models" / "ggml-vocab-llama-spm.gguf")
    for size in (0, 20, 2000, source.stat().st_size - 100):
        file.write_bytes(source.read_bytes()[:size])
        assert file.name in refusal(file)
    assert "hexcast compile" in hexcast.error("bench", source)


def test_a_window_that_is_not_recorded_ends_the_context(hexcast, converted, our_logits, tiny_model, tmp_path):
    long = rewrite(converted("mistral"), tmp_path / "long.gguf", metadata={"llama.context_length": 32768})
    message = hexcast.error("compile", long, "--context", 4097, "-o", tmp_path / "b")
    assert "sliding window" in message and "--context 4096" in message
    told = rewrite(converted("mistral"), tmp_path / "told.gguf", metadata={"llama.attention.sliding_window": 13})
    assert_logits_of(tiny_model("mistral"), our_logits(told))


def test_its_sampling_is_kept(hexcast, converted, tmp_path):
    keys = {"general.sampling.temp": 0.5, "general.sampling.top_k": -1, "general.sampling.penalty_repeat": 1.25}
    file = rewrite(converted("llama"), tmp_path / "own.gguf", metadata=keys)
    sampling = hexcast.json("compile", file, "--context", 16, "-o", tmp_path / "b")["sampling"]
    assert sampling == {"temperature": 0.5, "top_k": 0, "top_p": 1, "repetition_penalty": 1.25}


def test_a_tag_picks_a_file_on_the_hub(hexcast, converted, tmp_path):
    (tmp_path / "repo").mkdir()
    rewrite(converted("llama"), tmp_path / "repo/tiny-F32.gguf", split_max_tensors=12)
    rewrite(converted("qwen2"), tmp_path / "repo/tiny.bf16.gguf")
    (tmp_path / "repo/mmproj-F32.gguf").write_text("not a model")
    hub = MockHub(tmp_path / "repo")
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": tmp_path / "hub", "XDG_CACHE_HOME": tmp_path}
    ask = ("-p", "Hello", "-n", 8, "--temperature", 0, "--device", "cpu")
    try:
        for wrong in ("", ":F16"):
            assert "one of these: F32, BF16" in hexcast.error("run", MODEL + wrong, *ask, env=env)
        for tag, family in (("f32", "llama"), ("BF16", "qwen2")):
            assert (
                hexcast("run", f"{MODEL}:{tag}", *ask, env=env).stdout == hexcast("run", converted(family), *ask).stdout
            )
        assert not any("mmproj" in request.name for request in hub.requests)
    finally:
        hub.close()
    bundle = tmp_path / "b.hexcast"
    hexcast("compile", f"{MODEL}:F32", "--context", 64, "-o", bundle, env=env | {"HF_HUB_OFFLINE": 1})
    assert json.loads((bundle / "manifest.json").read_text())["hub_id"] == f"{MODEL}:F32"
