#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/htp/npu_graph.h"
#include "base/progress.h"
#include "graph/graph.h"
#include "soc/soc.h"

// QNN compiles in a process of its own, because it can crash and because it prints past its own log.
namespace hexcast {

// The first argument that makes this program the helper.
inline constexpr std::string_view kQnnHelperCommand = "__qnn-helper";

struct QnnJob {
  fs::path graph_folder;  // holds a calibrated graph, as a bundle does
  fs::path qnn_folder;
  const Soc* soc = nullptr;
  bool share_weights = false;
  std::vector<CompiledGraph> graphs;
  fs::path binary;  // where to save the context; empty if only the estimates are wanted
  int vtcm_mb = 0;  // 0 for all that the chip has
};

// What QNN is given for `wanted`, from a component's graphs.
htp::NpuGraph lower_for_qnn(std::span<const Graph> graphs, const Soc& soc, const CompiledGraph& wanted);

// Returns the job's graphs with QNN's estimates. A failure or a crash is an Error that names the step.
std::vector<CompiledGraph> compile_with_qnn(const QnnJob& job, Reporter& reporter,
                                            const std::function<void(const CompiledGraph&)>& on_finished = {});

// The helper's side: it takes the arguments after the command, and returns its exit status.
int run_qnn_helper(std::span<char* const> arguments);

}  // namespace hexcast
