#include "compile/target/tuner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "compile/fingerprint.h"
#include "compile/target/graph_plan.h"

namespace hexcast {
namespace {

// A trial's log is of use only if it fails, and then its error says enough.
class Silence : public Reporter {
 public:
  explicit Silence(const Reporter& user) : user_(user) {}
  void stop_if_asked() const override { user_.stop_if_asked(); }

 private:
  const Reporter& user_;
};

const Soc& estimated_by(const Soc& soc) {
  if (local_soc() != nullptr) return *local_soc();
  return *std::ranges::min_element(all_socs(), {}, [&](const Soc& other) {
    return std::tuple(!other.has_estimates, std::abs(other.arch - soc.arch), &other != &soc);
  });
}

// Such a variant ranks after all that have one, in the order in which it was offered.
constexpr uint64_t kNoEstimate = UINT64_MAX;

}  // namespace

std::string_view estimating_chip(const Soc& soc) { return local_soc() != nullptr ? "" : estimated_by(soc).name; }

Tuner::Tuner(QnnJob chip, std::span<const Graph> graphs, const htp::Qnn& qnn, int threads, Reporter& reporter)
    : chip_(std::move(chip)), graphs_(graphs), qnn_identity_(qnn.build()), threads_(threads), reporter_(reporter) {}

// A failure is not kept, since it may be this machine's own, as when memory runs out.
uint64_t Tuner::estimate(const QnnJob& job) const {
  Soc soc = *job.soc;
  soc.vtcm_mb = job.vtcm_mb;
  const std::string setting =
      fmt::format("{} {} {} {} {}", qnn_identity_, soc.name, soc.vtcm_mb, job.share_weights, local_soc() != nullptr);
  const fs::path file =
      cache_folder() / "hexcast" / "tuning" / fingerprint(lower_for_qnn(graphs_, soc, job.graphs[0]), setting);
  uint64_t cycles = 0;
  if (std::ifstream kept(file); kept >> cycles && kept.get() == '\n') return cycles;
  Silence silence(reporter_);
  cycles = compile_with_qnn(job, silence).front().cycles.value_or(kNoEstimate);
  std::error_code only_costs_time;
  fs::create_directories(file.parent_path(), only_costs_time);
  std::ofstream(file) << cycles << '\n';
  return cycles;
}

std::vector<Tuner::Timing> Tuner::time(const CompiledGraph& trial, const Soc& soc,
                                       const std::vector<VariantChoices>& variants) {
  const auto key = [&](const VariantChoices& variant) { return std::tuple(&soc, trial.name, variant); };
  std::vector<Timing> timings(variants.size());
  std::vector<std::string> outcomes(variants.size());
  // Each trial is a process that holds its own layers.
  constexpr int kMostAtOnce = 4;
  ThreadPool helpers(std::min(threads_, kMostAtOnce));
  helpers.for_each(std::ssize(variants), [&](int64_t i, int /*worker*/) {
    if (const auto known = timings_.find(key(variants[i])); known != timings_.end()) {
      timings[i] = known->second;
      return;
    }
    QnnJob job = chip_;
    job.soc = &soc;
    job.vtcm_mb = std::min(soc.vtcm_mb, chip_.soc->vtcm_mb);
    job.share_weights = chip_.share_weights && trial.binary == kSharedBinary;
    job.graphs = {trial};
    job.graphs[0].variant = variants[i];
    try {
      timings[i] = estimate(job);
      outcomes[i] = timings[i] == kNoEstimate ? "no estimate" : fmt::format("an estimate of {} cycles", *timings[i]);
    } catch (const Error& error) {
      outcomes[i] = "dropped: " + error.cause();
    }
  });
  for (size_t i = 0; i < variants.size(); ++i) {
    if (!timings_.emplace(key(variants[i]), timings[i]).second) continue;
    reporter_.detail(fmt::format("{} on the {} as {}: {}", trial.name, soc.name, variants[i], outcomes[i]));
  }
  return timings;
}

std::vector<VariantChoices> Tuner::rank(const CompiledGraph& trial, const std::vector<VariantChoices>& variants) {
  std::multimap<uint64_t, VariantChoices> ranked;
  const auto try_variants = [&](const std::vector<VariantChoices>& candidates) {
    const std::vector<Timing> timings = time(trial, estimated_by(*chip_.soc), candidates);
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (timings[i]) ranked.emplace(*timings[i], candidates[i]);
    }
  };
  try_variants(variants);

  const VariantChoices& start = variants.front();
  // Without its estimate, nothing is known to beat the start.
  const auto own = std::ranges::find(ranked, start, [](const auto& each) { return each.second; });
  if (own != ranked.end() && own->first == kNoEstimate) {
    ranked.erase(own);
    ranked.emplace(0, start);
  }
  std::vector<VariantChoices> combined;
  for (const auto& [cycles, variant] : ranked) {
    if (variant == start || cycles == kNoEstimate) break;
    VariantChoices next = combined.empty() ? start : combined.back();
    for (auto& [name, choice] : next) choice = choice == start.at(name) ? variant.at(name) : choice;
    if (combined.empty() || next != combined.back()) combined.push_back(next);
  }
  try_variants(combined);

  std::vector<VariantChoices> quickest;
  for (const auto& [cycles, variant] : ranked) quickest.push_back(variant);
  return quickest;
}

std::optional<uint64_t> Tuner::cycles(const CompiledGraph& trial, const VariantChoices& variant) const {
  const auto found = timings_.find({&estimated_by(*chip_.soc), trial.name, variant});
  return found != timings_.end() && found->second != kNoEstimate ? found->second : std::nullopt;
}

std::optional<VariantChoices> Tuner::first_accepted(const CompiledGraph& trial,
                                                    const std::vector<VariantChoices>& variants) {
  const auto found = std::ranges::find_if(
      variants, [&](const VariantChoices& variant) { return time(trial, *chip_.soc, {variant}).front().has_value(); });
  return found != variants.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace hexcast
