#!/usr/bin/env python3
"""Compare hexcast's CPU path with a native build of llama.cpp, on the same model and in the same run.

Needs cmake, ninja, the tests' Python packages, and tests/e2e on the module path.
"""

import argparse
import hashlib
import json
import platform
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import llama_cpp

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE: Path = llama_cpp.CACHE
LLAMA_TOOLS = ["llama-bench", "llama-quantize"]
VECTOR_FLAGS = {"avx2", "avx_vnni", "avx512f", "avx512_vnni", "asimddp", "i8mm"}


class Speed(NamedTuple):
    """Tokens per second."""

    prefill: float
    decode: float


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def describe_host() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = VECTOR_FLAGS.intersection(facts.get("flags", facts.get("Features", "")).split())
    return f"{facts.get('model name', platform.machine())} ({', '.join(sorted(flags))})"


def build_llama_cpp(jobs: int) -> Path:
    """Returns the folder of its programs. A native build suits one kind of CPU, so each kind has its own."""
    host = hashlib.sha256(describe_host().encode()).hexdigest()[:8]
    build = CACHE / f"llama.cpp-{llama_cpp.VERSION}-{host}"
    if not all((build / "bin" / tool).exists() for tool in LLAMA_TOOLS):
        source = llama_cpp.source()
        print(f"Building llama.cpp in {build}", file=sys.stderr)
        unwanted = [f"-DLLAMA_{part}=OFF" for part in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER", "OPENSSL")]
        native = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
        run("cmake", "-S", source, "-B", build, "-G", "Ninja", *native, *unwanted)
        run("cmake", "--build", build, "--parallel", jobs, "--target", *LLAMA_TOOLS)
    return build / "bin"


def make_gguf(programs: Path, checkpoint: Path, quant: str) -> Path:
    with (checkpoint / "model.safetensors").open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()[:16]
    gguf = CACHE / f"{digest}-{quant}.gguf"
    if not gguf.exists():
        print(f"Making {gguf}", file=sys.stderr)
        wide, unfinished = gguf.with_suffix(".f16"), gguf.with_suffix(".part")
        llama_cpp.convert(checkpoint, wide, "--outtype", "f16")
        run(programs / "llama-quantize", wide, unfinished, quant)
        wide.unlink()
        unfinished.rename(gguf)
    return gguf


def time_llama_cpp(programs: Path, gguf: Path, args: argparse.Namespace) -> Speed:
    options = ["-p", args.prompt, "-n", args.generate, "-t", args.threads, "-r", 1, "-o", "json"]
    prefill, decode = json.loads(run(programs / "llama-bench", "-m", gguf, *options))
    return Speed(prefill["avg_ts"], decode["avg_ts"])


def time_hexcast(args: argparse.Namespace) -> Speed:
    options = ["-p", args.prompt, "-n", args.generate, "--threads", args.threads, "--device", "cpu", "--json"]
    result = json.loads(run(args.hexcast, "bench", args.bundle, *options))
    return Speed(result["prefill_tps"], result["decode_tps"])


def median(speeds: list[Speed]) -> Speed:
    return Speed(statistics.median(s.prefill for s in speeds), statistics.median(s.decode for s in speeds))


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="the model's Hugging Face folder")
    parser.add_argument("bundle", type=Path, help="the same model, compiled by hexcast")
    parser.add_argument("--hexcast", type=Path, default=REPOSITORY / "build" / "hexcast")
    parser.add_argument("--quant", default="Q8_0", help="llama.cpp's weight type (default: %(default)s)")
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generate", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(words)
    for path in (args.checkpoint / "model.safetensors", args.bundle, args.hexcast):
        if not path.exists():
            parser.error(f"{path} does not exist")
    if min(args.prompt, args.generate, args.threads, args.rounds) < 1:
        parser.error("-p, -n, --threads and --rounds must be at least 1")
    return args


def compare(args: argparse.Namespace) -> str:
    """The result, as Markdown."""
    CACHE.mkdir(parents=True, exist_ok=True)
    programs = build_llama_cpp(args.threads)
    gguf = make_gguf(programs, args.checkpoint, args.quant)
    rounds = [(time_hexcast(args), time_llama_cpp(programs, gguf, args)) for _ in range(args.rounds)]
    ours, theirs = median([pair[0] for pair in rounds]), median([pair[1] for pair in rounds])
    lines = [
        f"{describe_host()}, {args.threads} threads, median of {args.rounds} alternating runs.\n",
        f"| Tokens a second | Prefill of {args.prompt} | Decode of {args.generate} |",
        "|---|---|---|",
        f"| hexcast | {ours.prefill:.0f} | {ours.decode:.0f} |",
        f"| llama.cpp {args.quant} | {theirs.prefill:.0f} | {theirs.decode:.0f} |",
        f"| Ratio | {ours.prefill / theirs.prefill:.2f} | {ours.decode / theirs.decode:.2f} |",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(compare(parse_arguments()))
