#include "runtime/decoder/successors.h"

#include <xxhash.h>

#include <cmath>

#include "base/error.h"

namespace hexcast {
namespace {

using Successors = SuccessorTable::Successors;

constexpr int64_t kLogColumns = Suffix::kLength + SuccessorTable::kWidth;
// What counts is which token is chosen, and answers are drawn at a low temperature or none.
constexpr float kChoiceTemperature = 0.6F;
// These two go by the suffix's length, from 0 on. The least weight of a new sighting lets the table follow the text at
// hand.
constexpr std::array kLeastNewWeight{0.02F, 0.1F, 0.2F, 0.3F};
// How far one sighting is believed, against what shorter suffixes say.
constexpr std::array kTrust{0.3F, 0.45F, 0.45F, 0.5F};
// A suffix may lie in any of this many neighbouring entries.
constexpr size_t kWays = 4;

uint64_t hash_of(const Suffix& suffix, size_t length) {
  return XXH3_64bits(suffix.tokens.data(), length * sizeof(int32_t));
}

Successors blend(const Successors& old, const Successors& added, float weight) {
  std::array<Candidate, 2 * SuccessorTable::kWidth> all{};
  size_t count = 0;
  for (const auto [probability, token] : old) {
    if (probability > 0) all[count++] = {(1 - weight) * probability, token};
  }
  for (const auto [probability, token] : added) {
    if (!(probability > 0)) continue;
    Candidate* same = std::ranges::find(all.data(), all.data() + count, token, &Candidate::token);
    if (same == all.data() + count) all[count++].token = token;
    same->weight += weight * probability;
  }
  Successors best{};
  std::partial_sort_copy(all.begin(), all.begin() + count, best.begin(), best.end());
  return best;
}

}  // namespace

Suffix Suffix::of(std::span<const int32_t> text) {
  Suffix suffix;
  for (const int32_t token : text.last(std::min(kLength, text.size()))) suffix = suffix.then(token);
  return suffix;
}

Successors SuccessorTable::from_logits(std::span<const Candidate> logits) {
  Successors successors{};
  float total = 0;
  for (size_t i = 0; i < std::min(kWidth, logits.size()); ++i) {
    successors[i] = {std::exp((logits[i].weight - logits[0].weight) / kChoiceTemperature), logits[i].token};
    total += successors[i].weight;
  }
  for (Candidate& each : successors) each.weight /= total;
  return successors;
}

size_t SuccessorTable::place_of(uint64_t hash) const {
  const std::span ways = std::span(entries_).subspan(hash % (kEntries / kWays) * kWays, kWays);
  const auto own = std::ranges::find(ways, hash >> 32, &Entry::check);
  return &*(own != ways.end() ? own : std::ranges::min_element(ways, {}, &Entry::sightings)) - entries_.data();
}

void SuccessorTable::learn(const Suffix& suffix, const Successors& successors) {
  for (size_t length = 0; length <= Suffix::kLength; ++length) {
    const uint64_t hash = hash_of(suffix, length);
    Entry& entry = entries_[place_of(hash)];
    if (entry.check != hash >> 32) entry = {static_cast<uint32_t>(hash >> 32)};
    entry.sightings += entry.sightings < UINT16_MAX ? 1 : 0;
    entry.successors =
        blend(entry.successors, successors, std::max(1 / static_cast<float>(entry.sightings), kLeastNewWeight[length]));
  }
}

void SuccessorTable::learn(const TensorMap& log, size_t vocabulary) {
  const auto damaged = [] { return Error("the bundle's table of successors is damaged", "compile the model again"); };
  if (!log.contains("tokens") || !log.contains("probabilities")) throw damaged();
  const std::vector<int64_t> tokens = log.at("tokens").to_integers();
  const std::vector<float> probabilities = log.at("probabilities").to_floats();
  if (tokens.size() * kWidth != probabilities.size() * kLogColumns) throw damaged();
  for (size_t row = 0; row < probabilities.size() / kWidth; ++row) {
    Suffix suffix;
    Successors successors{};
    std::copy_n(&tokens[row * kLogColumns], Suffix::kLength, suffix.tokens.begin());
    for (size_t i = 0; i < kWidth; ++i) {
      const int64_t token = tokens[row * kLogColumns + Suffix::kLength + i];
      if (static_cast<size_t>(token) >= vocabulary) throw damaged();
      successors[i] = {probabilities[row * kWidth + i], static_cast<int32_t>(token)};
    }
    learn(suffix, successors);
  }
}

Successors SuccessorTable::predict(const Suffix& suffix) const {
  Successors predicted{};
  for (size_t length = 0; length <= Suffix::kLength; ++length) {
    const uint64_t hash = hash_of(suffix, length);
    const Entry& entry = entries_[place_of(hash)];
    if (entry.check != hash >> 32 || entry.sightings == 0) continue;
    const float evidence = kTrust[length] * static_cast<float>(std::min(entry.sightings, 4U));
    predicted = blend(predicted, entry.successors, evidence / (evidence + 1 - kTrust[length]));
  }
  return predicted;
}

void SuccessorLog::add(std::span<const int32_t> text, std::span<const float> logits) {
  const Suffix suffix = Suffix::of(text);
  tokens_.insert(tokens_.end(), suffix.tokens.begin(), suffix.tokens.end());
  for (const auto [probability, token] : SuccessorTable::from_logits(top_.of(logits, SuccessorTable::kWidth))) {
    tokens_.push_back(token);
    probabilities_.push_back(probability);
  }
}

TensorMap SuccessorLog::tensors() const {
  const int64_t rows = std::ssize(tokens_) / kLogColumns;
  return {{"tokens", Tensor(DType::I32, {rows, kLogColumns}, tokens_)},
          {"probabilities", Tensor(DType::F32, {rows, SuccessorTable::kWidth}, probabilities_).cast(DType::F16)}};
}

}  // namespace hexcast
