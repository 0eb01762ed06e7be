"""libhexcast: through ctypes, from C against an installed copy, and from Java."""

import ctypes
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import c_api
import numpy as np
import onnx_cases
import pytest
from c_api import BAD_ARGUMENT, BUSY, FAILED, TOO_LONG, Model, tensor
from conftest import REPOSITORY
from onnx import helper
from servers import serving

QUESTION = "When does the ferry leave? ⛴"
GREEDY = ("--temperature", 0, "-n", 12)
STRICT_C = ("gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")


def output_of(*command, **options):
    """Of a command that must succeed, with nothing on stderr."""
    result = subprocess.run([*map(str, command)], capture_output=True, timeout=300, **options)
    assert (result.returncode, result.stderr) == (0, b""), result.stdout + result.stderr
    return result.stdout.decode()


def refusal(call, *arguments, **options):
    with pytest.raises(c_api.Failure) as caught:
        call(*arguments, **options)
    return caught.value


def assert_refused(status, words, call, *arguments, **options):
    failure = refusal(call, *arguments, **options)
    assert failure.status == status and words in str(failure), failure


def on_another_thread(call, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments).result()


def chat_text(messages):
    """What the tiny models' template writes."""
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in messages) + "<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def bundle(tiny_bundle):
    return tiny_bundle("qwen3", "--soc", "SA8255", "--no-share")


@pytest.fixture(scope="module")
def network(hexcast, tmp_path_factory):
    """A bundle of two sizes, and its ONNX model."""
    folder = tmp_path_factory.mktemp("network")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Where", ["keep", "product", "x"], ["y"]),
        helper.make_node("ArgMax", ["y"], ["best"], axis=1, keepdims=0),
    ]
    inputs = {"x": np.zeros((1, 4), np.float32), "keep": np.zeros((1, 4), bool)}
    model = onnx_cases.make_model(
        nodes, inputs, ["y", "best"], {"w": np.arange(16, dtype=np.float32).reshape(4, 4) / 8}
    )
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    file = onnx_cases.save_model(onnx_cases.Case("network", model, inputs, {}), folder)
    hexcast(
        "compile", file, "--shape", "batch=1", "--shape", "batch=3", "--soc", "SM8650", "--no-share", "-o", folder / "b"
    )
    return folder / "b", model


@pytest.fixture
def library(hexcast, bundle, network, capfd):
    """It must not print, and no callback may raise. The bundles are made before that is watched."""
    capfd.readouterr()
    yield c_api.Library(hexcast.path.with_name("libhexcast.so"))
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def model(library, bundle):
    with Model(library, bundle) as opened:
        opened.add("user", QUESTION)
        yield opened


pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def test_only_the_headers_functions_are_exported(hexcast, library):
    file = hexcast.path.with_name("libhexcast.so")
    exported = set(output_of("nm", "-D", "--defined-only", "--format=just-symbols", file).split())
    declared = re.findall(r"^HEXCAST_API .*?(hexcast_\w+)\(", (REPOSITORY / "src/api/hexcast.h").read_text(), re.M)
    native = re.findall(r"native \w+ (\w+)\(", (REPOSITORY / "java/hexcast/Call.java").read_text())
    assert exported == {*declared, *(f"Java_hexcast_Call_{name}" for name in native)}
    dynamic = output_of("readelf", "-d", file)
    assert "[libhexcast.so.1]" in dynamic
    assert not re.search("curl|protobuf|onnx|jvm|Qnn", dynamic)
    assert library.c.hexcast_version().decode() in hexcast("--version").stdout.split()


@pytest.mark.parametrize("device", ["cpu", "htp", "hybrid", "sim"])
def test_the_answer_is_the_programs(hexcast, library, bundle, device):
    system = "The ferry leaves the harbour at a quarter past six. " * 2 + "~" * 20
    sampling = {"temperature": 1.5, "top_k": 100, "top_p": 0.9, "seed": 7}
    flags = [part for name, value in sampling.items() for part in ("--" + name.replace("_", "-"), value)]
    expected = hexcast.json("run", bundle, "--system", system, "-p", QUESTION, "-n", 12, *flags, "--device", device)
    # On the NPU the prompt takes several calls, and the first has so few rows that hybrid could take it for decoding.
    assert 1 < expected["prompt_tokens"] % 32 <= 8
    with Model(library, bundle, device=device, power="saver") as model:
        model.add("system", system)
        model.add("user", QUESTION)
        answer = model.generate(**sampling)
        for field in ("text", "tokens", "prompt_tokens", "ending"):
            assert getattr(answer, field) == expected[field]
        assert model.messages() == [("system", system), ("user", QUESTION), ("assistant", answer.text)]
        assert (model.describe().device, model.describe().emulated) == (device, expected["emulated"])
        assert ["emulator" in line for line in model.notices] == [True] * expected["emulated"]


