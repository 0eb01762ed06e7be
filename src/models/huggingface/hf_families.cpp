#include "models/huggingface/hf_families.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/json.h"

namespace hexcast::hf {
namespace {

// Empty if the file has none.
std::vector<std::string> layer_types(const Settings& file, int64_t layers) {
  std::vector<std::string> types = file.texts("layer_types");
  if (file.has("layer_types") && std::ssize(types) != layers) {
    throw file.invalid("layer_types", fmt::format("a list of {} types, one for each layer", layers));
  }
  return types;
}

// Sets which layers have the window: those that layer_types names, or without it those that `by_default` picks.
template <class Pick>
void read_window(const Settings& file, DecoderConfig& decoder, Pick by_default) {
  const std::vector<std::string> types = layer_types(file, decoder.layers);
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    decoder.windowed.push_back(types.empty() ? by_default(layer) : types[layer] == "sliding_attention");
  }
  if (std::ranges::count(decoder.windowed, true) == 0) return;
  decoder.window = static_cast<int32_t>(file.count("sliding_window"));
}

int64_t lfm2_mlp_width(const Settings& file) {
  const int64_t stated = file.count(file.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  if (!file.flag("block_auto_adjust_ff_dim")) return stated;
  const int64_t two_thirds = 2 * stated / 3;
  if (!file.has("block_ffn_dim_multiplier")) return two_thirds;
  const double scaled = file.positive("block_ffn_dim_multiplier") * static_cast<double>(two_thirds);
  if (scaled > Settings::kLargestCount) throw file.invalid("block_ffn_dim_multiplier", "a small factor");
  const int64_t multiple = file.count("block_multiple_of");
  return (static_cast<int64_t>(scaled) + multiple - 1) / multiple * multiple;
}

// Without layer_types, full_attn_idxs lists the layers that attend; without either, all do.
void read_lfm2_layers(const Settings& file, DecoderConfig& decoder) {
  for (const std::string& type : layer_types(file, decoder.layers)) decoder.convolved.push_back(type == "conv");
  if (!decoder.convolved.empty()) return read_conv_taps(file, "layer_types", "conv_L_cache", decoder);
  if (!file.has("full_attn_idxs")) return;
  const Json& attending = file.at("full_attn_idxs");
  const auto is_layer = [](const Json& item) { return item.is_number_integer(); };
  if (!attending.is_array() || !std::all_of(attending.begin(), attending.end(), is_layer)) {
    throw file.invalid("full_attn_idxs", "a list of layers' numbers");
  }
  decoder.convolved.assign(decoder.layers, true);
  for (const Json& layer : attending) {
    if (layer >= 0 && layer < decoder.layers) decoder.convolved[layer.get<size_t>()] = false;
  }
  read_conv_taps(file, "full_attn_idxs", "conv_L_cache", decoder);
}

// The layers, and what steers the choice, are left to the caller.
void read_experts(const Settings& file, DecoderConfig& decoder, const std::string& count_key,
                  const std::string& width_key) {
  decoder.experts.count = file.count(count_key);
  decoder.experts.chosen = file.count("num_experts_per_tok");
  decoder.experts.width = file.count(width_key);
  check_experts(file, width_key, "num_experts_per_tok", decoder);
}

void refuse_flags(const Settings& file, std::initializer_list<const char*> keys, const char* remedy) {
  for (const char* key : keys) {
    if (file.flag(key)) throw file.unsupported(key, remedy);
  }
}

// transformers 5 writes global_head_dim out for each layer that has it.
void read_full_head_size(const Settings& file, DecoderConfig& decoder) {
  constexpr const char* kKey = "per_layer_config";
  decoder.full_head_size = file.has(kKey) ? decoder.head_size : file.count("global_head_dim");
  std::vector<int64_t> sizes(decoder.layers, decoder.head_size);
  const Settings all = file.section(kKey);
  for (const auto& [key, own] : all.all().items()) {
    int64_t layer = -1;
    std::from_chars(key.data(), key.data() + key.size(), layer);
    if (layer < 0 || layer >= decoder.layers || own.size() != 1)
      throw file.unsupported(kKey, "use a model whose layers differ only in their head_dim");
    decoder.full_head_size = sizes[layer] = all.section(key).count("head_dim");
  }
  for (int64_t layer = 0; layer < decoder.layers && file.has(kKey); ++layer) {
    if (sizes[layer] != (decoder.windowed[layer] ? decoder.head_size : decoder.full_head_size))
      throw file.unsupported(kKey, "use a model with one head_dim for sliding layers, and one for the others");
  }
  if (decoder.full_head_size % 2 != 0) throw file.invalid(file.has(kKey) ? kKey : "global_head_dim", "even");
}

}  // namespace

void read_mistral(const Settings& file, DecoderConfig& decoder) {
  read_window(file, decoder, [always = file.has("sliding_window")](int64_t /*layer*/) { return always; });
}

void read_qwen(const Settings& file, DecoderConfig& decoder) {
  if (!file.flag("use_sliding_window") || !file.has("sliding_window")) return;
  read_window(file, decoder, [first = file.integer("max_window_layers", 0)](int64_t layer) { return layer >= first; });
}

void read_qwen3_moe(const Settings& file, DecoderConfig& decoder) {
  if (file.flag("use_sliding_window")) read_mistral(file, decoder);
  read_experts(file, decoder, file.has("num_local_experts") ? "num_local_experts" : "num_experts",
               "moe_intermediate_size");
  decoder.experts.renormalizes = file.flag("norm_topk_prob");
  const Json& dense = file.at("mlp_only_layers");
  if (!dense.is_null() && !dense.is_array()) throw file.invalid("mlp_only_layers", "a list of layers' numbers");
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    decoder.experts.layers.push_back((layer + 1) % file.count("decoder_sparse_step", 1) == 0 &&
                                     std::count(dense.begin(), dense.end(), layer) == 0);
  }
}

