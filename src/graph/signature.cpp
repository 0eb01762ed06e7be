#include "graph/signature.h"

#include <algorithm>

#include "graph/checks.h"

namespace hexcast {

Signature signature_of(const Graph& graph) {
  Signature signature;
  for (const ValueId id : graph.inputs()) {
    signature.inputs.push_back({graph.value(id).name, graph.value(id).dtype, graph.shape(id)});
    signature.inputs.back().fixed = fixed_value(graph, id);
  }
  for (const auto& [name, id] : graph.outputs()) {
    signature.outputs.push_back({name, graph.value(id).dtype, graph.shape(id)});
  }
  return signature;
}

size_t count_free_inputs(const Signature& signature) {
  return std::ranges::count_if(signature.inputs, [](const TensorSpec& input) { return !input.fixed.present(); });
}

}  // namespace hexcast
