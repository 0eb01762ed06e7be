#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "runtime/decoder/sampler.h"
#include "schema/json_guide.h"

namespace hexcast::server {

// They count the answer's own tokens.
struct Penalties {
  float frequency = 0;
  float presence = 0;
  std::map<int32_t, float> bias;
};

// Draws an answer's tokens.
class TokenPicker {
 public:
  // `penalties` must outlive it.
  TokenPicker(const Sampling& sampling, const Penalties& penalties, std::span<const int32_t> prompt)
      : sampler_(sampling, prompt), penalties_(penalties) {}

  // `guide` may be null. `rescore` is Job's.
  int32_t pick(std::span<const float> logits, const schema::JsonGuide* guide,
               const std::function<bool(std::span<const float>)>& rescore);

 private:
  Sampler sampler_;
  const Penalties& penalties_;
  std::map<int32_t, int> counts_;
};

struct Chance {
  int32_t token;
  float logprob;
};

// The token's, and then those of the `top` likeliest.
std::vector<Chance> chances_of(std::span<const float> logits, int32_t token, size_t top);

}  // namespace hexcast::server
