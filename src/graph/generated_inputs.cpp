#include "graph/generated_inputs.h"

#include <algorithm>

#include "base/random.h"
#include "graph/checks.h"

namespace hexcast {
namespace {

// By value: the size of the smallest table that it indexes, or 0.
std::vector<int64_t> table_sizes(const Graph& graph) {
  std::vector<int64_t> sizes(graph.values().size());
  const auto limit = [&](ValueId id, int64_t size) {
    if (size > 0) sizes[id] = sizes[id] == 0 ? size : std::min(sizes[id], size);
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->op == Op::Gather || node->op == Op::GatherElements || node->op == Op::ScatterElements) {
      limit(node->inputs[1], graph.shape(node->inputs[0])[node->integer("axis")]);
    } else if (node->op == Op::GatherND || node->op == Op::ScatterND) {
      limit(node->inputs[1], 1);
    } else if (node->op == Op::Cast || (node->op >= Op::Reshape && node->op <= Op::Expand)) {
      limit(node->inputs[0], sizes[node->output]);
    }
  }
  return sizes;
}

}  // namespace

std::vector<Tensor> generate_inputs(const Graph& graph, uint64_t seed) {
  const std::vector<int64_t> sizes = table_sizes(graph);
  Random random(seed);
  std::vector<Tensor> inputs;
  for (const ValueId id : graph.inputs()) {
    if (const Tensor required = required_value(graph, id); required.present()) {
      inputs.push_back(required);
      continue;
    }
    const Value& input = graph.value(id);
    const int64_t choices = sizes[id] != 0 ? sizes[id] : input.dtype == DType::U8 || input.dtype == DType::I8 ? 256 : 0;
    std::vector<float> values(element_count(input.shape), 1);
    for (float& value : values) {
      if (is_float(input.dtype) && sizes[id] == 0) {
        value = -3;
        for (int term = 0; term < 3; ++term) value += static_cast<float>(2 * random.uniform());
      } else if (choices != 0) {
        value = static_cast<float>(random.below(std::min<int64_t>(choices, 1 << 24)));
      }
    }
    inputs.push_back(Tensor(DType::F32, input.shape, std::move(values)).cast(input.dtype));
  }
  return inputs;
}

}  // namespace hexcast
