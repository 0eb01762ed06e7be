#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"

namespace hexcast {

// Applied in this order, as transformers does.
struct Sampling {
  float temperature = 0.7F;  // 0 takes the likeliest token
  int32_t top_k = 40;        // 0 keeps all
  float top_p = 0.95F;       // keeps the fewest tokens that hold this much of the probability
  uint64_t seed = 0;
};

int32_t likeliest(std::span<const float> logits);

class Sampler {
 public:
  explicit Sampler(const Sampling& settings) : settings_(settings), random_(settings.seed) {}

  int32_t sample(std::span<const float> logits);

 private:
  struct Candidate {
    float weight;
    int32_t token;
    bool operator<(const Candidate& other) const {
      return weight != other.weight ? weight > other.weight : token < other.token;
    }
  };

  double keep_nucleus(double total);

  Sampling settings_;
  Random random_;
  std::vector<Candidate> candidates_;
};

}  // namespace hexcast
