#pragma once

#include <map>

#include "graph/builder.h"
#include "models/weight_set.h"

namespace hexcast {

// A checkpoint's layers, for graphs of several lengths that share one F32 copy of each tensor.
class EncoderWeights {
 public:
  explicit EncoderWeights(WeightSet saved) : saved_(std::move(saved)) {}

  [[nodiscard]] WeightSet& saved() { return saved_; }

  const Tensor& take(const std::string& name, const Shape& shape);
  ValueId constant(Builder& builder, const std::string& name, const Shape& shape);
  // `part` is a tensor's name less ".weight" or ".bias".
  ValueId linear(Builder& builder, const std::string& part, ValueId x, int64_t outputs, bool has_bias = true);
  // A convolution's weight, from PyTorch's [outputs, channels, kernel...] in `shape`, as Op::Conv takes it.
  ValueId filter(Builder& builder, const std::string& part, const Shape& shape);
  ValueId layer_norm(Builder& builder, const std::string& part, ValueId x, double epsilon);

 private:
  WeightSet saved_;
  std::map<std::string, Tensor> floats_;
};

// Tensors that are left over in a model's layers mean that its config describes a smaller one.
void refuse_unused_layers(const WeightSet& weights, std::string_view layers);

// With bytes of its own or of its file's, which a tensor graph's constants need.
Tensor as_stored_floats(const Tensor& tensor);

}  // namespace hexcast
