"""--prompt-cache, and conversations that outgrow the context."""

import json
import shutil
import stat

import numpy as np
import pytest
import tiny_models
import torch
from servers import serving
from tiny_models import SAMPLE_TEXT

SYSTEM = SAMPLE_TEXT[:130]
ASK = ("--system", SYSTEM, "-n", 8, "--temperature", 0)


@pytest.mark.parametrize("device", ["cpu", "htp", "hybrid"])
@pytest.mark.parametrize("family", ["llama", "lfm2", "qwen3_5_text", "gemma4_text"])
def test_a_saved_prompt_gives_the_same_answer(hexcast, tiny_bundle, family, device, tmp_path):
    ask = (
        "run",
        tiny_bundle(family, "--soc", "SA8255"),
        *ASK,
        "--device",
        "sim" if device == "htp" and family != "llama" else device,
    )
    cache = ("--prompt-cache", tmp_path / "cache")
    first = hexcast.json(*ask, "Why?", *cache)
    saved = (tmp_path / "cache").stat()
    again = hexcast.json(*ask, "Why?", *cache)
    assert first["cached_tokens"] == 0 and again["cached_tokens"] >= again["prompt_tokens"] - 16 > 48
    assert again["tokens"] == first["tokens"] and stat.S_IMODE(saved.st_mode) == 0o600
    assert [file.stat().st_ino for file in tmp_path.iterdir()] == [saved.st_ino]
    if device == "cpu":
        assert hexcast.json(*ask, "Who?", *cache)["tokens"] == hexcast.json(*ask, "Who?")["tokens"]


def test_a_cache_that_does_not_suit_is_never_used(hexcast, tiny_bundle, tmp_path):
    bundle, cache = tiny_bundle("llama", "--soc", "SA8255"), tmp_path / "cache"
    ask = ("run", "-p", "Why?", *ASK, "--prompt-cache", cache, "--json")
    hexcast(*ask, tiny_bundle("qwen3"))

    def check(notice, *options):
        result = hexcast(*ask, bundle, *options)
        assert notice in result.stderr and json.loads(result.stdout)["cached_tokens"] == 0

    check("another model", "--device", "sim")
    check("another device")
    whole = cache.read_bytes()
    for broken in (b"", whole[:9], whole[:-1], whole + b"0", whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
        cache.write_bytes(broken)
        check("cut off or damaged")
        assert cache.read_bytes() == whole
    cache.write_text("my notes")
    check("some other file")
    assert cache.read_text() == "my notes"
    assert "no place for" in hexcast.error("run", bundle, "Why?", "--prompt-cache", tmp_path / "missing/cache")


def test_chat_the_server_and_the_library_share_the_file(hexcast, package, tiny_bundle, tmp_path):
    bundle, cache = shutil.copytree(tiny_bundle("llama"), tmp_path / "moved.hexcast"), tmp_path / "cache"
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Why?"}]
    with serving(hexcast.path, tiny_bundle("llama"), "--prompt-cache", cache) as server:
        expected = server.chat(messages, max_tokens=8).choices[0].message.content
        server.chat("A short one, which must not replace it")
    with package.Model(bundle, prompt_cache=cache) as model:
        response = model.chat(messages, max_tokens=8, temperature=0)
    assert response["choices"][0]["message"]["content"] == expected
    assert response["usage"]["prompt_tokens_details"]["cached_tokens"] > 48
    said = hexcast.json("chat", bundle, *ASK, "--prompt-cache", cache, input="Why?\n")
    assert said["text"] == expected and said["cached_tokens"] > 48


def turns(count):
    words = SAMPLE_TEXT.split()
    return [{"role": "system", "content": "Be brief"}] + [
        {"role": ("user", "assistant")[i % 2], "content": " ".join(words[3 * i : 3 * i + 3])}
        for i in range(2 * count - 1)
    ]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_cells_that_have_moved_are_those_of_their_new_positions(hexcast, shared, device):
    """With one layer a cell depends only on its token and position, so transformers has the same logits."""

    def build(folder):
        tiny_models.build("qwen3", folder / "model", num_hidden_layers=1)
        hexcast("compile", folder / "model", "--context", 256, "--prefill", 32, "--soc", "SA8255", "-o", folder / "b")

    folder = shared("one-layer", build)
    model, shifts, dropped = tiny_models.load(folder / "model"), 0, 0
    with serving(hexcast.path, folder / "b", "--device", device) as server:
        for count in range(1, 30):
            messages = turns(count)
            response = server.chat(
                messages,
                max_tokens=1,
                logprobs=True,
                top_logprobs=5,
                logit_bias={"2": -100},
                extra_body={"truncation": "auto"},
            )
            before, dropped = dropped, response.model_extra.get("dropped_messages", 0)
            assert response.usage.prompt_tokens - response.usage.prompt_tokens_details.cached_tokens < 64
            if dropped == before:
                continue
            shifts += 1
            kept = {"messages": messages[:1] + messages[1 + dropped :]}
            ids = json.loads(server.send("POST", "/tokenize", kept)[2])["tokens"]
            expected = torch.tensor(tiny_models.logits_of(model, ids)[-1]).log_softmax(0).topk(5).values
            np.testing.assert_allclose(
                [each.logprob for each in response.choices[0].logprobs.content[0].top_logprobs], expected, atol=0.15
            )
        assert shifts > 5
        # What was dropped has left traces, which no other conversation may get.
        assert server.chat(kept["messages"]).usage.prompt_tokens_details.cached_tokens <= 32


@pytest.mark.parametrize("family", ["llama", "lfm2", "gemma4_text"])
def test_a_long_chat_computes_only_what_is_new(hexcast, tiny_bundle, family):
    lines = "".join(f"Turn {number}\n" for number in range(30))
    said = hexcast(
        "chat",
        tiny_bundle(family, "--soc", "SA8255"),
        "--system",
        "Be brief",
        "-n",
        2,
        "--temperature",
        0,
        "--json",
        input=lines,
    )
    replies = list(map(json.loads, said.stdout.splitlines()))
    assert sum(reply["dropped_turns"] > 0 for reply in replies) > 4
    assert max(reply["prompt_tokens"] - reply["cached_tokens"] for reply in replies[1:]) < 32
