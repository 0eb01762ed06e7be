"""Whisper, against transformers: a tiny random one on every device, and the real whisper-tiny on the CPU."""

import io
import re
import shutil

import numpy as np
import openai
import pytest
import soundfile
import tiny_models
import tiny_speech
import torch
import transformers
import voices
from servers import serving

KL_BOUND = 0.02
SENTENCE = "The ferry leaves the harbor at a quarter past six."
STORY = [
    SENTENCE,
    "In winter there are only two passengers, a student and a retired judge who likes the coffee on the mainland.",
    "They have shared the same bench for three years and have never agreed about anything, least of all the weather.",
    "She says that it will clear by noon, and he answers that it will not.",
    "The moon pulls harder than the sun, and the shape of the bay delays the water.",
    "A strong wind from the west can add half a meter that no formula foresees.",
    "The captain keeps her own notes, and trusts them more than any table.",
    "Everyone goes ashore, the judge opens his umbrella, and the student walks beside him as far as the station.",
]


def words(text):
    return re.findall(r"[a-z0-9]+", text.lower())


def encoded(samples, rate, kind, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind, **options)
    return file.getvalue()


def at_rate(samples, rate, old_rate=voices.RATE):
    count = len(samples) * rate // old_rate
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)


@pytest.fixture(scope="module")
def tiny(shared):
    return shared("whisper", tiny_speech.build)


@pytest.fixture(scope="module")
def tiny_compiled(hexcast, tiny, shared):
    def build(folder, *options):
        hexcast("compile", tiny, *options, "-o", folder / "hearing.hexcast")

    return lambda *options: shared("hearing", build, *options) / "hearing.hexcast"


@pytest.fixture(scope="module")
def whisper():
    return voices.checkpoint("openai/whisper-tiny")


@pytest.fixture(scope="module")
def real(hexcast, whisper, tmp_path_factory):
    bundle = tmp_path_factory.mktemp("whisper") / "whisper.hexcast"
    hexcast("compile", whisper, "-o", bundle)
    return bundle


@pytest.fixture(scope="module")
def sentence():
    return voices.speak([SENTENCE])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="sound.wav"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.fixture
def logits_of(hexcast, saved, tmp_path):
    def run(model, samples, transcript, *options):
        sound = saved(encoded(samples, tiny_speech.RATE, "WAV", subtype="FLOAT"))
        text, logits = saved(transcript.encode(), "said.txt"), tmp_path / "logits.npy"
        hexcast("eval", model, "--audio", sound, "--text", text, "--logits", logits, *options)
        return np.load(logits)

    return run


@pytest.mark.parametrize("seconds", [0.5, tiny_speech.SECONDS])
def test_the_float_logits_are_those_of_transformers(tiny, logits_of, seconds):
    case = (tiny_speech.chirps(seconds), tiny_speech.TRANSCRIPT)
    np.testing.assert_allclose(logits_of(tiny, *case), tiny_speech.reference_logits(tiny, *case), rtol=0, atol=5e-4)


def test_the_real_float_logits_are_those_of_transformers(whisper, sentence, logits_of):
    case = (at_rate(sentence, tiny_speech.RATE), " " + " ".join(STORY * 2))
    expected = tiny_speech.reference_logits(whisper, *case)
    assert len(expected) > 200
    np.testing.assert_allclose(logits_of(whisper, *case), expected, rtol=0, atol=0.01)


@pytest.mark.parametrize(("soc", "recipe"), [("SA8255", "fp16"), ("QCS6490", "16a8w")])
def test_every_device_is_close_to_the_float_model(hexcast, tiny, tiny_compiled, logits_of, soc, recipe):
    bundle = tiny_compiled("--soc", soc)
    facts = hexcast.json("inspect", bundle)
    assert [(each["name"], each["quant"]) for each in facts["components"]] == [("decoder", recipe), ("encoder", recipe)]
    assert all(each["targets"][0]["npu_share"] > 0.8 for each in facts["components"])
    assert facts["whole"].keys() == {"cpu", soc} and facts["whole"][soc]["kl"] < KL_BOUND
    case = (tiny_speech.chirps(3), tiny_speech.TRANSCRIPT)
    expected = tiny_speech.reference_logits(tiny, *case)
    for device in ("cpu", "sim", "htp", "hybrid"):
        assert tiny_models.mean_kl(expected, logits_of(bundle, *case, "--device", device)) < KL_BOUND, device
    assert tiny_models.mean_kl(expected, logits_of(bundle, tiny_speech.chirps(1, seed=1), case[1])) > 3 * KL_BOUND


