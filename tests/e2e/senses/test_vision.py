"""Vision-language models, against transformers' models and processors."""

import base64
import io
import json
import shutil

import numpy as np
import openai
import pytest
import tiny_models
import tiny_vision
import transformers
from PIL import Image
from servers import serving

KL_BOUND = 0.02
DESIGNS = ("idefics3", "gemma3", "qwen3_vl")
NEWER = ("gemma4", "qwen3_5")
GREEDY = ("-p", tiny_vision.QUESTION, "-n", 12, "--temperature", 0)


@pytest.fixture(scope="module")
def model(shared):
    return lambda family: shared("vision", tiny_vision.build, family)


@pytest.fixture(scope="module")
def bundle(hexcast, model, shared):
    def build(folder, family, *options):
        sizes = ("--context", 256, "--prefill", 32)
        hexcast("compile", model(family), *sizes, *options, "-o", folder / "seeing.hexcast")

    return lambda family, *options: shared("seeing", build, family, *options) / "seeing.hexcast"


@pytest.fixture
def pictures(tmp_path):
    """Qwen3-VL's encoder takes one in each of its sizes."""
    return [tiny_vision.picture(tmp_path / "wide.png", 131, 57), tiny_vision.picture(tmp_path / "tall.png", 23, 50, 1)]


def shown(pictures):
    return [word for path in pictures for word in ("--image", path)]


@pytest.fixture
def logits_of(hexcast, tmp_path):
    def run(model, pictures, *options):
        (tmp_path / "answer.txt").write_text(tiny_vision.ANSWER)
        saved = tmp_path / "logits.npy"
        hexcast("eval", model, *shown(pictures), "--text", tmp_path / "answer.txt", "--logits", saved, *options)
        return np.load(saved)

    return run


def part(path):
    url = "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def asking(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": tiny_vision.QUESTION}]}]


@pytest.mark.parametrize("family", tiny_vision.FAMILIES)
def test_the_float_logits_are_those_of_transformers(model, family, pictures, logits_of):
    expected = tiny_vision.reference_logits(model(family), pictures)
    np.testing.assert_allclose(logits_of(model(family), pictures), expected, rtol=0, atol=5e-4)


@pytest.mark.parametrize("family", [*DESIGNS, "gemma4"])
def test_pictures_of_any_proportions_are_scaled_as_by_the_processor(model, family, tmp_path, logits_of):
    for width, height in [(1, 1), (300, 7), (64, 64), (97, 411)]:
        one = [tiny_vision.picture(tmp_path / "one.png", width, height)]
        expected = tiny_vision.reference_logits(model(family), one)
        np.testing.assert_allclose(logits_of(model(family), one), expected, rtol=0, atol=5e-4)


@pytest.mark.parametrize("family", [*DESIGNS, *NEWER])
def test_every_device_is_close_to_the_float_model(hexcast, model, bundle, family, pictures, logits_of):
    compiled = bundle(family, "--soc", "SA8255")
    expected = tiny_vision.reference_logits(model(family), pictures)
    swapped = tiny_models.mean_kl(expected, tiny_vision.reference_logits(model(family), pictures[::-1]))
    for device in ("cpu", "sim", "htp") if family in NEWER else ("cpu", "sim", "htp", "hybrid"):
        kl = tiny_models.mean_kl(expected, logits_of(compiled, pictures, "--device", device))
        assert kl < min(KL_BOUND, swapped / 2), device

    ask = ("run", compiled, *shown(pictures), *GREEDY, "--device", "sim")
    answer = hexcast.json(*ask)
    assert answer["tokens"] == hexcast.json(*ask, "--no-guess")["tokens"]
    assert answer["recomputed_tokens"] < answer["prompt_tokens"] / 4


def with_gemma4_settings(folder, copy, **sections):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {key: config[key] | each for key, each in sections.items()}))
    return copy


