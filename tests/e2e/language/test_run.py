"""run, eval and bench on the CPU."""

import json
import os
import re
import resource
import shutil

import numpy as np
import pytest
import tiny_models
import tokenizers
import transformers

REPEATING = "the ferry leaves the harbour, " * 4


@pytest.fixture
def run(hexcast, tiny_bundle):
    return lambda *options: hexcast.json("run", tiny_bundle("qwen3"), *options)


def test_the_text_is_the_tokens_and_streams_the_same(run, hexcast, tiny_bundle, tiny_model):
    options = ("-p", "渡轮 ⛴", "-n", 60, "--seed", 1, "--temperature", 2, "--top-k", 0)
    result = run(*options)
    assert (result["device"], result["emulated"]) == ("cpu", False)
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_model("qwen3") / "tokenizer.json"))
    assert result["text"] == tokenizer.decode(result["tokens"])
    streamed = hexcast("run", tiny_bundle("qwen3"), *options)
    assert streamed.stdout.split() == result["text"].split()
    assert streamed.stderr == ""


def test_the_prompt_goes_through_the_template(run, tiny_model):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model("qwen3"))
    rendered = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    greedy = ("-n", 20, "--temperature", 0)
    assert run("-p", "Hello", "--system", "Be brief.", *greedy) == run("--raw", "-p", rendered, *greedy)


def test_sampling_options(run):
    def tokens(*options):
        return run("-p", "Hello", "-n", 24, *options)["tokens"]

    assert tokens("--seed", 1) == tokens("--seed", 1) != tokens("--seed", 2)
    assert tokens("--top-k", 1) == tokens("--top-p", 0) == tokens("--temperature", 0)


def test_a_stop_token_ends_the_answer(run):
    wild = ("-p", "Hello", "--temperature", 100, "--top-k", 0, "--top-p", 1)
    answers = [run(*wild, "--seed", seed) for seed in range(40)]
    assert {answer["ending"] for answer in answers} == {"stop", "context"}
    assert not any(2 in answer["tokens"] for answer in answers)


@pytest.mark.parametrize("sampling", [("--temperature", 0), ("--temperature", 0.3, "--seed", 5)])
def test_guessing_does_not_change_the_answer(sampling, run, tiny_bundle):
    options = ("--raw", "-p", REPEATING, *sampling)
    plain, drafted = run(*options, "--no-guess"), run(*options, "--draft", tiny_bundle("qwen3"))
    assert plain["guessed"] == 0
    assert run(*options)["tokens"] == drafted["tokens"] == plain["tokens"]
    assert drafted["guessed_right"] > len(plain["tokens"]) / 5
    stranger = run(*options, "--draft", tiny_bundle("qwen2"))
    assert stranger["guessed"] > stranger["guessed_right"]
    assert stranger["tokens"] == plain["tokens"]