def test_a_chip_is_added_and_a_recording_goes_to_a_device(hexcast, tiny_compiled, deploy, device, saved, tmp_path):
    bundle = tmp_path / "more.hexcast"
    hexcast("compile", tiny_compiled(), "--soc", "SA8255", "--no-share", "-o", bundle)
    assert any(
        graph["name"].startswith("encoder_") for graph in hexcast.json("inspect", bundle)["targets"][0]["graphs"]
    )
    sound = saved(encoded(at_rate(tiny_speech.chirps(1), 44100, tiny_speech.RATE), 44100, "FLAC"), "a b.flac")
    ask = ("transcribe", bundle, sound, "--prompt", "Pier; $(x)", "--device", "cpu")
    expected = hexcast.json(*ask)
    assert expected["segments"] and device(hexcast.json, *ask, *deploy[2:]) == expected


def test_every_format_rate_and_layout_says_the_same(hexcast, real, sentence, saved):
    files = {
        "mono.wav": encoded(sentence, voices.RATE, "WAV"),
        "STEREO.WAV": encoded(np.stack([0 * at_rate(sentence, 48000), at_rate(sentence, 48000)], 1), 48000, "WAVEX"),
        "phone.flac": encoded(at_rate(sentence, 8000), 8000, "FLAC"),
        "vorbis.ogg": encoded(at_rate(sentence, 44100), 44100, "OGG"),
        "note.opus": encoded(at_rate(sentence, 48000), 48000, "OGG", subtype="OPUS"),
        "misnamed.wav": encoded(sentence, voices.RATE, "MP3"),
        "miswired.wav": encoded(np.stack([sentence, -sentence], 1), voices.RATE, "RF64"),
        "tagged.flac": encoded(sentence, voices.RATE, "FLAC") + b"TAG".ljust(128),
    }
    # A program that writes to a pipe cannot fill in the sizes.
    files["piped.wav"] = files["mono.wav"][:4] + b"\xff" * 4 + files["mono.wav"][8:40] + b"\xff" * 4
    files["piped.wav"] += files["mono.wav"][44:]
    for name, content in files.items():
        result = hexcast.json("transcribe", real, saved(content, name))
        assert words(result["text"])[-7:-1] == words(SENTENCE)[-7:-1] and result["language"] == "en", name
        assert result["duration"] == pytest.approx(len(sentence) / voices.RATE, abs=0.1), name
    with saved(files["vorbis.ogg"]).open("rb") as piped:
        assert "quarter past" in hexcast("transcribe", real, "-", stdin=piped).stdout


def test_a_file_that_does_not_state_its_whole_length_is_read_to_the_end(hexcast, real, sentence, saved):
    last = at_rate(voices.speak([STORY[3]]), 44100)
    both = np.concatenate([at_rate(sentence, 44100), last])
    files = {
        f"joined.{kind}": encoded(sentence, voices.RATE, kind) + encoded(np.stack([last, last], 1), 44100, kind)
        for kind in ("MP3", "OGG")
    }
    varying = encoded(both, 44100, "MP3", bitrate_mode="VARIABLE", compression_level=0.5)
    files["no-xing.mp3"] = varying[varying.index(varying[:2], 150) :]
    for name, content in files.items():
        result = hexcast.json("transcribe", real, saved(content, name))
        assert result["duration"] == pytest.approx(len(both) / 44100, abs=0.2), name
        assert "quarter past" in result["text"] and words(result["text"])[-3:] == ["it", "will", "not"], name


