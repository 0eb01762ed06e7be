#!/usr/bin/env python3
"""Measure the figures of docs/performance.md, and write each into its place there.

Name some parts to measure only those. Those from `cycles` to `emulator` use the bundles that `compile` left in
build/bench. The tests' writers of model files must be on the module path, as `make bench` has them.
"""

import functools
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import apps
import arm_loops
import cpu_vs_llama_cpp as cpu
import embedding
import families
import huggingface_hub
import onnx_cpu
import onnx_npu
import real_size
import serving
import speculation
import speech
import tokenizing
import usage
import vision

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPU_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
HEXCAST = cpu.HEXCAST
BUNDLES = {quant: cpu.REPOSITORY / "build" / "bench" / f"{quant}.hexcast" for quant in ("16a8w", "16a4w")}
PAGE = cpu.REPOSITORY / "docs" / "performance.md"
WIKITEXT = cpu.REPOSITORY.parent / "shared" / "data" / "eval.txt"
TEXTS = {
    "WikiText-2": WIKITEXT,
    "Technical prose": cpu.REPOSITORY / "bench" / "texts" / "technical.txt",
    "Chinese": cpu.REPOSITORY / "bench" / "texts" / "chinese.txt",
}
# ExecuTorch 1.6.0's estimates for the same model, chip and sizes.
PEER_PROMPT_CYCLES = 8 * 17_447_160
PEER_TOKEN_CYCLES = 7_863_100


def hexcast(*arguments: object) -> Any:
    return json.loads(cpu.run(HEXCAST, *arguments, "--json"))


