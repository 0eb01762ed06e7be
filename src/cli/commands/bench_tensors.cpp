#include <fmt/format.h>

#include "base/json.h"
#include "cli/commands/profile_report.h"
#include "cli/commands/timing.h"
#include "cli/open_network.h"
#include "cli/terminal.h"
#include "runtime/nearest_estimates.h"
#include "samples/wording.h"

namespace hexcast::cli {
namespace {

constexpr int kDefaultWarmup = 3, kDefaultIterations = 20;

OrderedJson size_json(const Signature& signature, const TimedRuns& runs) {
  OrderedJson result = times_json(runs.milliseconds);
  if (!signature.name.empty()) result["method"] = signature.name;
  result["inputs"] = OrderedJson::array();
  for (const TensorSpec& input : signature.inputs) {
    result["inputs"].push_back({{"name", input.name}, {"dtype", numpy_name(input.dtype)}, {"shape", input.shape}});
  }
  if (runs.usage.cycles > 0) result["estimated_cycles"] = runs.usage.cycles;
  if (runs.usage.microseconds > 0) result["estimated_ms"] = static_cast<double>(runs.usage.microseconds) / 1e3;
  return result;
}

std::string estimate_text(const Usage& usage, const std::string& nearest) {
  if (usage.cycles == 0) return "";
  const std::string time = fmt::format(", {:.3f} ms", static_cast<double>(usage.microseconds) / 1e3);
  return fmt::format("  QNN's estimate for the NPU's share{}: {} cycles{}\n",
                     nearest.empty() ? "" : " on the nearest chip, the " + nearest, usage.cycles,
                     usage.microseconds > 0 ? time : "");
}

}  // namespace

OrderedJson bench_tensors(const BenchOptions& options, const Environment& environment) {
  const OpenNetwork open =
      open_model_as_network(options.bundle, options.model, options.network, OpenDimensions::Refused, environment);
  Network& network = *open.network;
  std::string nearest;
  if (network.emulated && Bundle::is_bundle(options.bundle)) {
    const Bundle bundle(options.bundle);
    if (const Target& target = choose_target(bundle, options.model); borrows_estimates(target))
      nearest = target.variants_from;
  }
  // The emulator is slow, and its times tell nothing.
  const int warmup = options.network.warmup.value_or(network.emulated ? 0 : kDefaultWarmup);
  const int iterations =
      options.network.iterations.value_or(options.repetitions.value_or(network.emulated ? 1 : kDefaultIterations));

  OrderedJson sizes = OrderedJson::array();
  std::string text;
  for (const size_t index : open.chosen) {
    const std::vector<Tensor> inputs = network.generate_inputs(index, 1);
    Progress progress(environment.reporter, "Timing", warmup + iterations);
    const TimedRuns runs = time_runs(network, index, inputs, warmup, iterations, progress);
    sizes.push_back(size_json(open.signatures[index], runs));
    text += fmt::format("{}\n  {}\n{}", list_signatures(open.signatures, {index}), times_text(runs.milliseconds),
                        estimate_text(runs.usage, nearest));
  }
  if (!environment.json) print(device_text(network, environment) + "\n" + text);
  OrderedJson result = sizes[0];
  result.update({{"device", name_of(network.device)},
                 {"emulated", network.emulated},
                 {"threads", environment.threads.threads()},
                 {"warmup", warmup},
                 {"iterations", iterations},
                 {"sizes", sizes}});
  report_profile(options.model, network.emulated, result, environment.reporter);
  if (!nearest.empty()) result["estimated_for"] = nearest;
  return result;
}

}  // namespace hexcast::cli
