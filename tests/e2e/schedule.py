"""Starts the longest files first, so that no worker ends the run alone, and reports each file's time."""

import os
from collections import Counter
from pathlib import Path

import pytest

LONGEST = [
    "product/test_manual.py",
    "language/test_families.py",
    "language/test_npu.py",
    "senses/test_vision.py",
    "senses/test_speech.py",
    "language/test_lfm2.py",
    "product/test_package.py",
    "language/test_chips.py",
    "language/test_resume.py",
    "tensors/test_text_encoders.py",
    "tensors/test_onnx_trust.py",
    "language/test_four_bits.py",
    "product/test_released.py",
    "texts/test_templates.py",
    "devices/test_chip.py",
    "sources/test_gguf.py",
    "product/test_assistant.py",
    "product/test_requests.py",
    "serving/test_clients.py",
    "product/test_api.py",  # it names a QNN, so it must come before the files in which ONNX Runtime loads its own
]
HERE = Path(__file__).resolve().parent


def pytest_configure():
    # The other cores are the other workers', and PyTorch's idle threads would spin on them.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    ranks = {(HERE / name).resolve(strict=True): rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_terminal_summary(terminalreporter):
    seconds = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                seconds[report.fspath] += report.duration
    if len(seconds) > 1:
        terminalreporter.section("slowest files")
        for file, spent in seconds.most_common(15):
            terminalreporter.line(f"{spent:6.0f} s  {file}")
