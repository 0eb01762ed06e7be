"""scripts/if_changed.py in a small project: it may skip a check only if nothing that the check reads has changed."""

import os
import shutil
import subprocess

import pytest
from conftest import REPOSITORY

FILES = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nadd_library(a src/a.cpp)\n"
    "add_library(b src/b.cpp)\n",
    ".clang-tidy": "",
    ".gitignore": "build\n",
    "src/a.cpp": '#include "outer.h"\n',
    "src/outer.h": '#include "inner.h"\n',
    "src/inner.h": "",
    "src/b.cpp": "",
    "notes.md": "",
}
BOTH = {"a.cpp", "b.cpp"}


class Project:
    def __init__(self, root):
        self.root = root
        for name, text in FILES.items():
            self.append(name, text)
        (root / "scripts").mkdir()
        shutil.copy(REPOSITORY / "scripts/if_changed.py", root / "scripts")
        self.run("git", "init", "--initial-branch=main")
        self.commit()

    def run(self, *command):
        subprocess.run(command, cwd=self.root, check=True, capture_output=True)

    def append(self, name, text="\n"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with open(self.root / name, "a") as file:
            file.write(text)

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--no-gpg-sign", "--message=Change")

    def checked(self, *scope, flags="", status=0, recheck=""):
        """The files that the check was given. It fails with the status in the environment."""
        self.run("cmake", "-B", "build", "-GNinja", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", f"-DCMAKE_CXX_FLAGS={flags}")
        options = ("--records", self.root.parent / "passed", "--build", "build", *(scope or ("--each-unit", "g++")))
        command = (self.root / "scripts/if_changed.py", *options, "--", "sh", "-c", 'echo "> ${0##*/}"; exit $STATUS')
        env = {**os.environ, "STATUS": str(status), "RECHECK": recheck}
        result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
        assert result.returncode == status
        return {line[2:] for line in result.stdout.splitlines() if line.startswith("> ")}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_a_pass_holds_until_a_header_a_flag_or_a_setting_changes(project):
    assert project.checked(status=1) == BOTH
    assert project.checked() == BOTH
    assert project.checked() == set()
    assert project.checked(recheck="1") == BOTH
    project.append("src/inner.h")
    assert project.checked() == {"a.cpp"}
    project.append(".clang-tidy")
    assert project.checked() == BOTH
    assert project.checked(flags="-DOTHER") == BOTH


def test_a_pass_serves_another_clone(project, tmp_path):
    assert project.checked() == BOTH
    assert Project(tmp_path / "clone").checked() == set()


def test_a_target_is_checked_for_what_it_is_built_from_and_reads(project):
    scope = ("--targets", "a", "--reads", "notes.md")
    assert project.checked(*scope)
    for name, matters in (("src/b.cpp", False), ("src/inner.h", True), ("notes.md", True)):
        project.append(name)
        assert bool(project.checked(*scope)) == matters, name


@pytest.mark.parametrize(
    ("name", "expected"),
    [("notes.md", set()), ("src/inner.h", {"a.cpp"}), ("CMakeLists.txt", BOTH), ("src/embedded.txt", BOTH)],
)
def test_a_branch_is_checked_where_it_differs_from_main(name, expected, project):
    project.run("git", "switch", "--create", "branch")
    project.append("notes.md")
    project.commit()
    project.append(name)
    assert project.checked() == expected