def test_a_second_turn_reuses_the_cache(hexcast, model, bundle):
    first = model.generate()
    model.add("user", "And back?")
    prompt = chat_text(model.messages())
    second = model.generate()
    assert second.tokens == hexcast.json("run", bundle, "--raw", "-p", prompt, *GREEDY)["tokens"]
    assert first.cached_tokens == 0 and second.cached_tokens >= first.prompt_tokens - 1

    assert model.generate(prompt=prompt.encode()).tokens == second.tokens
    assert len(model.messages()) == 4
    model.call("remove_messages", 1, 3)
    assert model.generate().tokens == first.tokens
    model.call("reset")
    assert model.messages() == []
    model.add("user", QUESTION)
    assert model.generate(max_tokens=0).cached_tokens == 0
    again = model.generate()
    assert (again.tokens, again.cached_tokens, len(model.messages())) == (first.tokens, first.prompt_tokens - 1, 2)


def test_pieces_are_whole_characters_and_seeds_are_random_unless_given(model):
    hot = {"prompt": "渡轮".encode(), "temperature": 100, "top_k": 0, "top_p": 1, "max_tokens": -1}
    answers = [model.generate(**hot, seed=seed) for seed in range(8)]
    assert any(answer.pieces < len(answer.tokens) for answer in answers)
    assert {answer.ending for answer in answers} <= {"stop", "context"}
    assert len({model.generate(**hot, seed=2**64 - 1).text for _ in range(4)}) > 1


def test_template_variables_and_models_without_a_template(hexcast, library, tiny_model, tmp_path):
    source = shutil.copytree(tiny_model("qwen3"), tmp_path / "model")
    template = source / "chat_template.jinja"
    template.write_text("{% if brief %}Briefly: {% endif %}{{ messages[-1].content }}")
    hexcast("compile", source, "--context", 64, "-o", tmp_path / "brief")
    with Model(library, tmp_path / "brief") as model:
        model.add("user", QUESTION)
        expected = model.generate(prompt=f"Briefly: {QUESTION}".encode())
        assert model.generate(template_variables='{"brief": true}').tokens == expected.tokens

    template.unlink()
    hexcast("compile", source, "--context", 512, "-o", tmp_path / "plain")
    long = QUESTION * 24  # several steps on the CPU
    with Model(library, tmp_path / "plain") as model:
        model.add("user", long)
        answer, expected = model.generate(), hexcast.json("run", tmp_path / "plain", "-p", long, *GREEDY)
        assert answer.text == expected["text"] and answer.prompt_tokens > 300
        assert_refused(FAILED, "no chat template", model.generate)


def test_a_stopped_or_cancelled_answer_is_kept_as_far_as_it_got(model):
    model.call("cancel")
    whole = model.generate()
    assert whole.ending == "length"
    stoppers = {"callback": lambda n: n == 2, "cancel": lambda n: n == 2 and on_another_thread(model.call, "cancel")}
    for ending, on_text in stoppers.items():
        model.call("remove_messages", 1, 1)
        part = model.generate(on_text)
        assert (part.ending, part.pieces) == (ending, 2) and whole.text.startswith(part.text)
        assert model.messages() == [("user", QUESTION), ("assistant", part.text)]