def test_gemma4_without_clipping_or_standardizing(model, pictures, logits_of, tmp_path):
    plain = {"use_clipped_linears": False, "standardize": False}
    folder = with_gemma4_settings(model("gemma4"), tmp_path / "plain", vision_config=plain)
    expected = tiny_vision.reference_logits(folder, pictures[:1])
    np.testing.assert_allclose(logits_of(folder, pictures[:1]), expected, rtol=0, atol=5e-4)


def test_what_gemma4_cannot_do_gets_one_error(hexcast, model, tmp_path):
    options = ("--context", 128, "-o", tmp_path / "b.hexcast")
    mutual = {"use_bidirectional_attention": "vision"}
    message = hexcast.error(
        "compile", with_gemma4_settings(model("gemma4"), tmp_path / "large", text_config=mutual), *options
    )
    assert "use_bidirectional_attention" in message and "--no-vision" in message
    assert "101x101" in hexcast("compile", model("gemma4"), "--size", 100, *options, check=False).stderr
    # That size holds 140 tokens.
    assert "leaves no room" in hexcast.error("compile", model("gemma4"), "--size", 142, *options)


def test_a_recurrent_state_replays_pictures_in_later_turns(hexcast, model, bundle, pictures):
    """The reply is so long that the last turn goes back to the middle of a call, within the second picture."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model("qwen3_5"))
    reply = {
        "role": "assistant",
        "content": [{"type": "text", "text": "A ferry leaves the harbour, whether or not anyone is aboard."}],
    }
    first = asking(part(pictures[0]))
    terse = [{"role": "user", "content": [part(pictures[1])]}]
    turns = [first, [*first, reply, *terse], [*first, reply, *asking(part(pictures[1]))]]
    with serving(hexcast.path, bundle("qwen3_5", "--soc", "SA8255"), "--device", "sim") as server:
        answers = [server.chat(turn, max_tokens=3, logprobs=True, top_logprobs=20) for turn in turns]
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in answers]
    assert cached == [0, 144, 192]

    def error(turn, answer, seen):
        """Of the likeliest first tokens' log probabilities."""
        messages = json.loads(json.dumps(turn).replace('"type": "image_url"', '"type": "image"'))
        logits = tiny_vision.reference_logits(model("qwen3_5"), seen, "", messages)[-1]
        expected = logits - np.log(np.exp(logits).sum())
        found = [
            (tokenizer.encode(each.token), each.logprob) for each in answer.choices[0].logprobs.content[0].top_logprobs
        ]
        return np.mean([abs(expected[ids[0]] - logprob) for ids, logprob in found if len(ids) == 1])

    for turn, answer in zip(turns[1:], answers[1:], strict=True):
        assert error(turn, answer, pictures) < min(0.15, error(turn, answer, pictures[::-1]) / 2)


def test_a_chip_without_fp16_or_a_call_for_a_whole_picture(hexcast, model, pictures, logits_of, tmp_path):
    compiled = tmp_path / "small.hexcast"
    hexcast("compile", model("gemma3"), "--context", 128, "--prefill", 16, "--soc", "QCS6490", "-o", compiled)
    assert [each["quant"] for each in hexcast.json("inspect", compiled)["components"]] == ["16a8w", "16a8w"]
    expected = tiny_vision.reference_logits(model("gemma3"), pictures[:1])
    assert tiny_models.mean_kl(expected, logits_of(compiled, pictures[:1], "--device", "htp")) < KL_BOUND
    assert hexcast.json("run", compiled, *shown(pictures), *GREEDY, "--device", "sim")["recomputed_tokens"] >= 50


def test_the_encoder_takes_a_recipe_of_its_own(hexcast, model, bundle, tiny_model, pictures, logits_of, tmp_path):
    compiled = bundle("idefics3", "--soc", "SA8255", "--vision-quant", "16a8w")
    assert hexcast.json("inspect", compiled)["components"][1]["quant"] == "16a8w"
    expected = tiny_vision.reference_logits(model("idefics3"), pictures[:1])
    assert tiny_models.mean_kl(expected, logits_of(compiled, pictures[:1], "--device", "htp")) < KL_BOUND
    refusal = hexcast(
        "compile", tiny_model("llama"), "--vision-quant", "fp16", "-o", tmp_path / "b", check=False
    ).stderr
    assert "has no image encoder" in refusal


