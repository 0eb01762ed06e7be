// The NPU's products in fixed point take weights of 8 bits. Two of them, one with what the other rounds off, make 16.
#include <algorithm>
#include <array>
#include <cmath>

#include "backend/htp/lower/tensor/rules.h"

namespace hexcast::htp::tensor {
namespace {

// Leaves in `rest` what the result lacks.
Weight take_eight_bits(std::vector<float>& rest, const Shape& shape) {
  std::vector<int8_t> steps(rest.size());
  std::vector<float> scales(shape[0]);
  for (int64_t row = 0; row < shape[0]; ++row) {
    const std::span numbers = std::span(rest).subspan(row * shape[1], shape[1]);
    float largest = 1e-12F;
    for (const float number : numbers) largest = std::max(largest, std::abs(number));
    const float scale = scales[row] = largest / 127;
    for (int64_t column = 0; column < shape[1]; ++column) {
      const float step = std::nearbyint(numbers[column] / scale);
      steps[row * shape[1] + column] = static_cast<int8_t>(step);
      numbers[column] -= step * scale;
    }
  }
  return {Tensor(DType::I8, shape, std::move(steps)), Tensor(DType::F32, {shape[0]}, std::move(scales))};
}

}  // namespace

Graph with_split_filters(const Graph& graph, const TensorVariant& variant) {
  std::map<std::string, Range, std::less<>> split;  // the result's range, by the node's name
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::Linear && node.op != Op::Conv && node.op != Op::ConvTranspose) continue;
    const auto own = variant.node_precisions.find(name_in_model(node.name));
    const Value& filter = graph.value(node.inputs[1]);
    const std::optional<Range> range = graph.value(node.output).range;
    if (own == variant.node_precisions.end() || own->second != Precision::Fixed16 || !range) continue;
    if (filter.is_constant() && !filter.constant.scales.present()) split[node.name] = *range;
  }
  if (split.empty()) return graph;
  const auto rule = [&](Rewriter& r, const Node& node, const Shape& /*shape*/) {
    const auto found = split.find(node.name);
    if (found == split.end() || node.inputs.size() != 3 || !r.is_constant(node.inputs[1])) return kAbsent;
    const Weight filter = r.graph().value(node.inputs[1]).constant;
    if (filter.scales.present()) return kAbsent;
    std::vector<float> rest = filter.to_floats();
    std::array<ValueId, 2> halves{};
    for (ValueId& half : halves) {
      const ValueId weights = r.constant(take_eight_bits(rest, filter.values.shape()));
      // The bias goes apart, since in the steps of a small row it would not fit 32 bits.
      half = r.redo(node, {node.inputs[0], weights, kAbsent});
    }
    float reach = found->second.magnitude();
    const ValueId bias = node.inputs[2];
    if (bias != kAbsent && r.is_constant(bias))
      reach += std::abs(std::ranges::max(r.tensor(bias).to_floats(), {}, [](float term) { return std::abs(term); }));
    const Range range{-reach, reach};
    const ValueId sum = r.add(Op::Add, {r.with_range(halves[0], range), r.with_range(halves[1], range)});
    return bias == kAbsent ? sum : r.add(Op::Add, {r.with_range(sum, range), bias});
  };
  return Rewriter::rewrite(graph, {rule});
}

}  // namespace hexcast::htp::tensor