def test_a_long_prompt_can_be_cancelled_and_goes_on_from_there(library, bundle):
    with Model(library, bundle, device="htp") as model:
        model.add("user", "~" * 100)
        whole = model.generate(max_tokens=2)
        # Later and later, until one falls inside the prompt.
        for attempt in range(200):
            model.call("reset")
            model.add("user", "~" * 100)
            timer = threading.Timer(0.002 * 1.5 ** (attempt % 20), model.call, ["cancel"])
            timer.start()
            cut = model.generate(max_tokens=2)
            timer.cancel()
            timer.join()
            if cut.tokens:
                continue
            assert cut.ending == "cancel" and len(model.messages()) == 1
            rest = model.generate(max_tokens=2)
            assert rest.tokens == whole.tokens
            if 0 < rest.cached_tokens < rest.prompt_tokens - 1:
                return
    pytest.fail("no cancel took effect in mid-prompt")


def test_a_failure_in_mid_answer_loses_nothing(library, bundle, faulty, monkeypatch):
    folder, env = faulty
    for name, value in env.items():
        monkeypatch.setenv(name, str(value))
    with Model(library, bundle, device="htp", qnn=folder) as model:
        model.add("user", QUESTION)
        whole = model.generate()
        model.call("remove_messages", 1, 1)
        assert_refused(FAILED, "1007", model.generate, lambda _: monkeypatch.setenv("FAULT_REJECT", "execute"))
        assert model.messages() == [("user", QUESTION)]
        monkeypatch.delenv("FAULT_REJECT")
        assert model.generate().tokens == whole.tokens


def test_the_context_is_a_limit(library, bundle):
    with Model(library, bundle, context=32) as model:
        model.add("user", "~" * 100)
        assert_refused(TOO_LONG, "the context holds 32", model.generate)
        assert model.messages() == [("user", "~" * 100)] and model.describe().context == 32
        full = model.generate(prompt=b"~" * 30)
        assert (full.ending, len(full.tokens)) == ("context", 3)


def test_two_models_live_side_by_side(library, bundle):
    lines = []
    on_log = c_api.LINE(lambda _, line: lines.append(threading.get_ident()))
    with Model(library, bundle, device="htp", on_log=on_log) as first:
        with Model(library, bundle, device="htp") as second:
            expected = second.generate(prompt=b"The", max_tokens=2)
        assert first.generate(prompt=b"The", max_tokens=2).tokens == expected.tokens
    assert set(lines) == {threading.get_ident()}


def test_a_second_call_is_busy(library, model):
    seen = []

    def meddle(_):
        for call in (model.generate, model.messages, lambda: model.add("user", "x"), lambda: model.call("reset")):
            seen.extend([refusal(call).status, on_another_thread(refusal, call).status])
        seen.append(refusal(model.call, "close").status)
        return model.describe().device == "cpu"

    assert model.generate(meddle).ending == "callback"
    assert seen == [BUSY] * 9 and len(model.messages()) == 2
    assert on_another_thread(lambda: library.c.hexcast_last_error().contents.status) == c_api.OK


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_requests_and_the_conversation_take_turns(library, bundle, device):
    chat = (
        "/v1/chat/completions",
        {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 12},
    )
    endless = (chat[0], chat[1] | {"stream": True, "n": 128, "max_tokens": None, "logit_bias": {"2": -100}})
    with Model(library, bundle, device=device) as model:
        model.add("user", QUESTION)
        statuses = []
        assert len(model.request(*endless, lambda: statuses.append(refusal(model.generate).status) or True)) == 1
        assert statuses == [c_api.BUSY]
        assert model.generate().text == model.request(*chat)[0]["choices"][0]["message"]["content"]
        assert_refused(c_api.CANCELLED, "cancelled", model.request, *endless, lambda: model.call("cancel"))
        assert model.generate(prompt=b"~" * 100, max_tokens=-1).prompt_tokens >= 100


def test_a_conversation_outlasts_its_bundles_folder_and_a_count_of_tokens(library, bundle, tmp_path):
    with Model(library, shutil.copytree(bundle, tmp_path / "copy")) as model, Model(library, bundle) as counting:
        shutil.rmtree(tmp_path / "copy")
        for each in (model, counting):
            each.add("user", QUESTION)
        assert model.generate().text == counting.generate().text
        counting.request("/tokenize", {"prompt": QUESTION})
        assert counting.generate().cached_tokens > 10


