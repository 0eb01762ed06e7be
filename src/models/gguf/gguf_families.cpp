#include "models/gguf/gguf_families.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hexcast::gguf {
namespace {

// A flag for each layer, or a period whose last layer is the exception.
std::vector<bool> layer_pattern(const Keys& keys, std::string_view key, int64_t period, int64_t layers) {
  const Json& list = keys.file.at(keys(key));
  if (list.is_array() && std::ssize(list) != keys.count("block_count"))
    throw keys.file.invalid(keys(key), "a flag for each layer");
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

// The last layers may have a width of their own.
void read_mlp_widths(const Keys& keys, DecoderConfig& decoder) {
  const std::string key = keys("feed_forward_length");
  const Json& list = keys.file.at(key);
  if (!list.is_array()) return;
  const auto is_width = [](const Json& item) {
    return item.is_number_integer() && item > 0 && item <= Settings::kLargestCount;
  };
  if (std::ssize(list) != decoder.layers || !std::all_of(list.begin(), list.end(), is_width))
    throw keys.file.invalid(key, "a width for each layer");
  decoder.mlp_width = list.front().get<int64_t>();
  decoder.borrowers_mlp_width = list.back().get<int64_t>();
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    if (list[layer] != (layer < decoder.layers - decoder.borrowing_layers ? list.front() : list.back()))
      throw keys.file.unsupported(key, "use a model whose MLPs differ in width only where layers share a cache");
  }
}

}  // namespace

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

void read_gemma4(const Keys& keys, DecoderConfig& decoder) {
  decoder.activation = Activation::TanhGelu;
  decoder.post_norms = decoder.value_norm = true;
  decoder.embedding_scale = std::sqrt(static_cast<double>(decoder.width));
  decoder.score_scale = 1;
  decoder.logit_softcap = keys.scale("final_logit_softcapping", 0);
  decoder.window = static_cast<int32_t>(keys.count("attention.sliding_window"));
  decoder.windowed = layer_pattern(keys, "attention.sliding_window_pattern", 6, decoder.layers);

  // The usual keys are those of the layers without the window.
  decoder.full_head_size = std::exchange(decoder.head_size, keys.count("attention.key_length_swa"));
  if (decoder.head_size % 2 != 0) throw keys.file.invalid(keys("attention.key_length_swa"), "even");
  if (keys.count("rope.dimension_count_swa", decoder.head_size) != decoder.head_size)
    throw keys.file.unsupported(keys("rope.dimension_count_swa"), Settings::kUseOriginal);
  decoder.windowed_rope.emplace().theta = keys.scale("rope.freq_base_swa", 10000);

  read_borrowing_layers(keys.file, keys("attention.shared_kv_layers"), decoder);
  read_mlp_widths(keys, decoder);
  if (keys.is_set("embedding_length_per_layer_input"))
    decoder.per_layer_width = keys.count("embedding_length_per_layer_input");
}

// Its gains are saved with their 1 added. The sections of its rope make no difference to text.
void read_qwen35(const Keys& keys, DecoderConfig& decoder) {
  decoder.qk_norm = decoder.gated_attention = true;
  decoder.delta = delta_sizes(keys);
  decoder.delta.layers =
      layer_pattern(keys, "attention.recurrent_layers", keys.count("full_attention_interval", 4), decoder.layers);
  check_delta(keys.file, keys("attention.recurrent_layers"), keys("ssm.time_step_rank"), keys("ssm.conv_kernel"),
              decoder);
}

DeltaConfig delta_sizes(const Keys& keys) {
  DeltaConfig delta{.key_heads = keys.count("ssm.group_count"),
                    .value_heads = keys.count("ssm.time_step_rank"),
                    .key_size = keys.count("ssm.state_size"),
                    .taps = keys.count("ssm.conv_kernel")};
  if (delta.value_heads % delta.key_heads != 0)
    throw keys.file.invalid(keys("ssm.time_step_rank"), fmt::format("a multiple of {}", delta.key_heads));
  if (keys.count("ssm.inner_size") % delta.value_heads != 0)
    throw keys.file.invalid(keys("ssm.inner_size"), fmt::format("a multiple of {}", delta.value_heads));
  delta.value_size = keys.count("ssm.inner_size") / delta.value_heads;
  return delta;
}

}  // namespace hexcast::gguf
