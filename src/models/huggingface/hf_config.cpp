#include "models/huggingface/hf_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "models/encoder/bert.h"
#include "models/huggingface/hf_rope.h"
#include "models/huggingface/quantized_format.h"

namespace hexcast {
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

void read_mistral(const Settings& file, DecoderConfig& decoder) {
  read_window(file, decoder, [always = file.has("sliding_window")](int64_t /*layer*/) { return always; });
}

void read_qwen(const Settings& file, DecoderConfig& decoder) {
  if (!file.flag("use_sliding_window") || !file.has("sliding_window")) return;
  read_window(file, decoder, [first = file.integer("max_window_layers", 0)](int64_t layer) { return layer >= first; });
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

// The attention projections that have a bias.
enum class Biases : uint8_t { AllIfConfigured, Qkv, None };

struct Family {
  std::string_view model_type;
  Biases biases = Biases::AllIfConfigured;
  bool qk_norm = false;
  RopeDialect rope = RopeDialect::Plain;
  const char* activation_key = "hidden_act";
  void (*read_own_keys)(const Settings& file, DecoderConfig& decoder) = nullptr;
  std::string_view defaults;  // what transformers assumes for absent keys, beside kCommonDefaults
};

constexpr std::string_view kCommonDefaults = R"({
  "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6})";

constexpr std::string_view kGemmaText = "gemma3_text", kQwenVlText = "qwen3_vl_text";

// A model that also takes pictures, and the family of the decoder that its text_config describes.
struct Wrapper {
  std::string_view model_type, text_type, class_name;
};
constexpr auto kWrappers = std::to_array<Wrapper>({
    {"gemma3", kGemmaText, "Gemma3ForConditionalGeneration"},
    {"idefics3", "llama", "Idefics3ForConditionalGeneration"},
    {"smolvlm", "llama", "SmolVLMForConditionalGeneration"},
    {"qwen3_vl", kQwenVlText, "Qwen3VLForConditionalGeneration"},
});

constexpr std::string_view kLfm2 = "lfm2", kGranite4 = "granitemoehybrid";

constexpr auto kFamilies = std::to_array<Family>({
    {.model_type = "llama",
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048})"},
    {.model_type = "qwen2",
     .biases = Biases::Qkv,
     .read_own_keys = read_qwen,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
                     "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28})"},
    {.model_type = "qwen3",
     .qk_norm = true,
     .read_own_keys = read_qwen,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
                     "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128})"},
    {.model_type = kQwenVlText,
     .qk_norm = true,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 128000,
                     "num_key_value_heads": 32, "head_dim": 128, "rope_theta": 5e5})"},
    {.model_type = "mistral",
     .biases = Biases::None,
     .read_own_keys = read_mistral,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 14336, "max_position_embeddings": 131072,
                     "num_key_value_heads": 8, "sliding_window": 4096})"},
    {.model_type = "phi3",
     .biases = Biases::None,
     .rope = RopeDialect::Phi,
     .read_own_keys = read_phi3,
     .defaults = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
                     "max_position_embeddings": 4096, "original_max_position_embeddings": 4096})"},
    {.model_type = "smollm3",
     .read_own_keys = read_smollm3,
     .defaults = R"({"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
                     "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
                     "rope_theta": 2e6, "no_rope_layer_interval": 4, "tie_word_embeddings": true})"},
    {.model_type = "granite",
     .read_own_keys = read_granite,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048})"},
    {.model_type = kGemmaText,
     .qk_norm = true,
     .rope = RopeDialect::Gemma,
     .activation_key = "hidden_activation",
     .read_own_keys = read_gemma3,
     .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                     "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rope_theta": 1e6,
                     "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                     "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true})"},
    {.model_type = kLfm2,
     .biases = Biases::None,
     .qk_norm = true,
     .read_own_keys = read_lfm2,
     .defaults = R"({"vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_key_value_heads": 8,
                     "max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3,
                     "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256,
                     "tie_word_embeddings": true})"},
    {.model_type = kGranite4,
     .read_own_keys = read_granite4,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048,
                     "shared_intermediate_size": 1024, "num_local_experts": 8})"},
    {.model_type = "minicpm",
     .read_own_keys = read_minicpm,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048,
                     "tie_word_embeddings": true})"},
    {.model_type = "glm",
     .rope = RopeDialect::Partial,
     .read_own_keys = read_glm,
     .defaults = R"({"vocab_size": 151552, "intermediate_size": 13696, "num_hidden_layers": 40, "head_dim": 128,
                     "num_key_value_heads": 2, "max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7,
                     "attention_bias": true, "partial_rotary_factor": 0.5})"},
});

const Family& family_of(const Settings& file, std::string_view usual_type) {
  const std::string type =
      usual_type.empty() ? file.text("model_type") : file.text("model_type", std::string(usual_type));
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family != kFamilies.end()) return *family;
  std::vector<std::string_view> known;
  for (const Family& each : kFamilies) {
    if (each.model_type != kQwenVlText) known.push_back(each.model_type);
  }
  for (const Wrapper& each : kWrappers) known.push_back(each.model_type);
  throw file.unsupported(
      "model_type",
      fmt::format("use a model of one of these families: {}, whisper; a text encoder of {}; or else its .onnx file",
                  fmt::join(known, ", "), Bert::family_names()));
}

