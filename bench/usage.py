"""The time and memory that a command takes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import huggingface_hub


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int

    def cells(self) -> list[str]:
        return [f"{self.seconds:.0f} s", f"{self.peak_bytes / 1e9:.2f} GB"]


def resident_bytes(pid: int) -> int:
    """Of a process and its children, now."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = [
            word for task in Path(f"/proc/{pid}/task").iterdir() for word in (task / "children").read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(resident_bytes(int(child)) for child in children)


def measure(*command: object) -> Usage:
    words = [str(word) for word in command]
    start, peak = time.monotonic(), 0
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode != 0:
        sys.exit(f"{' '.join(words)} failed")
    return Usage(time.monotonic() - start, peak)


def measure_compile(hexcast: Path, *arguments: object) -> Usage:
    """Without the tuning that earlier compiles have left in the cache."""
    with tempfile.TemporaryDirectory() as empty:
        hub = f"HF_HOME={huggingface_hub.constants.HF_HOME}"
        return measure("env", f"XDG_CACHE_HOME={empty}", hub, hexcast, "compile", *arguments)
