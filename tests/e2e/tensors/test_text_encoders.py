"""Embedding models and rerankers from their checkpoints, against transformers."""

import functools
import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx_models
import openai
import pytest
import tiny_encoders
import tiny_models
import transformers
from numpy.testing import assert_allclose
from servers import serving
from texts.test_text import assert_same_ids, every_character, ids_of, mixed_text
from tiny_encoders import TEXTS, their_embeddings, their_scores

DENSE = {"gemma3_text": ((96, "Identity"), (48, "Identity")), "roberta": ((32, "Tanh"),)}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "When does the ferry leave?"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    @functools.cache
    def built(family, labels=None):
        dtype = "bfloat16" if family in ("qwen3", "mpnet") else "float32"
        return tiny_encoders.build(family, tmp_path_factory.mktemp(family), labels, DENSE.get(family, ()), dtype)

    return built


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def embed(hexcast, model, texts, *options):
    return np.array(hexcast.json("embed", model, *texts, *options)["embeddings"])


def least_cosine(ours, theirs):
    return (ours * theirs).sum(1).min()


def rerank(server, **body):
    status, _, answer = server.send("POST", "/v1/rerank", {"query": QUERY, "documents": TEXTS, **body})
    return status, json.loads(answer)


def assert_ranks_as(results, scores, tolerance):
    ours, order = ([result[key] for result in results] for key in ("relevance_score", "index"))
    assert sorted(order) == list(range(len(scores))) and ours == sorted(ours, reverse=True)
    assert_allclose(ours, scores[order], atol=tolerance)


@pytest.mark.parametrize("family", tiny_encoders.CONFIGS)
def test_each_family_embeds_as_transformers_does(hexcast, encoder, family, tmp_path):
    texts = [*TEXTS, tiny_models.SAMPLE_TEXT] * 2
    expected = their_embeddings(encoder(family), texts)
    assert_allclose(embed(hexcast, encoder(family), texts, "--truncate"), expected, atol=1e-3)
    assert_allclose(embed(hexcast, encoder(family), texts[4:5]), expected[4:5], atol=1e-3)

    facts = hexcast.json("compile", encoder(family), "--soc", "SM8650", "--context", 96, "-o", tmp_path / "b")
    assert facts["family"] == family and facts["targets"][0]["npu_share"] > 0.9
    found = embed(hexcast, tmp_path / "b", TEXTS, "--device", "htp", "--truncate")
    assert least_cosine(found, their_embeddings(encoder(family), TEXTS, 96)) > 0.9995


def test_a_chip_without_fp16_needs_no_samples_even_when_it_is_added_later(hexcast, encoder, tmp_path):
    bundle = tmp_path / "b"
    assert (
        hexcast.json("compile", encoder("bert"), "--soc", "SM7635", "--context", 48, "-o", bundle)["quant"] == "16a8w"
    )
    hexcast("compile", bundle, "--soc", "SM8650")
    for soc in ("SM7635", "SM8650"):
        found = embed(hexcast, bundle, TEXTS, "--device", "htp", "--soc", soc, "--truncate")
        assert least_cosine(found, their_embeddings(encoder("bert"), TEXTS, 48)) > 0.995


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_a_cross_encoder_ranks_as_transformers_does(hexcast, encoder, family):
    model, long = encoder(family, 1), tiny_models.SAMPLE_TEXT
    with serving(hexcast.path, model) as server:
        assert_ranks_as(rerank(server)[1]["results"], their_scores(model, QUERY, TEXTS), 1e-3)
        best = rerank(server, top_n=1, return_documents=True, documents=[{"text": text} for text in TEXTS])[1]
        assert [result["document"]["text"] for result in best["results"]] == [TEXTS[best["results"][0]["index"]]]

        documents = ["Hi", long[:700], long[:400]]
        status, refusal = rerank(server, documents=documents)
        assert status == 400 and refusal["error"]["param"] == "documents[1]"
        for query in (QUERY, long[:500]):
            cut = rerank(server, query=query, documents=documents, truncate=True)[1]
            assert_ranks_as(cut["results"], their_scores(model, query, documents), 1e-3)
        for body in ({"documents": []}, {"documents": [1]}, {"query": ""}, {"query": None}, {"top_n": 0}):
            assert rerank(server, **body)[0] == 400


