#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "graph/graph.h"
#include "quantize/matrix.h"

namespace hexcast {

// Estimates the KL divergence that a small change in the head's input causes, without running the head again: it is
// half the variance of the change in the logits, over the likeliest tokens.
class Divergence {
 public:
  // `reference` is what the graph's head reads, a row per token.
  Divergence(const Graph& graph, Matrix reference, ThreadPool& threads);

  // The mean over tokens, for each version of the reference that `states` holds.
  [[nodiscard]] std::vector<double> of(const Matrix& states) const { return of(states, reference_); }
  // The same, were the reference to change as `baseline` does.
  [[nodiscard]] std::vector<double> of(const Matrix& states, const Matrix& baseline) const;

 private:
  struct Successor {
    float probability;
    int64_t token;
  };

  Weight head_;
  Matrix reference_;
  ThreadPool& threads_;
  std::vector<std::vector<Successor>> successors_;  // by row
};

}  // namespace hexcast
