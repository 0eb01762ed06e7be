#include "models/encoder/encoder_weights.h"

#include <fmt/format.h>

#include "base/error.h"

namespace hexcast {

Tensor as_stored_floats(const Tensor& tensor) {
  if (tensor.dtype() == DType::F32 && !tensor.is_derived()) return tensor;
  return {DType::F32, tensor.shape(), tensor.to_floats()};
}

void refuse_unused_layers(const WeightSet& weights, std::string_view layers) {
  for (const std::string& name : weights.untaken()) {
    if (!name.starts_with(layers) || name.ends_with(".inv_freq")) continue;
    throw Error(fmt::format("config.json has no use for {} in {}", name, weights.source()),
                "check that the sizes and the weights come from the same model");
  }
}

const Tensor& EncoderWeights::take(const std::string& name, const Shape& shape) {
  if (!floats_.contains(name)) floats_.emplace(name, as_stored_floats(saved_.take(name, shape)));
  return floats_.at(name);
}

ValueId EncoderWeights::constant(Builder& builder, const std::string& name, const Shape& shape) {
  builder.name_after(name);
  return builder.constant(Weight{take(name, shape)});
}

ValueId EncoderWeights::linear(Builder& builder, const std::string& part, ValueId x, int64_t outputs, bool has_bias) {
  const ValueId weight = constant(builder, part + ".weight", {outputs, builder.shape(x).back()});
  const ValueId bias = has_bias ? constant(builder, part + ".bias", {outputs}) : kAbsent;
  builder.name_after(part);
  return builder.add(Op::Linear, {x, weight, bias});
}

ValueId EncoderWeights::filter(Builder& builder, const std::string& part, const Shape& shape) {
  const ValueId saved = constant(builder, part + ".weight", shape);
  return builder.reshape(builder.move_axis(saved, 1, rank_of(shape) - 1), {shape[0], -1});
}

ValueId EncoderWeights::layer_norm(Builder& builder, const std::string& part, ValueId x, double epsilon) {
  // The first BERTs keep TensorFlow's names.
  const bool has_old_names = saved_.contains(part + ".gamma");
  const Shape shape{builder.shape(x).back()};
  const ValueId gain = constant(builder, part + (has_old_names ? ".gamma" : ".weight"), shape);
  const ValueId bias = constant(builder, part + (has_old_names ? ".beta" : ".bias"), shape);
  builder.name_after(part);
  return builder.add(Op::LayerNorm, {x, gain, bias}, {{"epsilon", epsilon}});
}

}  // namespace hexcast
