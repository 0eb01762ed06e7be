"""Tiny random models of each family, made by transformers, and the float logits to hold them against.

The usual initialization gives nearly uniform logits and attention, under which a broken model looks right. These
weights are scaled so that a fault costs far more than KL_BOUND, and 8-bit rounding far less.
"""

import json
import shutil
from copy import deepcopy

import numpy as np
import tokenizers
import torch
import transformers

KL_BOUND = 0.01
TOKEN_IDS = 512
TOKENS = 100  # of SAMPLE_TEXT, in a comparison of logits
LOGIT_SPREAD = 1.3
QUERY_KEY_SPREAD = 1.35

COMMON = {"num_hidden_layers": 2, "max_position_embeddings": 1024, "eos_token_id": 2, "bos_token_id": 0}
CONFIGS = {
    "llama": {
        "vocab_size": TOKEN_IDS,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        # So short an original context puts pairs below, on and above the ramp, within a test's few tokens.
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "qwen2": {
        "vocab_size": TOKEN_IDS + 32,  # spare rows, as in the real ones
        "hidden_size": 96,
        "intermediate_size": 224,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "rope_theta": 1e6,
    },
    "qwen3": {
        "vocab_size": TOKEN_IDS + 32,
        "hidden_size": 96,
        "intermediate_size": 192,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "rope_theta": 1e5,
    },
}
FAMILIES = tuple(CONFIGS)  # those that every end-to-end test walks

SMALL = {
    "vocab_size": TOKEN_IDS,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": None,
}
# The windows are no multiple of a page or a call, and a test's text is several of them long.
RELATIVES = {
    "mistral": {**SMALL, "hidden_size": 96, "head_dim": 32, "sliding_window": 13},
    "phi3": {
        **SMALL,
        "sliding_window": 21,
        "partial_rotary_factor": 0.75,
        "tie_word_embeddings": True,
        "original_max_position_embeddings": 256,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1 + pair / 4 for pair in range(12)],
            "long_factor": [8.0] * 12,
        },
    },
    "smollm3": {**SMALL, "no_rope_layer_interval": 2},
    "granite": {
        **SMALL,
        "attention_bias": True,
        "tie_word_embeddings": True,
        "embedding_multiplier": 6.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.125,
        "logits_scaling": 0.8,
    },
    "gemma3_text": {
        **SMALL,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "query_pre_attn_scalar": 100,
        "sliding_window": 13,
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    # In two shards, the second has no attention.
    "lfm2": {
        **SMALL,
        "num_hidden_layers": 3,
        "layer_types": ["conv", "full_attention", "conv"],
        "intermediate_size": 280,
        "block_multiple_of": 32,
    },
    "granitemoehybrid": {
        **SMALL,
        "layer_types": ["attention", "attention"],
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 192,
        "tie_word_embeddings": True,
        "embedding_multiplier": 6.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.125,
    },
    "glm": {**SMALL, "head_dim": 32, "rms_norm_eps": 1e-5},
}
EXPERTS = {**SMALL, "num_experts_per_tok": 2}
NEWER = {
    # Three shards part a lender from its borrower, and in the last of them no layer has a cache.
    "gemma4_text": {
        **SMALL,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "global_head_dim": 64,
        "sliding_window": 13,
        "vocab_size_per_layer_input": TOKEN_IDS,
        "hidden_size_per_layer_input": 64,
        "final_logit_softcapping": 4.0,
    },
    "qwen3_5_text": {
        **SMALL,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 64,
        "max_position_embeddings": 4096,
    },
    "qwen3_moe": {**EXPERTS, "num_experts": 6, "moe_intermediate_size": 64},
    "granitemoe": {
        **EXPERTS,
        "num_local_experts": 6,
        "intermediate_size": 64,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.125,
    },
    "lfm2_moe": {
        **EXPERTS,
        "layer_types": ["conv", "full_attention"],
        "num_dense_layers": 1,
        "num_experts": 6,
        "moe_intermediate_size": 64,
        "routed_scaling_factor": 0.75,
    },
}
CONFIGS |= RELATIVES | NEWER

CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

SAMPLE_TEXT = """\
The ferry leaves the harbour at a quarter past six, whether or not anyone is aboard. In winter the only passengers are
the baker's daughter, who studies chemistry on the mainland, and a retired judge who likes the coffee there. They have
shared the same bench for three years and have never agreed about anything, least of all the weather.

"It will clear by noon," she says. He looks at the gulls, which are standing about on the quay with their backs to the
wind, and answers that it will not. The crossing takes 47 minutes and costs 12.50 for a return ticket.

A tide table is a simple thing to compute badly. The moon pulls harder than the sun, the shape of the bay delays the
water, and a strong westerly can add half a metre that no formula foresees. The captain keeps her own notes:

def height(hour, waves):
    return sum(size * cos(speed * hour - phase) for size, speed, phase in waves)

Le bateau arrive toujours à l'heure. Die Fähre kommt pünktlich an. 渡轮每天早上准时到达。 Everyone goes ashore, the
judge opens his umbrella, and the student, who has left hers at home again, walks beside him as far as the station. ⛴
"""


