#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/top_tokens.h"
#include "base/random.h"
#include "text/sampling_choices.h"

namespace hexcast {

// As in transformers: the penalty comes first, and then the others in this order.
struct Sampling {
  float temperature = 0.7F;  // 0 takes the likeliest token
  int32_t top_k = 40;        // 0 keeps all
  float top_p = 0.95F;       // keeps the fewest tokens that hold this much of the probability
  uint64_t seed = 0;
  float min_p = 0;               // drops those that are less likely than this share of the likeliest
  float repetition_penalty = 1;  // for tokens of the prompt and the answer: divides a logit, or multiplies one below 0
};

// What the user chose, or else the model, or else the defaults above. Without a seed, a random one.
Sampling resolve_sampling(const SamplingChoices& users, const SamplingChoices& models, std::optional<uint64_t> seed);

int32_t likeliest(std::span<const float> logits);

class Sampler {
 public:
  explicit Sampler(const Sampling& settings, std::span<const int32_t> prompt = {});

  // Draws the text's next token.
  int32_t sample(std::span<const float> logits);
  // The same in steps, for a caller that adjusts the logits further, or may draw again.
  void penalize(std::span<float> logits) const;
  int32_t draw(std::span<const float> logits);
  void accept(int32_t token);
  [[nodiscard]] bool favours_repeats() const { return settings_.repetition_penalty < 1; }

 private:
  // With their probabilities, which add up to 1 before anything is cut.
  std::span<Candidate> top_k_of(std::span<const float> logits) const;
  std::span<Candidate> likely_of(std::span<const float> probabilities) const;

  Sampling settings_;
  Random random_;
  std::vector<int32_t> repeats_;  // sorted; empty without a penalty
  std::vector<float> penalized_;
};

}  // namespace hexcast
