#include "runtime/decoder/sampler.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace hexcast {

int32_t likeliest(std::span<const float> logits) {
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

Sampling resolve_sampling(const SamplingChoices& users, const SamplingChoices& models, std::optional<uint64_t> seed) {
  Sampling sampling{.seed = seed ? *seed : std::random_device()()};
  for (const SamplingChoices& choices : {models, users}) {
    sampling.temperature = choices.temperature.value_or(sampling.temperature);
    sampling.top_k = choices.top_k.value_or(sampling.top_k);
    sampling.top_p = choices.top_p.value_or(sampling.top_p);
    sampling.min_p = choices.min_p.value_or(sampling.min_p);
    sampling.repetition_penalty = choices.repetition_penalty.value_or(sampling.repetition_penalty);
  }
  return sampling;
}

Sampler::Sampler(const Sampling& settings, std::span<const int32_t> prompt)
    : settings_(settings), random_(settings.seed) {
  for (const int32_t token : prompt) accept(token);
}

void Sampler::accept(int32_t token) {
  if (settings_.repetition_penalty == 1 || token < 0) return;
  const auto place = std::ranges::lower_bound(repeats_, token);
  if (place == repeats_.end() || *place != token) repeats_.insert(place, token);
}

void Sampler::penalize(std::span<float> logits) const {
  const float penalty = settings_.repetition_penalty;
  for (const int32_t token : repeats_) {
    if (token < std::ssize(logits))
      logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
  }
}

int32_t Sampler::sample(std::span<const float> logits) {
  if (!repeats_.empty()) {
    penalized_.assign(logits.begin(), logits.end());
    penalize(penalized_);
    logits = penalized_;
  }
  const int32_t token = draw(logits);
  accept(token);
  return token;
}

// Returns the weight of what is kept.
double Sampler::keep_nucleus(std::vector<Candidate>& candidates, double total) const {
  // All the candidates below this weight together hold less than what is cut, so they need no sorting.
  const double negligible = total * (1 - settings_.top_p) / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::sort(candidates.begin(), candidates.end());
  double kept = 0;
  size_t count = 0;
  while (count < candidates.size() && (count == 0 || kept < settings_.top_p * total)) {
    kept += candidates[count++].weight;
  }
  candidates.resize(count);
  return kept;
}

int32_t Sampler::draw(std::span<const float> logits) {
  if (settings_.temperature == 0) return likeliest(logits);
  // A server has hundreds of samplers, and this is as long as the vocabulary.
  thread_local std::vector<Candidate> room;
  std::vector<Candidate>& candidates = room;
  candidates.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) candidates[i] = {logits[i], static_cast<int32_t>(i)};
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(candidates)) {
    std::partial_sort(candidates.begin(), candidates.begin() + settings_.top_k, candidates.end());
    candidates.resize(settings_.top_k);
  }

  const float largest = std::min_element(candidates.begin(), candidates.end())->weight;
  double total = 0;
  for (Candidate& candidate : candidates) {
    candidate.weight = std::exp((candidate.weight - largest) / settings_.temperature);
    total += candidate.weight;
  }
  if (settings_.top_p < 1) total = keep_nucleus(candidates, total);
  if (settings_.min_p > 0) {
    // The likeliest has a weight of 1.
    std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < settings_.min_p; });
    total = 0;
    for (const Candidate& candidate : candidates) total += candidate.weight;
  }

  double left = random_.uniform() * total;
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return likeliest(logits);
}

}  // namespace hexcast
