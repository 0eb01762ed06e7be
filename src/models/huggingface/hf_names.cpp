#include "models/huggingface/hf_config.h"

namespace hexcast {

TensorNames hf_tensor_names(const DecoderConfig& config, const WeightSet& weights) {
  TensorNames names = kHuggingFaceNames;
  if (config.post_norms) {
    names.attention_post_norm = "post_attention_layernorm";
    names.mlp_norm = "pre_feedforward_layernorm";
    names.mlp_post_norm = "post_feedforward_layernorm";
  }
  if (config.family == "granitemoehybrid") {
    names.gate_up = "shared_mlp.input_linear";
    names.down = "shared_mlp.output_linear";
  }
  // Despite its name, embedding_norm is the last norm.
  if (config.family.starts_with("lfm2") || weights.contains("model.embedding_norm.weight")) {
    names.norm = "model.embedding_norm";
    names.attention_norm = "operator_norm";
    names.out = "self_attn.out_proj";
    names.q_norm = "self_attn.q_layernorm";
    names.k_norm = "self_attn.k_layernorm";
    names.mlp_norm = "ffn_norm";
    names.gate = "feed_forward.w1";
    names.up = "feed_forward.w3";
    names.down = "feed_forward.w2";
    names.router = "feed_forward.gate";
    names.experts = "feed_forward.experts";
    names.expert_gate = "w1";
    names.expert_up = "w3";
    names.expert_down = "w2";
    names.stacked_gate_up = "feed_forward.experts.gate_up_proj";
    names.stacked_down = "feed_forward.experts.down_proj";
  }
  if (config.family == "granitemoe") {
    const bool is_as_published = !weights.contains("model.layers.0.block_sparse_moe.router.weight");
    names.experts = "block_sparse_moe.experts";
    names.router = is_as_published ? "block_sparse_moe.router.layer" : "block_sparse_moe.router";
    names.stacked_gate_up =
        is_as_published ? "block_sparse_moe.input_linear.weight" : "block_sparse_moe.experts.gate_up_proj";
    names.stacked_down =
        is_as_published ? "block_sparse_moe.output_linear.weight" : "block_sparse_moe.experts.down_proj";
  }
  // A text model inside a larger one has the names that it was published with, or those of transformers' modules.
  if (weights.contains("language_model.model.norm.weight")) {
    names.embedding = "language_model.model.embed_tokens";
    names.norm = "language_model.model.norm";
    names.layers = "language_model.model.layers";
    names.head = "language_model.lm_head";
  } else if (weights.contains("model.language_model.norm.weight")) {
    names.embedding = "model.language_model.embed_tokens";
    names.norm = "model.language_model.norm";
    names.layers = "model.language_model.layers";
    names.per_layer_table = "model.language_model.embed_tokens_per_layer";
    names.per_layer_projection = "model.language_model.per_layer_model_projection";
    names.per_layer_norm = "model.language_model.per_layer_projection_norm";
  } else if (weights.contains("model.text_model.norm.weight")) {
    names.embedding = "model.text_model.embed_tokens";
    names.norm = "model.text_model.norm";
    names.layers = "model.text_model.layers";
  }
  return names;
}

}  // namespace hexcast
