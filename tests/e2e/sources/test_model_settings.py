"""What a model's own files say is followed, or refused by name."""

import json
import shutil

import c_api
import torch
from language.test_chat import variant
from safetensors.torch import load_file, save_file
from servers import serving
from tiny_models import RELATIVES, assert_logits_of, build, edited, load, token_ids

PROMPT = "The ferry leaves the harbour at a quarter past six"
SAMPLING = {"temperature": 1.5, "top_k": 90, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.3}
MODELS_OWN = -1000


def compiled(hexcast, folder):
    hexcast("compile", folder, "--context", 128, "-o", folder.with_suffix(".hexcast"))
    return folder.with_suffix(".hexcast")


def test_the_models_sampling_is_the_default_on_every_front(hexcast, tiny_model, tiny_bundle, tmp_path):
    bundle = compiled(hexcast, variant(tiny_model("llama"), tmp_path / "model", do_sample=True, **SAMPLING))
    assert hexcast.json("inspect", bundle)["sampling"] == SAMPLING
    flags = [word for name, value in SAMPLING.items() for word in ("--" + name.replace("_", "-"), value)]
    seeded = ("--seed", 3, "-n", 24)

    def answer(model, *options):
        return hexcast.json("run", model, "-p", PROMPT, *seeded, *options)["text"]

    expected = answer(tiny_bundle("llama"), *flags)
    assert answer(bundle) == expected
    for flag, value in (("--temperature", 0.7), ("--top-k", 9), ("--top-p", 0.5), ("--min-p", 0.5)):
        assert answer(bundle, flag, value) != expected
    assert hexcast.json("chat", bundle, *seeded, input=PROMPT)["text"] == expected
    with serving(hexcast.path, bundle) as server:
        assert server.chat(PROMPT, temperature=None, seed=3, max_tokens=24).choices[0].message.content == expected
    with c_api.Model(c_api.Library(hexcast.path.with_name("libhexcast.so")), bundle) as model:
        model.add("user", PROMPT)
        own = dict.fromkeys(("temperature", "top_k", "top_p"), MODELS_OWN)
        assert model.generate(seed=3, max_tokens=24, **own).text == expected


def test_a_greedy_model_with_a_penalty_writes_what_transformers_does(hexcast, tiny_model, tmp_path):
    folder = variant(tiny_model("llama"), tmp_path / "model", do_sample=False, repetition_penalty=3.0)
    ids = token_ids(folder, PROMPT)
    expected = load(folder).generate(torch.tensor([ids]), max_new_tokens=8)[0, len(ids) :].tolist()
    ask = ("run", compiled(hexcast, folder), "-p", PROMPT, "--raw", "-n", 8)
    assert hexcast.json(*ask)["tokens"] == expected != hexcast.json(*ask, "--repetition-penalty", 1)["tokens"]


def test_sampling_that_is_partial_wrong_or_unknown(hexcast, tiny_model, tmp_path):
    folder = variant(tiny_model("llama"), tmp_path / "partial", do_sample=True, temperature=0.6, typical_p=0.5)
    result = hexcast("compile", folder, "--context", 16, "-o", tmp_path / "b", "--json")
    assert json.loads(result.stdout)["sampling"] == {"temperature": 0.6, "top_k": 50, "top_p": 1}
    assert "typical_p" in result.stderr
    wrong = variant(tiny_model("llama"), tmp_path / "wrong", top_p=2)
    assert "top_p" in hexcast.error("compile", wrong, "-o", tmp_path / "b")


def test_an_adapter_and_layers_past_the_config_are_refused(hexcast, tiny_model, tmp_path):
    folder = variant(tiny_model("llama"), tmp_path / "short", num_hidden_layers=1)
    assert "model.layers.1." in hexcast.error("compile", folder, "-o", tmp_path / "b")
    folder = variant(tiny_model("llama"), tmp_path / "tuned")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "adapter_config.json" in hexcast.error("compile", folder, "-o", tmp_path / "b")


def test_a_head_that_differs_is_used_though_the_config_ties_it(our_logits, tmp_path):
    untied = build("llama", tmp_path / "untied", tie_word_embeddings=False)
    assert_logits_of(untied, our_logits(variant(untied, tmp_path / "tied", tie_word_embeddings=True)))


def test_longropes_own_factor_goes_before_the_ratio_of_the_contexts(our_logits, tmp_path):
    longer = build("phi3", tmp_path / "longer", max_position_embeddings=4096)  # 16 times the original context
    scaling = RELATIVES["phi3"]["rope_scaling"] | {"factor": 16.0}
    explicit = edited(longer, tmp_path / "explicit", max_position_embeddings=512, rope_scaling=scaling)
    for oracle in (longer, explicit):
        assert_logits_of(oracle, our_logits(explicit))


def test_a_trained_model_with_another_tokenizer_is_refused(hexcast, smollm2, tiny_model, sample_text, tmp_path):
    for file in smollm2.iterdir():
        (tmp_path / file.name).symlink_to(file)
    tokenizer = json.loads((smollm2 / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {word: id if id < 100 else len(words) + 99 - id for word, id in words.items()}
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "tokenizer.json does not belong to these weights" in hexcast.error("eval", tmp_path, "--text", sample_text)
    (tmp_path / "tokenizer.json").write_bytes((tiny_model("llama") / "tokenizer.json").read_bytes())
    assert "tokenizer.json does not belong to these weights" in hexcast.error("eval", tmp_path, "--text", sample_text)


def test_the_first_use_cache_follows_every_file_and_mends_itself(hexcast, tmp_path):
    model = build("llama", tmp_path / "model", max_shard_size="300KB")
    (model / "special_tokens_map.json").write_text('{"eos_token": "<|im_end|>"}')  # as transformers 4 saves

    def compiles():
        ask = ("run", model, "-p", "Hi", "-n", 1, "--context", 32)
        return "compiling" in hexcast(*ask, env={"XDG_CACHE_HOME": tmp_path}).stderr

    assert compiles()
    (model / "log.txt").write_text("not the model's")
    (model / "config.json").touch()
    assert not compiles()
    for name in ("special_tokens_map.json", "model.safetensors.index.json"):
        (model / name).write_text((model / name).read_text() + " ")
        assert compiles()
    shard = next(model.glob("*-00002-*"))
    save_file({name: values / 2 for name, values in load_file(shard).items()}, tmp_path / "halved")
    shutil.move(tmp_path / "halved", shard)
    assert compiles()

    (bundle,) = tmp_path.glob("hexcast/bundles/*/*.hexcast")
    for names in (["weights.safetensors"], ["tokenizer.json"], ["manifest.json", "graph.json"]):
        for name in names:
            (bundle / name).write_bytes((bundle / name).read_bytes()[::-1])
        assert compiles()
    assert not compiles()
