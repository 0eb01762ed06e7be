#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/progress.h"
#include "formats/safetensors.h"

namespace hexcast {

// A checkpoint's tensors by name, whatever format they came in, and which of them the model has used.
class WeightSet {
 public:
  // `source` names the checkpoint in messages.
  WeightSet(std::string source, TensorMap tensors, ForeignTypes foreign = {});

  [[nodiscard]] const std::string& source() const { return source_; }
  // Names, in messages, the file that says which tensors to take.
  void set_config_source(std::string name) { config_source_ = std::move(name); }

  [[nodiscard]] bool contains(const std::string& name) const;
  // Null if it is missing or of a type that we lack.
  [[nodiscard]] const Tensor* find(const std::string& name) const;
  // Of a tensor that must be there.
  [[nodiscard]] int64_t rows_of(const std::string& name) const;
  // Whether both are there and hold the same values.
  [[nodiscard]] bool are_equal(const std::string& one, const std::string& other) const;
  // A tensor that is missing, is not a float or has another shape is an Error that names it.
  const Tensor& take(const std::string& name, const Shape& shape);

  [[nodiscard]] const TensorMap& taken() const { return taken_; }
  [[nodiscard]] std::vector<std::string> untaken() const;
  [[nodiscard]] int64_t parameters_taken() const;
  // Reads every taken tensor once, keeping little in memory. A NaN or an infinity is an Error that says where.
  void check_finite(Reporter& reporter) const;

 private:
  [[nodiscard]] const Tensor& floats(const std::string& name) const;

  std::string source_;
  std::string config_source_ = "the config";
  TensorMap untaken_;
  TensorMap taken_;
  ForeignTypes foreign_;
};

}  // namespace hexcast
