#include "compile/target_builder.h"

#include <fmt/format.h>

#include <utility>

#include "backend/htp/lower.h"
#include "backend/htp/npu_decoder.h"
#include "backend/htp/simulator.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "runtime/npu_devices.h"

namespace hexcast {
namespace {

// QNN's time for a graph, roughly, for the progress bar.
double effort(const CompiledGraph& graph) {
  if (htp::is_head(graph)) return 0.25;
  return (graph.tokens > htp::kShortCall ? 1.5 : 1) / graph.shards;
}

}  // namespace

TargetBuilder::TargetBuilder(fs::path folder, const Manifest& manifest, htp::Qnn qnn, ThreadPool& threads,
                             Reporter& reporter)
    : folder_(std::move(folder)),
      manifest_(manifest),
      qnn_(std::move(qnn)),
      threads_(threads),
      reporter_(reporter),
      graph_(read_graph(folder_)),
      yardstick_(read_safetensors(folder_ / bundle_file::kYardstick)),
      tuner_(graph_, folder_, qnn_.folder(), threads, reporter) {}

Target TargetBuilder::design(const Soc& soc, std::vector<CompiledGraph> plan, bool share_weights) {
  tuner_.choose_forms(plan, soc, share_weights);
  Target target{.soc = std::string(soc.name), .arch = soc.arch, .qnn_build = qnn_.build(), .shared_weights = share_weights};
  target.forms_from = estimated_by(soc).name;
  target.graphs = described_afresh(graph_, soc, std::move(plan));

  FirstTokens first_tokens([this]() -> const Graph& { return graph_; }, threads_,
                           read_safetensors(folder_ / bundle_file::kFirstTokens));
  Session session(graph_, htp::make_decoder(graph_, target.graphs, manifest_.context, htp::make_simulator(graph_, soc, threads_)),
                  manifest_.context, std::move(first_tokens));
  target.accuracy = yardstick_.measure(session, manifest_.prefill, fmt::format("Measuring the error on the {}", soc.name), reporter_);
  for (const Value& value : graph_.values()) value.constant.values.release_pages();
  return target;
}

void TargetBuilder::finalize(Target& target) const {
  const fs::path place = fs::path("htp") / target.soc;
  fs::create_directories(folder_ / place);
  std::map<int, std::vector<CompiledGraph>> binaries;
  double total = 0;
  for (CompiledGraph& graph : std::exchange(target.graphs, {})) {
    total += effort(graph);
    binaries[graph.binary].push_back(std::move(graph));
  }

  Progress progress(reporter_, fmt::format("Compiling for the {}", target.soc), total);
  for (auto& [index, graphs] : binaries) {
    const CompiledGraph& first = graphs.front();
    const std::string group = htp::is_head(first) ? "head" : fmt::format("layers_{}_of_{}", first.shard + 1, first.shards);
    const fs::path file = place / ((target.shared_weights ? group : first.name) + ".bin");
    target.binaries.push_back(file.generic_string());
    const QnnJob job{folder_, qnn_.folder(), &find_soc(target.soc), target.shared_weights, std::move(graphs), folder_ / file};
    compile_with_qnn(job, reporter_, [&](const CompiledGraph& done) {
      target.graphs.push_back(done);
      progress.advance(effort(done));
    });
  }
}

}  // namespace hexcast
