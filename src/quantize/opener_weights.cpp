#include "quantize/opener_weights.h"

#include <ranges>

#include "quantize/divergence.h"
#include "quantize/refit.h"

namespace hexcast {
namespace {

constexpr size_t kProbes = 20, kProbeLength = 6;
// The KL that narrow weights at position 0 may add to the tokens just after it, which feel it most: in all, and for
// one branch.
constexpr double kTolerance = 0.004, kBranchTolerance = kTolerance / 8;
// The opener's own prediction is one of a whole text's.
constexpr double kOwnShare = 1.0 / 64;

}  // namespace

std::vector<ValueId> find_opener_weights(const Graph& narrow, const Graph& wide, std::span<const Passage> passages,
                                         ThreadPool& threads, Reporter& reporter) {
  const Layers parts(narrow);
  Progress progress(reporter, "Choosing weights for the first token", 2 * parts.count());
  std::vector<Passage> probes = pieces_of(passages, kProbes, kProbeLength);
  const Matrix embedded = embed(narrow, probes);
  const auto run_rest = [&] { return run_excerpt(narrow, {nodes_before_head(parts, 0)}, embedded, probes, threads); };
  const Divergence own(narrow, open_passages(probes, wide, threads), threads);
  const Divergence rest(narrow, run_rest(), threads);

  // Each branch in turn is tried at four bits, and stays so if that does little harm.
  Graph mixed = wide;
  double error = 0;
  std::vector<ValueId> needed;
  for (const Node& node : std::views::reverse(narrow.nodes())) {
    if (node.op != Op::SelfAttention && node.op != Op::GatedMlp) continue;
    const std::vector<ValueId> matrices = matrices_of(narrow, node);
    Graph trial = mixed;
    for (const ValueId id : matrices) trial.replace_constant(id, narrow.value(id).constant);
    double trial_error = kOwnShare * own.of(open_passages(probes, trial, threads))[0];
    trial_error += rest.of(run_rest())[0];
    if (trial_error <= std::min(kTolerance, error + kBranchTolerance)) {
      mixed = std::move(trial);
      error = trial_error;
    } else {
      needed.insert(needed.end(), matrices.begin(), matrices.end());
    }
    progress.advance();
  }
  for (const Value& value : wide.values()) value.constant.values.release_pages();
  return needed;
}

}  // namespace hexcast
