"""SmolVLM: its error on pictures, its encoder beside ONNX Runtime's, and its first token beside llama.cpp's."""

import base64
import csv
import functools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import cpu_vs_llama_cpp as cpu
import llama_cpp
import numpy as np
import ort_qnn
import serving
import tiny_vision
import torch
import transformers
import usage
import voices
from PIL import Image, ImageDraw

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FOLDER = cpu.REPOSITORY / "build" / "bench" / "vision"
PHOTOGRAPHS = "astronaut brick camera chelsea clock coffee coins grass horse hubble_deep_field moon page retina rocket"
LINES = ("Closed on Mondays\nOpen 9 to 17", "Total: 41.90\nPaid by card", "def add(a, b):\n    return a + b")
TILE, ANSWER_TOKENS, ROUNDS = 512, 48, 3
ONE_TILE, FIXED_POINT = ("--size", str(TILE), "--context", "256"), ("--vision-quant", "16a8w")


def hexcast(*arguments: object) -> Any:
    return json.loads(cpu.run(cpu.HEXCAST, *arguments, "--json"))


@functools.cache
def checkpoint() -> Path:
    return Path(voices.checkpoint(MODEL))


@functools.cache
def compiled(*options: str) -> tuple[Path, usage.Usage]:
    bundle = FOLDER / f"smolvlm{''.join(options)}.hexcast"
    FOLDER.mkdir(parents=True, exist_ok=True)
    return bundle, usage.measure_compile(cpu.HEXCAST, checkpoint(), "--soc", "SA8255", *options, "-o", bundle)


def drawn(number: int) -> Image.Image:
    """Three texts, and then a bar chart, a line chart and a pie chart."""
    image = Image.new("RGB", (640, 400), "white")
    pen, heights = ImageDraw.Draw(image), np.random.default_rng(number).integers(40, 300, 6).tolist()
    pen.text((30, 20), (*LINES, "Sales", "Rainfall", "Votes")[number], "black", font_size=44)
    colours = ("navy", "orange", "green", "red", "purple", "grey")
    for i, (height, colour) in enumerate(zip(heights, colours, strict=True)):
        if number == len(LINES):
            pen.rectangle((60 + 90 * i, 380 - height, 120 + 90 * i, 380), colour)
        elif number == len(LINES) + 1:
            pen.line((60 + 90 * i, 380 - heights[i - 1], 150 + 90 * i, 380 - height), "navy", 5)
        elif number == len(LINES) + 2:
            start, end = (360 * sum(heights[:n]) / sum(heights) for n in (i, i + 1))
            pen.pieslice((180, 80, 480, 380), start, end, colour)
    return image


@functools.cache
def pictures() -> list[Path]:
    import skimage.data
    import skimage.util

    arrays = [skimage.util.img_as_ubyte(getattr(skimage.data, name)()) for name in PHOTOGRAPHS.split()]
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    for image in [*map(Image.fromarray, arrays), *map(drawn, range(len(LINES) + 3))]:
        paths.append(FOLDER / f"{len(paths)}.png")
        image.save(paths[-1])
    return paths


def answer_about(bundle: Path, picture: Path) -> Path:
    options = ("-p", tiny_vision.QUESTION, "-n", ANSWER_TOKENS, "--temperature", 0, "--device", "cpu")
    (FOLDER / "answer.txt").write_text(" " + hexcast("run", bundle, "--image", picture, *options)["text"].strip())
    return FOLDER / "answer.txt"


def divergence(bundle: Path, picture: Path, device: str, *options: object) -> float:
    asked = ("--image", picture, "--text", answer_about(bundle, picture), "--reference", checkpoint())
    return float(hexcast("eval", bundle, *asked, "--device", device, *options)["kl"])


def measure_errors() -> list[list[str]]:
    tiled, single = compiled()[0], compiled(*ONE_TILE)[0]
    rows = [["KL over an answer", "Pictures", "Mean", "Worst"]]
    for name, bundle, chosen, device in [
        ("One tile, on the CPU", single, pictures(), "cpu"),
        ("One tile, `--device sim`", single, pictures(), "sim"),
        ("The same with `--vision-quant 16a8w`", compiled(*ONE_TILE, *FIXED_POINT)[0], pictures(), "sim"),
        ("All tiles, `--device sim`", tiled, pictures()[5::6], "sim"),
        ("One tile, on the emulator", single, pictures()[5:6], "htp"),
    ]:
        found = [divergence(bundle, picture, device) for picture in chosen]
        rows.append([name, str(len(found)), f"{statistics.mean(found):.4f}", f"{max(found):.4f}"])
    return rows


