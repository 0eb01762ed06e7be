"""The README's commands, typed into a shell outside the checkout; and the commands and links of the other pages."""

import functools
import os
import re
import shlex
import subprocess
import sys

import onnx_models
import openai
import pytest
from conftest import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def typed_lines(page, kinds="sh"):
    """A console block needs files of the reader's own."""
    blocks = re.findall(rf"^```(?:{kinds})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [re.sub(r" +# .*", "", line) for block in blocks for line in block.splitlines()]


def served_answer(line, **shell):
    """On a free port, since the default one may be somebody's."""
    with subprocess.Popen(f"exec {line} --port 0", stdout=subprocess.PIPE, **shell) as server:
        try:
            url = next(found[0] for said in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", said)))
            with openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
                messages = [{"role": "user", "content": "What is the capital of Italy?"}]
                answer = client.chat.completions.create(model="any", messages=messages, temperature=0, max_tokens=20)
        finally:
            server.terminate()
    assert server.returncode == 0
    return answer.choices[0].message.content


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    """The folder in which its commands have run, and what each printed."""
    folder = tmp_path_factory.mktemp("readme")
    (folder / "dist").symlink_to(REPOSITORY / "dist")
    (folder / "model.onnx").write_bytes(onnx_models.minilm().read_bytes())
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    env = {**os.environ, "PATH": f"{folder / 'venv/bin'}:{os.environ['PATH']}"}
    shell = {"shell": True, "cwd": folder, "env": env, "text": True}
    said = {}
    for line in typed_lines(REPOSITORY / "README.md"):
        if (command := line.split()[1]) == "serve":
            said[command] = served_answer(line, **shell)
            continue
        typed = "Say hello.\n" if command == "chat" else ""
        done = subprocess.run(line, input=typed, capture_output=True, timeout=1800, **shell)
        assert done.returncode == 0, f"{line}\n{done.stderr}"
        said[command] = done.stdout
    return folder, said


def test_the_readmes_commands_work_as_typed(readme):
    folder, said = readme
    assert said["chat"].strip()
    assert "Rome" in said["serve"]
    assert "Paris" in said["run"]
    assert "SM8650" in (folder / "smol.html").read_text()
    assert (folder / "mine.hexcast/htp/SM8650").is_dir()


def test_the_real_model_stays_near_the_float_one(readme, hexcast, smollm2, eval_text):
    bundle = readme[0] / "smol.hexcast"
    assert hexcast.json("inspect", bundle)["kl"] < 0.01
    on_cpu = (bundle, "--device", "cpu")
    assert "Paris" in hexcast("run", *on_cpu, "-p", "What is the capital of France?", "--temperature", 0).stdout
    assert hexcast.json("eval", *on_cpu, "--text", eval_text, "--tokens", 256, "--reference", smollm2)["kl"] < 0.01


def test_the_manuals_commands_have_the_options_that_it_gives_them(hexcast):
    options_of = functools.cache(lambda command: set(re.findall(r"--?[\w-]+", hexcast(command, "--help").stdout)))
    lines = [
        line
        for page in PAGES
        for line in typed_lines(page, "sh|console") + re.findall(r"`([^`\n]+)`", page.read_text())
    ]
    commands = [shlex.split(line) for line in lines if re.match(r"hexcast \w", line)]
    assert len(commands) > 50
    for _, command, *words in commands:
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= options_of(command), (command, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"# (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], file
