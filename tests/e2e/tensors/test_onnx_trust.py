"""Right or refused: models that fp16 or fixed point would get wrong without a word, against ONNX Runtime."""

import json
import re
import subprocess

import numpy as np
import onnx_cases
import pytest
from conftest import REPOSITORY
from onnx import TensorProto
from onnx_cases import snr

from tensors.test_onnx_lowering import as_float, ints, model_of, step

RANDOM = np.random.default_rng(3)
F = np.float32


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(3).bit_generator.state


def normal(*shape, scale=1.0):
    return (RANDOM.normal(size=shape) * scale).astype(F)


def dense(source, inputs, outputs, scale=1.0):
    return step("MatMul", source, normal(inputs, outputs, scale=scale / inputs**0.5))


def whole(source):
    return step("Cast", source, to=TensorProto.INT64)


class Compiled:
    def __init__(self, hexcast, folder, steps, inputs, *options, soc="SM8650"):
        self.hexcast, self.folder, self.model = hexcast, folder, model_of(steps, inputs)
        self.onnx = onnx_cases.save_model(onnx_cases.Case("m", self.model, inputs, {}), folder)
        self.bundle = folder / "m.hexcast"
        self.report = hexcast.json("compile", self.onnx, "--soc", soc, *options, "-o", self.bundle)
        self.target = self.report["targets"][0]

    def flags(self, inputs):
        return onnx_cases.input_flags(inputs, self.folder)

    def run(self, inputs, device="htp", **options):
        """ONNX Runtime's outputs and ours, as pairs."""
        self.hexcast("run", self.bundle, *self.flags(inputs), "--device", device, "-o", self.folder / "out", **options)
        expected = onnx_cases.onnx_runtime_outputs(self.model, inputs)
        return {name: (value, np.load(self.folder / "out" / f"{name}.npy")) for name, value in expected.items()}

    def snr(self, inputs, device="htp"):
        return min(snr(*pair) for pair in self.run(inputs, device).values())

    def refusal(self, inputs, device="htp"):
        return self.hexcast.error("run", self.bundle, *self.flags(inputs), "--device", device)


def samples(folder, *feeds):
    (folder / "calib").mkdir()
    for index, feed in enumerate(feeds):
        np.savez(folder / "calib" / f"{index:02}.npz", **feed)
    return "--calib", folder / "calib"


@pytest.mark.parametrize(("soc", "bits"), [("SM8650", 0), ("SM8550", 16), ("SM8350", 8)])
def test_the_table_of_trust_foresees_what_the_emulator_gets_wrong(hexcast, soc, bits):
    result = subprocess.run([hexcast.path.parent / "sweep", soc, str(bits), "quick"], capture_output=True, text=True)
    assert result.returncode == 0, [
        line for line in result.stdout.splitlines() if "UNFORESEEN" in line
    ] or result.stderr
    if bits == 0:
        sources = "".join(path.read_text() for path in (REPOSITORY / "src/backend/htp/lower/tensor").glob("*.cpp"))
        lowered = set(re.findall(r"^ +(?:\{|case )Op::(\w+)", sources, re.MULTILINE))
        right = set(re.findall(r"^(\w+).*: right from", result.stdout, re.MULTILINE))
        assert len(lowered) > 70 and lowered - right - {"ArgMax", "ArgMin", "TopK"} == set()


def test_integers_and_what_is_made_of_them_stay_exact(hexcast, tmp_path):
    head = normal(8, 66000, scale=0.1)
    x = normal(1, 8)
    head[:, 65900] = x[0]
    best = step("ArgMax", step("MatMul", "x", head), axis=1)
    angles = step("Mul", as_float("position"), F([[1.0, 0.37, 0.11, 0.013]]))
    steps = {
        "token": best,
        "offset": step("Mul", best, "position"),
        "packed": step("Concat", step("ReduceMax", dense("x", 8, 16)), as_float(best), axis=1),
        "count": step("ReduceSum", as_float("mask"), ints(1)),
        "bin": as_float(whole(step("Mul", "level", F(1000.3)))),
        "turned": step("Mul", dense("x", 8, 4), step("Sin", angles)),
    }
    inputs = {
        "x": x,
        "position": np.array([[70001]]),
        "mask": (np.arange(5001) != 7)[None].astype(np.int64),
        "level": RANDOM.uniform(0, 9, (1, 64)).astype(F),
    }
    compiled = Compiled(hexcast, tmp_path, steps, inputs)
    pairs = compiled.run(inputs)
    assert compiled.target["npu_share"] > 0.99 and pairs["token"][1] == 65900
    assert all(np.array_equal(*pairs[name]) for name in ("token", "offset", "count", "bin"))
    assert pairs["packed"][1][0, 1] == 65900 and snr(*pairs["turned"]) > 45


