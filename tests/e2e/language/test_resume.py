"""A compile that was stopped goes on from its finished stages, and writes what an undisturbed one would."""

import json
import shutil
import signal
import subprocess
import tempfile
import time

import pytest
from tiny_models import build

SIZES = ("--context", 64, "--prefill", 16, "-v")  # -v names every stage that runs
FOUR_BITS = (*SIZES, "--quant", "16a4w", "--soc", "SA8295", "--shards", 2)


def files_of(bundle):
    """The manifest has a checksum of every other file."""
    return json.loads((bundle / "manifest.json").read_text())


def stage_of(bundle):
    return bundle.with_name(f".{bundle.name}.partial")


def stop_when(pattern, stop, hexcast, model, bundle, *options):
    """Stops a compile once its stage has a file like `pattern`, and returns what it printed."""
    command = [str(word) for word in (hexcast.path, "compile", model, *options, "-o", bundle)]
    # Not a pipe, which would fill while nothing reads it.
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stderr=log) as process:
            while process.poll() is None and not any(stage_of(bundle).glob(pattern)):
                time.sleep(0.002)
            process.send_signal(stop)
        log.seek(0)
        printed = log.read()
    assert process.returncode == -stop, printed
    return printed


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build("llama", tmp_path_factory.mktemp("resume") / "model", num_hidden_layers=4)


@pytest.fixture(scope="module")
def undisturbed(hexcast, model):
    hexcast("compile", model, *FOUR_BITS, "-o", model.with_name("whole.hexcast"))
    return files_of(model.with_name("whole.hexcast"))


def test_each_run_goes_on_from_the_last(hexcast, model, undisturbed, tmp_path):
    bundle = tmp_path / "out"

    def run_until(pattern, stop):
        return stop_when(pattern, stop, hexcast, model, bundle, *FOUR_BITS)

    printed = run_until("bundle/yardstick.safetensors", signal.SIGINT)
    assert "Smoothing" in printed
    assert str(stage_of(bundle)) in printed
    printed = run_until("scratch/layer_2_*", signal.SIGKILL)
    assert "resuming" in printed
    assert "Smoothing" not in printed
    first_layer = next(stage_of(bundle).glob("scratch/layer_0_*")).stat().st_mtime_ns
    run_until("bundle/weights.safetensors", signal.SIGKILL)
    assert next(stage_of(bundle).glob("scratch/layer_0_*")).stat().st_mtime_ns == first_layer
    run_until("bundle/htp/SA8295/head*", signal.SIGTERM)
    binary = "htp/SA8295/ar8_cl64_1_of_2.bin"
    written = (stage_of(bundle) / "bundle" / binary).stat().st_mtime_ns

    printed = hexcast("compile", model, *FOUR_BITS, "-o", bundle).stderr
    assert not any(stage in printed for stage in ("Rounding", "Calibrating", "Tuning", "Measuring"))
    assert (bundle / binary).stat().st_mtime_ns == written
    assert files_of(bundle) == undisturbed
    assert list(tmp_path.iterdir()) == [bundle]


@pytest.mark.parametrize("damaged", ["scratch/*.safetensors", "journal/????????????????"])
def test_a_damaged_stage_runs_again(damaged, hexcast, model, undisturbed, tmp_path):
    bundle = tmp_path / "out"
    stop_when("scratch/layer_2_*", signal.SIGKILL, hexcast, model, bundle, *FOUR_BITS)
    paths = sorted(stage_of(bundle).glob(damaged))
    assert len(paths) > 3
    for path in paths[::2]:
        path.write_bytes(path.read_bytes()[:-3])
    hexcast("compile", model, *FOUR_BITS, "-o", bundle)
    assert files_of(bundle) == undisturbed


def test_another_chip_keeps_the_quantized_model_and_no_stale_binary(hexcast, model, tmp_path):
    bundle = tmp_path / "out"
    stop_when("bundle/htp/SA8295/*.bin", signal.SIGKILL, hexcast, model, bundle, *SIZES, "--soc", "SA8295")
    assert "Calibrating" not in hexcast("compile", model, *SIZES, "-o", bundle).stderr
    assert not list(bundle.glob("htp/*"))


def test_changed_weights_start_afresh(hexcast, model, tmp_path):
    bundle, changed = tmp_path / "out", shutil.copytree(model, tmp_path / "model")
    stop_when("bundle/htp", signal.SIGKILL, hexcast, changed, bundle, *SIZES, "--soc", "SA8295")
    weights = bytearray((changed / "model.safetensors").read_bytes())
    weights[len(weights) // 8 * 4] ^= 1
    (changed / "model.safetensors").write_bytes(weights)
    printed = hexcast("compile", changed, *SIZES, "-o", bundle).stderr
    assert "resuming" not in printed
    assert "Calibrating" in printed