void refuse_other_designs(const Settings& file) {
  if (file.has(QuantizedFormat::kKey)) static_cast<void>(QuantizedFormat(file.section(QuantizedFormat::kKey)));
  const std::vector<std::string> classes = file.texts("architectures");
  const auto generates = [](const std::string& name) {
    return name.ends_with("ForCausalLM") || std::ranges::count(kWrappers, name, &Wrapper::class_name) != 0;
  };
  if (!classes.empty() && std::ranges::none_of(classes, generates)) {
    throw file.unsupported("architectures", "use a model that generates text, whose class ends in ForCausalLM");
  }
  if (!file.flag("is_causal", true)) throw file.unsupported("is_causal", "use a model that generates text");
  if (file.flag("mlp_bias")) throw file.unsupported("mlp_bias", "use a model without biases in its MLPs");
}

void refuse_other_layer_types(const Settings& file, const DecoderConfig& decoder) {
  for (const std::string& type : file.texts("layer_types")) {
    if (type == "full_attention" || (type == "sliding_attention" && decoder.window != kNoWindow)) continue;
    if (type == "attention" && decoder.family == kGranite4) continue;
    if (type == "conv" && decoder.conv_taps != 0) continue;
    throw file.unsupported(
        "layer_types",
        "use a model whose layers are full_attention, conv in LFM2, or sliding_attention with a sliding window "
        "that its family has and that is switched on");
  }
}

Activation read_activation(const Settings& file, const std::string& key) {
  const std::string name = file.text(key, "silu");
  if (name == "silu" || name == "swish") return Activation::Silu;
  if (name == "gelu_pytorch_tanh") return Activation::TanhGelu;
  throw file.unsupported(key, "use a model with silu or gelu_pytorch_tanh");
}

void read_heads(const Settings& file, DecoderConfig& decoder) {
  decoder.heads = file.count("num_attention_heads");
  decoder.kv_heads = file.count("num_key_value_heads", decoder.heads);
  decoder.head_size = file.count("head_dim", decoder.width / decoder.heads);
  if (decoder.heads % decoder.kv_heads != 0) {
    throw file.invalid("num_key_value_heads", fmt::format("a divisor of num_attention_heads, {}", decoder.heads));
  }
  if (decoder.head_size == 0 || decoder.head_size % 2 != 0) {
    throw file.has("head_dim") ? file.invalid("head_dim", "even")
                               : file.invalid("hidden_size", "an even multiple of num_attention_heads");
  }
}

}  // namespace

DecoderConfig read_hf_config(const Settings& given) {
  const std::string model_type = given.text("model_type");
  const auto* wrapper = std::ranges::find(kWrappers, model_type, &Wrapper::model_type);
  const bool is_wrapped = wrapper != kWrappers.end();
  const Settings text = is_wrapped ? given.section("text_config") : given;
  const Family& family = family_of(text, is_wrapped ? wrapper->text_type : "");
  const Settings file = text.over(family.defaults).over(kCommonDefaults);
  refuse_other_designs(given);

  const bool all_biases = family.biases == Biases::AllIfConfigured && file.flag("attention_bias");
  DecoderConfig decoder{
      .family = model_type,
      .vocabulary = file.count("vocab_size"),
      .width = file.count("hidden_size"),
      .mlp_width = file.count("intermediate_size"),
      .layers = file.count("num_hidden_layers"),
      .max_context = static_cast<int32_t>(file.count("max_position_embeddings")),
      .norm_epsilon = file.positive("rms_norm_eps"),
      .qkv_bias = all_biases || family.biases == Biases::Qkv,
      .out_bias = all_biases,
      .qk_norm = family.qk_norm,
      .tied_head = file.flag("tie_word_embeddings") || (is_wrapped && given.flag("tie_word_embeddings")),
      .activation = read_activation(file, family.activation_key),
  };
  read_heads(file, decoder);
  read_hf_ropes(file, family.rope, decoder);
  if (family.read_own_keys != nullptr) family.read_own_keys(file, decoder);
  refuse_other_layer_types(file, decoder);
  return decoder;
}

TensorNames hf_tensor_names(const DecoderConfig& config, const WeightSet& weights) {
  TensorNames names = kHuggingFaceNames;
  if (config.post_norms) {
    names.attention_post_norm = "post_attention_layernorm";
    names.mlp_norm = "pre_feedforward_layernorm";
    names.mlp_post_norm = "post_feedforward_layernorm";
  }
  if (config.family == kGranite4) {
    names.gate_up = "shared_mlp.input_linear";
    names.down = "shared_mlp.output_linear";
  }
  // Despite its name, embedding_norm is the last norm.
  if (config.family == kLfm2 || weights.contains("model.embedding_norm.weight")) {
    names.norm = "model.embedding_norm";
    names.attention_norm = "operator_norm";
    names.out = "self_attn.out_proj";
    names.q_norm = "self_attn.q_layernorm";
    names.k_norm = "self_attn.k_layernorm";
    names.mlp_norm = "ffn_norm";
    names.gate = "feed_forward.w1";
    names.up = "feed_forward.w3";
    names.down = "feed_forward.w2";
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
  } else if (weights.contains("model.text_model.norm.weight")) {
    names.embedding = "model.text_model.embed_tokens";
    names.norm = "model.text_model.norm";
    names.layers = "model.text_model.layers";
  }
  return names;
}

}  // namespace hexcast