def test_a_draft_with_another_vocabulary_is_refused(hexcast, tiny_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(tiny_models, "SAMPLE_TEXT", tiny_models.SAMPLE_TEXT[::-1])
    hexcast("compile", tiny_models.build("qwen2", tmp_path / "other"), "--context", 64, "-o", tmp_path / "draft")
    assert "vocabulary" in hexcast.error("run", tiny_bundle("qwen3"), "-p", "Hello", "--draft", tmp_path / "draft")


def test_text_past_the_context_is_refused_with_both_sizes(hexcast, tiny_bundle, tiny_model, sample_text):
    bundle, text = tiny_bundle("qwen3"), tiny_models.SAMPLE_TEXT
    count = len(tiny_models.token_ids(tiny_model("qwen3")))
    assert f"{count} tokens, but the context holds 128" in hexcast.error("run", bundle, "--raw", "-p", text)
    assert "200 tokens, but the context holds 128" in hexcast.error("bench", bundle, "-p", 200)
    assert "129 tokens" in hexcast.error("eval", bundle, "--text", sample_text, "--tokens", 129)
    assert "empty" in hexcast.error("run", bundle, "--raw", "-p", "")
    assert "--soc" in hexcast.error("run", bundle, "-p", "Hello", "--device", "htp")


def test_evals_figures_are_those_of_its_logits(hexcast, tiny_bundle, tiny_model, sample_text, tmp_path):
    command = ("eval", tiny_bundle("llama"), "--text", sample_text, "--tokens", 90)
    result = hexcast.json(*command, "--reference", tiny_model("llama"), "--logits", tmp_path / "logits.npy")
    ids = tiny_models.token_ids(tiny_model("llama"))[:90]
    logits, expected = np.load(tmp_path / "logits.npy"), tiny_models.reference_logits(tiny_model("llama"), ids)
    surprise = np.logaddexp.reduce(logits[:-1], axis=1) - logits[np.arange(89), ids[1:]]
    assert result["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-4)
    assert result["kl"] == pytest.approx(tiny_models.mean_kl(expected, logits), rel=0.01)
    assert result["top1"] == pytest.approx((logits.argmax(1) == expected.argmax(1)).mean())

    alone = hexcast.json(*command)
    assert (alone["kl"], alone["top1"]) == (None, None)
    assert hexcast(*command, "--reference", tiny_model("llama"), "--max-kl", 1e-6, check=False).returncode == 1
    assert "vocabulary" in hexcast.error(*command, "--reference", tiny_model("qwen2"))


def test_eval_passes_no_gate_that_it_did_not_measure(hexcast, tiny_bundle, tiny_model, sample_text, tmp_path):
    from safetensors.numpy import load_file, save_file

    huge = shutil.copytree(tiny_model("llama"), tmp_path / "huge")
    weights = {name: w * 1e25 if "mlp" in name else w for name, w in load_file(huge / "model.safetensors").items()}
    save_file(weights, huge / "model.safetensors")
    kept, empty = tmp_path / "logits.npy", tmp_path / "empty.txt"
    kept.write_text("earlier")
    empty.write_text("")
    command = ("eval", tiny_bundle("llama"), "--max-kl", 0.01, "--logits", kept, "--overwrite")
    assert "overflow" in hexcast.error(*command, "--text", sample_text, "--reference", huge)
    assert "no text" in hexcast.error(*command, "--text", empty, "--reference", tiny_model("llama"))
    assert kept.read_text() == "earlier"
    assert not list(tmp_path.glob("*.partial"))


def test_a_closed_stderr_does_not_spoil_a_file(hexcast, tiny_bundle, sample_text, tmp_path):
    options = ("--text", sample_text, "--tokens", "010", "--logits", tmp_path / "logits.npy", "-v")
    hexcast("eval", tiny_bundle("llama"), *options, preexec_fn=lambda: os.close(2))
    assert np.load(tmp_path / "logits.npy").shape == (10, 512)


def test_bench_reports_both_speeds(hexcast, tiny_bundle):
    result = hexcast.json("bench", tiny_bundle("llama"), "-p", 64, "-n", 16, "--threads", 1)
    assert min(result["prefill_tps"], result["decode_tps"]) > 0
    assert (result["prompt_tokens"], result["new_tokens"], result["estimated"]) == (64, 16, False)


def test_bench_decodes_at_a_depth(hexcast, tiny_bundle):
    result = hexcast.json("bench", tiny_bundle("llama"), "-d", 100, "-n", 28)
    assert (result["depth"], result["new_tokens"]) == (100, 28)
    assert "129" in hexcast.error("bench", tiny_bundle("llama"), "-d", 100, "-n", 29)


def test_a_shorter_context_holds_less(hexcast, tiny_bundle):
    whole, half = (hexcast.json("bench", tiny_bundle("llama"), "--context", size) for size in (128, 64))
    assert (whole["weight_bytes"], whole["cache_bytes"]) == (half["weight_bytes"], 2 * half["cache_bytes"])
    assert "--context 129" in hexcast.error("run", tiny_bundle("llama"), "-p", "Hello", "--context", 129)


def test_a_context_past_the_memory_is_refused_with_both_sizes(hexcast, tiny_model, tmp_path):
    folder, bundle = shutil.copytree(tiny_model("llama"), tmp_path / "model"), tmp_path / "long.hexcast"
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 262144}))
    hexcast("compile", folder, "--context", 262144, "-o", bundle)
    facts = hexcast.json("bench", bundle, "-p", 2, "-n", 1)
    limit = facts["cache_bytes"] // 1_000_000
    command = ("run", bundle, "-p", "Hello", "-n", 1, "--threads", 1)
    confined = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (limit * 1_000_000,) * 2)}
    message = hexcast.error(*command, **confined)
    needed, allowed = map(int, re.search(r"needs (\d+) MB.*may use (\d+) MB", message).groups())
    assert 0 < allowed < limit < needed < limit + 50
    hexcast(*command, "--context", 128, **confined)


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("walk",),
        ("compile", "x", "--calib", ""),
        ("run", "x"),
        ("run", "x", "-p", "y", "--top-p", "nan"),
        ("run", "x", "-p", "y", "-n", "-1"),
    ],
)
def test_wrong_usage_is_status_2(arguments, hexcast):
    result = hexcast(*arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "--help" in result.stderr
