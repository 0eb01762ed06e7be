#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "graph/tensor.h"

namespace hexcast {

using ValueId = int32_t;
inline constexpr ValueId kAbsent = -1;
inline constexpr size_t kMaxNodes = 1'000'000;

// A graph input, a constant, or a node's result. Inputs are I32 and results are F32.
struct Value {
  std::string name;
  Shape shape;
  Weight constant;

  [[nodiscard]] bool is_constant() const { return constant.values.present(); }
};

struct Node {
  Op op;
  std::string name;
  std::vector<ValueId> inputs;  // as many as the op has, with kAbsent for those left out
  ValueId output = kAbsent;
  Attributes attributes;
  // From calibration, by the names in `inner`: F32 [2, columns], the minima and then the maxima.
  std::map<std::string, Tensor, std::less<>> ranges;

  [[nodiscard]] float number(std::string_view key) const { return static_cast<float>(attribute(attributes, key)); }
};

// Nodes stand in the order in which they run, and every one has passed its op's shape rule.
// A language model's inputs are its tokens and their positions, and its last node gives the logits.
class Graph {
 public:
  ValueId add_input(std::string name, Shape shape);
  ValueId add_constant(std::string name, Weight weight);
  // Inputs that do not suit the op are an Error that names the node. Trailing optional inputs may be left off.
  ValueId add_node(Op op, std::string name, std::vector<ValueId> inputs, Attributes attributes = {});

  // The new weight must have the old one's shape.
  void replace_constant(ValueId id, Weight weight);
  void set_range(size_t node, std::string_view inner_name, Tensor range);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<Value>& values() const { return values_; }
  [[nodiscard]] const std::vector<ValueId>& inputs() const { return inputs_; }
  [[nodiscard]] const Value& value(ValueId id) const { return values_.at(static_cast<size_t>(id)); }
  [[nodiscard]] ValueId output() const { return nodes_.back().output; }
  [[nodiscard]] int64_t width(ValueId id) const { return value(id).shape.back(); }

  // The node whose result this is.
  [[nodiscard]] const Node& producer(ValueId id) const;
  // The constant at one of a node's inputs, or null if that input is absent.
  [[nodiscard]] const Weight* weight(const Node& node, size_t input) const;

  // As Tensor::release_pages, for every constant.
  void release_pages() const {
    for (const Value& each : values_) each.constant.values.release_pages();
  }

 private:
  ValueId add_value(Value value);

  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
};

// Runs every node's reference on one sequence that starts at position 0, and returns the last node's result.
Tensor run_reference(const Graph& graph, std::span<const int32_t> tokens);

}  // namespace hexcast
