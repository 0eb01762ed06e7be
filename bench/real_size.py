"""Compiles of models at their published shapes and in their published files, with random weights."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cpu_vs_llama_cpp as cpu
import llama_cpp
import meta_files
import torch
import transformers
import usage
import vocabularies

HEXCAST = cpu.HEXCAST
Arguments = list[object]


def random_model(family: str, width: int, mlp: int, layers: int, heads: tuple[int, int], **others: object) -> Any:
    sizes = {"hidden_size": width, "intermediate_size": mlp, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": heads[0], "num_key_value_heads": heads[1]}
    config = transformers.AutoConfig.for_model(family, **sizes, **({"tie_word_embeddings": True} | others))
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def qwen3(folder: Path) -> Arguments:
    model = random_model("qwen3", 1024, 3072, 28, (16, 8), head_dim=128, vocab_size=151936, rope_theta=1e6)
    config = model.config.to_dict()
    state = meta_files.state_of(model.state_dict(), config, adjacent_pairs=False)
    file = meta_files.write(folder, state, meta_files.params_of(config, adjacent_pairs=False), "Qwen_Qwen3-0.6B.pth")
    vocabularies.write_qwen_tokenizer(folder)
    return ["--checkpoint", file, "-m", "SA8295", "--max_seq_len", 1024, "--prefill_ar_len", 128]


def stories(folder: Path) -> Arguments:
    model = random_model("llama", 768, 2048, 12, (12, 12), vocab_size=32000).float()
    params = {"dim": 768, "multiple_of": 32, "n_heads": 12, "n_layers": 12, "norm_eps": 1e-5, "vocab_size": 32000}
    saved = {"model": meta_files.state_of(model.state_dict(), model.config.to_dict())}
    file = meta_files.write(folder, saved | {"model_args": params | {"max_seq_len": 1024}}, params, "stories110M.pt")
    vocabularies.write_llama2_tokenizer(folder)
    return [file, "--soc", "SM8650", "--quant", "16a4w"]


def llama3(folder: Path) -> Arguments:
    model = random_model("llama", 2048, 8192, 16, (32, 8), vocab_size=128256)
    params = {"dim": 2048, "n_layers": 16, "n_heads": 32, "n_kv_heads": 8, "vocab_size": 128256, "norm_eps": 1e-5}
    params |= {"ffn_dim_multiplier": 1.5, "multiple_of": 256, "rope_theta": 5e5, "use_scaled_rope": True}
    file = meta_files.write(folder, meta_files.state_of(model.state_dict(), model.config.to_dict()), params)
    vocabularies.write_llama3_tokenizer(folder)
    return [file, "--soc", "SM8475", "--quant", "16a4w"]


def qwen15(folder: Path) -> Arguments:
    model = random_model(
        "qwen2", 2048, 5504, 24, (16, 16), vocab_size=151936, rope_theta=1e6, tie_word_embeddings=False
    )
    model.save_pretrained(folder)
    vocabularies.write_qwen_tokenizer(folder, qwen3=False)
    return [folder, "--soc", "SM8650"]


def qwen15_gguf(folder: Path) -> Arguments:
    _, *options = qwen15(folder)
    wide = llama_cpp.convert(folder, folder / "f16.gguf", "--outtype", "f16")
    cpu.run(cpu.build_llama_cpp(2) / "llama-quantize", wide, folder / "q4_k.gguf", "Q4_K")
    return [folder / "q4_k.gguf", *options, "--quant", "16a8w"]


JOBS: dict[str, tuple[str, Callable[[Path], Arguments]]] = {
    "qwen3": ("Qwen3-0.6B, ExecuTorch's `.pth`", qwen3),
    "stories": ("stories110M, `.pt` with SentencePiece", stories),
    "llama3": ("Llama 3.2 1B, `consolidated.00.pth` with tiktoken", llama3),
    "qwen15": ("Qwen1.5-1.8B-Chat, safetensors", qwen15),
    "qwen15-gguf": ("Qwen1.5-1.8B-Chat, Q4_K GGUF", qwen15_gguf),
}


def measure_job(name: str) -> list[str]:
    title, write = JOBS[name]
    with tempfile.TemporaryDirectory(dir=cpu.REPOSITORY / "build") as scratch:
        bundle = Path(scratch, "bundle")
        arguments = write(Path(scratch, "model"))
        used = usage.measure(HEXCAST, "compile", *arguments, "--prompt", "你好啊", "-n", 32, "-o", bundle)
        facts = json.loads(cpu.run(HEXCAST, "inspect", bundle, "--json"))
    target = facts["targets"][0]
    job = f"{target['soc']}, {facts['quant']}, context {facts['context']}"
    return [title, job, *used.cells(), f"{target['bytes'] / 1e6:.0f} MB", cpu.describe_host()]


def measure_depth(*options: object) -> list[usage.Usage]:
    """Of 3 and of 30 layers."""
    results = []
    for layers in (3, 30):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            random_model("llama", 384, 1024, layers, (6, 2), vocab_size=32000).save_pretrained(folder)
            vocabularies.write_llama2_tokenizer(folder)
            results.append(usage.measure(HEXCAST, "compile", folder, *options, "-o", Path(scratch, "bundle")))
    return results
