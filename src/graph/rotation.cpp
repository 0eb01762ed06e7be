#include "graph/rotation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/random.h"

namespace hexcast {
namespace {

void hadamard(std::span<float> values, size_t block) {
  for (size_t half = 1; half < block; half *= 2) {
    for (size_t start = 0; start < values.size(); start += 2 * half) {
      for (size_t i = start; i < start + half; ++i) {
        const float sum = values[i] + values[i + half];
        values[i + half] = values[i] - values[i + half];
        values[i] = sum;
      }
    }
  }
}

}  // namespace

Rotation::Rotation(int64_t size, uint64_t seed)
    : block_(size_t{1} << std::countr_zero(static_cast<uint64_t>(size))), blocks_(size / block_) {
  Random random(seed);
  const float unit = 1 / std::sqrt(static_cast<float>(block_));
  for (int64_t i = 0; i < size; ++i) signs_.push_back(random.below(2) == 0 ? unit : -unit);
  // Hartley's matrix: orthogonal at any size, and with no entry much larger than the rest.
  const auto count = static_cast<double>(blocks_);
  for (size_t i = 0; i < blocks_ * blocks_; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i / blocks_ * (i % blocks_) % blocks_) / count;
    mixing_.push_back(static_cast<float>((std::cos(angle) + std::sin(angle)) / std::sqrt(count)));
  }
}

void Rotation::apply(std::span<float> values) const {
  std::vector<float> spread(signs_.size());
  for (size_t start = 0; start < values.size(); start += spread.size()) {
    const std::span<float> run = values.subspan(start, spread.size());
    std::ranges::transform(run, signs_, spread.begin(), std::multiplies());
    mix(spread, run);
  }
}

// Both transforms are their own inverses.
void Rotation::undo(std::span<float> run) const {
  std::vector<float> spread(run.begin(), run.end());
  mix(spread, run);
  std::ranges::transform(run, signs_, run.begin(), std::multiplies());
}

void Rotation::mix(std::span<float> spread, std::span<float> run) const {
  hadamard(spread, block_);
  std::ranges::fill(run, 0.0F);
  for (size_t to = 0; to < blocks_; ++to) {
    for (size_t from = 0; from < blocks_; ++from) {
      const float share = mixing_[to * blocks_ + from];
      for (size_t i = 0; i < block_; ++i) run[to * block_ + i] += share * spread[from * block_ + i];
    }
  }
}

}  // namespace hexcast
