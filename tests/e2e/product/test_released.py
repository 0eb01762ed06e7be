"""What a release promised: its bundles open and give its results, and its graphs get no slower."""

import json
import shutil

import numpy as np
import onnx_cases
import pytest
from conftest import REPOSITORY
from onnx import helper

RELEASES = REPOSITORY.parent / "shared" / "data" / "released"
LEAST_DB = 30
ABSENT = [pytest.param(None, marks=pytest.mark.skip("../shared/data/released is not beside the repository"))]
BUNDLES = sorted(RELEASES.glob("*/*.hexcast"))


def every_bundle(test):
    params = [pytest.param(bundle, id=f"{bundle.parent.name}-{bundle.stem}") for bundle in BUNDLES]
    return pytest.mark.parametrize("bundle", params or ABSENT)(test)


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_text())


def released_results(bundle):
    """By device."""
    with np.load(bundle.parent / "results.npz") as results:
        keys = {key: key.split(".") for key in results}
        return {parts[-1]: results[key].astype(np.float32) for key, parts in keys.items() if parts[0] == bundle.stem}


def result_of(hexcast, bundle, release, folder, *options):
    if manifest_of(bundle)["family"] == "onnx":
        hexcast("run", bundle, "--input", release / "x.npy", "-o", folder / "out", *options)
        return np.load(folder / "out" / "y.npy")
    (folder / "text.txt").write_bytes(b"<s>" + (release / "text.txt").read_bytes())
    hexcast("eval", bundle, "--text", folder / "text.txt", "--logits", folder / "logits.npy", *options)
    return np.load(folder / "logits.npy")


@every_bundle
def test_a_released_bundle_gives_its_results_on_every_device(bundle, hexcast, tmp_path):
    results = released_results(bundle)
    assert "htp" in results
    for device, expected in results.items():
        found = result_of(hexcast, bundle, bundle.parent, tmp_path, "--device", device)
        assert onnx_cases.snr(expected, found) >= LEAST_DB, device


@every_bundle
def test_a_released_bundle_is_inspected_whole(bundle, hexcast, tmp_path):
    def graphs(description):
        return {target["soc"]: [graph["name"] for graph in target["graphs"]] for target in description["targets"]}

    manifest, found = manifest_of(bundle), hexcast.json("inspect", bundle)
    assert (found["quant"], graphs(found)) == (manifest["quant"], graphs(manifest))
    hexcast("inspect", bundle, "--html", tmp_path / "report.html")
    for soc in graphs(manifest):
        assert soc in hexcast("inspect", bundle).stdout
        assert soc in (tmp_path / "report.html").read_text()


@every_bundle
def test_a_released_bundle_takes_another_chip(bundle, hexcast, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / bundle.name, copy_function=shutil.copyfile)
    adding = ("compile", copy, "--soc", "SM8550")
    if manifest_of(bundle).get("npu_only"):
        assert "deployed copy" in hexcast.error(*adding)
        return
    (old,) = (target["soc"] for target in manifest_of(bundle)["targets"])
    assert {target["soc"] for target in hexcast.json(*adding)["targets"]} == {old, "SM8550"}
    for soc in (old, "SM8550"):
        found = result_of(hexcast, copy, bundle.parent, tmp_path, "--device", "htp", "--soc", soc)
        assert onnx_cases.snr(released_results(bundle)["htp"], found) >= LEAST_DB, soc


# QNN 2.51's estimates for the SA8255, with the probes for overflow and the masks that hide scores of any size.
DECODER_CYCLES = {
    "ar8_cl128_1_of_1": 74_929,
    "ar32_cl128_1_of_1": 103_047,
    "ar16_cl128_1_of_1": 77_894,
    "head_ar16": 8_479,
}
NETWORK_CYCLES = {"fp16": 72_075, "16a8w": 66_304}
MOST_GROWTH = 1.03


