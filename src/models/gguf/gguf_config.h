#pragma once

#include "base/settings.h"
#include "models/decoder_builder.h"

namespace hexcast {

inline constexpr TensorNames kGgufNames{
    .embedding = "token_embd",
    .norm = "output_norm",
    .head = "output",
    .layers = "blk",
    .attention_norm = "attn_norm",
    .q = "attn_q",
    .k = "attn_k",
    .v = "attn_v",
    .out = "attn_output",
    .q_norm = "attn_q_norm",
    .k_norm = "attn_k_norm",
    .mlp_norm = "ffn_norm",
    .gate = "ffn_gate",
    .up = "ffn_up",
    .down = "ffn_down",
    .qkv = "attn_qkv",
    .gate_up = "ffn_up",
    .attention_post_norm = "post_attention_norm",
    .mlp_post_norm = "post_ffw_norm",
    .conv_in = "shortconv.in_proj",
    .conv = "shortconv.conv",
    .conv_out = "shortconv.out_proj",
    .delta_qkv = "attn_qkv",
    .delta_z = "attn_gate",
    .delta_decay = "ssm_alpha",
    .delta_beta = "ssm_beta",
    .delta_conv = "ssm_conv1d",
    .delta_norm = "ssm_norm",
    .delta_out = "ssm_out",
    .delta_log_rate = "ssm_a",
    .delta_bias = "ssm_dt.bias",
    .layer_scalar = "layer_output_scale.weight",
    .expert_bias = "exp_probs_b.bias",
    .router = "ffn_gate_inp",
    .experts = "ffn_exps",
    .stacked_gate = "ffn_gate_exps.weight",
    .stacked_up = "ffn_up_exps.weight",
    .stacked_down = "ffn_down_exps.weight",
    .per_layer_table = "per_layer_token_embd",
    .per_layer_projection = "per_layer_model_proj",
    .per_layer_norm = "per_layer_proj_norm",
    .per_layer_gate = "inp_gate",
    .per_layer_out = "proj",
    .per_layer_post_norm = "post_norm",
};

// An architecture that we lack is an Error that names it.
void check_gguf_architecture(const Settings& metadata);

// A GGUF file says part of this by which tensors it has. Those that scale the rope are taken from `weights`.
DecoderConfig read_gguf_config(const Settings& metadata, WeightSet& weights);

// kGgufNames, as this family varies them.
TensorNames gguf_tensor_names(const DecoderConfig& config);

}  // namespace hexcast
