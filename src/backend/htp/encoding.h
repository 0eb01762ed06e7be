#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/compiled_graph.h"

namespace hexcast::htp {

struct Range {
  float low = 0;
  float high = 0;

  [[nodiscard]] float magnitude() const { return -low > high ? -low : high; }
  [[nodiscard]] Range times(float factor) const { return {low * factor, high * factor}; }
  [[nodiscard]] Range mirrored() const { return {-magnitude(), magnitude()}; }
};

// Unsigned fixed point: real = scale * (stored + offset).
struct Encoding {
  int bits = 16;  // 1 for truth values
  float scale = 1;
  int32_t offset = 0;

  // Covers the range, and holds zero exactly.
  static Encoding covering(Range range, int bits = 16);
  // With zero in the middle, as the second input of a matrix product must have it.
  static Encoding symmetric(float magnitude, int bits);
  // From 0 to 1, as a sigmoid's and a softmax's result must be.
  static Encoding unit(int bits = 16);
  static Encoding truth() { return {.bits = 1}; }
  static Encoding of(const Port& port);

  bool operator==(const Encoding&) const = default;
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(bits / 8); }
  [[nodiscard]] float lowest() const { return static_cast<float>(offset); }
  [[nodiscard]] float highest() const { return static_cast<float>(offset + (1 << bits) - 1); }
  [[nodiscard]] Range range() const { return {scale * lowest(), scale * highest()}; }

  void encode(std::span<const float> values, std::byte* stored) const;
  void decode(const std::byte* stored, std::span<float> values) const;
};

size_t bytes_of(const Port& port);

}  // namespace hexcast::htp
