#pragma once

#include <string>
#include <vector>

#include "base/progress.h"
#include "graph/safetensors.h"

namespace hexcast {

// A checkpoint's tensors by name, whatever format they came in, and which of them the model has used.
class WeightSet {
 public:
  // `source` names the checkpoint in messages.
  WeightSet(std::string source, TensorMap tensors, ForeignTypes foreign = {});

  [[nodiscard]] bool contains(const std::string& name) const;
  // A tensor that is missing, is not a float or has another shape is an Error that names it.
  const Tensor& take(const std::string& name, const Shape& shape);

  [[nodiscard]] std::vector<std::string> untaken() const;
  [[nodiscard]] int64_t parameters_taken() const;
  // Reads every taken tensor once, keeping little in memory. A NaN or an infinity is an Error that says where.
  void check_finite(Reporter& reporter) const;

 private:
  std::string source_;
  TensorMap untaken_;
  TensorMap taken_;
  ForeignTypes foreign_;
};

}  // namespace hexcast
