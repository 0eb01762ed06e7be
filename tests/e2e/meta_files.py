"""A Hugging Face model's weights and config, as Meta's and ExecuTorch's checkpoints have them."""

import json

import torch
from safetensors.torch import load_file

RENAMES = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{part}_proj": f"attention.w{part}" for part in "qkvo"},
    **{f"self_attn.{part}_norm": f"attention.{part}_norm_fn" for part in "qk"},
    **{f"mlp.{part}_proj": f"feed_forward.w{number}" for number, part in enumerate(["gate", "down", "up"], 1)},
}


def read(folder):
    return load_file(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def state_of(weights, config, adjacent_pairs=True):
    state = {}
    for name, values in weights.items():
        for theirs, ours in RENAMES.items():
            name = name.replace(theirs, ours)
        if adjacent_pairs and any(part in name for part in (".wq.", ".wk.", "_norm_fn.")):
            halves = values.reshape(-1, 2, head_size(config) // 2, *values.shape[1:])
            values = halves.transpose(1, 2).reshape(values.shape)
        state[name] = values
    state.setdefault("output.weight", state["tok_embeddings.weight"])
    return state


def params_of(config, adjacent_pairs=True):
    params = {
        "dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "n_layers": config["num_hidden_layers"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "head_dim": head_size(config),
        "vocab_size": config["vocab_size"],
        "norm_eps": config["rms_norm_eps"],
        "rope_theta": config.get("rope_parameters", config)["rope_theta"],
        "use_hf_rope": not adjacent_pairs,
        "attention_qkv_bias": config["model_type"] == "qwen2",
    }
    return params | ({"use_qk_norm": True, "qk_norm_before_rope": True} if config["model_type"] == "qwen3" else {})


def write(folder, state, params=None, name="consolidated.00.pth"):
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(state, folder / name)
    if params is not None:
        (folder / "params.json").write_text(json.dumps(params))
    return folder / name
