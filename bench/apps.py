"""What an app sees: a saved prompt after a restart, a chat past the context, and Python beside C."""

import ctypes
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import cpu_vs_llama_cpp as cpu
import usage

FOLDER = cpu.REPOSITORY / "build" / "bench" / "apps"
CAPITALS = {
    "France": "Paris",
    "Italy": "Rome",
    "Japan": "Tokyo",
    "Spain": "Madrid",
    "Egypt": "Cairo",
    "Germany": "Berlin",
}


def first_token(*arguments: object) -> tuple[float, float, str]:
    """Seconds from the launch and from the open model, and the answer."""
    command = [str(word) for word in (cpu.HEXCAST, "run", *arguments, "-n", 16, "--temperature", 0, "-v")]
    start = time.monotonic()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    ) as process:
        first = process.stdout.read(1) if process.stdout else b""
        seconds = time.monotonic() - start
        rest, log = process.communicate()
    return seconds, float(re.findall(r"prefill: \d+ tokens in (\S+) s", log.decode())[0]), (first + rest).decode()


def measure_saved_prompt(models: list[str], text: str) -> list[list[str]]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = [["Model", "Prompt", "From the launch, s", "From the open model, s", "File", "Same answer"]]
    cache = FOLDER / "prompt.cache"
    for model in models:
        cache.unlink(missing_ok=True)
        system = (model, "--system", text[:4100], "--device", "cpu")
        tokens = json.loads(cpu.run(cpu.HEXCAST, "run", *system, "Hello", "-n", 1, "--prompt-cache", cache, "--json"))[
            "prompt_tokens"
        ]
        runs = [
            [first_token(*system, "Who is this about?", *more) for more in ((), ("--prompt-cache", cache))]
            for _ in range(5)
        ]
        cells = []
        for start in (0, 1):
            plain, saved = (statistics.median(float(run[side][start]) for run in runs) for side in (0, 1))
            cells.append(f"{saved:.3f} against {plain:.3f}: **{plain / saved:.1f}×**")
        is_same = len({side[2] for run in runs for side in run}) == 1
        rows.append(
            [
                model.split("/")[-1],
                str(tokens),
                *cells,
                f"{cache.stat().st_size / 1e6:.0f} MB",
                "yes" if is_same else "no",
            ]
        )
    return rows


def measure_long_chat(bundle: Path, device: str) -> list[list[str]]:
    """A row for each context's worth of the conversation."""
    context, countries = 512, list(CAPITALS)
    command = [
        cpu.HEXCAST,
        "chat",
        bundle,
        "--device",
        device,
        "--context",
        context,
        "-n",
        32,
        "--temperature",
        0,
        "--json",
    ]
    rows, turn = [], 0
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        bufsize=1,
    ) as chat:
        assert chat.stdin and chat.stdout
        for part in range(1, 6):
            tokens, right, seconds = 0, 0, list[float]()
            while tokens < context:
                country, turn, start = countries[turn % len(countries)], turn + 1, time.monotonic()
                print(f"What is the capital of {country}?", file=chat.stdin)
                reply = json.loads(chat.stdout.readline())
                seconds.append(time.monotonic() - start)
                tokens += reply["prompt_tokens"] - reply["cached_tokens"] + len(reply["tokens"])
                right += CAPITALS[country] in reply["text"]
            times = f"{1000 * statistics.median(seconds):.0f} ms"
            rows.append(
                [
                    f"{device}, {part}",
                    f"{right} of {len(seconds)}",
                    times,
                    f"{usage.resident_bytes(chat.pid) / 1e6:.0f} MB",
                ]
            )
    return rows


def measure_python(bundle: Path) -> str:
    site = FOLDER / "site"
    shutil.rmtree(site, ignore_errors=True)
    shutil.copytree(cpu.REPOSITORY / "python/hexcast", site / "hexcast")
    for name in ("bin", "lib"):
        (site / "hexcast" / name).symlink_to(cpu.REPOSITORY / "build")
    sys.path.insert(0, str(site))
    import hexcast
    from hexcast._library import check, library

    model = hexcast.Model(bundle, device="cpu")
    fields = {"messages": [{"role": "user", "content": "Tell me a story."}], "max_tokens": 16, "temperature": 0}
    body = json.dumps(fields).encode()
    ratios = []
    for _ in range(200):
        start = time.perf_counter()
        check(
            library().hexcast_request(
                model._handle, b"/v1/chat/completions", body, ctypes.c_size_t(len(body)), None, None, None
            )
        )
        middle = time.perf_counter()
        model.chat("Tell me a story.", max_tokens=16, temperature=0)
        ratios.append((time.perf_counter() - middle) / (middle - start))
    ratio = statistics.median(ratios)
    return f"An answer of 16 tokens takes **{ratio:.4f}×** as long through `Model.chat` as through `hexcast_request`."
