#!/usr/bin/env python3
"""Compare hexcast's CPU path with a native build of llama.cpp, on the same model and in the same run.

Needs cmake, ninja, the tests' Python packages, and tests/e2e on the module path.
"""

import argparse
import hashlib
import json
import math
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import safetensors
import usage

REPOSITORY = Path(__file__).resolve().parent.parent
HEXCAST = REPOSITORY / "build" / "hexcast"
PEER_QUANTS = {"16a8w": "Q8_0", "16a4w": "Q4_0"}
PROMPT, ANSWER, DEPTH = 512, 128, 4000
CACHE: Path = llama_cpp.DOWNLOADS
LLAMA_TOOLS = ["llama-bench", "llama-quantize", "llama-server"]
VECTOR_FLAGS = {"avx2", "avx_vnni", "avx512f", "avx512_vnni", "asimddp", "i8mm"}


class Speed(NamedTuple):
    """Tokens per second."""

    prefill: float
    decode: float


class Limits(NamedTuple):
    """A second."""

    bytes_read: float
    multiply_adds: float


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
        unwanted = [
            f"-DLLAMA_{part}=OFF"
            for part in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_UI", "BUILD_WEBUI", "USE_PREBUILT_UI", "OPENSSL")
        ]
        native = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
        run("cmake", "-S", source, "-B", build, "-G", "Ninja", *native, *unwanted)
        run("cmake", "--build", build, "--parallel", jobs, "--target", *LLAMA_TOOLS)
    return build / "bin"


def make_gguf(programs: Path, checkpoint: Path, quant: str, has_own_tokenizer: bool = True) -> Path:
    with (checkpoint / "model.safetensors").open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()[:16]
    gguf = CACHE / f"{digest}-{quant}.gguf"
    if not gguf.exists():
        print(f"Making {gguf}", file=sys.stderr)
        wide, unfinished = gguf.with_suffix(".f16"), gguf.with_suffix(".part")
        if has_own_tokenizer:
            llama_cpp.convert(checkpoint, wide, "--outtype", "f16")
        else:
            llama_cpp.convert_tiny([checkpoint], "MOSTLY_F16", no_mtp=True)
            wide = checkpoint.with_name(f"{checkpoint.name}.gguf")
        run(programs / "llama-quantize", wide, unfinished, quant)
        wide.unlink()
        unfinished.rename(gguf)
    return gguf


def measure_limits(threads: int) -> Limits:
    program = REPOSITORY / "build" / "bench" / "limits"
    program.parent.mkdir(exist_ok=True)
    run("g++", "-std=c++20", "-O2", "-march=native", "-pthread", REPOSITORY / "bench" / "limits.cpp", "-o", program)
    return Limits(*map(float, run(program, threads).split()))