def test_a_long_recording_is_cut_and_timed_as_by_transformers(hexcast, whisper, real, saved):
    samples = at_rate(voices.speak(STORY), tiny_speech.RATE)
    assert len(samples) > 35 * tiny_speech.RATE
    processor = transformers.WhisperProcessor.from_pretrained(whisper)
    inputs = processor(samples, sampling_rate=16000, truncation=False, return_attention_mask=True, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(whisper).generate(
            **inputs, return_timestamps=True, return_segments=True
        )["segments"][0]
    sound = saved(encoded(samples, tiny_speech.RATE, "WAV", subtype="FLOAT"))
    ours = hexcast.json("transcribe", real, sound)["segments"]
    texts = [processor.decode(segment["tokens"], skip_special_tokens=True) for segment in theirs]
    assert [words(segment["text"]) for segment in ours] == [words(text) for text in texts]
    times = [[[float(segment[end]) for end in ("start", "end")] for segment in side] for side in (ours, theirs)]
    np.testing.assert_allclose(*times, atol=0.3)

    srt, vtt = (hexcast("transcribe", real, sound, "--format", kind).stdout for kind in ("srt", "VTT"))
    assert re.fullmatch(rf"(\d+\n00:00:\d\d,\d{{3}} --> 00:00:\d\d,\d{{3}}\n.+\n\n){{{len(ours)}}}", srt)
    assert vtt == "WEBVTT\n\n" + re.sub(r"(:\d\d),(\d{3})", r"\1.\2", re.sub(r"(?m)^\d+\n", "", srt))


def test_the_language_the_task_and_a_prompt_reach_the_model(hexcast, real, sentence, saved):
    sound = saved(encoded(sentence, voices.RATE, "WAV"))
    german = hexcast.json("transcribe", real, sound, "--language", "DE-at")
    translated = hexcast.json("transcribe", real, sound, "--language", "de", "--translate")
    assert german["language"] == "de" and german["segments"] != translated["segments"]
    assert "harbour" in hexcast("transcribe", real, sound, "--prompt", "The colour of the harbour at Dover.").stdout
    assert "no language called klingon" in hexcast.error("transcribe", real, sound, "--language", "klingon")


def test_silence_gives_no_text_and_keeps_the_time(hexcast, real, sentence, saved):
    noise = np.random.default_rng(0).normal(size=40 * voices.RATE)
    hum = 0.1 * np.sin(2 * np.pi * 50 * np.arange(5 * voices.RATE) / voices.RATE)
    for samples in (0 * noise, 1e-4 * noise, 0.05 * noise, hum, np.zeros(1), 1e-3 * noise[:6000], 3e-5 * noise[:7000]):
        result = hexcast("transcribe", real, saved(encoded(samples, voices.RATE, "WAV")))
        assert result.stdout == "" and "no speech" in result.stderr
    late = np.concatenate([1e-4 * noise[: 31 * voices.RATE], sentence, 1e-4 * noise])
    (segment,) = hexcast.json("transcribe", real, saved(encoded(late, voices.RATE, "WAV")))["segments"]
    assert 30 <= segment["start"] < 32 < segment["end"] < 37 and "quarter past" in segment["text"]


def test_bad_recordings_get_one_error(hexcast, tiny, tiny_compiled, tiny_model, tiny_bundle, saved):
    bundle, samples = tiny_compiled(), tiny_speech.chirps(3)
    cases = [(b"", "is empty"), (b"Dear Sir, this is no sound.", "not a recording")]
    cases += [(encoded(samples[:0], 16000, "WAV"), "holds no sound"), (encoded(samples, 100, "WAV"), "at 100 Hz")]
    wav = encoded(samples, 16000, "WAV")
    cases += [
        (encoded(samples, 16000, "AIFF"), "not a recording"),
        (wav[:4] + b"$\0\0\0" + wav[8:40] + bytes(4) + wav[44:], "never finished"),
    ]
    for kind in ("WAV", "RF64", "FLAC", "OGG", "MP3"):
        whole = encoded(samples, 16000, kind)
        cases += [(whole[: len(whole) * 3 // 4], "cut off"), (whole[:30], "damaged")]
    flac = encoded(samples, 16000, "FLAC")
    cases += [(flac[:22] + b"\xff" * 4 + flac[26:], "hours long")]
    for content, cause in cases:
        message = hexcast.error("transcribe", bundle, saved(content, "bad.wav"))
        assert "bad.wav" in message and cause in message and message.count("\n") == 2, message
    assert "no numbers" in hexcast.error(
        "transcribe", bundle, saved(encoded(samples * np.nan, 16000, "WAV", subtype="FLOAT"))
    )
    for other in (tiny_bundle("llama"), tiny_model("llama")):
        assert "is not a speech model" in hexcast.error("transcribe", other, saved(flac))
    for speech in (bundle, tiny):
        assert "is a speech model" in hexcast.error("embed", speech, "Hello")
    assert "is a speech model" in hexcast.error("deploy", bundle, "--to", saved(b"").with_name("app"))
    for command in (("run", "-p", "Hello"), ("chat",), ("bench",), ("export", "-o", saved(b"").with_suffix(".onnx"))):
        assert "is a speech model" in hexcast.error(command[0], bundle, *command[1:])


def test_the_users_sounds_calibrate(hexcast, tiny, saved, tmp_path):
    (tmp_path / "sounds").mkdir()
    shutil.move(saved(encoded(tiny_speech.chirps(9), 16000, "FLAC")), tmp_path / "sounds")
    ranges = []
    for options in (("--quant", "16a8w"), ("--calib", tmp_path / "sounds")):
        assert hexcast.json("compile", tiny, *options, "-o", tmp_path / "b.hexcast")["quant"] == "16a8w"
        ranges.append((tmp_path / "b.hexcast/encoder/weights.safetensors").read_bytes())
    assert ranges[0] != ranges[1]


def test_the_openai_client_transcribes(hexcast, real, tiny_bundle, sentence, saved):
    file = ('a "b".mp3', encoded(sentence, voices.RATE, "MP3"))
    expected = hexcast.json("transcribe", real, saved(file[1]))
    with serving(hexcast.path, tiny_bundle("llama"), real) as server:

        def create(**options):
            return server.client.audio.transcriptions.create(**{"model": "whisper-1", "file": file, **options})

        assert create().text == create(response_format="text").strip() == expected["text"]
        verbose = create(response_format="verbose_json", timestamp_granularities=["segment"], language="en")
        assert [segment.end for segment in verbose.segments] == [segment["end"] for segment in expected["segments"]]
        assert create(response_format="srt") == hexcast("transcribe", real, saved(file[1]), "--format", "srt").stdout
        delta, done = create(stream=True, temperature=0.0)
        assert delta.delta == done.text == expected["text"]
        assert "quarter past" in server.client.audio.translations.create(model="whisper-1", file=file).text
        refusals = [
            ({"language": "xx"}, "no language"),
            ({"timestamp_granularities": ["word"]}, "not supported"),
            ({"file": ("a.mp3", file[1][:-4000])}, "cut off"),
            ({"file": ("a.wav", b"")}, "is empty"),
            ({"file": ("a.wav", encoded(sentence * 32767, voices.RATE, "WAV", subtype="FLOAT"))}, "full scale"),
            ({"temperature": 2}, "from 0 to 1"),
            ({"model": "tiny-llama"}, "names no speech model"),
        ]
        for options, cause in refusals:
            with pytest.raises(openai.BadRequestError, match=cause):
                create(**options)
        route, form = "/v1/audio/transcriptions", "multipart/form-data; boundary=b"
        assert server.send("POST", route, {"file": "/etc/hostname"})[0] == 400
        assert server.send("POST", route, b"--b\r\nContent-Disposition: form-data", Content_Type=form)[0] == 400
        assert server.send("GET", "/health")[0] == 200
