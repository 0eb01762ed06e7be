#include "backend/cpu/tensor/planner.h"

#include <fmt/format.h>

#include <set>

#include "backend/cpu/tensor/copies.h"
#include "backend/cpu/tensor/steps.h"
#include "base/machine.h"
#include "graph/indexing.h"

namespace hexcast::cpu {
namespace {

constexpr int64_t kLineFloats = 16;

PlanOp* fast_form(Op op) {
  using enum Op;
  // clang-format off
  static const std::map<Op, PlanOp*> forms{
      {Add, plan_binary}, {Sub, plan_binary}, {Mul, plan_binary}, {Div, plan_binary}, {Pow, plan_binary},
      {Min, plan_binary}, {Max, plan_binary}, {PRelu, plan_binary}, {Where, plan_where},
      {Linear, plan_linear}, {MatMul, plan_matmul}, {Attention, plan_attention},
      {Conv, plan_conv}, {ConvTranspose, plan_conv_transpose}, {MaxPool, plan_pool}, {AveragePool, plan_pool},
      {RmsNorm, plan_norm}, {LayerNorm, plan_norm}, {GroupNorm, plan_group_norm}, {Softmax, plan_softmax},
      {ReduceSum, plan_reduce}, {ReduceMean, plan_reduce}, {ReduceMax, plan_reduce}, {ReduceMin, plan_reduce},
      {Reshape, plan_reshape}, {Transpose, plan_transpose}, {Slice, plan_slice}, {Expand, plan_expand},
      {Concat, plan_concat}, {Pad, plan_pad}, {Gather, plan_gather}};
  // clang-format on
  const auto found = forms.find(op);
  return found != forms.end() ? found->second : plan_unary;
}

bool is_fixed(const Shape& shape) {
  return std::ranges::all_of(shape, [](int64_t dim) { return dim > 0; });
}

// Hands out ranges of an arena that grows only when no gap is wide enough.
class Gaps {
 public:
  int64_t take(int64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit != by_size_.end()) {
      const auto [width, start] = *fit;
      remove(start);
      if (width > size) insert(start + size, width - size);
      return start;
    }
    if (!by_start_.empty() && by_start_.rbegin()->first + by_start_.rbegin()->second == end_) {
      end_ -= remove(by_start_.rbegin()->first);
    }
    return (end_ += size) - size;
  }

  void give_back(int64_t start, int64_t size) {
    if (by_start_.contains(start + size)) size += remove(start + size);
    auto before = by_start_.lower_bound(start);
    if (before != by_start_.begin() && (--before, before->first + before->second == start)) {
      start = before->first;
      size += remove(start);
    }
    insert(start, size);
  }

  [[nodiscard]] int64_t end() const { return end_; }

 private:
  void insert(int64_t start, int64_t size) {
    by_start_[start] = size;
    by_size_.emplace(size, start);
  }
  int64_t remove(int64_t start) {
    const int64_t size = by_start_.extract(start).mapped();
    by_size_.erase({size, start});
    return size;
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
};

}  // namespace

Program make_program(Graph graph, ThreadPool& threads, const TensorKernels& kernels, ValueObserver observer,
                     std::shared_ptr<PackedWeights> weights) {
  return Planner(std::move(graph), threads, kernels, std::move(observer), std::move(weights)).finish();
}

void Finish::apply(const Program& program, int64_t offset, float* y, int64_t rows, int64_t columns,
                   int64_t stride) const {
  const float* added = ending(program, offset).residual;
  for (int64_t start = 0; start < rows * stride && added != nullptr; start += stride)
    std::transform(y + start, y + start + columns, added + start, y + start, std::plus());
  const bool is_bounded = low != -kInfinity || high != kInfinity;
  for (int64_t start = 0; start < rows * stride && is_bounded; start += stride) {
    for (float& value : std::span(y + start, columns)) value = std::min(std::max(value, low), high);
  }
  map(program, y, rows, columns, stride);
}

Planner::Planner(Graph graph, ThreadPool& threads, const TensorKernels& kernels, ValueObserver observer,
                 std::shared_ptr<PackedWeights> weights)
    : program_(threads, kernels),
      observer_(observer ? std::make_shared<ValueObserver>(std::move(observer)) : nullptr),
      values_(graph.values()),
      nodes_(graph.nodes()),
      outputs_(graph.outputs()),
      readers_(values_.size()),
      is_output_(values_.size()),
      is_fused_(values_.size()),
      views_(values_.size()),
      tensors_(values_.size(), -1),
      steps_(1) {
  program_.weights_ = weights ? std::move(weights) : std::make_shared<PackedWeights>();
  for (const Node& node : nodes_) {
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) readers_[id].push_back(&node);
    }
  }
  for (const Output& output : outputs_) is_output_[output.value] = true;
  for (const ValueId id : graph.inputs()) set_tensor(id, program_.inputs_.emplace_back(add_slot(0)));
  // From here on, a weight can be let go as soon as it is packed.
  graph = Graph();
}

