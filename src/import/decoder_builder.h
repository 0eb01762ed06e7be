#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/graph.h"
#include "import/rope.h"
#include "import/weight_set.h"

namespace hexcast {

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
  double norm_epsilon = 0;
  Rope rope;
  bool qkv_bias = false;
  bool out_bias = false;
  bool qk_norm = false;
  bool tied_head = false;
};

// What a format calls each part, less ".weight" or ".bias". A layer's parts follow "LAYERS.N.".
struct TensorNames {
  std::string_view embedding, norm, head, layers;
  std::string_view attention_norm, q, k, v, out, q_norm, k_norm;
  std::string_view mlp_norm, gate, up, down;
};

// Takes each tensor that the config calls for from `weights`. Rotary pairs must lie half a head apart.
Graph build_decoder(const DecoderConfig& config, const TensorNames& names, WeightSet& weights);

}  // namespace hexcast
