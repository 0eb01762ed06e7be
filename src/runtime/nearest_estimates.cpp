#include "runtime/nearest_estimates.h"

#include <fmt/format.h>

#include <fstream>

#include "base/machine.h"
#include "runtime/qnn_helper.h"
#include "soc/qnn_location.h"

namespace hexcast {

bool borrows_estimates(const Target& target) {
  return !target.graphs.empty() && !target.variants_from.empty() && target.variants_from != target.soc;
}

CompiledGraph with_nearest_estimates(const Bundle& bundle, const Target& target, CompiledGraph graph,
                                     const fs::path& qnn, Reporter& reporter) {
  const fs::path folder = find_qnn(qnn, &reporter).front().folder;
  const std::string key =
      fmt::format("{} {} {} {} {}", folder.string(), bundle.component().name, target.soc, graph.name, graph.size);
  const fs::path kept =
      cache_folder() / "hexcast/estimates" / fmt::format("{}-{:016x}", bundle.digest(), std::hash<std::string>()(key));
  uint64_t cycles = 0, microseconds = 0;
  if (std::string end; !(std::ifstream(kept) >> cycles >> microseconds >> end)) {
    bundle.require_cpu_weights("an estimate for the nearest chip");
    const Progress progress(reporter, fmt::format("Estimating {} for the {}", graph.name, target.variants_from), 1);
    const QnnJob job{
        bundle.component_folder(), folder, &find_soc(target.variants_from), target.shared_weights, {graph}};
    const CompiledGraph done = compile_with_qnn(job, reporter).front();
    cycles = done.cycles.value_or(0);
    microseconds = done.microseconds.value_or(0);
    if (cycles == 0)
      throw Error(fmt::format("QNN gives no estimate for the {} here", target.variants_from), "ask on an x86-64 PC");
    std::error_code asked_again;
    fs::create_directories(kept.parent_path(), asked_again);
    std::ofstream(kept) << cycles << ' ' << microseconds << " end\n";
  }
  graph.cycles = cycles;
  graph.microseconds = microseconds;
  return graph;
}

}  // namespace hexcast