def cycles_of(description):
    (target,) = description["targets"]
    return {graph["name"]: graph["cycles"] for graph in target["graphs"]}


def test_a_tiny_decoder_takes_no_more_cycles_than_it_did(hexcast, tiny_bundle):
    cycles = cycles_of(hexcast.json("inspect", tiny_bundle("qwen3", "--soc", "SA8255")))
    for name, pinned in DECODER_CYCLES.items():
        assert 0 < cycles[name] <= pinned * MOST_GROWTH, cycles


def encoder_layer():
    """A convolution, masked attention, a norm and an MLP, and a function that makes inputs for them."""
    random = np.random.default_rng(0)
    tokens, width, heads = 64, 64, 4
    nodes = []

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def sample():
        seen = np.arange(tokens) < random.integers(tokens // 2, tokens)
        image = random.normal(size=(1, 3, 32, 32))
        return {"image": image.astype(np.float32), "mask": seen.astype(np.float32).reshape(1, 1, 1, tokens)}

    constants = {name: random.normal(size=(width, width)) / 8 for name in ("q", "k", "v", "up", "down")}
    constants |= {"patch": random.normal(size=(width, 3, 4, 4)) / 7, "gain": np.ones(width)}
    constants |= {"one": 1, "quarter": 0.25, "least": np.finfo(np.float32).min}
    constants = {name: np.float32(value) for name, value in constants.items()}
    constants |= {"flat": [1, width, tokens], "split": [1, tokens, heads, -1], "joined": [1, tokens, width]}

    x = op("Transpose", op("Reshape", op("Conv", "image", "patch", strides=[4, 4]), "flat"), perm=[0, 2, 1])
    q, k, v = (
        op("Transpose", op("Reshape", op("MatMul", x, name), "split"), perm=order)
        for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    scores = op("Add", op("Mul", op("MatMul", q, k), "quarter"), op("Mul", op("Sub", "one", "mask"), "least"))
    mixed = op("Reshape", op("Transpose", op("MatMul", op("Softmax", scores), v), perm=[0, 2, 1, 3]), "joined")
    normed = op("LayerNormalization", op("Add", x, mixed), "gain")
    y = op("MatMul", op("Gelu", op("MatMul", normed, "up")), "down")
    return onnx_cases.make_model(nodes, sample(), [y], constants), sample


@pytest.mark.parametrize("quant", NETWORK_CYCLES)
def test_a_tiny_onnx_model_takes_no_more_cycles_than_it_did(quant, hexcast, tmp_path):
    model, sample = encoder_layer()
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "calib").mkdir()
    for index in range(8):
        np.savez(tmp_path / "calib" / f"{index}.npz", **sample())
    options = ("--soc", "SA8255", "--strict", "--quant", quant, "--calib", "calib")
    cycles = cycles_of(hexcast.json("compile", "model.onnx", *options, cwd=tmp_path))
    assert 0 < sum(cycles.values()) <= NETWORK_CYCLES[quant] * MOST_GROWTH


def released(name):
    if not RELEASES.exists():
        pytest.skip("../shared/data/released is not beside the repository")
    return RELEASES / "b89acaa" / name


def test_a_released_bundle_gives_up_its_samples_with_its_next_chip(hexcast, tmp_path):
    bundle = released("format3-16a8w.hexcast")
    assert "holds none" in hexcast("compile", bundle, "--soc", "SM8550", "-o", tmp_path / "b").stderr
    assert (bundle / "yardstick.safetensors").exists() and not (tmp_path / "b/yardstick.safetensors").exists()


def test_auto_does_not_run_binaries_that_cannot_see_an_overflow(hexcast, chip):
    bundle = released("format1-16a8w.hexcast")
    chip.identify(soc_id=557)  # an SM8650
    result = chip(hexcast, "run", bundle, "-p", "Hello", "-n", 1, "--json")
    assert json.loads(result.stdout)["device"] == "cpu" and "cannot see an overflow" in result.stderr
