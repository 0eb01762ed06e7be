#include "runtime/sampler.h"

#include <algorithm>
#include <cmath>

namespace hexcast {

int32_t likeliest(std::span<const float> logits) {
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

// Returns the weight of what is kept.
double Sampler::keep_nucleus(double total) {
  // All the candidates below this weight together hold less than what is cut, so they need no sorting.
  const double negligible = total * (1 - settings_.top_p) / static_cast<double>(candidates_.size());
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::sort(candidates_.begin(), candidates_.end());
  double kept = 0;
  size_t count = 0;
  while (count < candidates_.size() && (count == 0 || kept < settings_.top_p * total)) {
    kept += candidates_[count++].weight;
  }
  candidates_.resize(count);
  return kept;
}

int32_t Sampler::sample(std::span<const float> logits) {
  if (settings_.temperature == 0) return likeliest(logits);
  candidates_.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) candidates_[i] = {logits[i], static_cast<int32_t>(i)};
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(candidates_)) {
    std::partial_sort(candidates_.begin(), candidates_.begin() + settings_.top_k, candidates_.end());
    candidates_.resize(settings_.top_k);
  }

  const float largest = std::min_element(candidates_.begin(), candidates_.end())->weight;
  double total = 0;
  for (Candidate& candidate : candidates_) {
    candidate.weight = std::exp((candidate.weight - largest) / settings_.temperature);
    total += candidate.weight;
  }
  if (settings_.top_p < 1) total = keep_nucleus(total);

  double left = random_.uniform() * total;
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return likeliest(logits);
}

}  // namespace hexcast
