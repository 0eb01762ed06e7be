"""hexcast doctor on Qualcomm's real libraries, on APKs that aapt builds, and on this machine."""

import gzip
import json
import lzma
import random
import struct
import subprocess
import zipfile

import pytest
from caches import DOWNLOADS
from conftest import REPOSITORY

CLEAN = {"ADSP_LIBRARY_PATH": None, "DSP_LIBRARY_PATH": None, "LD_LIBRARY_PATH": None}
BUILD, OTHER_BUILD = b"v2.51.0.", b"v2.47.0."
BACKEND, STUB, SKEL = "libQnnHtp.so", "libQnnHtpV75Stub.so", "libQnnHtpV75Skel.so"
DECLARATION = '<uses-native-library android:name="libcdsprpc.so" android:required="false"/>'


@pytest.fixture
def doctor(hexcast):
    """The ids of the findings, a candidate's with a "?". The whole of the last report is in `doctor.report`."""

    def run(*args, env=None, **options):
        result = hexcast("doctor", *args, "--json", check=False, env={**CLEAN, **(env or {})}, **options)
        run.report = json.loads(result.stdout)
        findings = run.report["findings"]
        assert result.returncode == (1 if findings else 0), result.stderr
        assert all(finding["cause"] and finding["fix"] and finding["evidence"] for finding in findings)
        return [finding["id"] + "?" * finding["candidate"] for finding in findings]

    return run


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for machine in ("aarch64", "win_arm64"):
        subprocess.run([REPOSITORY / "scripts/fetch-qnn.sh", DOWNLOADS, folder / machine, machine], check=True)
    return {machine: folder / machine / "onnxruntime_qnn" for machine in ("aarch64", "win_arm64")}


def linked(source, folder, *names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).symlink_to(source / name)
    return folder


def rewrite(file, change):
    content = change(file.read_bytes())
    file.unlink()
    file.write_bytes(content)


def build_library(file, function):
    source = f"int {function}(void) {{ return 0; }}"
    subprocess.run(["aarch64-linux-gnu-gcc", "-xc", "-", "-shared", "-o", file], input=source, text=True, check=True)


@pytest.fixture
def board(wheels, tmp_path):
    return linked(wheels["aarch64"], tmp_path / "board", BACKEND, STUB, SKEL, "libQnnSystem.so")


def test_a_log_from_a_file_or_a_pipe(hexcast, doctor, tmp_path):
    line = "<E> Request feature arch with value 79 unsupported\n"
    (tmp_path / "run.log").write_text(f"started\n{line}", encoding="utf-16", newline="\r\n")
    assert doctor("--log", tmp_path / "run.log") == doctor("--log", "-", input=line) == ["target-arch-mismatch"]
    shown = hexcast("doctor", "--log", tmp_path / "run.log", check=False).stdout
    assert all(part in shown for part in ("1. target-arch-mismatch", f"line 2: {line}", "fix: Compile it again"))
    assert "No known fault" in hexcast("doctor", "--log", "-", input="all is well\n").stdout


def test_qnns_own_log_of_a_healthy_run_gives_nothing(hexcast, doctor):
    log = hexcast("doctor", "-v", env=CLEAN).stderr
    assert "Finalizing Graph Sequence" in log
    assert doctor("--log", "-", input=log) == []
    assert len(doctor.report["notes"]) == 1


def test_what_is_no_log_is_refused(hexcast, tmp_path):
    log, line = tmp_path / "run.log", b"<E> SSR Detected\n"
    for content, named in ((b"", "empty"), (gzip.compress(line), "gzip"), (lzma.compress(line), "xz")):
        log.write_bytes(content)
        assert named in hexcast.error("doctor", "--log", log)
    with zipfile.ZipFile(log, "w") as archive:
        archive.writestr("bugreport.txt", line)
    assert "--apk" in hexcast.error("doctor", "--log", log)
    assert "--dir" in hexcast.error("doctor", "--log", hexcast.path)


