"""The Python package, beyond what test_requests.py holds against the server."""

import gc
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_speech
import tiny_vision
from scripted_model import GREETING

ENDLESS = {"logit_bias": {"40": 100}, "n": 64}


def text_of(response):
    return response["choices"][0]["message"]["content"]


def test_threads_hold_conversations_at_once(package, tiny_bundle):
    with package.Model(tiny_bundle("llama")) as model, ThreadPoolExecutor(6) as pool:

        def ask(number):
            return text_of(model.chat(f"Question {number}", temperature=0, max_tokens=20))

        alone = list(map(ask, range(6)))
        assert list(pool.map(ask, range(6))) == alone and len(set(alone)) > 1
        question = [{"role": "user", "content": "Question 5"}]
        usage = model.chat(question, max_tokens=1)["usage"]
        assert (
            usage["prompt_tokens"] == len(model.tokenize(question))
            and usage["prompt_tokens_details"]["cached_tokens"] == 16
        )


def test_arrays(package, bundle_of, network, tmp_path):
    x = np.random.default_rng(0).normal(size=(64, 2)).astype(">f4").T
    with package.Model(network[0]) as model:
        np.testing.assert_allclose(model.run({"x": x})["y"], x @ network[1], atol=1e-3)
        with pytest.raises(package.BadArgument, match="F64"):
            model.run({"x": x.astype("float64")})
    embedder = package.Model(bundle_of("embedding"))
    vectors = embedder.embed(["a ferry", "the judge"])
    assert vectors.dtype == np.float32 and len(vectors) == 2
    np.testing.assert_allclose(embedder.embed("the judge"), vectors[1], atol=1e-3)
    listener = package.Model(bundle_of("hearing"))
    heard = listener.transcribe(tiny_speech.chirps(1))
    assert listener.transcribe(tiny_speech.chirps(1), response_format="text") == heard["text"] + "\n"
    picture = package.picture(tiny_vision.picture(tmp_path / "a.png", 40, 30))
    assert (
        package.Model(bundle_of("seeing")).chat([{"role": "user", "content": [picture]}], max_tokens=2)["usage"][
            "prompt_tokens"
        ]
        > 10
    )


def test_streams_end_with_their_model_or_their_reader(package, bundle_of):
    stream = package.Model(bundle_of("scripted")).chat("Hi", stream=True)
    gc.collect()
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in stream) == GREETING
    model = package.Model(bundle_of("scripted"))
    with model.chat("Hi", stream=True, **ENDLESS) as stream:
        next(stream)
    assert list(stream) == [] and text_of(model.chat("Hi")) == GREETING
    for end, error in ((model.cancel, package.Cancelled), (model.close, package.BadArgument)):
        stream = model.chat("Hi", stream=True, **ENDLESS)
        end()
        pytest.raises(error, list, stream)


def test_errors_are_exceptions(package, bundle_of, tiny_model, tmp_path):
    with pytest.raises(package.TooLong, match="maximum context length") as refusal:
        package.Model(bundle_of("scripted"), context=32).chat("~" * 40)
    assert refusal.value.remedy and refusal.value.body["error"]["code"] == "context_length_exceeded"
    with pytest.raises(package.Error, match="missing.hexcast"):
        package.Model(tmp_path / "missing.hexcast")
    with pytest.raises(package.BadArgument, match="--flavour"):
        package.compile(tiny_model("llama"), tmp_path / "b", flavour=1)
    with pytest.raises(package.Error, match="SM1"):
        package.compile(tiny_model("llama"), tmp_path / "b", soc="SM1")


def python(package_folder, program, *arguments):
    command = [sys.executable, "-c", f"import hexcast, sys\n{program}", *map(str, arguments)]
    return subprocess.Popen(command, cwd=package_folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_ctrl_c_ends_a_call_and_leaves_the_model_whole(package_folder, bundle_of):
    program = f"""import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
model = hexcast.Model(sys.argv[1], parallel=1)
try:
    threading.Timer(0.05, lambda: print(flush=True)).start()
    while True: model.chat("Hi", **{ENDLESS})
except KeyboardInterrupt:
    print(model.chat("Hi")["choices"][0]["message"]["content"])"""
    with python(package_folder, program, bundle_of("scripted")) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == (GREETING + "\n", "")


def test_other_threads_run_and_print_while_qnn_does(package_folder, sharded_bundle):
    program = """import itertools, threading, time
def work():
    hexcast.Model(sys.argv[1], device="htp", on_notice=None).chat("Hi", max_tokens=4)
(worker := threading.Thread(target=work)).start()
for number in itertools.takewhile(lambda _: worker.is_alive(), itertools.count()):
    print(number, flush=True)
    time.sleep(0.001)"""
    with python(package_folder, program, sharded_bundle) as process:
        printed, errors = process.communicate(timeout=120)
    lines = printed.splitlines()
    assert errors == "" and len(lines) > 20 and lines == list(map(str, range(len(lines))))