Program Planner::finish() && {
  if (program_.weights_.use_count() == 1) program_.weights_->serve_one_program();
  for (const Node& node : nodes_) {
    if (!is_fused_[node.output]) plan_node(node);
    for (const ValueId id : node.inputs) {
      if (id == kAbsent || readers_[id].back() != &node || is_output_[id]) continue;
      if (tensors_[id] < 0) values_[id].constant.values.release_pages();
      values_[id].constant = {};
    }
    steps_.emplace_back();
  }
  for (const Output& output : outputs_) program_.outputs_.push_back(operand(output.value));

  for (int32_t slot = 0; slot < std::ssize(lives_); ++slot) {
    const Life& life = lives_[slot];
    if (life.floats > 0 || life.constant) continue;
    if (life.last == nodes_.size()) {
      program_.held_to_the_end_.push_back(slot);
    } else {
      steps_[life.last].emplace_back([slot](Program& program) { program.slots_[slot] = {}; });
    }
  }
  for (std::vector<Program::Step>& steps : steps_) std::ranges::move(steps, std::back_inserter(program_.steps_));
  lay_out_arena();
  return std::move(program_);
}

bool Planner::is_plain(ValueId id) const {
  const Value& each = values_[id];
  return is_fixed(each.shape) && (each.is_constant() ? is_float(each.dtype) : each.dtype == DType::F32);
}

void Planner::plan_node(const Node& node) {
  bool plain = is_plain(node.output);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId id = node.inputs[i];
    const bool chooses = (node.op == Op::Gather && i == 1) || (node.op == Op::Where && i == 0);
    plain = plain && (id == kAbsent || (chooses ? is_fixed(shape(id)) : is_plain(id)));
  }
  if (!plain || !fast_form(node.op)(*this, node)) return plan_reference(node);
  if (!observer_) return;
  add([observer = observer_, id = node.output, place = dense(node.output),
       count = size(node.output)](Program& program) { (*observer)(id, std::span(program.at(place), count)); });
}

void Planner::plan_reference(const Node& node) {
  std::vector<Operand> operands;
  for (const ValueId id : node.inputs) operands.push_back(id == kAbsent ? Operand{} : operand(id));
  const int32_t slot = add_slot(0);
  set_tensor(node.output, slot);
  add([node, operands, slot, observer = observer_](Program& program) {
    std::vector<Weight> weights(operands.size());
    std::vector<const Weight*> inputs(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].place.slot >= 0) inputs[i] = &(weights[i] = program.weight(operands[i]));
    }
    Tensor tensor = run_node(node, inputs);
    weights.clear();
    if (observer && tensor.dtype() == DType::F32) {
      std::vector<float> floats = tensor.to_floats();
      (*observer)(node.output, floats);
      tensor = Tensor(DType::F32, tensor.shape(), std::move(floats));
    }
    program.hold(slot, std::move(tensor));
  });
}

int32_t Planner::add_slot(int64_t floats, bool constant) {
  lives_.push_back({steps_.size() - 1, steps_.size() - 1, round_up(floats, kLineFloats), constant});
  program_.slots_.emplace_back();
  return static_cast<int32_t>(lives_.size() - 1);
}

int32_t Planner::constant_slot(Weight weight) {
  const int32_t slot = add_slot(0, true);
  if (!weight.values.is_derived()) program_.hold(slot, weight.values);
  program_.slots_[slot].held = std::move(weight);
  return slot;
}

void Planner::set_tensor(ValueId id, int32_t slot) {
  tensors_[id] = slot;
  if (is_plain(id)) views_[id] = View{{slot}, strides_of(shape(id))};
}

Place Planner::touch(Place place) {
  lives_[place.slot].last = steps_.size() - 1;
  return place;
}

View Planner::view(ValueId id) {
  if (!views_[id]) {
    const Weight& weight = values_[id].constant;
    const bool ready = weight.values.dtype() == DType::F32 && !weight.values.is_derived();
    const int32_t slot = constant_slot(ready ? weight : Weight{Tensor(DType::F32, shape(id), weight.to_floats())});
    views_[id] = View{{slot}, strides_of(shape(id))};
  }
  touch(views_[id]->place);
  return *views_[id];
}

Place Planner::copy_in_order(ValueId id, const View& from) {
  const Place to = result(id);
  add(copy_step(shape(id), from, *views_[id]));
  return to;
}