void read_qwen3_5(const Settings& file, DecoderConfig& decoder) {
  refuse_flags(file, {"attention_bias"}, "use a model without biases");
  if (decoder.activation != Activation::Silu) throw file.unsupported("hidden_act", "use a model with silu");
  decoder.gain_offset = 1;
  decoder.gated_attention = true;
  decoder.delta = {.key_heads = file.count("linear_num_key_heads"),
                   .value_heads = file.count("linear_num_value_heads"),
                   .key_size = file.count("linear_key_head_dim"),
                   .value_size = file.count("linear_value_head_dim"),
                   .taps = file.count("linear_conv_kernel_dim")};
  const std::vector<std::string> types = layer_types(file, decoder.layers);
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    decoder.delta.layers.push_back(types.empty() ? (layer + 1) % file.count("full_attention_interval", 4) != 0
                                                 : types[layer] == "linear_attention");
  }
  check_delta(file, "layer_types", "linear_num_value_heads", "linear_conv_kernel_dim", decoder);
}

void read_phi3(const Settings& file, DecoderConfig& decoder) {
  decoder.fused_qkv = decoder.fused_mlp = true;
  read_mistral(file, decoder);
}

void read_smollm3(const Settings& file, DecoderConfig& decoder) {
  // Despite its name, the list has a 1 for each layer that does turn.
  const Json& turns = file.at("no_rope_layers");
  const auto is_flag = [](const Json& item) { return item.is_boolean() || item.is_number_integer(); };
  if (!turns.is_null() &&
      (!turns.is_array() || std::ssize(turns) < decoder.layers || !std::all_of(turns.begin(), turns.end(), is_flag))) {
    throw file.invalid("no_rope_layers", fmt::format("a list with a 0 or a 1 for each of {} layers", decoder.layers));
  }
  const int64_t interval = turns.is_null() ? file.count("no_rope_layer_interval") : 1;
  for (int64_t layer = 0; layer < decoder.layers; ++layer) {
    decoder.without_rope.push_back(turns.is_null() ? (layer + 1) % interval == 0 : turns[layer].get<int>() == 0);
  }
  const bool slides = file.flag("use_sliding_window") && file.has("sliding_window");
  read_window(file, decoder, [&](int64_t layer) { return slides && decoder.without_rope[layer]; });
}

void read_granite(const Settings& file, DecoderConfig& decoder) {
  decoder.embedding_scale = file.positive("embedding_multiplier", 1);
  decoder.branch_scale = file.positive("residual_multiplier", 1);
  decoder.logit_scale = 1 / file.positive("logits_scaling", 1);
  decoder.score_scale = file.positive("attention_multiplier", 1);
}

void read_granite_moe(const Settings& file, DecoderConfig& decoder) {
  read_granite(file, decoder);
  read_experts(file, decoder, "num_local_experts", "intermediate_size");
  decoder.experts.layers.assign(decoder.layers, true);
}

// Its models without Mamba layers or experts are Granite under other names.
void read_granite4(const Settings& file, DecoderConfig& decoder) {
  const std::vector<std::string> types = layer_types(file, decoder.layers);
  if (types.empty() ||
      std::ranges::any_of(types, [](const auto& type) { return type == "mamba" || type == "linear_attention"; })) {
    throw Error(fmt::format("{} describes Mamba layers, which hexcast lacks", file.source()),
                "use a Granite 4.0 without the h in its name, such as ibm-granite/granite-4.0-350m");
  }
  if (file.integer("num_local_experts", 0) != 0)
    throw file.unsupported("num_local_experts", "use a model without experts");
  read_granite(file, decoder);
  decoder.mlp_width = file.count("shared_intermediate_size");
  decoder.fused_mlp = true;
  if (file.text("position_embedding_type", "") != "rope") decoder.without_rope.assign(decoder.layers, true);
}

