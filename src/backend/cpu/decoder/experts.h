#pragma once

#include "backend/cpu/decoder/pass.h"

namespace hexcast::cpu {

// Says which rows each expert of an Experts node takes.
class Routing {
 public:
  struct Share {
    int64_t row;
    float weight;
  };

  // `logits` is [rows, experts], and is spoiled. `bias` may be null.
  void route(const Node& node, std::span<float> logits, int64_t experts, const float* bias);
  [[nodiscard]] std::span<const Share> shares_of(int64_t expert) const { return shares_[expert]; }

 private:
  std::vector<std::vector<Share>> shares_;
  std::vector<int64_t> order_;
};

// Runs each expert on its own rows, so that the others' weights are not read.
void run_experts(Pass& pass, Routing& routing, const Node& node, const float* x, float* y);

}  // namespace hexcast::cpu
