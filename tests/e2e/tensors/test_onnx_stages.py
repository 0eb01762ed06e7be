"""What an ONNX model's compile shares with a language model's: 4-bit weights, resuming, and the tuner's cache."""

import signal

import onnx_cases
import pytest
from language.test_resume import files_of, stage_of, stop_when
from onnx_sketch import Compiled, Sketch


@pytest.fixture
def sketch():
    """The first branch hardly matters to the output, and the second decides it."""
    s = Sketch()
    x = s.Tanh(s.input("x", s.noise(1, 32, 128)))
    faint = s.MatMul(s.Relu(s.MatMul(x, s.noise(128, 512, scale=0.1))), s.noise(512, 64, scale=0.002))
    s.output("y", s.Add(faint, s.Tanh(s.MatMul(x, s.noise(128, 64, scale=0.5)))))
    return s


def samples_for(sketch):
    return [{"x": sketch.noise(1, 32, 128)} for _ in range(16)]


def test_four_bits_go_where_the_outputs_allow(hexcast, sketch, tmp_path):
    options = ("--quant", "16a4w", "--soc", "SM8650")
    compiled = Compiled(hexcast, sketch.model(), tmp_path, *options, samples=samples_for(sketch))
    assert compiled.report["components"] == [{"name": "network", "quant": "16a4w"}]
    assert len(compiled.report["widened"]) == 1
    all_at_8_bits = 128 * 512 + 512 * 64 + 128 * 64
    assert (tmp_path / "bundle/weights.safetensors").stat().st_size < 0.65 * all_at_8_bits
    for device in ("cpu", "sim", "htp"):
        assert compiled.under(20, {"x": sketch.noise(1, 32, 128)}, device) == {}


def test_a_stopped_compile_goes_on_unless_its_samples_have_changed(hexcast, sketch, tmp_path):
    options = ("--soc", "SM8650", "--soc", "SA8255", "--soc", "SM8550", "-v")
    Compiled(hexcast, sketch.model(), tmp_path, *options, samples=samples_for(sketch))
    [model] = tmp_path.glob("*.onnx")
    options = (*options, "--calib", tmp_path / "calib")
    bundle = tmp_path / "resumed"

    stop_when("bundle/htp/SA8255", signal.SIGKILL, hexcast, model, bundle, *options)
    printed = hexcast("compile", model, *options, "-o", bundle).stderr
    assert "resuming" in printed and "Compiling for the SM8550" in printed
    assert "Calibrating" not in printed and "for the SM8650" not in printed
    assert files_of(bundle) == files_of(tmp_path / "bundle")
    assert not stage_of(bundle).exists()

    stop_when("bundle/htp/SA8255", signal.SIGKILL, hexcast, model, bundle, *options)
    (tmp_path / "calib/03.npz").unlink()
    assert "resuming" not in hexcast("compile", model, *options, "-o", bundle).stderr


def test_the_tuner_asks_qnn_only_once_about_a_graph(hexcast, sketch, tmp_path):
    model = onnx_cases.save_model(onnx_cases.Case("", sketch.model(), {}, {}), tmp_path)

    def chosen_form():
        env = {"XDG_CACHE_HOME": tmp_path / "cache"}
        report = hexcast.json("compile", model, "--soc", "SA8255", "-o", tmp_path / "out", env=env)
        return report["targets"][0]["graphs"][0]["form"]

    first = chosen_form()
    kept = {file: int(file.read_text()) for file in (tmp_path / "cache/hexcast/tuning").iterdir()}
    assert len(set(kept.values())) == 2
    for file, cycles in kept.items():
        file.write_text(f"{10**9 - cycles}\n")
    assert chosen_form() != first, "the kept estimates decide"
    for file in kept:
        file.write_text("12")  # cut off
    assert chosen_form() == first
    assert {file: int(file.read_text()) for file in kept} == kept
