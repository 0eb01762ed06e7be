#include "models/huggingface/quantized_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/json.h"
#include "models/huggingface/quantized_module.h"

namespace hexcast {
namespace {

constexpr const char* kUseAnother =
    "use the model's unquantized checkpoint, or one of gptq, awq (gemm), fp8, gemma, or compressed-tensors with "
    "integer or "
    "8-bit float weights";
constexpr int64_t kUsualGroup = 128;

// In lower case; empty if it is absent.
std::string one_of(const Settings& place, const std::string& key, std::initializer_list<std::string_view> known) {
  std::string value = place.text(key, "");
  for (char& letter : value) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (place.has(key) && std::ranges::count(known, value) == 0) throw place.unsupported(key, kUseAnother);
  return value;
}

int64_t group_size_of(const Settings& place, int64_t usual) {
  const int64_t size = place.integer("group_size", usual);
  return size > 0 ? size : QuantizedFormat::Layout::kWhole;
}

int64_t gemma_bits(const Settings& place, int64_t usual) {
  const int64_t bits = place.count("num_bits", usual);
  if (bits != 2 && bits != 4 && bits != 8) throw place.unsupported("num_bits", "use a checkpoint of 2, 4 or 8 bits");
  return bits;
}

}  // namespace

QuantizedFormat::QuantizedFormat(const Settings& section, std::string_view config_text) {
  const std::string method = section.text("quant_method");
  if (method == "gptq") {
    const std::string format =
        one_of(section, section.has("checkpoint_format") ? "checkpoint_format" : "format", {"gptq", "gptq_v2"});
    one_of(section, "pack_dtype", {"int32"});
    for (const char* key : {"rotation", "adapter"}) {
      if (section.has(key)) throw section.unsupported(key, kUseAnother);
    }
    packing_ = format == "gptq_v2" ? Packing::GptqV2 : Packing::Gptq;
    layout_.lists_groups = section.flag("desc_act");
  } else if (method == "awq") {
    for (const char* key : {"version", "format", "checkpoint_format"}) one_of(section, key, {"gemm"});
    if (section.count("bits", 4) != 4) throw section.unsupported("bits", kUseAnother);
    if (section.text("backend", "") == "llm-awq") throw section.unsupported("backend", kUseAnother);
    packing_ = Packing::Awq;
  } else if (method == "compressed-tensors") {
    read_compressed_tensors(section);
  } else if (method == "fp8") {
    read_blocks(section, "weight_block_size");
  } else if (method == "gemma") {
    read_gemma(section, config_text);
  } else {
    throw section.unsupported("quant_method", kUseAnother);
  }
  if (packing_ != Packing::Rows && packing_ != Packing::Gemma)
    layout_.block_columns = {group_size_of(section, kUsualGroup)};
}

// `key` gives a block's rows and columns. Without it there are groups of columns, or whole rows.
void QuantizedFormat::read_blocks(const Settings& place, const std::string& key) {
  if (!place.has(key)) return layout_.block_columns.push_back(group_size_of(place, 0));
  const Json& sides = place.at(key);
  const auto is_side = [](const Json& side) { return side.is_number_integer() && side > 0 && side < Layout::kWhole; };
  if (!sides.is_array() || sides.size() != 2 || !is_side(sides[0]) || !is_side(sides[1]))
    throw place.invalid(key, "two sizes");
  layout_.block_rows.insert(layout_.block_rows.begin(), sides[0].get<int64_t>());
  layout_.block_columns.push_back(sides[1].get<int64_t>());
}

void QuantizedFormat::read_compressed_tensors(const Settings& section) {
  const auto check_format = [](const Settings& place) {
    one_of(place, "format",
           {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"});
  };
  check_format(section);
  one_of(section.section("sparsity_config"), "format", {"dense"});
  if (!section.at("transform_config").empty()) throw section.unsupported("transform_config", kUseAnother);
  const Settings groups = section.section("config_groups");
  layout_.lists_groups = layout_.has_zero_points = true;
  for (const auto& [name, ignored] : groups.all().items()) {
    check_format(groups.section(name));
    const Settings weights = groups.section(name).section("weights");
    if (weights.text("type", "int") != "int" && weights.count("num_bits", 8) != 8)
      throw weights.unsupported("num_bits", kUseAnother);
    read_blocks(weights, "block_structure");
    layout_.lists_groups &= weights.at("actorder") == "group" || weights.at("actorder") == true;
    layout_.has_zero_points &= !weights.flag("symmetric", true);
  }
}

void QuantizedFormat::read_gemma(const Settings& section, std::string_view config_text) {
  constexpr const char* kModules = "module_quant_configs";
  packing_ = Packing::Gemma;
  usual_bits_ = gemma_bits(section, 4);
  const Settings modules = section.section(kModules);
  OrderedJson in_order = modules.all();
  if (!config_text.empty()) in_order = parse_ordered_json(config_text, section.source())[kKey][kModules];
  for (const auto& [pattern, ignored] : in_order.items()) {
    const Settings own = modules.section(pattern);
    for (const auto& [key, value] : own.all().items()) {
      if (key != "num_bits") throw own.unsupported(key, "use a checkpoint whose modules differ only in their num_bits");
    }
    const int64_t bits = gemma_bits(own, usual_bits_);
    try {
      module_bits_.emplace_back(text::Pattern::regex(pattern), bits);
    } catch (const Error&) {
      throw section.invalid(kModules, fmt::format("keyed by plain regular expressions, unlike {:.80}", pattern));
    }
  }
}

// As in transformers, the match that begins first wins, and of several such the first pattern's.
int64_t QuantizedFormat::bits_of_module(std::string_view module) const {
  size_t earliest = SIZE_MAX;
  int64_t bits = usual_bits_;
  for (const auto& each : module_bits_) {
    each.first.for_each_match(module, [&](size_t begin, size_t /*end*/) {
      if (begin < earliest) bits = each.second;
      earliest = std::min(earliest, begin);
    });
  }
  return bits;
}

bool QuantizedFormat::marks_a_module(std::string_view part) const {
  if (packing_ == Packing::Gemma) return part == "weight_scale" || part == "embedding_quantized";
  return packing_ == Packing::Rows ? part == "weight_scale" || part == "weight_scale_inv" : part == "qweight";
}

Tensor QuantizedFormat::weight_of(QuantizedModule module, std::string_view name, const std::string& marker) const {
  if (packing_ == Packing::Rows) return module.from_rows(marker);
  if (packing_ == Packing::Awq) return module.from_awq();
  if (packing_ != Packing::Gemma) return module.from_gptq(packing_ == Packing::Gptq);
  return marker == "weight_scale" ? module.from_gemma("weight", marker, bits_of_module(name))
                                  : module.from_gemma(marker, "embedding_scale", bits_of_module(name));
}

void QuantizedFormat::dequantize(SavedWeights& weights, const std::string& source) const {
  const auto last_part = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  for (const auto& [name, type] : weights.foreign) {
    if (last_part(name) != "qweight" && last_part(name) != "weight_packed") continue;
    throw Error(fmt::format("{} holds {} as {}, or in a PyTorch file", source, name, type),
                "save the quantized model as safetensors, with its weights packed in 32 bits");
  }
  std::vector<std::string> markers;
  for (const auto& [name, tensor] : weights.tensors) {
    if (marks_a_module(last_part(name))) markers.push_back(name);
  }
  for (const std::string& marker : markers) {
    const std::string prefix = marker.substr(0, marker.rfind('.') + 1);
    Tensor weight =
        weight_of({weights, prefix, source, layout_}, marker.substr(0, marker.rfind('.')), last_part(marker));
    weights.tensors[prefix + "weight"] = std::move(weight);
    // AutoGPTQ saves a bias of zeros where the model has none.
    if (const auto bias = weights.tensors.find(prefix + "bias"); bias != weights.tensors.end()) {
      if (std::ranges::count(bias->second.to_floats(), 0) == bias->second.size()) weights.spare.insert(bias->first);
    }
  }
  const auto is_of_activations = [&](const auto& entry) {
    constexpr std::array kParts{"input_scale",
                                "input_zero_point",
                                "output_scale",
                                "output_zero_point",
                                "activation_scale",
                                "k_scale",
                                "v_scale",
                                "q_scale",
                                "kv_scale",
                                "input_activation_scale",
                                "output_activation_scale",
                                "k_cache_scale",
                                "v_cache_scale"};
    return std::ranges::count(kParts, last_part(entry.first)) != 0;
  };
  std::erase_if(weights.tensors, is_of_activations);
  std::erase_if(weights.foreign, is_of_activations);
}

}  // namespace hexcast
