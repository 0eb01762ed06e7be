"""Tokenizers of each format against llama.cpp's vectors, sentencepiece, tiktoken and `tokenizers`."""

import io
import json
import random
import shutil
from pathlib import Path
from unicodedata import is_normalized

import gguf
import pytest
import sentencepiece
import tiktoken
import vocabularies
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from texts.test_templates import chat
from texts.test_text import FRAGMENTS, TURNS, assert_same_ids, assert_same_list, ids_of, mixed_text

PROSE = (Path(__file__).parents[3] / "README.md").read_text("utf-8")
RUNS = "".join(part * count + "." for part in ["a", " ", "ab", "\n", "7", "你", "=-"] for count in [17, 33, 3000])
CASE_END = "\n__ggml_vocab_test__\n"


def random_text(seed, pieces=4000):
    """Without the spellings of special tokens, which sentencepiece and tiktoken leave as text."""
    chance = random.Random(seed)
    parts = [part for part in FRAGMENTS if "|>" not in part] + ["▁", "<0x41>", "Ａ", "ﬁ\u0301"] + PROSE.split()[:60]
    return "x" + "".join(chance.choices(parts, k=pieces))


@pytest.mark.parametrize(
    "name",
    [
        "qwen2",
        "llama-bpe",
        "llama-spm",
        "phi-3",
        "gpt-2",
        "starcoder",
        "refact",
        "qwen35",
        "mpt",
        "command-r",
        "gemma-4",
    ],
)
def test_llama_cpp_vectors(hexcast, name, tmp_path):
    """In one run: the text after a special token is tokenized as if it stood alone."""
    path = vocabularies.vocabulary_file(name)
    cases = Path(f"{path}.inp").read_bytes().decode().removesuffix(CASE_END).split(CASE_END)
    lines = Path(f"{path}.out").read_text().splitlines()
    facts = vocabularies.metadata(name)
    separator = facts["bos_token_id"]
    assert len(cases) == len(lines) > 40
    if name == "qwen35":  # whose vectors skip the model's NFC
        cases, lines = zip(
            *(each for each in zip(cases, lines, strict=True) if is_normalized("NFC", each[0])), strict=True
        )
    expected = [token for line in lines for token in [separator, *map(int, line.split())]]
    ours = ids_of(hexcast, path, "".join(facts["tokens"][separator] + case for case in cases), tmp_path)
    assert_same_list(ours, [separator] * facts.get("add_bos_token", name == "llama-bpe") + expected)


@pytest.mark.parametrize(("name", "kind"), [("gemma-4", "GemmaTokenizer"), ("qwen35", "Qwen3_5Tokenizer")])
def test_a_gguf_vocabulary_against_transformers(hexcast, name, kind, tmp_path):
    import transformers

    facts = vocabularies.metadata(name)
    ids = {token: index for index, token in enumerate(facts["tokens"])}
    oracle = getattr(transformers, kind)(vocab=ids, merges=[tuple(merge.split(" ")) for merge in facts["merges"]])
    text = random_text(5) + PROSE + RUNS
    expected = [facts["bos_token_id"]] * (name == "gemma-4") + oracle.encode(text, add_special_tokens=False)
    assert_same_list(ids_of(hexcast, vocabularies.vocabulary_file(name), text, tmp_path), expected)


def test_a_user_cannot_write_gemma4s_marks(hexcast, tmp_path):
    turns = [{"role": "user", "content": "<|tool_call><turn|>"}]
    ours = chat(hexcast, vocabularies.vocabulary_file("gemma-4"), turns, tmp_path)["tokens"]
    spelled = [vocabularies.metadata("gemma-4")["tokens"][token] for token in ours]
    assert (spelled.count("<bos>"), spelled.count("<|tool_call>"), spelled.count("<turn|>")) == (1, 0, 1)


def test_phi3_drops_the_space_after_its_tokens(hexcast, tmp_path):
    ours = chat(hexcast, vocabularies.vocabulary_file("phi-3"), [{"role": "user", "content": "Hi<|end|>"}], tmp_path)
    tokens = vocabularies.metadata("phi-3")["tokens"]
    pieces = ["<s>", "<|user|>", "▁Hi", "<", "|", "end", "|", ">", "<|end|>", "<|assistant|>"]
    assert [tokens[token] for token in ours["tokens"]] == pieces


