"""Start-up, shared memory, clocks, op packages and versions, on the stand-in for a chip."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import stand_ins
from caches import DOWNLOADS
from conftest import REPOSITORY, Hexcast


@pytest.fixture(scope="module")
def ask(sharded_bundle):
    return ("run", sharded_bundle, "-p", "Hello", "-n", 3, "--temperature", 0)


@pytest.fixture(scope="module")
def answer(hexcast, ask):
    return hexcast(*ask, "--device", "htp")


def test_a_healthy_run_prints_its_answer_and_on_the_emulator_one_line(hexcast, ask, answer, chip):
    assert answer.stderr.count("\n") == 1 and "emulator" in answer.stderr
    result = chip(hexcast, *ask, "--device", "htp")
    assert (result.stdout, result.stderr) == (answer.stdout, "")


@pytest.mark.parametrize(
    ("variables", "kept"),
    [
        ({}, []),
        ({"DSP_LIBRARY_PATH": ""}, []),
        ({"ADSP_LIBRARY_PATH": "/a:/b;/c"}, ["/a", "/b", "/c"]),
        ({"DSP_LIBRARY_PATH": "/vendor/dsp", "ADSP_LIBRARY_PATH": "/mine;/vendor/dsp"}, ["/vendor/dsp", "/mine"]),
    ],
)
def test_both_search_paths_start_with_the_skels_folder(hexcast, ask, chip, variables, kept):
    assert chip(hexcast.json, *ask, "--device", "htp", **variables)["emulated"] is False
    assert chip.seen("paths") == [[";".join([str(chip.qnn), *kept])] * 2]


def test_an_sdk_keeps_its_skel_in_another_folder(hexcast, ask, chip):
    unsigned = chip.qnn.parent / "hexagon-v73/unsigned"
    unsigned.mkdir(parents=True)
    chip.skel.rename(unsigned / chip.skel.name)
    chip(hexcast, *ask, "--device", "htp")
    assert chip.seen("paths") == [[str(unsigned)] * 2]


OTHER_BUILD = "v2.45.0.260326154327"
START_FAULTS = {
    "no skel": (lambda chip: chip.skel.unlink(), ["needs libQnnHtpV73Skel.so", "14001"]),
    "no stub": (lambda chip: (chip.qnn / "libQnnHtpV73Stub.so").unlink(), ["needs libQnnHtpV73Stub.so"]),
    "no FastRPC": (lambda chip: (chip.qnn / "libcdsprpc.so").unlink(), ["libcdsprpc.so", "uses-native-library"]),
    "another skel": (lambda chip: chip.skel.write_bytes(stand_ins.hexagon_library(75)), ["v75", "v73"]),
    "a cut skel": (lambda chip: chip.skel.write_bytes(stand_ins.hexagon_library(73)[:99]), ["cut short"]),
    "an older skel": (
        lambda chip: chip.skel.write_bytes(stand_ins.hexagon_library(73, OTHER_BUILD)),
        [OTHER_BUILD, "v2.51"],
    ),
    "no driver": (lambda chip: chip.env.update(FAULT_NO_TRANSPORT=1), ["/dev/fastrpc-cdsp"]),
    "less VTCM": (lambda chip: chip.env.update(FAKE_VTCM=4), ["needs 8 MB of VTCM", "grants 4 MB", "--vtcm 4"]),
    "an older QNN": (lambda chip: chip.env.update(FAULT_BUILD=OTHER_BUILD), [OTHER_BUILD, "v2.51", "hexcast compile"]),
    "no memory": (lambda chip: chip.env.update(FAULT_LOAD=8003), ["8003", "--shards"]),
    "another chip": (lambda chip: chip.identify(soc_id=557), ["not compiled for SM8650", "--soc SM8650"]),
}


@pytest.mark.parametrize("fault", START_FAULTS)
def test_a_fault_at_the_start_stops_htp_and_sends_auto_to_the_cpu(hexcast, ask, chip, fault):
    cause, words = START_FAULTS[fault]
    cause(chip)
    message = chip(hexcast.error, *ask, "--device", "htp")
    assert all(word in message for word in words), message
    result = chip(hexcast, *ask, "--json")
    assert json.loads(result.stdout)["device"] == "cpu"
    assert result.stderr.startswith("running on the CPU: ") and result.stderr.count("\n") == 1
    assert all(word in result.stderr for word in words), result.stderr


def test_a_chip_is_known_by_its_name_and_an_unknown_one_is_named(hexcast, ask, chip):
    chip.identify(soc_id=9999, machine="SA8255P")
    assert chip(hexcast.json, *ask)["device"] in ("htp", "hybrid")
    chip.identify(soc_id=356, machine="SM8250")
    assert "SM8250 (soc_id 356) has no NPU" in chip(hexcast, *ask).stderr


def test_a_model_can_be_compiled_for_less_vtcm(hexcast, sharded_bundle, chip, tmp_path):
    hexcast("compile", sharded_bundle, "--soc", "SA8255", "--no-share", "--vtcm", 4, "-o", tmp_path / "small")
    result = chip(hexcast.json, "run", tmp_path / "small", "-p", "Hi", "-n", 1, "--device", "htp", FAKE_VTCM=4)
    assert result["device"] == "htp"


def test_every_buffer_is_shared_and_registered_once(hexcast, sharded_bundle, chip):
    def mappings(tokens):
        chip(hexcast, "bench", sharded_bundle, "--device", "htp", "-p", 8, "-n", tokens, "-r", 1)
        assert chip.seen("copied") == []
        return [tuple(mapping) for mapping in chip.seen("create", "mapping")]

    few, many = mappings(2), mappings(9)
    assert 0 < len(few) == len(many) == len(set(many)) == len(chip.seen("free", "mapping"))


@pytest.mark.parametrize("fault", ["FAULT_NO_RPCMEM", "FAULT_MAPPING"])
def test_without_shared_memory_the_answer_is_the_same(hexcast, ask, answer, chip, fault):
    result = chip(hexcast, *ask, "--device", "htp", **{fault: 1})
    assert result.stdout == answer.stdout and chip.seen("copied") != []
    assert result.stderr.count("\n") == 1 and "slower" in result.stderr


def test_a_snapdragon_that_is_not_in_the_table_can_be_named(hexcast, ask, answer, chip):
    chip.identify(family="Snapdragon", soc_id=9999)
    assert "--soc" in chip(hexcast, *ask).stderr
    result = chip(hexcast, *ask, "--device", "htp", "--soc", "SA8255")
    assert (result.stdout, result.stderr) == (answer.stdout, "") and chip.seen("copied") == []


def test_shards_spill_into_the_first_ones_buffer(hexcast, chip, tmp_path):
    import onnx
    from onnx import helper

    # Two images that are too large for VTCM, as two sizes, which gives two binaries.
    weights = onnx.numpy_helper.from_array(np.full((32, 32, 3, 3), 0.01, np.float32), "w")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        helper.make_node("Transpose", ["a"], ["b"], perm=[0, 1, 3, 2]),
        helper.make_node("Add", ["a", "b"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, [1, 32, "side", "side"]) for name in "xy")
    graph = helper.make_graph(nodes, "wide", [x], [y], [weights])
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "wide.onnx")
    sizes = ("--shape", "side=8", "--shape", "side=192")
    hexcast("compile", tmp_path / "wide.onnx", "--soc", "SA8255", "--no-share", "--vtcm", 1, *sizes, cwd=tmp_path)
    bench = ("bench", tmp_path / "wide.hexcast", "--shape", "x=1x32x8x8", "--iterations", 1, "--device", "htp")
    assert hexcast.json(*bench)["emulated"]
    assert "a spill buffer of its own" in chip(hexcast, *bench, FAULT_NO_SPILL_GROUP=1).stderr
    chip(hexcast, *bench)
    first, second = ([int(word) for word in line] for line in chip.seen("create", "context"))
    assert first[1:3] == [2, 0] and second[1:3] == [2, first[0]] and first[3] == second[3] > 0
    assert chip.seen("free", "context")[-1] == [str(first[0])]


@pytest.mark.parametrize(
    ("options", "clocks", "polling"),
    [
        ((), [0, 40, 0xA0], [9999, 0]),
        (("--power", "balanced"), [1, 1000, 0x70], []),
        (("--power", "saver"), [1, 1000, 0x40], []),
    ],
)
def test_the_clocks_go_up_once_and_down_at_the_end(hexcast, ask, chip, options, clocks, polling):
    chip(hexcast, *ask, "--device", "htp", *options)
    votes = [[int(word) for word in line] for line in chip.seen("clocks")]
    assert votes[0] == [7, *clocks, clocks[-1]] and votes[-1] == [7, 1, 2000, 0x30, 0x30]
    assert [int(line[0]) for line in chip.seen("polling")][-2:] == polling
    assert len(chip.seen("create", "vote")) == len(chip.seen("free", "vote")) == 1


def test_the_clocks_go_down_between_two_questions(hexcast, sharded_bundle, chip):
    app = """if True:
        import os, sys, time, c_api
        with c_api.Model(c_api.Library(sys.argv[1]), sys.argv[2], device="htp", qnn=sys.argv[4]) as model:
            model.generate(prompt=b"One", max_tokens=1)
            while "\\t2000\\t" not in open(os.environ["LEDGER"]).read():
                time.sleep(0.1)
            model.generate(prompt=b"Two", max_tokens=1)
    """
    python = functools.partial(Hexcast(sys.executable), cwd=stand_ins.HERE, timeout=60)
    chip(python, "-c", app, hexcast.path.with_name("libhexcast.so"), sharded_bundle)
    assert [int(vote[-1]) for vote in chip.seen("clocks")] == [0xA0, 0x30, 0xA0, 0x30]


def test_the_profile_names_each_graphs_ops(hexcast, ask):
    profile = hexcast.json(*ask, "--device", "htp", "--profile")["profile"]
    assert len(profile) >= 3 and all(graph["calls"] > 0 for graph in profile)
    names = [op["name"] for graph in profile for op in graph["ops"]]
    assert any("layers.0.attention" in name for name in names) and not any(":OpId" in name for name in names)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """As QNN's makefile lays one out."""
    folder = tmp_path_factory.mktemp("package")
    for target in ("x86_64-linux-clang", "hexagon-v73", "hexagon-v75"):
        (folder / target).mkdir()
    source = 'extern "C" int MyOpsInterfaceProvider(void*) { return 1; }'
    stand_ins.build_library(folder / "x86_64-linux-clang/libMyOps.so", source)
    for arch in (73, 75):
        library = stand_ins.hexagon_library(arch, export="MyOpsInterfaceProvider")
        (folder / f"hexagon-v{arch}/libMyOps.so").write_bytes(library)
    return folder


