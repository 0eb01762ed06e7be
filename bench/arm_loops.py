"""Instructions per multiply-add in the inner loops of the aarch64 kernels, from the code that `make aarch64` built."""

import re

import cpu_vs_llama_cpp as cpu

OBJECTS = cpu.REPOSITORY / "build-aarch64/src/backend/cpu/CMakeFiles/hexcast_cpu.dir/kernels"
STEP_PRODUCTS = 8 * 8  # a step is eight columns of eight outputs
LONE_ROW_STEPS = 4  # in one round of its loop; taller tiles take one
MULTIPLIES = re.compile(r"sdot|smmla|smull")


def tiles_of(kernel: str) -> dict[tuple[str, int, int], str]:
    """The code of each tile, by the activations' precision, the weights' bits and the rows."""
    listing = cpu.run("aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", OBJECTS / f"{kernel}.cpp.o")
    tiles = {}
    for function in listing.split("\n\n"):
        if found := re.search(r"(, 1)?>::multiply_tile<(\d), (\d+)>", function.partition("\n")[0]):
            tiles["coarse" if found[1] else "fine", int(found[2]), int(found[3])] = function
    return tiles


def inner_loop_length(code: str) -> int:
    """Of the shortest loop that multiplies."""
    lines = {int(address, 16): text for address, text in re.findall(r"^ +([0-9a-f]+):\t(.*)", code, re.MULTILINE)}
    lengths = []
    for end, text in lines.items():
        if branch := re.match(r"(?:b\.\w+|cbn?z)\t(?:\w+, )?([0-9a-f]+) ", text):
            body = [lines[address] for address in range(int(branch[1], 16), end + 4, 4)]
            if any(MULTIPLIES.match(line) for line in body):
                lengths.append(len(body))
    return min(lengths)


def measure() -> list[list[str]]:
    cpu.run("make", "-C", cpu.REPOSITORY, "aarch64")
    rows = [["Instructions per multiply-add", "8 bits, prefill", "8 bits, decode", "4 bits, prefill", "4 bits, decode"]]
    for kernel in ("neon_i8mm", "neon_dotprod", "neon"):
        tiles = tiles_of(kernel)
        rows.append([f"`{kernel}`"])
        for kind in (("fine", 8), ("coarse", 4)):
            for height in (max(key[2] for key in tiles if key[:2] == kind), 1):
                products = STEP_PRODUCTS * (LONE_ROW_STEPS if height == 1 else height)
                rows[-1].append(f"{inner_loop_length(tiles[*kind, height]) / products:.3f}")
    return rows