@pytest.mark.parametrize("calibrated", [False, True])
def test_an_index_that_a_product_packs_from_bits_is_exact(hexcast, tmp_path, calibrated):
    bits = as_float(step("Greater", dense("x", 16, 13), F(0)))
    calib = samples(tmp_path, *({"x": normal(32, 16)} for _ in range(6))) if calibrated else ()
    steps = {"index": whole(step("MatMul", bits, F(2 ** np.arange(13))))}
    inputs = {"x": normal(32, 16)}
    expected, found = Compiled(hexcast, tmp_path, steps, inputs, *calib).run(inputs)["index"]
    assert expected.max() > 4096 and np.count_nonzero(expected != found) <= 2  # near ties among the bits


def test_a_difference_of_nearly_equal_inputs_keeps_its_digits(hexcast, tmp_path):
    inputs = {"now": 200 + normal(8, 16, scale=0.05), "before": 200 + normal(8, 16, scale=0.05)}
    steps = {
        "change": dense(step("Sub", "now", "before"), 16, 16),
        "offset": step("MatMul", step("Sub", "now", F(200)), np.abs(normal(16, 16))),
    }
    compiled = Compiled(hexcast, tmp_path, steps, inputs)
    assert compiled.target["npu_share"] == 1 and compiled.snr(inputs) > 45


def test_a_distance_that_cancels_is_refused_and_then_right_with_one_sample(hexcast, tmp_path):
    weights = normal(32, 32)
    steps = {"y": step("Abs", step("Sub", step("MatMul", "a", weights), step("MatMul", "b", weights)))}
    far = {"a": normal(4, 32), "b": normal(4, 32)}
    near = far | {"b": far["a"] + normal(4, 32, scale=1e-3)}
    compiled = Compiled(hexcast, tmp_path, steps, far)
    assert compiled.target["npu_share"] == 1 and compiled.snr(far) > 45
    assert "a difference of only" in compiled.refusal(near)
    assert Compiled(hexcast, tmp_path, steps, near, *samples(tmp_path, near)).snr(near) > 30


def biased_attention():
    scores = step("MatMul", dense("x", 16, 16, scale=0.5), step("Transpose", "x", perm=[0, 2, 1]))
    return {"y": step("MatMul", step("Softmax", step("Add", scores, "bias")), "x")}


def test_a_bias_of_scores_may_have_any_level(hexcast, tmp_path):
    x, seen = normal(1, 16, 16), np.arange(16) < 11
    compiled = Compiled(hexcast, tmp_path, biased_attention(), {"x": x, "bias": np.zeros((1, 16, 16), F)})
    padded = np.where(seen[:, None] & seen, 0, -1e4)
    two_levels = np.where(np.tri(16) > 0, 0, -1e9) + np.where(seen[::-1], 0, -1e5)
    for bias in (padded, two_levels, np.tile(np.arange(5000, 5016) / 2, (16, 1))):
        assert compiled.snr({"x": x, "bias": F(bias[None])}) > 40


def test_a_mask_that_no_sample_uses_still_hides(hexcast, tmp_path):
    feeds = [{"x": normal(1, 16, 16), "bias": np.zeros((1, 1, 16), F)} for _ in range(7)]
    compiled = Compiled(hexcast, tmp_path, biased_attention(), feeds[0], *samples(tmp_path, *feeds[1:]))
    assert compiled.snr(feeds[0] | {"bias": F([[[0] * 9 + [-1e9] * 7]])}) > 30


