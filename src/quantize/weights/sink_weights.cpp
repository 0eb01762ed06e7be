#include "quantize/weights/sink_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "quantize/divergence.h"

namespace hexcast {
namespace {

constexpr size_t kSinkProbes = 20, kSinkProbeLength = 6;
// The KL that narrow weights at position 0 may add to the tokens just after it, which feel it most: in all, and the
// least share of that which one trial may take.
constexpr double kTolerance = 0.016, kLeastShare = 1.0 / 8;
// A trial runs the whole model, so their number must not grow with its depth.
constexpr int kMostTrials = 24;
// The sink token's own prediction need be no better than that of any other token at four bits.
constexpr double kOwnShare = 1.0 / 24;

std::vector<float> mean_cell(std::span<const Passage> passages) {
  std::vector<float> mean(passages.front().sink_cell.size());
  for (const Passage& passage : passages) {
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += passage.sink_cell[i] / static_cast<float>(passages.size());
  }
  return mean;
}

std::vector<float> difference(std::vector<float> from, const std::vector<float>& taken) {
  std::ranges::transform(from, taken, from.begin(), std::minus());
  return from;
}

}  // namespace

std::vector<float> sink_correction(const Graph& rounded, const Graph& eight_bit, std::vector<Passage> sinks,
                                   ThreadPool& threads) {
  open_passages(sinks, eight_bit, threads);
  std::vector<float> wanted = mean_cell(sinks);
  open_passages(sinks, rounded, threads);
  return difference(std::move(wanted), mean_cell(sinks));
}

std::vector<ValueId> find_sink_weights(const Graph& four_bit, const Graph& eight_bit, std::span<const Passage> passages,
                                       ThreadPool& threads, Reporter& reporter) {
  const Layers parts(four_bit);
  Progress progress(reporter, "Choosing weights for the first token", kMostTrials);
  std::vector<Passage> probes = pieces_of(passages, kSinkProbes, kSinkProbeLength);
  const Matrix embedded = embed(four_bit, probes);
  const auto run_rest = [&] {
    return run_excerpt(four_bit, {nodes_before_head(parts, 0), cpu::Arithmetic::Integer}, embedded, probes, threads);
  };
  const Divergence own(four_bit, open_passages(probes, eight_bit, threads), threads);
  const std::vector<float> wanted_mean = mean_cell(probes);
  const Divergence rest(four_bit, run_rest(), threads);

  std::vector<const Node*> branches;
  for (const Branch& branch : parts.branches) branches.push_back(&four_bit.nodes()[branch.op]);
  // A run of branches is tried at four bits, and stays so if that does little harm. If not, its halves are tried.
  std::deque<std::span<const Node* const>> untried;
  const auto queue_halves = [&](std::span<const Node* const> run) {
    untried.push_back(run.subspan(run.size() / 2));
    untried.push_back(run.first(run.size() / 2));
  };
  untried.emplace_back(branches);
  Graph mixed = eight_bit;
  double error = 0;
  std::vector<ValueId> needed;
  for (int trials = 0; !untried.empty(); untried.pop_front()) {
    const std::span run = untried.front();
    std::vector<ValueId> matrices;
    for (const Node* node : run) std::ranges::copy(matrices_of(*node), std::back_inserter(matrices));
    if (trials++ < kMostTrials) {
      Graph trial = mixed;
      for (const ValueId id : matrices) trial.replace_constant(id, four_bit.value(id).constant);
      double trial_error = kOwnShare * own.of(open_passages(probes, trial, threads))[0];
      const std::vector<float> excess = difference(mean_cell(probes), wanted_mean);
      for (Passage& probe : probes) probe.sink_cell = difference(std::move(probe.sink_cell), excess);
      const double own_error = trial_error / kOwnShare;
      trial_error += rest.of(run_rest())[0];
      reporter.detail(fmt::format(
          "with {} branches from {} at four bits, position 0 has a KL of {:.3f}, and adds {:.4f} to what follows",
          run.size(), run.front()->name, own_error, trial_error - kOwnShare * own_error));
      progress.advance();
      const double share =
          std::max(kLeastShare, static_cast<double>(run.size()) / static_cast<double>(branches.size()));
      if (trial_error <= std::min(kTolerance, error + share * kTolerance)) {
        mixed = std::move(trial);
        error = trial_error;
        continue;
      }
    }
    if (run.size() > 1 && trials < kMostTrials) {
      queue_halves(run);
    } else {
      needed.insert(needed.end(), matrices.begin(), matrices.end());
    }
  }
  eight_bit.release_pages();
  return needed;
}

}  // namespace hexcast
