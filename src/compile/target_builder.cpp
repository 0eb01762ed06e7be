#include "compile/target_builder.h"

#include <fmt/format.h>

#include <utility>

#include "backend/htp/lower.h"
#include "backend/htp/npu_decoder.h"
#include "backend/htp/simulator.h"
#include "bundle/graph_file.h"
#include "bundle/layout.h"
#include "runtime/npu_devices.h"
#include "runtime/stored_first_tokens.h"

namespace hexcast {
namespace {

// QNN's time for a graph, roughly, for the progress bar.
double effort(const CompiledGraph& graph) {
  if (htp::is_head(graph)) return 0.25;
  return (graph.tokens > htp::kShortCall ? 1.5 : 1) / graph.shards;
}

}  // namespace

TargetBuilder::TargetBuilder(fs::path folder, const Manifest& manifest, std::optional<htp::Qnn> qnn,
                             ThreadPool& threads, Reporter& reporter)
    : folder_(std::move(folder)),
      manifest_(manifest),
      qnn_(std::move(qnn)),
      threads_(threads),
      reporter_(reporter),
      graph_(read_graph(folder_)),
      yardstick_(read_safetensors(folder_ / bundle_file::kYardstick)),
      tuner_(graph_, folder_, qnn_ ? qnn_->folder() : fs::path(), threads, reporter) {}

FirstTokens TargetBuilder::first_tokens() const { return stored_first_tokens(graph_, folder_, threads_); }

Target TargetBuilder::design(const Soc& soc, std::vector<CompiledGraph> plan, bool share_weights) {
  tuner_.choose_forms(plan, soc, share_weights);
  Target target{
      .soc = std::string(soc.name), .arch = soc.arch, .qnn_build = qnn_->build(), .shared_weights = share_weights};
  target.forms_from = estimated_by(soc).name;
  target.graphs = described_afresh(graph_, soc, std::move(plan));

  Session session(
      graph_, htp::make_decoder(graph_, target.graphs, manifest_.context, htp::make_simulator(graph_, soc, threads_)),
      manifest_.context, first_tokens());
  target.accuracy =
      yardstick_.measure(session, manifest_.prefill, fmt::format("Measuring the error on the {}", soc.name), reporter_);
  for (const Value& value : graph_.values()) value.constant.values.release_pages();
  return target;
}

std::vector<LayerError> TargetBuilder::trace_error(const Graph* checkpoint, const Target* target) const {
  constexpr size_t kTracedTokens = 128;
  const std::span<const int32_t> all = yardstick_.tensors().at("tokens").as<int32_t>();
  const std::span text = all.first(std::min({kTracedTokens, all.size(), static_cast<size_t>(manifest_.context)}));
  const Streams expected = checkpoint != nullptr ? checkpoint_streams(*checkpoint, text, threads_)
                                                 : cpu_streams(graph_, first_tokens(), text, threads_);
  if (target == nullptr) return compare_streams(expected, cpu_streams(graph_, first_tokens(), text, threads_));
  auto simulator = htp::make_simulator(graph_, find_soc(target->soc), threads_);
  return compare_streams(expected, npu_streams(graph_, first_tokens(), text, *target, std::move(simulator), reporter_));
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
    const std::string group =
        htp::is_head(first) ? "head" : fmt::format("layers_{}_of_{}", first.shard + 1, first.shards);
    const fs::path file = place / ((target.shared_weights ? group : first.name) + ".bin");
    target.binaries.push_back(file.generic_string());
    const QnnJob job{folder_,           qnn_->folder(), &find_soc(target.soc), target.shared_weights,
                     std::move(graphs), folder_ / file};
    compile_with_qnn(job, reporter_, [&](const CompiledGraph& done) {
      target.graphs.push_back(done);
      progress.advance(effort(done));
    });
  }
}

}  // namespace hexcast