def test_columns_of_one_input_are_guarded_apart(hexcast, tmp_path):
    def rows(scale):
        return {"x": np.concatenate([F(RANDOM.integers(0, 5000, (8, 1))), normal(8, 16, scale=scale)], axis=1)}

    ids = whole(step("Slice", "x", ints(0), ints(1), ints(1)))
    features = dense(step("Slice", "x", ints(1), ints(17), ints(1)), 16, 8)
    steps = {"y": step("Add", step("Gather", normal(5000), ids), features)}
    compiled = Compiled(hexcast, tmp_path, steps, rows(1), *samples(tmp_path, *(rows(1) for _ in range(6))))
    assert compiled.snr(rows(1)) > 35 and "was calibrated for" in compiled.refusal(rows(20))


def test_bytes_are_guarded_in_fixed_point(hexcast, tmp_path):
    dark = [{"image": RANDOM.integers(0, 32, (8, 16), np.uint8)} for _ in range(7)]
    steps = {"y": dense(as_float("image"), 16, 16)}
    compiled = Compiled(hexcast, tmp_path, steps, dark[0], *samples(tmp_path, *dark[1:]))
    assert compiled.snr(dark[0]) > 35 and "the input image" in compiled.refusal({"image": dark[0]["image"] * 8})


def test_ops_with_narrow_domains_take_safe_forms_on_the_npu(hexcast, tmp_path):
    wide = step("Mul", "x", F(60))
    steps = {
        "exp": step("Exp", step("Neg", step("Abs", wide))),
        "softplus": step("Softplus", wide),
        "log_softmax": step("LogSoftmax", wide),
        "share": step("Div", wide, step("Add", step("Abs", wide), F(20000))),
        "conv": step("Conv", "x", normal(8, 8, 5), dilations=[7], pads=[14, 14]),
    }
    inputs = {"x": normal(1, 8, 48)}
    compiled = Compiled(hexcast, tmp_path, steps, inputs, "--strict")
    assert compiled.target["cpu_nodes"] == []
    assert compiled.snr(inputs) > 45 and compiled.snr(inputs, "sim") > 45


def test_only_the_nodes_that_overflow_leave_the_npu(hexcast, tmp_path):
    sides = step("Mul", step("Sigmoid", dense("x", 64, 64)), F(3000))
    steps = {"y": dense(step("Mul", step("Mul", sides, sides), F(1e-6)), 64, 64)}
    inputs = {"x": normal(256, 64)}
    compiled = Compiled(hexcast, tmp_path, steps, inputs)
    assert {node["op"] for node in compiled.target["cpu_nodes"] if "range" in node["reason"]} == {"Mul"}
    assert compiled.target["npu_share"] >= 0.5 and compiled.snr(inputs) > 40
    message = hexcast.error("compile", compiled.onnx, "--soc", "SM8650", "--strict", "-o", tmp_path / "strict")
    assert "range that the NPU gets right" in message


def test_a_logarithm_of_silence_is_right(hexcast, tmp_path):
    power = step("MatMul", step("Mul", "x", "x"), np.abs(normal(32, 8)))
    inputs = {"x": normal(8, 32) * F([[1], [0], [1e-2], [1], [0], [1], [1], [1]])}
    compiled = Compiled(hexcast, tmp_path, {"y": step("Log", step("Add", power, F(1e-12)))}, inputs)
    assert compiled.target["npu_share"] == 1 and compiled.snr(inputs) > 45


@pytest.mark.parametrize("joins", [True, False])
def test_small_values_beside_large_ones_keep_their_own_scale(hexcast, tmp_path, joins):
    if joins:
        y = step("Concat", dense("x", 32, 4, scale=500), step("Tanh", dense("x", 32, 6)), axis=1)
    else:
        y = step("Mul", step("Tanh", dense("x", 32, 10)), F([500] * 4 + [1] * 6))
    calib = samples(tmp_path, *({"x": normal(64, 32)} for _ in range(8)))
    inputs = {"x": normal(64, 32)}
    compiled = Compiled(hexcast, tmp_path, {"y": y}, inputs, "--quant", "8a8w", *calib)
    expected, found = compiled.run(inputs)["y"]
    assert compiled.target["npu_share"] == 1
    assert snr(expected[:, 4:], found[:, 4:]) > max(28, compiled.target["snr_db"] - 6)


