"""Speech from Piper's voices, and the models that the tests of speech and pictures take from the hub."""

from pathlib import Path

import huggingface_hub as hub
import numpy as np
from huggingface_hub.constants import HF_HUB_OFFLINE

VOICES = ("en/en_US/ljspeech/medium/en_US-ljspeech-medium", "en/en_US/john/medium/en_US-john-medium")
RATE = 22050


def fetch(model, names):
    """The folder of the first of those files, in the hub cache."""
    # A mirror's "main" can name a commit that it does not serve.
    revision = None if HF_HUB_OFFLINE else hub.model_info(model).sha
    return [Path(hub.hf_hub_download(model, name, revision=revision)) for name in names][0].parent


def checkpoint(model):
    names = [name for name in hub.list_repo_files(model) if "/" not in name and name.endswith(".json")]
    return fetch(model, [*names, "model.safetensors"])


def speak(sentences, voice=VOICES[0]):
    """Samples at RATE, with a pause after each sentence. Without its noise, a voice says them the same each time."""
    import piper

    folder = fetch("rhasspy/piper-voices", [f"{voice}.onnx", f"{voice}.onnx.json"])
    speaker = piper.PiperVoice.load(folder / f"{Path(voice).name}.onnx")
    steady = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    pause = np.zeros(RATE // 3, np.float32)
    pieces = [chunk.audio_float_array for sentence in sentences for chunk in speaker.synthesize(sentence, steady)]
    return 0.8 * np.concatenate([part for piece in pieces for part in (piece, pause)])
