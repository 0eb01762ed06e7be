"""The real ONNX models of the tests and benchmarks. Each function gives a file's path, and fetches or exports once."""

import tempfile
from pathlib import Path

from caches import DOWNLOADS

CACHE = DOWNLOADS / "onnx-models"
MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
IMAGE_SHAPE = (1, 3, 224, 224)


def minilm_file(name):
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_OFFLINE

    revision = None if HF_HUB_OFFLINE else hub.model_info(MINILM).sha
    return Path(hub.hf_hub_download(MINILM, name, revision=revision))


def minilm(file="model.onnx"):
    """Its inputs are int64 [batch, tokens], with both dimensions open."""
    return minilm_file(f"onnx/{file}")


def from_timm(name, *, opset, pretrained):
    """From `x`, of IMAGE_SHAPE, to `y`."""
    path = CACHE / f"{name}-opset{opset}-{'trained' if pretrained else 'random'}.onnx"
    if not path.exists():
        import timm
        import torch

        torch.manual_seed(0)
        image = torch.randn(IMAGE_SHAPE)
        model = timm.create_model(name, pretrained=pretrained).eval()
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            unfinished = Path(scratch, path.name)
            names = {"input_names": ["x"], "output_names": ["y"]}
            torch.onnx.export(model, image, str(unfinished), opset_version=opset, dynamo=False, **names)
            unfinished.rename(path)
    return path


def resnet18():
    return from_timm("resnet18.a1_in1k", opset=17, pretrained=True)


def convit_tiny():
    """With random weights."""
    return from_timm("convit_tiny", opset=16, pretrained=False)
