"""Qwen3.5 and Gemma 4 at their published shapes, with random weights; and a LoRA adapter that is trained here."""

import json
import time
from pathlib import Path
from typing import Any

import cpu_vs_llama_cpp as cpu
import numpy as np
import tiny_models
import tokenizers
import torch
import transformers
import usage
import vocabularies
from safetensors.torch import save_file

FOLDER = cpu.REPOSITORY / "build" / "bench" / "families"
BYTES_A_CYCLE = 30
NPU_COLUMNS = ["Shape", "Recipe", "Compile", "A prompt of 1024 tokens", "One token", "Against reading its weights"]
CPU_COLUMNS = ["Shape", "Weights", f"Prefill of {cpu.PROMPT}, tokens/s", f"Decode of {cpu.ANSWER}, tokens/s"]
QWEN = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 16,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [11, 11, 10]},
}
SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3.5-0.8B": {**QWEN, "hidden_size": 1024, "intermediate_size": 3584},
    "Qwen3.5-2B": {**QWEN, "hidden_size": 2048, "intermediate_size": 6144},
    "Gemma 4 E2B": {
        "model_type": "gemma4_text",
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "num_hidden_layers": 35,
        "num_key_value_heads": 1,
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 30.0,
    },
}


def hexcast(*arguments: object) -> Any:
    return json.loads(cpu.run(cpu.HEXCAST, *arguments, "--json"))


def write_tokenizer(folder: Path, size: int) -> None:
    """Qwen's, filled up to the model's size, as llama.cpp needs it for Gemma."""
    file = vocabularies.write_qwen_tokenizer(folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    tokenizer.add_tokens([f"<unused{number}>" for number in range(size - tokenizer.get_vocab_size())])
    tokenizer.save(str(file))


def write_model(folder: Path, settings: dict[str, Any]) -> Path:
    """transformers would take minutes to fill so many tensors."""
    config = transformers.AutoConfig.for_model(**settings, tie_word_embeddings=True)
    family = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    with torch.device("meta"):
        model = family(config)
    config.architectures = [type(model).__name__]
    config.save_pretrained(folder)
    noise = torch.randn(100_000_007, generator=torch.manual_seed(0)).to(torch.bfloat16) * 0.02
    tensors = {}
    for number, (name, value) in enumerate(model.state_dict().items()):
        if value.dim() == 1:
            gain = 0.25 if "q_norm" in name else 1.0
            is_zero = config.model_type == "qwen3_5_text" and "linear_attn.norm" not in name
            tensors[name] = torch.full(value.shape, -3.0 if "A_log" in name else 0.0 if is_zero else gain)
        elif name != "lm_head.weight":
            start = noise[number * 7919 :]
            values = start.repeat(value.numel() // len(start) + 1) if value.numel() > len(start) else start
            tensors[name] = values[: value.numel()].reshape(value.shape) * (20 if "conv1d" in name else 1)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    write_tokenizer(folder, config.vocab_size)
    return folder


def checkpoint(name: str) -> Path:
    folder = FOLDER / name.replace(" ", "-")
    return folder if (folder / "tokenizer.json").exists() else write_model(folder, SHAPES[name])


def bundle_of(name: str) -> Path:
    return FOLDER / f"{name.replace(' ', '-')}.hexcast"


def cycles(bundle: Path) -> tuple[int, int]:
    result = hexcast("bench", bundle, "--device", "htp", "-p", 1024, "-n", 1024)
    return result["prefill_cycles"], result["decode_cycles_per_token"]


def measure_npu(name: str) -> list[str]:
    bundle = bundle_of(name)
    # Random weights round badly, which must not lead to further rounds of widening.
    options = ("--soc", "SA8255", "--context", 1024, "--max-kl", 100)
    used = usage.measure_compile(cpu.HEXCAST, checkpoint(name), *options, "-o", bundle)
    config = json.loads((checkpoint(name) / "config.json").read_text())
    # The CPU's head has 8 bits, and the NPU's 4.
    on_cpu = hexcast("bench", bundle, "--device", "cpu", "-p", 2, "-n", 1, "-r", 1)["weight_bytes"]
    reading = (on_cpu - config["vocab_size"] * config["hidden_size"] / 2) / BYTES_A_CYCLE
    prompt, token = cycles(bundle)
    recipe = hexcast("inspect", bundle)["quant"]
    return [name, recipe, ", ".join(used.cells()), f"{prompt:,}", f"{token:,}", f"{token / reading:.2f}×"]


def measure_cpu(name: str) -> list[str]:
    """After measure_npu, whose bundle it takes."""
    match = cpu.Match(checkpoint(name), bundle_of(name), 2, has_own_tokenizer=False)
    ours, theirs = match.speeds(3)
    weights = f"{match.quant} against {cpu.PEER_QUANTS[match.quant]}"
    return [name, weights, cpu.versus(ours.prefill, theirs.prefill), cpu.versus(ours.decode, theirs.decode)]


def train_adapter(base: Path, text: str, folder: Path) -> None:
    """For a minute, to write in capitals."""
    import peft

    torch.manual_seed(0)
    settings = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), settings)
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(base)(text.upper()).input_ids)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    end = time.monotonic() + 60
    while time.monotonic() < end:
        start = int(torch.randint(len(ids) - 128, ()))
        model(ids[None, start : start + 128], labels=ids[None, start : start + 128]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(str(folder))


def measure_adapter(base: Path, training_text: Path, text: Path) -> list[list[str]]:
    import peft

    adapter, trial, saved = FOLDER / "capitals", FOLDER / "capitals.txt", FOLDER / "logits.npy"
    train_adapter(base, training_text.read_text(), adapter)
    trial.write_text(text.read_text().upper())
    ids = transformers.AutoTokenizer.from_pretrained(base)(trial.read_text()).input_ids[:512]
    plain = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    expected = tiny_models.logits_of(peft.PeftModel.from_pretrained(plain, adapter), ids)
    rows = [["SmolLM2-135M, rank 16 on every matrix", "KL from PEFT's", "A prompt of 1024 tokens", "One token"]]
    for name, model, choice in (
        ("Merged", [adapter], []),
        ("Switched", [base, "--lora", f"capitals={adapter}"], ["--adapter", "capitals"]),
    ):
        bundle = bundle_of(name)
        hexcast("compile", *model, "--soc", "SA8255", "--context", 1024, "-o", bundle)
        hexcast("eval", bundle, *choice, "--text", trial, "--device", "sim", "--logits", saved, "--overwrite")
        rows.append([name, f"{tiny_models.mean_kl(expected, np.load(saved)):.4f}", *map("{:,}".format, cycles(bundle))])
    hexcast("eval", bundle, "--text", trial, "--device", "sim", "--logits", saved, "--overwrite")
    return [*rows, ["Switched off", f"{tiny_models.mean_kl(expected, np.load(saved)):.2f}", "", ""]]
