"""The NPU restarts (QNN's error 1007), on the stand-in for a chip."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stand_ins


@pytest.fixture(scope="module")
def ask(sharded_bundle):
    import tiny_models

    # The prompt takes two calls of each shard.
    return ("run", sharded_bundle, "--raw", "-p", tiny_models.SAMPLE_TEXT[:110], "--temperature", 0, "--json")


def tokens_of(result):
    return json.loads(result.stdout)["tokens"]


def assert_all_is_freed(chip):
    for kind in ("device", "context", "mapping", "vote"):
        assert len(chip.seen("create", kind)) == len(chip.seen("free", kind)), kind


def make_auto_choose_the_npu(hexcast, chip, command):
    """A first run times both devices and keeps its choice."""
    chip(hexcast, *command)
    (choice,) = (chip.env["XDG_CACHE_HOME"] / "hexcast/devices").iterdir()
    choice.write_text("htp")


def test_a_restart_at_each_call_in_turn_changes_nothing(hexcast, ask, chip, chip_parts, faulty, tmp_path):
    command = (*ask, "-n", 3, "--device", "htp")
    undisturbed = chip(hexcast, *command)
    assert 32 < json.loads(undisturbed.stdout)["prompt_tokens"] < 100 and len(tokens_of(undisturbed)) == 3
    calls = [line[0] for line in chip.seen("call")]
    assert set(calls) == {"open", "load", "vote", "retrieve", "register", "execute"} and calls.count("execute") >= 11
    last = max(index for index, call in enumerate(calls) if call == "execute")

    def disturb(call):
        own = stand_ins.Chip(tmp_path / str(call), chip_parts, faulty)
        result = own(hexcast, *command, FAULT_RESTART_AT=call + 1)
        assert len(own.seen("restart")) == 1 and tokens_of(result) == tokens_of(undisturbed), calls[call]
        assert result.stderr.count("\n") == 1 and "restarted" in result.stderr
        assert_all_is_freed(own)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(disturb, range(last + 1)))


def heap_growth(sizes):
    """The heap swings with the graph that was interrupted, so the peaks of the first and last fifths are compared."""
    first, *_, last = np.array_split(sizes, 5)
    return last.max() - first.max()


def test_a_hundred_restarts_leak_nothing(hexcast, ask, chip):
    command = (*ask[:4], "Hello", *ask[5:], "-n", 36, "--no-guess", "--device", "htp")
    seldom = tokens_of(chip(hexcast, *command, FAULT_RESTART_EVERY=5))
    # An answer takes some memory for each token, so only two of one length compare.
    few = np.array(chip.seen("held"), dtype=np.int64)[:, 2]
    assert tokens_of(chip(hexcast, *command)) == seldom == tokens_of(chip(hexcast, *command, FAULT_RESTART_EVERY=2))
    assert len(chip.seen("restart")) >= 100
    assert_all_is_freed(chip)
    descriptors, threads, heap = np.array(chip.seen("held"), dtype=np.int64)[10:].T
    assert len(set(descriptors)) == 1 and threads.max() <= threads[:10].max() + 1
    growth, of_tokens = (heap_growth(each) for each in (heap, few[len(few) // 10 :]))
    assert growth - of_tokens < 100 * (len(heap) - len(few))


def test_two_models_on_the_npu_recover_together(hexcast, ask, chip, sharded_bundle):
    command = (*ask, "-n", 8, "--device", "htp", "--draft", sharded_bundle)
    make_auto_choose_the_npu(hexcast, chip, command)  # for the draft
    undisturbed = chip(hexcast, *command)
    assert len(chip.seen("create", "device")) > 1
    executions = [index + 1 for index, line in enumerate(chip.seen("call")) if line[0] == "execute"]
    result = chip(hexcast, *command, FAULT_RESTART_AT=executions[-6])
    assert tokens_of(result) == tokens_of(undisturbed) and result.stderr.count("restarted") == 1
    assert_all_is_freed(chip)


def test_the_dsp_may_take_a_while_to_come_back(hexcast, ask, chip):
    command = (*ask, "-n", 2, "--device", "htp")
    result = chip(hexcast, *command, FAULT_RESTART_AT=14, FAULT_NO_TRANSPORT="2 3")
    assert len(chip.seen("held")) == 4 and result.stderr.count("\n") == 1
    assert tokens_of(result) == tokens_of(chip(hexcast, *command))


def test_htp_gives_up_with_the_cause(hexcast, ask, chip):
    message = chip(hexcast.error, *ask, "--device", "htp", FAULT_RESTART_FROM=5)
    assert "1007 while running" in message and "the NPU restarted" in message and "4 new starts" in message
    assert len(chip.seen("restart")) == 5
    assert_all_is_freed(chip)


def test_auto_finishes_the_answer_on_the_cpu(hexcast, ask, chip):
    command = (*ask, "-n", 8, "--no-guess")
    make_auto_choose_the_npu(hexcast, chip, command)
    on_npu = tokens_of(chip(hexcast, *command))
    result = chip(hexcast, *command, FAULT_RESTART_FROM=len(chip.seen("call", "execute")) - 10)
    assert json.loads(result.stdout)["device"] == "cpu"
    assert result.stderr.startswith("running on the CPU: QNN error 1007") and result.stderr.count("\n") == 1
    assert len(tokens_of(result)) == 8 and tokens_of(result)[:4] == on_npu[:4]
    assert_all_is_freed(chip)
    # The two devices round differently, so the whole is the CPU's answer only if the NPU fails within the prompt.
    assert tokens_of(chip(hexcast, *command, FAULT_RESTART_FROM=3)) == tokens_of(hexcast(*command, "--device", "cpu"))


def test_a_model_that_takes_tensors_recovers_and_falls_back(hexcast, chip, tmp_path):
    import onnx
    from onnx import helper

    x, y = (helper.make_tensor_value_info(name, 1, [1, 8]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Mul", ["x", "x"], ["y"])], "square", [x], [y])
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "square.onnx"
    )
    hexcast("compile", tmp_path / "square.onnx", "--soc", "SA8255", "--no-share", cwd=tmp_path)
    values = np.arange(8, dtype=np.float32)[None]
    np.save(tmp_path / "x.npy", values)
    command = ("run", tmp_path / "square.hexcast", "--input", tmp_path / "x.npy", "--iterations", 2)
    for device, fault in (("htp", "FAULT_RESTART_EVERY"), ("cpu", "FAULT_RESTART_FROM")):
        assert chip(hexcast.json, *command, "-o", tmp_path / device, **{fault: 2})["device"] == device
        assert chip.seen("restart") != [] and chip.seen("copied") == []
        np.testing.assert_array_equal(np.load(tmp_path / device / "y.npy"), values**2)