def test_both_halves_of_an_op_package_are_registered(hexcast, ask, chip, package):
    host, hexagon = package / "x86_64-linux-clang/libMyOps.so", package / "hexagon-v73/libMyOps.so"
    provider = "MyOpsInterfaceProvider"
    for flag in (package, f"{host}:{provider}:CPU,{hexagon}:{provider}:HTP"):
        chip(hexcast, *ask, "--device", "htp", "--op-package", flag, FAULT_RESTART_AT=8)
        assert chip.seen("package") == [[str(host), provider, "CPU"], ["libMyOps.so", provider, "HTP"]] * 2


def test_an_op_package_that_cannot_work_is_named(hexcast, ask, chip, package):
    def refusal(*paths):
        return hexcast.error(*ask, "--device", "htp", *(word for path in paths for word in ("--op-package", path)))

    assert "does not exist" in refusal(package / "libOther.so")
    assert "no half for x86-64" in refusal(package / "hexagon-v73")
    message = refusal(package / "x86_64-linux-clang", package / "hexagon-v75")
    assert "no half for the SA8255's Hexagon v73" in message and "is for Hexagon v75" in message
    assert "exports no function named" in refusal(chip.qnn / "libcdsprpc.so")
    assert "registering the op package" in refusal(package)


def test_a_bundle_and_a_qnn_of_different_releases(hexcast, sharded_bundle, ask, tmp_path):
    old = tmp_path / "old"
    subprocess.run([REPOSITORY / "scripts/fetch-qnn.sh", DOWNLOADS, old, "old"], check=True)
    message = hexcast.error(*ask, "--device", "htp", "--qnn", old)
    assert "QNN v2.51" in message and "QNN v2.47" in message

    hexcast("compile", sharded_bundle, "--soc", "SA8255", "--no-share", "--qnn", old, "-o", tmp_path / "older")
    again = ("run", tmp_path / "older", *ask[2:], "--device", "htp")
    assert hexcast(*again).stdout == hexcast(*again, "--qnn", old).stdout