def test_an_endless_line_is_streamed(hexcast):
    script = 'ulimit -v 300000; { head -c 320M /dev/zero | tr "\\0" .; echo SSR Detected; } | "$0" doctor --log -'
    result = subprocess.run(["bash", "-c", script, hexcast.path], capture_output=True, text=True)
    assert "1. dsp-restart" in result.stdout, result.stderr


def test_a_wrong_path_is_an_error(hexcast, tmp_path):
    for flag in ("--log", "--dir", "--apk"):
        assert "absent" in hexcast.error("doctor", flag, tmp_path / "absent")
    assert "--dir" in hexcast.error("doctor", "--log", tmp_path)
    assert "unknown SoC" in hexcast.error("doctor", "--dir", tmp_path, "--soc", "SM9999")


def test_the_real_wheels_are_healthy(hexcast, doctor, wheels):
    assert doctor("--dir", hexcast.path.parent / "qnn") == []
    for folder in wheels.values():
        assert doctor("--dir", folder.parent) == doctor("--dir", folder, "--soc", "X Elite") == []
    assert doctor("--dir", wheels["win_arm64"], "--soc", "SM8650") == ["stub-not-found"]
    assert doctor("--dir", hexcast.path.parent / "qnn", "--soc", "SM8650") == ["host-lib-missing"]
    assert doctor("--dir", wheels["aarch64"], "--soc", "Snapdragon 865") == ["soc-has-no-htp"]


