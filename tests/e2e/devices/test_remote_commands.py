"""run, bench and doctor on another device."""

import json
import os
import shutil
import subprocess
import time

import numpy as np
import pytest
from conftest import Hexcast
from deployments import ASK

AWKWARD = """it's "a b"; touch HACKED; $(touch HACKED) `touch HACKED` \\ * é"""


def test_prompts_and_names_reach_the_device_as_text(hexcast, deploy, device, tmp_path):
    bundle = shutil.copytree(deploy[1], tmp_path / f"-{AWKWARD}")
    device(hexcast, "deploy", bundle, *deploy[2:])
    assert (device.root / f"-{AWKWARD}.hexcast/manifest.json").is_file()
    prompt = f"--{AWKWARD}\n\r\t~."
    ask = ("run", bundle, "-p", prompt, "--raw", "-n", 4, "--seed", 1, "--no-guess", "--device", "cpu")
    assert device(hexcast.json, *ask) == hexcast.json(*ask)
    assert not list(device.folder.rglob("HACKED"))


def test_tensors_go_there_and_outputs_come_back(hexcast, deploy, device, network, tmp_path):
    bundle, weights = network
    folder = tmp_path / AWKWARD
    folder.mkdir()
    x = np.random.default_rng(1).normal(size=(2, 2, 64)).astype("float32")
    np.save(folder / "x.npy", x[0])
    run = ("run", bundle, "--device", "cpu")
    report = device(hexcast.json, *run, *deploy[2:], "-i", f"x={folder / 'x.npy'}", "-o", folder / "out")
    assert report["outputs"][0]["file"] == str(folder / "out/y.npy")
    np.testing.assert_allclose(np.load(folder / "out/y.npy"), x[0] @ weights, atol=1e-3)

    x[0].tofile(folder / "a b.raw")
    x[1].tofile(folder / "c;d.raw")
    (folder / "list").write_text('"a b.raw"\r\n\r\nc;d.raw\r\n"a b.raw"\r\n')
    assert "output/Result_2/y.raw" in device(hexcast, *run, "--input_list", folder / "list", cwd=tmp_path).stdout
    found = [np.fromfile(tmp_path / f"output/Result_{n}/y.raw", "float32").reshape(2, 64) for n in range(3)]
    np.testing.assert_allclose(found, x[[0, 1, 0]] @ weights, atol=1e-3)

    (folder / "c;d.raw").write_bytes(b"short")
    listed = ("run", bundle, "--device", "cpu", "--input-list", folder / "list")
    assert device(hexcast.error, *listed) == hexcast.error(*listed)
    assert list((device.root / ".jobs").iterdir()) == [] and not list(device.folder.rglob("HACKED"))


def test_bench_doctor_drafts_and_context_binaries_act_on_the_device(
    hexcast, deploy, phone, chip, network, answer, tmp_path
):
    sources = deploy[2:]
    report = phone(hexcast.json, "doctor", *sources)
    assert report["findings"] == [] and "chip: SA8255, with Hexagon v73" in report["notes"]

    bench = ("bench", deploy[1], "-p", 4, "-n", 2, "-r", 1, "--device", "htp", "--threads", 1)
    report = phone(hexcast.json, *bench)
    assert (report["estimated"], report["threads"], report["new_tokens"]) == (False, 1, 2)

    binary = next((network[0] / "htp/SA8255").iterdir())
    assert phone(hexcast.json, "bench", binary, "--iterations", 1, "--warmup", 0)["emulated"] is False

    (phone.folder / "system/libcdsprpc.so").unlink()
    result = phone(hexcast, "doctor", "--json", check=False)
    assert (result.returncode, result.stderr.count("error:")) == (1, 1)
    assert json.loads(result.stdout)["findings"][0]["id"] == "cdsprpc-missing"

    chip.identify(family="", soc_id=0)  # so that the draft does not time the emulator
    draft = shutil.copytree(deploy[1], tmp_path / "small")
    assert phone(hexcast, "run", deploy[1], *ASK, "--device", "cpu", "--draft", draft).stdout == answer["cpu"]
    assert "would both be" in phone(hexcast.error, "run", "small", *ASK, "--draft", draft)


def test_what_cannot_run_there_is_named(hexcast, deploy, phone, network, tmp_path):
    assert "make android" in phone(hexcast.error, *deploy[:2])
    assert "would both be" in phone(hexcast.error, "serve", deploy[1], tmp_path / deploy[1].name)
    assert "there is no QNN for Android" in phone(hexcast.error, *deploy[:4])
    assert "is not compiled" in phone(hexcast.error, "run", network[0].with_name("net.onnx"), "-i", deploy[3])
    assert "neither on this machine nor deployed" in phone(hexcast.error, "run", "llama", *ASK)
    assert "cannot send missing.npy" in phone(hexcast.error, "run", network[0], "-i", "missing.npy")
    assert "does not start on R5CX" in phone(hexcast.error, *deploy[:3], "/bin/false", *deploy[4:])
    assert not (phone.root / "hexcast-run").exists()

    phone(hexcast, *deploy)
    assert phone(hexcast, "run", "llama", check=False).returncode == 2
    phone.program("env", "exit 137")
    assert "ended with status 137 on R5CX" in phone(hexcast.error, "run", "llama", *ASK)


