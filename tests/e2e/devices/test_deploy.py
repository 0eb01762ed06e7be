"""What deploy sends and refuses. A test named after an id of doctor's is of its prevention."""

import json
import shutil
import struct
import zipfile

import fake_devices
import numpy as np
import pytest
import stand_ins
from conftest import REPOSITORY
from deployments import ASK, SKEL, STUB, append

OLDER, OLDEST = "v2.47.0.260601000000", "v2.28.0.241029232508"
QNN_FILES = {"libQnnHtp.so", "libQnnSystem.so", STUB, SKEL}
PROVIDER = "MyOpsInterfaceProvider"
ARM_BUILD = REPOSITORY / "build-aarch64"


@pytest.fixture(scope="module")
def arm_qnn():
    """Qualcomm's real libraries for ARM Linux."""
    assert (ARM_BUILD / "qnn").is_dir(), "run make test-aarch64 first"
    return ARM_BUILD / "qnn/onnxruntime_qnn"


def as_aar(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("AndroidManifest.xml", "<manifest/>")
        for file in files:
            archive.write(file, f"jni/arm64-v8a/{file.name}")
    return path


def bytes_below(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_deployment_runs_on_the_npu_and_says_what_it_takes(hexcast, deploy, device, runner, answer):
    result = device(hexcast, *deploy[:3], runner, *deploy[4:], "--json")
    report = json.loads(result.stdout)
    assert (report["device"], report["socs"]) == (device.flags[1], ["SA8255"])
    assert (report["bundle"], report["runner"]) == (f"{device.root}/llama.hexcast", f"{device.root}/hexcast-run")
    assert report["sent_bytes"] == report["storage_bytes"] == bytes_below(device.root / ".store")
    assert report["npu_memory_bytes"] > bytes_below(deploy[1] / "htp") and report["cpu_memory_bytes"] > 0
    assert f"{report['storage_bytes'] / 1e6:.1f} MB of storage" in result.stderr
    assert f"{report['npu_memory_bytes'] / 1e6:.1f} MB of memory" in result.stderr
    assert device.files("hexcast-run") == {"hexcast-run", "qnn/build.txt", *(f"qnn/{name}" for name in QNN_FILES)}
    assert "yardstick.safetensors" not in device.files("llama.hexcast")

    assert device.run_by_hand("run", "llama.hexcast", *ASK, "--device", "htp") == answer["htp"]
    for bundle in (deploy[1], "llama"):
        result = device(hexcast, "run", bundle, *ASK, "--device", "htp")
        assert (result.stdout, result.stderr) == (answer["htp"], "")


def test_only_what_has_changed_is_sent(hexcast, deploy, device, chip):
    first = device(hexcast.json, *deploy)
    device.cut(0)
    assert f"sent     0 of {len(first['sent'])} files, 0.0 MB" in device(hexcast, *deploy).stdout
    assert not [call for call in device.calls() if call.startswith(("push", "cat >"))]

    append(chip.skel, b"more")
    weights = device.root / "llama.hexcast/weights.safetensors"
    weights.write_bytes(bytes(weights.stat().st_size))
    again = device(hexcast.json, *deploy)
    assert sorted(again["sent"]) == [f"qnn/{SKEL}", "weights.safetensors"]
    assert weights.read_bytes() == (deploy[1] / "weights.safetensors").read_bytes()
    assert bytes_below(device.root / ".store") == again["storage_bytes"]


def test_only_the_devices_chip_is_sent_and_soc_names_one_that_it_hides(hexcast, deploy, phone, network):
    command = ("deploy", network[0], *deploy[2:])
    assert "is an SA8255, not an SM8650" in phone(hexcast.error, *command, "--soc", "SM8650")
    phone.identify("")
    assert phone(hexcast.json, *command, "--soc", "SA8255")["socs"] == ["SA8255"]
    assert {name.split("/")[1] for name in phone.files("net.hexcast") if "/" in name} == {"SA8255"}


def test_an_arm_board_gets_what_make_aarch64_built(hexcast, board, sharded_bundle, arm_qnn, answer):
    assert (ARM_BUILD / "hexcast-run").is_file(), "run make test-aarch64 first"
    board.program("uname", "echo aarch64")
    emulate = f"exec qemu-aarch64 -L {ARM_BUILD}/sysroot"
    board.program("env", f'case $1 in *=) shift ;; esac; {emulate} "$@"')
    report = board(hexcast.json, "deploy", sharded_bundle)
    assert report["qnn"].startswith("v2.51") and report["bundle_qnn"].startswith("v2.51")
    assert (board.root / "hexcast-run").read_bytes() == (ARM_BUILD / "hexcast-run").read_bytes()
    assert (board.root / "hexcast-run").resolve().with_name("qnn").joinpath(SKEL).read_bytes() == (
        arm_qnn / SKEL
    ).read_bytes()
    assert board(hexcast, "run", sharded_bundle, *ASK).stdout == answer["cpu"]


def test_a_first_run_sends_all_and_host_lib_missing_is_prevented(hexcast, board, sharded_bundle, answer):
    """The wheel's QNN for x86-64 needs the C++ library that lies in another of its folders."""
    board.chip.identify(family="", soc_id=0)
    result = board(hexcast, "run", sharded_bundle, *ASK, "--device", "htp", "--soc", "SA8255")
    assert result.stdout == answer["htp"] and "emulator" in result.stderr


@pytest.mark.parametrize(
    "place",
    [
        ".m2/repository/com/qualcomm/qti/qnn-runtime/2.51.0",
        ".gradle/caches/modules-2/files-2.1/com.qualcomm.qti/qnn-runtime/2.51.0/0a1b",
    ],
)
def test_an_archive_that_maven_or_gradle_has_fetched_is_found(hexcast, deploy, phone, chip, place, tmp_path):
    phone.env |= {"HOME": tmp_path, "GRADLE_USER_HOME": None}
    assert "mvn dependency:get -Dtransitive=false -Dartifact=com.qualcomm.qti:qnn-runtime:2.51.0:aar" in phone(
        hexcast.error, *deploy[:4]
    )
    (tmp_path / place).mkdir(parents=True)
    as_aar(tmp_path / place / "qnn-runtime-2.51.0.aar", chip.qnn.iterdir())
    assert "qnn/libQnnHtp.so" in phone(hexcast.json, *deploy[:4])["sent"]


def test_androids_qnn_comes_from_an_aar_or_an_sdk(hexcast, deploy, phone, chip, answer, tmp_path):
    (chip.qnn / "libQnnHtpV75Skel.so").write_bytes(stand_ins.hexagon_library(75))
    aar = as_aar(tmp_path / "qnn-runtime.aar", chip.qnn.iterdir())
    sent = phone(hexcast.json, *deploy[:-1], aar)["sent"]
    assert {name[4:] for name in sent if name.startswith("qnn/lib")} == QNN_FILES
    assert phone(hexcast, "run", "llama", *ASK, "--device", "htp").stdout == answer["htp"]

    sdk = tmp_path / "sdk"
    (sdk / "lib/hexagon-v73/unsigned").mkdir(parents=True)
    chip.skel.rename(sdk / "lib/hexagon-v73/unsigned" / SKEL)
    chip.qnn.rename(sdk / "lib/x86_64-linux-clang")
    phone.env["QNN_SDK_ROOT"] = sdk
    report = phone(hexcast, *deploy[:-2], "--json")
    assert json.loads(report.stdout)["sent"] == [] and "passing over" not in report.stderr

    whole = aar.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole.replace(whole[len(whole) // 2 :][:32], bytes(32)), b"<html>"):
        aar.write_bytes(damaged)
        assert "qnn-runtime.aar" in phone(hexcast.error, *deploy[:-1], aar)


def other_machine(library):
    """The same file, which says that it is for arm64."""
    content = bytearray(library.read_bytes())
    struct.pack_into("<H", content, 18, 183)
    return content


def mix_builds(chip):
    append(chip.qnn / "libQnnHtp.so", "v2.51.0.260901000000")
    append(chip.skel, OLDER)


def replace_backend(content):
    return lambda chip: (chip.qnn / "libQnnHtp.so").write_bytes(content(chip))


BAD_QNN = {
    "skel-not-loadable": (lambda chip: chip.skel.unlink(), [f"no {SKEL}", "SA8255"]),
    "skel-not-loadable, of another arch": (
        lambda chip: chip.skel.write_bytes(stand_ins.hexagon_library(75)),
        ["is for Hexagon v75"],
    ),
    "stub-not-found": (lambda chip: (chip.qnn / STUB).unlink(), [f"no {STUB}", "SA8255"]),
    "stub-skel-version-mismatch": (mix_builds, [SKEL, OLDER, "v2.51"]),
    "host-lib-missing": (replace_backend(lambda chip: other_machine(chip.qnn / STUB)), ["aarch64", "x86-64"]),
    "dsp-lib-loaded-on-cpu": (replace_backend(lambda chip: chip.skel.read_bytes()), ["built for Hexagon"]),
    "context-newer-than-runtime": (lambda chip: append(chip.qnn / "libQnnHtp.so", OLDER), [OLDER, "v2.51", "newer"]),
}


@pytest.mark.parametrize("fault", BAD_QNN)
def test_a_qnn_that_cannot_work_is_refused_before_anything_is_sent(hexcast, deploy, phone, chip, fault):
    cause, words = BAD_QNN[fault]
    cause(chip)
    message = phone(hexcast.error, *deploy)
    assert all(word in message for word in words), message
    assert list(phone.root.iterdir()) == []


def test_runtime_older_than_build(hexcast, deploy, phone, chip, tiny_bundle):
    for_cpu = ("deploy", tiny_bundle("qwen2"), *deploy[2:])
    backend = (chip.qnn / "libQnnHtp.so").read_bytes()
    append(chip.qnn / "libQnnHtp.so", OLDEST)
    assert f"QNN {OLDEST}, which is too old" in phone(hexcast.error, *for_cpu)

    (chip.qnn / "libQnnHtp.so").write_bytes(backend + f"\0{OLDER}\0".encode())
    assert phone(hexcast.json, *for_cpu)["qnn"] == OLDER
    message = phone(hexcast.error, *deploy[:-2])
    assert f"R5CX has QNN {OLDER}" in message and "compiled by QNN v2.51" in message


def test_target_arch_mismatch(hexcast, deploy, phone):
    phone.identify("SM8450")
    message = phone(hexcast.error, *deploy)
    assert "not compiled for the SM8450" in message and "--soc SM8450" in message


def test_soc_has_no_htp_and_silent_cpu_fallback(hexcast, deploy, phone):
    phone.identify("SM8250")
    assert "has no NPU that hexcast knows" in phone(hexcast.error, *deploy, "--npu-only")
    result = phone(hexcast, *deploy[:-2])
    assert "deploying for the CPU alone" in result.stderr and "SM8250" in result.stderr
    assert phone.files("hexcast-run") == {"hexcast-run"}
    assert phone(hexcast.json, "run", "llama", *ASK, "--device", "cpu")["device"] == "cpu"


def test_dsp_memory_exhausted(hexcast, deploy, phone):
    phone.program("grep", 'case $1 in MemTotal) echo "MemTotal: 20000 kB" ;; *) exec /bin/grep "$@" ;; esac')
    assert "but R5CX has 20.5 MB of memory in all" in phone(hexcast, *deploy).stderr


def test_context_binary_unreadable(hexcast, deploy, phone, tmp_path):
    bundle = shutil.copytree(deploy[1], tmp_path / "llama.hexcast")
    binary = next(bundle.rglob("*.bin"))
    binary.write_bytes(bytes(binary.stat().st_size))
    assert binary.name in phone(hexcast.error, "deploy", bundle, *deploy[2:])

    # Nor does what is damaged on the way come into use.
    fake_devices.write_program(phone.folder / "cp", '/bin/cp "$@"; echo noise >>"$2"')
    assert "arrived damaged" in phone(hexcast.error, *deploy)
    assert not (phone.root / "llama.hexcast").exists()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    for target in ("x86_64-linux-clang", "aarch64-android", "hexagon-v73", "hexagon-v75"):
        (folder / target).mkdir()
    host = folder / "x86_64-linux-clang/libMyOps.so"
    stand_ins.build_library(host, f'extern "C" int {PROVIDER}(void*) {{ return 1; }}')
    (folder / "aarch64-android/libMyOps.so").write_bytes(other_machine(host))
    for arch in (73, 75):
        (folder / f"hexagon-v{arch}/libMyOps.so").write_bytes(stand_ins.hexagon_library(arch, export=PROVIDER))
    return folder


def test_an_op_package_brings_the_library_that_it_links(hexcast, deploy, phone, chip, package, network, tmp_path):
    own = shutil.copytree(package, tmp_path / "package")
    compiler = stand_ins.build_library(tmp_path / "libQnnHtpPrepare.so", "")
    links = (f"-L{tmp_path}", "-Wl,--no-as-needed", "-lQnnHtpPrepare")
    stand_ins.build_library(own / "x86_64-linux-clang/libMyOps.so", f'extern "C" void {PROVIDER}() {{}}', *links)
    assert "libQnnHtpPrepare.so in" in phone(hexcast.error, *deploy, "--op-package", own)
    shutil.move(compiler, chip.qnn)
    phone(hexcast, *deploy, "--op-package", own)
    phone(hexcast, "deploy", network[0], *deploy[2:])  # another bundle, over the same QNN
    assert "qnn/libQnnHtpPrepare.so" in phone.files("hexcast-run")
    phone(hexcast, "run", deploy[1], *ASK, "--device", "htp")


def test_op_package_not_loaded(hexcast, deploy, phone, chip, package, answer):
    halves = ("--op-package", package / "x86_64-linux-clang", "--op-package", package / "hexagon-v75")
    assert "no half for the SA8255's Hexagon v73" in phone(hexcast.error, *deploy, *halves)

    phone(hexcast, *deploy, "--op-package", package)
    assert phone.files("llama.hexcast.ops") == {f"{PROVIDER}/{side}/libMyOps.so" for side in ("host", "hexagon")}
    assert phone(hexcast, "run", deploy[1], *ASK, "--device", "htp").stdout == answer["htp"]
    host, hexagon = chip.seen("package")
    assert host[0].startswith(str(phone.root)) and host[1:] == [PROVIDER, "CPU"]
    assert hexagon == ["libMyOps.so", PROVIDER, "HTP"]

    phone(hexcast, *deploy)
    assert not list(phone.root.rglob("libMyOps.so"))


def test_npu_only_is_smaller_and_says_what_it_gives_up(hexcast, deploy, phone, answer):
    whole = phone(hexcast.json, *deploy)
    assert whole["given_up"] is None
    assert "--npu-only gives up --device cpu, hybrid and sim" in phone(hexcast, *deploy, "--npu-only").stdout
    small = phone(hexcast.json, *deploy, "--npu-only")
    weights = (deploy[1] / "weights.safetensors").stat().st_size
    assert whole["storage_bytes"] - small["storage_bytes"] > weights / 4 and small["cpu_memory_bytes"] is None
    assert phone(hexcast, "run", deploy[1], *ASK).stdout == answer["htp"]
    assert "deploy it again without --npu-only" in phone(hexcast.error, "run", deploy[1], *ASK, "--device", "cpu")


def test_npu_only_of_a_model_that_takes_tensors(hexcast, deploy, phone, network, tmp_path):
    bundle, weights = network
    phone(hexcast, "deploy", bundle, *deploy[2:], "--npu-only")
    assert (phone.root / "net.hexcast/weights.safetensors").stat().st_size < weights.nbytes / 4
    np.save(tmp_path / "x.npy", np.eye(2, 64, dtype="float32"))
    run = ("run", bundle, "-i", tmp_path / "x.npy", "-o", tmp_path)
    assert phone(hexcast.json, *run)["device"] == "htp"
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), weights[:2], atol=0.01)
    assert "deploy it again without --npu-only" in phone(hexcast.error, *run, "--device", "sim")


def test_to_lays_out_an_apps_assets_and_libraries(hexcast, network, arm_qnn, package, tmp_path):
    app = tmp_path / "my app; x/src/main"
    (app / "assets").mkdir(parents=True)
    (app / "assets/mine.txt").write_text("mine")
    pairs = {f"libQnnHtpV{arch}{half}.so" for arch in (73, 75) for half in ("Stub", "Skel")}
    command = ("deploy", network[0], "--to", app, "--qnn", arm_qnn, "--op-package", package)
    result = hexcast(*command, "--json")
    report = json.loads(result.stdout)
    assert "is built for Linux, and Android will not load it" in result.stderr
    libraries = {path.name for path in (app / "jniLibs/arm64-v8a").iterdir()} - {"libhexcast.so"}
    assert libraries == QNN_FILES | pairs | {"libMyOps.so", "libMyOps_v73.so", "libMyOps_v75.so", "libQnnHtpPrepare.so"}
    assert report["device"] is None and report["storage_bytes"] == bytes_below(app) - len("mine")
    assert hexcast.json(*command)["sent"] == []

    hexcast(*command, "--soc", "SA8255", "--npu-only")
    assert sorted(path.name for path in (app / "assets").iterdir()) == ["mine.txt", "net.hexcast"]
    assert [target["soc"] for target in hexcast.json("inspect", report["bundle"])["targets"]] == ["SA8255"]
    assert "inside the bundle" in hexcast.error("deploy", network[0], "--to", network[0] / "app")
    assert "not compiled for the SM8450" in hexcast.error(*command, "--soc", "SM8450")


def test_a_language_model_in_an_apps_assets_answers(hexcast, sharded_bundle, answer, tmp_path):
    command = ("deploy", sharded_bundle, "--to", tmp_path, "--npu-only")
    assert "QNN's libraries are left out" in hexcast(*command, env={"QNN_SDK_ROOT": None}).stderr
    assert hexcast("run", tmp_path / "assets/llama.hexcast", *ASK, "--device", "htp").stdout == answer["htp"]
    assert hexcast.json(*command, env={"QNN_SDK_ROOT": None})["sent"] == []
