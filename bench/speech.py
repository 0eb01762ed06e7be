"""Whisper: its word error rate beside transformers', its speed beside faster-whisper's, and its cost on the NPU."""

import functools
import json
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cpu_vs_llama_cpp as cpu
import numpy as np
import soundfile
import usage
import voices

FOLDER = cpu.REPOSITORY / "build" / "bench" / "speech"
RATE, THREADS, ROUNDS = 16000, 2, 5
RECORDINGS, SECONDS, NOISE_DB = 6, 52, 10
PEER_ENCODER_CYCLES = 46_841_723  # ONNX Runtime's, for whisper-tiny without the cross-attention's keys and values
SENTENCE = "The train to the coast is ten minutes late."


def hexcast(*arguments: object) -> Any:
    return json.loads(cpu.run(cpu.HEXCAST, *arguments, "--json"))


def checkpoint(size: str) -> Path:
    return Path(voices.checkpoint(f"openai/whisper-{size}"))


@functools.cache
def compiled(size: str, *options: str) -> tuple[Path, usage.Usage]:
    bundle = FOLDER / f"{size}{''.join(options)}.hexcast"
    FOLDER.mkdir(parents=True, exist_ok=True)
    return bundle, usage.measure_compile(cpu.HEXCAST, checkpoint(size), *options, "-o", bundle)


def spoken(sentence: str, voice: str = voices.VOICES[0]) -> Any:
    samples = voices.speak([sentence], voice)
    count = len(samples) * RATE // voices.RATE
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)


def saved(samples: Any) -> Path:
    soundfile.write(FOLDER / "sound.wav", samples, RATE, subtype="FLOAT")
    return FOLDER / "sound.wav"


def recordings(text: Path) -> Iterator[tuple[str, Any]]:
    """Of sentences without figures, whose spelling would be a matter of taste."""
    prose = f"{(cpu.REPOSITORY / 'bench/texts/technical.txt').read_text()} {text.read_text()}"
    pieces = re.split(r"(?<=\.) ", re.sub(r" ([,.])", r"\1", " ".join(prose.split())))
    sentences = [piece for piece in pieces if re.fullmatch(r"[A-Za-z ,.']{40,200}", piece)]
    for number in range(RECORDINGS):
        if number % (RECORDINGS // 2) == 0:
            voice, left = voices.VOICES[2 * number // RECORDINGS], iter(sentences[:: -1 if number else 1])
        said, samples = "", np.zeros(0, np.float32)
        while len(samples) < SECONDS * RATE:
            sentence = next(left)
            said, samples = f"{said} {sentence}", np.concatenate([samples, spoken(sentence, voice)])
        yield said, samples


def noisy(samples: Any) -> Any:
    noise = np.random.default_rng(0).normal(size=len(samples)) * samples.std() * 10 ** (-NOISE_DB / 20)
    return (samples + noise).astype(np.float32)


def in_transformers(size: str) -> Callable[[Any], str]:
    import transformers

    processor = transformers.WhisperProcessor.from_pretrained(checkpoint(size))
    model = transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint(size))

    def transcribe(samples: Any) -> str:
        inputs = processor(
            samples, sampling_rate=RATE, truncation=False, return_attention_mask=True, return_tensors="pt"
        )
        return str(processor.decode(model.generate(**inputs, return_timestamps=True)[0], skip_special_tokens=True))

    return transcribe


def measure_errors(text: Path) -> list[list[str]]:
    import jiwer

    def words(line: str) -> str:
        return " ".join(re.findall(r"[a-z0-9']+", line.lower()))

    def on(device: str, bundle: Path) -> Callable[[Any], str]:
        return lambda samples: hexcast("transcribe", bundle, saved(samples), "--device", device)["text"]

    half, fixed = compiled("base", "--soc", "SA8255")[0], compiled("base", "--soc", "QCS6490")[0]
    listeners = {
        "transformers, in float": in_transformers("base"),
        "hexcast on the CPU": on("cpu", half),
        "`--device sim`, SA8255, fp16": on("sim", half),
        "`--device sim`, QCS6490, 16a8w": on("sim", fixed),
    }
    said, clean = zip(*recordings(text), strict=True)
    minutes = sum(map(len, clean)) / RATE / 60
    rows = [[f"Word error rate, whisper-base, {minutes:.1f} minutes", "Clean", f"With noise at {NOISE_DB} dB"]]
    for name, listen in listeners.items():
        heard = [[words(listen(samples)) for samples in sounds] for sounds in (clean, map(noisy, clean))]
        rows.append([name, *(f"{jiwer.wer(list(map(words, said)), each):.2%}" for each in heard)])
    return rows


def measure_speed(text: Path) -> list[list[str]]:
    import ctranslate2.converters
    import faster_whisper

    (_, first), (_, second), *_ = recordings(text)
    minute = np.concatenate([first, second])[: 60 * RATE]
    rows = [["Seconds for a minute of speech", "hexcast", "faster-whisper", "Speed"]]
    for size in ("tiny", "base"):
        bundle = compiled(size)[0]
        ours = (cpu.HEXCAST, "transcribe", bundle, saved(minute), "--threads", THREADS)
        with tempfile.TemporaryDirectory() as folder:
            converter = ctranslate2.converters.TransformersConverter(
                str(checkpoint(size)), copy_files=["tokenizer.json"]
            )
            model = faster_whisper.WhisperModel(
                converter.convert(folder, quantization="int8", force=True), compute_type="int8", cpu_threads=THREADS
            )
        rounds = []
        for _ in range(ROUNDS):
            start = time.monotonic()
            list(model.transcribe(minute, beam_size=1, condition_on_previous_text=False)[0])
            middle = time.monotonic()
            cpu.run(*ours)
            rounds.append((time.monotonic() - middle, middle - start))
        own, peer = map(statistics.median, zip(*rounds, strict=True))
        rows.append([f"whisper-{size}", f"{own:.2f}", f"{peer:.2f}", f"**{peer / own:.2f}×**"])
    peaks = [usage.measure(cpu.HEXCAST, "transcribe", compiled("tiny")[0], saved(np.tile(minute, n))) for n in (2, 60)]
    return [
        *rows,
        [
            "whisper-tiny's peak memory, over two minutes and an hour",
            *(" and ".join(f"{each.peak_bytes / 1e6:.0f} MB" for each in peaks), "", ""),
        ],
    ]


def measure_npu() -> list[list[str]]:
    rows = [["For the SA8255", "Compile", "Encoder, estimated cycles", "A token", "ONNX Runtime's encoder"]]
    for size in ("tiny", "base"):
        bundle, used = compiled(size, "--soc", "SA8255")
        decoder, encoder = (each["targets"][0]["graphs"] for each in hexcast("inspect", bundle)["components"])
        cycles = sum(graph["cycles"] for graph in encoder)
        token = sum(graph["cycles"] for graph in decoder if graph["name"].startswith("decoder_size1_"))
        peer = f"{PEER_ENCODER_CYCLES:,}: **{PEER_ENCODER_CYCLES / cycles:.2f}×**" if size == "tiny" else ""
        rows.append([f"whisper-{size}", ", ".join(used.cells()), f"{cycles:,}", f"{token:,}", peer])
    return rows


def on_emulator() -> str:
    heard = hexcast("transcribe", compiled("tiny", "--soc", "SA8255")[0], saved(spoken(SENTENCE)), "--device", "htp")
    return f'On the emulator, whisper-tiny writes "{heard["text"]}" for "{SENTENCE}"'
