#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "bundle/manifest.h"
#include "graph/graph.h"
#include "graph/precision.h"

namespace hexcast {

// Shows where an ONNX model's error enters: it compares what reaches each layer with weights, and each output. A
// layer's own result would mislead, since its range may already hold the clip that follows.
class LayerProbe {
 public:
  // Runs the float model, and keeps a sample of each of those values. `threads` must outlive it.
  LayerProbe(const Graph& exact, std::vector<Tensor> inputs, ThreadPool& threads);

  // `quantized` is the same graph with its final weights and ranges. It runs with each value rounded as the NPU would.
  [[nodiscard]] std::vector<OutputError> errors(const Graph& quantized, Precision precision) const;

 private:
  using Seen = std::map<ValueId, std::vector<float>>;
  [[nodiscard]] Seen observe(const Graph& graph, std::optional<Precision> precision) const;

  std::vector<Tensor> inputs_;
  ThreadPool& threads_;
  std::map<ValueId, std::string> watched_;  // with the name of the first layer or output that reads it
  Seen expected_;
};

}  // namespace hexcast