def train_tokenizer(adds_bos):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TOKEN_IDS,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([SAMPLE_TEXT], trainer)
    if adds_bos:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<|endoftext|>", eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE
    )


def random_values(name, shape, generator):
    noise = torch.randn(shape, generator=generator)
    if name.endswith(".bias"):
        return 0.3 * noise
    if name.endswith("A_log"):
        # From a head that keeps thousands of tokens to one that forgets at once.
        return torch.linspace(-7, 2, *shape)
    if name.endswith("dt_bias"):
        return 0.5 * noise
    if name.endswith(("layer_scalar", "expert_bias")):
        return 0.6 + 0.05 * noise
    spread = QUERY_KEY_SPREAD if any(part in name for part in ("q_proj", "k_proj", "q_norm", "k_norm")) else 1
    if "norm" in name:
        return spread * (0.2 * noise).exp()
    if "embed_tokens" in name or "lm_head" in name:
        spread = LOGIT_SPREAD
    return spread * noise / shape[-1] ** 0.5


def as_saved(family, name, values):
    """Some families save their gains less 1, and Gemma 4's gains scale its scores."""
    if family in ("gemma3_text", "qwen3_5_text") and "norm" in name and "linear_attn" not in name:
        return values - 1
    return values / 7 if family == "gemma4_text" and "q_norm" in name else values


def build(family, folder, dtype="float32", max_shard_size="1GB", **config):
    """Saves a seeded model and its tokenizer in `folder`. `config` overrides the family's settings."""
    # transformers writes into the dictionaries that it is given.
    settings = transformers.AutoConfig.for_model(family, **deepcopy({**COMMON, **CONFIGS[family], **config}))
    model = transformers.AutoModelForCausalLM.from_config(settings)
    generator = torch.Generator().manual_seed(list(CONFIGS).index(family))
    with torch.no_grad():
        buffers = [(name, each) for name, each in model.named_buffers() if name.endswith(("scalar", "expert_bias"))]
        for name, parameter in [*model.named_parameters(), *buffers]:
            parameter.copy_(as_saved(family, name, random_values(name, parameter.shape, generator)))
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=max_shard_size)
    train_tokenizer(adds_bos=family == "llama").save_pretrained(folder)
    return folder


def in_version_4(config):
    """A config.json of transformers 5 with the keys of version 4, which most published models have."""
    old = {**config, "torch_dtype": config["dtype"], "transformers_version": "4.57.6"}
    del old["dtype"]
    rope = old.pop("rope_parameters")
    if "full_attention" in rope:
        old["rope_local_base_freq"], rope = rope["sliding_attention"]["rope_theta"], rope["full_attention"]
    scaling = {key: value for key, value in rope.items() if key not in ("rope_theta", "partial_rotary_factor")}
    if scaling["rope_type"] == "longrope":
        del scaling["rope_type"], scaling["original_max_position_embeddings"]
    return old | {"rope_theta": rope["rope_theta"], "rope_scaling": None if rope["rope_type"] == "default" else scaling}


def edited(folder, copy, without=(), **changes):
    """A copy whose config is spelled as in transformers 4, and then changed."""
    shutil.copytree(folder, copy)
    config = in_version_4(json.loads((copy / "config.json").read_text())) | changes
    for key in without:
        del config[key]
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def token_ids(folder, text=SAMPLE_TEXT):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def logits_of(model, ids, **options):
    with torch.no_grad():
        return model(torch.tensor([list(ids)]), **options).logits[0].numpy()


def reference_logits(folder, ids):
    """transformers' float32 logits, [len(ids), vocabulary]; row i follows token i."""
    return logits_of(load(folder), ids)


def their_logits(folder):
    return reference_logits(folder, token_ids(folder)[:TOKENS])


def assert_logits_of(folder, logits):
    np.testing.assert_allclose(logits, their_logits(folder), rtol=0, atol=3e-4)


def mean_kl(reference, logits):
    """The mean over rows of KL(softmax(reference) || softmax(logits)), in nats."""
    assert reference.shape == logits.shape
    p, q = (torch.from_numpy(np.array(rows, np.float64)).log_softmax(-1) for rows in (reference, logits))
    return (p.exp() * (p - q)).sum(-1).mean().item()
