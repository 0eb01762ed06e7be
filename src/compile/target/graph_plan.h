#pragma once

#include <vector>

#include "backend/compiled_graph.h"
#include "graph/graph.h"
#include "soc/soc.h"

namespace hexcast {

// What decides which graphs a chip gets.
struct PlanRequest {
  int32_t context = 0;
  int32_t prefill = 0;
  int32_t shards = 0;  // 0 for as few as the chip allows
  bool share_weights = false;
  std::optional<int> weight_bits;  // of the layers' matrices; none for what the graph has
  bool takes_pictures = false;
};

inline constexpr int32_t kUsualPrefill = 128;

// Until the binaries are written, a graph's `binary` says whether it shares its weights with others of its shard.
inline constexpr int kSharedBinary = 0, kOwnBinary = 1;

// The graphs that may be worth compiling, with their sizes and names, but no variants yet.
// A model that cannot fit the chip is an Error that says what would.
std::vector<CompiledGraph> plan_graphs(const Graph& graph, const Soc& soc, const PlanRequest& request);

// How many of the planned binaries QNN can compile side by side in the memory that one shard may take.
int binaries_at_once(const Graph& graph, const std::vector<CompiledGraph>& plan);

}  // namespace hexcast
