#pragma once

#include <array>
#include <span>
#include <vector>

#include "backend/top_tokens.h"
#include "formats/safetensors.h"

namespace hexcast {

// The last tokens of a text, the latest first; kNone before its start.
struct Suffix {
  static constexpr int32_t kNone = -1;
  static constexpr size_t kLength = 3;

  static Suffix of(std::span<const int32_t> text);
  [[nodiscard]] Suffix then(int32_t token) const { return {{token, tokens[0], tokens[1]}}; }

  std::array<int32_t, kLength> tokens{kNone, kNone, kNone};
};

// Which tokens the model has found likely after each suffix of up to three tokens. It is Token Recycling's
// table (Luo et al. 2024), with longer keys and with probabilities, by which a tree is grown.
class SuccessorTable {
 public:
  static constexpr size_t kWidth = 8;
  using Successors = std::array<Candidate, kWidth>;  // with probabilities, the likeliest first; unused ones have 0

  // From the largest logits, the largest first.
  static Successors from_logits(std::span<const Candidate> logits);

  SuccessorTable() : entries_(kEntries) {}

  void learn(const Suffix& suffix, const Successors& successors);
  // What a SuccessorLog holds.
  void learn(const TensorMap& log, size_t vocabulary);
  // The chance that each is the next token.
  [[nodiscard]] Successors predict(const Suffix& suffix) const;

 private:
  static constexpr size_t kEntries = size_t{1} << 16;
  struct Entry {
    uint32_t check = 0;
    uint32_t sightings = 0;
    Successors successors{};
  };

  // Its own entry, or else the least seen of those that it may take over.
  [[nodiscard]] size_t place_of(uint64_t hash) const;

  std::vector<Entry> entries_;
};

// What a compile sees while the model writes its calibration text, to seed the table.
class SuccessorLog {
 public:
  void add(std::span<const int32_t> text, std::span<const float> logits);
  [[nodiscard]] TensorMap tensors() const;

 private:
  std::vector<int32_t> tokens_;  // for each row the suffix, then the successors
  std::vector<float> probabilities_;
  TopTokens top_;
};

}  // namespace hexcast
