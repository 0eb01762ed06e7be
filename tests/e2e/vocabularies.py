"""Real tokenizers in their published formats, rebuilt from the vocabulary files in llama.cpp's source."""

import base64
import functools
import io
import json
import struct

import llama_cpp
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

GGUF_STRING, GGUF_ARRAY = 8, 9
NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
# The ids from 151646 on.
QWEN3_SPECIAL = [
    *(f"<|{part}_{end}|>" for part in ("object_ref", "box", "quad", "vision") for end in ("start", "end")),
    *(f"<|{part}_pad|>" for part in ("vision", "image", "video")),
]
QWEN3_PLAIN = [
    *["<tool_call>", "</tool_call>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>"],
    *["<|repo_name|>", "<|file_sep|>", "<tool_response>", "</tool_response>", "<think>", "</think>"],
]


def vocabulary_file(name):
    return llama_cpp.source() / "models" / f"ggml-vocab-{name}.gguf"


@functools.cache
def metadata(name):
    """Without the keys' "tokenizer." and "ggml.". The gguf package takes half a minute for each vocabulary."""
    stream = io.BytesIO(vocabulary_file(name).read_bytes())

    def unpack(layout):
        return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))

    def value(kind):
        if kind == GGUF_STRING:
            return stream.read(*unpack("Q")).decode()
        if kind == GGUF_ARRAY:
            kind, count = unpack("IQ")
            return [value(kind) for _ in range(count)]
        return unpack("BbHhIif?--Qqd"[kind])[0]

    pairs = [(value(GGUF_STRING), value(*unpack("I"))) for _ in range(unpack("IIQQ")[3])]
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): entry for key, entry in pairs}


def tokens_of_kind(name, kind):
    facts = metadata(name)
    return {token: index for index, token in enumerate(facts["tokens"]) if facts["token_type"][index] == kind}


def split_then_bytes(*steps):
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def byte_level_tokenizer(name):
    """The tokenizer.json of "gpt-2", "qwen2" or "llama-bpe"."""
    pairs = [tuple(merge.split(" ")) for merge in metadata(name)["merges"]]
    tokenizer = Tokenizer(models.BPE(tokens_of_kind(name, NORMAL), pairs, ignore_merges=name == "llama-bpe"))
    tokenizer.add_special_tokens(list(tokens_of_kind(name, CONTROL)))
    tokenizer.decoder = decoders.ByteLevel()
    if name == "gpt-2":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif name == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = split_then_bytes(pre_tokenizers.Split(Regex(QWEN_WORDS), "isolated"))
    else:
        tokenizer.pre_tokenizer = split_then_bytes(pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"))
        bos = processors.TemplateProcessing("<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", 128000)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), bos])
    return tokenizer


def write_llama2_tokenizer(folder):
    """Writes a SentencePiece tokenizer.model of 32,000 pieces, which the stories models use too. Returns its path."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    facts = metadata("llama-spm")
    model = ModelProto(
        trainer_spec={"model_type": TrainerSpec.BPE, "vocab_size": len(facts["tokens"]), "byte_fallback": True},
        normalizer_spec={"name": "identity", "add_dummy_prefix": True, "remove_extra_whitespaces": False},
    )
    for piece, score, kind in zip(facts["tokens"], facts["scores"], facts["token_type"], strict=True):
        model.pieces.add(piece=piece, score=score, type=kind)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    return folder / "tokenizer.model"


def make_legacy(tokenizer):
    """As in transformers 4 and Llama 2's own tokenizer.json: merges go by score, and a normalizer marks spaces."""
    from transformers.tokenization_utils_base import generate_merges

    facts = metadata("llama-spm")
    ids = {token: index for index, token in enumerate(facts["tokens"])}
    merges = generate_merges(ids, dict(zip(facts["tokens"], facts["scores"], strict=True)))
    tokenizer.model = models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.pre_tokenizer = None
    return tokenizer


def converted_llama2(model_file):
    from transformers import LlamaTokenizer

    return make_legacy(LlamaTokenizer.from_pretrained(model_file.parent, add_bos_token=True).backend_tokenizer)


def llama3_ranks():
    printable = [byte for byte in range(256) if 0x20 < byte < 0x7F or (byte > 0xA0 and byte != 0xAD)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {0x100 + index: byte for index, byte in enumerate(others)}
    ranks = tokens_of_kind("llama-bpe", NORMAL)
    return {token.translate(byte_of).encode("latin-1"): rank for token, rank in ranks.items()}


def write_llama3_tokenizer(folder):
    """Writes a tiktoken tokenizer.model of 128,000 ranks, for an embedding of 128,256 rows. Returns its path."""
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in llama3_ranks().items())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(b"".join(lines))
    return folder / "tokenizer.model"


def write_qwen_tokenizer(folder, qwen3=True):
    """Writes the tokenizer.json and tokenizer_config.json of Qwen3, or else of Qwen1.5. Returns the former's path."""
    tokenizer = byte_level_tokenizer("qwen2")
    template = metadata("qwen2")["chat_template"]
    if qwen3:
        tokenizer.add_special_tokens(QWEN3_SPECIAL)
        tokenizer.add_tokens(QWEN3_PLAIN)
        template = (llama_cpp.source() / "models" / "templates" / "Qwen-Qwen3-0.6B.jinja").read_text("utf-8")
    config = {"bos_token": None, "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "chat_template": template}
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder / "tokenizer.json"
