#include "import/hf_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace hexcast {
namespace {

// The attention projections that have a bias.
enum class Biases : uint8_t { AllIfConfigured, Qkv };

struct Family {
  std::string_view model_type;
  Biases biases = Biases::AllIfConfigured;
  bool qk_norm = false;
  std::string_view defaults;  // what transformers assumes for absent keys, beside kCommonDefaults
};

constexpr std::string_view kCommonDefaults = R"({
  "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6})";

constexpr std::array<Family, 3> kFamilies{{
    {.model_type = "llama",
     .defaults = R"({"vocab_size": 32000, "intermediate_size": 11008, "max_position_embeddings": 2048})"},
    {.model_type = "qwen2",
     .biases = Biases::Qkv,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
                     "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28})"},
    {.model_type = "qwen3",
     .qk_norm = true,
     .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768,
                     "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128})"},
}};

const Family& family_of(const Settings& file) {
  const auto* family = std::ranges::find(kFamilies, file.text("model_type"), &Family::model_type);
  if (family != kFamilies.end()) return *family;
  std::array<std::string_view, kFamilies.size()> known;
  std::ranges::transform(kFamilies, known.begin(), &Family::model_type);
  throw file.unsupported("model_type", fmt::format("use a model of one of these families: {}", fmt::join(known, ", ")));
}

void refuse_sliding_window(const Settings& file, const DecoderConfig& decoder) {
  const std::string remedy = "use a model whose layers all attend to the whole context, without a sliding window";
  for (const std::string& type : file.texts("layer_types")) {
    if (type != "full_attention") throw file.unsupported("layer_types", remedy);
  }
  if (file.has("layer_types") || !file.flag("use_sliding_window") || !file.has("sliding_window")) return;
  const bool in_a_layer = file.integer("max_window_layers", 0) < decoder.layers;
  if (in_a_layer && file.count("sliding_window") < decoder.max_context) {
    throw file.unsupported("use_sliding_window", remedy);
  }
}

void refuse_other_designs(const Settings& file) {
  if (file.has("quantization_config")) {
    throw file.unsupported("quantization_config", "use the model's unquantized checkpoint; hexcast quantizes it");
  }
  const std::vector<std::string> classes = file.texts("architectures");
  const auto generates = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  if (!classes.empty() && std::ranges::none_of(classes, generates)) {
    throw file.unsupported("architectures", "use a model that generates text, whose class ends in ForCausalLM");
  }
  if (!file.flag("is_causal", true)) throw file.unsupported("is_causal", "use a model that generates text");
  const std::string activation = file.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") throw file.unsupported("hidden_act", "use a model with silu");
  if (file.flag("mlp_bias")) throw file.unsupported("mlp_bias", "use a model without biases in its MLPs");
}

Rope read_rope(const Settings& file) {
  // transformers 5 moved rope_theta and rope_scaling's keys into rope_parameters; the old section still overrides it.
  const Settings parameters = file.section("rope_parameters");
  const Settings scaling = file.has("rope_scaling") ? file.section("rope_scaling") : parameters;
  for (const Settings* place : {&file, &parameters, &scaling}) {
    if (place->positive("partial_rotary_factor", 1) != 1) {
      throw place->unsupported("partial_rotary_factor", "use a model that turns the whole of each head");
    }
  }
  if (scaling.has("full_attention")) {
    throw scaling.unsupported("full_attention", "give one set of rope parameters for all layers");
  }

  Rope rope{.theta = scaling.positive("rope_theta",
                                      parameters.positive("rope_theta", file.positive("rope_theta", Rope().theta)))};
  const std::string type_key = scaling.has("rope_type") || !scaling.has("type") ? "rope_type" : "type";
  if (!scaling.has(type_key) && !scaling.has("factor")) return rope;
  const std::string type = scaling.text(type_key);
  if (type == "default") return rope;
  if (type != "linear" && type != "llama3") {
    throw scaling.unsupported(type_key,
                              "the rope types are default, linear and llama3; if the scaling only lengthens the "
                              "context, remove it from a copy of config.json");
  }
  rope.slowdown = scaling.positive("factor");
  if (type == "llama3") {
    const Rope::Ramp ramp{.original_context = scaling.positive("original_max_position_embeddings"),
                          .low_turns = scaling.positive("low_freq_factor"),
                          .high_turns = scaling.positive("high_freq_factor")};
    if (ramp.high_turns <= ramp.low_turns) throw scaling.invalid("high_freq_factor", "over low_freq_factor");
    rope.ramp = ramp;
  }
  return rope;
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
  const Family& family = family_of(given);
  const Settings file = given.over(family.defaults).over(kCommonDefaults);
  refuse_other_designs(file);

  const bool all_biases = family.biases == Biases::AllIfConfigured && file.flag("attention_bias");
  DecoderConfig decoder{
      .family = std::string(family.model_type),
      .vocabulary = file.count("vocab_size"),
      .width = file.count("hidden_size"),
      .mlp_width = file.count("intermediate_size"),
      .layers = file.count("num_hidden_layers"),
      .max_context = static_cast<int32_t>(file.count("max_position_embeddings")),
      .norm_epsilon = file.positive("rms_norm_eps"),
      .rope = read_rope(file),
      .qkv_bias = all_biases || family.biases == Biases::Qkv,
      .out_bias = all_biases,
      .qk_norm = family.qk_norm,
      .tied_head = file.flag("tie_word_embeddings"),
  };
  read_heads(file, decoder);
  refuse_sliding_window(file, decoder);
  return decoder;
}

}  // namespace hexcast
