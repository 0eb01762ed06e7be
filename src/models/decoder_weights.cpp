#include "models/decoder_weights.h"

#include <fmt/format.h>

namespace hexcast {

std::string DecoderWeights::part_name(std::string_view whole, int64_t index) {
  return fmt::format("{}.{}.weight", whole, index);
}

Tensor DecoderWeights::scaled(const Tensor& tensor, double factor) {
  if (factor == 1) return tensor;
  return Tensor::derived(tensor.shape(), tensor, [factor](const Tensor& source, int64_t row, float* out) {
    source.read_row(row, out);
    for (float& value : std::span(out, source.columns())) value *= static_cast<float>(factor);
  });
}

Tensor DecoderWeights::rows_of(const Tensor& matrix, int64_t first, int64_t count) {
  return Tensor::derived({count, matrix.columns()}, matrix,
                         [first](const Tensor& source, int64_t row, float* out) { source.read_row(first + row, out); });
}

std::string DecoderWeights::in_layer(int64_t layer, std::string_view part) const {
  return fmt::format("{}.{}.{}", names_.layers, layer, part);
}

ValueId DecoderWeights::list(const std::string& name, std::vector<float> values) {
  const Shape shape{std::ssize(values)};
  return graph_.add_constant(name, {Tensor(DType::F32, shape, std::move(values))});
}

Tensor DecoderWeights::gain_values(std::string_view part, int64_t size, double factor) {
  std::vector<float> gains = weights_.take(weight_name(part), {size}).to_floats();
  for (float& value : gains) value = (value + config_.gain_offset) * static_cast<float>(factor);
  return {DType::F32, {size}, std::move(gains)};
}

}  // namespace hexcast
