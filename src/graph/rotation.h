#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hexcast {

// A seeded orthogonal map that spreads any one value over all the others: random signs, a Hadamard transform over
// the size's power-of-two factor, and a Hartley transform over the odd factor.
class Rotation {
 public:
  // Bundles depend on what this seed gives.
  static constexpr uint64_t kStreamSeed = 1;

  Rotation(int64_t size, uint64_t seed);

  // Rotates each run of `size` values in place.
  void apply(std::span<float> values) const;
  // The inverse, for one run.
  void undo(std::span<float> run) const;

 private:
  void mix(std::span<float> spread, std::span<float> run) const;

  size_t block_;  // the power of two
  size_t blocks_;
  std::vector<float> signs_;
  std::vector<float> mixing_;  // [blocks, blocks]
};

}  // namespace hexcast