def test_closing_cancels_and_waits(library, bundle):
    model = Model(library, bundle)
    closer = threading.Thread(target=model.call, args=["close"])

    def close_meanwhile(_):
        closer.start()
        while refusal(model.messages).status == BUSY:
            time.sleep(0.001)
        assert closer.is_alive()

    assert model.generate(close_meanwhile, prompt=b"The").ending == "cancel"
    closer.join()
    for call in (model.describe, model.generate, lambda: model.call("cancel"), lambda: model.call("close")):
        assert_refused(BAD_ARGUMENT, "not open", call)


def test_threads_that_all_use_one_model_get_only_errors(library, bundle):
    models = [Model(library, bundle)]
    calls = [Model.describe, Model.messages, Model.generate, lambda m: m.add("user", "Hi")] * 3
    calls += [lambda m, name=name: m.call(name) for name in ("cancel", "reset", "cancel", "reset")]
    calls.append(lambda m: (m.call("close"), models.append(Model(library, bundle))))

    def hammer(seed):
        statuses = set()
        for call in random.Random(seed).choices(calls, k=300):
            try:
                call(models[-1])
            except c_api.Failure as failure:
                statuses.add(failure.status)
        return statuses

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(hammer, range(4))) <= {BUSY, BAD_ARGUMENT, TOO_LONG}
    with models[-1] as last:
        assert last.generate(prompt=b"The").tokens


def test_wrong_arguments(library, bundle, model, tmp_path):
    out = ctypes.byref(ctypes.c_void_p())
    after_the_model = {
        "describe": [out], "run": [None, 0, out], "add_message": [b"user", b"x", 1], "get_messages": [out],
        "remove_messages": [0, 0], "reset": [], "generate": [None] * 4, "complete": [b"x", 1, *[None] * 4],
        "cancel": [],
    }  # fmt: skip
    for (name, arguments), handle in itertools.product(after_the_model.items(), (None, out)):
        assert_refused(BAD_ARGUMENT, "the model is", library.call, name, handle, *arguments)
    for words, *call in [
        ("NULL", "describe", None),
        ("NULL", "get_messages", None),
        ("NULL", "add_message", None, b"x", 1),
        ("NULL", "add_message", b"user", None, 1),
        ("User", "add_message", b"User", b"x", 1),
        ("UTF-8", "add_message", b"user", b"\xf0\x9f", 2),
        ("16 MiB", "add_message", b"user", b"x", 2**40),
        ("there are 1", "remove_messages", 1, 2**64 - 1),
        ("empty", "complete", None, 0, *[None] * 4),
        ("takes text", "run", None, 0, out),
    ]:
        assert_refused(BAD_ARGUMENT, words, model.call, *call)
    wrong = {"temperature": float("nan"), "top_p": 1.5, "top_k": -1, "max_tokens": -2, "struct_size": 0}
    for name, value in [*wrong.items(), ("template_variables", "{"), ("template_variables", "[]")]:
        assert_refused(BAD_ARGUMENT, name, model.generate, **{name: value})
    assert model.messages() == [("user", QUESTION)]

    wrong = {"device": "gpu", "power": "most", "threads": -1, "context": -1, "struct_size": 8}
    for name, value in wrong.items():
        assert_refused(BAD_ARGUMENT, name, Model, library, bundle, **{name: value})
    assert_refused(BAD_ARGUMENT, "op_packages", Model, library, bundle, op_package_count=1)
    assert_refused(BAD_ARGUMENT, "no bundle", library.call, "open", None, None, out)
    assert_refused(BAD_ARGUMENT, "NULL", library.call, "open", b"x", None, None)
    assert_refused(BAD_ARGUMENT, "no result", library.call, "free", model.handle)
    assert_refused(FAILED, "not a bundle", Model, library, tmp_path)
    assert_refused(FAILED, "libQnnHtp.so", Model, library, bundle, device="htp", qnn=tmp_path)
    assert_refused(FAILED, "SM8650", Model, library, bundle, device="htp", soc="SM8650")
    library.call("close", None)
    library.call("free", None)


