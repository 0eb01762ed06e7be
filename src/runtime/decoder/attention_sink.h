#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "formats/safetensors.h"
#include "graph/graph.h"

namespace hexcast {

// What a token gives at position 0, where it depends on nothing else.
struct AttentionSink {
  std::vector<float> cell;  // as Decoder::write_cell takes it
  std::vector<float> logits;
};

// A model's activations at position 0 are far larger than at any other, and would spoil every range that had to hold
// them. So no device runs that position: it is looked up, or computed here in float.
class AttentionSinks {
 public:
  // A constant of the graph, if it has one, that is added to each cell that it computes.
  static constexpr std::string_view kCorrection = "aux.sink_correction";

  // `graph` gives the graph to compute with, and is called only when a token is not among those `stored`.
  AttentionSinks(std::function<const Graph&()> graph, ThreadPool& threads, TensorMap stored = {})
      : graph_(std::move(graph)), threads_(&threads), stored_(std::move(stored)) {}
  // `graph` must outlive it.
  AttentionSinks(const Graph& graph, ThreadPool& threads, TensorMap stored = {})
      : AttentionSinks([&graph] { return std::cref(graph); }, threads, std::move(stored)) {}

  // `token` is a FirstToken's key, here and below.
  [[nodiscard]] AttentionSink get(int32_t token, const float* embedding = nullptr) const;
  // The graph that it computes with, which keeps 8 bits where an attention sink needs them.
  [[nodiscard]] const std::function<const Graph&()>& graph() const { return graph_; }
  // One of the tokens that are stored.
  [[nodiscard]] std::optional<int32_t> any_stored() const {
    return stored_.empty() ? std::nullopt : std::optional(std::stoi(stored_.begin()->first));
  }
  // These tokens, in the form that the constructor takes.
  [[nodiscard]] TensorMap tabulate(std::span<const int32_t> tokens) const;

 private:
  std::function<const Graph&()> graph_;
  ThreadPool* threads_;
  TensorMap stored_;
};

}  // namespace hexcast
