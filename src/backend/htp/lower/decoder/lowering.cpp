#include "backend/htp/lower/decoder/lowering.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace hexcast::htp {

Range range_of(const Node& node, std::string_view inner_name) {
  const auto found = node.ranges.find(inner_name);
  if (found == node.ranges.end()) {
    throw Error(fmt::format("{} has no calibrated range for its {}", node.name, inner_name), "compile the model again");
  }
  const auto [low, high] = std::ranges::minmax(found->second.as<float>());
  return {low, high};
}

Range joined(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

float largest_of(const Weight& eight_bit) { return 127 * std::ranges::max(eight_bit.scales.as<float>()); }

Filter fixed_filter(int64_t outputs, std::vector<int8_t> values, float scale) {
  const auto inputs = static_cast<int64_t>(values.size()) / outputs;
  const Tensor matrix(DType::I8, {outputs, inputs}, std::move(values));
  const Tensor scales(DType::F32, {outputs}, std::vector<float>(outputs, scale));
  return {{{matrix, scales}, 0, outputs}};
}

Encoding Lowering::with_headroom(Range seen) const {
  // Before v73 a convolution keeps only about 12 of its 16 bits, so there is less to spare.
  return Encoding::covering(seen.times(soc.arch >= 73 ? 1.5F : 1.15F));
}

Encoding Lowering::encoding_of(const Node& node, std::string_view inner_name) const {
  return with_headroom(range_of(node, inner_name));
}

TensorId Lowering::project(const Node& node, TensorId x, std::initializer_list<Projection> matrices, Encoding result) {
  Filter filter;
  std::vector<float> biases;
  bool biased = false;
  for (const Projection& matrix : matrices) {
    const Weight& weight = *graph.weight(node, matrix.weight);
    const int64_t rows = weight.values.rows();
    filter.push_back({weight, 0, rows});
    const bool has_bias = input_of(node, matrix.bias) != kAbsent;
    const std::vector<float> values =
        has_bias ? graph.weight(node, matrix.bias)->to_floats() : std::vector<float>(rows);
    biases.insert(biases.end(), values.begin(), values.end());
    biased |= has_bias;
  }
  if (!biased) biases.clear();
  return with_adapter(node, x, matrices, npu.conv(x, filter, std::move(biases), result));
}

TensorId Lowering::with_adapter(const Node& node, TensorId x, std::initializer_list<Projection> matrices, TensorId y) {
  const auto is_adapted = [&](const Projection& matrix) {
    return adapters.factors.contains(node.inputs[matrix.weight]);
  };
  if (std::ranges::none_of(matrices, is_adapted)) return y;
  const Encoding either_way = Encoding::covering(npu.encoding(y).range().mirrored());
  std::vector<TensorId> changes;
  for (const Projection& each : matrices) {
    const Value& matrix = graph.value(node.inputs[each.weight]);
    if (!is_adapted(each)) {
      const Shape shape = rows_of(matrix.shape[0]);
      changes.push_back(npu.constant(shape, std::vector<float>(element_count(shape)), either_way));
      continue;
    }
    int64_t rank = 0;
    float largest_a = 0, largest_b = 0;
    for (const auto [a, b] : adapters.factors.at(node.inputs[each.weight])) {
      if (a == kAbsent) continue;
      rank = std::max(rank, graph.width(b));
      largest_a = std::max(largest_a, largest_of(graph.value(a).constant));
      largest_b = std::max(largest_b, largest_of(graph.value(b).constant));
    }
    const auto factor = [&](std::string_view role, int64_t inputs, int64_t outputs, float largest) {
      return npu.input({fmt::format("{}.{}", role, matrix.name), std::string(role)}, {1, 1, inputs, outputs},
                       Encoding::symmetric(largest, 8));
    };
    const Range seen = range_of(node, Adapters::inner_name(each.weight)).mirrored().times(kProductHeadroom);
    const TensorId narrow =
        npu.matmul(x, factor(role::kAdapterA, matrix.shape[1], rank, largest_a), Encoding::covering(seen));
    changes.push_back(npu.matmul(narrow, factor(role::kAdapterB, rank, matrix.shape[0], largest_b), either_way));
  }
  return npu.apply(QnnOpType::ElementWiseAdd, {y, npu.concat(changes, NpuBuilder::kLastAxis)}, npu.encoding(y));
}

}  // namespace hexcast::htp
