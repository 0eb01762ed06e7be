"""Show that tokenizing is linear in the text, one long word included, and compare it with `tokenizers`.

Times are CPU seconds, the best of three. Ours is a whole run of the program less a run on an empty text, so it
includes reading the text and printing the ids.
"""

import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import tokenizers
import vocabularies

REPOSITORY = Path(__file__).resolve().parent.parent
HEXCAST = REPOSITORY / "build" / "hexcast"
SMALL, LARGE = 1_000_000, 10_000_000
RUNS = 3


def texts(size: int) -> dict[str, str]:
    chance = random.Random(1)
    words = (REPOSITORY / "bench" / "texts" / "technical.txt").read_text().split()
    return {
        "Words": " ".join(chance.choices(words, k=size // 3))[:size],
        "One word of random letters": "".join(chance.choices("etaoinshrdlu", k=size)),
        "One letter, repeated": "a" * size,
        "Spaces": " " * size,
    }


def write_tokenizers(folder: Path) -> dict[str, tuple[Path, Any]]:
    """Each one's folder, and the peer's tokenizer."""
    llama2 = vocabularies.write_llama2_tokenizer(folder / "llama2")
    qwen = vocabularies.write_qwen_tokenizer(folder / "qwen3")
    converted = vocabularies.converted_llama2(llama2)
    return {"Llama 2": (llama2.parent, converted), "Qwen3": (qwen.parent, tokenizers.Tokenizer.from_file(str(qwen)))}


def our_seconds(model: Path, text: str) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def once() -> float:
        before = used()
        subprocess.run([HEXCAST, "tokenize", model, "--text", model / "input"], stdout=subprocess.DEVNULL, check=True)
        return used() - before

    (model / "input").write_text(text)
    return min(once() for _ in range(RUNS))


def peer_seconds(peer: Any, text: str) -> float:
    def once() -> float:
        before = time.process_time()
        peer.encode_batch_fast([text])
        return time.process_time() - before

    return min(once() for _ in range(RUNS))


def measure() -> str:
    rows = ["| Tokenizer | Text | 1 MB | 10 MB | Growth | Speed against `tokenizers`, 1 MB |", "| --- " * 6 + "|"]
    small, large = texts(SMALL), texts(LARGE)
    with tempfile.TemporaryDirectory() as folder:
        for name, (model, peer) in write_tokenizers(Path(folder)).items():
            loading = our_seconds(model, "")
            for kind, text in small.items():
                short, long = (our_seconds(model, each) - loading for each in (text, large[kind]))
                ratios = f"{long / short:.1f}× | {peer_seconds(peer, text) / short:.1f}×"
                rows.append(f"| {name} | {kind} | {short:.2f} s | {long:.2f} s | {ratios} |")
    return "\n".join(rows)
