#include "models/huggingface/quantized_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "base/json.h"

namespace hexcast {
namespace {

constexpr const char* kUseAnother =
    "use the model's unquantized checkpoint, or one of gptq, awq (gemm), fp8, or compressed-tensors with integer or "
    "8-bit float weights";
constexpr int64_t kWordBits = 32, kUsualGroup = 128;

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

// Number `index` of those that fill words from their low bits up. The words lie `stride` apart.
int bit_field(const uint32_t* words, int64_t stride, int64_t index, int64_t bits) {
  const int64_t word = index * bits / kWordBits, shift = index * bits % kWordBits;
  uint64_t both = words[word * stride];
  if (shift + bits > kWordBits) both |= uint64_t{words[(word + 1) * stride]} << kWordBits;
  return static_cast<int>(both >> shift & ((1U << bits) - 1));
}

// A sign, four bits of exponent and three of fraction. There is no infinity.
float from_e4m3(uint8_t bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  if (exponent == 15 && fraction == 7) return NAN;
  const float size =
      std::ldexp(static_cast<float>(exponent == 0 ? fraction : 8 + fraction), std::max(exponent, 1) - 10);
  return bits >= 128 ? -size : size;
}

// The tensors of one matrix. Each is taken out of the checkpoint as it is asked for.
class QuantizedModule {
 public:
  QuantizedModule(SavedWeights& weights, std::string prefix, std::string_view source,
                  const QuantizedFormat::Layout& layout)
      : weights_(weights), prefix_(std::move(prefix)), source_(source), layout_(layout) {}

  // `qweight` is [inputs packed, outputs]; `qzeros` is [groups, outputs packed]; `scales` is [groups, outputs].
  Tensor from_gptq(bool zeros_are_one_less) {
    const Tensor codes = matrix("qweight", DType::I32), zeros = matrix("qzeros", DType::I32), scales = floats("scales");
    const int64_t rows = codes.columns(), bits = zeros.columns() * kWordBits / rows;
    if (bits < 2 || bits > 8 || scales.shape() != Shape{zeros.rows(), rows}) throw misfit("scales");
    std::vector<int64_t> groups = groups_of("g_idx", "scales", codes.rows() * kWordBits / bits, scales.rows());
    std::vector<uint32_t> points(zeros.as<uint32_t>().begin(), zeros.as<uint32_t>().end());
    // GPTQModel subtracts from whole words, and so may borrow from a neighbour.
    const bool adds_by_word = zeros_are_one_less && kWordBits % bits == 0;
    for (uint32_t& word : points) word += adds_by_word ? UINT32_MAX / ((1U << bits) - 1) : 0;
    const int added = zeros_are_one_less && !adds_by_word ? 1 : 0;
    const auto read = [=, zero_words = zeros.columns(), steps = scales.to_floats()](const Tensor& source, int64_t row,
                                                                                    float* out) {
      for (int64_t column = 0; column < std::ssize(groups); ++column) {
        const int64_t group = groups[column];
        const int zero = (bit_field(&points[group * zero_words], 1, row, bits) + added) % (1 << bits);
        out[column] = steps[group * rows + row] *
                      static_cast<float>(bit_field(&source.as<uint32_t>()[row], rows, column, bits) - zero);
      }
    };
    return Tensor::derived({rows, std::ssize(groups)}, codes, read);
  }

  // `qweight` is [inputs, outputs packed], and a word holds its four even outputs and then the odd ones.
  Tensor from_awq() {
    const Tensor codes = matrix("qweight", DType::I32), zeros = matrix("qzeros", DType::I32), scales = floats("scales");
    const int64_t words = codes.columns(), rows = words * 8;
    if (zeros.columns() != words || scales.shape() != Shape{zeros.rows(), rows}) throw misfit("scales");
    const int64_t group_size = block_size(layout_.block_columns, codes.rows(), scales.rows(), "scales");
    const auto read = [=, steps = scales.to_floats()](const Tensor& source, int64_t row, float* out) {
      const int64_t place = row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
      const auto code = [&](const Tensor& of, int64_t line) {
        return bit_field(&of.as<uint32_t>()[line * words], 1, place, 4);
      };
      for (int64_t column = 0, columns = source.rows(); column < columns; ++column) {
        const int64_t group = column / group_size;
        out[column] = steps[group * rows + row] * static_cast<float>(code(source, column) - code(zeros, group));
      }
    };
    return Tensor::derived({rows, codes.rows()}, codes, read);
  }

