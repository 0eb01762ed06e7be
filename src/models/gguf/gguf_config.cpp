#include "models/gguf/gguf_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"

namespace hexcast {
namespace {

constexpr const char* kArchitectureKey = "general.architecture";

// The keys of one architecture, which all begin with its name.
struct Keys {
  const Settings& file;
  std::string_view architecture;

  std::string operator()(std::string_view key) const { return fmt::format("{}.{}", architecture, key); }
  // Zero stands for a scale or a window that is not set.
  [[nodiscard]] bool is_set(std::string_view key) const { return file.has((*this)(key)) && file.at((*this)(key)) != 0; }
  [[nodiscard]] double scale(std::string_view key, double fallback = 1) const {
    return is_set(key) ? file.positive((*this)(key)) : fallback;
  }
  [[nodiscard]] int64_t count(std::string_view key, std::optional<int64_t> fallback = {}) const {
    return file.count((*this)(key), fallback);
  }
};

// A flag for each layer, or a period whose last layer is the exception.
std::vector<bool> layer_pattern(const Keys& keys, std::string_view key, int64_t period, int64_t layers) {
  const Json& list = keys.file.at(keys(key));
  if (list.is_array() && std::ssize(list) != layers) throw keys.file.invalid(keys(key), "a flag for each layer");
  if (!list.is_array()) period = keys.count(key, period);
  std::vector<bool> flags(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    flags[layer] = list.is_array() ? list[layer] != false && list[layer] != 0 : (layer + 1) % period != 0;
  }
  return flags;
}

void read_window(const Keys& keys, DecoderConfig& decoder, int64_t period) {
  if (!keys.is_set("attention.sliding_window")) return;
  decoder.window = static_cast<int32_t>(keys.count("attention.sliding_window"));
  decoder.windowed = layer_pattern(keys, "attention.sliding_window_pattern", period, decoder.layers);
}

// Up to a window's length it makes no difference whether there is one, or in which layers.
void hold_within_window(DecoderConfig& decoder, int64_t window) {
  decoder.limit_context(static_cast<int32_t>(window),
                        "it may have a sliding window of that length, which its GGUF does not describe, though its "
                        "Hugging Face folder does");
}

// Converters write Mistral as a Llama, and drop its window of 4,096. No Llama with the first RoPE base was trained on
// more than that, and the Mistrals with a later base have no window.
void read_llama(const Keys& keys, DecoderConfig& decoder) {
  constexpr double kFirstTheta = 10000;
  const Rope& rope = decoder.rope;
  read_window(keys, decoder, decoder.layers + 1);
  if (keys.file.has(keys("attention.sliding_window"))) return;
  if (rope.theta <= kFirstTheta && rope.slowdown == 1 && rope.pair_slowdowns.empty()) hold_within_window(decoder, 4096);
}

void read_phi3(const Keys& keys, DecoderConfig& decoder) {
  decoder.fused_qkv = decoder.fused_mlp = true;
  read_window(keys, decoder, decoder.layers + 1);
  if (!keys.file.has(keys("attention.sliding_window"))) hold_within_window(decoder, 2047);  // the shortest published
}

// Older files do not say which layers have no rope: in SmolLM3 it is every fourth.
void read_smollm3(const Keys& keys, DecoderConfig& decoder) {
  decoder.without_rope = layer_pattern(keys, "attention.rope_pattern", 4, decoder.layers);
  decoder.without_rope.flip();
}

void read_granite(const Keys& keys, DecoderConfig& decoder) {
  decoder.embedding_scale = keys.scale("embedding_scale");
  decoder.branch_scale = keys.scale("residual_scale");
  decoder.logit_scale = 1 / keys.scale("logit_scale");
  if (!keys.file.flag(keys("rope.scaling.finetuned"), true)) decoder.without_rope.assign(decoder.layers, true);
}

// The first converters left out its factors.
void read_minicpm(const Keys& keys, DecoderConfig& decoder) {
  if (!keys.is_set("logit_scale")) throw keys.file.unsupported(keys("logit_scale"), Settings::kUseOriginal);
  read_granite(keys, decoder);
}

void read_glm(const Keys& /*keys*/, DecoderConfig& decoder) { decoder.fused_mlp = true; }

// Its gains are saved with their 1 added.
void read_gemma3(const Keys& keys, DecoderConfig& decoder) {
  decoder.activation = Activation::TanhGelu;
  decoder.post_norms = true;
  decoder.embedding_scale = std::sqrt(static_cast<double>(decoder.width));
  // The file lacks query_pre_attn_scalar, which is the head's size in all but the 27B model.
  constexpr int64_t kLayersOf27B = 62;
  if (decoder.layers == kLayersOf27B && !decoder.score_scale) {
    decoder.score_scale = std::sqrt(static_cast<double>(decoder.heads) / static_cast<double>(decoder.width));
  }
  read_window(keys, decoder, 6);
  if (!keys.file.has(keys("attention.sliding_window"))) hold_within_window(decoder, 512);  // the shortest published
  decoder.windowed_rope.emplace().theta = keys.scale("rope.freq_base_swa", 10000);
}

// A layer without key heads has a convolution.
void read_lfm2(const Keys& keys, DecoderConfig& decoder) {
  decoder.qk_norm = true;
  const std::string key = keys("attention.head_count_kv");
  if (!keys.file.at(key).is_array()) return;
  decoder.convolved = layer_pattern(keys, "attention.head_count_kv", 1, decoder.layers);
  decoder.convolved.flip();
  read_conv_taps(keys.file, key, keys("shortconv.l_cache"), decoder);
}

struct Architecture {
  std::string_view name;
  std::string_view family;
  bool adjacent_pairs = false;
  void (*read_own_keys)(const Keys& keys, DecoderConfig& decoder) = nullptr;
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
  if (!list.is_array() || (decoder.family != "lfm2" && std::count(list.begin(), list.end(), 0) != 0))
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
  for (const float factor : weights.take(name, {decoder.rope.rotary_dims_of(decoder.head_size) / 2}).to_floats()) {
    if (!(factor > 1e-6F && factor < 1e6F)) {
      throw Error(fmt::format("the tensor {} in {} holds {}, which is no rope factor", name, weights.source(), factor),
                  "download or convert it again");
    }
    decoder.rope.pair_slowdowns.push_back(factor);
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

}  // namespace

void check_gguf_architecture(const Settings& metadata) {
  const Keys keys{metadata, architecture_of(metadata).name};
  if (metadata.text("general.type", "model") != "model") {
    throw metadata.unsupported("general.type", "give a whole model, with any adapter merged into it");
  }
  if (keys.is_set("expert_count")) throw metadata.unsupported(keys("expert_count"), "use a model without experts");
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (keys.is_set(key)) throw metadata.unsupported(keys(key), "use a model without soft-capping");
  }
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
  decoder.mlp_width = keys.count("feed_forward_length");
  decoder.layers = keys.count("block_count");
  decoder.max_context = static_cast<int32_t>(keys.count("context_length"));
  decoder.norm_epsilon = metadata.positive(keys("attention.layer_norm_rms_epsilon"));
  decoder.qkv_bias = weights.contains("blk.0.attn_q.bias");
  decoder.out_bias = weights.contains("blk.0.attn_output.bias");
  decoder.qk_norm = weights.contains("blk.0.attn_q_norm.weight");
  decoder.tied_head = !weights.contains("output.weight");
  decoder.adjacent_pairs = architecture.adjacent_pairs;
  read_heads(keys, decoder);
  read_rope(keys, weights, decoder);
  if (architecture.read_own_keys != nullptr) architecture.read_own_keys(keys, decoder);
  if (decoder.window == kNoWindow && keys.is_set("attention.sliding_window"))
    hold_within_window(decoder, keys.count("attention.sliding_window"));
  return decoder;
}

TensorNames gguf_tensor_names(const DecoderConfig& config) {
  TensorNames names = kGgufNames;
  if (config.family == "lfm2") names.norm = "token_embd_norm";
  return names;
}

}  // namespace hexcast
