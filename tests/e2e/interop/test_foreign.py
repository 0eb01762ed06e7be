"""Context binaries, EPContext models and .pte files, on the emulator."""

import shutil

import numpy as np
import onnx
import ort_qnn
import pte_files
import pytest
import tiny_models
from conftest import REPOSITORY

SPLIT = """<ir_version: 9, opset_import: ["": 17]>
split (float[2, 4] x, float[2, 4] y) => (float[2, 4] z, int64[2, 1] best) {
    a = Sub(x, y)
    b = Sinh(a)
    z = Mul(b, x)
    best = ArgMax<axis = 1>(z)
}"""
# x + x, in steps of 0.05 and then of 0.1
QDQ = """<ir_version: 9, opset_import: ["": 17]>
doubled (float[2, 4] x) => (float[2, 4] y) <float fine = {0.05}, float coarse = {0.1}, uint8 zero = {128}> {
    q = QuantizeLinear(x, fine, zero)
    a = DequantizeLinear(q, fine, zero)
    sum = Add(a, a)
    r = QuantizeLinear(sum, coarse, zero)
    y = DequantizeLinear(r, coarse, zero)
}"""
X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 2, 4)).astype(np.float32)
STEPS = np.round(X / np.float32(0.05))


def shared(name):
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is not beside the repository")
    return path


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    for name, text, embed in [("split", SPLIT, False), ("embedded", SPLIT, True), ("qdq", QDQ, False)]:
        ort_qnn.compile_to(folder / f"{name}.onnx", onnx.parser.parse_model(text), embed)
    return folder


@pytest.fixture
def given(tmp_path):
    def flags(**inputs):
        for name, array in inputs.items():
            np.save(tmp_path / f"{name}.npy", array)
        return [
            *(part for name in inputs for part in ("--input", f"{name}={tmp_path / name}.npy")),
            "-o",
            tmp_path / "out",
        ]

    return flags


@pytest.fixture
def run(hexcast, given, tmp_path):
    def outputs(model, *options, **inputs):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        result = hexcast.json("run", model, *options, *given(**inputs))
        assert (result["device"], result["emulated"]) == ("htp", True)
        return {file.stem: np.load(file) for file in (tmp_path / "out").glob("*.npy")}

    return outputs


@pytest.mark.parametrize(
    ("name", "inputs"), [("split", {"x": X, "y": Y}), ("embedded", {"y": Y, "x": X}), ("qdq", {"x": X})]
)
def test_a_model_that_onnx_runtime_compiled_gives_its_outputs(hexcast, compiled, run, name, inputs):
    model = compiled / f"{name}.onnx"
    expected, actual = ort_qnn.run(model, inputs), run(model, **inputs)
    assert expected.keys() == actual.keys()
    for output, values in expected.items():
        assert actual[output].dtype == values.dtype
        np.testing.assert_allclose(actual[output], values, atol=1e-3)
    binaries = hexcast.json("inspect", model)["binaries"]
    assert {(binary["soc"], binary["arch"]) for binary in binaries} == {("SM8650", 75)}
    assert sum(len(binary["graphs"]) for binary in binaries) == (1 if name == "qdq" else 2)


def test_a_model_with_another_models_binary(hexcast, compiled, given, tmp_path):
    shutil.copy(compiled / "split.onnx", tmp_path)
    shutil.copy(compiled / "qdq_qnn.bin", tmp_path / "split_qnn.bin")
    assert "disagree" in hexcast.error("run", tmp_path / "split.onnx", *given(x=X, y=Y))


def test_a_bare_binary_takes_floats_or_its_own_integers(hexcast, compiled, run, tmp_path):
    binary = compiled / "qdq_qnn.bin"
    (graph,) = hexcast.json("inspect", binary)["binaries"][0]["graphs"]
    (port,), (result,) = graph["inputs"], graph["outputs"]
    assert (port["dtype"], port["shape"], port["zero_point"]) == ("uint8", [2, 4], 128)
    assert port["scale"] == pytest.approx(0.05)
    for values in (X, (STEPS + 128).astype(np.uint8)):
        np.testing.assert_allclose(run(binary, **{port["name"]: values})[result["name"]], STEPS * 0.1, atol=1e-6)
        values.tofile(tmp_path / "x.raw")
        (tmp_path / "list.txt").write_text(f"{port['name']}:=x.raw\n")
        hexcast("run", binary, "--input-list", tmp_path / "list.txt", "-o", tmp_path / values.dtype.name)
        written = np.fromfile(tmp_path / values.dtype.name / "Result_0" / f"{result['name']}.raw", np.float32)
        np.testing.assert_allclose(written, STEPS.ravel() * 0.1, atol=1e-6)