void read_minicpm(const Settings& file, DecoderConfig& decoder) {
  for (const char* key : {"sparse_config", "num_experts"}) {
    if (file.has(key)) throw file.unsupported(key, "use a model with dense attention and without experts");
  }
  decoder.embedding_scale = file.positive("scale_emb", 1);
  decoder.branch_scale = file.positive("scale_depth", 1) / std::sqrt(static_cast<double>(decoder.layers));
  decoder.logit_scale = file.positive("dim_model_base", 1) / static_cast<double>(decoder.width);
}

void read_glm(const Settings& /*file*/, DecoderConfig& decoder) {
  decoder.fused_mlp = decoder.adjacent_pairs = true;
  decoder.out_bias = false;
}

void read_gemma3(const Settings& file, DecoderConfig& decoder) {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (file.has(key)) throw file.unsupported(key, "use a model without soft-capping");
  }
  if (file.flag("use_bidirectional_attention")) {
    throw file.unsupported("use_bidirectional_attention", "use a model that generates text");
  }
  decoder.post_norms = true;
  decoder.gain_offset = 1;
  decoder.embedding_scale = std::sqrt(static_cast<double>(decoder.width));
  decoder.score_scale = 1 / std::sqrt(file.positive("query_pre_attn_scalar"));
  decoder.rowless_tokens = 1;  // the sizes that take no images have the image token all the same
  const int64_t period = file.count("sliding_window_pattern", 6);
  read_window(file, decoder, [period](int64_t layer) { return (layer + 1) % period != 0; });
}

void read_gemma4(const Settings& file, DecoderConfig& decoder) {
  refuse_flags(file, {"enable_moe_block", "attention_k_eq_v", "attention_bias"}, "use Gemma 4 E2B or E4B");
  if (file.text("use_bidirectional_attention", "") == "all")
    throw file.unsupported("use_bidirectional_attention", "use a model that generates text");
  decoder.post_norms = decoder.value_norm = decoder.layer_scalars = true;
  decoder.embedding_scale = std::sqrt(static_cast<double>(decoder.width));
  decoder.score_scale = 1;
  decoder.logit_softcap = file.positive("final_logit_softcapping", 0);
  read_window(file, decoder, [](int64_t layer) { return (layer + 1) % 6 != 0; });
  decoder.windowed.back() = false;
  read_full_head_size(file, decoder);

  read_borrowing_layers(file, "num_kv_shared_layers", decoder);
  if (file.flag("use_double_wide_mlp")) decoder.borrowers_mlp_width = 2 * decoder.mlp_width;

  if (file.integer("hidden_size_per_layer_input", 0) == 0) return;
  decoder.per_layer_width = file.count("hidden_size_per_layer_input");
  decoder.picture_token = std::clamp<int64_t>(file.integer("pad_token_id", 0), 0, decoder.vocabulary - 1);
  if (file.count("vocab_size_per_layer_input") != decoder.vocabulary)
    throw file.unsupported("vocab_size_per_layer_input",
                           "use a model that has per-layer embeddings for all of its tokens");
}

void read_lfm2_moe(const Settings& file, DecoderConfig& decoder) {
  read_lfm2(file, decoder);
  decoder.mlp_width = file.count("intermediate_size");
  read_experts(file, decoder, "num_experts", "moe_intermediate_size");
  decoder.experts.by_sigmoid = true;
  decoder.experts.renormalizes = file.flag("norm_topk_prob", true);
  decoder.experts.has_bias = file.flag("use_expert_bias", true);
  decoder.experts.scale = file.positive("routed_scaling_factor", 1);
  for (int64_t layer = 0; layer < decoder.layers; ++layer)
    decoder.experts.layers.push_back(layer >= file.integer("num_dense_layers", 2));
}

// The first configs name three settings in their own way, and transformers prefers those names.
void read_lfm2(const Settings& file, DecoderConfig& decoder) {
  if (file.flag("conv_bias")) throw file.unsupported("conv_bias", "use a model without biases in its convolutions");
  for (const char* key : {"block_use_swiglu", "use_pos_enc"}) {
    if (!file.flag(key, true)) throw file.unsupported(key, "use a model with a gated MLP and RoPE");
  }
  if (decoder.activation != Activation::Silu) throw file.unsupported("hidden_act", "use a model with silu");
  decoder.norm_epsilon = file.positive("norm_eps");
  decoder.mlp_width = lfm2_mlp_width(file);
  decoder.tied_head = file.flag("tie_embedding", decoder.tied_head);
  if (file.has("theta") && !file.section("rope_parameters").has("rope_theta")) {
    decoder.rope.theta = file.positive("theta");
    if (decoder.rope.theta <= 1) throw file.invalid("theta", "over 1");
  }
  read_lfm2_layers(file, decoder);
}

}  // namespace hexcast::hf
