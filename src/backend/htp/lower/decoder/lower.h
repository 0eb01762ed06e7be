#pragma once

#include <algorithm>
#include <utility>

#include "backend/htp/lower/decoder/variant.h"
#include "backend/htp/npu_graph.h"
#include "graph/layers.h"
#include "soc/soc.h"

namespace hexcast::htp {

// One token takes a call of this many rows, which costs no more than a call of one.
inline constexpr int32_t kShortCall = 8;

inline bool is_short(const CompiledGraph& graph) { return graph.tokens <= kShortCall || graph.verifies_drafts; }

// Short calls alternate token by token, so all of them take the same past and the cache never moves between them.
inline int32_t past_cells(const CompiledGraph& graph) { return graph.context - (is_short(graph) ? 1 : graph.tokens); }

inline bool is_head(const CompiledGraph& graph) { return graph.context == 0; }

// The first of a shard's layers; shards differ in size by at most one.
inline int first_layer(int shard, int shards, int layers) { return (shard * layers + shards - 1) / shards; }

// The first of a graph's layers, and their end. Only short calls give output where the last layers keep nothing, so
// that the others can leave those out.
inline std::pair<int, int> layers_of(const CompiledGraph& graph, const Layers& parts) {
  const int end = first_layer(graph.shard + 1, graph.shards, parts.count());
  return {first_layer(graph.shard, graph.shards, parts.count()),
          is_short(graph) ? end : std::min(end, parts.keeping_count())};
}
inline bool has_layers(const CompiledGraph& graph, const Layers& parts) {
  const auto [first, end] = layers_of(graph, parts);
  return first < end;
}

// Whether the variant's sizes divide the model's and the call's, and the chip computes it rightly.
bool suits(const DecoderVariant& variant, const Graph& graph, const Soc& soc, int32_t tokens);

// Writes part of a calibrated graph in the NPU's ops. `wanted` gives the name, sizes, shard and variant; the result's
// description has the ports too.
NpuGraph lower(const Graph& graph, const Soc& soc, const CompiledGraph& wanted);

}  // namespace hexcast::htp
