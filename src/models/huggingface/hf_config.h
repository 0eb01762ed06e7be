#pragma once

#include "base/settings.h"
#include "models/decoder_builder.h"

namespace hexcast {

inline constexpr TensorNames kHuggingFaceNames{
    .embedding = "model.embed_tokens",
    .norm = "model.norm",
    .head = "lm_head",
    .layers = "model.layers",
    .attention_norm = "input_layernorm",
    .q = "self_attn.q_proj",
    .k = "self_attn.k_proj",
    .v = "self_attn.v_proj",
    .out = "self_attn.o_proj",
    .q_norm = "self_attn.q_norm",
    .k_norm = "self_attn.k_norm",
    .mlp_norm = "post_attention_layernorm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .down = "mlp.down_proj",
    .qkv = "self_attn.qkv_proj",
    .gate_up = "mlp.gate_up_proj",
    .conv_in = "conv.in_proj",
    .conv = "conv.conv",
    .conv_out = "conv.out_proj",
    .delta_qkv = "linear_attn.in_proj_qkv",
    .delta_z = "linear_attn.in_proj_z",
    .delta_decay = "linear_attn.in_proj_a",
    .delta_beta = "linear_attn.in_proj_b",
    .delta_conv = "linear_attn.conv1d",
    .delta_norm = "linear_attn.norm",
    .delta_out = "linear_attn.out_proj",
    .delta_log_rate = "linear_attn.A_log",
    .delta_bias = "linear_attn.dt_bias",
    .layer_scalar = "layer_scalar",
    .expert_bias = "feed_forward.expert_bias",
    .router = "mlp.gate",
    .experts = "mlp.experts",
    .expert_gate = "gate_proj",
    .expert_up = "up_proj",
    .expert_down = "down_proj",
    .stacked_gate_up = "mlp.experts.gate_up_proj",
    .stacked_down = "mlp.experts.down_proj",
    .per_layer_table = "model.embed_tokens_per_layer",
    .per_layer_projection = "model.per_layer_model_projection",
    .per_layer_norm = "model.per_layer_projection_norm",
    .per_layer_gate = "per_layer_input_gate",
    .per_layer_out = "per_layer_projection",
    .per_layer_post_norm = "post_per_layer_input_norm",
};

// Reads a config.json as transformers does. A family or an option that we cannot follow is an Error that names it.
DecoderConfig read_hf_config(const Settings& given);

// kHuggingFaceNames, as this family and this checkpoint vary them.
TensorNames hf_tensor_names(const DecoderConfig& config, const WeightSet& weights);

}  // namespace hexcast
