#!/usr/bin/env python3
"""Runs a slow check, unless what it reads is known to pass.

That is known if the check has passed on this machine with the same commands and the same content in every file, system
headers included; or, on a branch, if no file of the repository that it reads differs from the merge base with main.
RECHECK=1 runs it regardless.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# git cannot tell which commands or generated sources a change to these files alters.
BUILD_RULES = re.compile(r"(^|/)(CMake[^/]*|Makefile|\.clang-tidy)$|\.cmake$|^scripts/|^src/(?!.*\.(cpp|h)$)")


@dataclass
class Check:
    command: list[str]
    build_commands: list[str]
    files: set[Path]


def output_of(*command: str | Path, cwd: Path = ROOT) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def files_under(paths: Iterable[Path]) -> set[Path]:
    found = (path.resolve(strict=True) for path in paths)
    return {file for path in found for file in [path, *path.rglob("*")] if file.is_file()}


def files_compiled(command: str, folder: Path, compiler: str | None = None) -> set[Path]:
    """The source of a compile command and all that it includes, by the preprocessor's own account."""
    words = shlex.split(command)
    if Path(words[0]).name == "ccache":
        del words[0]
    for option in ("-o", "-MT", "-MF"):
        if option in words:
            del words[words.index(option) : words.index(option) + 2]
    options = [word for word in words[1:] if word not in ("-c", "-MD")]
    rule = output_of(compiler or words[0], *options, "-w", "-M", cwd=folder)
    return {(folder / name).resolve() for name in shlex.split(rule.replace("\\\n", " "))[1:]}


def check_of_targets(command: list[str], build: Path, targets: list[str], pool: ThreadPoolExecutor) -> Check:
    lines = output_of("ninja", "-C", build, "-t", "commands", *targets).splitlines()
    compiles = [line for line in lines if " -MD " in line]
    if not compiles:
        sys.exit(f"{' '.join(targets)}: nothing is compiled for this in {build}")
    # The tools and libraries; what the build makes itself has a relative path.
    named = {Path(word) for line in lines for word in shlex.split(line) if word.startswith("/")}
    files = {path.resolve() for path in named if path.is_file()}
    return Check(command, lines, files.union(*pool.map(lambda line: files_compiled(line, build), compiles)))


def checks_of_units(command: list[str], build: Path, compiler: str, pool: ThreadPoolExecutor) -> list[Check]:
    entries = json.loads((build / "compile_commands.json").read_text())
    settings = {file for top in ("src", "tests") for file in (ROOT / top).rglob(".clang-tidy")} | {ROOT / ".clang-tidy"}

    def check_of(source: str) -> Check:
        lines = [entry["command"] for entry in entries if entry["file"] == source]
        return Check([*command, source], lines, settings.union(*(files_compiled(x, build, compiler) for x in lines)))

    return list(pool.map(check_of, sorted({entry["file"] for entry in entries})))


def portable_hash(data: bytes) -> str:
    """The same in any clone, though commands and unity sources name theirs."""
    return hashlib.sha256(data.replace(bytes(ROOT), b"")).hexdigest()


def fingerprint(check: Check) -> str:
    files = sorted(f"{portable_hash(file.read_bytes())} {portable_hash(bytes(file))}" for file in check.files)
    return portable_hash(json.dumps([check.command, check.build_commands, files], ensure_ascii=False).encode())


@functools.cache
def changed_on_branch() -> set[Path] | None:
    """None if that says nothing: there is no branch, or its change can reach any check."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        return None
    base = subprocess.run(("git", "merge-base", "HEAD", "main"), capture_output=True, text=True).stdout
    if base in ("", output_of("git", "rev-parse", "HEAD")):
        return None
    listed = output_of("git", "diff", "-z", "--name-only", "--no-renames", base.strip())
    listed += output_of("git", "ls-files", "-z", "--others", "--exclude-standard")
    names = listed.split("\0")[:-1]
    # A deleted file is no longer among any check's files.
    deleted = any(name.endswith((".cpp", ".h")) and not (ROOT / name).exists() for name in names)
    return None if deleted or any(map(BUILD_RULES.search, names)) else {ROOT / name for name in names}


def run_if_changed(check: Check, records: Path) -> str:
    before = fingerprint(check)
    if not os.environ.get("RECHECK"):
        if (records / before).exists():
            return "passed before"
        if (changed := changed_on_branch()) is not None and not changed & check.files:
            return "as on main"
    if subprocess.run(check.command).returncode:
        return "failed"
    if fingerprint(check) == before:  # else a file was edited meanwhile
        records.mkdir(parents=True, exist_ok=True)
        (records / before).touch()
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=Path, required=True, help="the folder that remembers what has passed")
    parser.add_argument("--build", type=Path, required=True, help="a folder that CMake has configured for Ninja")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--reads", type=Path, nargs="+", default=[], help="files and folders that no compile names")
    scope = parser.add_mutually_exclusive_group(required=True)
    scope.add_argument("--targets", nargs="+", help="run the command once, for all that these are built from")
    scope.add_argument("--each-unit", metavar="COMPILER", help="run it on each unit, with the headers that this finds")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    os.chdir(ROOT)

    build = arguments.build.resolve()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        if arguments.targets:
            checks = [check_of_targets(arguments.command, build, arguments.targets, pool)]
        else:
            checks = checks_of_units(arguments.command, build, arguments.each_unit, pool)
        common = files_under([*arguments.reads, Path(__file__)])
        for check in checks:
            check.files |= common
        outcomes = list(pool.map(lambda check: run_if_changed(check, arguments.records), checks))
    print("Checks:", ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in sorted(set(outcomes))))
    return int("failed" in outcomes or not outcomes)


if __name__ == "__main__":
    sys.exit(main())
