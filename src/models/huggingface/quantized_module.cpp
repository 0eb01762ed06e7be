#include "models/huggingface/quantized_module.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace hexcast {
namespace {

constexpr int64_t kWordBits = 32;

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

}  // namespace

Tensor QuantizedModule::from_gptq(bool zeros_are_one_less) {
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

Tensor QuantizedModule::from_awq() {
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

Tensor QuantizedModule::from_rows(const std::string& scale_name) {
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

Tensor QuantizedModule::from_gemma(const std::string& codes_name, const std::string& scale_name, int64_t bits) {
  constexpr int64_t kByteBits = 8;
  const Tensor codes = matrix(codes_name, bits == kByteBits ? DType::I8 : DType::U8), scales = floats(scale_name);
  const int64_t each = kByteBits / bits, columns = codes.columns() * each;
  if (scales.shape().size() != 2 || scales.rows() != codes.rows() || columns % scales.columns() != 0)
    throw misfit(scale_name);
  return Tensor::derived({codes.rows(), columns}, codes, [=](const Tensor& source, int64_t row, float* out) {
    const int middle = 1 << (bits - 1), sign = bits == kByteBits ? middle : 0;
    float* next = out;
    for (const uint8_t byte : source.as<uint8_t>().subspan(row * source.columns(), source.columns())) {
      for (int64_t i = 0; i < each; ++i)
        *next++ = static_cast<float>((((byte ^ sign) >> i * bits) & (2 * middle - 1)) - middle);
    }
    std::vector<float> steps(scales.columns());
    scales.read_row(row, steps.data());
    const size_t block = columns / steps.size();
    for (size_t i = 0; i < steps.size(); ++i) {
      for (float& value : std::span(out + i * block, block)) value *= steps[i];
    }
  });
}

Error QuantizedModule::misfit(const std::string& part) const {
  return {
      fmt::format("the tensor {}{} in {} is missing, or does not fit its quantization_config", prefix_, part, source_),
      "check that the config and the weights come from one save, or use the unquantized checkpoint"};
}

Tensor QuantizedModule::take(const std::string& part) {
  weights_.foreign.erase(prefix_ + part);
  auto node = weights_.tensors.extract(prefix_ + part);
  if (node.empty()) node = weights_.foreign_values.extract(prefix_ + part);
  return node.empty() ? Tensor() : node.mapped();
}

Tensor QuantizedModule::matrix(const std::string& part, DType dtype) {
  Tensor found = take(part);
  if (found.dtype() != dtype || found.shape().size() != 2 || found.size() == 0) throw misfit(part);
  return found;
}

Tensor QuantizedModule::floats(const std::string& part) {
  const bool is_foreign = weights_.foreign.contains(prefix_ + part);
  Tensor found = take(part);
  if (is_foreign || !found.present() || !is_float(found.dtype()) || found.size() == 0) throw misfit(part);
  return found.is_derived() ? Tensor(DType::F32, found.shape(), found.to_floats()) : found;
}

int64_t QuantizedModule::block_size(std::span<const int64_t> sizes, int64_t length, int64_t blocks,
                                    const std::string& part) const {
  const auto found = std::ranges::find(sizes, blocks, [&](int64_t size) { return (length - 1) / size + 1; });
  if (found == sizes.end()) throw misfit(part);
  return *found;
}

std::vector<int64_t> QuantizedModule::groups_of(const std::string& part, const std::string& scale_part, int64_t columns,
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

Tensor QuantizedModule::row_codes() {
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

std::vector<float> QuantizedModule::zero_points(const Tensor& scales) {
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

}  // namespace hexcast