def test_a_server_holds_any_number_of_models_and_says_what_each_is_for(hexcast, encoder, tiny_bundle):
    models = (encoder("bert"), tiny_bundle("llama"), encoder("mpnet"), tiny_bundle("qwen3"), encoder("bert", 1))
    with serving(hexcast.path, *models) as server:
        llama, qwen, bert, mpnet, reranker = (model["id"] for model in server.facts["models"])
        for name, bundle in ((llama, models[1]), (qwen, models[3])):
            alone = hexcast.json("run", bundle, "-p", "Hello", "--temperature", 0, "-n", 12)["text"]
            assert server.chat(model=name).choices[0].message.content == alone
        for name, folder in ((bert, models[0]), (str(models[2]), models[2])):
            answer = server.client.embeddings.create(model=name, input=TEXTS)
            assert_allclose([item.embedding for item in answer.data], their_embeddings(folder, TEXTS), atol=1e-3)
        assert rerank(server, model="any")[0] == 200

        with pytest.raises(openai.NotFoundError, match=f"{bert}, {mpnet}"):
            server.client.embeddings.create(model="any", input="Hi")
        with pytest.raises(openai.BadRequestError, match="/v1/rerank"):
            server.client.embeddings.create(model=reranker, input="Hi")
        with pytest.raises(openai.BadRequestError, match="/v1/embeddings"):
            server.chat(model=bert)
        too_long = {"model": bert, "input": ["Hi", tiny_models.SAMPLE_TEXT]}
        with pytest.raises(openai.BadRequestError, match=r"input\[1\]"):
            server.client.embeddings.create(**too_long)
        assert server.client.embeddings.create(**too_long, extra_body={"truncate": True}).usage.total_tokens > 160


def test_models_of_one_name_go_by_their_paths(hexcast, encoder, tmp_path):
    folders = [shutil.copytree(encoder(family), tmp_path / family / "model") for family in ("bert", "mpnet")]
    with serving(hexcast.path, *(f"{folder}/" for folder in folders)) as server:
        assert [model["id"] for model in server.facts["models"]] == list(map(str, folders))
        found = server.client.embeddings.create(model=str(folders[1]), input="Hi").data[0].embedding
        assert_allclose(found, their_embeddings(folders[1], ["Hi"])[0], atol=1e-3)
        with pytest.raises(openai.NotFoundError):
            server.client.embeddings.create(model="model", input="Hi")


@pytest.mark.parametrize(
    ("settings", "overrules"),
    [
        ({"tokenizer_class": "BertTokenizer", "do_lower_case": True, "strip_accents": False}, True),
        ({"tokenizer_class": "BertTokenizer", "do_lower_case": False, "tokenize_chinese_chars": False}, True),
        ({"tokenizer_class": "TokenizersBackend", "do_lower_case": False}, False),
    ],
)
def test_tokenizer_config_overrules_the_tokenizer_as_in_transformers(hexcast, encoder, tmp_path, settings, overrules):
    model, text = shutil.copytree(encoder("bert"), tmp_path / "model"), "Die Fähre 渡轮每天"
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "cls_token": "<s>", "sep_token": "</s>"}
    tiny_encoders.write_json(model / "tokenizer_config.json", {**tokens, **settings})
    expected = transformers.AutoTokenizer.from_pretrained(model).encode(text)
    assert (expected != transformers.AutoTokenizer.from_pretrained(encoder("bert")).encode(text)) == overrules
    hexcast("compile", model, "-o", tmp_path / "b")
    assert ids_of(hexcast, tmp_path / "b", text, tmp_path) == expected