def test_a_binary_of_several_graphs_runs_the_one_that_is_named(hexcast, compiled, run):
    binary = compiled / "split_qnn.bin"
    graphs = hexcast.json("inspect", binary)["binaries"][0]["graphs"]
    (name,) = (graph["name"] for graph in graphs if graph["outputs"][0]["name"] == "a")
    np.testing.assert_allclose(run(binary, "--method", name, x=X, y=Y)["a"], X - Y, atol=2e-3)


def test_another_chip_a_newer_qnn_and_the_cpu_are_refused(hexcast, compiled, given, tmp_path):
    model, inputs = compiled / "embedded.onnx", given(x=X, y=Y)
    message = hexcast.error("run", model, *inputs, "--soc", "SM8550")
    assert "SM8650 (Hexagon v75)" in message
    assert "SM8550 (Hexagon v73)" in message
    assert "--device cpu" in hexcast.error("run", model, *inputs, "--device", "cpu")
    ours = hexcast.json("inspect", model)["binaries"][0]["qnn"]
    newer = "v2.99" + ours[5:]
    (tmp_path / "newer.onnx").write_bytes(model.read_bytes().replace(ours.encode(), newer.encode()))
    message = hexcast.error("run", tmp_path / "newer.onnx", *inputs)
    assert ours in message
    assert newer in message


def test_the_emulator_cannot_load_shared_weights(hexcast, tiny_bundle):
    binary = next((tiny_bundle("llama", "--soc", "SA8255") / "htp" / "SA8255").glob("layers*.bin"))
    assert hexcast.json("inspect", binary)["binaries"][0]["shared_weights"]
    assert "share their weights, which the emulator cannot load" in hexcast.error("bench", binary)


def test_a_damaged_binary_gives_one_error_and_no_crash(hexcast, compiled, tmp_path):
    whole, damaged = (compiled / "qdq_qnn.bin").read_bytes(), tmp_path / "damaged.bin"
    for size in (9, 2000, len(whole) - 1):
        damaged.write_bytes(whole[:size])
        assert "damaged.bin" in hexcast.error("inspect", damaged)
    # QNN's reader checks most of these bytes, and crashes on some of the others.
    for place in range(40, 1000, 4):
        damaged.write_bytes(whole[:place] + bytes(4) + whole[place + 4 :])
        result = hexcast("inspect", damaged, check=False, errors="replace")
        assert (result.returncode, result.stderr.count("error:")) in [(0, 0), (1, 1)], (place, result.stderr)
        if "QNN crashed while reading" in result.stderr:
            return
    pytest.fail("nothing made QNN crash, so the report of a crash is untested")


@pytest.mark.parametrize(("name", "outputs"), [("add", 1), ("two_by_two", 2)])
def test_executorchs_programs_give_their_expected_files(hexcast, tmp_path, name, outputs):
    folder = shared("pte")
    (tmp_path / "list.txt").write_text(f"{folder / name}_input_0.raw {folder / name}_input_1.raw\n")
    hexcast("run", folder / f"{name}.pte", "--input-list", tmp_path / "list.txt", "-o", tmp_path)
    for index in range(outputs):
        expected = np.fromfile(folder / f"{name}_expected_{index}.raw", np.float32)
        np.testing.assert_allclose(np.fromfile(tmp_path / f"output_0_{index}.raw", np.float32), expected, atol=5e-3)


def test_a_program_with_a_cpu_op_is_explained_but_refused(hexcast, given):
    program = shared("pte") / "partly_cpu.pte"
    assert "aten::sigmoid.out" in hexcast.error("run", program, *given(x=X, y=Y))
    assert "aten::sigmoid.out" in hexcast("inspect", program).stdout
    (method,) = hexcast.json("inspect", program)["methods"]
    assert [(port["name"], port["shape"]) for port in method["inputs"]] == [("x", [1, 16]), ("y", [1, 4])]
    assert method["unsupported"] == ["aten::sigmoid.out"]


@pytest.mark.parametrize("inline", [False, True])
def test_a_program_that_quantizes_at_its_edges(compiled, run, tmp_path, inline):
    program = tmp_path / "quantized.pte"
    program.write_bytes(pte_files.quantized((compiled / "qdq_qnn.bin").read_bytes(), inline=inline))
    np.testing.assert_allclose(run(program, x=X)["output_0"], STEPS * 0.1, atol=1e-6)