def test_inspect_shows_each_component_and_a_chip_can_be_added(hexcast, bundle, tmp_path):
    compiled = tmp_path / "more.hexcast"
    hexcast("compile", bundle("idefics3", "--soc", "SA8255"), "--soc", "SM8475", "-o", compiled)
    facts = hexcast.json("inspect", compiled, "--html", tmp_path / "page.html")
    assert [(each["name"], each["quant"]) for each in facts["components"]] == [("decoder", "16a8w"), ("vision", "fp16")]
    assert facts["whole"].keys() == {"cpu", "SA8255", "SM8475"}
    assert all(0 < each["kl"] < KL_BOUND for each in facts["whole"].values())
    for target in facts["targets"]:
        binaries = [graph["binary"] for graph in target["graphs"] if graph["name"].startswith("vision_")]
        assert len(binaries) == 1 and (compiled / binaries[0]).is_file()
    for text in ((tmp_path / "page.html").read_text(), hexcast("inspect", compiled).stdout):
        assert "The decoder component" in text and "The vision component" in text


def test_calibration_pictures_and_a_language_model_alone(hexcast, model, pictures, tmp_path):
    options = (model("idefics3"), "--context", 128, "--prefill", 32, "-o", tmp_path / "b.hexcast")
    (tmp_path / "samples").mkdir()
    shutil.copy(pictures[0], tmp_path / "samples")
    ranges = []
    for more in ((), ("--calib", tmp_path / "samples")):
        hexcast("compile", *options, *more)
        ranges.append((tmp_path / "b.hexcast/ranges.safetensors").read_bytes())
    assert ranges[0] != ranges[1]
    assert len(hexcast.json("compile", *options, "--no-vision")["components"]) == 1
    assert "takes no pictures" in hexcast.error("run", tmp_path / "b.hexcast", *shown(pictures), *GREEDY)


def test_a_picture_as_people_save_it(hexcast, model, pictures, tmp_path, logits_of):
    plain = logits_of(model("idefics3"), pictures[:1])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(pictures[0]).rotate(90, expand=True).save(tmp_path / "TURNED.WEBP", lossless=True, exif=exif)
    np.testing.assert_array_equal(logits_of(model("idefics3"), [tmp_path / "TURNED.WEBP"]), plain)

    ink = Image.open(pictures[0]).convert("L").point(lambda level: 255 * (level > 128))
    Image.merge("LA", [Image.new("L", ink.size), ink]).save(tmp_path / "clear.png")
    ink.point(lambda level: 255 - level).save(tmp_path / "white.png")
    found = [logits_of(model("idefics3"), [tmp_path / name]) for name in ("clear.png", "white.png")]
    np.testing.assert_array_equal(*found)


def test_bad_pictures_get_one_error(hexcast, bundle, pictures, tmp_path):
    compiled = bundle("idefics3", "--soc", "SA8255")
    whole = pictures[0].read_bytes()
    blank = io.BytesIO()
    Image.new("L", (2000, 2000)).save(blank, "PNG")
    huge = whole[:16] + (20000).to_bytes(4, "big") * 2 + whole[24:]
    for content, cause in [
        (b"", "is empty"),
        (whole[:-200], "is damaged"),
        (b"words", "not an image"),
        (huge, "limit"),
        (whole[:16] + (70000).to_bytes(4, "big") + whole[20:], "a side of 70000"),
        (whole[:16] + (7000).to_bytes(4, "big") * 2 + b"\x10" + whole[25:], "limit of 33554432"),
        (blank.getvalue()[:16] + (8).to_bytes(4, "big") * 2 + blank.getvalue()[24:], "is damaged"),
    ]:
        (tmp_path / "bad.png").write_bytes(content)
        message = hexcast.error("run", compiled, "--image", tmp_path / "bad.png", *GREEDY)
        assert "bad.png" in message and cause in message
    assert "with its pictures" in hexcast.error("run", compiled, *shown(pictures * 4), *GREEDY)


