#pragma once

#include <span>
#include <string>

#include "backend/htp/npu_graph.h"
#include "base/progress.h"
#include "graph/graph.h"

// Checksums of all that a stage's result depends on. `settings` is whatever else it does.
namespace hexcast {

// Reads every weight, wherever its file lies.
std::string fingerprint(std::span<const Graph> graphs, std::string_view settings, Reporter& reporter);
// For QNN's estimate: the ops, shapes, types and scales, but no name and no weight's values.
std::string fingerprint(const htp::NpuGraph& graph, std::string_view settings);

}  // namespace hexcast