@pytest.mark.parametrize(("keys", "first"), [({"add_bos_token": False, "add_eos_token": True}, 1), ({}, 0)])
def test_gemmas_tokenizer_is_framed_as_the_version_that_saved_it_would(hexcast, encoder, tmp_path, keys, first):
    """transformers 4 saves these keys and follows them. Version 5 saves neither, and follows tokenizer.json."""
    model = shutil.copytree(encoder("gemma3_text"), tmp_path / "model")
    config = {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    tiny_encoders.write_json(model / "tokenizer_config.json", config | keys)
    hexcast("compile", model, "-o", tmp_path / "b")
    assert ids_of(hexcast, tmp_path / "b", QUERY, tmp_path) == tiny_models.token_ids(model, QUERY)[first:]


def test_the_pooling_lies_where_modules_json_says(hexcast, encoder, tmp_path):
    model = shutil.copytree(encoder("qwen3"), tmp_path / "model")
    (model / "1_Pooling").rename(model / "2_Pooling")
    (model / "modules.json").write_text((model / "modules.json").read_text().replace("1_Pooling", "2_Pooling"))
    assert hexcast.json("compile", model, "-o", tmp_path / "b")["pooling"] == "last"


def test_embed_reads_lines_and_writes_an_array(hexcast, encoder, tmp_path):
    model, lines, vectors = encoder("qwen3"), tmp_path / "lines.txt", tmp_path / "v.npy"
    lines.write_bytes("\ufeffThe ferry\r\nleaves.\r\n".encode())
    expected = their_embeddings(model, ["The ferry", "leaves."])
    hexcast("embed", model, "--text", lines, "-o", vectors)
    assert_allclose(np.load(vectors), expected, atol=1e-3)
    printed = hexcast("embed", model, input="The ferry\nleaves.").stdout
    assert_allclose([json.loads(line) for line in printed.splitlines()], expected, atol=1e-3)
    assert "is an input" in hexcast.error("embed", model, "--text", lines, "-o", lines, "--overwrite")
    assert "text 1 has more than the model's 160 tokens" in hexcast.error("embed", model, "Hi", tiny_models.SAMPLE_TEXT)


def test_a_model_of_another_kind_is_refused_with_what_it_is_for(hexcast, encoder, tiny_bundle, sample_text):
    assert "/v1/rerank" in hexcast.error("embed", encoder("bert", 1), "Hi")
    assert "run or chat" in hexcast.error("embed", tiny_bundle("llama"), "Hi")
    assert "BertForSequenceClassification" in hexcast.error("embed", encoder("bert", 3), "Hi")
    for command in (("run", "-p", "Hi"), ("chat",), ("eval", "--text", sample_text)):
        assert "hexcast embed" in hexcast.error(command[0], encoder("bert"), *command[1:], input="")


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"hidden_act": "silu"}, "hidden_act"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("config.json", {"num_hidden_layers": 1}, "no use for encoder.layer.1"),
        ("config.json", {"intermediate_size": 64}, "intermediate.dense"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "--pooling"),
        ("config_sentence_transformers.json", {"prompts": {"q": "query: "}, "default_prompt_name": "q"}, "prompt"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused_even_after_a_first_use(
    hexcast, encoder, tmp_path, file, change, cause
):
    path = shutil.copytree(encoder("bert"), tmp_path / "model") / file
    hexcast("embed", tmp_path / "model", "Hi")
    path.write_text(json.dumps({**(json.loads(path.read_text()) if path.exists() else {}), **change}))
    assert cause in hexcast.error("embed", tmp_path / "model", "Hi")


def test_real_minilm_from_safetensors_and_from_a_repository_of_onnx_alone(hexcast):
    texts = [*TEXTS, tiny_models.SAMPLE_TEXT]
    expected = their_embeddings(
        Path(huggingface_hub.snapshot_download(MINILM, revision=huggingface_hub.model_info(MINILM).sha)), texts, 256
    )
    assert_allclose(embed(hexcast, MINILM, texts, "--truncate"), expected, atol=1e-3)
    result = hexcast("embed", onnx_models.MINILM, *TEXTS, "--json")
    assert_allclose(json.loads(result.stdout)["embeddings"], expected[:-1], atol=1e-3)
    assert "padded" not in result.stderr


def test_xlm_roberta_s_real_unigram(hexcast, tmp_path):
    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    file = huggingface_hub.hf_hub_download(model, "tokenizer.json", revision=huggingface_hub.model_info(model).sha)
    tokenizer = {**json.loads(Path(file).read_text()), "truncation": None, "padding": None}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    text = mixed_text() + every_character()[:400_000] + "a" * 50_000 + Path(__file__).read_text("utf-8")
    assert_same_ids(hexcast, tmp_path, text, tmp_path)
