"""Compiling ONNX models: rewrites, recipes, sizes, partitions, and the real models."""

import resource
import shutil

import numpy as np
import onnx
import onnx_cases
import onnx_models
import pytest
from onnx import helper
from onnx_cases import snr

TOKENS = 16


def arrays(folder, samples):
    folder.mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:02}.npz", **sample)
    return folder


def outputs_of(hexcast, bundle, inputs, folder, device):
    hexcast("run", bundle, *onnx_cases.input_flags(inputs, folder), "--device", device, "-o", folder / device)
    return {path.stem: np.load(path) for path in (folder / device).glob("*.npy")}


def snr_of(hexcast, model, bundle, inputs, folder, device="htp"):
    expected = onnx_cases.onnx_runtime_outputs(onnx.load(model), inputs)
    found = outputs_of(hexcast, bundle, inputs, folder, device)
    return min(snr(expected[name], found[name]) for name in expected)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A small encoder and a small image model, as PyTorch writes them without folding anything."""
    import torch
    import transformers
    from torch import nn

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("exported")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    config = transformers.BertConfig(vocab_size=50, **sizes, initializer_range=0.2, attn_implementation="eager")

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.bert = transformers.BertModel(config, add_pooling_layer=False)

        def forward(self, ids, mask):
            return self.bert(ids, mask).last_hidden_state

    class Images(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
            self.block = nn.Sequential(
                nn.Conv2d(16, 16, 3, 1, 1), nn.BatchNorm2d(16), nn.GELU(), nn.Conv2d(16, 16, 1), nn.GELU("tanh")
            )
            self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 32, 1), nn.Sigmoid())
            self.head = nn.Linear(32, 10)

        def forward(self, x):
            x = self.stem(x)
            x = torch.cat([x + self.block(x), x], 1) * self.gate(x)
            return self.head(x.mean((2, 3)))

    images = Images()
    images(torch.randn(8, 3, 32, 32) * 2 + 1)  # gives the batch norms something to do
    options = {"opset_version": 14, "dynamo": False, "do_constant_folding": False, "output_names": ["y"]}
    ids = torch.ones(1, 8, dtype=torch.long)
    open_tokens = {name: {1: "tokens"} for name in ("ids", "mask", "y")}
    torch.onnx.export(
        Encoder().eval(),
        (ids, ids),
        folder / "encoder.onnx",
        input_names=["ids", "mask"],
        dynamic_axes=open_tokens,
        **options,
    )
    torch.onnx.export(images.eval(), torch.zeros(1, 3, 32, 32), folder / "images.onnx", input_names=["x"], **options)
    return folder


def text(seed, tokens=TOKENS):
    random = np.random.default_rng(seed)
    mask = np.arange(tokens) < random.integers(tokens // 2, tokens)
    return {"ids": random.integers(0, 50, (1, tokens)), "mask": mask[None].astype(np.int64)}


def picture(seed):
    return {"x": np.random.default_rng(seed).normal(size=(1, 3, 32, 32)).astype(np.float32)}


def chain(folder, *ops, width=64, constants=None):
    """Each op is (type, further inputs...), and reads the result of the one before."""
    names = ["x", *(f"step{index}" for index in range(len(ops) - 1)), "y"]
    nodes = [
        helper.make_node(op[0], [names[i], *op[1:]], [names[i + 1]], name=f"{op[0]}_{i}") for i, op in enumerate(ops)
    ]
    inputs = {"x": np.random.default_rng(0).normal(size=(width, width)).astype(np.float32)}
    model = onnx_cases.make_model(nodes, inputs, ["y"], constants)
    return onnx_cases.save_model(onnx_cases.Case("chain", model, inputs, {}), folder), inputs


def matrix(width):
    return (np.random.default_rng(1).normal(size=(width, width)) / width**0.5).astype(np.float32)


def test_exporters_spellings_become_single_ops(hexcast, exported, tmp_path):
    ops = hexcast.json("compile", exported / "encoder.onnx", "--shape", f"tokens={TOKENS}", "-o", tmp_path / "e")[
        "sizes"
    ][0]["ops"]
    assert [ops.get(op, 0) for op in ("Attention", "LayerNorm", "Gelu", "Linear", "Softmax", "Erf")] == [
        2,
        5,
        2,
        12,
        0,
        0,
    ]
    assert snr_of(hexcast, exported / "encoder.onnx", tmp_path / "e", text(0), tmp_path, "cpu") > 90

    ops = hexcast.json("compile", exported / "images.onnx", "-o", tmp_path / "i")["sizes"][0]["ops"]
    assert [ops.get(op, 0) for op in ("Transpose", "Conv", "Gelu", "Mul", "Add")] == [1, 4, 2, 1, 1]
    assert snr_of(hexcast, exported / "images.onnx", tmp_path / "i", picture(0), tmp_path, "cpu") > 90


@pytest.mark.parametrize(
    ("name", "quant", "soc", "least_db"),
    [
        ("encoder", "fp16", "SM8475", 45),
        ("encoder", "16a8w", "SM8650", 30),
        ("encoder", "16a8w", "SM8350", 25),
        ("images", "fp16", "SM8850", 45),
        ("images", "8a8w", "QCS6490", 28),
    ],
)
def test_a_recipe_holds_on_other_inputs_and_reports_its_error(hexcast, exported, tmp_path, name, quant, soc, least_db):
    draw, shape = (text, ("--shape", f"ids=1x{TOKENS}")) if name == "encoder" else (picture, ())
    samples = arrays(tmp_path / "samples", map(draw, range(8)))
    model, bundle = exported / f"{name}.onnx", tmp_path / "b"
    report = hexcast.json(
        "compile", model, *shape, "--soc", soc, "--quant", quant, "--calib", samples, "--strict", "-o", bundle
    )
    (target,) = report["targets"]
    assert (report["measured_with"], target["measured_on"], len(target["graphs"])) == ("held-out", "emulator", 1)
    assert {node["op"] for node in target["cpu_nodes"]} <= {"Gather", "Cast"}
    assert snr_of(hexcast, model, bundle, draw(99), tmp_path) > least_db
    if quant != "fp16":  # the last three samples were held out
        held_out = min(snr_of(hexcast, model, bundle, draw(seed), tmp_path) for seed in (5, 6, 7))
        assert held_out == pytest.approx(target["outputs"][0]["snr_db"], abs=0.5)
    assert least_db < snr_of(hexcast, model, bundle, draw(99), tmp_path, "sim") < 80


def test_sizes_share_one_set_of_weights(hexcast, exported, tmp_path):
    model, samples = exported / "encoder.onnx", arrays(tmp_path / "samples", map(text, range(4)))
    common = ("compile", model, "--soc", "SM8650", "--calib", samples, "--shape", f"tokens={TOKENS}")
    hexcast(*common, "-o", tmp_path / "one")
    report = hexcast.json(*common, "--shape", "tokens=12", "-o", tmp_path / "two")
    assert report["quant"] == "16a8w" and report["targets"][0]["shared_weights"]
    assert len({graph["binary"] for graph in report["targets"][0]["graphs"]}) == 1
    one, two = ((tmp_path / name / "weights.safetensors").stat().st_size for name in ("one", "two"))
    assert two < 1.2 * one  # each has its own slice of the position table
    for tokens in (12, TOKENS):
        assert snr_of(hexcast, model, tmp_path / "two", text(50, tokens), tmp_path) > 25
    message = hexcast.error("run", tmp_path / "two", *onnx_cases.input_flags(text(0, 9), tmp_path))
    assert "[1, 12]" in message and "[1, 16]" in message


def test_a_qdq_model_keeps_its_own_grids(hexcast, exported, tmp_path):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        samples = map(picture, range(8))

        def get_next(self):
            return next(self.samples, None)

    quantization.quant_pre_process(exported / "images.onnx", tmp_path / "folded.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(tmp_path / "folded.onnx", tmp_path / "qdq.onnx", Reader(), per_channel=True)
    report = hexcast.json("compile", tmp_path / "qdq.onnx", "--soc", "SM8650", "--strict", "-o", tmp_path / "b")
    assert report["quant"] == "8a8w" and report["cpu_outputs"][0]["snr_db"] > 45
    assert snr_of(hexcast, tmp_path / "qdq.onnx", tmp_path / "b", picture(99), tmp_path) > 28


def test_a_grid_that_a_mask_has_stretched_past_any_float_compiles(hexcast, tmp_path):
    grid = {"scale": np.float32(6e33), "zero": np.uint16(65535)}
    model, _ = chain(tmp_path, ("QuantizeLinear", *grid), ("DequantizeLinear", *grid), ("Softmax",), constants=grid)
    assert hexcast.json("compile", model, "-o", tmp_path / "b")["quant"] == "16a8w"


def test_a_huge_temperature_is_not_taken_for_a_mask(hexcast, tmp_path):
    model, inputs = chain(tmp_path, ("Mul", "heat"), ("Softmax",), constants={"heat": np.float32(5e4)})
    hexcast("compile", model, "-o", tmp_path / "b")
    assert snr_of(hexcast, model, tmp_path / "b", {"x": inputs["x"] / 5e4}, tmp_path, "cpu") > 90


def test_weights_that_a_lookup_shares_stay_on_the_npu(hexcast, tmp_path):
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("Gemm", ["rows", "table"], ["y"], transB=1),
    ]
    inputs = {"ids": np.arange(4)}
    model = onnx_cases.make_model(nodes, inputs, ["y"], {"table": matrix(16)})
    model = onnx_cases.save_model(onnx_cases.Case("tied", model, inputs, {}), tmp_path)
    samples = arrays(tmp_path / "samples", [inputs])
    hexcast("compile", model, "--soc", "SM8650", "--calib", samples, "--strict", "-o", tmp_path / "b")
    assert snr_of(hexcast, model, tmp_path / "b", inputs, tmp_path) > 50


def test_outputs_that_would_not_fit_in_memory_are_refused_at_once(hexcast, tmp_path):
    model, inputs = chain(tmp_path, ("Expand", "size"), constants={"size": np.int64([200_000, 1, 1])})

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    assert "MiB of memory" in hexcast.error("compile", model, "-o", tmp_path / "b", preexec_fn=limit)
    np.savez(tmp_path / "inputs.npz", **inputs)
    assert "MiB of memory" in hexcast.error("run", model, "--input", tmp_path / "inputs.npz", preexec_fn=limit)


def test_a_node_that_fails_only_after_its_neighbours_goes_to_the_cpu(hexcast, tmp_path):
    random = np.random.default_rng(0)
    inputs, weights = {"x": random.normal(size=(1, 35, 7, 33)).astype("f")}, random.normal(size=(35, 1, 1, 5))
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], group=35, strides=[1, 3])]
    case = onnx_cases.Case("m", onnx_cases.make_model(nodes, inputs, ["y"], {"w": weights.astype("f")}), inputs, {})
    model = onnx_cases.save_model(case, tmp_path)
    np.savez(tmp_path / "inputs.npz", **inputs)
    report = hexcast.json("compile", model, "--soc", "SA8255", "--calib", tmp_path / "inputs.npz", "-o", tmp_path / "b")
    assert any("QNN error 1002" in node["reason"] for node in report["targets"][0]["cpu_nodes"])
    assert snr_of(hexcast, model, tmp_path / "b", inputs, tmp_path) > 35


def test_what_the_npu_lacks_runs_on_the_cpu_unless_strict(hexcast, tmp_path):
    ops = [("MatMul", "w"), ("Asinh",), ("MatMul", "w"), ("Asinh",), ("Neg",)]
    model, inputs = chain(tmp_path, *ops, width=256, constants={"w": matrix(256)})
    result = hexcast("compile", model, "--soc", "SM8650", "-o", tmp_path / "b")
    assert "Asinh_1 (Asinh): the NPU has no such op" in result.stdout and "leaves 2 of the nodes" in result.stderr
    (target,) = hexcast.json("inspect", tmp_path / "b")["targets"]
    assert len(target["graphs"]) == 2
    assert [(node["node"], node["reason"][:10]) for node in target["cpu_nodes"]] == [
        ("Asinh_1", "the NPU ha"),
        ("Asinh_3", "the NPU ha"),
        ("Neg_4", "too little"),
    ]
    assert snr_of(hexcast, model, tmp_path / "b", inputs, tmp_path) > 50

    message = hexcast.error("compile", model, "--soc", "SM8650", "--strict", "-o", tmp_path / "strict")
    assert "Asinh_1" in message and "Asinh_3" in message and not (tmp_path / "strict").exists()


@pytest.mark.parametrize(("fault", "reason"), [("FAULT_REJECT", "QNN error 6005"), ("FAULT_CRASH", "QNN crashed")])
def test_a_node_that_qnn_itself_refuses_goes_to_the_cpu(hexcast, faulty, tmp_path, fault, reason):
    model, inputs = chain(tmp_path, ("MatMul", "w"), ("Tanh",), constants={"w": matrix(64)})
    folder, env = faulty
    report = hexcast.json(
        "compile", model, "--soc", "SM8650", "--qnn", folder, "-o", tmp_path / "b", env={**env, fault: "Tanh"}
    )
    (target,) = report["targets"]
    assert [(node["node"], node["reason"][: len(reason)]) for node in target["cpu_nodes"]] == [("Tanh_1", reason)]
    assert snr_of(hexcast, model, tmp_path / "b", inputs, tmp_path) > 50


def test_a_ruined_output_is_mended_or_else_refused_and_the_earlier_bundle_kept(hexcast, tmp_path):
    model, inputs = chain(
        tmp_path, ("Add", "large"), ("Abs",), ("Sub", "large"), constants={"large": np.float32(30000)}
    )
    hexcast("compile", model, "-o", tmp_path / "b")
    command = ("compile", model, "--soc", "SM8650", "-o", tmp_path / "b")
    assert "Add_0 (Add)" in hexcast.error(*command, "--strict")
    message = hexcast.error(*command, "--min-snr", 201)
    assert "the output y has a signal-to-noise ratio" in message and "--min-snr" in message
    assert hexcast.json("inspect", tmp_path / "b")["targets"] == []
    hexcast(*command)
    assert snr_of(hexcast, model, tmp_path / "b", inputs, tmp_path) > 60


def test_a_chip_is_added_without_the_onnx_file_and_gives_the_same_bundle(hexcast, exported, tmp_path):
    model = shutil.copy(exported / "images.onnx", tmp_path)
    hexcast("compile", model, "--soc", "SM8650", "-o", tmp_path / "direct")
    hexcast("compile", model, "-o", tmp_path / "later")
    (tmp_path / "images.onnx").unlink()
    hexcast("compile", tmp_path / "later", "--soc", "SM8650")
    assert (tmp_path / "later/manifest.json").read_text() == (tmp_path / "direct/manifest.json").read_text()
    assert "--calib" in hexcast.error("compile", tmp_path / "later", "--soc", "SM8350")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("images", ("--soc", "SM8350"), ("SM8350 has no fp16", "--calib")),
        ("images", ("--quant", "8a8w"), ("8a8w", "--calib")),
        ("images", ("--calib", "missing"), ("missing",)),
        ("images", ("--context", "64"), ("--context", "--shape")),
        ("encoder", (), ("--shape", "tokens")),
    ],
)
def test_what_cannot_work_is_refused_at_once(hexcast, exported, tmp_path, name, options, words):
    result = hexcast("compile", exported / f"{name}.onnx", *options, "-o", tmp_path / "b", check=False, timeout=20)
    assert result.returncode in (1, 2) and result.stderr.count("error:") == 1
    assert all(word in result.stderr for word in words), result.stderr
    assert list(tmp_path.iterdir()) == []


def test_minilm_is_wholly_on_the_npu_and_within_its_error(hexcast, tmp_path):
    model = onnx_models.minilm()
    (target,) = hexcast.json("compile", model, "--shape", "input_ids=1x32", "--soc", "SA8255", "-o", tmp_path / "b")[
        "targets"
    ]
    assert sorted(node["op"] for node in target["cpu_nodes"]) == ["Cast", "Gather", "Gather"]
    assert len(target["graphs"]) == 1 and target["graphs"][0]["cycles"] > 0
    ids = np.zeros((1, 32), np.int64)
    ids[0, :12] = [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102]
    inputs = dict(zip(onnx_models.MINILM_INPUTS, (ids, np.sign(ids), 0 * ids), strict=True))
    assert snr_of(hexcast, model, tmp_path / "b", inputs, tmp_path) > 35
