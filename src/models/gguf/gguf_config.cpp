#include "models/gguf/gguf_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "models/gguf/gguf_families.h"

namespace hexcast {
namespace {

using namespace gguf;

struct Architecture {
  std::string_view name;
  std::string_view family;
  bool adjacent_pairs = false;
  void (*read_own_keys)(const Keys& keys, DecoderConfig& decoder) = nullptr;
  bool has_experts = false;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"llama", "llama", true, read_llama},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"phi3", "phi3", false, read_phi3},
    {"smollm3", "smollm3", true, read_smollm3},
    {"granite", "granite", true, read_granite},
    {"minicpm", "minicpm", true, read_minicpm},
    {"chatglm", "glm", true, read_glm},
    {"gemma3", "gemma3_text", false, read_gemma3},
    {"lfm2", "lfm2", false, read_lfm2},
    {"gemma4", "gemma4_text", false, read_gemma4},
    {"qwen35", "qwen3_5_text", false, read_qwen35},
    {"qwen3moe", "qwen3_moe", false, nullptr, true},
    {"granitemoe", "granitemoe", true, read_granite, true},
    {"lfm2moe", "lfm2_moe", false, read_lfm2, true},
});

const Architecture& architecture_of(const Settings& metadata) {
  const auto* found = std::ranges::find(kArchitectures, metadata.text(kArchitectureKey), &Architecture::name);
  if (found != kArchitectures.end()) return *found;
  std::array<std::string_view, kArchitectures.size()> known;
  std::ranges::transform(kArchitectures, known.begin(), &Architecture::name);
  throw metadata.unsupported(kArchitectureKey, fmt::format("use a GGUF of one of these: {}", fmt::join(known, ", ")));
}

// One number, or a list that has it for each layer. In LFM2 a layer may have a zero.
int64_t key_head_count(const Keys& keys, const DecoderConfig& decoder) {
  const std::string key = keys("attention.head_count_kv");
  const Json& list = keys.file.at(key);
  if (!list.is_array() || (!decoder.family.starts_with("lfm2") && std::count(list.begin(), list.end(), 0) != 0))
    return keys.file.count(key, decoder.heads);
  const auto first = std::find_if(list.begin(), list.end(), [](const Json& count) { return count != 0; });
  if (first == list.end()) return decoder.heads;
  const auto is_alike = [&](const Json& count) { return count == 0 || count == *first; };
  if (!first->is_number_integer() || *first < 1 || *first > decoder.heads ||
      !std::all_of(first, list.end(), is_alike)) {
    throw keys.file.unsupported(key, "use a model whose attention layers all have the same number of key heads");
  }
  return first->get<int64_t>();
}

void read_heads(const Keys& keys, DecoderConfig& decoder) {
  decoder.heads = keys.count("attention.head_count");
  decoder.kv_heads = key_head_count(keys, decoder);
  decoder.head_size = keys.count("attention.key_length", decoder.width / decoder.heads);
  if (decoder.heads % decoder.kv_heads != 0) {
    throw keys.file.invalid(keys("attention.head_count_kv"), fmt::format("a divisor of {}", decoder.heads));
  }
  if (decoder.head_size == 0 || decoder.head_size % 2 != 0) {
    throw keys.file.invalid(keys("attention.key_length"), "even");
  }
  if (keys.is_set("attention.scale")) decoder.score_scale = keys.scale("attention.scale");
}

void read_pair_slowdowns(const std::string& name, WeightSet& weights, DecoderConfig& decoder) {
  constexpr float kStandsStill = 1e30F;
  for (const float factor : weights.take(name, {decoder.rope.rotary_dims_of(decoder.head_size) / 2}).to_floats()) {
    if (!(factor > 1e-6F && factor < 1e6F) && factor != kStandsStill) {
      throw Error(fmt::format("the tensor {} in {} holds {}, which is no rope factor", name, weights.source(), factor),
                  "download or convert it again");
    }
    decoder.rope.pair_slowdowns.push_back(factor == kStandsStill ? std::numeric_limits<double>::infinity() : factor);
  }
}

void read_rope(const Keys& keys, WeightSet& weights, DecoderConfig& decoder) {
  Rope& rope = decoder.rope;
  rope.theta = keys.scale("rope.freq_base", rope.theta);
  rope.rotary_dims = keys.count("rope.dimension_count", decoder.head_size);
  if (rope.rotary_dims % 2 != 0 || rope.rotary_dims > decoder.head_size) {
    throw keys.file.invalid(keys("rope.dimension_count"), fmt::format("even, and at most {}", decoder.head_size));
  }
  rope.attention_factor = keys.scale("rope.scaling.attn_factor");
  const int64_t original = keys.count("rope.scaling.original_context_length", decoder.max_context);

  const std::string type = keys.file.text(keys("rope.scaling.type"), "linear");
  if (type == "linear" || type == "yarn") {
    rope.slowdown = keys.scale("rope.scaling.factor", keys.scale("rope.scale_linear"));
  } else if (type != "none" && type != "longrope") {
    throw keys.file.unsupported(keys("rope.scaling.type"), Settings::kUseOriginal);
  }
  if (type == "yarn") {
    if (rope.theta <= 1) throw keys.file.invalid(keys("rope.freq_base"), "over 1");
    rope.yarn = {{static_cast<double>(original), keys.scale("rope.scaling.yarn_beta_slow", 1),
                  keys.scale("rope.scaling.yarn_beta_fast", 32)},
                 keys.file.flag(keys("rope.scaling.yarn_truncate"), true)};
    rope.attention_factor *=
        keys.scale("rope.scaling.yarn_attn_factor", 1 + 0.1 * std::log(std::max(rope.slowdown, 1.0)));
  }

  if (weights.contains("rope_factors_short.weight")) {
    // As from a config.json, the context ends where the long factors would take over.
    read_pair_slowdowns("rope_factors_short.weight", weights, decoder);
    decoder.limit_context(static_cast<int32_t>(original), kLongropeReason);
  } else if (weights.contains("rope_freqs.weight")) {
    read_pair_slowdowns("rope_freqs.weight", weights, decoder);
  }
}

