"""Devices to deploy to: a phone behind a stand-in for adb, and a board behind a real sshd on loopback.

Both are folders of this machine, and both hold the stand-in for an SA8255. The phone has Android's mksh and toybox.
"""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import stand_ins

SCRIPT = Path(__file__).resolve().parent / "fake_device.sh"


def write_program(path, text):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def link_toybox(folder):
    toybox = shutil.which("toybox")
    for name in subprocess.run([toybox], capture_output=True, text=True, check=True).stdout.split():
        (folder / name).symlink_to(toybox)
    (folder / "sh").symlink_to("/bin/mksh")
    return folder


def build_launcher(folder, runner):
    launcher = f"""#include <libgen.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int main(int count, char** words) {{
          char own[4096];
          setenv("QNN_SDK_ROOT", strcat(dirname(realpath("/proc/self/exe", own)), "/qnn"), 1);
          return execv("{runner}", words);
        }}"""
    subprocess.run(["gcc", "-xc", "-", "-o", folder / "hexcast-run"], input=launcher, text=True, check=True)
    return folder / "hexcast-run"


def build_light_parts(folder, runner, system_library):
    """Tiny files that hand over to the real hexcast-run and libQnnSystem.so, which take long to copy and check."""
    build_launcher(folder, runner)
    real = system_library.resolve().parent
    options = (f"-L{real}", f"-Wl,-rpath,{real},--no-as-needed", "-lQnnSystem")
    stand_ins.build_library(folder / "libForward.so", "", *options)
    return folder


@contextlib.contextmanager
def ssh_server(folder):
    """Yields a folder with an ssh that knows the host "board", and reads none of the user's own files."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\n"
        f"AcceptEnv DEVICE\nSetEnv HOME={folder}\nForceCommand exec '{SCRIPT}'\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"Host stranger\nUser no-such-user\nHost *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {folder}/user\nIdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n"
        "SendEnv DEVICE\nKexAlgorithms curve25519-sha256\n"
    )
    write_program(folder / "ssh", f'exec {shutil.which("ssh")} -F {folder}/ssh_config "$@"')
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    log = folder / "log"
    log.touch()
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            while "Server listening" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield folder
        finally:
            server.terminate()


class Device:
    """`env` is for hexcast on this side, and `flags` name the device. Programs in `bin` stand before its own."""

    def __init__(self, folder, chip, tools, client, root):
        self.folder, self.chip, self.bin, self.home = folder, chip, folder / "bin", folder / "home"
        self.root = self.home / root
        for each in (self.bin, self.home, folder / "system"):
            each.mkdir()
        (chip.qnn / "libcdsprpc.so").rename(folder / "system/libcdsprpc.so")
        self.variables = {name: str(value) for name, value in chip.env.items() if value is not None}
        self.variables.update(HOME=str(self.home), PATH=f"{self.bin}:{tools}", LD_LIBRARY_PATH=str(folder / "system"))
        preload = self.variables.pop("LD_PRELOAD")  # which only the runner needs
        self.program("env", f'LD_PRELOAD={preload} exec {tools.split(":")[0]}/env "$@"')
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in self.variables.items()]
        (folder / "profile").write_text("".join(lines))
        self.env = {"DEVICE": folder, "PATH": f"{client}:{os.environ['PATH']}"}
        self.env.update(ANDROID_SERIAL=None, QNN_SDK_ROOT=None, HOME=folder, GRADLE_USER_HOME=None)
        self.program("sync", "")  # the real one would wait for all of this machine's disks
        self.cut(0)

    def program(self, name, text):
        write_program(self.bin / name, text)

    def cut(self, call, when="early"):
        (self.folder / "cut").write_text(f"{call} {when}\n")
        (self.folder / "calls").write_text("")

    def calls(self):
        """Since the last call of `cut`."""
        return (self.folder / "calls").read_text().splitlines()

    def __call__(self, how, *command, **options):
        return how(*command, *self.flags, env=self.env, **options)

    def files(self, link):
        """The names below one of the deployment's links, or beside the program that it names."""
        place = (self.root / link).resolve()
        folder = place if place.is_dir() else place.parent
        return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}

    def run_by_hand(self, *arguments):
        command = [self.bin / "env", self.root / "hexcast-run", *map(str, arguments)]
        result = subprocess.run(command, cwd=self.root, env=self.variables, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result.stdout


class Phone(Device):
    flags = ("-s", "R5CX")

    def __init__(self, folder, chip, toybox):
        super().__init__(folder, chip, str(toybox), folder, "hexcast")
        (folder / "adb").symlink_to(SCRIPT)
        self.attach(R5CX="device")
        self.identify("SA8255")
        self.program("ln", '[ "$1" = -s ] && exec /bin/toybox ln "$@"; echo "ln: Permission denied" >&2; exit 1')

    def attach(self, **states):
        (self.folder / "devices").write_text("".join(f"{serial}\t{state}\n" for serial, state in states.items()))

    def identify(self, model):
        self.program("getprop", f"case $1 in ro.soc.model) echo {model} ;; ro.build.version.sdk) echo 34 ;; esac")


class Board(Device):
    flags = ("--ssh", "board")

    def __init__(self, folder, chip, client):
        super().__init__(folder, chip, "/usr/bin:/bin", client, ".local/share/hexcast")
        self.program(
            "cat", f'case $1 in /sys/devices/soc0/*) set -- {chip.soc0}/"${{1##*/}}" ;; esac; exec /bin/cat "$@"'
        )
