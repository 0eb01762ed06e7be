#include "models/huggingface/hf_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "models/encoder/bert.h"
#include "models/huggingface/hf_families.h"
#include "models/huggingface/hf_rope.h"
#include "models/huggingface/quantized_format.h"

namespace hexcast {
namespace {

// The attention projections that have a bias.
enum class Biases : uint8_t { AllIfConfigured, Qkv, None };

struct Family {
  std::string_view model_type;
  Biases biases = Biases::AllIfConfigured;
  bool qk_norm = false;
  RopeDialect rope = RopeDialect::Plain;
  const char* activation_key = "hidden_act";
  hf::Reader* read_own_keys = nullptr;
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
    {"qwen3_5", "qwen3_5_text", "Qwen3_5ForConditionalGeneration"},
    {"gemma4", "gemma4_text", "Gemma4ForConditionalGeneration"},
});

constexpr std::string_view kGranite4 = "granitemoehybrid";

constexpr auto kFamilies = std::to_array<Family>({
    {.model_type = "llama",
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048})"},
    {.model_type = "qwen2",
     .biases = Biases::Qkv,
     .read_own_keys = hf::read_qwen,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
                     "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28})"},
    {.model_type = "qwen3",
     .qk_norm = true,
     .read_own_keys = hf::read_qwen,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
                     "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128})"},
    {.model_type = kQwenVlText,
     .qk_norm = true,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 128000,
                     "num_key_value_heads": 32, "head_dim": 128, "rope_theta": 5e5})"},
    {.model_type = "qwen3_moe",
     .qk_norm = true,
     .read_own_keys = hf::read_qwen3_moe,
     .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
                     "max_position_embeddings": 32768, "num_key_value_heads": 4, "sliding_window": 4096,
                     "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8})"},
    {.model_type = "qwen3_5_text",
     .qk_norm = true,
     .rope = RopeDialect::Partial,
     .read_own_keys = hf::read_qwen3_5,
     .defaults = R"({"vocab_size": 248320, "intermediate_size": 12288, "max_position_embeddings": 32768,
                     "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25,
                     "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
                     "linear_num_key_heads": 16, "linear_num_value_heads": 32})"},
    {.model_type = "mistral",
     .biases = Biases::None,
     .read_own_keys = hf::read_mistral,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 14336, "max_position_embeddings": 131072,
                     "num_key_value_heads": 8, "sliding_window": 4096})"},
    {.model_type = "phi3",
     .biases = Biases::None,
     .rope = RopeDialect::Phi,
     .read_own_keys = hf::read_phi3,
     .defaults = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
                     "max_position_embeddings": 4096, "original_max_position_embeddings": 4096})"},
    {.model_type = "smollm3",
     .read_own_keys = hf::read_smollm3,
     .defaults = R"({"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
                     "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
                     "rope_theta": 2e6, "no_rope_layer_interval": 4, "tie_word_embeddings": true})"},
    {.model_type = "granite",
     .read_own_keys = hf::read_granite,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048})"},
    {.model_type = kGemmaText,
     .qk_norm = true,
     .rope = RopeDialect::Gemma,
     .activation_key = "hidden_activation",
     .read_own_keys = hf::read_gemma3,
     .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                     "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rope_theta": 1e6,
                     "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh",
                     "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true})"},
    {.model_type = "gemma4_text",
     .qk_norm = true,
     .rope = RopeDialect::Gemma,
     .activation_key = "hidden_activation",
     .read_own_keys = hf::read_gemma4,
     .defaults = R"({"vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
                     "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
                     "max_position_embeddings": 131072, "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 512,
                     "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "tie_word_embeddings": true,
                     "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention": {
                       "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"},
    {.model_type = "granitemoe",
     .read_own_keys = hf::read_granite_moe,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048,
                     "num_local_experts": 8, "num_experts_per_tok": 2})"},
    {.model_type = "lfm2_moe",
     .biases = Biases::None,
     .qk_norm = true,
     .read_own_keys = hf::read_lfm2_moe,
     .defaults = R"({"vocab_size": 65536, "hidden_size": 2048, "intermediate_size": 7168, "num_key_value_heads": 8,
                     "max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3,
                     "moe_intermediate_size": 1792, "num_experts": 32, "num_experts_per_tok": 4,
                     "tie_word_embeddings": true})"},
    {.model_type = "lfm2",
     .biases = Biases::None,
     .qk_norm = true,
     .read_own_keys = hf::read_lfm2,
     .defaults = R"({"vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_key_value_heads": 8,
                     "max_position_embeddings": 128000, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3,
                     "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256,
                     "tie_word_embeddings": true})"},
    {.model_type = kGranite4,
     .read_own_keys = hf::read_granite4,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048,
                     "shared_intermediate_size": 1024, "num_local_experts": 8})"},
    {.model_type = "minicpm",
     .read_own_keys = hf::read_minicpm,
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048,
                     "tie_word_embeddings": true})"},
    {.model_type = "glm",
     .rope = RopeDialect::Partial,
     .read_own_keys = hf::read_glm,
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
    if (type == "linear_attention" && !decoder.delta.layers.empty()) continue;
    if (type == "conv" && decoder.conv_taps != 0) continue;
    throw file.unsupported("layer_types",
                           "use a model whose layers are full_attention, conv in LFM2, linear_attention in Qwen3.5, or "
                           "sliding_attention with a sliding window that its family has and that is switched on");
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

}  // namespace hexcast
