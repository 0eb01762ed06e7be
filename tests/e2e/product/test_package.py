"""hexcast as users install it: from the wheel of `make dist`, from a git URL, and with `cmake --install`."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
from zipfile import ZipFile

import pytest
from caches import DOWNLOADS
from conftest import REPOSITORY, SMOLLM2, Hexcast

# Nothing of the checkout's may help an installed copy.
BARE = dict.fromkeys(["QNN_SDK_ROOT", "LD_LIBRARY_PATH", "PYTHONPATH"])
SIZES = ("--soc", "SA8255", "--context", 128, "--prefill", 32)
# Ubuntu 22.04 has glibc 2.35, and the libstdc++ and libgcc of GCC 12.
NEWEST_VERSIONS = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}
SYSTEM_LIBRARY = re.compile(r"(libc|libm|libresolv|libstdc\+\+|libgcc_s|libz|ld-linux-[\w-]+)\.so\.\d")


def output_of(*command, check=True, **variables):
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (result.returncode == 0) == check, result.stdout
    return result.stdout


def pip_install(folder, *arguments, **options):
    """Into a new virtual environment. Giving it a pip of its own, and compiling sympy, would only take time."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    return output_of(*pip, "install", "--no-compile", *arguments, **options)


@pytest.fixture(scope="module")
def wheel():
    wheels = list(REPOSITORY.glob("dist/*.whl"))
    assert len(wheels) == 1, "run make dist first"
    return wheels[0]


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from the wheel")
    pip_install(folder, wheel)
    return folder


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """Of the checkout as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("git")
    output_of("git", "init", "--bare", folder)
    git = ("git", f"--git-dir={folder}", f"--work-tree={REPOSITORY}", "-c", "user.name=a", "-c", "user.email=a@b")
    output_of(*git, "add", "--all")
    output_of(*git, "commit", "--no-gpg-sign", "--message=Snapshot")
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def from_git(git_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from-git")
    scratch = tmp_path_factory.mktemp("pip")
    log = scratch / "ccache.log"
    # With make's compiler, and paths relative to pip's clone, ccache has every object already.
    cached = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": scratch, "CXX": os.environ.get("CXX", "c++")}
    pip_install(folder, git_url, TMPDIR=scratch, CCACHE_STATSLOG=log, **cached)
    if misses := log.read_text().splitlines().count("cache_miss"):
        warnings.warn(f"pip compiled {misses} units that make should have left in ccache", stacklevel=1)
    return folder


@pytest.fixture(scope="module")
def from_cmake(hexcast, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from-cmake")
    output_of("cmake", "--install", hexcast.path.parent, "--prefix", folder)
    (folder / "share/hexcast/qnn").symlink_to((hexcast.path.parent / "qnn").resolve())
    return folder


@pytest.mark.parametrize("way", ["from_wheel", "from_git", "from_cmake"])
def test_an_installed_copy_compiles_and_runs_on_the_emulator(way, request, hexcast, tiny_model, tiny_bundle, tmp_path):
    installed = Hexcast(request.getfixturevalue(way) / "bin/hexcast")
    outside = {"env": BARE, "cwd": tmp_path}
    installed("compile", tiny_model("llama"), *SIZES, "-o", "tiny.hexcast", **outside)
    run = ("--device", "htp", "--raw", "-p", "The ferry", "--temperature", 0, "-n", 8)
    result = installed.json("run", "tiny.hexcast", *run, **outside)
    assert (result["device"], result["emulated"], len(result["tokens"])) == ("htp", True, 8)

    reference = tiny_bundle("llama", "--soc", "SA8255")
    assert result["tokens"] == hexcast.json("run", reference, *run)["tokens"]
    ours, its = (hexcast.json("inspect", bundle)["targets"][0] for bundle in (reference, tmp_path / "tiny.hexcast"))
    assert its["qnn"] == ours["qnn"], "pyproject.toml and fetch-qnn.sh name different releases"


@pytest.mark.parametrize("way", ["from_wheel", "from_git"])
def test_the_readmes_python_program_chats_on_the_emulator(way, request, tiny_model, tmp_path):
    """With a tiny model in the real one's place, which would take minutes."""
    (program,) = re.findall(r"^```python\n(.*?)^```", (REPOSITORY / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    assert len(program.splitlines()) <= 10
    (tmp_path / "HuggingFaceTB").mkdir()
    (tmp_path / SMOLLM2).symlink_to(tiny_model("llama"))
    done = Hexcast(request.getfixturevalue(way) / "bin/python")("-c", program, env=BARE, cwd=tmp_path)
    assert done.stdout.strip() and "LIBNATIVE" not in done.stdout and "on Qualcomm's emulator" in done.stderr


def test_qnn_is_found_in_another_site_folder(wheel, hexcast, tiny_model, tmp_path):
    """As after pip install --user, where the system's Python has Qualcomm's package."""
    pip_install(tmp_path / "venv", "--no-deps", wheel)
    installed = Hexcast(tmp_path / "venv/bin/hexcast")
    command = ("compile", tiny_model("llama"), *SIZES, "-o", tmp_path / "tiny.hexcast")
    assert "install onnxruntime-qnn" in installed.error(*command, env=BARE)
    installed(*command, env={**BARE, "PYTHONPATH": hexcast.path.parent / "qnn"})


def test_the_command_becomes_the_program_and_gets_its_signals(from_wheel, hexcast):
    def start(program):
        """Its ignored signals while it waits for input, and its status after Ctrl-C."""
        with subprocess.Popen(
            [program, "doctor", "--log", "-"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            state = Path(f"/proc/{process.pid}")
            deadline = time.monotonic() + 60
            while (state / "exe").resolve().name != "hexcast" or "State:\tS" not in (state / "status").read_text():
                assert time.monotonic() < deadline and process.poll() is None
                time.sleep(0.01)
            ignored = re.search(r"SigIgn:\s*(\w+)", (state / "status").read_text())[1]
            process.send_signal(signal.SIGINT)
        return ignored, process.returncode

    assert start(from_wheel / "bin/hexcast") == start(hexcast.path)


def test_the_wheel_needs_no_more_than_ubuntu_22_04_has(wheel, from_wheel):
    assert "-py3-none-manylinux_2_35_" in wheel.name
    (program,) = from_wheel.glob("lib/*/site-packages/hexcast/bin/hexcast")
    carried = {path.name: path for path in (program.parents[2] / "hexcast.libs").iterdir()}
    assert any(name.startswith("libcurl") for name in carried)
    headers = output_of("objdump", "--private-headers", program, *carried.values())
    assert not [
        name
        for name in re.findall(r"NEEDED +(\S+)", headers)
        if not (name in carried or SYSTEM_LIBRARY.fullmatch(name))
    ]
    for family, newest in NEWEST_VERSIONS.items():
        needed = re.findall(rf" {family}_([\d.]+)$", headers, re.MULTILINE)
        assert max(tuple(map(int, version.split("."))) for version in needed) <= newest, family


def test_the_wheel_has_each_librarys_notice_and_no_file_of_qualcomms(wheel):
    with ZipFile(wheel) as archive:
        files = {Path(name).name: name for name in archive.namelist()}
        # auditwheel's own record of what it copied
        components = json.loads(archive.read(files["auditwheel.cdx.json"]))["components"]
        packages = {component["name"] for component in components} - {"hexcast"}
        assert "libcurl4" in packages
        for package in [*packages, "libeigen3-dev"]:
            notice = archive.read(files[f"{package}.txt"]).decode()
            assert "copyright" in notice.lower(), package
        assert {"Apache-2.0", "LGPL-3", "MPL-2.0"} <= set(files)
    assert not [name for name in files if re.search("qnn|htp|qualcomm", name, re.IGNORECASE)]


def test_the_android_runner_goes_into_the_wheel_where_deploy_finds_it(phone, sharded_bundle, tmp_path):
    """The runner for ARM Linux stands in for it."""
    (tmp_path / "vcpkg_installed/any/share/fmt").mkdir(parents=True)
    (tmp_path / "vcpkg_installed/any/share/fmt/copyright").write_text("a notice")
    (tmp_path / "hexcast-run").symlink_to(REPOSITORY / "build-aarch64/hexcast-run")
    output_of(REPOSITORY / "scripts/make-wheel.sh", DOWNLOADS / "wheel-tools", tmp_path, ANDROID_BUILD=tmp_path)
    pip_install(tmp_path / "venv", "--no-deps", *tmp_path.glob("*.whl"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/hexcast-*.dist-info/licenses/android/fmt.txt"))
    phone.program("uname", "echo aarch64")
    phone.program(
        "env", f'case $1 in *=) shift ;; esac; exec /usr/bin/qemu-aarch64 -L {REPOSITORY}/build-aarch64/sysroot "$@"'
    )
    installed = Hexcast(tmp_path / "venv/bin/hexcast")
    assert len(phone(installed.json, "run", sharded_bundle, "Hi", "-n", 2, "--device", "cpu")["tokens"]) == 2


def test_a_source_install_names_all_missing_packages_before_it_compiles(git_url, tmp_path):
    lacking = ("Package: libeigen3-dev\n", "Package: libflatbuffers-dev\n")
    entries = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    (tmp_path / "status").write_text("\n\n".join(entry for entry in entries if not entry.startswith(lacking)))
    output = pip_install(tmp_path / "venv", git_url, check=False, DPKG_ADMINDIR=tmp_path)
    assert "apt-get install libeigen3-dev libflatbuffers-dev\n" in output
    assert "Building CXX" not in output
