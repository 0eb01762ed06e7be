#include "graph/checks.h"

#include <cmath>
#include <set>

namespace hexcast {
namespace {

Tensor checked_value(const Graph& graph, ValueId input, bool only_fixed) {
  const Value& given = graph.value(input);
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::Check || (only_fixed && !node.flag("fixed"))) continue;
    const Value& wanted = graph.value(node.inputs[2]);
    if (before_casts(graph, node.inputs[1]) == input && wanted.is_constant() &&
        element_count(wanted.shape) == element_count(given.shape)) {
      return wanted.constant.values.cast(given.dtype).reshaped(given.shape);
    }
  }
  return {};
}

}  // namespace

ValueId before_casts(const Graph& graph, ValueId id) {
  for (const Node* node = nullptr; (node = graph.find_producer(id)) != nullptr; id = node->inputs[0]) {
    if (node->op != Op::Cast && node->op != Op::Reshape) break;
  }
  return id;
}

Tensor fixed_value(const Graph& graph, ValueId input) { return checked_value(graph, input, true); }
Tensor required_value(const Graph& graph, ValueId input) { return checked_value(graph, input, false); }

std::vector<double> compared_constants(const Graph& graph, ValueId input) {
  constexpr int64_t kMostNumbers = 16;  // a larger constant is a table, such as the positions of a mask
  std::vector<bool> holds_input(graph.values().size());
  holds_input[input] = true;
  std::set<double> found;
  for (const Node& node : graph.nodes()) {
    const bool passes_on = node.op == Op::Cast || (node.op >= Op::Reshape && node.op <= Op::Gather) ||
                           (node.op >= Op::ReduceSum && node.op <= Op::ReduceMin);
    holds_input[node.output] = passes_on && holds_input[node.inputs[0]];
    if (node.op != Op::Equal && node.op != Op::Less && node.op != Op::LessOrEqual && node.op != Op::Check) continue;
    const std::span sides = std::span(node.inputs).last(2);
    for (const size_t side : {0, 1}) {
      const Value& other = graph.value(sides[1 - side]);
      if (!holds_input[sides[side]] || !other.is_constant() || element_count(other.shape) > kMostNumbers) continue;
      const Tensor numbers = other.constant.values.cast(DType::F64);
      for (const double number : numbers.as<double>()) {
        if (std::isfinite(number)) found.insert(number);
      }
    }
  }
  return {found.begin(), found.end()};
}

}  // namespace hexcast
