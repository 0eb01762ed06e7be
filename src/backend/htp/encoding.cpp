#include "backend/htp/encoding.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace hexcast::htp {
namespace {

// A tensor that calibration only ever saw at zero still needs a scale.
constexpr float kNarrowestRange = 1e-6F;

// Without branches, so that it runs on vectors: adding 2^13 times a number's power of two leaves it 11 bits.
float nearest_half(float value) {
  constexpr int32_t kExponent = 0x7f800000, kLeast = 0x38800000, kMost = 0x47800000, kThirteen = 13 << 23;
  const auto bits = std::bit_cast<int32_t>(value);
  const auto shift = std::bit_cast<float>(std::clamp(bits & kExponent, kLeast, kMost) + kThirteen);
  const auto rounded = std::bit_cast<int32_t>(std::abs(value) + shift - shift);
  return std::bit_cast<float>((rounded >= kMost && rounded < kExponent ? kExponent : rounded) | (bits & INT32_MIN));
}

template <class Stored>
void encode_as(const Encoding& encoding, std::span<const float> values, std::byte* stored) {
  const float inverse = 1 / encoding.scale;
  const float shift = 0.5F - encoding.lowest();
  const float top = encoding.highest() - encoding.lowest();
  std::ranges::transform(values, reinterpret_cast<Stored*>(stored), [=](float value) {
    return static_cast<Stored>(std::min(top, std::max(0.0F, value * inverse + shift)));
  });
}

template <class Stored>
void decode_as(const Encoding& encoding, const std::byte* stored, std::span<float> values) {
  const auto* first = reinterpret_cast<const Stored*>(stored);
  std::transform(first, first + values.size(), values.begin(),
                 [encoding](Stored value) { return encoding.scale * static_cast<float>(value + encoding.offset); });
}

}  // namespace

Encoding Encoding::covering(Range range, int bits) {
  const float low = std::min(range.low, 0.0F);
  const float scale = std::max(std::max(range.high, 0.0F) - low, kNarrowestRange) / static_cast<float>((1 << bits) - 1);
  return {bits, scale, static_cast<int32_t>(std::lround(low / scale))};
}

Encoding Encoding::symmetric(float magnitude, int bits) {
  const int32_t middle = 1 << (bits - 1);
  return {bits, std::max(magnitude, kNarrowestRange) / static_cast<float>(middle - 1), -middle};
}

Encoding Encoding::unit(int bits) { return {bits, 1 / static_cast<float>(1 << bits), 0}; }

Encoding Encoding::of(const Port& port) { return {port.dtype == "u8" ? 8 : 16, port.scale, port.offset}; }

Port Encoding::port(std::string name, std::string role, Shape shape) const {
  const DType stored = kind == Kind::Float ? DType::F16
                       : bits == 32        ? DType::I32
                       : bits == 16        ? DType::U16
                       : bits == 8         ? DType::U8
                                           : DType::Bool;
  return {std::move(name),  std::move(role),        -1,    port_type_name(stored),
          std::move(shape), is_fixed() ? scale : 0, offset};
}

void Encoding::round(std::span<float> values) const {
  if (is_fixed()) {
    const float low = lowest(), high = highest(), step = scale;
    // Adding this much leaves no bits for a fraction.
    constexpr float kShift = 0x1.8p23F;
    for (float& value : values) value = (std::clamp(value / step, low, high) + kShift - kShift) * step;
  } else if (kind == Kind::Float) {
    std::ranges::transform(values, values.begin(), nearest_half);
  }
}

void Encoding::encode(std::span<const float> values, std::byte* stored) const {
  bits == 8 ? encode_as<uint8_t>(*this, values, stored) : encode_as<uint16_t>(*this, values, stored);
}

void Encoding::decode(const std::byte* stored, std::span<float> values) const {
  bits == 8 ? decode_as<uint8_t>(*this, stored, values) : decode_as<uint16_t>(*this, stored, values);
}

}  // namespace hexcast::htp