def float_difference() -> float:
    """The greatest, between a logit of hexcast's and transformers'."""
    picture, answer, logits = pictures()[11], FOLDER / "answer.txt", FOLDER / "logits.npy"
    answer.write_text(tiny_vision.ANSWER)
    hexcast("eval", checkpoint(), "--image", picture, "--text", answer, "--logits", logits, "--overwrite")
    return float(np.abs(np.load(logits) - tiny_vision.reference_logits(checkpoint(), [picture])).max())


class TileEncoder(torch.nn.Module):  # type: ignore[misc]
    """Without the mask and the search for positions, which a whole tile has no need of."""

    def __init__(self) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(checkpoint(), dtype=torch.float32, attn_implementation="eager")
        self.vision, self.connector = model.vision_model, model.connector

    def forward(self, pixels: Any) -> Any:
        stem = self.vision.embeddings
        rows = stem.patch_embedding(pixels).flatten(2).transpose(1, 2) + stem.position_embedding.weight
        return self.connector(self.vision.post_layernorm(self.vision.encoder(rows).last_hidden_state))


def peer_encoder_cycles() -> int:
    with tempfile.TemporaryDirectory() as folder:
        model, profile = f"{folder}/encoder.onnx", Path(folder, "profile.csv")
        torch.onnx.export(TileEncoder().eval(), (torch.zeros(1, 3, TILE, TILE),), model, opset_version=20, dynamo=False)
        options = {"profiling_level": "detailed", "profiling_file_path": str(profile)}
        whole = [("session.disable_cpu_ep_fallback", "1")]
        ort_qnn.session(model, {"soc_model": "52"}, whole, htp_graph_finalization_optimization_mode="3", **options)
        events = csv.DictReader(profile.read_text().splitlines())
        return sum(
            int(row["Time"]) for row in events if row["Event Identifier"] == "Simulated (Accelerator exec cycles)"
        )


def first_token_seconds(command: list[object], picture: Path) -> tuple[float, int]:
    """And the tokens of the prompt."""
    url = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": tiny_vision.QUESTION}]
    with serving.started(*command) as client:
        serving.ask(client, [{"role": "user", "content": "Hello"}], 2)
        start = time.monotonic()
        answer = serving.ask(client, [{"role": "user", "content": parts}], 1)
        return time.monotonic() - start, answer.usage.prompt_tokens


def first_tokens() -> list[str]:
    programs = cpu.build_llama_cpp(serving.THREADS)
    gguf, projector = cpu.make_gguf(programs, checkpoint(), "Q8_0"), FOLDER / "mmproj.gguf"
    llama_cpp.convert(checkpoint(), projector, "--mmproj", "--outtype", "q8_0")
    ours: list[object] = [cpu.HEXCAST, "serve", compiled()[0], "--device", "cpu"]
    theirs: list[object] = [programs / "llama-server", "-m", gguf, "--mmproj", projector, "-c", 4096]
    rounds = [[first_token_seconds(command, pictures()[5]) for command in (ours, theirs)] for _ in range(ROUNDS)]
    own, peer = (sorted(side)[ROUNDS // 2] for side in zip(*rounds, strict=True))
    cells = [f"{seconds:.1f} s, {tokens} tokens" for seconds, tokens in (own, peer)]
    return ["First token on the CPU", cells[0], f"llama.cpp: {cells[1]}", f"**{peer[0] / own[0]:.2f}×**"]


def measure_speed() -> list[list[str]]:
    bundle, used = compiled()
    peer = peer_encoder_cycles()

    def cycles_row(name: str, of: Path) -> list[str]:
        cycles = sum(graph["cycles"] for graph in hexcast("inspect", of)["components"][1]["targets"][0]["graphs"])
        return [name, f"{cycles:,}", f"ONNX Runtime, fp16: {peer:,}", f"**{peer / cycles:.2f}×**"]

    return [
        ["SmolVLM-256M-Instruct", "hexcast", "Compared with", "Speed"],
        cycles_row("A tile's estimated cycles on the SA8255", bundle),
        cycles_row("The same with `--vision-quant 16a8w`", compiled(*ONE_TILE, *FIXED_POINT)[0]),
        first_tokens(),
        ["Compile for the SA8255", ", ".join(used.cells()), "", ""],
    ]
