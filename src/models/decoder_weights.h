#pragma once

#include <array>
#include <numeric>

#include "models/decoder_builder.h"

namespace hexcast {

// Makes a checkpoint's tensors the constants of a decoder's graph.
class DecoderWeights {
 public:
  // All three must outlive it.
  DecoderWeights(const DecoderConfig& config, const TensorNames& names, WeightSet& weights)
      : config_(config), names_(names), weights_(weights) {}

  // Of a constant that is some rows of a saved matrix.
  static std::string part_name(std::string_view whole, int64_t index);

 protected:
  struct Part {
    std::string name;
    Tensor values;
  };

  static Tensor scaled(const Tensor& tensor, double factor);
  static Tensor rows_of(const Tensor& matrix, int64_t first, int64_t count);
  static std::string weight_name(std::string_view part) { return std::string(part) + ".weight"; }
  [[nodiscard]] std::string in_layer(int64_t layer, std::string_view part) const;
  // A norm after a branch would undo a scale on its last weight, and so takes that scale itself.
  [[nodiscard]] double writer_scale() const { return config_.post_norms ? 1 : config_.branch_scale; }

  // Matrices that a checkpoint holds one above the other.
  template <size_t N>
  std::array<Part, N> fused_parts(int64_t layer, std::string_view fused, const std::array<int64_t, N>& rows) {
    const std::string whole = in_layer(layer, fused);
    const Tensor& matrix = weights_.take(weight_name(whole), {std::reduce(rows.begin(), rows.end()), config_.width});
    std::array<Part, N> result;
    int64_t first = 0;
    for (size_t i = 0; i < N; first += rows[i++]) result[i] = {part_name(whole, i), rows_of(matrix, first, rows[i])};
    return result;
  }

  // Matrices that read the same input, which a checkpoint holds as `fused` unless that is empty.
  template <size_t N>
  std::array<Part, N> projections(int64_t layer, std::string_view fused, const std::array<std::string_view, N>& parts,
                                  const std::array<int64_t, N>& rows) {
    if (!fused.empty()) return fused_parts(layer, fused, rows);
    std::array<Part, N> result;
    for (size_t i = 0; i < N; ++i) {
      result[i].name = weight_name(in_layer(layer, parts[i]));
      result[i].values = weights_.take(result[i].name, {rows[i], config_.width});
    }
    return result;
  }

  ValueId constant(const Part& part) { return graph_.add_constant(part.name, {part.values}); }
  ValueId constant(const std::string& name, const Shape& shape, double factor) {
    return graph_.add_constant(name, {scaled(weights_.take(name, shape), factor)});
  }
  ValueId list(const std::string& name, std::vector<float> values);
  ValueId weight(std::string_view part, const Shape& shape, double factor = 1) {
    return constant(weight_name(part), shape, factor);
  }
  ValueId bias(std::string_view part, int64_t size, double factor = 1) {
    return constant(std::string(part) + ".bias", {size}, factor);
  }
  Tensor gain_values(std::string_view part, int64_t size, double factor);
  ValueId gain(std::string_view part, int64_t size, double factor) {
    return graph_.add_constant(weight_name(part), {gain_values(part, size, factor)});
  }

  const DecoderConfig& config_;
  const TensorNames& names_;
  WeightSet& weights_;
  Graph graph_;
};

}  // namespace hexcast
