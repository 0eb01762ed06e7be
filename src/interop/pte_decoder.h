#pragma once

#include <memory>

#include "interop/pte_model.h"
#include "runtime/decoder/session.h"

namespace hexcast::interop {

// Whether it has the methods that ExecuTorch's Qualcomm scripts give a language model.
bool is_decoder(const PteModel& model);

// Such a model, checked and ready to be opened.
class PteLanguageModel {
 public:
  explicit PteLanguageModel(const PteModel& model);

  // One method. Its inputs are tokens, a mask, positions, every past K and every past V, and its outputs are logits,
  // every new K and every new V.
  struct Method {
    Plan plan;
    int32_t rows = 0;
    int32_t past = 0;  // the cells that it reads
    Port logits;       // for their encoding
  };

  [[nodiscard]] size_t vocabulary() const { return static_cast<size_t>(methods_.front().logits.shape.back()); }
  // The tokens that a session will hold.
  [[nodiscard]] int32_t context(const ModelOptions& options) const;
  [[nodiscard]] int32_t prefill() const { return methods_.back().rows; }

  // It holds one sequence. `threads` must outlive it.
  [[nodiscard]] Session open(const ModelOptions& options, ThreadPool& threads) const;

 private:
  std::string name_;
  Binaries binaries_;
  std::vector<Method> methods_;  // for decoding; then for prompts, if there is one
};

}  // namespace hexcast::interop
