#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backend/htp/qnn/qnn.h"
#include "runtime/qnn_helper.h"

namespace hexcast {

// The chip whose estimates stand in for this one's: itself if it has them, else the nearest generation that does.
// Empty on a Snapdragon, where QNN gives none.
std::string_view estimating_chip(const Soc& soc);

// Has QNN compile a trial graph in each candidate variant, and estimate its cycles. What it finds is kept in the cache
// folder, under a hash of QNN's build, the chip and the lowered graph.
class Tuner {
 public:
  // `chip` has the folder of `graphs`, the chip, and whether weights are shared.
  Tuner(QnnJob chip, std::span<const Graph> graphs, const htp::Qnn& qnn, int threads, Reporter& reporter);

  // Tries the first variant and each of the others, which differ from it in one choice, and then the changes that
  // helped, all together. Returns the variants that compiled, the quickest first, on estimating_chip() with this
  // chip's VTCM.
  std::vector<VariantChoices> rank(const CompiledGraph& trial, const std::vector<VariantChoices>& variants);
  // Of a variant that `rank` has tried, if QNN gave one.
  [[nodiscard]] std::optional<uint64_t> cycles(const CompiledGraph& trial, const VariantChoices& variant) const;
  // The chip itself may lack something that the one with the estimates has.
  std::optional<VariantChoices> first_accepted(const CompiledGraph& trial, const std::vector<VariantChoices>& variants);

 private:
  using Timing = std::optional<uint64_t>;  // none if QNN refused or crashed

  std::vector<Timing> time(const CompiledGraph& trial, const Soc& soc, const std::vector<VariantChoices>& variants);
  [[nodiscard]] uint64_t estimate(const QnnJob& job) const;

  QnnJob chip_;
  std::span<const Graph> graphs_;
  std::string qnn_identity_;
  int threads_;
  Reporter& reporter_;
  std::map<std::tuple<const Soc*, std::string, VariantChoices>, Timing> timings_;  // trials of one name are the same
};

}  // namespace hexcast
