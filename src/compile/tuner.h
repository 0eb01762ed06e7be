#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "backend/htp/form.h"
#include "base/thread_pool.h"
#include "graph/graph.h"
#include "runtime/qnn_helper.h"

namespace hexcast {

// The chip whose estimates stand in for this one's: itself if it has them, else the nearest generation that does.
const Soc& estimated_by(const Soc& soc);

// Chooses each graph's form by having QNN compile a few layers in each candidate form, and estimate their cycles.
class Tuner {
 public:
  // `graph_folder` holds `graph`.
  Tuner(const Graph& graph, fs::path graph_folder, fs::path qnn_folder, ThreadPool& threads, Reporter& reporter);

  // Gives every planned graph its form.
  void choose_forms(std::vector<CompiledGraph>& graphs, const Soc& soc, bool share_weights);

 private:
  // What is compiled for one graph size, but for the form.
  struct Trial {
    const Soc* soc;
    bool share_weights;
    CompiledGraph graph;
  };
  using Timing = std::optional<uint64_t>;  // none if QNN refused or crashed; 0 if the chip has no estimates

  [[nodiscard]] Trial trial_for(int32_t tokens, int32_t context, const Soc& soc, bool share_weights) const;
  std::vector<Timing> time(const Trial& trial, const std::vector<htp::Form>& forms);
  std::vector<htp::Form> rank(const Trial& trial, const htp::Form& start);
  htp::Form first_accepted(const Trial& trial, const std::vector<htp::Form>& forms);

  const Graph& graph_;
  fs::path graph_folder_;
  fs::path qnn_folder_;
  ThreadPool& threads_;
  Reporter& reporter_;
  std::map<std::tuple<const Soc*, bool, int32_t, int32_t, FormChoices>, Timing> timings_;
};

}  // namespace hexcast
