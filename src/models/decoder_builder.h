#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"
#include "graph/graph.h"
#include "models/rope.h"
#include "models/weight_set.h"

namespace hexcast {

// A mixture of experts in the place of some layers' MLP.
struct ExpertsConfig {
  int64_t count = 0;
  int64_t chosen = 0;
  int64_t width = 0;
  std::vector<bool> layers;
  bool by_sigmoid = false;
  bool renormalizes = true;
  bool has_bias = false;
  double scale = 1;
};

// A gated DeltaNet in the place of some layers' attention.
struct DeltaConfig {
  std::vector<bool> layers;
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;
};

// A Llama-like decoder, whatever file described it. Sizes are positive and head_size is even.
struct DecoderConfig {
  std::string family;
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int32_t max_context = 0;
  std::string context_reason;  // if that is less than the file says
  double norm_epsilon = 0;
  Rope rope;
  bool qkv_bias = false;
  bool out_bias = false;
  bool qk_norm = false;
  bool tied_head = false;
  bool fused_qkv = false;        // Q, K and V are saved as one matrix
  bool fused_mlp = false;        // the gate and up are
  bool adjacent_pairs = false;   // a rotary pair is two rows in a row, not half the turned columns apart
  bool post_norms = false;       // each branch is normed again before it is added
  bool gated_attention = false;  // each head's rows of Q are followed by those of its gate
  bool value_norm = false;
  bool layer_scalars = false;  // each layer ends by scaling the stream
  float gain_offset = 0;       // added to every norm's saved gain
  Activation activation = Activation::Silu;

  // The lists go by layer, and are false past their ends.
  int32_t window = kNoWindow;  // the positions that a windowed layer sees, the query's own included
  std::vector<bool> windowed;
  std::optional<Rope> windowed_rope;  // for those layers, if they have their own
  std::vector<bool> without_rope;     // layers without any rope
  std::vector<bool> convolved;        // layers with a short convolution in the place of attention
  int64_t conv_taps = 0;
  int64_t full_head_size = 0;  // of the layers without the window, if it is not head_size
  // So many last layers attend to the cache of the last earlier one that is windowed as they are.
  int64_t borrowing_layers = 0;
  int64_t borrowers_mlp_width = 0;  // if it is not mlp_width
  int64_t per_layer_width = 0;      // of each layer's own embedding
  int64_t picture_token = 0;        // whose own embeddings a picture's rows take
  ExpertsConfig experts;
  DeltaConfig delta;

  double embedding_scale = 1;
  double branch_scale = 1;  // of what attention and the MLP add to the stream
  double logit_scale = 1;
  double logit_softcap = 0;
  std::optional<double> score_scale;  // if it is not 1 / sqrt(head_size)

  // See picture_rows.
  Shape rope_sections;
  int64_t additions = 0;  // the first layers take one each
  int64_t mutual_rows = 0;

  int64_t rowless_tokens = 0;  // how many ids the family's tokenizer may have past the embedding's last row

  void limit_context(int32_t most, std::string_view reason) {
    if (most >= max_context) return;
    max_context = most;
    context_reason = reason;
  }
};

inline constexpr std::string_view kLongropeReason = "from there on longrope turns every earlier position anew";

// What a format calls each part, less ".weight" or ".bias". A layer's parts follow "LAYERS.N.".
struct TensorNames {
  std::string_view embedding, norm, head, layers;
  std::string_view attention_norm, q, k, v, out, q_norm, k_norm;
  std::string_view mlp_norm, gate, up, down;
  std::string_view qkv, gate_up;                        // with fused_qkv, fused_mlp
  std::string_view attention_post_norm, mlp_post_norm;  // with post_norms
  std::string_view conv_in, conv, conv_out;             // in a convolved layer, whose norm is attention_norm
  std::string_view delta_qkv, delta_z, delta_decay, delta_beta, delta_conv, delta_norm, delta_out;
  std::string_view delta_log_rate, delta_bias, layer_scalar, expert_bias;  // these are whole names
  // An expert's matrices follow "EXPERTS.N.". Or else all experts' are one tensor, whose whole name is given.
  std::string_view router, experts, expert_gate, expert_up, expert_down;
  std::string_view stacked_gate, stacked_up, stacked_gate_up, stacked_down;
  std::string_view per_layer_table, per_layer_projection, per_layer_norm;  // no layer's parts
  std::string_view per_layer_gate, per_layer_out, per_layer_post_norm;
};

// Once `config.convolved` is set from `layers_key`, sets conv_taps. A model that the builder cannot make is an Error.
void read_conv_taps(const Settings& file, const std::string& layers_key, const std::string& taps_key,
                    DecoderConfig& config);

// Once `config.windowed` is set, sets borrowing_layers. A borrower without a lender is an Error.
void read_borrowing_layers(const Settings& file, const std::string& key, DecoderConfig& config);

// These two refuse sizes that the builder cannot follow, and blame the key that they are given.
void check_experts(const Settings& file, const std::string& width_key, const std::string& chosen_key,
                   const DecoderConfig& config);
void check_delta(const Settings& file, const std::string& layers_key, const std::string& heads_key,
                 const std::string& taps_key, const DecoderConfig& config);

// Takes each tensor that the config calls for from `weights`.
Graph build_decoder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights);

}  // namespace hexcast
