#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace hexcast {

// How fast each pair of a head's columns turns with the position.
struct Rope {
  // Llama 3 slows only the long waves. Pairs that turn fewer than `low_turns` times in the context that it was first
  // trained on are slowed in full, those over `high_turns` not at all, and those between in proportion.
  struct Ramp {
    double original_context;
    double low_turns;
    double high_turns;
  };

  // YaRN does the same, but in proportion to a pair's index.
  struct Yarn {
    Ramp ramp;
    bool whole_pairs = true;  // the ramp's ends are rounded outward
  };

  double theta = 10000;
  double slowdown = 1;  // of every pair, if there is no ramp
  std::optional<Ramp> ramp;
  std::optional<Yarn> yarn;
  std::vector<double> pair_slowdowns;  // further ones, as LongRoPE has: none, or one for each pair that turns
  int64_t rotary_dims = 0;             // the first so many of a head, an even number; 0 for all
  double turning_share = 1;            // of the pairs; the slowest of them stand still instead
  double attention_factor = 1;         // on the turned columns of both queries and keys

  [[nodiscard]] int64_t rotary_dims_of(int64_t head_size) const { return rotary_dims != 0 ? rotary_dims : head_size; }
  // Radians per position, for each of head_size / 2 pairs. Those that do not turn come last, with 0.
  [[nodiscard]] std::vector<float> frequencies(int64_t head_size) const;
};

}  // namespace hexcast