def test_a_chat_keeps_its_pictures_in_the_cache(hexcast, bundle, pictures):
    compiled = bundle("qwen3_vl", "--soc", "SA8255")
    lines = f"{tiny_vision.QUESTION}\n/image {pictures[1]}\nAnd this <|image_pad|>?\n"
    options = ("--image", pictures[0], "-n", 12, "--temperature", 0, "--json")
    first, second = map(json.loads, hexcast("chat", compiled, *options, input=lines).stdout.splitlines())
    assert first["tokens"] == hexcast.json("run", compiled, *shown(pictures[:1]), *GREEDY)["tokens"]
    assert second["cached_tokens"] >= first["prompt_tokens"] and second["prompt_tokens"] > first["prompt_tokens"] + 18


@pytest.mark.parametrize("family", DESIGNS)
def test_the_server_reuses_a_picture_and_never_another(hexcast, bundle, family, pictures, tmp_path):
    compiled = bundle(family, "--soc", "SA8255")
    twin = tiny_vision.picture(tmp_path / "twin.png", 131, 57, seed=5)
    expected = [hexcast.json("run", compiled, "--image", path, *GREEDY)["text"] for path in (pictures[0], twin)]
    assert expected[0] != expected[1]
    with serving(hexcast.path, compiled) as server:
        answers = [server.chat(asking(part(path))) for path in (pictures[0], twin, pictures[0])]
    assert [answer.choices[0].message.content for answer in answers] == [*expected, expected[0]]
    cached = [answer.usage.prompt_tokens_details.cached_tokens for answer in answers]
    assert cached[:2] == [0, 0] and cached[2] >= answers[2].usage.prompt_tokens - 16


def test_the_server_takes_only_whole_pictures_in_data_urls(hexcast, bundle, tiny_bundle, pictures, tmp_path):
    (tmp_path / "cut.png").write_bytes(pictures[0].read_bytes()[:-200])
    with serving(hexcast.path, bundle("idefics3", "--soc", "SA8255"), tiny_bundle("llama")) as server:
        cases = [
            ([{"type": "image_url", "image_url": {"url": url}}], server.model, "no data URL")
            for url in (f"{server.url}/health", pictures[0].as_uri(), str(pictures[0]), "data:image/png;base64,%")
        ]
        cases += [([part(tmp_path / "cut.png")], server.model, "cut off")]
        cases += [
            ([part(pictures[0])] * 8, server.model, "context"),
            ([part(pictures[0])], "tiny-llama", "no pictures"),
        ]
        for parts, name, cause in cases:
            with pytest.raises(openai.BadRequestError, match=cause):
                server.chat(asking(*parts), model=name)
        tool = {"type": "function", "function": {"name": "f"}}
        assert server.chat(asking(part(pictures[1])), tools=[tool], n=2, max_tokens=2).usage.completion_tokens == 4
        assert server.send("GET", "/health")[0] == 200


def test_the_page_sends_a_picture(hexcast, bundle, pictures, browser):
    with serving(hexcast.path, bundle("idefics3", "--soc", "SA8255")) as server, browser.new_page() as page:
        page.goto(server.url)
        page.wait_for_selector("#attach")
        page.set_input_files("#files", pictures[0])
        page.wait_for_selector("#attached img")
        page.fill("#prompt", tiny_vision.QUESTION)
        with page.expect_request("**/v1/chat/completions") as sent:
            page.press("#prompt", "Enter")
        assert sent.value.post_data_json["messages"] == asking(part(pictures[0]))
        page.wait_for_selector(".note:has-text(' tokens')")
        assert page.locator(".user img").count() == 1 and page.locator("#attached img").count() == 0


def test_pictures_go_to_a_device(hexcast, bundle, deploy, device, pictures):
    ask = ("run", bundle("idefics3", "--soc", "SA8255"), *shown(pictures), *GREEDY, "--device", "cpu")
    assert device(hexcast.json, *ask, *deploy[2:]) == hexcast.json(*ask)
