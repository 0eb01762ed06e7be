"""Fixtures for the tests of another device: a phone, a board, and what is sent to them."""

import shutil

import fake_devices
import numpy as np
import onnx_cases
import pytest
from onnx import helper

ASK = ("-p", "Hello", "-n", 3, "--temperature", 0)
STUB, SKEL = "libQnnHtpV73Stub.so", "libQnnHtpV73Skel.so"


@pytest.fixture(scope="session")
def toybox(tmp_path_factory):
    return fake_devices.link_toybox(tmp_path_factory.mktemp("toybox"))


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with fake_devices.ssh_server(tmp_path_factory.mktemp("sshd")) as client:
        yield client


@pytest.fixture
def phone(chip, toybox, tmp_path_factory):
    device = fake_devices.Phone(tmp_path_factory.mktemp("phone"), chip, toybox)
    yield device
    shutil.rmtree(device.home)


@pytest.fixture
def board(chip, sshd, tmp_path_factory):
    device = fake_devices.Board(tmp_path_factory.mktemp("board"), chip, sshd)
    yield device
    shutil.rmtree(device.home)


@pytest.fixture(params=["phone", "board"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def runner(hexcast):
    return hexcast.path.with_name("hexcast-run")


@pytest.fixture(scope="session")
def light_parts(runner, faulty, shared):
    return shared("light", fake_devices.build_light_parts, runner, faulty[0] / "libQnnSystem.so")


@pytest.fixture
def deploy(sharded_bundle, light_parts, chip):
    (chip.qnn / "libQnnSystem.so").unlink()
    shutil.copy(light_parts / "libForward.so", chip.qnn / "libQnnSystem.so")
    return ("deploy", sharded_bundle, "--runner", light_parts / "hexcast-run", "--qnn", chip.qnn)


@pytest.fixture(scope="session")
def answer(hexcast, sharded_bundle):
    return {device: hexcast("run", sharded_bundle, *ASK, "--device", device).stdout for device in ("htp", "cpu")}


@pytest.fixture(scope="session")
def network(hexcast, shared):
    """y = x w, compiled for two chips, and w."""
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype("float32")

    def build(folder):
        nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
        model = onnx_cases.make_model(nodes, {"x": np.zeros((2, 64), "float32")}, ["y"], {"w": weights})
        (folder / "net.onnx").write_bytes(model.SerializeToString())
        hexcast("compile", folder / "net.onnx", "--soc", "SA8255", "--soc", "SM8650", "-o", folder / "net.hexcast")

    return shared("network", build) / "net.hexcast", weights


def append(path, data):
    """A library or a program still loads with more bytes at its end."""
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content + (data if isinstance(data, bytes) else f"\0{data}\0".encode()))