  // Codes in the matrix's own layout, with a scale for each block of rows and columns.
  Tensor from_rows(const std::string& scale_name) {
    const Tensor codes = row_codes();
    Tensor scales = floats(scale_name);
    if (scales.shape().size() < 2) scales = scales.reshaped({scales.size(), 1});
    const int64_t across = scales.columns(),
                  block_rows = block_size(layout_.block_rows, codes.rows(), scales.rows(), scale_name);
    const auto read = [=, groups = groups_of("weight_g_idx", scale_name, codes.columns(), across),
                       steps = scales.to_floats(),
                       zeros = zero_points(scales)](const Tensor& source, int64_t row, float* out) {
      source.read_row(row, out);
      for (size_t column = 0; column < groups.size(); ++column) {
        const int64_t block = row / block_rows * across + groups[column];
        out[column] = steps[block] * (out[column] - (zeros.empty() ? 0 : zeros[block]));
      }
    };
    return Tensor::derived(codes.shape(), codes, read);
  }

 private:
  [[nodiscard]] Error misfit(const std::string& part) const {
    return {fmt::format("the tensor {}{} in {} is missing, or does not fit its quantization_config", prefix_, part,
                        source_),
            "check that the config and the weights come from one save, or use the unquantized checkpoint"};
  }

  Tensor take(const std::string& part) {
    weights_.foreign.erase(prefix_ + part);
    auto node = weights_.tensors.extract(prefix_ + part);
    if (node.empty()) node = weights_.foreign_values.extract(prefix_ + part);
    return node.empty() ? Tensor() : node.mapped();
  }

  Tensor matrix(const std::string& part, DType dtype) {
    Tensor found = take(part);
    if (found.dtype() != dtype || found.shape().size() != 2 || found.size() == 0) throw misfit(part);
    return found;
  }

  Tensor floats(const std::string& part) {
    const bool is_foreign = weights_.foreign.contains(prefix_ + part);
    Tensor found = take(part);
    if (is_foreign || !found.present() || !is_float(found.dtype()) || found.size() == 0) throw misfit(part);
    return found.is_derived() ? Tensor(DType::F32, found.shape(), found.to_floats()) : found;
  }

  [[nodiscard]] int64_t block_size(std::span<const int64_t> sizes, int64_t length, int64_t blocks,
                                   const std::string& part) const {
    const auto found = std::ranges::find(sizes, blocks, [&](int64_t size) { return (length - 1) / size + 1; });
    if (found == sizes.end()) throw misfit(part);
    return *found;
  }

  // Of each column: as the checkpoint lists them, or else in runs.
  std::vector<int64_t> groups_of(const std::string& part, const std::string& scale_part, int64_t columns,
                                 int64_t count) {
    const Tensor listed = take(part);
    std::vector<int64_t> groups = listed.present() ? listed.to_integers() : std::vector<int64_t>();
    if (std::ranges::count(groups, -1) == std::ssize(groups)) {
      if (layout_.lists_groups && count > 1) throw misfit(part);
      const int64_t size = block_size(layout_.block_columns, columns, count, scale_part);
      groups.resize(columns);
      for (int64_t column = 0; column < columns; ++column) groups[column] = column / size;
    }
    if (std::ssize(groups) != columns || std::ranges::min(groups) < 0 || std::ranges::max(groups) >= count)
      throw misfit(part);
    return groups;
  }

  Tensor row_codes() {
    if (weights_.foreign_values.contains(prefix_ + "weight")) {
      std::array<float, 256> values{};
      for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = from_e4m3(bits);
      const Tensor bytes = matrix("weight", DType::U8);
      return Tensor::derived(bytes.shape(), bytes, [values](const Tensor& source, int64_t row, float* out) {
        for (const uint8_t bits : source.as<uint8_t>().subspan(row * source.columns(), source.columns()))
          *out++ = values[bits];
      });
    }
    if (!weights_.tensors.contains(prefix_ + "weight_packed")) return matrix("weight", DType::I8);
    const Tensor words = matrix("weight_packed", DType::I32), stated = take("weight_shape");
    const Shape shape = stated.present() ? stated.to_integers() : Shape();
    if (shape.size() != 2 || shape[0] != words.rows() || shape[1] < kWordBits) throw misfit("weight_shape");
    bits_ = words.columns() * kWordBits / shape[1];
    if (bits_ < 1 || bits_ > 8) throw misfit("weight_packed");
    return Tensor::derived(shape, words,
                           [bits = bits_, columns = shape[1]](const Tensor& source, int64_t row, float* out) {
                             const uint32_t* line = &source.as<uint32_t>()[row * source.columns()];
                             for (int64_t column = 0; column < columns; ++column)
                               out[column] = static_cast<float>(bit_field(line, 1, column, bits) - (1 << (bits - 1)));
                           });
  }