def test_options_from_a_newer_header_pass_while_they_are_unused(model):
    newer = c_api.struct(known=c_api.GenerateOptions, more=ctypes.c_uint64)()
    newer.known.struct_size, newer.known.max_tokens = ctypes.sizeof(newer), 1
    model.call("generate", ctypes.byref(newer), None, None, None)
    newer.more = 1
    assert_refused(BAD_ARGUMENT, "does not have", model.call, "generate", ctypes.byref(newer), None, None, None)


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-5), ("htp", 2e-2)])
def test_tensors_give_what_onnx_runtime_does(library, network, device, tolerance):
    bundle, onnx_model = network
    with Model(library, bundle, device=device) as model:
        assert model.describe().sizes == [
            [[("x", "float32", [n, 4]), ("keep", "bool", [n, 4])], [("y", "float32", [n, 4]), ("best", "int64", [n])]]
            for n in (1, 3)
        ]
        assert (model.describe().device, model.describe().context) == (device, 0)
        for rows, names in [(3, ("keep", "x")), (1, (None, None))]:
            x = np.random.default_rng(rows).normal(size=(rows, 4)).astype(np.float32)
            inputs = {"x": x, "keep": x > 0}
            outputs = model.run(*(tensor(name, inputs[name or own]) for name, own in zip(names, inputs, strict=True)))
            for name, expected in onnx_cases.onnx_runtime_outputs(onnx_model, inputs).items():
                np.testing.assert_allclose(outputs[name], expected, atol=tolerance, strict=True)


def test_tensors_that_do_not_fit(library, network):
    x, keep = np.zeros((1, 4), np.float32), np.zeros((1, 4), bool)
    changes = [
        ("name", b"z", 'no input called "z"'),
        ("name", b"keep", "twice"),
        ("type", 7, "x I32 [1, 4]"),
        ("type", 0, "type of x"),
        ("rank", 9, "rank of x"),
        ("shape", (2**62, -4), "x F32 [3, 4], keep BOOL [3, 4]"),
        ("bytes", 15, "16 bytes, not 15"),
        ("data", None, "NULL"),
    ]
    with Model(library, network[0]) as model:
        for field, value, words in changes:
            wrong = tensor("x", x)
            setattr(wrong, field, value)
            assert_refused(BAD_ARGUMENT, words, model.run, wrong, tensor("keep", keep))
        assert_refused(BAD_ARGUMENT, "2 inputs, not 0", model.run)
        assert_refused(BAD_ARGUMENT, "takes tensors", model.generate)
    assert_refused(BAD_ARGUMENT, "context", Model, library, network[0], context=8)


