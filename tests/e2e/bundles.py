"""Fixtures for a small bundle of each kind but the plain language model's, and for the Python package."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def bundle_of(hexcast, shared):
    """bundle_of("scripted" | "seeing" | "hearing" | "embedding" | "reranking") is for the CPU."""

    def build(folder, kind):
        import scripted_model
        import tiny_encoders
        import tiny_speech
        import tiny_vision

        (source := folder / kind).mkdir()
        {
            "scripted": scripted_model.build,
            "seeing": lambda place: tiny_vision.build(place, "idefics3"),
            "hearing": tiny_speech.build,
            "embedding": lambda place: tiny_encoders.build("bert", place),
            "reranking": lambda place: tiny_encoders.build("bert", place, labels=1),
        }[kind](source)
        options = {"scripted": ("--context", 4096), "seeing": ("--context", 256)}.get(kind, ())
        pulled = hexcast.json("pull", source, *options)["bundle"]
        shutil.copytree(pulled, folder / f"{kind}.hexcast")

    return lambda kind: shared("kind", build, kind) / f"{kind}.hexcast"


@pytest.fixture(scope="session")
def package_folder(hexcast, tmp_path_factory):
    """For sys.path. The package is laid out as in the wheel, over this build."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(Path(__file__).resolve().parents[2] / "python/hexcast", folder / "hexcast")
    for name in ("bin", "lib"):
        (folder / "hexcast" / name).symlink_to(hexcast.path.parent)
    return folder


@pytest.fixture
def package(package_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(package_folder), *sys.path])
    yield importlib.import_module("hexcast")
    os.environ.pop("HEXCAST_PIP_QNN", None)