@pytest.mark.parametrize(
    "arguments",
    [
        ("deploy", "b", "-s", "R5CX", "--ssh", "board"),
        ("deploy", "b", "-s", "R5CX", "--to", "app"),
        ("deploy", "b", "-s", ""),
        ("deploy", "b", "--soc", "SM8650", "--soc", "SM8550"),
        ("doctor", "--ssh=-v"),
        ("doctor", "-s", "R5CX", "--log", "-"),
        ("run", "b", "--runner", "r"),
    ],
)
def test_wrong_usage(hexcast, arguments):
    result = hexcast(*arguments, check=False, env={"PATH": "/nowhere"})
    assert (result.returncode, result.stderr.count("error:")) == (2, 1)


def test_hexcast_run_has_none_of_this(runner):
    assert "needs the whole hexcast" in Hexcast(runner).error("deploy", "b")
    assert "needs the whole hexcast" in Hexcast(runner).error("run", "b", "-s", "R5CX")
    assert "--ssh" not in Hexcast(runner)("run", "--help").stdout


def test_adb_on_windows_ends_its_lines_with_cr_lf(hexcast, deploy, phone, answer):
    (phone.folder / "windows").touch()
    phone(hexcast, *deploy)
    command = [hexcast.path, "run", deploy[1], *map(str, ASK), "--device", "cpu", *phone.flags]
    env = {name: str(value) for name, value in {**os.environ, **phone.env}.items() if value is not None}
    printed = subprocess.run(command, env=env, capture_output=True, check=True).stdout
    assert printed.endswith(b"\n") and not printed.endswith(b"\r\n") and printed.decode() == answer["cpu"]


def test_a_piped_document_and_array_reach_the_device(hexcast, deploy, phone, network, tmp_path):
    phone(hexcast, *deploy)
    ask = ("run", deploy[1], *ASK, "--device", "cpu")
    assert phone(hexcast.json, *ask, input="The ferry") == hexcast.json(*ask, input="The ferry") != hexcast.json(*ask)
    np.save(tmp_path / "y.npy", np.ones((2, 64), "float32"))
    run = ("run", network[0], "--device", "cpu", "-o", tmp_path)
    with (tmp_path / "y.npy").open() as array:
        assert "is an input" in phone(hexcast.error, *run, "-i", "-", "--overwrite", stdin=array)
    np.save(tmp_path / "x.npy", np.ones((2, 64), "float32"))
    with (tmp_path / "x.npy").open() as array:
        phone(hexcast, *run, "-i", "-", "--overwrite", stdin=array)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[0], network[1].sum(0), atol=1e-3)


def test_a_job_clears_away_only_those_of_other_days(hexcast, deploy, device):
    device(hexcast, *deploy)
    for name, hours in (("running", 1), ("abandoned", 25)):
        (device.root / ".jobs" / name).mkdir(parents=True)
        os.utime(device.root / ".jobs" / name, (time.time() - hours * 3600,) * 2)
    device(hexcast, "run", deploy[1], *ASK, "--device", "cpu", input="The ferry")
    assert [job.name for job in (device.root / ".jobs").iterdir()] == ["running"]


def test_a_checkpoint_is_compiled_for_the_devices_chip(hexcast, deploy, phone, tiny_model, tmp_path):
    (tmp_path / "schema.json").write_text('{"const": 7}')
    ask = ("run", tiny_model("llama"), "Hi", "--context", 32, "--schema", tmp_path / "schema.json", "--device", "cpu")
    assert phone(hexcast.json, *ask, *deploy[2:])["text"].strip() == "7"
    phone(
        hexcast,
        "bench",
        tiny_model("llama"),
        "--context",
        32,
        "-p",
        2,
        "-n",
        1,
        "-r",
        1,
        "--device",
        "sim",
        *deploy[2:],
    )
    assert (phone.root / "tiny-llama.hexcast/htp/SA8255").is_dir()


def test_a_chips_report_holds_its_facts_and_nothing_personal(hexcast, deploy, phone, network, tmp_path):
    file = tmp_path / "report.json"
    phone(hexcast, "bench", deploy[1], "-p", 4, "-n", 2, "-r", 1, "--report", file, *deploy[2:])
    report = json.loads(file.read_text())
    assert (report["chip"]["soc"], report["estimate"]["soc"], report["versions"]["hexcast"]) == (
        "SA8255",
        "SA8255",
        hexcast("--version").stdout.split()[1],
    )
    assert report["measured"]["decode_tps"] > 0 < report["estimate"]["decode_tps"] and 0 < report["error"]["kl"] < 0.02
    assert (report["shared_memory"], report["reload_works"], report["restarts"], report["failure"]) == (
        True,
        True,
        0,
        None,
    )
    assert not [word for word in ("/", "R5CX", "tiny") if word in file.read_text()]
    phone(hexcast, "bench", network[0], "--iterations", 1, "--warmup", 0, "--report", file)
    assert json.loads(file.read_text())["error"]["snr_db"][0] > 40
    assert "real chip" in hexcast.error("bench", deploy[1], "--report", file)


def test_a_report_tells_of_a_failure(hexcast, sharded_bundle, chip, tmp_path):
    bench = ("bench", sharded_bundle, "-p", 4, "-n", 2, "-r", 1, "--report", tmp_path / "report.json")
    (chip.qnn / "libQnnHtpV73Skel.so").unlink()
    chip(hexcast, *bench)
    assert json.loads((tmp_path / "report.json").read_text())["failure"]["while"] == "timing"
