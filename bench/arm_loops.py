"""Estimated cycles of the aarch64 integer kernels, beside those of llama.cpp's kernels for repacked weights.

qemu lists the instructions that one product executes, and llvm-mca schedules that list on its model of a core.
"""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import cpu_vs_llama_cpp as cpu
import llama_cpp

BUILD = cpu.REPOSITORY / "build-aarch64"
OBJECTS = Path("src/backend/cpu/CMakeFiles/hexcast_cpu.dir/kernels")
GCC = "aarch64-linux-gnu-g++"
PEER_COMPILERS = [[GCC], ["clang++-19", "--target=aarch64-linux-gnu"]]
# LLVM 19 schedules the first as a Neoverse V2 and the second as an N2. It takes Cortex-X2 to X4 for an N2 as well.
CORES = {"Cortex-X925": "cortex-x925", "Cortex-A720": "cortex-a720"}
COLUMNS = 2048
# Rows and outputs, in whole tiles of both sides' tallest kind.
SHAPES = {"prefill": (48, 8), "decode": (1, 32)}


class Isa(NamedTuple):
    kernel: str
    table: str
    features: str
    peer_layout: str  # which llama.cpp picks with those features


ISAS = [
    Isa("neon_i8mm", "kNeonI8mmKernels", "dotprod+i8mm", "4x8"),
    Isa("neon_dotprod", "kNeonDotprodKernels", "dotprod", "4x4"),
]


def compile_peer(compiler: list[str], isa: Isa, output: Path) -> Path:
    ggml = llama_cpp.source() / "ggml"
    includes = [f"-I{ggml / folder}" for folder in ("include", "src", "src/ggml-cpu")]
    options = ["-std=gnu++17", "-O3", "-DNDEBUG", f"-march=armv8.2-a+{isa.features}", "-ffunction-sections"]
    cpu.run(*compiler, *options, *includes, "-c", ggml / "src/ggml-cpu/arch/arm/repack.cpp", "-o", output)
    return output


class Program:
    """arm_products.cpp, with our kernels and one build of llama.cpp's."""

    def __init__(self, isa: Isa, bits: int, peer: Path):
        self.bits = bits
        self.path = peer.with_suffix(f".{bits}")
        names = [f"-DPEER_{kind.upper()}=ggml_{kind}_q{bits}_0_{isa.peer_layout}_q8_0" for kind in ("gemm", "gemv")]
        options = ["-std=c++20", "-O1", "-static", "-Wl,--gc-sections", f"-I{cpu.REPOSITORY / 'src'}"]
        inputs = [Path(__file__).with_name("arm_products.cpp"), BUILD / OBJECTS / f"{isa.kernel}.cpp.o", peer]
        cpu.run(GCC, *options, f"-DKERNELS={isa.table}", *names, *inputs, "-o", self.path)
        listing = cpu.run("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", self.path)
        lines = re.findall(r"^ +([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
        self.code = {int(address, 16): text for address, text in lines}

    def trace(self, side: str, rows: int, outputs: int) -> str:
        """The instructions of one product, as assembly."""
        log = self.path.with_name("trace")
        options = ["-cpu", "max", "-singlestep", "-d", "exec,nochain", "-D", log]
        cpu.run("qemu-aarch64", *options, self.path, side, self.bits, rows, outputs, COLUMNS)
        _, product, _ = log.read_text().split("] mark\n")
        addresses = re.findall(r"\[[0-9a-f]+/([0-9a-f]+)/", product)
        text = "".join(f"{self.code[int(address, 16)]}\n" for address in addresses)
        text = re.sub(r"[0-9a-f]+ <.*", "target", text)
        # llvm-mca would charge 100 cycles for a call, whose instructions are all here.
        return re.sub(r"^bl(r?)\t", r"b\1\t", text, flags=re.MULTILINE)

    def cycles(self, side: str, rows: int, outputs: int) -> list[float]:
        """For a thousand multiply-adds, on each core."""
        source = self.path.with_name("trace.s")
        source.write_text(self.trace(side, rows, outputs))
        options = ["-mtriple=aarch64", "-iterations=1", "-instruction-info=0", "-resource-pressure=0"]
        reports = [cpu.run("llvm-mca-19", *options, f"-mcpu={core}", source) for core in CORES.values()]
        totals = [int(re.findall(r"Total Cycles: +(\d+)", report)[0]) for report in reports]
        return [1000 * total / (rows * outputs * COLUMNS) for total in totals]


def compare(isa: Isa, scratch: Path) -> list[list[str]]:
    """A row for each core. llama.cpp gets whichever compiler suits it best in each cell."""
    peers = [compile_peer(compiler, isa, scratch / f"peer{i}.o") for i, compiler in enumerate(PEER_COMPILERS)]
    rows = [[f"`{isa.kernel}`, {core}"] for core in CORES]
    for bits in (8, 4):
        programs = [Program(isa, bits, peer) for peer in peers]
        for shape in SHAPES.values():
            peer_cycles = [program.cycles("peer", *shape) for program in programs]
            for row, ours, *theirs in zip(rows, programs[0].cycles("ours", *shape), *peer_cycles, strict=True):
                row.append(f"{ours:.1f} against {min(theirs):.1f}: **{min(theirs) / ours:.2f}×**")
    return rows


def measure() -> list[list[str]]:
    cpu.run(cpu.REPOSITORY / "scripts/install-packages.sh", "mca")
    cpu.run("make", "-C", cpu.REPOSITORY, "aarch64-folder")
    cpu.run("cmake", "--build", BUILD, "--target", *(OBJECTS / f"{isa.kernel}.cpp.o" for isa in ISAS))
    heading = [f"{bits} bits, {phase}" for bits in (8, 4) for phase in SHAPES]
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for isa in ISAS for row in compare(isa, Path(scratch))]
    return [["Estimated cycles per 1,000 multiply-adds", *heading], *rows]
