"""chat, through pipes and a real terminal; and the cache that run and chat compile into."""

import json
import os
import shutil
import signal

import pexpect
import pytest
import xxhash
from conftest import Hexcast
from mock_hub import MODEL, MockHub
from sources.test_hub import UNSET

GREEDY = ("--temperature", 0, "-n", 4)
UP, LEFT, START_OF_LINE, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x01", "\x03", "\x04"


def variant(model, folder, template=None, **config):
    """A copy of a model with another template, or other settings."""
    shutil.copytree(model, folder)
    if template is not None:
        (folder / "chat_template.jinja").write_text(template)
    for name in ("config.json", "generation_config.json"):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | config))
    return folder


@pytest.fixture
def chat(hexcast, tiny_bundle):
    """The answers to piped text, and the notices."""

    def run(text, *options, bundle=None):
        result = hexcast("chat", bundle or tiny_bundle("llama"), *GREEDY, "--json", *options, input=text)
        return [json.loads(line) for line in result.stdout.split("\n")[:-1]], result.stderr

    return run


@pytest.fixture(scope="module")
def reference_tokenizer(tiny_model):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(tiny_model("llama"))


def prompt_length(tokenizer, *texts, system=None):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    opening = [{"role": "system", "content": system}] if system else []
    return len(tokenizer.apply_chat_template(opening + messages, add_generation_prompt=True, return_dict=False))


def test_a_second_turn_sees_the_first_and_does_not_run_it_again(hexcast, chat, tiny_bundle, reference_tokenizer):
    (first, second), notices = chat("Hello\nAnd the ferry?\n", "--system", "Be brief")
    alone = hexcast.json("run", tiny_bundle("llama"), "-p", "Hello", "--system", "Be brief", *GREEDY)
    assert (first["tokens"], first["cached_tokens"], first["ending"], notices) == (alone["tokens"], 0, "length", "")
    turns = ("Hello", first["text"], "And the ferry?")
    assert second["prompt_tokens"] == prompt_length(reference_tokenizer, *turns, system="Be brief")
    assert second["cached_tokens"] >= first["prompt_tokens"]

    plain = hexcast("chat", tiny_bundle("llama"), *GREEDY, "--system", "Be brief", input="Hello\nAnd the ferry?")
    assert plain.stdout == f"{first['text']}\n{second['text']}\n"


def test_a_file_as_windows_saves_it_gives_the_same_answers(chat):
    assert chat('\ufeffHello\r\n\r\n"""One\r\n\r\ntwo"""\r\n') == chat('Hello\n"""\nOne\n\ntwo\n"""\n')


def test_commands(chat, reference_tokenizer):
    answers, _ = chat('Hello\n/clear\n/system Be brief\n/usr/bin is?\n/clear\n/system\n"""a\n/bye"""\n/bye\nUnread\n')
    assert [answer["prompt_tokens"] for answer in answers] == [
        prompt_length(reference_tokenizer, "Hello"),
        prompt_length(reference_tokenizer, "/usr/bin is?", system="Be brief"),
        prompt_length(reference_tokenizer, "a\n/bye"),
    ]


def test_the_oldest_turns_go_and_the_system_message_stays(chat, reference_tokenizer):
    questions = [f"The tide {number}" for number in range(8)]
    answers, notices = chat("\n".join(questions), "--system", "Hi")
    kept = []
    for question, answer in zip(questions, answers, strict=True):
        kept = [*kept[2 * answer["dropped_turns"] :], question]
        assert answer["prompt_tokens"] == prompt_length(reference_tokenizer, *kept, system="Hi")
        assert answer["ending"] != "context"
        kept.append(answer["text"])
    assert notices.count("dropped") == sum(answer["dropped_turns"] > 0 for answer in answers) > 0


