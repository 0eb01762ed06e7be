"""LoRA adapters as models, against PEFT."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import KL_BOUND, TOKENS, load, logits_of, mean_kl, their_logits, token_ids

OPTIONS = {
    "plain": {},
    "rslora": {"use_rslora": True, "target_modules": "all-linear"},
    "patterns": {
        "target_modules": ["q_proj", "down_proj"],
        "rank_pattern": {"down_proj": 2},
        "alpha_pattern": {r"layers\.1\..*q_proj": 20, "^model.layers.0.mlp.down_proj": 1, "0.*_proj": 9},
    },
    "dora": {"use_dora": True},
    "embedding": {"target_modules": ["embed_tokens", "v_proj"]},
    "head": {"target_modules": ["lm_head"]},
    "whole": {"modules_to_save": ["lm_head", "norm"]},
}


def adapt(base, folder, **options):
    """Returns PEFT's logits."""
    torch.manual_seed(0)
    model = peft.get_peft_model(load(base), peft.LoraConfig(r=4, lora_alpha=6, **options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * parameter.requires_grad * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return logits_of(model.eval(), token_ids(base)[:TOKENS])


def change_config(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", OPTIONS)
def test_an_adapter_has_pefts_logits(name, tiny_model, our_logits, tmp_path):
    expected = adapt(tiny_model("llama"), tmp_path / "tuned", **OPTIONS[name])
    np.testing.assert_allclose(our_logits(tmp_path / "tuned"), expected, rtol=0, atol=3e-4)
    assert np.abs(expected - their_logits(tiny_model("llama"))).max() > 0.1


def test_it_compiles_with_its_own_template_and_follows_its_base(hexcast, tiny_model, our_logits, tmp_path):
    base, tuned = shutil.copytree(tiny_model("llama"), tmp_path / "base"), tmp_path / "tuned"
    expected = adapt(base, tuned, **OPTIONS["rslora"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = "Ahoy {{ messages[0].content }}"
    tokenizer.save_pretrained(tuned)
    bundle = tmp_path / "b.hexcast"
    hexcast("compile", tuned, "--context", 128, "-o", bundle)
    assert mean_kl(expected, our_logits(bundle)) < KL_BOUND
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "there"}]')
    assert "Ahoy there" in hexcast("tokenize", bundle, "--messages", tmp_path / "chat.json", "--json").stdout

    ask = ("run", tuned, "-p", "Hello", "-n", 4, "--device", "cpu")
    assert "compiling" in hexcast(*ask).stderr and "compiling" not in hexcast(*ask).stderr
    save_file(load_file(tiny_model("llama") / "model.safetensors"), base / "model.safetensors")
    assert "compiling" in hexcast(*ask).stderr


def test_what_does_not_fit_is_refused(hexcast, tiny_model, tmp_path):
    adapt(tiny_model("llama"), tmp_path / "tuned")
    for number, (changes, cause) in enumerate(
        [
            ({"base_model_name_or_path": str(tiny_model("qwen2"))}, "does not fit its base"),
            ({"base_model_name_or_path": "/no/such/base"}, "neither a folder here nor a hub id"),
            ({"base_model_name_or_path": str(tmp_path / "tuned")}, "no adapter of its own"),
            ({"use_a_later_variant": True}, "use_a_later_variant"),
            ({"peft_type": "IA3"}, "use a LoRA adapter"),
            ({"init_lora_weights": "pissa"}, "merge_and_unload"),
            ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ]
    ):
        folder = shutil.copytree(tmp_path / "tuned", tmp_path / str(number))
        change_config(folder, **changes)
        assert cause in hexcast.error("compile", folder, "-o", tmp_path / "b")
