#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/htp/run/port_data.h"

namespace hexcast::htp {

inline constexpr float kLargestHalf = 65504;

// Unsigned fixed point, unless `kind` says otherwise: real = scale * (stored + offset).
struct Encoding {
  enum class Kind : uint8_t { Fixed, Float, Integer };

  int bits = 16;  // 1 for truth values; a bias has 32, and a sign
  float scale = 1;
  int32_t offset = 0;
  Kind kind = Kind::Fixed;

  // Covers the range, and holds zero exactly.
  static Encoding covering(Range range, int bits = 16);
  // With zero in the middle, as the second input of a matrix product must have it.
  static Encoding symmetric(float magnitude, int bits);
  // From 0 to 1, as a sigmoid's and a softmax's result must be.
  static Encoding unit(int bits = 16);
  // From -1 to 1, and holds both exactly, so that a product with either changes no value.
  static Encoding signs() { return {.scale = 1.0F / 16384, .offset = -32768}; }
  static Encoding truth() { return {.bits = 1}; }
  static Encoding half() { return {.kind = Kind::Float}; }
  static Encoding integer() { return {.bits = 32, .kind = Kind::Integer}; }
  static Encoding of(const Port& port);

  bool operator==(const Encoding&) const = default;
  [[nodiscard]] bool is_fixed() const { return kind == Kind::Fixed && bits > 1; }
  [[nodiscard]] bool holds_reals() const { return is_fixed() || kind == Kind::Float; }
  [[nodiscard]] Port port(std::string name, std::string role, Shape shape) const;
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(bits / 8); }
  [[nodiscard]] float lowest() const { return static_cast<float>(offset); }
  [[nodiscard]] float highest() const { return static_cast<float>(offset + (1 << bits) - 1); }
  [[nodiscard]] Range range() const { return {scale * lowest(), scale * highest()}; }

  // To the nearest number that it holds. Past fp16's largest lies infinity, and fixed point clips.
  void round(std::span<float> values) const;
  void encode(std::span<const float> values, std::byte* stored) const;
  void decode(const std::byte* stored, std::span<float> values) const;
};

}  // namespace hexcast::htp