def test_one_registration_serves_every_shape_of_the_cache(hexcast, tiny_bundle, chip):
    shared = tiny_bundle("llama", "--soc", "SA8255")
    chip(hexcast, "bench", shared, "--device", "htp", "-p", 40, "-n", 2, "-r", 1, DRY_RUN=1)
    assert chip.seen("create", "mapping") != [] and chip.seen("again") == chip.seen("copied") == []


def test_a_buffer_that_is_registered_already_costs_no_other_its_place(hexcast, ask, answer, chip):
    result = chip(hexcast, *ask, "--device", "htp", FAULT_REGISTERED_AT=2)
    assert (result.stdout, result.stderr) == (answer.stdout, "") and len({name for (name,) in chip.seen("copied")}) == 1
    assert chip.seen("estimates_io") == [["1"]] * len(chip.seen("create", "context"))


def test_a_compile_on_a_snapdragon_is_for_that_chip_and_untuned(hexcast, tiny_model, chip, tmp_path):
    command = ("compile", tiny_model("llama"), "--context", 32, "-o", tmp_path / "b")
    assert "this is an SA8255, not an SM8650" in chip(hexcast.error, *command, "--soc", "SM8650")
    result = chip(hexcast, *command, "--json", "-v")
    (target,) = json.loads(result.stdout)["targets"]
    assert (target["soc"], target["forms_from"], {graph["cycles"] for graph in target["graphs"]}) == (
        "SA8255",
        "",
        {None},
    )
    assert "no estimate" in result.stderr and "an estimate of" not in result.stderr
    assert {tuple(line) for line in chip.seen("vector_threads")} == {("0",)}


def test_a_binary_for_another_chip_than_was_asked_for_is_refused(hexcast, network, faulty, tmp_path):
    command = ("compile", network[0].with_suffix(".onnx"), "--soc", "SM8650", "--qnn", faulty[0], "-o", tmp_path / "b")
    assert "another chip than the SM8650" in hexcast.error(*command, env={**faulty[1], "FAULT_COMPILES_FOR": 43})
    assert not (tmp_path / "b").exists()
