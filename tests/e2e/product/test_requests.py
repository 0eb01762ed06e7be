"""One suite of requests, through HTTP, C, Java and Python, and through hexcast-run wherever that runs."""

import base64
import io
import json
import socket
import time
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import c_api
import fake_devices
import numpy as np
import pytest
import tiny_speech
import tiny_vision
from conftest import REPOSITORY
from servers import serving

from product.test_package import output_of

CHAT, QUESTION = "/v1/chat/completions", [{"role": "user", "content": 'Hi ⛴ "😀"'}]
TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 3}}}
# They differ from one answer to the next, or between processors.
PASSING = {"id", "item_id", "call_id", "created", "created_at", "modified_at", "cached_tokens", "usage"}


def steady(value):
    if isinstance(value, dict):
        return {
            key: steady(each) for key, each in value.items() if key not in PASSING and not key.endswith("_duration")
        }
    return [steady(each) for each in value] if isinstance(value, list) else value


@pytest.fixture(scope="module")
def suite(bundle_of, tiny_bundle, tmp_path_factory):
    """By bundle: each route and its body."""
    picture = tiny_vision.picture(tmp_path_factory.mktemp("picture") / "a.png", 40, 30).read_bytes()
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(picture).decode()}}
    np.save(samples := io.BytesIO(), tiny_speech.chirps(1).astype("float32"))
    sound, greedy = {"file": base64.b64encode(samples.getvalue()).decode()}, {"temperature": 0, "max_tokens": 6}
    return {
        bundle_of("scripted"): [
            (CHAT, {"messages": QUESTION, "stream": True, "reasoning_effort": "low"}),
            (CHAT, {"messages": QUESTION, "tools": [{"type": "function", "function": TOOL}]}),
            (CHAT, {"messages": QUESTION, "response_format": SCHEMA, "temperature": 0}),
            (CHAT, {"messages": QUESTION, "stop": "th"}),
            (CHAT, {"messages": []}),
            ("/v1/responses", {"input": "Hi", "stream": True}),
            ("/v1/messages", {"messages": QUESTION, "max_tokens": 9, "stream": True}),
            ("/v1/messages", {"messages": QUESTION, "max_tokens": "many"}),
            ("/api/chat", {"messages": QUESTION}),
            ("/tokenize", {"messages": QUESTION}),
            ("/detokenize", {"tokens": [40, 41]}),
            ("/api/tags", None),
            ("/v1/nothing", {}),
        ],
        tiny_bundle("llama"): [("/v1/completions", {"prompt": "The ferry", "logprobs": 2, **greedy})],
        bundle_of("seeing"): [(CHAT, {"messages": [{"role": "user", "content": [part]}], **greedy})],
        bundle_of("embedding"): [
            ("/v1/embeddings", {"input": ["a ferry", "the judge"]}),
            ("/tokenize", {"prompt": "a"}),
        ],
        bundle_of("reranking"): [("/v1/rerank", {"query": "ferry", "documents": ["a ferry", "the judge"]})],
        bundle_of("hearing"): [("/v1/audio/transcriptions", sound | {"temperature": 0})],
    }


def through_http(server, requests):
    def events(route, body):
        headers = {"Content_Type": "application/json", "Authorization": f"Bearer {server.key}"}
        text = server.send("GET" if body is None else "POST", route, body, **headers)[2].decode()
        lines = [line.removeprefix("data: ") for line in text.split("\n")]
        return [json.loads(line) for line in lines if line.startswith("{")]

    return steady([events(*each) for each in requests])


@pytest.fixture(scope="module")
def expected(hexcast, suite):
    answers = {}
    for bundle, requests in suite.items():
        with serving(hexcast.path, bundle) as server:
            answers[bundle] = through_http(server, requests)
    assert sum("error" in events[0] and bool(events[0]["error"]) for each in answers.values() for events in each) == 3
    return answers


def test_c(hexcast, suite, expected):
    library = c_api.Library(hexcast.path.with_name("libhexcast.so"))
    for bundle, requests in suite.items():
        with c_api.Model(library, bundle) as model:
            assert steady([model.request(*each) for each in requests]) == expected[bundle]


def test_python(package, suite, expected):
    def events(model, route, body):
        try:
            response = model.request(route, body)
            return list(response) if isinstance(response, package.Stream) else [response]
        except package.BadArgument as error:
            return [error.body]

    for bundle, requests in suite.items():
        with package.Model(bundle) as model:
            assert steady([events(model, *each) for each in requests]) == expected[bundle]


@pytest.fixture(scope="module")
def aar(hexcast, tmp_path_factory):
    """Made from this machine's library, and unpacked."""
    folder = tmp_path_factory.mktemp("aar")
    (folder / "vcpkg_installed/any/share/fmt").mkdir(parents=True)
    (folder / "vcpkg_installed/any/share/fmt/copyright").write_text("a notice")
    (folder / "libhexcast.so").symlink_to(hexcast.path.with_name("libhexcast.so"))
    output_of(REPOSITORY / "scripts/make-aar.sh", folder, folder / "maven")
    zipfile.ZipFile(next(folder.glob("maven/hexcast/hexcast/*/*.aar"))).extractall(folder / "unpacked")
    return folder / "unpacked"


