"""What users of Ollama and llama.cpp type."""

import json
import re
import shutil
import subprocess

import jsonschema
import pytest
from mock_hub import MODEL, MockHub
from scripted_model import GREETING


def test_a_prompt_is_an_argument_or_a_file(hexcast, tiny_bundle, tmp_path):
    ask = ("run", tiny_bundle("llama"), "-n", 6, "--temperature", 0)
    (tmp_path / "prompt").write_bytes("\ufeffThe ferry\r\nleaves".encode())
    assert (
        hexcast.json(*ask, "The ferry\nleaves")
        == hexcast.json(*ask, "-p", "The ferry\nleaves")
        == hexcast.json(*ask, "-f", tmp_path / "prompt")
    )
    assert hexcast.json(*ask, "--file", tmp_path / "prompt", "When?") == hexcast.json(
        *ask, "The ferry\nleaves\n\nWhen?"
    )
    assert "missing" in hexcast.error(*ask, "-f", tmp_path / "missing")
    assert hexcast(*ask, "two", "prompts", check=False).returncode == 2
    assert re.search(
        r"prefill: \d+ tokens in .* tokens/s; decode: 5 tokens in .* tokens/s", hexcast(*ask, "Hi", "-v").stderr
    )


def test_stops_and_schemas(hexcast, bundle_of, tmp_path):
    ask = ("run", bundle_of("scripted"), "Hi")
    assert hexcast(*ask, "--stop", "o t", "--stop", "x").stdout == "Hell\n"
    assert hexcast(*ask, "--stop", "there!").stdout == GREETING + "\n"
    schema = {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True, "minItems": 1, "maxItems": 9}
    (tmp_path / "schema.json").write_text("\ufeff" + json.dumps(schema))
    for seed in range(6):
        jsonschema.validate(
            json.loads(hexcast(*ask, "--schema", tmp_path / "schema.json", "--seed", seed).stdout), schema
        )
    assert hexcast.json(*ask, "--schema", '{"const": 7}')["text"].strip() == "7"
    assert "'not' at #" in hexcast(*ask, "--schema", '{"not": {}}', check=False).stderr


@pytest.fixture
def cached(hexcast, tiny_model, tmp_path):
    """Runs with a cache of its own, and a hub that has one model."""
    hub = MockHub(tiny_model("llama"))
    env = {
        "XDG_CACHE_HOME": tmp_path / "cache",
        "HF_HOME": tmp_path / "hf",
        "HF_HUB_CACHE": None,
        "HF_ENDPOINT": hub.url,
    }
    yield hub, lambda *words, how=hexcast.json: how(*words, env=env)
    hub.close()


def test_every_way_to_name_a_hub_model(cached):
    hub, run = cached
    bundle = run("pull", MODEL)["bundle"]
    page = f"https://huggingface.co/{MODEL}"
    for name in (
        f"hf.co/{MODEL}",
        f"hf.co/{MODEL}:latest",
        f"{page}/",
        f"{page}/tree/main",
        f"{page}/blob/main/config.json?x=1",
        f"{MODEL}@main",
    ):
        assert run("pull", name) == {"name": MODEL, "bundle": bundle}
    assert run("inspect", page) == run("inspect", bundle)
    earlier = "a" * 40
    hub.earlier[earlier] = hub.files | {"generation_config.json": b'{"temperature": 0.25, "do_sample": true}'}
    assert run("inspect", f"{MODEL}@{earlier}")["sampling"]["temperature"] == 0.25
    assert [model["name"] for model in run("list")["models"]] == [MODEL, f"{MODEL}@{earlier}"]


def test_rm_removes_only_what_hexcast_has_cached(hexcast, cached, tiny_model, tiny_bundle, tmp_path):
    _, run = cached
    assert run("list") == {"models": []}
    source, own = (
        shutil.copytree(tiny_model("qwen3"), tmp_path / "source"),
        shutil.copytree(tiny_bundle("llama"), tmp_path / "own.hexcast"),
    )
    for model in (MODEL, source):
        run("pull", model)
    folder = next((tmp_path / "cache/hexcast/bundles").glob("source-*"))
    (folder / "notes.txt").write_text("mine")
    (folder / "link.hexcast").symlink_to(own)
    for name in (own, "..", tmp_path, "nobody/nothing"):
        assert "not in hexcast's cache" in run("rm", MODEL, name, how=hexcast.error)
    assert run("rm", f"hf.co/{MODEL}", source)["bytes"] > 0 and run("list") == {"models": []}
    assert [each.name for each in folder.parent.iterdir()] == [folder.name]
    assert sorted(each.name for each in folder.iterdir()) == ["link.hexcast", "notes.txt"]
    assert (
        (own / "manifest.json").exists()
        and (source / "config.json").exists()
        and list((tmp_path / "hf").rglob("model.safetensors"))
    )


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("tra", "transcribe"), ("run m --prompt-c", "--prompt-cache"), ("chat m --device h", "htp hybrid")],
)
def test_bash_completes(hexcast, typed, offered):
    script = (
        hexcast("completion", "bash").stdout
        + f"COMP_WORDS=(hexcast {typed}); COMP_CWORD={len(typed.split())}; _hexcast; echo ${{COMPREPLY[*]}}"
    )
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == offered + "\n"
