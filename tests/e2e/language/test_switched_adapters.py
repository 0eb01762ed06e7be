"""LoRA adapters that a bundle switches among, against PEFT."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from safetensors.torch import load_file, save_file
from servers import serving
from sources.test_adapters import adapt, change_config
from tiny_models import KL_BOUND, SAMPLE_TEXT, mean_kl, their_logits

ADAPTERS = {
    "all": {"use_rslora": True, "target_modules": "all-linear"},
    "some": {"target_modules": ["q_proj", "down_proj"], "rank_pattern": {"down_proj": 8}},
}
FOR_CHIP = ("--context", 128, "--prefill", 32, "--soc", "SA8255", "--no-share")


def compile_with(hexcast, base, folder, names, *options):
    for name in names:
        np.save(folder / f"{name}.npy", adapt(base, folder / name, **ADAPTERS[name]))
    # The same product, from factors that are far from the other adapters' in size.
    file = folder / name / "adapter_model.safetensors"
    save_file({key: value * (50 if "lora_A" in key else 1 / 50) for key, value in load_file(file).items()}, file)
    pairs = [word for name in names for word in ("--lora", f"{name}={folder / name}")]
    hexcast("compile", base, *pairs, *options, "-o", folder / "b.hexcast")


@pytest.fixture(scope="module")
def folder(hexcast, tiny_model, shared):
    return shared("adapters", lambda folder: compile_with(hexcast, tiny_model("llama"), folder, ADAPTERS, *FOR_CHIP))


@pytest.mark.parametrize("device", ["cpu", "sim", "htp", "hybrid"])
def test_each_adapter_has_pefts_logits(device, folder, tiny_model, our_logits):
    base = their_logits(tiny_model("llama"))
    assert mean_kl(base, our_logits(folder / "b.hexcast", "--device", device)) < KL_BOUND
    for name in ADAPTERS:
        expected = np.load(folder / f"{name}.npy")
        ours = our_logits(folder / "b.hexcast", "--device", device, "--adapter", name)
        assert mean_kl(expected, ours) < KL_BOUND < mean_kl(expected, base), name
        assert mean_kl(expected[0], ours[0]) < KL_BOUND / 10


# Their rows are split, moved or scaled on the way into a graph.
@pytest.mark.parametrize("family", ["phi3", "granite", "qwen3_5_text", "gemma4_text"])
def test_an_adapter_follows_its_matrix(family, hexcast, tiny_model, our_logits, tmp_path):
    targets = {"target_modules": r".*layers\..*(_proj.*|_gate)"}
    expected = adapt(tiny_model(family), tmp_path / "tuned", **targets)
    hexcast(
        "compile", tiny_model(family), "--lora", f"tuned={tmp_path / 'tuned'}", "--context", 128, "-o", tmp_path / "b"
    )
    error = mean_kl(expected, our_logits(tmp_path / "b", "--adapter", "tuned"))
    assert error < KL_BOUND and 5 * error < mean_kl(expected, their_logits(tiny_model(family)))


def test_an_adapter_on_four_bits(hexcast, tiny_model, our_logits, tmp_path):
    compile_with(hexcast, tiny_model("llama"), tmp_path, ["all"], "--quant", "16a4w", "--context", 128)
    plain = mean_kl(their_logits(tiny_model("llama")), our_logits(tmp_path / "b.hexcast"))
    assert mean_kl(np.load(tmp_path / "all.npy"), our_logits(tmp_path / "b.hexcast", "--adapter", "all")) < 2 * plain


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_requests_for_different_adapters_never_mix(device, hexcast, folder):
    bundle, prompt = folder / "b.hexcast", SAMPLE_TEXT[:50]
    ask = ("run", bundle, "--raw", "-p", prompt, "-n", 8, "--temperature", 0, "--device", device)
    alone = {name: hexcast.json(*ask, "--adapter", name)["text"] for name in ADAPTERS}
    alone["tiny-llama"] = hexcast.json(*ask)["text"]
    assert len(set(alone.values())) == 3
    with serving(hexcast.path, bundle, "--device", device) as server, ThreadPoolExecutor(3) as pool:

        def complete(name):
            return server.client.completions.create(model=name, prompt=prompt, max_tokens=8, temperature=0)

        assert {model.id for model in server.client.models.list()} == set(alone)
        first, again = list(pool.map(complete, alone)), list(map(complete, alone))
        with pytest.raises(openai.NotFoundError, match="all, some"):
            complete("sum")
    assert {each.model: each.choices[0].text for each in first} == alone
    assert [each.usage.prompt_tokens_details.cached_tokens for each in first + again] == [0, 0, 0, 16, 16, 16]
    assert device != "cpu" or {each.model: each.choices[0].text for each in again} == alone


def test_a_chat_switches(hexcast, folder):
    def answers(lines, *options):
        return hexcast("chat", folder / "b.hexcast", "-n", 8, "--temperature", 0, *options, input=lines).stdout

    assert answers("/adapter all\nHello\n") == answers("Hello\n", "--adapter", "all") != answers("Hello\n")
    assert hexcast.json("inspect", folder / "b.hexcast")["adapters"] == list(ADAPTERS)


def test_what_cannot_be_switched_is_refused(hexcast, folder, tiny_model, tmp_path):
    def refusal(pair, base=None):
        result = hexcast("compile", base or tiny_model("llama"), "--lora", pair, "-o", tmp_path / "b", check=False)
        assert result.returncode in (1, 2) and not (tmp_path / "b").exists()
        return result.stderr

    assert "all, some" in hexcast("run", folder / "b.hexcast", "-p", "Hi", "--adapter", "none", check=False).stderr
    assert "as its base" in refusal(f"a={folder / 'all'}", tiny_model("qwen3"))
    assert "takes no adapters" in refusal(f"a={folder / 'all'}", folder / "b.hexcast")
    for pair in ("a", "a=", "=b", "a.b=c"):
        assert "NAME=ADAPTER" in refusal(pair)
    unnamed = shutil.copytree(folder / "all", tmp_path / "unnamed")
    change_config(unnamed, base_model_name_or_path="somewhere else")
    assert "does not fit" in refusal(f"a={unnamed}", tiny_model("qwen3"))
    for cause, options in {
        "magnitude": {"use_dora": True},
        "embed_tokens": {"target_modules": ["embed_tokens"]},
        "rank of 130": {"rank_pattern": {"q_proj": 130}},
    }.items():
        adapt(tiny_model("llama"), tmp_path / cause[:4], **options)
        assert cause in refusal(f"a={tmp_path / cause[:4]}")
