#pragma once

#include "backend/cpu/decoder/pass.h"
#include "backend/recurrent_state.h"

namespace hexcast::cpu {

// Runs a graph's DeltaNet nodes. A chunk is a page of the cache, wherever calls begin and end, so that neither drafts
// nor other sequences change a token's logits.
class DeltaNets {
 public:
  explicit DeltaNets(std::shared_ptr<RecurrentStates> states) : states_(std::move(states)) {}

  [[nodiscard]] RecurrentStates& states() const { return *states_; }

  // A pass is `plan`, then `run` for each node in order, and then `finish`.
  void plan(std::span<const Row> rows);
  void run(Pass& pass, const Node& node, const float* x, float* y);
  void finish();

 private:
  // The rows of one sequence.
  struct Run {
    int64_t first;
    int64_t end;
    Decoder::State before;
    Lineage lineage;
  };
  // One node's values, each with a row for every token.
  struct Work {
    const Node& node;
    const RecurrentLayer& layer;
    std::array<float*, 3> projected;
    std::array<float*, 3> convolved;  // in the end q, k and u
    float* gates;
    float* results;
    float* decays;
    float* betas;
  };

  [[nodiscard]] static const float* earlier_input(const Work& work, const Run& run, int64_t row, size_t part);
  void convolve(Pass& pass, const Work& work) const;
  static void prepare_heads(Pass& pass, const Work& work);
  void apply_delta_rule(const Pass& pass, const Work& work, const Run& run, int64_t head, float* scratch) const;
  void keep(const Work& work) const;

  std::shared_ptr<RecurrentStates> states_;
  std::vector<Run> runs_;
  std::vector<std::shared_ptr<RecurrentState>> after_;  // by row; null where nobody will ask for it
  size_t next_layer_ = 0;
  Scratch<float> matrices_;  // by worker
};

}  // namespace hexcast::cpu
