#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/compiled_graph.h"
#include "graph/layers.h"

namespace hexcast::htp {

// One pass through all layers: a graph for each shard, of one size.
struct Chain {
  int32_t tokens = 0;
  int32_t past = 0;
  std::vector<const CompiledGraph*> shards;
  int32_t blocks = 1;        // of its queries
  double cost = 0;           // of one call, beside the other chains'
  bool gives_output = true;  // see layers_of
};

// Chooses among a target's graphs, which must outlive it.
class CallPlan {
 public:
  CallPlan(std::span<const CompiledGraph> graphs, const Layers& parts);

  struct Step {
    const Chain* chain;
    int32_t rows;
  };
  // The first of the cheapest calls that run `remaining` rows over `filled` cells.
  [[nodiscard]] Step next(int32_t remaining, int32_t filled, bool wants_output = false) const;
  // The most rows of a short call.
  [[nodiscard]] int32_t short_rows() const;
  // The cheapest that runs them all in one call; null if there is none.
  [[nodiscard]] const Chain* at_once(int32_t rows, int32_t filled) const;
  // Of the cheapest short call of that many rows, with the longest past; infinite if there is none.
  [[nodiscard]] double short_call_cost(int32_t rows) const;
  // The head for the next of `remaining` rows.
  [[nodiscard]] const CompiledGraph& head(int32_t remaining) const;
  // The shortest past that any graph takes and that holds `filled` cells; `otherwise` if there is none.
  [[nodiscard]] int32_t past_holding(int32_t filled, int32_t otherwise) const;

 private:
  std::vector<Chain> chains_;  // by tokens, then by past
  std::vector<const CompiledGraph*> heads_;
};

}  // namespace hexcast::htp
