#pragma once

#include <map>
#include <optional>
#include <string>

#include "backend/cpu/tensor/evaluator.h"
#include "backend/cpu/tensor/program.h"

namespace hexcast::cpu {

Program make_program(Graph graph, ThreadPool& threads, const TensorKernels& kernels, ValueObserver observer = {},
                     std::shared_ptr<PackedWeights> weights = {});

// An F32 value in any layout. Transposes, slices and reshapes only make views, which are copied when a step needs the
// elements in order.
struct View {
  Place place;
  Shape strides;
};

// The nodes after a step's own, which the step takes on: a residual Add, a Clip, and then any other unary ops.
struct Finish {
  ValueId result;
  Place residual;
  float low = -kInfinity;
  float high = kInfinity;
  std::vector<Unary> maps;

  // For the part of the result that starts at `offset`.
  [[nodiscard]] Ending ending(const Program& program, int64_t offset) const {
    return {residual.slot < 0 ? nullptr : program.at(residual) + offset, low, high};
  }
  void map(const Program& program, float* y, int64_t rows, int64_t columns, int64_t stride) const {
    for (const Unary& unary : maps) program.kernels().map(unary, y, rows, columns, stride, y);
  }
  // All of it, after a kernel that has no ending. `y` is the part of the result that starts at `offset`.
  void apply(const Program& program, int64_t offset, float* y, int64_t rows, int64_t columns, int64_t stride) const;
};

// Goes through a graph's nodes in order. Whatever is asked for while one node is planned lasts through all its steps.
class Planner {
 public:
  Planner(Graph graph, ThreadPool& threads, const TensorKernels& kernels, ValueObserver observer,
          std::shared_ptr<PackedWeights> weights);
  Program finish() &&;

  // The rest is for the functions of steps.h.
  [[nodiscard]] Program& program() { return program_; }
  [[nodiscard]] const TensorKernels& kernels() const { return program_.kernels(); }
  [[nodiscard]] const Value& value(ValueId id) const { return values_[id]; }
  [[nodiscard]] const Shape& shape(ValueId id) const { return values_[id].shape; }
  [[nodiscard]] int64_t size(ValueId id) const { return element_count(shape(id)); }

  View view(ValueId id);
  // The elements in order. Nowhere for an absent input.
  Place dense(ValueId id);
  // With neighbours along the last axis side by side.
  View rows(ValueId id);
  Operand operand(ValueId id);

  Place temporary(int64_t floats);
  // Room for the value's elements in order.
  Place result(ValueId id);
  void set_view(ValueId id, View view);
  void add(Program::Step step) { steps_.back().push_back(std::move(step)); }

  // These take on the nodes that follow, so the caller must not decline its own afterwards.
  Finish fuse_maps(ValueId id);
  Finish fuse_ending(ValueId id);

  // Zeroed room that lasts as long as the program, and which `fill` fills once for each constant and form.
  const float* packed(ValueId constant, const std::string& form, int64_t floats,
                      const std::function<void(float*)>& fill);
  [[nodiscard]] CpuPrecision precision() const { return program_.weights_->precision(); }

 private:
  // In nodes.
  struct Life {
    size_t first, last;
    int64_t floats;  // in the arena; zero for a tensor
    bool constant;
  };

  void plan_node(const Node& node);
  void plan_reference(const Node& node);
  [[nodiscard]] bool is_plain(ValueId id) const;
  int32_t add_slot(int64_t floats, bool constant = false);
  int32_t constant_slot(Weight weight);
  void set_tensor(ValueId id, int32_t slot);
  Place touch(Place place);
  Place copy_in_order(ValueId id, const View& from);
  // The nodes that read it, if nothing else sees it and they may be fused.
  [[nodiscard]] std::span<const Node* const> hidden_readers(ValueId id) const;
  void take_on(const Node& node, Finish& finish);
  void take_on_maps(Finish& finish);
  void lay_out_arena();

  Program program_;
  std::shared_ptr<ValueObserver> observer_;  // null if there is none
  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<Output> outputs_;
  std::vector<std::vector<const Node*>> readers_;  // this and the next four are by value
  std::vector<bool> is_output_, is_fused_;
  std::vector<std::optional<View>> views_;
  std::vector<int32_t> tensors_;
  std::vector<Life> lives_;                        // by slot
  std::vector<std::vector<Program::Step>> steps_;  // by node
};

}  // namespace hexcast::cpu