Place Planner::dense(ValueId id) {
  if (id == kAbsent) return {};
  const View from = view(id);
  return is_in_order(shape(id), from.strides) ? from.place : copy_in_order(id, from);
}

View Planner::rows(ValueId id) {
  if (shape(id).back() > 1 && view(id).strides.back() != 1) dense(id);
  return view(id);
}

Operand Planner::operand(ValueId id) {
  if (tensors_[id] < 0 && values_[id].is_constant()) tensors_[id] = constant_slot(values_[id].constant);
  return tensors_[id] >= 0 ? Operand{touch({tensors_[id]})} : Operand{dense(id), true, shape(id)};
}

Place Planner::temporary(int64_t floats) { return {add_slot(floats)}; }

Place Planner::result(ValueId id) {
  views_[id] = View{temporary(size(id)), strides_of(shape(id))};
  return views_[id]->place;
}

void Planner::set_view(ValueId id, View view) {
  // What an observer changes must be this value alone.
  if (observer_) {
    copy_in_order(id, view);
  } else {
    views_[id] = std::move(view);
  }
}

std::span<const Node* const> Planner::hidden_readers(ValueId id) const {
  if (observer_ || is_output_[id]) return {};
  return readers_[id];
}

void Planner::take_on(const Node& node, Finish& finish) {
  is_fused_[node.output] = true;
  finish.result = node.output;
}

void Planner::take_on_maps(Finish& finish) {
  for (;;) {
    const std::span readers = hidden_readers(finish.result);
    if (readers.size() == 1 && unary_of(*readers[0])) {
      finish.maps.push_back(*unary_of(*readers[0]));
    } else if (readers.size() == 2 && readers[0]->op == Op::Sigmoid && readers[1]->op == Op::Mul &&
               std::ranges::equal(hidden_readers(readers[0]->output), readers.last(1))) {
      finish.maps.push_back({Unary::Silu});
    } else {
      return;
    }
    for (const Node* reader : readers) take_on(*reader, finish);
  }
}

Finish Planner::fuse_maps(ValueId id) {
  Finish finish{id};
  take_on_maps(finish);
  return finish;
}

Finish Planner::fuse_ending(ValueId id) {
  Finish finish{id};
  if (const std::span readers = hidden_readers(id); readers.size() == 1 && readers[0]->op == Op::Add) {
    const Node& sum = *readers[0];
    const ValueId other = sum.inputs[sum.inputs[0] == id ? 1 : 0];
    // If the other is yet to come, its own step may take the sum on.
    const bool known = views_[other] || values_[other].is_constant();
    if (known && is_plain(other) && is_plain(sum.output) && size(other) == size(id) && size(sum.output) == size(id)) {
      finish.residual = dense(other);
      take_on(sum, finish);
    }
  }
  take_on_maps(finish);
  if (!finish.maps.empty() && finish.maps.front().kind == Unary::Clip) {
    finish.low = finish.maps.front().low;
    finish.high = finish.maps.front().high;
    finish.maps.erase(finish.maps.begin());
  }
  return finish;
}

const float* Planner::packed(ValueId constant, const std::string& form, int64_t floats,
                             const std::function<void(float*)>& fill) {
  return program_.weights_->get(value(constant).constant, form, floats, fill);
}

void Planner::lay_out_arena() {
  Gaps gaps;
  std::vector<int64_t> starts(lives_.size());
  std::multimap<size_t, size_t> living;  // slots by their last nodes
  for (size_t slot = 0; slot < lives_.size(); ++slot) {
    if (lives_[slot].floats == 0) continue;
    while (!living.empty() && living.begin()->first < lives_[slot].first) {
      const size_t dead = living.extract(living.begin()).mapped();
      gaps.give_back(starts[dead], lives_[dead].floats);
    }
    starts[slot] = gaps.take(lives_[slot].floats);
    living.emplace(lives_[slot].last, slot);
  }
  // Pages are claimed as they are touched, and the system would then end the process. Outputs are copied out,
  // and again as they are saved.
  int64_t floats = gaps.end();
  for (const Output& output : outputs_) floats += 2 * std::max<int64_t>(size(output.value), 0);
  if (floats > memory_limit() / 4) {
    throw Error(fmt::format("running the model on inputs of this size takes {} MiB of memory, and there are {}",
                            floats >> 18, memory_limit() >> 20),
                "give it smaller inputs, or use a machine with more memory");
  }
  program_.arena_ = Pages(gaps.end() * 4, Pages::Use::Whole, "intermediate values");
  for (size_t slot = 0; slot < lives_.size(); ++slot) {
    if (lives_[slot].floats > 0)
      program_.slots_[slot].data = reinterpret_cast<float*>(program_.arena_.data()) + starts[slot];
  }
}

}  // namespace hexcast::cpu