def test_a_program_in_shards(compiled, run, tmp_path):
    """Each shard doubles its input and its step, which leaves the bytes as they are; a third one subtracts."""
    double, program = (compiled / "qdq_qnn.bin").read_bytes(), tmp_path / "sharded.pte"
    subtract = onnx.parser.parse_model(SPLIT[: SPLIT.index(", int64")] + ") { z = Sub(x, y) }")
    ort_qnn.compile_to(tmp_path / "subtract.onnx", subtract, embed=False)
    octets, floats = ("uint8", [2, 4]), ("float32", [2, 4])
    steps = [
        (double, [0, 1]),
        ("llama::fallback.out", [1, 2, 2]),
        (double, [2, 3]),
        (pte_files.DEQUANTIZE, [3, 7, 8, 8, 8, 8, 8, 4, 4]),
        ((tmp_path / "subtract_qnn.bin").read_bytes(), [4, 5, 6]),
    ]
    program.write_bytes(pte_files.program([*[octets] * 4, *[floats] * 3, 0.2, 128], [0, 5], [6], steps))
    outputs = run(program, x=(STEPS + 128).astype(np.uint8), y=Y)
    np.testing.assert_allclose(outputs["output_0"], STEPS * 0.2 - Y, atol=5e-3)


def test_programs_that_cannot_be_used(hexcast, compiled, given, tmp_path):
    binary, program = (compiled / "qdq_qnn.bin").read_bytes(), tmp_path / "model.pte"
    wrong_size = pte_files.program([("uint8", [2, 3]), ("uint8", [2, 4])], [0], [1], [(binary, [0, 1])])
    for content, cause in [
        (b"", "not an ExecuTorch program"),
        (pte_files.quantized(binary)[:-100], "cut short"),
        (pte_files.quantized(binary, backend="XnnpackBackend"), "XnnpackBackend"),
        (wrong_size, "[2, 3]"),
    ]:
        program.write_bytes(content)
        assert cause in hexcast.error("run", program, *given(x=X))
    program.write_bytes(pte_files.quantized(binary))
    assert "kv_forward" in hexcast.error("run", program, "-p", "Hello", "--tokenizer", tmp_path)
    assert "compiled ExecuTorch program" in hexcast.error("compile", program)
    assert "context binary" in hexcast.error("compile", compiled / "qdq_qnn.bin")


def test_a_language_model_follows_the_float_one(hexcast, smollm2, eval_text, tmp_path):
    """The 33rd token is decoded after a prompt of 32, and the tokens of a longer text take two calls of prefill."""
    folder, text = shared("tiny-llama"), ("--tokenizer", smollm2 / "tokenizer.json", "--text", eval_text)
    hexcast("eval", folder / "consolidated.00.pth", *text, "--tokens", 40, "--logits", tmp_path / "float.npy")
    expected = np.load(tmp_path / "float.npy")
    for tokens in (33, 40):
        options = ("--tokens", tokens, "--logits", tmp_path / "npu.npy", "--reference", folder / "consolidated.00.pth")
        result = hexcast.json("eval", folder / "hybrid_llama_qnn.pte", *text, *options)
        actual = np.load(tmp_path / "npu.npy")
        assert result["kl"] == pytest.approx(tiny_models.mean_kl(expected[:tokens], actual), rel=0.01)
        decibels = 10 * np.log10((expected[:tokens] ** 2).sum(1) / ((actual - expected[:tokens]) ** 2).sum(1))
        assert decibels.min() > 18
        assert decibels[32:].min() > 27


def test_a_language_model_answers_as_its_logits_say(hexcast, smollm2, tmp_path):
    program = shared("tiny-llama") / "hybrid_llama_qnn.pte"
    assert hexcast.json("inspect", program)["language_model"] == {"context": 128, "prefill": 32, "vocabulary": 49152}
    assert "--tokenizer" in hexcast.error("run", program, "-p", "Hello")
    prompt = ("-p", "Once upon a time", "--tokenizer", smollm2 / "tokenizer.json")
    answer = hexcast.json("run", program, *prompt, "--raw", "-n", 6, "--temperature", 0)
    # The answer was decoded token by token, and here it is a part of the prompt.
    (tmp_path / "text").write_text(prompt[1] + answer["text"])
    assert hexcast.json("tokenize", smollm2, "--text", tmp_path / "text")["tokens"][4:] == answer["tokens"]
    hexcast("eval", program, *prompt[2:], "--text", tmp_path / "text", "--logits", tmp_path / "logits.npy")
    assert np.load(tmp_path / "logits.npy")[3:9].argmax(1).tolist() == answer["tokens"]
    assert "holds 128" in hexcast.error("run", program, "-p", "word " * 200, *prompt[2:])
