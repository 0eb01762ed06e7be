#pragma once

#include <set>

#include "formats/safetensors.h"
#include "quantize/excerpt.h"
#include "quantize/prepared_model.h"

namespace hexcast {

// Rounds the layers' matrices of `model` to four bits, but for those `kept_at_8_bits`; `eight_bit` is its 8-bit
// rounding. It carries a sample through the float model and the rounded one side by side. Each matrix is rounded for
// the inputs that it gets from those rounded before it, and leans towards the float model's outputs, so that errors are
// made up for instead of adding up. A block's inner channels may be rescaled: its matrices do not mix with those of
// `eight_bit`.
class SequentialGptq {
 public:
  SequentialGptq(const PreparedModel& model, const Graph& eight_bit, const std::set<ValueId>& kept_at_8_bits,
                 std::span<const Passage> passages, ThreadPool& threads);

  // The layer's new matrices and their scales, under their names. Layers must come in order.
  TensorMap round_layer(NodeSpan layer);

  // All that is carried from one layer to the next, so that another SequentialGptq can take over.
  [[nodiscard]] TensorMap streams() const;
  void take_over(const TensorMap& streams);

 private:
  [[nodiscard]] const Node& node(size_t index) const { return eight_bit_.nodes()[index]; }
  [[nodiscard]] const Weight& exact(ValueId id) const { return exact_.value(id).constant; }
  [[nodiscard]] const Weight& rounded(ValueId id) const { return rounded_.value(id).constant; }
  [[nodiscard]] DType dtype_of(ValueId matrix) const {
    return kept_at_8_bits_.contains(matrix) ? DType::I8 : DType::I4;
  }

  // The matrix that ends a branch, with its bias and the matrix whose rows scale its input; these two may be absent.
  struct Writer {
    ValueId matrix;
    ValueId bias;
    ValueId source;
  };

  void round_readers(const Node& block, const Matrix& x, const Matrix& exact_x);
  void round_writer(Branch branch, Writer writer, Matrix x, Matrix exact_output);
  Matrix fit_writer(Writer writer, Matrix x, const Matrix& wanted);
  void add_to_stream(Matrix& states, Branch branch, const Matrix& output) const;
  void round_experts(const Node& block, const Matrix& x);
  void run_branch(Branch branch);
  void round_branch(Branch branch);

  const PreparedModel& model_;
  const Graph& eight_bit_;
  const std::set<ValueId>& kept_at_8_bits_;
  std::span<const Passage> passages_;
  ThreadPool& threads_;
  Matrix exact_states_;
  Matrix states_;
  Graph exact_;  // these two differ from eight_bit_ in the current layer
  Graph rounded_;
};

}  // namespace hexcast
