#include "compile/target/chip_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "backend/htp/lower/decoder/lower.h"
#include "base/json.h"
#include "base/platform.h"

namespace hexcast {
namespace {

// QNN's time for a graph, roughly, for the progress bar. A decoder's head is quick.
double effort(const CompiledGraph& graph) {
  if (htp::is_head(graph)) return 0.25;
  return (1 + graph.tokens / 256.0) / graph.shards;
}

}  // namespace

ChipBuilder::ChipBuilder(Compilation& compilation, fs::path folder, std::span<const Graph> component_graphs,
                         const Soc& chip, bool may_share)
    : soc(chip),
      graphs(component_graphs),
      target{.soc = std::string(chip.name),
             .arch = chip.arch,
             .qnn_build = compilation.qnn->build(),
             .shared_weights = may_share && compilation.options.share_weights && chip.shares_weights(),
             .variants_from = std::string(estimating_chip(chip))},
      tuner({folder, compilation.qnn->folder(), &chip, target.shared_weights}, graphs, *compilation.qnn,
            compilation.threads.threads(), compilation.reporter),
      compilation_(compilation),
      folder_(std::move(folder)) {}

std::string ChipBuilder::stage(std::string_view step, std::span<const CompiledGraph> of) const {
  Json fields{step, utf8_of(folder_.filename()), target.soc, target.qnn_build, target.shared_weights};
  for (const CompiledGraph& graph : of) {
    fields.push_back({graph.name, graph.variant});
    for (const auto* ports : {&graph.inputs, &graph.outputs}) {
      for (const Port& port : *ports) fields.push_back({port.name, port.role});
    }
  }
  return fields.dump(-1, ' ', false, Json::error_handler_t::replace);
}

QnnJob ChipBuilder::job(std::vector<CompiledGraph> wanted) const {
  return {folder_, compilation_.qnn->folder(), &soc, false, std::move(wanted), {}, compilation_.options.vtcm_mb};
}

void ChipBuilder::write_binary(size_t index, const std::function<void(const CompiledGraph&)>& on_finished) {
  QnnJob writing = job({});
  writing.binary = folder_ / target.binaries[index];
  std::vector<CompiledGraph*> held;
  for (CompiledGraph& graph : target.graphs) {
    if (static_cast<size_t>(graph.binary) == index) writing.graphs.push_back(*held.emplace_back(&graph));
  }
  writing.share_weights = target.shared_weights && (held.size() > 1 || held.front()->tokens == 0);
  const std::string step = fmt::format("{} {}", target.binaries[index], writing.vtcm_mb);
  const Json estimates = compilation_.journal->once(stage(step, writing.graphs), {writing.binary}, [&] {
    Json given = Json::array();
    for (const CompiledGraph& done : compile_with_qnn(writing, compilation_.reporter, on_finished))
      given.push_back({done.cycles.value_or(0), done.microseconds.value_or(0)});
    return given;
  });
  for (size_t i = 0; i < held.size(); ++i) {
    if (estimates[i][0] != 0) held[i]->cycles = estimates[i][0].get<uint64_t>();
    if (estimates[i][1] != 0) held[i]->microseconds = estimates[i][1].get<uint64_t>();
  }
}

void ChipBuilder::write_binaries(const std::function<std::string(const CompiledGraph&)>& group_of, int at_once) {
  const fs::path place = fs::path("htp") / target.soc;
  target.binaries.clear();
  double total = 0;
  for (CompiledGraph& graph : target.graphs) {
    fs::create_directories(folder_ / place);
    const std::string file =
        (place / ((target.shared_weights ? group_of(graph) : graph.name) + ".bin")).generic_string();
    graph.binary = static_cast<int>(std::ranges::find(target.binaries, file) - target.binaries.begin());
    if (graph.binary == std::ssize(target.binaries)) target.binaries.push_back(file);
    total += effort(graph);
  }

  Progress progress(compilation_.reporter, fmt::format("Compiling for the {}", target.soc), total);
  std::mutex progress_mutex;
  ThreadPool helpers(std::min(compilation_.threads.threads(), at_once));
  helpers.for_each(std::ssize(target.binaries), [&](int64_t index, int /*worker*/) {
    write_binary(index, [&](const CompiledGraph& done) {
      const std::scoped_lock lock(progress_mutex);
      progress.advance(effort(done));
    });
  });
}

}  // namespace hexcast