// Where the file does not say, the chosen experts' shares sum to 1, as in llama.cpp.
void read_experts(const Keys& keys, const WeightSet& weights, DecoderConfig& decoder) {
  constexpr int64_t kSoftmax = 1, kSigmoid = 2;
  for (const char* key : {"expert_shared_count", "expert_shared_feed_forward_length"}) {
    if (keys.is_set(key)) throw keys.file.unsupported(keys(key), "use a model without shared experts");
  }
  if (keys.file.integer(keys("expert_group_count"), 1) > 1)
    throw keys.file.unsupported(keys("expert_group_count"), "use a model whose experts are not chosen by group");
  const int64_t gating =
      keys.file.integer(keys("expert_gating_func"), decoder.family == "lfm2_moe" ? kSigmoid : kSoftmax);
  if (gating != kSoftmax && gating != kSigmoid)
    throw keys.file.unsupported(keys("expert_gating_func"), "use a model that chooses experts by softmax or sigmoid");
  const char* width_key =
      keys.is_set("expert_feed_forward_length") ? "expert_feed_forward_length" : "feed_forward_length";
  ExpertsConfig& experts = decoder.experts;
  experts = {.count = keys.count("expert_count"),
             .chosen = keys.count("expert_used_count"),
             .width = keys.count(width_key),
             .by_sigmoid = gating == kSigmoid,
             .renormalizes = keys.file.flag(keys("expert_weights_norm"), true),
             .scale = keys.scale("expert_weights_scale")};
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    experts.layers.push_back(!weights.contains(fmt::format("blk.{}.{}.weight", layer, kGgufNames.down)));
    experts.has_bias |= weights.contains(fmt::format("blk.{}.{}", layer, kGgufNames.expert_bias));
  }
  check_experts(keys.file, keys(width_key), keys("expert_used_count"), decoder);
}

// A converter may fuse Q, K and V in any family. A DeltaNet's input has the same name.
bool has_fused_qkv(const WeightSet& weights, int64_t layers) {
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto has = [&](std::string_view part) {
      return weights.contains(fmt::format("blk.{}.{}.weight", layer, part));
    };
    if (has(kGgufNames.out)) return has(kGgufNames.qkv);
  }
  return false;
}

}  // namespace

void check_gguf_architecture(const Settings& metadata) {
  const Architecture& architecture = architecture_of(metadata);
  const Keys keys{metadata, architecture.name};
  if (metadata.text("general.type", "model") != "model") {
    throw metadata.unsupported("general.type", "give a whole model, with any adapter merged into it");
  }
  if (keys.is_set("expert_count") && !architecture.has_experts)
    throw metadata.unsupported(keys("expert_count"), "use a model of this family without experts");
  for (const std::string_view key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (keys.is_set(key) && !(key.starts_with("final") && architecture.name == "gemma4"))
      throw metadata.unsupported(keys(key), "use a model without soft-capping");
  }
  if (metadata.has("prism.hadamard.version"))
    throw metadata.unsupported("prism.hadamard.version", "use a file whose weights are not rotated");
  if (!metadata.flag(keys("attention.causal"), true)) {
    throw metadata.unsupported(keys("attention.causal"), "use a model that generates text");
  }
}

DecoderConfig read_gguf_config(const Settings& metadata, WeightSet& weights) {
  const Architecture& architecture = architecture_of(metadata);
  const Keys keys{metadata, architecture.name};
  DecoderConfig decoder;
  decoder.family = architecture.family;
  decoder.vocabulary = weights.rows_of("token_embd.weight");
  decoder.width = keys.count("embedding_length");
  if (architecture.name != "gemma4" || !metadata.at(keys("feed_forward_length")).is_array())
    decoder.mlp_width = keys.count("feed_forward_length");
  decoder.layers = keys.layers();
  decoder.max_context = static_cast<int32_t>(keys.count("context_length"));
  decoder.norm_epsilon = metadata.positive(keys("attention.layer_norm_rms_epsilon"));
  decoder.qkv_bias = weights.contains("blk.0.attn_q.bias");
  decoder.out_bias = weights.contains("blk.0.attn_output.bias");
  decoder.qk_norm = weights.contains("blk.0.attn_q_norm.weight");
  decoder.fused_qkv = has_fused_qkv(weights, decoder.layers);
  decoder.layer_scalars = weights.contains("blk.0.layer_output_scale.weight");
  decoder.tied_head = !weights.contains("output.weight");
  decoder.adjacent_pairs = architecture.adjacent_pairs;
  read_heads(keys, decoder);
  read_rope(keys, weights, decoder);
  if (architecture.read_own_keys != nullptr) architecture.read_own_keys(keys, decoder);
  if (architecture.has_experts) read_experts(keys, weights, decoder);
  if (decoder.window == kNoWindow && keys.is_set("attention.sliding_window"))
    hold_within_window(decoder, keys.count("attention.sliding_window"));
  return decoder;
}

TensorNames gguf_tensor_names(const DecoderConfig& config) {
  TensorNames names = kGgufNames;
  if (config.family.starts_with("lfm2")) names.norm = "token_embd_norm";
  if (config.family == "qwen3_5_text") names.mlp_norm = "post_attention_norm";
  return names;
}

}  // namespace hexcast
