#include "graph/coarse_head.h"

#include <algorithm>

#include "base/error.h"

namespace hexcast {

std::optional<CoarseHead> coarse_head_of(const Graph& graph) {
  const auto rows = std::ranges::find(graph.values(), CoarseHead::kRows, &Value::name);
  if (rows == graph.values().end()) return std::nullopt;
  const auto mean = std::ranges::find(graph.values(), CoarseHead::kMeanRow, &Value::name);
  const Value& head = graph.value(graph.nodes().back().inputs.at(1));
  if (mean == graph.values().end() || rows->shape != head.shape || mean->shape != Shape{head.shape.back()})
    throw Error("the bundle's two heads do not agree", "compile the model again");
  return CoarseHead{&rows->constant, &mean->constant};
}

}  // namespace hexcast