@pytest.mark.parametrize(
    "name, change, expected",
    [
        (SKEL, None, "skel-not-loadable"),
        (STUB, None, "stub-not-found"),
        (BACKEND, None, "host-lib-missing"),
        (SKEL, lambda real: real.replace(BUILD, OTHER_BUILD), "stub-skel-version-mismatch"),
        (STUB, lambda real: real.replace(BUILD, OTHER_BUILD), "stub-skel-version-mismatch"),
        (SKEL, lambda real: real[:36] + b"\x73" + real[37:], "skel-not-loadable"),
        (BACKEND, lambda real: real[:18] + b"\xa4" + real[19:], "dsp-lib-loaded-on-cpu"),
        (BACKEND, lambda real: real[:18] + b"\x3e" + real[19:], "host-lib-missing"),
        (STUB, lambda real: real.replace(b"libgcc_s.so.1", b"libabsent.so\0"), "host-lib-missing"),
        (SKEL, lambda real: real[: len(real) // 2], "library-damaged"),
        (BACKEND, lambda real: b"", "library-damaged"),
    ],
)
def test_a_damaged_folder(doctor, board, name, change, expected):
    if change:
        rewrite(board / name, change)
    else:
        (board / name).unlink()
    assert doctor("--dir", board, "--soc", "SM8650")[0] == doctor("--dir", board)[0] == expected


def test_an_sdk_keeps_its_skels_apart(doctor, wheels, tmp_path):
    libraries = linked(wheels["aarch64"], tmp_path / "lib/aarch64-android", BACKEND, STUB)
    linked(wheels["aarch64"], tmp_path / "lib/hexagon-v75/unsigned", SKEL)
    assert doctor("--dir", tmp_path, "--soc", "SM8650") == doctor("--dir", libraries, "--soc", "SM8650") == []


def test_a_folder_for_windows(doctor, wheels, tmp_path):
    names = ("QnnHtp.dll", "QnnHtpV73Stub.dll", "libQnnHtpV73Skel.so")
    folder = linked(wheels["win_arm64"], tmp_path / "app", *names)
    assert doctor("--dir", folder) == ["skel-signature-rejected"]
    (folder / "libqnnhtpv73.cat").symlink_to(wheels["win_arm64"] / "libqnnhtpv73.cat")
    rewrite(folder / "QnnHtp.dll", lambda real: real[:100_000])
    assert doctor("--dir", folder) == ["library-damaged"]


def test_the_skel_search_is_replayed(doctor, board, tmp_path):
    old = linked(board, tmp_path / "firmware/cdsp", SKEL).parent
    rewrite(old / "cdsp" / SKEL, lambda real: real.replace(BUILD, OTHER_BUILD))

    def search(path, **more):
        return doctor("--dir", board, "--soc", "SM8650", env={"ADSP_LIBRARY_PATH": path, **more})

    assert search(f"{board};{old}") == []
    assert search(f"{old};{board}") == ["stub-skel-version-mismatch"]
    assert search(f"{board}:{old}") == ["dsp-path-separator", "skel-not-loadable?"]
    assert search(board, DSP_LIBRARY_PATH="") == ["dsp-path-overridden", "skel-not-loadable?"]
    assert search(f"{board}:/a;{old}") == ["dsp-path-separator", "stub-skel-version-mismatch?"]
    assert search(tmp_path) == ["skel-not-loadable"]
    assert doctor("--dir", board, "--soc", "SM8750", env={"ADSP_LIBRARY_PATH": board}) == ["stub-not-found"]
    assert doctor("--dir", board, env={"ADSP_LIBRARY_PATH": tmp_path}, cwd=board) == []


def test_fastrpc_and_op_packages_in_a_folder(doctor, board):
    build_library(board / "libcdsprpc.so.1", "rpcmem_alloc")
    assert doctor("--dir", board) == ["cdsprpc-missing", "fastrpc-too-old"]
    build_library(board / "libcdsprpc.so.1", "rpcmem_alloc2")
    (board / "libcdsprpc.so").symlink_to("libcdsprpc.so.1")
    build_library(board / "libMine.so", "MineInterfaceProvider")
    assert doctor("--dir", board) == ["op-package-not-loaded"]
    host = (board / "libMine.so").read_bytes()
    for arch, expected in ((b"\x73", ["op-package-not-loaded"]), (b"\x75", [])):
        (board / "libMine_HTP.so").write_bytes(host[:18] + b"\xa4" + host[19:48] + arch + host[49:])
        assert doctor("--dir", board, "--soc", "SM8650") == expected
    rewrite(board / "libMine_HTP.so", lambda whole: whole[:100])
    assert doctor("--dir", board) == ["library-damaged"]


@pytest.fixture
def apk(wheels, tmp_path):
    """Builds an app with the real libraries. `files` maps places in it to contents; None leaves one out."""

    def build(target=34, extract=True, inside=DECLARATION, outside="", files=None, tool="aapt"):
        manifest, path = tmp_path / "AndroidManifest.xml", tmp_path / "app.apk"
        manifest.write_text(
            f"""<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="org.demo">
            <uses-sdk android:minSdkVersion="26" android:targetSdkVersion="{target}"/>{outside}
            <application android:extractNativeLibs="{str(extract).lower()}">{inside}</application></manifest>"""
        )
        command = ["aapt", "package", "-f", "-M", manifest, "-F", path]
        if tool == "aapt2":
            command = ["aapt2", "link", "--warn-manifest-validation", "--manifest", manifest, "-o", path]
        subprocess.run([*command, "-I", "/usr/share/android-framework-res/framework-res.apk"], check=True)
        usual = {f"lib/arm64-v8a/{name}": (wheels["aarch64"] / name).read_bytes() for name in (BACKEND, STUB, SKEL)}
        with zipfile.ZipFile(path, "a") as archive:
            for name, content in {**usual, **(files or {})}.items():
                if content is None:
                    continue
                entry = zipfile.ZipInfo(name)
                padding = -(archive.fp.tell() + 30 + len(name) + 4) % 16384
                entry.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED if extract and STUB in name else None)
        return path

    return build


def test_an_apps_manifest(doctor, apk):
    assert doctor("--apk", apk(), "--soc", "SM8650") == doctor("--apk", apk(tool="aapt2")) == []
    assert doctor("--apk", apk(inside="")) == doctor("--apk", apk(inside="", tool="aapt2")) == ["cdsprpc-not-declared"]
    assert doctor("--apk", apk(inside="", outside=DECLARATION)) == ["cdsprpc-not-declared"]
    assert doctor("--apk", apk(inside="", target=30)) == []
    assert doctor("--apk", apk(extract=False)) == ["native-libs-not-extracted"]


def test_an_apps_libraries(doctor, apk, wheels):
    backend, stub, skel = (f"lib/arm64-v8a/{name}" for name in (BACKEND, STUB, SKEL))
    real_skel = (wheels["aarch64"] / SKEL).read_bytes()
    assert doctor("--apk", apk(target=35)) == ["elf-not-16k-aligned"]
    assert doctor("--apk", apk(target=35, extract=False, files={skel: None, f"assets/qnn/{SKEL}": real_skel})) == []
    assert doctor("--apk", apk(), "--soc", "SM8750") == ["stub-not-found"]
    assert set(doctor("--apk", apk(inside=""), "--soc", "SM8750")) == {"cdsprpc-not-declared", "stub-not-found"}
    assert doctor("--apk", apk(files={skel: None})) == ["skel-not-loadable"]
    assert doctor("--apk", apk(files={skel: real_skel.replace(BUILD, OTHER_BUILD)})) == ["stub-skel-version-mismatch"]
    assert doctor("--apk", apk(files={skel: real_skel[:5000]})) == ["library-damaged"]
    assert doctor("--apk", apk(files={backend: None, stub: None, skel: None})) == ["silent-cpu-fallback"]


def test_a_damaged_apk_is_a_finding(doctor, apk):
    path = apk(files={f"lib/arm64-v8a/{name}": None for name in (BACKEND, SKEL)})
    whole = path.read_bytes()
    size = whole.rindex(b"PK\1\2") + 24
    bomb = whole[:size] + struct.pack("<I", 4_000_000_000) + whole[size + 4 :]
    for content in (b"", b"no archive", whole[:-30], whole[:30_000] + b"junk" + whole[30_004:], bomb):
        path.write_bytes(content)
        assert doctor("--apk", path) == ["apk-damaged"]
    assert "limit" in doctor.report["findings"][0]["evidence"][0]
    chance = random.Random(1)
    for _ in range(30):
        broken = bytearray(whole)
        broken[chance.randrange(-200, 600)] ^= 1 << chance.randrange(8)
        path.write_bytes(broken)
        assert doctor("--apk", path) != []


def test_a_qnn_that_this_machine_cannot_load(doctor, board):
    assert doctor("--qnn", board) == ["host-lib-missing"]
    assert "is for aarch64, but this machine is x86-64" in doctor.report["findings"][0]["evidence"][-1]
    rewrite(board / BACKEND, lambda real: real[:30])
    assert doctor("--qnn", board)[0] == "library-damaged"


def test_this_machine(doctor, faulty, tmp_path):
    assert doctor("--soc", "SM8350") == []
    assert "a small graph ran on the emulator, as an SM8350" in doctor.report["notes"]
    assert doctor(env={"ADSP_LIBRARY_PATH": "/a:/b"}) == ["dsp-path-separator"]
    assert doctor("--qnn", tmp_path) == ["host-lib-missing"]
    folder, env = faulty
    assert doctor("--qnn", folder, env={**env, "FAULT_REJECT": "execute"})[0] == "dsp-restart"
    assert doctor("--qnn", folder, env={**env, "FAULT_REJECT": "Sigmoid"})[0] == "op-config-rejected"
    assert doctor("--qnn", folder, env={**env, "FAULT_BUILD": "v2.28.0.241029232508"}) == ["runtime-older-than-build"]
    assert doctor(env={"TMPDIR": tmp_path / "absent"}) == ["self-test-failed"]
