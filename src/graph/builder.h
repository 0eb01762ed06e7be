#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace hexcast {

// Writes a graph in which names are unique, no node has only constants as inputs, none does nothing, and no two do the
// same. References to its values and nodes last only until the next one is added.
class Builder {
 public:
  virtual ~Builder() = default;

  // What is added from now on is named after this.
  void name_after(std::string name) { name_ = std::move(name); }
  [[nodiscard]] const std::string& name() const { return name_; }

  ValueId input(const std::string& name, Shape shape, DType dtype);
  // In the tensor's working type.
  ValueId constant(const Tensor& tensor) { return constant(Weight{tensor.cast(working_type(tensor.dtype()))}); }
  ValueId constant(Weight weight);
  ValueId scalar(double number, DType dtype = DType::F32);
  ValueId floats(Shape shape, std::vector<float> values);
  ValueId integers(Shape shape, std::vector<int64_t> values);

  virtual ValueId add(Op op, std::vector<ValueId> inputs, Attributes attributes = {});
  // With a scalar of x's type as the second input.
  ValueId with(Op op, ValueId x, double number) { return add(op, {x, scalar(number, dtype(x))}); }
  ValueId cast(ValueId x, DType dtype);
  // One dimension may be -1, for what is left.
  ValueId reshape(ValueId x, Shape shape);
  // With dimensions of 1 in front.
  ValueId raise(ValueId x, int64_t rank);
  ValueId transpose(ValueId x, Shape order);
  ValueId move_axis(ValueId x, int64_t from, int64_t to);
  ValueId slice(ValueId x, int64_t axis, int64_t first, int64_t count, int64_t step = 1);
  ValueId concat(std::vector<ValueId> parts, int64_t axis) {
    return add(Op::Concat, std::move(parts), {{"axis", axis}});
  }
  ValueId expand(ValueId x, Shape shape) { return add(Op::Expand, {x}, {{"shape", std::move(shape)}}); }

  // Counts a constant that is about to be made. It is an Error if the constants would no longer fit in memory.
  void make_room(const Shape& shape, DType dtype);

  [[nodiscard]] Shape shape(ValueId id) const { return graph_.shape(id); }
  [[nodiscard]] int64_t rank(ValueId id) const { return rank_of(graph_.shape(id)); }
  [[nodiscard]] DType dtype(ValueId id) const { return graph_.value(id).dtype; }
  [[nodiscard]] bool is_constant(ValueId id) const { return graph_.value(id).is_constant(); }
  [[nodiscard]] Tensor tensor(ValueId constant) const { return graph_.value(constant).constant.values; }
  // It still holds whatever was added and never used: see pruned().
  [[nodiscard]] Graph& graph() { return graph_; }
  [[nodiscard]] const Graph& graph() const { return graph_; }

 private:
  std::string fresh_name();
  ValueId fold(Op op, std::vector<ValueId> inputs, const Attributes& attributes);

  Graph graph_;
  int64_t room_ = -1;  // in bytes, once it has been asked for
  std::string name_ = "value";
  std::unordered_map<std::string, size_t> name_counts_;
  std::unordered_map<std::string, ValueId> known_;  // nodes and small constants, by all that they are
};

// The part of a graph that works out `wanted` from `given`. These become its inputs and outputs, in their order and
// under their values' names. Inputs of the graph that are needed and not given are added after them, and `taken`, if
// it is not null, gets the old id of each input.
Graph subgraph(const Graph& graph, const std::vector<ValueId>& given, const std::vector<ValueId>& wanted,
               std::vector<ValueId>* taken = nullptr);
// With all of its inputs and outputs, and only the nodes and constants that the outputs need.
Graph pruned(const Graph& graph);

std::vector<ValueId> output_ids(const Graph& graph);
// By value: how many inputs of nodes and outputs of the graph it is.
std::vector<int> count_uses(const Graph& graph);

}  // namespace hexcast
