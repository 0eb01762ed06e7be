// sweep SOC BITS [quick | NAME]: holds the table of trust against the emulator. BITS is 0 for fp16.
//
// Each lowering runs on the emulator, the simulator and the CPU. The emulator may be wrong only where the simulator is
// too, since a compile goes by that. It prints where each is right, and fails if one is wrong unforeseen.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "backend/htp/lower/tensor/lower.h"
#include "base/error.h"
#include "cases.h"
#include "compile/accuracy/node_probes.h"
#include "graph/recipe.h"
#include "quantize/activations/graph_ranges.h"
#include "quantize/weights/graph_weights.h"
#include "runtime/qnn_helper.h"
#include "runtime/tensor/guard.h"
#include "runtime/tensor/signal_to_noise.h"
#include "runtime/tensor/simulated_plan.h"

namespace hexcast::sweep {
namespace {

// How much worse than the simulator's an error may be.
constexpr double kSlack = 16;

struct Attempt {
  const Case* tried;
  std::vector<double> magnitudes;  // of the probe's inputs
};

std::vector<double> magnitudes_for(const Case& tried, Precision precision, bool is_quick) {
  if (!tried.is_scaled || (precision != Precision::Half && is_quick)) return {1};
  std::vector<double> all(precision == Precision::Half ? 1 : 0);
  for (int power = -16; power <= 18; power += precision == Precision::Half ? 1 : 2)
    all.push_back(std::pow(10, power / 2.0));
  return all;
}

class Sweep {
 public:
  Sweep(const Soc& soc, Precision precision)
      : soc_(soc), precision_(precision), variant_(htp::tensor::TensorVariant{.precision = precision}.choices()) {}

  // In fixed point the magnitude is part of the graph.
  void add(const Case& tried, const std::vector<double>& magnitudes) {
    if (precision_ == Precision::Half) return add_probe(tried, magnitudes);
    for (const double magnitude : magnitudes) add_probe(tried, {magnitude});
  }

  // The number of faults.
  int run() {
    Reporter silent;
    run_probes(probes_, soc_, htp::Qnn::open({}, silent), threads_, silent);
    int faults = 0;
    for (size_t i = 0; i < probes_.size(); ++i) faults += report(probes_[i], attempts_[i]);
    return faults;
  }

 private:
  void add_probe(const Case& tried, const std::vector<double>& magnitudes) {
    Probe probe{tried.graph, variant_};
    Random random(probes_.size());
    for (const double magnitude : magnitudes) {
      std::vector<Tensor>& inputs = probe.inputs.emplace_back();
      for (const Draw& draw : tried.inputs) inputs.push_back(draw(random, magnitude));
    }
    if (precision_ != Precision::Half) {
      const SampleWalk walk = [&](const auto& visit) { visit(probe.inputs.front()); };
      calibrate_ranges(probe.graph, walk, SIZE_MAX, precision_, threads_);
      apply_limits(probe.graph);
      round_filters({&probe.graph, 1}, {&walk, 1}, precision_ == Precision::Fixed8 ? k8a8w : k16a8w, threads_);
    }
    if (const auto why = htp::tensor::obstacle(probe.graph, soc_, variant_))
      return fmt::print("{}: on the CPU: {}\n", tried.name, *why);
    probes_.push_back(std::move(probe));
    attempts_.push_back({&tried, magnitudes});
  }

  int report(const Probe& probe, const Attempt& attempt) {
    if (probe.results.empty()) {
      fmt::print("{}: on the CPU: {}\n", attempt.tried->name, probe.refusal);
      return 0;
    }
    const double tolerated = ratio_of(precision_ == Precision::Half ? 40 : precision_ == Precision::Fixed16 ? 33 : 20);
    cpu::Evaluator cpu(probe.graph, threads_), simulator = simulate(probe.graph, soc_, variant_, threads_);
    std::vector<double> right;
    std::vector<std::string> faults;
    for (size_t i = 0; i < probe.inputs.size(); ++i) {
      const std::vector<float> exact = cpu.run(probe.inputs[i]).front().to_floats(),
                               found = probe.results[i][0].to_floats();
      const std::vector<float> simulated = simulator.run(probe.inputs[i]).front().to_floats();
      // The guard keeps from the NPU what its ports cannot hold.
      const auto overflows = [&](const Tensor& input) {
        const Range extent = extent_of(input);
        return is_float(input.dtype()) && extent.magnitude() > htp::kLargestHalf &&
               (precision_ == Precision::Half || !extent.suits_fixed_point());
      };
      const bool is_whole = !is_float(probe.results[i][0].dtype());
      if (std::ranges::any_of(probe.inputs[i], overflows)) continue;
      // With one magnitude to a graph, a compile would already have moved it.
      if (precision_ != Precision::Half &&
          !std::ranges::all_of(simulated, [](float number) { return std::isfinite(number); }))
        continue;
      Energies all, vouched, foreseen;
      all.add(exact, found);
      for (size_t at = 0; at < exact.size(); ++at) {
        if (!std::isfinite(simulated[at])) continue;
        vouched.add(exact[at], found[at]);
        foreseen.add(exact[at], simulated[at]);
      }
      const double limit = is_whole ? 0 : tolerated;
      if (all.ratio() <= limit && (all.signal > 0 || is_whole)) right.push_back(attempt.magnitudes[i]);
      // Under fp16's least step, nothing counts.
      if (vouched.ratio() > std::max(limit, kSlack * foreseen.ratio()) &&
          !(vouched.noise < 1e-14 * static_cast<double>(exact.size())))
        faults.push_back(fmt::format("{:.0f} dB at {:.0e}, for {:.0f}", snr_db_of(vouched.ratio()),
                                     attempt.magnitudes[i], snr_db_of(foreseen.ratio())));
    }
    const std::string span = right.empty() ? fmt::format("not right at {:.0e}", attempt.magnitudes.back())
                                           : fmt::format("right from {:.0e} to {:.0e}", right.front(), right.back());
    fmt::print("{}: {}{}{}\n", attempt.tried->name, span,
               faults.empty() ? "" : "; UNFORESEEN: ", fmt::join(faults, "; "));
    return faults.empty() ? 0 : 1;
  }

  const Soc& soc_;
  Precision precision_;
  VariantChoices variant_;
  ThreadPool threads_{1};
  std::vector<Probe> probes_;
  std::vector<Attempt> attempts_;
};

int run(std::span<char* const> arguments) {
  if (arguments.size() < 2) throw Error("sweep takes SOC BITS [quick | NAME]", "try: sweep SM8650 0");
  const auto precision = static_cast<Precision>(std::stoi(arguments[1]));
  const std::string which = arguments.size() > 2 ? arguments[2] : "";
  const std::vector<Case> cases = all_cases();
  Sweep sweep(find_soc(arguments[0]), precision);
  for (const Case& each : cases) {
    if (which == "quick" ? each.is_quick : each.name.starts_with(which))
      sweep.add(each, magnitudes_for(each, precision, which == "quick"));
  }
  const int faults = sweep.run();
  fmt::print("{} unforeseen\n", faults);
  return faults == 0 ? 0 : 1;
}

}  // namespace
}  // namespace hexcast::sweep

int main(int argc, char** argv) {
  const std::span arguments(argv, argc);
  if (argc > 1 && argv[1] == hexcast::kQnnHelperCommand) return hexcast::run_qnn_helper(arguments.subspan(2));
  try {
    return hexcast::sweep::run(arguments.subspan(1));
  } catch (const hexcast::Error& error) {
    fmt::print(stderr, "error: {}\n  remedy: {}\n", error.cause(), error.remedy());
    return 2;
  }
}