@pytest.fixture(scope="module")
def java(hexcast, aar):
    output_of(
        "javac", "-encoding", "UTF-8", "-cp", aar / "classes.jar", "-d", aar, REPOSITORY / "tests/e2e/api/Requests.java"
    )
    flags = ("-Xcheck:jni", "--enable-native-access=ALL-UNNAMED", f"-Djava.library.path={hexcast.path.parent}")
    return lambda *words: output_of("java", *flags, "-cp", f"{aar}:{aar / 'classes.jar'}", "Requests", *words)


def test_java(java, suite, expected, tmp_path):
    (tmp_path / "suite.json").write_text(json.dumps({str(bundle): requests for bundle, requests in suite.items()}))
    assert java("suite", tmp_path / "suite.json", tmp_path / "answers.json") == ""
    assert steady(json.loads((tmp_path / "answers.json").read_text())) == list(expected.values())


def test_javas_conveniences(java, bundle_of):
    assert java("conveniences", *map(bundle_of, ("scripted", "embedding", "reranking"))) == ""


def test_the_android_library_declares_fastrpc_and_brings_qnn(hexcast, aar, tiny_bundle):
    name = "{http://schemas.android.com/apk/res/android}name"
    assert (
        ElementTree.parse(aar / "AndroidManifest.xml").find("application/uses-native-library").get(name)
        == "libcdsprpc.so"
    )
    assert (aar / "jni/arm64-v8a/libhexcast.so").is_file() and (aar / "assets/hexcast-licences/fmt.txt").is_file()
    pom = ElementTree.parse(next(aar.parent.glob("maven/hexcast/hexcast/*/*.pom")))
    assert f"QNN v{pom.findtext('.//{*}dependency/{*}version')}" in hexcast("--version").stdout
    assert (
        f'"hexcast:hexcast:{pom.findtext("{*}version")}"'
        in (REPOSITORY / "examples/android/build.gradle.kts").read_text()
    )


def test_the_build_with_libcxx(suite, expected, bundle_of):
    with serving(REPOSITORY / "build-libcxx/hexcast-run", bundle := bundle_of("scripted")) as server:
        assert through_http(server, suite[bundle]) == expected[bundle]


@pytest.fixture(scope="module")
def arm_runner(tmp_path_factory):
    """A program for this machine that hands over to the ARM hexcast-run under qemu."""
    folder, build = tmp_path_factory.mktemp("arm"), REPOSITORY / "build-aarch64"
    fake_devices.write_program(
        folder / "emulate", f'unset LD_PRELOAD\nexec /usr/bin/qemu-aarch64 -L {build}/sysroot {build}/hexcast-run "$@"'
    )
    return fake_devices.build_launcher(folder, folder / "emulate")


def processes_with(word):
    def words_of(file):
        try:
            return file.read_bytes()
        except OSError:
            return b""

    return [file.parent for file in Path("/proc").glob("[0-9]*/cmdline") if word.encode() in words_of(file)]


def test_the_arm_runner_serves_through_the_device(hexcast, device, arm_runner, suite, expected, bundle_of):
    bundle, is_phone = bundle_of("scripted"), "-s" in device.flags
    with serving(
        hexcast.path, bundle, *device.flags, "--runner", arm_runner, "--device", "cpu", env=device.env
    ) as server:
        assert through_http(server, suite[bundle]) == expected[bundle]
        assert server.send("GET", "/v1/models")[0] == (401 if is_phone else 200)
        assert not (is_phone and processes_with(server.key))
        (there,) = processes_with("\0./scripted.hexcast\0")
    deadline = time.monotonic() + 30
    while there.exists() and "zombie" not in (there / "status").read_text():
        assert time.monotonic() < deadline, "the server outlives its connection"
        time.sleep(0.1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.port))


def test_the_arm_runner_has_every_kind_of_model(arm_runner, suite, expected):
    def is_near(ours, theirs):
        if isinstance(ours, dict):
            return all(is_near(ours[key], theirs[key]) for key in ours if key not in ("top_logprobs", "text"))
        if isinstance(ours, list):
            return all(is_near(*pair) for pair in zip(ours, theirs, strict=True))
        # ARM rounds activations to 8 bits, which can turn a random model's words.
        return abs(ours - theirs) < 0.05 if isinstance(ours, float) else type(ours) is type(theirs)

    for bundle, requests in list(suite.items())[2:]:
        with serving(arm_runner, bundle) as server:
            assert is_near(through_http(server, requests), expected[bundle])


def test_an_idle_server_sleeps(hexcast, runner, bundle_of):
    with serving(runner, bundle_of("scripted")) as server:

        def wakings():
            states = [file.read_text() for file in Path(f"/proc/{server.process.pid}/task").glob("*/status")]
            return sum(
                int(line.split()[1]) for state in states for line in state.splitlines() if "ctxt_switches" in line
            )

        server.chat()
        time.sleep(0.5)
        before, start = wakings(), time.monotonic()
        time.sleep(1)
        assert wakings() - before < 20 * (time.monotonic() - start)
