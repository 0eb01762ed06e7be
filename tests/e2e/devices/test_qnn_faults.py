"""A missing, old, refusing or crashing QNN: the real one, behind a library that injects the fault."""

import re

import pytest


@pytest.fixture
def compile_with(hexcast, tiny_bundle, faulty, tmp_path, tmp_path_factory):
    folder, env = faulty

    def run(how, *options, **faults):
        command = ("compile", tiny_bundle("llama"), "--soc", "SA8255", "-o", tmp_path / "out", "--qnn", folder)
        return how(*command, *options, env={**env, **faults, "XDG_CACHE_HOME": tmp_path_factory.mktemp("cache")})

    return run


def test_a_refused_op_is_named_with_its_code(hexcast, compile_with, tmp_path):
    message = compile_with(hexcast.error, FAULT_REJECT="Sigmoid")
    assert all(part in message for part in ("6005", "Sigmoid", "layers.0.mlp"))
    assert list(tmp_path.iterdir()) == []


def test_a_crash_is_our_error(hexcast, compile_with):
    message = compile_with(hexcast.error, FAULT_CRASH="Softmax")
    assert all(part in message for part in ("crashed", "signal 11", "Softmax", "layers.0.attention"))
    # The two binaries are compiled side by side, so either may crash first.
    assert re.search("finalizing (ar8_cl128_1_of_1|head_ar16)\n", compile_with(hexcast.error, FAULT_CRASH="finalize"))


def test_a_failing_candidate_is_dropped(hexcast, compile_with, kl_of, tmp_path):
    result = compile_with(hexcast, "-v", FAULT_CRASH="ElementWiseRsqrt", FAULT_REJECT="LayerNorm")
    assert "dropped: QNN crashed" in result.stderr
    assert "dropped: QNN error 6005" in result.stderr
    assert kl_of("llama", tmp_path / "out", "--device", "htp") < 0.01


def test_a_failed_call_is_named_with_its_code(hexcast, tiny_bundle, faulty):
    folder, env = faulty
    command = ("run", tiny_bundle("llama", "--soc", "SA8255", "--no-share"), "-p", "Hello", "--device", "htp")
    message = hexcast.error(*command, "--qnn", folder, env={**env, "FAULT_REJECT": "execute"})
    assert "1007 while running ar32_cl128_1_of_1" in message


def test_an_old_sdk_is_passed_over_but_not_when_it_is_named(hexcast, tiny_bundle, faulty, compile_with):
    folder, env = faulty
    old = "v2.28.0.241029232508_102474"
    command = ("run", tiny_bundle("llama", "--soc", "SA8255"), "-p", "Hello", "-n", 1, "--device", "htp")
    assert "passed over" in hexcast(*command, env={**env, "FAULT_BUILD": old, "QNN_SDK_ROOT": folder}).stderr
    assert old in compile_with(hexcast.error, FAULT_BUILD=old)


def test_a_missing_or_foreign_library(hexcast, tiny_model, tmp_path):
    command = ("compile", tiny_model("llama"), "--soc", "SM8650", "-o", tmp_path / "out", "--qnn", tmp_path)
    assert "libQnnHtp.so" in hexcast.error(*command)
    (tmp_path / "libQnnHtp.so").write_text("not a library")
    assert "cannot load QNN" in hexcast.error(*command)
