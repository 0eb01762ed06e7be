#pragma once

#include <map>
#include <stdexcept>
#include <vector>

#include "backend/htp/lower/npu_builder.h"
#include "backend/htp/lower/tensor/lower.h"
#include "backend/htp/lower/tensor/variant.h"
#include "graph/graph.h"
#include "soc/soc.h"

namespace hexcast::htp::tensor {

// Says why the NPU cannot take a node.
struct Obstacle : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A builder that knows the node being lowered, and converts each value to whatever encoding its reader needs.
class Writer : public NpuBuilder {
 public:
  Writer(const Graph& source, const Soc& chip, const TensorVariant& chosen);

  // The node works in fixed point if it can and all of its values have ranges, and otherwise in fp16.
  void begin(const Node& node, bool can_be_fixed);
  void end(TensorId result);
  // Gives the graph's inputs and outputs their ports.
  NpuGraph finish_with_ports(CompiledGraph description) &&;

  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] bool is_fixed() const { return is_fixed_; }
  // Of the node's activations, if they are in fixed point.
  [[nodiscard]] int bits() const { return bits_of(precision_); }
  [[nodiscard]] const Value& input(size_t index) const { return graph.value(node_->inputs[index]); }
  [[nodiscard]] const Value& output() const { return graph.value(node_->output); }
  // What the node's result, or any value that it reads, would be held in.
  [[nodiscard]] Encoding natural(const Value& value) const;

  // One of the node's inputs.
  TensorId read(size_t index);
  TensorId read(size_t index, Encoding wanted);
  TensorId constant(const Tensor& values, Encoding encoding);
  // A constant [outputs, inputs] as the filter of `shape`, whose last dimension is the outputs.
  TensorId filter(size_t index, Shape shape);
  // Zeros if the input is absent. In fixed point its steps are those of x's times those of `factors`.
  TensorId bias(size_t index, TensorId x, TensorId factors);

  using NpuBuilder::emit;
  // With the shape and the natural encoding of the node's result.
  TensorId emit(QnnOp qnn_op, std::vector<TensorId> inputs);

  const Graph& graph;
  const Soc& soc;
  const TensorVariant& variant;
  std::map<ValueId, NodeEncodings> encodings;  // of the nodes so far, by their results

 private:
  TensorId tensor_of(ValueId id);
  void require_fp16_if_used();

  size_t checked_tensors_ = 0;
  const Node* node_ = nullptr;
  bool is_fixed_ = false;
  Precision precision_ = Precision::Half;
  std::map<ValueId, Precision> input_precisions_;  // where a reader is wider than the recipe
  std::map<ValueId, TensorId> tensors_;
};

// The table of ops.
void write_node(Writer& writer, const Node& node);

}  // namespace hexcast::htp::tensor
