#pragma once

#include <set>

#include "compile/journal.h"
#include "quantize/excerpt.h"
#include "quantize/prepared_model.h"
#include "quantize/sensitivity.h"

namespace hexcast {

// The long stages of rounding to four bits, each of which the journal keeps.
class FourBitStages {
 public:
  // `wide` is the 8-bit rounding of `model`. Results are mapped from files in `scratch`.
  FourBitStages(const PreparedModel& model, const Graph& wide, std::span<const Passage> passages, fs::path scratch,
                Journal& journal, ThreadPool& threads, Reporter& reporter);

  [[nodiscard]] std::vector<Sensitivity> sensitivities() const;
  // `wide` with the layers' matrices at four bits, but for those `widened`. Every layer is a stage of its own.
  [[nodiscard]] Graph refit(const std::set<ValueId>& widened) const;
  // The matrices that position 0 needs from `wide`; `narrow` is the refit with `widened`.
  [[nodiscard]] std::vector<ValueId> opener_matrices(const Graph& narrow, const std::set<ValueId>& widened) const;

 private:
  const PreparedModel& model_;
  const Graph& wide_;
  std::span<const Passage> passages_;
  fs::path scratch_;
  Journal& journal_;
  ThreadPool& threads_;
  Reporter& reporter_;
};

}  // namespace hexcast