  // One for each scale, or none. Beside packed codes they are packed too, down the rows.
  std::vector<float> zero_points(const Tensor& scales) {
    const std::string part = "weight_zero_point";
    const Tensor saved = take(part);
    if (!saved.present() && layout_.has_zero_points) throw misfit(part);
    if (!saved.present()) return {};
    // Those of 8-bit floats are all zero.
    if (saved.dtype() == DType::U8 && std::ranges::count(saved.as<uint8_t>(), 0) == saved.size()) return {};
    if (saved.dtype() == DType::I8 && saved.size() == scales.size()) return saved.to_floats();
    const int64_t across = scales.columns();
    if (saved.dtype() != DType::I32 || bits_ == 0 ||
        saved.shape() != Shape{(scales.rows() * bits_ + kWordBits - 1) / kWordBits, across})
      throw misfit(part);
    std::vector<float> zeros(scales.size());
    for (int64_t i = 0; i < scales.size(); ++i)
      zeros[i] = static_cast<float>(bit_field(&saved.as<uint32_t>()[i % across], across, i / across, bits_) -
                                    (1 << (bits_ - 1)));
    return zeros;
  }

  SavedWeights& weights_;
  std::string prefix_;  // with its dot
  std::string_view source_;
  const QuantizedFormat::Layout& layout_;
  int64_t bits_ = 0;  // of packed rows
};

}  // namespace

QuantizedFormat::QuantizedFormat(const Settings& section) {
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
  } else {
    throw section.unsupported("quant_method", kUseAnother);
  }
  if (packing_ != Packing::Rows) layout_.block_columns = {group_size_of(section, kUsualGroup)};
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

void QuantizedFormat::dequantize(SavedWeights& weights, const std::string& source) const {
  const auto last_part = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
  for (const auto& [name, type] : weights.foreign) {
    if (last_part(name) != "qweight" && last_part(name) != "weight_packed") continue;
    throw Error(fmt::format("{} holds {} as {}, or in a PyTorch file", source, name, type),
                "save the quantized model as safetensors, with its weights packed in 32 bits");
  }
  std::vector<std::string> markers;
  for (const auto& [name, tensor] : weights.tensors) {
    const std::string part = last_part(name);
    if (packing_ == Packing::Rows ? part == "weight_scale" || part == "weight_scale_inv" : part == "qweight")
      markers.push_back(name);
  }
  for (const std::string& marker : markers) {
    const std::string prefix = marker.substr(0, marker.rfind('.') + 1);
    QuantizedModule module(weights, prefix, source, layout_);
    Tensor weight = packing_ == Packing::Rows  ? module.from_rows(last_part(marker))
                    : packing_ == Packing::Awq ? module.from_awq()
                                               : module.from_gptq(packing_ == Packing::Gptq);
    weights.tensors[prefix + "weight"] = std::move(weight);
    // AutoGPTQ saves a bias of zeros where the model has none.
    if (const auto bias = weights.tensors.find(prefix + "bias"); bias != weights.tensors.end()) {
      if (std::ranges::count(bias->second.to_floats(), 0) == bias->second.size()) weights.spare.insert(bias->first);
    }
  }
  const auto is_of_activations = [&](const auto& entry) {
    constexpr std::array kParts{"input_scale",       "input_zero_point", "output_scale",
                                "output_zero_point", "activation_scale", "k_scale",
                                "v_scale",           "q_scale",          "kv_scale"};
    return std::ranges::count(kParts, last_part(entry.first)) != 0;
  };
  std::erase_if(weights.tensors, is_of_activations);
  std::erase_if(weights.foreign, is_of_activations);
}

}  // namespace hexcast