def layer_weights(checkpoint: Path) -> int:
    """The multiply-adds of one prompt token, attention aside."""
    with safetensors.safe_open(checkpoint / "model.safetensors", "pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in list(file.keys()) if "_proj.weight" in name)


class Match:
    """One bundle against the GGUF of the same width."""

    def __init__(self, checkpoint: Path, bundle: Path, threads: int, has_own_tokenizer: bool = True) -> None:
        self.bundle, self.threads = bundle, threads
        self.quant = json.loads(run(HEXCAST, "inspect", bundle, "--json"))["quant"]
        self.programs = build_llama_cpp(threads)
        self.gguf = make_gguf(self.programs, checkpoint, PEER_QUANTS[self.quant], has_own_tokenizer)

    def our_command(self, *options: object) -> list[object]:
        return [
            HEXCAST,
            "bench",
            self.bundle,
            "--threads",
            self.threads,
            "--device",
            "cpu",
            "-r",
            1,
            "--json",
            *options,
        ]

    def ours(self, *options: object) -> Any:
        return json.loads(run(*self.our_command(*options)))

    def their_command(self, *options: object) -> list[object]:
        return [self.programs / "llama-bench", "-m", self.gguf, "-t", self.threads, "-r", 1, "-o", "json", *options]

    def theirs(self, *options: object) -> list[float]:
        return [test["avg_ts"] for test in json.loads(run(*self.their_command(*options)))]

    def speeds(self, rounds: int) -> tuple[Speed, Speed]:
        ours, theirs = [], []
        for _ in range(rounds):
            result = self.ours("-p", PROMPT, "-n", ANSWER)
            ours.append(Speed(result["prefill_tps"], result["decode_tps"]))
            theirs.append(Speed(*self.theirs("-p", PROMPT, "-n", ANSWER)))
        return median(ours), median(theirs)

    def deep_decodes(self) -> tuple[float, float]:
        """Theirs is the better of its two forms of attention."""
        options = ("-d", DEPTH, "-n", 64)
        return self.ours("-p", 2, *options)["decode_tps"], max(self.theirs("-p", 0, "-fa", "0,1", *options))

    def memory(self) -> str:
        options = ("-p", PROMPT, "-n", ANSWER)
        small = (*options, "--context", PROMPT)
        facts = self.ours(*small)
        ours, theirs = (usage.measure(*c).peak_bytes for c in (self.our_command(*small), self.their_command(*options)))
        share = (ours - facts["cache_bytes"]) / facts["weight_bytes"]
        return f"{ours / 1e6:.0f} against {theirs / 1e6:.0f}; the cache and {share:.2f}× the weights"

    def first_token_seconds(self, *options: object) -> float:
        start = time.monotonic()
        prompt = ("-p", "Hello there", "-n", 1, *options)
        run(HEXCAST, "run", self.bundle, "--threads", self.threads, "--device", "cpu", *prompt)
        return time.monotonic() - start


def median(speeds: list[Speed]) -> Speed:
    return Speed(statistics.median(s.prefill for s in speeds), statistics.median(s.decode for s in speeds))


def versus(ours: float, theirs: float) -> str:
    return f"{ours:.0f} against {theirs:.0f}: **{ours / theirs:.2f}×**"


def compare(checkpoint: Path, bundles: list[Path], threads: int = 2, rounds: int = 5) -> str:
    """The result, as Markdown."""
    CACHE.mkdir(parents=True, exist_ok=True)
    limits = measure_limits(threads)
    columns = []
    for match in [Match(checkpoint, bundle, threads) for bundle in bundles]:
        ours, theirs = match.speeds(rounds)
        computing = ours.prefill * layer_weights(checkpoint) / limits.multiply_adds
        reading = ours.decode * match.ours("-p", 2, "-n", 1)["weight_bytes"] / limits.bytes_read
        first_token = statistics.median(match.first_token_seconds() for _ in range(rounds))
        first_raw = statistics.median(match.first_token_seconds("--raw") for _ in range(rounds))
        columns.append(
            {
                "": f"{match.quant} against {PEER_QUANTS[match.quant]}",
                "---": "---",
                f"Prefill of {PROMPT}, tokens/s": versus(ours.prefill, theirs.prefill),
                f"Decode of {ANSWER}, tokens/s": versus(ours.decode, theirs.decode),
                f"Decode after {DEPTH}, tokens/s, one run": versus(*match.deep_decodes()),
                "Prefill's share of the multiply-adds": f"{computing:.0%}",
                "Decode's share of the bandwidth": f"{reading:.0%}",
                "Peak memory, MB, one run": match.memory(),
                "From start to first token": f"{first_token:.2f} s; {first_raw:.2f} s with `--raw`",
            }
        )
    heading = (
        f"{describe_host()}, {threads} threads, median of {rounds} alternating runs. The host reads "
        f"{limits.bytes_read / 1e9:.0f} GB/s, and does {limits.multiply_adds / 1e9:.0f} G multiply-adds "
        "of 8 bits a second.\n"
    )
    return "\n".join([heading, *(f"| {' | '.join([name, *(c[name] for c in columns)])} |" for name in columns[0])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="the model's Hugging Face folder")
    parser.add_argument("bundles", type=Path, nargs="+", help="the same model, compiled with --context 4096")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for path in (args.checkpoint / "model.safetensors", *args.bundles, HEXCAST):
        if not path.exists():
            parser.error(f"{path} does not exist")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    print(compare(args.checkpoint, args.bundles, args.threads, args.rounds))


if __name__ == "__main__":
    main()