def table(*rows: list[str]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def checkpoint(model: str = MODEL) -> Path:
    revision = huggingface_hub.model_info(model).sha
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return [Path(huggingface_hub.hf_hub_download(model, name, revision=revision)) for name in names][0].parent


def measure_compile() -> str:
    checkpoint()  # so that the download is not timed
    rows = [["Recipe", "Time", "Peak memory", "Context binaries"]]
    for quant, bundle in BUNDLES.items():
        bundle.parent.mkdir(exist_ok=True)
        options = ["--soc", "SA8255", "--context", "1024", "--quant", quant, "-o", str(bundle)]
        used = usage.measure_compile(HEXCAST, MODEL, *options)
        size = hexcast("inspect", bundle)["targets"][0]["bytes"]
        rows.append([quant, *used.cells(), f"{size / 1e6:.0f} MB"])
    return f"{cpu.describe_host()}, {os.cpu_count()} cores.\n\n{table(*rows)}"


def measure_cycles() -> str:
    rows = [["Estimated cycles", "A prompt of 1024 tokens", "One token", "A prompt of 100"]]
    rows.append(["ExecuTorch, 8 bits", f"{PEER_PROMPT_CYCLES:,}", f"{PEER_TOKEN_CYCLES:,}", ""])
    for quant, bundle in BUNDLES.items():
        result = hexcast("bench", bundle, "--device", "htp", "-p", 1024, "-n", 1024)
        pairs = [(result["prefill_cycles"], PEER_PROMPT_CYCLES), (result["decode_cycles_per_token"], PEER_TOKEN_CYCLES)]
        rows.append([f"hexcast, {quant}", *(f"{ours:,} ({theirs / ours:.2f}× faster)" for ours, theirs in pairs)])
        rows[-1].append(f"{hexcast('bench', bundle, '--device', 'htp', '-p', 100, '-n', 1)['prefill_cycles']:,}")
    return table(*rows)


def kl(bundle: Path, text: Path, tokens: int, *device: str) -> str:
    return f"{hexcast('eval', bundle, '--text', text, '--tokens', tokens, *device)['kl']:.4f}"


def measure_accuracy() -> str:
    rows = [["KL over 512 tokens", *TEXTS]]
    for quant, bundle in BUNDLES.items():
        for device in ("cpu", "sim"):
            rows.append([f"{quant}, {device}", *(kl(bundle, text, 512, "--device", device) for text in TEXTS.values())])
    return table(*rows)


def measure_emulator() -> str:
    rows = [["KL over 256 tokens", "Text", "Emulator", "`--device sim`", "`--device hybrid`"]]
    for quant, bundle in BUNDLES.items():
        wider = bundle.with_name(f"{quant}-older-chips.hexcast")
        hexcast("compile", bundle, "--soc", "SM8475", "--soc", "SA8295", "-o", wider)
        cases = [(soc, "WikiText-2") for soc in ("SM8475", "SA8295")]
        if quant == "16a8w":
            cases = [("SA8255", name) for name in TEXTS] + cases
        for soc, name in cases:
            devices = ("htp", "sim", "hybrid")
            figures = [kl(wider, TEXTS[name], 256, "--soc", soc, "--device", device) for device in devices]
            rows.append([f"{quant}, {soc}", name, *figures])
    return table(*rows)


def measure_sinks() -> str:
    prose = WIKITEXT.read_text(encoding="utf-8")
    texts = {
        "Ten zeros, then prose": "0000000000 " + prose[:1000],
        "Paragraphs between separators": "<|endoftext|>".join(line[:300] for line in prose.splitlines()[:40]),
        "One word, repeated": "the " * 400,
    }
    rows = [["KL over 160 tokens, 16a8w", "CPU", "`--device sim`", "Emulator", "Tokens recomputed"]]
    file = BUNDLES["16a8w"].with_name("sinks.txt")
    for name, text in texts.items():
        file.write_text(text, encoding="utf-8")
        results = [
            hexcast("eval", BUNDLES["16a8w"], "--text", file, "--tokens", 160, "--device", device)
            for device in ("cpu", "sim", "htp")
        ]
        rows.append([name, *(f"{result['kl']:.4f}" for result in results), str(results[-1]["recomputed_tokens"])])
    return table(*rows)


def measure_speculation() -> str:
    rows = [["Estimated cycles a token", "Tokens", "Plain", "Speculative", "Plain ÷ speculative", "Equal answers"]]
    for name, (prompts, sampling) in speculation.tasks(WIKITEXT).items():
        result = speculation.measure(functools.partial(hexcast, "run", BUNDLES["16a8w"], *sampling), prompts)
        per_token = [f"{cycles // result.tokens:,}" for cycles in (result.plain_cycles, result.speculative_cycles)]
        ratio = f"{result.plain_cycles / result.speculative_cycles:.2f}"
        rows.append([name, str(result.tokens), *per_token, ratio, f"{result.equal_answers} of {len(prompts)}"])
    return table(*rows)


def measure_host() -> str:
    with tempfile.TemporaryDirectory(dir=cpu.REPOSITORY / "build") as scratch:
        qwen3 = Path(scratch, "bundle")
        file = real_size.qwen3(Path(scratch, "model"))[1]
        hexcast("compile", file, "--soc", "SA8255", "--context", 1024, "-o", qwen3)
        rows = [["The host's time, beside the NPU's estimate", "A prompt of 1024 tokens", "One token"]]
        for name, bundle in (("SmolLM2-135M", BUNDLES["16a8w"]), ("Qwen3-0.6B's shape", qwen3)):
            result = hexcast("bench", bundle, "--device", "htp", "-p", 1024, "-n", 1024)
            rows.append([name, *(f"{result[f'{part}_host_share']:.1%}" for part in ("prefill", "decode"))])
    return table(*rows)


def measure_large() -> str:
    bundle = BUNDLES["16a4w"].with_name("large.hexcast")
    bundle.parent.mkdir(exist_ok=True)
    folder = checkpoint(LARGE_MODEL)
    with tempfile.TemporaryDirectory(dir=bundle.parent) as cache:
        fresh = ("env", f"XDG_CACHE_HOME={cache}", HEXCAST)
        start = usage.measure(*fresh, "run", folder, "-p", "Hello", "-n", 1, "--device", "cpu")
        used = usage.measure(*fresh, "compile", folder, "--soc", "SA8255", "--context", 1024, "-o", bundle)
    cycles = hexcast("bench", bundle, "--device", "htp", "-p", 1024, "-n", 1024)
    size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
    divergence = hexcast("eval", bundle, "--reference", folder, "--text", WIKITEXT, "--tokens", 512, "--device", "sim")
    return table(
        ["SmolLM2-1.7B-Instruct, 16a4w", ""],
        ["Estimated cycles for a prompt of 1024 tokens", f"{cycles['prefill_cycles']:,}"],
        ["Estimated cycles for one token", f"{cycles['decode_cycles_per_token']:,}"],
        ["KL on `--device sim`, over 512 tokens of WikiText-2", f"{divergence['kl']:.3f}"],
        ["Compile, on two cores", ", ".join(used.cells())],
        ["Bundle", f"{size / 1e9:.2f} GB"],
        ["From the checkpoint to the first token on the CPU, at 8 bits", start.cells()[0]],
    )


@functools.cache
def cpu_bundles() -> list[Path]:
    bundles = [bundle.with_name(f"{quant}-cpu.hexcast") for quant, bundle in BUNDLES.items()]
    for quant, bundle in zip(BUNDLES, bundles, strict=True):
        bundle.parent.mkdir(exist_ok=True)
        hexcast("compile", checkpoint(CPU_MODEL), "--context", 4096, "--quant", quant, "-o", bundle)
    return bundles


def measure_cpu() -> str:
    return cpu.compare(checkpoint(CPU_MODEL), cpu_bundles())


def measure_serving() -> str:
    rows = serving.compare(checkpoint(CPU_MODEL), cpu_bundles(), WIKITEXT.read_text()[:3000])
    return f"{cpu.describe_host()}.\n\n{table(*rows)}"


def measure_real_size() -> str:
    rows = [["File", "Compiled for", "Time", "Peak memory", "Context binaries", f"Host, {os.cpu_count()} cores"]]
    for name in real_size.JOBS:
        rows.append(real_size.measure_job(name))
        print(*rows[-1], file=sys.stderr)
    return table(*rows)


def measure_depth() -> str:
    rows = [["Options", "3 layers", "30 layers", "Growth in time"]]
    for options in ("--quant 16a8w", "--quant 16a4w", "--quant 16a8w --soc SM8650"):
        few, many = real_size.measure_depth("--context", 512, *options.split())
        cells = [", ".join(used.cells()) for used in (few, many)]
        rows.append([f"`{options}`", *cells, f"{many.seconds / few.seconds:.1f}×"])
    return table(*rows)


PARTS: dict[str, Callable[[], str]] = {
    "compile": measure_compile,
    "cycles": measure_cycles,
    "accuracy": measure_accuracy,
    "speculation": measure_speculation,
    "sinks": measure_sinks,
    "host": measure_host,
    "emulator": measure_emulator,
    "large": measure_large,
    "shapes": lambda: table(families.NPU_COLUMNS, *map(families.measure_npu, families.SHAPES)),
    "shapes_cpu": lambda: table(families.CPU_COLUMNS, *map(families.measure_cpu, families.SHAPES)),
    "adapter": lambda: table(*families.measure_adapter(checkpoint(), WIKITEXT, TEXTS["Technical prose"])),
    "cpu": measure_cpu,
    "serving": measure_serving,
    "saved_prompt": lambda: table(*apps.measure_saved_prompt([MODEL, LARGE_MODEL], WIKITEXT.read_text())),
    "long_chat": lambda: table(
        ["Device, and contexts so far", "Right answers", "A turn", "Memory"],
        *(row for device in ("cpu", "sim") for row in apps.measure_long_chat(BUNDLES["16a8w"], device)),
    ),
    "python": lambda: apps.measure_python(BUNDLES["16a8w"]),
    "speech_npu": lambda: f"{table(*speech.measure_npu())}\n\n{speech.on_emulator()}",
    "speech_cpu": lambda: table(*speech.measure_speed(WIKITEXT)),
    "speech_errors": lambda: table(*speech.measure_errors(WIKITEXT)),
    "vision": lambda: table(*vision.measure_speed()),
    "vision_errors": lambda: (
        f"{table(*vision.measure_errors())}\n\n"
        f"In float, no logit for one of them is further than {vision.float_difference():.4f} from transformers'."
    ),
    "onnx_npu": lambda: table(*onnx_npu.measure(WIKITEXT)),
    "onnx_cpu": onnx_cpu.compare,
    "embedding": lambda: table(*embedding.measure(WIKITEXT)),
    "arm": lambda: table(*arm_loops.measure()),
    "tokenizing": tokenizing.measure,
    "depth": measure_depth,
    "real-size": measure_real_size,
}


def main() -> None:
    chosen = sys.argv[1:] or list(PARTS)
    if not set(chosen) <= set(PARTS):
        sys.exit(f"the parts are: {', '.join(PARTS)}")
    if not WIKITEXT.exists():
        sys.exit(f"{WIKITEXT} is missing: put paragraphs from the test split of WikiText-2 there")
    for name in chosen:
        figures = PARTS[name]()
        print(f"\n{figures}\n", flush=True)
        before, _, after = re.split(rf"<!-- /?{name} -->", PAGE.read_text())
        PAGE.write_text(f"{before}<!-- {name} -->\n{figures}\n<!-- /{name} -->{after}")


if __name__ == "__main__":
    main()