@pytest.fixture(scope="module")
def prefix(hexcast, tmp_path_factory):
    """An installed copy, which has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", hexcast.path.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_example_builds_both_ways_against_an_installed_copy(hexcast, prefix, bundle, tiny_bundle, tmp_path):
    assert not [path for path in prefix.rglob("*") if "qnn" in path.name.lower()]
    assert output_of(prefix / "bin/hexcast", "--version").split("\n")[0] == hexcast("--version").stdout.split("\n")[0]
    output_of("cmake", "-S", REPOSITORY / "examples", "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    env = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(prefix / "lib")}
    flags = output_of("pkg-config", "--cflags", "--libs", "hexcast", env=env).split()
    output_of(*STRICT_C, REPOSITORY / "examples/chat.c", *flags, "-o", tmp_path / "plain")

    # The second question fits only once the first has made room.
    questions = ["~" * 100, "!" * 100]
    expected = "".join(hexcast.json("run", bundle, "-p", q, "--temperature", 0)["text"] + "\n" for q in questions)
    assert output_of(tmp_path / "plain", bundle, input="\n".join(questions).encode(), env=env) == expected

    # On the emulator, shared weights also need the installed program.
    shared = tiny_bundle("llama", "--soc", "SA8255")
    command = [tmp_path / "chat", shared, "htp", hexcast.path.parent / "qnn"]
    result = subprocess.run(command, input=questions[0].encode(), capture_output=True, check=True, timeout=300)
    expected = hexcast.json("run", shared, "-p", questions[0], "--temperature", 0, "--device", "htp")["text"]
    assert result.stdout.decode() == expected + "\n"
    assert result.stderr.count(b"\n") == 1 and b"emulator" in result.stderr


@pytest.mark.parametrize("device", ["cpu", "htp"])
def test_a_hundred_opens_and_closes_leak_nothing(hexcast, bundle, tmp_path, device):
    built = hexcast.path.parent
    flags = (f"-I{REPOSITORY / 'src/api'}", f"-L{built}", f"-Wl,-rpath,{built}", "-lhexcast")
    output_of(*STRICT_C, REPOSITORY / "tests/e2e/api/reopen.c", *flags, "-o", tmp_path / "reopen")
    # The allocator counts what its per-thread caches hold as in use.
    env = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    before, after = np.loadtxt(output_of(tmp_path / "reopen", bundle, device, 100, env=env).splitlines(), int)
    heap, mappings, threads, descriptors = after - before
    # The smallest block has 32 bytes.
    assert heap < 100 * 32 and mappings < 10 and (threads, descriptors) == (0, 0), (before, after)


@pytest.fixture(scope="module")
def java(prefix, tmp_path_factory):
    """Runs a method of api/Checks.java. The JVM checks each JNI call, and prints what it objects to."""
    classes = tmp_path_factory.mktemp("classes")
    quick = ("-J-XX:TieredStopAtLevel=1", "-Xlint:all,-options", "-Werror", "-d", classes)
    output_of("javac", *quick, "--release", 8, *(prefix / "share/hexcast/java").rglob("*.java"))
    output_of("javac", *quick, "-cp", classes, REPOSITORY / "tests/e2e/api/Checks.java")

    def run(library_folder, *arguments):
        flags = ("-Xcheck:jni", "--enable-native-access=ALL-UNNAMED", f"-Djava.library.path={library_folder}")
        return output_of("java", *flags, "-cp", classes, "Checks", *arguments)

    return run


@pytest.mark.parametrize("device", ["cpu", "htp"])
def test_java_answers_as_c_does_with_emoji_and_nul(hexcast, library, java, bundle, device):
    with Model(library, bundle, device=device) as model:
        model.add("user", "ferry ⛴ 😀 \0 渡")
        expected = model.generate()
    report = java(hexcast.path.parent, "answer", bundle, device.upper())
    assert report == f"{expected.tokens}\n{len(model.notices)}\n{expected.text}"


def test_java_survives_throwing_callbacks_and_closing(java, prefix, bundle):
    assert java(prefix / "lib", "mishaps", bundle) == ""


def test_java_runs_tensors(java, prefix, network):
    *sizes, y, best = java(prefix / "lib", "tensors", network[0]).splitlines()
    assert sizes == [f"[x F32 [{n}, 4], keep BOOL [{n}, 4]] [y F32 [{n}, 4], best I64 [{n}]]" for n in (1, 3)]
    inputs = {"x": np.float32([[1, -2, 3, 0.5]]), "keep": np.array([[True, False, True, True]])}
    expected = onnx_cases.onnx_runtime_outputs(network[1], inputs)
    assert (json.loads(y), json.loads(best)) == (expected["y"][0].tolist(), expected["best"].tolist())


def test_java_copies_a_bundle_out_of_assets(java, prefix, bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "assets/models/m.hexcast")
    assert java(prefix / "lib", "assets", tmp_path / "assets", tmp_path / "files") == ""
    output_of("diff", "-r", "-x", ".copied", tmp_path / "assets/models/m.hexcast", tmp_path / "files/m.hexcast")


def test_tools_are_described_as_the_server_does_where_the_template_knows_none(hexcast, library, tiny_bundle):
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
    long = tiny_bundle("qwen3", "--context", "1024")
    with serving(hexcast.path, long) as server, Model(library, long) as model:
        model.add("user", QUESTION)
        answer = model.generate(max_tokens=0, template_variables=json.dumps({"tools": tools}))
        with_tools, without = (server.chat(QUESTION, tools=each).usage.prompt_tokens for each in (tools, []))
        assert answer.prompt_tokens == with_tools > without


def test_it_shares_the_qnn_that_onnx_runtime_has_loaded(hexcast, bundle):
    program = """
import ctypes, sys, c_api, onnxruntime_qnn
ctypes.CDLL(onnxruntime_qnn.get_qnn_htp_path(), ctypes.RTLD_GLOBAL)
with c_api.Model(c_api.Library(sys.argv[1]), sys.argv[2], device="htp") as model:
    model.add("user", "Hello")
    assert model.generate().tokens
"""
    subprocess.run(
        [sys.executable, "-c", program, hexcast.path.with_name("libhexcast.so"), bundle],
        cwd=REPOSITORY / "tests/e2e",
        check=True,
    )