def test_thinking_is_the_templates_switch(hexcast, chat, tiny_model, tmp_path):
    template = "{{ messages[-1].content }}{% if enable_thinking is false %}<|im_end|>{% endif %}"
    hexcast("compile", variant(tiny_model("llama"), tmp_path / "m", template), "--context", 32, "-o", tmp_path / "b")
    (off, on, off_again), notices = chat("a\n/think on\na\n/think off\na\n", "--no-think", bundle=tmp_path / "b")
    assert ([each["prompt_tokens"] for each in (off, on, off_again)], notices) == ([2, 1, 2], "")
    assert chat("a\n", bundle=tmp_path / "b")[0][0]["prompt_tokens"] == 1
    assert "no switch for thinking" in chat("", "--no-think")[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("word " * 200, "the context holds 128"),
        ("a" * (17 << 20), "over 16 MiB"),
        ("/claer", "no command /claer"),
        ("/think maybe", "on or off"),
        ('"""Never closed\n', "ends inside a message"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_input_ends_a_piped_chat(hexcast, tiny_bundle, text, cause):
    assert cause in hexcast.error("chat", tiny_bundle("llama"), input=text)


@pytest.fixture
def terminal(hexcast, tmp_path):
    """Starts a chat on a pseudo-terminal, in the C locale, and waits for its prompt."""
    children = []

    def start(bundle, *options, program=hexcast.path):
        env = {**os.environ, "TERM": "xterm", "LC_ALL": "C", "XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
        arguments = ["chat", str(bundle), "--threads", "1", *map(str, options)]
        child = pexpect.spawn(str(program), arguments, env=env, encoding="utf-8", timeout=60)
        children.append(child)
        child.delaybeforesend = None
        child.expect_exact(">>> ")
        return child

    yield start
    for child in children:
        child.close(force=True)


def typed(child, keys):
    """The JSON of the answer to these keys and Enter."""
    child.send(keys + "\r")
    child.expect(r'(\{"text".*?"ending":"\w+"\})\r\n')
    answer = json.loads(child.match[1])
    child.expect_exact(">>> ")
    return answer


def status_of(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus, child.signalstatus


def test_editing_history_and_errors_at_a_terminal(terminal, chat, tiny_bundle, tmp_path):
    (first, second), _ = chat("Die Fähre 渡轮\nHello\n")
    child = terminal(tiny_bundle("llama"), *GREEDY, "--json")
    child.send("given up" + CTRL_C)
    child.expect_exact(">>> ")
    assert typed(child, f"Fähre 轮{LEFT}渡{START_OF_LINE}Die ") == first
    child.send("word " * 100 + "\r")
    child.expect_exact("the context holds 128")
    child.expect_exact(">>> ")
    assert typed(child, "Hello") == second
    child.send(CTRL_D)
    assert status_of(child) == (0, None)

    assert (tmp_path / "hexcast/chat_history").stat().st_mode & 0o077 == 0
    assert typed(terminal(tiny_bundle("llama"), *GREEDY, "--json"), UP * 3) == first


def test_clear_erases_the_history_too(terminal, tiny_bundle, tmp_path):
    child, other = (terminal(tiny_bundle("llama"), *GREEDY, "--json") for _ in range(2))
    typed(child, "secret")
    typed(other, "Hello")
    child.send("/clear\r")
    child.expect_exact("forgotten")
    assert not (tmp_path / "hexcast/chat_history").exists()
    typed(other, "again")
    assert (tmp_path / "hexcast/chat_history").read_text().split()[1:] == ["again"]


@pytest.fixture(scope="module")
def endless_bundle(hexcast, tiny_model, tmp_path_factory):
    """It never stops by itself, and its answer is more than a terminal holds unread."""
    from safetensors.torch import load_file, save_file

    folder = tmp_path_factory.mktemp("endless")
    model = variant(tiny_model("llama"), folder / "model", max_position_embeddings=65536)
    weights = load_file(model / "model.safetensors")
    stop_token = json.loads((model / "config.json").read_text())["eos_token_id"]
    weights.get("lm_head.weight", weights["model.embed_tokens.weight"])[stop_token] = 0
    save_file(weights, model / "model.safetensors")
    hexcast("compile", model, "--context", 65536, "-o", folder / "bundle")
    return folder / "bundle"


def begin_an_answer(child):
    child.send("Hello\r")
    child.expect(r"Hello\r+\n[\s\S]{20}")


@pytest.mark.parametrize("program", ["hexcast", "hexcast-run"])
def test_ctrl_c_stops_an_answer_and_sigterm_the_chat(hexcast, terminal, endless_bundle, program):
    child = terminal(endless_bundle, "--temperature", 0, "-v", program=hexcast.path.with_name(program))
    counts = []
    for _ in range(2):
        begin_an_answer(child)
        child.send(CTRL_C)
        child.expect(r"(\d+) tokens of prompt, (\d+) of them from the cache; (\d+) of answer")
        counts.append([int(group) for group in child.match.groups()])
        child.expect_exact(">>> ")
    (prompt, _, answer), (next_prompt, cached, _) = counts
    assert answer < 60000 and cached >= prompt and next_prompt > 2 * prompt
    begin_an_answer(child)
    child.kill(signal.SIGTERM)
    assert status_of(child) == (None, signal.SIGTERM)


def test_a_hub_id_is_compiled_once_and_then_needs_no_hub(hexcast, tiny_model, tmp_path):
    hub = MockHub(tiny_model("llama"))
    env = {**dict.fromkeys(UNSET), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
    env |= {"HF_HOME": tmp_path / "hub", "XDG_CACHE_HOME": tmp_path}
    try:
        assert "--soc" in hexcast("run", MODEL, "-p", "Hi", "--device", "sim", env=env, check=False).stderr
        assert "acme/none" in hexcast.error("chat", "acme/none", env=env, input="")
        first = hexcast("run", MODEL, "-p", "Hello", *GREEDY, env=env)
        assert f"compiling {MODEL}" in first.stderr
        assert [path.name for path in (tmp_path / "hexcast/bundles").iterdir()] == ["acme--tiny"]
        shutil.rmtree(tmp_path / "hub")
        hub.requests.clear()
        second = hexcast("chat", MODEL, *GREEDY, "--context", 64, env=env, input="Hello")
        assert (second.stdout, second.stderr, hub.requests) == (first.stdout, "", [])

        # A bundle without its commit is kept until its successor is there.
        (file,) = tmp_path.glob("hexcast/bundles/*/*/manifest.json")
        manifest = json.loads(file.read_text())
        del manifest["hub_commit"]
        covered = json.dumps(manifest, indent=2).rpartition('"checksum"')[0]
        file.write_text(f'{covered}"checksum": "{xxhash.xxh3_64_hexdigest(covered.encode())}"}}')
        ask = ("run", MODEL, "-p", "Hello", *GREEDY)
        assert hexcast(*ask, env=env | {"HF_HUB_OFFLINE": 1}).stdout == first.stdout
        hub.files["adapter_config.json"] = b"{}"
        assert "adapter" in hexcast.error(*ask, env=env) and file.exists()
        del hub.files["adapter_config.json"]
        assert "compiling" in hexcast(*ask, env=env).stderr and "hub_commit" in file.read_text()
    finally:
        hub.close()


def test_a_checkpoint_is_compiled_again_only_when_it_must_be(hexcast, tiny_model, tmp_path):
    model, env = variant(tiny_model("llama"), tmp_path / "model"), {"XDG_CACHE_HOME": tmp_path}
    ask = ("run", model, "-p", "Hello", *GREEDY, "--context", 32)

    def compiles(*options):
        return "compiling" in hexcast(*ask, *options, env=env).stderr

    assert compiles() and not compiles()
    (bundle,) = tmp_path.glob("hexcast/bundles/*/*.hexcast")
    (bundle / "weights.safetensors").unlink()
    assert compiles()
    assert compiles("--device", "sim", "--soc", "SM8350") and not compiles("--device", "sim")

    (model / "chat_template.jinja").unlink()
    assert "no chat template" in hexcast.error("chat", model, "--context", 32, env=env, input="")
    assert not bundle.exists()
    assert "not a bundle" in Hexcast(hexcast.path.with_name("hexcast-run")).error(*ask, env=env)


def test_the_cpu_starts_without_calibration_and_a_chip_gets_it(hexcast, tiny_model, kl_of, tmp_path):
    ask, env = ("run", tiny_model("llama"), "-p", "Hello", "-n", 2, "-v"), {"XDG_CACHE_HOME": tmp_path}
    assert "Calibrating" not in hexcast(*ask, env=env).stderr
    [bundle] = tmp_path.glob("hexcast/bundles/*/*.hexcast")
    context, kl = (hexcast.json("inspect", bundle)[key] for key in ("context", "kl"))
    assert kl is None
    assert kl_of("llama", bundle) < 0.005
    assert "without calibration" in hexcast.error("compile", bundle, "--soc", "SM8650", "-o", tmp_path / "out")

    assert "Calibrating" in hexcast(*ask, "--device", "sim", "--soc", "SA8295", "--context", 64, env=env).stderr
    facts = hexcast.json("inspect", bundle)
    assert facts["kl"] < 0.01 and facts["context"] == context > 64