def test_near_ties_and_silence_on_noise_are_no_faults(hexcast, tmp_path):
    weights = normal(64, 500, scale=0.125)
    scores = step("Sigmoid", step("Sub", step("MatMul", "x", weights), F(14)))
    picked = step("Gather", normal(500, 4), step("ArgMax", scores, axis=1, keepdims=0))
    inputs = {"x": normal(64, 64) + 20 * weights[:, :64].T}
    compiled = Compiled(hexcast, tmp_path, {"scores": scores, "picked": picked}, inputs)
    assert compiled.target["npu_share"] == 1 and compiled.target["snr_db"] > 40
    assert compiled.snr(inputs) > 40


def test_both_branches_of_a_choice_are_measured(hexcast, tmp_path):
    large = step("Mul", step("Tanh", dense("x", 32, 32)), F(1000))
    y = step("Where", "plain", dense("x", 32, 32), step("Sqrt", step("Mul", large, large)))
    inputs = {"x": normal(4, 32), "plain": np.array(False)}
    assert Compiled(hexcast, tmp_path, {"y": y}, inputs).snr(inputs) > 45


@pytest.fixture(scope="module")
def loudness(hexcast, tmp_path_factory):
    """The power of a spectrum between two products, which overflows fp16 for 16-bit sound."""
    spectrum = dense("sound", 128, 256)
    steps = {"y": step("Sqrt", step("MatMul", step("Mul", spectrum, spectrum), np.abs(normal(256, 8, scale=0.01))))}
    return steps, Compiled(hexcast, tmp_path_factory.mktemp("loudness"), steps, {"sound": normal(16, 128)})


@pytest.mark.parametrize("scale", [5000, 1e-6])
def test_an_input_outside_its_range_is_refused_and_then_right_with_one_sample(hexcast, loudness, tmp_path, scale):
    steps, compiled = loudness
    low, high = compiled.report["sizes"][0]["inputs"][0]["range"]
    assert low < -6 and 6 < high < 5000 and compiled.snr({"sound": normal(16, 128, scale=2)}) > 45
    odd = {"sound": normal(16, 128, scale=scale)}
    for device in ("htp", "sim"):
        message = compiled.refusal(odd, device)
        assert all(
            word in message for word in ("the input sound", f"{odd['sound'].max():.4g}", f"{high:.4g}", "--calib")
        )
    assert compiled.snr(odd, "cpu") > 90

    calibrated = Compiled(hexcast, tmp_path, steps, odd, *samples(tmp_path, odd))
    assert calibrated.target["npu_share"] > 0.9
    assert calibrated.snr(odd) > 30 and calibrated.snr({"sound": normal(16, 128, scale=1.2 * scale)}) > 30


def test_auto_gives_the_cpu_only_the_inputs_that_are_out_of_range(hexcast, chip, loudness, tmp_path):
    steps, _ = loudness
    usual, loud = {"sound": normal(16, 128)}, {"sound": normal(16, 128, scale=5000)}
    compiled = Compiled(hexcast, tmp_path, steps, usual, soc="SA8255")
    for index, feed in enumerate((loud, usual, loud, usual)):
        np.savez(tmp_path / f"{index}.npz", **feed)
    (tmp_path / "list.txt").write_text("0.npz\n1.npz\n2.npz\n3.npz\n")
    options = ("--input-list", tmp_path / "list.txt", "--reference", compiled.onnx, "--json")
    result = chip(hexcast, "eval", compiled.bundle, *options)
    report = json.loads(result.stdout)
    assert (report["device"], report["cpu_fallbacks"]) == ("htp", 2) and 45 < report["snr_db"] < 90
    assert result.stderr.count("running on the CPU: the input sound") == 1