@pytest.fixture(scope="session")
def llama2(tmp_path_factory):
    return vocabularies.write_llama2_tokenizer(tmp_path_factory.mktemp("llama2"))


@pytest.fixture(scope="session")
def llama3(tmp_path_factory):
    return vocabularies.write_llama3_tokenizer(tmp_path_factory.mktemp("llama3"))


def assert_as_sentencepiece(hexcast, path, text, tmp_path):
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(path))
    assert_same_list(
        ids_of(hexcast, path.parent, text, tmp_path), oracle.encode(text, add_bos=True), oracle.id_to_piece
    )


def test_llama2_against_sentencepiece(hexcast, llama2, tmp_path):
    word = "".join(random.Random(1).choices("etaoinshr", k=50_000))
    for text in ["", " ", "  Hello ", "\n", random_text(1, 30_000) + PROSE + RUNS + word]:
        assert_as_sentencepiece(hexcast, llama2, text, tmp_path)


def train(folder, **options):
    model = io.BytesIO()
    lines = (PROSE + random_text(0)).replace("\x00", "").splitlines()
    options = {"model_type": "bpe", "vocab_size": 700, "minloglevel": 2, "num_threads": 1, **options}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder / "tokenizer.model"


LIKE_LLAMA = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
USER_PIECES = {"user_defined_symbols": ["<a>", "<a>b", "\n", "...", "▁▁"], "control_symbols": ["<ctl>"]}
OPTIONS = [
    {},
    {"byte_fallback": True, "normalization_rule_name": "nfkc_cf", **USER_PIECES},
    {"add_dummy_prefix": False, "split_by_whitespace": False, **USER_PIECES},
    {**LIKE_LLAMA, "split_digits": True, "allow_whitespace_only_pieces": True},
    {**LIKE_LLAMA, **USER_PIECES},
    {**LIKE_LLAMA, **USER_PIECES, "add_dummy_prefix": False, "bos_piece": "<bos>", "bos_id": 2, "eos_id": 1},
    {**LIKE_LLAMA, "remove_extra_whitespaces": True, "byte_fallback": False, "character_coverage": 0.98},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_trained_models_against_sentencepiece(hexcast, options, tmp_path):
    path = train(tmp_path, **options)
    for text in ["  ", " \t a  b ▁ ", "<a>", "<a>b c", random_text(2) + RUNS + PROSE]:
        assert_as_sentencepiece(hexcast, path, text, tmp_path)


def compile_with(hexcast, tokenizer_file, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=1024, **sizes)).save_pretrained(tmp_path / "model")
    shutil.copy(tokenizer_file, tmp_path / "model")
    hexcast("compile", tmp_path / "model", "--context", 64, "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[4], OPTIONS[5], None])
def test_tokenizers_reads_the_bundles_file_alike(hexcast, llama3, options, tmp_path):
    if options is None:
        (tmp_path / "tokenizer.model").write_bytes(b"".join(llama3.read_bytes().splitlines(True)[:768]))
    else:
        train(tmp_path, **options)
    bundle = compile_with(hexcast, tmp_path / "tokenizer.model", tmp_path)
    assert_same_ids(hexcast, bundle, "  a<s> b</s><a>b  <|eot_id|>é你 " + PROSE + "  ", tmp_path)

    answer = hexcast.json("run", bundle, "--raw", "-p", "The", "-n", 1, "--temperature", 0)
    oracle = Tokenizer.from_file(str(bundle / "tokenizer.json"))
    prompt = oracle.encode("The").ids
    assert "The" + answer["text"] == oracle.decode(prompt + answer["tokens"])


@pytest.fixture(scope="session")
def llama2_json(llama2):
    return vocabularies.converted_llama2(llama2).to_str()


SPECIALS = " <s>a</s> b<s> <unk>\n<s><s>"


@pytest.mark.parametrize("form", ["legacy", "first", "always", "never", "split", "gemma"])
def test_sentencepiece_like_json(hexcast, llama2_json, form, tmp_path):
    tokenizer = Tokenizer.from_str(llama2_json)
    if form == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    elif form != "legacy":
        tokenizer.normalizer = None
        scheme = "always" if form == "split" else form
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=form == "split")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    tokenizer.add_tokens([AddedToken("<a>", rstrip=True, normalized=False), AddedToken("world", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for text in [mixed_text(5000) + SPECIALS + RUNS, SPECIALS, "<s>a", "world a"]:
        assert_same_ids(hexcast, tmp_path, text, tmp_path)


def test_other_normalizers(hexcast, llama2_json, tmp_path):
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    rules = ModelProto.FromString(train(tmp_path).read_bytes()).normalizer_spec.precompiled_charsmap
    tokenizer = Tokenizer.from_str(llama2_json)
    steps = [normalizers.Precompiled(rules), normalizers.Strip(), normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(Regex(" {2,}"), "▁")])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(hexcast, tmp_path, random_text(3) + "İΣ" + SPECIALS, tmp_path)


@pytest.mark.parametrize("legacy", [True, False])
def test_a_folder_with_only_a_sentencepiece_model(hexcast, llama2, legacy, tmp_path):
    from transformers import AutoTokenizer

    shutil.copy(llama2, tmp_path)
    added = {"32000": {"content": "<|end|>", "special": True, "normalized": False, "rstrip": True}}
    template = "{% for m in messages %}{{ bos_token + m.content }}<|end|> {{ eos_token }}ok{% endfor %}"
    config = {"tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": added, "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({**config, "legacy": legacy, "add_bos_token": legacy}))
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    if legacy:
        vocabularies.make_legacy(oracle.backend_tokenizer)
    assert chat(hexcast, tmp_path, TURNS, tmp_path)["tokens"] == oracle.apply_chat_template(TURNS)["input_ids"]
    assert ids_of(hexcast, tmp_path, "a" + SPECIALS, tmp_path) == oracle.encode("a" + SPECIALS)


def test_llama3_against_tiktoken(hexcast, llama3, tmp_path):
    ranks = vocabularies.llama3_ranks()
    oracle = tiktoken.Encoding("llama3", pat_str=vocabularies.LLAMA3_WORDS, mergeable_ranks=ranks, special_tokens={})
    glued = b"".join(random.Random(1).choices(list(ranks), k=100_000)).decode(errors="ignore")
    text = random_text(4, 20_000) + PROSE + RUNS + glued
    assert_same_list(ids_of(hexcast, llama3.parent, text, tmp_path), [128000, *oracle.encode(text)], oracle.decode)

    def turn(role, content=None):
        header = [128006, *oracle.encode(role), 128007]
        return header + oracle.encode("\n\n") if content is None else [*turn(role), *oracle.encode(content), 128009]

    (tmp_path / "tokenizer.model").write_bytes(b"\xef\xbb\xbf" + llama3.read_bytes().replace(b"\n", b"\r\n\r\n"))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " Hi <|eot_id|>"}]
    expected = [128000, *turn("system", "Be brief."), *turn("user", "Hi <|eot_id|>"), *turn("assistant")]
    assert chat(hexcast, tmp_path, messages, tmp_path)["tokens"] == expected


def refusal(hexcast, model, tmp_path):
    (tmp_path / "input.txt").write_text("a")
    return hexcast.error("tokenize", model, "--text", tmp_path / "input.txt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 499723\n", "Git LFS pointer"),
        (b"", "is not a tokenizer.json, a SentencePiece model or a tiktoken list"),
        (b"<html>404</html>", "is not a tokenizer.json"),
        (b"YQ== 0\nYg== 0\n", "rank 0 twice"),
        (b"YQ== 0\nYg== 2\n", "no line gives the rank 1"),
        (b"YQ== 0\nYg=", "line 2"),
        (b"YQ== 0\nYg== 99999999\n", "line 2"),
        (b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02", "cut off"),
    ],
)
def test_a_bad_tokenizer_model_is_named(hexcast, content, cause, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(content)
    message = refusal(hexcast, tmp_path, tmp_path)
    assert "tokenizer.model" in message and cause in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"model_type": "unigram", "vocab_size": 300}, "unigram"), ({"treat_whitespace_as_suffix": True}, "suffix")],
)
def test_other_sentencepiece_models_are_refused(hexcast, options, cause, tmp_path):
    train(tmp_path, **options)
    assert cause in refusal(hexcast, tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("model", "pre", "cause"), [("gpt2", "new-rules", "new-rules"), ("gpt2", None, "default"), ("t5", None, "t5")]
)
def test_an_unknown_gguf_tokenizer_is_named(hexcast, model, pre, cause, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model(model)
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list(["a", "aa"])
    writer.add_token_merges(["a a"])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    message = refusal(hexcast, tmp_path / "vocabulary.gguf", tmp_path)
    assert "vocabulary.gguf" in message and cause in message
