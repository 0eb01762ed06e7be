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

  double theta = 10000;
  double slowdown = 1;  // of every pair, if there is no ramp
  std::optional<Ramp> ramp;

  // Radians per position, for each of head_size / 2 pairs.
  [[nodiscard]] std::vector<float> frequencies(int64_t head_size) const;
};

}  // namespace hexcast