def test_eval_gives_the_true_error_on_the_users_inputs(hexcast, loudness):
    _, compiled = loudness
    inputs = {"sound": normal(16, 128)}
    command = ("eval", compiled.bundle, *compiled.flags(inputs), "--device", "htp")
    report = hexcast.json(*command, "--reference", compiled.onnx)
    assert report["outputs"][0]["name"] == "y" and report["snr_db"] == pytest.approx(compiled.snr(inputs), abs=0.1)
    strict = hexcast(*command, "--reference", compiled.onnx, "--min-snr", 99, check=False)
    assert strict.returncode == 1 and "under the limit of 99" in strict.stderr
    assert "--reference" in hexcast(*command, check=False).stderr


@pytest.mark.parametrize("soc", ["SM8650", "SM8635"])
def test_weights_that_8_bits_would_spoil_get_more(hexcast, tmp_path, soc):
    weights = normal(64, 16, scale=0.01)
    weights[0] = 1  # it meets an input that is always 0, and takes up its rows' steps
    feeds = [{"x": normal(32, 64) * (np.arange(64) > 0).astype(F)} for _ in range(9)]
    compiled = Compiled(
        hexcast, tmp_path, {"y": step("MatMul", "x", weights)}, feeds[0], *samples(tmp_path, *feeds[1:]), soc=soc
    )
    assert compiled.target["npu_share"] == 1 and compiled.snr(feeds[0]) > 35
    # The CPU's integer kernels hold a row's weights in 16 bits, where 8 would leave some 12 dB.
    assert compiled.snr(feeds[0], "cpu") > 55


@pytest.mark.parametrize("device", ["cpu", "sim", "htp"])
def test_bad_values_are_errors_that_name_the_input_or_the_node(hexcast, bad_values, device):
    compiled, inputs = bad_values
    assert compiled.snr(inputs, device) > 45
    for number, word in ((np.nan, "NaN"), (-np.inf, "infinite")):
        x = inputs["x"].copy()
        x[0, 3] = number
        assert f"the input x is {word} at element 3" in compiled.refusal(inputs | {"x": x}, device)
    for index in (16, -17, 2**40):
        message = compiled.refusal(inputs | {"index": ints(0, index)}, device)
        assert "picked" in message and str(index) in message and "out of range" in message


@pytest.fixture(scope="module")
def bad_values(hexcast, tmp_path_factory):
    inputs = {"x": normal(4, 16), "index": ints(-16, 15)}
    steps = {"picked": step("Gather", dense("x", 16, 16), "index", axis=1)}
    compiled = Compiled(hexcast, tmp_path_factory.mktemp("bad"), steps, inputs)
    assert compiled.target["cpu_nodes"] == []
    return compiled, inputs


def test_an_infinity_of_the_models_own_is_handed_on(hexcast, tmp_path):
    inputs = {"x": normal(4, 16)}
    compiled = Compiled(
        hexcast, tmp_path, {"y": step("Log", step("Mul", step("Abs", dense("x", 16, 4)), F([1, 0, 1, 1])))}, inputs
    )
    expected, found = compiled.run(inputs)["y"]
    assert np.all(found[:, 1] == -np.inf) and snr(expected[:, ::2], found[:, ::2]) > 35


def test_a_sum_over_pairs_costs_no_more_than_adding_them(hexcast, tmp_path):
    inputs = {name: normal(1, 40, 300) for name in ("re", "im")}
    pairs = step("Concat", *(step("Unsqueeze", name, ints(3)) for name in inputs), axis=3)
    summed = step("ReduceSum", step("Mul", pairs, pairs), ints(3), keepdims=0)
    added = step("Add", step("Mul", "re", "re"), step("Mul", "im", "im"))
    first, second = (
        Compiled(hexcast, tmp_path / name, {"y": y}, inputs, soc="SA8255") for name, y in (("a", summed), ("b", added))
    )
    assert first.target["graphs"][0]["cycles"] < 1.2 * second.target["graphs"][0]["cycles"] and first.snr(inputs) > 45
