"""Fixtures for the tests that drive the built program."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import caches
import pytest
import stand_ins

pytest_plugins = ["bundles", "deployments", "schedule"]

REPOSITORY = Path(__file__).resolve().parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Hexcast:
    """Runs the program. `env` is laid over our own environment, and a value of None removes a variable."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *args, check=True, env=None, timeout=900, **options):
        merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        command = [str(self.path), *map(str, args)]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", env=merged, timeout=timeout, **options)
        if check:
            assert result.returncode == 0, f"{' '.join(command)} ended with {result.returncode}:\n{result.stderr}"
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def error(self, *args, **options):
        """The message of a run that must fail cleanly: status 1, one error, and nothing on stdout."""
        result = self(*args, check=False, **options)
        assert result.returncode == 1, f"ended with {result.returncode}:\n{result.stderr}"
        assert result.stdout == ""
        assert result.stderr.count("error:") == 1, result.stderr
        return result.stderr


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """shared(name, make, *arguments) is a folder that is made once for all workers: copy it to change it."""
    base = tmp_path_factory.getbasetemp()
    return functools.partial(caches.made_once, base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)


@pytest.fixture(scope="session", autouse=True)
def cache_home(shared):
    """What hexcast caches serves the rest of the run, and neither comes from the user's cache nor ends up there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared("cache", caches.fill_cache_home)))
        yield


@pytest.fixture(scope="session")
def hexcast():
    path = Path(os.environ.get("HEXCAST") or REPOSITORY / "build" / "hexcast").resolve()
    assert path.is_file(), f"{path} is missing: run make, or set HEXCAST"
    return Hexcast(path)


@pytest.fixture(scope="session")
def browser():
    """The system's Chromium, headless, as Playwright's Browser: use `with browser.new_page() as page`."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "chromium is missing: run scripts/install-packages.sh e2e"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as chromium:
        yield chromium


@pytest.fixture(scope="session")
def smollm2():
    """The real model's folder in the hub cache."""
    import huggingface_hub as hub
    from huggingface_hub.constants import HF_HUB_OFFLINE

    # A mirror's "main" can name a commit that it does not serve.
    revision = None if HF_HUB_OFFLINE else hub.model_info(SMOLLM2).sha
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    paths = [hub.hf_hub_download(SMOLLM2, name, revision=revision) for name in names]
    return Path(paths[0]).parent


@pytest.fixture(scope="session")
def eval_text():
    path = REPOSITORY.parent / "shared" / "data" / "eval.txt"
    if not path.is_file():
        pytest.skip("../shared/data/eval.txt is not beside the repository")
    return path


@pytest.fixture(scope="session")
def tiny_model(shared):
    """tiny_model("llama" | "qwen2" | "qwen3") is a model folder that all tests share: copy it to change it."""
    import tiny_models

    def build(folder, family):
        tiny_models.build(family, folder / f"tiny-{family}")

    return lambda family: shared("model", build, family) / f"tiny-{family}"


@pytest.fixture(scope="session")
def sample_text(tmp_path_factory):
    """A file that holds tiny_models.SAMPLE_TEXT."""
    import tiny_models

    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(tiny_models.SAMPLE_TEXT, encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def tiny_bundle(hexcast, tiny_model, shared):
    """tiny_bundle(family, *options) is a bundle that all tests share: context 128 and prefill 32, unless told."""

    def build(folder, family, *options):
        hexcast("compile", tiny_model(family), *options, "-o", folder / f"{family}.hexcast")

    def bundle(family, *options):
        sizes = () if "--context" in options else ("--context", 128, "--prefill", 32)
        return shared("bundle", build, family, *sizes, *options) / f"{family}.hexcast"

    return bundle


@pytest.fixture
def our_logits(hexcast, sample_text, tmp_path):
    """Of a bundle or a checkpoint, on the sample text."""
    import numpy as np
    import tiny_models

    def run(model, *options, tokens=tiny_models.TOKENS):
        saved = tmp_path / "logits.npy"
        hexcast("eval", model, "--text", sample_text, "--tokens", tokens, "--logits", saved, *options)
        return np.load(saved)

    return run


@pytest.fixture
def kl_of(our_logits, tiny_model):
    """The KL divergence of a tiny bundle's logits from transformers' own."""
    import tiny_models

    def measure(family, bundle, *options, tokens=tiny_models.TOKENS):
        ids = tiny_models.token_ids(tiny_model(family))[:tokens]
        expected = tiny_models.reference_logits(tiny_model(family), ids)
        return tiny_models.mean_kl(expected, our_logits(bundle, *options, tokens=tokens))

    return measure


@pytest.fixture(scope="session")
def faulty(hexcast, shared):
    """The stand-in's folder, and the environment that it needs."""
    real = next((hexcast.path.parent / "qnn").resolve().rglob("libQnnHtp.so"))

    def build(folder):
        stand_ins.build_library(folder / "libQnnHtp.so", REPOSITORY / "tests/e2e/faulty_qnn.cpp")
        (folder / "libQnnSystem.so").symlink_to(real.with_name("libQnnSystem.so"))

    return shared("qnn", build), {"REAL_QNN": real}


@pytest.fixture(scope="session")
def chip_parts(shared):
    return shared("chip", stand_ins.build_parts)


@pytest.fixture
def chip(chip_parts, faulty, tmp_path_factory):
    return stand_ins.Chip(tmp_path_factory.mktemp("device"), chip_parts, faulty)


@pytest.fixture(scope="session")
def sharded_bundle(tiny_bundle):
    """For that chip, and with binaries that the emulator can load."""
    return tiny_bundle("llama", "--soc", "SA8255", "--no-share", "--shards", "2")
