#include "runtime/decoder/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/cpu/float_ops.h"
#include "graph/adapters.h"

namespace hexcast {
namespace {

// Whole blocks are passed over by their sums, which the processor adds up several at a time.
int32_t draw_from_all(std::span<const float> logits, std::span<const float> probabilities, double left) {
  constexpr size_t kBlock = 256;
  for (size_t first = 0; first < probabilities.size(); first += kBlock) {
    const std::span block = probabilities.subspan(first, std::min(kBlock, probabilities.size() - first));
    if (const float sum = std::reduce(block.begin(), block.end()); sum <= left) {
      left -= sum;
      continue;
    }
    for (size_t token = first; token < first + block.size(); ++token) {
      left -= probabilities[token];
      if (left < 0 && std::isfinite(logits[token])) return static_cast<int32_t>(token);
    }
  }
  return likeliest(logits);
}

}  // namespace

int32_t likeliest(std::span<const float> logits) {
  return static_cast<int32_t>(std::ranges::find(logits, cpu::largest(logits)) - logits.begin()) %
         static_cast<int32_t>(logits.size());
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
  for (const int32_t key : repeats_) {
    if (const int32_t token = FirstToken::of(key, std::ssize(logits)).token;
        token == key || !std::ranges::binary_search(repeats_, token))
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

// A server has hundreds of samplers, and these buffers may be as long as the vocabulary, so each thread has one set.
std::span<Candidate> Sampler::top_k_of(std::span<const float> logits) const {
  thread_local TopTokens top;
  const std::span<Candidate> best = top.of(logits, settings_.top_k);
  const float largest = best.front().weight;
  float total = 0;
  for (Candidate& each : best) total += each.weight = std::exp((each.weight - largest) / settings_.temperature);
  for (Candidate& each : best) each.weight /= total;
  return best;
}

// Enough of the likeliest for top_p and min_p, in order. Usually a few hold nearly all, and the rest need no sorting.
std::span<Candidate> Sampler::likely_of(std::span<const float> probabilities) const {
  thread_local std::vector<Candidate> kept;
  const float largest = cpu::largest(probabilities), floor = largest * settings_.min_p;
  for (float least = settings_.top_p < 1 ? largest / 1024 : 0;; least /= 64) {
    const float bound = std::max(least, floor);
    kept.clear();
    double total = 0;
    for (size_t token = 0; token < probabilities.size(); ++token) {
      if (probabilities[token] >= bound)
        total += kept.emplace_back(Candidate{probabilities[token], static_cast<int32_t>(token)}).weight;
    }
    if (total >= settings_.top_p || !(least > floor)) break;
  }
  std::sort(kept.begin(), kept.end());
  return kept;
}

int32_t Sampler::draw(std::span<const float> logits) {
  if (settings_.temperature == 0) return likeliest(logits);
  std::span<Candidate> candidates;
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(logits)) {
    candidates = top_k_of(logits);
  } else {
    thread_local std::vector<float> probabilities;
    probabilities.resize(logits.size());
    // The floor keeps a forbidden token's infinity, and a tiny temperature's, out of the vector routine.
    static constexpr float kNever = -1000;
    std::ranges::transform(logits, probabilities.begin(),
                           [largest = cpu::largest(logits), temperature = settings_.temperature](float logit) {
                             return std::max((logit - largest) / temperature, kNever);
                           });
    cpu::softmax(probabilities);
    if (settings_.top_p >= 1 && settings_.min_p == 0) return draw_from_all(logits, probabilities, random_.uniform());
    candidates = likely_of(probabilities);
  }

  double total = 0;
  size_t count = 0;
  while (
      count < candidates.size() &&
      (count == 0 || (total < settings_.top_p && candidates[count].weight >= settings_.min_p * candidates[0].weight)))
    total += candidates[count++].weight;
  double left = random_.uniform() * total;
  for (const Candidate& candidate : candidates.first(count)) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return likeliest(logits);
}

}  // namespace hexcast
